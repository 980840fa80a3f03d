"""The raw file that a task's bytes pass through on their way into an upload."""

import contextlib
import hashlib
import io
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, BinaryIO

from isal.isal_zlib import crc32

from exportjobs.results.base import KeptBytesGone, Upload

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


class UploadWriter(io.RawIOBase):
    """Counts and hashes what passes into an upload. `check` can refuse each write.

    A file that an earlier attempt began has that attempt's `size` and `crc`. hashlib cannot save its state, so such a
    file is hashed once it is whole, and the CRC then shows that the stored bytes are the ones that were written.
    """

    def __init__(self, name: str, upload: Upload, check: Callable[[], None], size: int, crc: int | None) -> None:
        self.name, self.upload, self._check = name, upload, check
        self.size, self.crc = size, crc  # The CRC is None if it is not known, or will not be needed.
        self._digest = None if size else hashlib.sha256()
        self.failure: BaseException | None = None  # It is kept, since a library above may swallow it or wrap it.
        self.discarding = False

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.size

    def write(self, data: "ReadableBuffer") -> int:
        view = memoryview(data)
        if not self.discarding:
            with self.failing():
                self._check()
                self.upload.write(view)
            if self._digest:
                self._digest.update(view)
            if self.crc is not None:
                self.crc = crc32(view, self.crc)
        self.size += view.nbytes
        return view.nbytes

    def sha256(self, open_stored: Callable[[str], BinaryIO], check: Callable[[], None]) -> str:
        """Return the hash of the committed file. Raises `KeptBytesGone` if it has to be read, and has been damaged."""
        if self._digest:
            return self._digest.hexdigest()
        digest, crc = hashlib.sha256(), 0
        with open_stored(self.upload.key) as file:
            while block := file.read(1 << 20):
                check()
                digest.update(block)
                crc = crc32(block, crc)
            if file.tell() != self.size or self.crc not in (None, crc):
                raise KeptBytesGone
        return digest.hexdigest()

    @contextlib.contextmanager
    def failing(self) -> Iterator[None]:
        """After one failure of the upload, its bytes can be neither kept nor published."""
        if self.failure:
            raise self.failure
        try:
            yield
        except BaseException as failure:
            self.failure, self.discarding = failure, True
            raise
