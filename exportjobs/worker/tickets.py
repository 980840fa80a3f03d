"""The queue between submits and worker threads."""

import contextlib
import queue
import threading
from collections.abc import Callable, Iterator

# A ticket lets a worker claim one job. It is an event, which is set once the store shows the job that it was made for.
Ticket = threading.Event

READY = Ticket()
READY.set()


class TicketQueue(queue.Queue[Ticket | None]):
    """The jobs themselves wait in the store, where any process may take them.

    `put`, `qsize`, `full` and `empty` go by the number of jobs that wait there, which `store_length` reads. So
    `maxsize` bounds the whole service. `get` blocks until there is a ticket. The queue keeps no more tickets than
    there are workers, since each claim that sees more jobs waiting adds another.
    """

    def __init__(self, maxsize: int, workers: int, store_length: Callable[[], int]) -> None:
        super().__init__(maxsize)
        self.closed = False
        self._workers, self._store_length = workers, store_length
        self._length_for: dict[int, int] = {}  # by thread

    @contextlib.contextmanager
    def with_store_length(self, waiting: int) -> Iterator[None]:
        """Within this block, this thread uses a length that it has read in its own transaction."""
        self._length_for[threading.get_ident()] = waiting
        try:
            yield
        finally:
            del self._length_for[threading.get_ident()]

    def qsize(self) -> int:
        known = self._length_for.get(threading.get_ident())
        return max(self._store_length() if known is None else known, 0)

    def full(self) -> bool:
        return self.qsize() >= self.maxsize

    def empty(self) -> bool:
        return not self.qsize()

    def put(self, item: Ticket | None, block: bool = True, timeout: float | None = None) -> None:
        """This never waits, since no `get` of this process is what makes room."""
        if threading.get_ident() in self._length_for:
            super().put(item, block=False)
        else:
            with self.with_store_length(self.qsize()):
                super().put(item, block=False)

    def offer(self, count: int = 1) -> None:
        """Add tickets for jobs that are in the store already, and so need no room."""
        if (count := min(count, self._workers - len(self.queue))) > 0:
            with self.not_empty:
                for _ in range(count):
                    self._put(READY)
                self.not_empty.notify(count)

    def get_if_any(self) -> Ticket | None:
        try:
            return self.get_nowait()
        except queue.Empty:
            return None

    def close(self) -> None:
        """Make every `get`, now and later, return None."""
        with self.not_empty:
            self.closed = True
            self.not_empty.notify_all()

    def _qsize(self) -> int:
        return self._length_for.get(threading.get_ident(), len(self.queue) + self.closed)

    def _put(self, item: Ticket | None) -> None:
        if len(self.queue) < self._workers:
            self.queue.append(item)

    def _get(self) -> Ticket | None:
        return None if self.closed else super()._get()
