"""Group commit: writes that arrive while one transaction is syncing share the next."""

import queue
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from exportjobs.errors import Unavailable
from exportjobs.store.db.database import LOCK_TIMEOUT

B = TypeVar("B")


class PendingWrite(Generic[B]):
    """What one thread wants written, and then the result or error."""

    __slots__ = ("awaited", "done", "error", "result", "work")

    def __init__(self, work: B) -> None:
        self.work = work
        self.awaited = True
        self.result: Any = None
        self.error: Exception | None = None
        self.done = threading.Lock()
        self.done.acquire()


class GroupCommitter(Generic[B]):
    """Between `start` and `stop`, one thread commits everyone's writes. At other times, whoever writes does.

    `commit` begins a transaction, calls its argument for the writes to apply, and sets their results.
    """

    def __init__(self, commit: Callable[[Callable[[], list[PendingWrite[B]]]], None]) -> None:
        self._commit = commit
        self._waiting: deque[PendingWrite[B]] = deque()
        self._calls: queue.SimpleQueue[bool] = queue.SimpleQueue()  # True wakes the thread, and False ends it.
        self._committing = threading.Lock()
        self._has_thread = False

    def start(self) -> None:
        threading.Thread(target=self._serve, name="exportjobs-writer", daemon=True).start()
        self._has_thread = True

    def stop(self) -> None:
        self._has_thread = False
        self._calls.put(False)

    def write(self, work: B) -> Any:
        write = PendingWrite(work)
        try:
            self._waiting.append(write)
            if self._has_thread:
                self._calls.put(True)
            else:
                self._commit_waiting()
            if not write.done.acquire(timeout=3 * LOCK_TIMEOUT):
                raise Unavailable("the job store does not answer")
        finally:
            write.awaited = False
        if write.error:
            raise write.error
        return write.result

    def _serve(self) -> None:
        while self._calls.get():
            if self._waiting:
                self._commit_waiting()
        self._commit_waiting()

    def _commit_waiting(self) -> None:
        writes: list[PendingWrite[B]] = []

        def take() -> list[PendingWrite[B]]:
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

    def _try(self, take: Callable[[], list[PendingWrite[B]]]) -> None:
        try:
            self._commit(take)
        except Exception as error:
            writes = take()
            if isinstance(error, Unavailable) or len(writes) == 1:
                _fail(writes, error)
                return
            for write in writes:  # One bad write must not fail the others.
                self._try([write].copy)


def _fail(writes: list[PendingWrite[B]], error: Exception) -> None:
    for write in writes:
        write.error = error
