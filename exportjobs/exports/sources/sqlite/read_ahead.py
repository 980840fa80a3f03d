"""Reading at the database's pace, however slowly the rows are written.

Outside WAL mode, a reader of a SQLite file locks its writers out. So the blocks that the export's own writer is not
ready for wait in a temporary file, and the read goes on.
"""

import os
import queue
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO

from exportjobs.exports.sources.base import source_busy
from exportjobs.exports.sources.sqlite.fetch import Packed

MEMORY_BYTES = 6 << 20  # Blocks wait in memory up to this size in all.


@contextmanager
def backlog(emit: Callable[[Packed], None]) -> Iterator[Callable[[Packed], None]]:
    """Yield an `emit` that never waits. The block ends once another thread has passed everything to the real one."""
    with tempfile.TemporaryFile() as file:
        waiting = _Backlog(file)
        thread = threading.Thread(target=waiting.drain, args=[emit], name="exportjobs-fetch", daemon=True)
        thread.start()
        try:
            yield waiting.add
        finally:
            waiting.blocks.put(None)
            thread.join()
        if waiting.error:
            raise waiting.error


class _Backlog:
    def __init__(self, file: IO[bytes]) -> None:
        # A block that is in the file has no data here, but the offset and length of each column's.
        self.blocks: queue.SimpleQueue[tuple[Packed, list[tuple[int, int]]] | None] = queue.SimpleQueue()
        self.error: BaseException | None = None
        self._file = file
        self._bytes_added = self._bytes_passed = 0  # These count the blocks in memory. Each thread changes only one.

    def add(self, block: Packed) -> None:
        if self.error:
            raise self.error
        if self._bytes_added - self._bytes_passed + block.size <= MEMORY_BYTES:
            self._bytes_added += block.size
            self.blocks.put((block, []))
            return
        try:
            places = [(self._file.tell(), self._file.write(data)) for data in block.data]
            self._file.flush()
        except OSError as error:
            raise source_busy(f"its rows could not be put in the temporary folder: {error.strerror}") from error
        self.blocks.put((block._replace(data=[]), places))

    def drain(self, emit: Callable[[Packed], None]) -> None:
        try:
            for block, places in iter(self.blocks.get, None):
                stored = [os.pread(self._file.fileno(), length, offset) for offset, length in places]
                emit(block._replace(data=stored) if places else block)
                self._bytes_passed += block.size
                del stored  # It may be very large.
        except BaseException as error:
            self.error = error
