"""A second thread that compresses and writes one block while the job's thread makes the next."""

import queue
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from exportjobs.exports.model.frames import OVERSIZE_BYTES

T = TypeVar("T")


class Background(Generic[T]):
    """Calls `consume` with each block, in order. Its error is raised by a later `put` or `wait`.

    An executor would not do: it refuses work once the interpreter is exiting, when jobs still have their deadline.
    """

    def __init__(self, consume: Callable[[T], object], size: Callable[[T], float], depth: int = 1) -> None:
        self._consume, self._size = consume, size
        self._blocks: queue.Queue[T | None] = queue.Queue(depth)
        self._error: BaseException | None = None
        self._thread: threading.Thread | None = None

    def put(self, block: T) -> None:
        if self._error:
            raise self._error
        if not self._thread:
            thread = threading.Thread(target=self._run, name="exportjobs-write", daemon=True)
            thread.start()
            self._thread = thread
        self._blocks.put(block)
        if self._size(block) > OVERSIZE_BYTES:  # No other block is made while one this large is in memory.
            self.wait()

    def wait(self) -> None:
        """Return once every block has been consumed."""
        self._blocks.join()
        if self._error:
            raise self._error

    def close(self) -> None:
        if thread := self._thread:
            self._thread = None
            self._blocks.put(None)
            thread.join()

    def _run(self) -> None:
        while (block := self._blocks.get()) is not None:
            try:
                if not self._error:
                    self._consume(block)
            except BaseException as error:
                self._error = error
            del block
            self._blocks.task_done()
        self._blocks.task_done()
