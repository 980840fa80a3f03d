"""Group commit: writes that arrive while one transaction is syncing share the next."""

import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from exportjobs.errors import Unavailable
from exportjobs.store.database import PATIENCE

B = TypeVar("B")
T = TypeVar("T")


class Write(Generic[B]):
    """One thread's change, and then its outcome."""

    __slots__ = ("change", "done", "error", "last", "result", "woken")

    def __init__(self, change: Callable[[B], Any], last: bool) -> None:
        self.change, self.last = change, last
        self.done = False
        self.result: Any = None
        self.error: Exception | None = None
        self.woken = threading.Lock()
        self.woken.acquire()


class Group(Generic[B]):
    """The first thread to arrive leads: it commits everyone's waiting writes, then hands the lead on.

    `commit` begins a transaction, calls its argument for the writes to apply, and sets their results.
    """

    def __init__(self, commit: Callable[[Callable[[], list[Write[B]]]], None]) -> None:
        self._commit = commit
        self._lock = threading.Lock()
        self._waiting: list[Write[B]] = []
        self._leader: Write[B] | None = None

    def write(self, change: Callable[[B], T], last: bool = False) -> T:
        write = Write(change, last)
        try:
            with self._lock:
                self._waiting.append(write)
                self._leader = self._leader or write
                follows = self._leader is not write
            if follows and not write.woken.acquire(timeout=3 * PATIENCE):
                raise Unavailable("the job store does not answer")
            if not write.done:
                self._lead(write)
        finally:
            if not write.done or self._leader is write:
                self._leave(write)
        if write.error:
            raise write.error
        result: T = write.result
        return result

    def _lead(self, own: Write[B]) -> None:
        writes: list[Write[B]] = []

        def take() -> list[Write[B]]:
            with self._lock:
                if not writes:
                    writes.extend(self._waiting)
                    self._waiting.clear()
            return writes

        try:
            self._try(take)
        except BaseException:
            _fail(writes, Unavailable("the service is shutting down"))
            raise
        finally:
            self._leave(own)
            for write in writes:
                write.done = True
                if write is not own:
                    write.woken.release()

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

    def _leave(self, write: Write[B]) -> None:
        with self._lock:
            if write in self._waiting:
                self._waiting.remove(write)
            if self._leader is write:
                self._leader = self._waiting[0] if self._waiting else None
                if self._leader:
                    self._leader.woken.release()


def _fail(writes: list[Write[B]], error: Exception) -> None:
    for write in writes:
        write.error = error
