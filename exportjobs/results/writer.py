"""The raw file that a task's bytes pass through on their way into an upload."""

import contextlib
import hashlib
import io
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from exportjobs.results.base import Upload
from exportjobs.results.digest import Sha256

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


class Writer(io.RawIOBase):
    """Counts and hashes what passes into an upload. `check` can refuse each write."""

    def __init__(self, name: str, upload: Upload, resumable: bool, check: Callable[[], None]) -> None:
        self.name, self.upload, self._check = name, upload, check
        self.size = 0
        self.digest = Sha256() if resumable else hashlib.sha256()
        self.is_hashed = True  # This is false if the earlier attempt's hash could not be taken up.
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
            self.digest.update(view)
        self.size += view.nbytes
        return view.nbytes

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
