"""The queue between submits and worker threads."""

import contextlib
import queue
import threading
from collections.abc import Iterator

# A ticket lets a worker claim one job. It is an event, which is set once the store shows the job that it was made for.
Ticket = threading.Event

READY = Ticket()
READY.set()


class TicketQueue(queue.Queue[Ticket | None]):
    """The jobs themselves wait in the store, where any process may take them. This queue stands for that one.

    To `put`, it is as long as the store's queue, so `maxsize` bounds the whole service. To `get`, it holds tickets. It
    keeps no more of those than there are workers, since each claim that sees more jobs waiting adds another.
    """

    def __init__(self, maxsize: int, workers: int) -> None:
        super().__init__(maxsize)
        self.closed = False
        self._workers = workers
        self._length_for: dict[int, int] = {}  # by thread

    @contextlib.contextmanager
    def as_long_as(self, waiting: int) -> Iterator[None]:
        """To this thread, and within this block, the queue has that length."""
        self._length_for[threading.get_ident()] = waiting
        try:
            yield
        finally:
            del self._length_for[threading.get_ident()]

    def offer(self, count: int = 1) -> None:
        """Add tickets for jobs that are in the store already, and so need no room."""
        if (count := min(count, self._workers - len(self.queue))) > 0:
            with self.as_long_as(0):
                for _ in range(count):
                    self.put_nowait(READY)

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
