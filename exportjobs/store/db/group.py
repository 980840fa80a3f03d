"""Group commit: writes that arrive while one transaction is syncing share the next."""

import queue
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from exportjobs.errors import Unavailable
from exportjobs.store.db.database import PATIENCE

B = TypeVar("B")
T = TypeVar("T")


class Write(Generic[B]):
    """One thread's change, and then its outcome."""

    __slots__ = ("awaited", "change", "done", "error", "last", "result")

    def __init__(self, change: Callable[[B], Any], last: bool) -> None:
        self.change, self.last = change, last
        self.awaited = True
        self.result: Any = None
        self.error: Exception | None = None
        self.done = threading.Lock()
        self.done.acquire()


class Group(Generic[B]):
    """Between `start` and `stop`, one thread commits everyone's writes. At other times, whoever writes does.

    `commit` begins a transaction, calls its argument for the writes to apply, and sets their results.
    """

    def __init__(self, commit: Callable[[Callable[[], list[Write[B]]]], None]) -> None:
        self._commit = commit
        self._waiting: deque[Write[B]] = deque()
        self._calls: queue.SimpleQueue[bool] = queue.SimpleQueue()  # to the thread; False ends it
        self._committing = threading.Lock()
        self._has_thread = False

    def start(self) -> None:
        threading.Thread(target=self._serve, name="exportjobs-writer", daemon=True).start()
        self._has_thread = True

    def stop(self) -> None:
        self._has_thread = False
        self._calls.put(False)

    def write(self, change: Callable[[B], T], last: bool = False) -> T:
        write = Write(change, last)
        try:
            self._waiting.append(write)
            if self._has_thread:
                self._calls.put(True)
            else:
                self._commit_waiting()
            if not write.done.acquire(timeout=3 * PATIENCE):
                raise Unavailable("the job store does not answer")
        finally:
            write.awaited = False
        if write.error:
            raise write.error
        result: T = write.result
        return result

    def _serve(self) -> None:
        while self._calls.get():
            if self._waiting:
                self._commit_waiting()
        self._commit_waiting()

    def _commit_waiting(self) -> None:
        writes: list[Write[B]] = []

        def take() -> list[Write[B]]:
            if not writes:
                waiting = (self._waiting.popleft() for _ in range(len(self._waiting)))
                writes.extend(write for write in waiting if write.awaited)
            return writes

        with self._committing:
            try:
                if self._waiting:
                    self._try(take)
            except BaseException:
                _fail(writes, Unavailable("the service is shutting down"))
                raise
            finally:
                for write in writes:
                    write.done.release()

    def _try(self, take: Callable[[], list[Write[B]]]) -> None:
        try:
            self._commit(take)
        except Exception as error:
            writes = take()
            if isinstance(error, Unavailable) or len(writes) == 1:
                _fail(writes, error)
                return
            for write in writes:  # one bad write must not fail its neighbours
                self._try([write].copy)


def _fail(writes: list[Write[B]], error: Exception) -> None:
    for write in writes:
        write.error = error
