"""The queue between submits and workers."""

import math
import queue
import threading


class Gate(queue.Queue[bool]):
    """It holds a ticket for each waiting job. The jobs stay in the store, where a worker with a ticket claims one.

    Tickets are all alike, so they are counted and not kept, and the count can be levelled to the store's.
    """

    def __init__(self, maxsize: int) -> None:
        super().__init__(maxsize)
        self.closed = False
        self.claiming: set[int] = set()  # threads that have taken a ticket and have not yet used it
        self.next_due = math.inf  # when a job that is backing off may start, by the monotonic clock
        self._tickets = 0
        # Reentrant, so that levelling and `put_nowait` can be one step.
        self.mutex = threading.RLock()  # type: ignore[assignment]
        self.not_empty = threading.Condition(self.mutex)
        self.not_full = threading.Condition(self.mutex)

    def admit(self, queued: int, room: int) -> None:
        """Add a ticket for a new job, or raise `queue.Full` if the store's `queued` jobs leave no room."""
        with self.mutex:
            self.maxsize, self._tickets = room, queued
            try:
                self.put_nowait(True)
            finally:
                self._tickets = max(self._tickets - len(self.claiming), 0)

    def level(self, claimable: int) -> None:
        """Hold a ticket for each of that many jobs, less those that a worker is already on its way to claim."""
        with self.mutex:
            self._tickets = max(claimable - len(self.claiming), 0)
            self.not_empty.notify(self._tickets)

    def offer(self, claimable: int) -> None:
        """Like `level`, from a count that may be stale: a spare ticket costs a look, a missing one strands a job."""
        with self.mutex:
            self.level(max(claimable, 1 + len(self.claiming), self._tickets + len(self.claiming)))

    def offer_if_due(self, now: float) -> None:
        if now >= self.next_due:
            self.next_due = math.inf
            self.offer(1)

    def close(self) -> None:
        """Make every `get`, now and later, return False."""
        with self.mutex:
            self.closed = True
            self.not_empty.notify_all()

    def _qsize(self) -> int:
        return self._tickets or -self.closed  # once closed, never empty to `get`, and no fuller to `put`

    def _put(self, item: bool) -> None:
        self._tickets += 1

    def _get(self) -> bool:
        if self.closed:
            return False
        self._tickets -= 1
        self.claiming.add(threading.get_ident())
        return True
