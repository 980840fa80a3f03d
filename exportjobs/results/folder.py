"""Files in a local folder, private to the service's user."""

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from exportjobs.errors import Unavailable
from exportjobs.results.base import Results, Upload

_PART = ".part"
_SYNC_EVERY = 16 << 20


@contextlib.contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        raise Unavailable("the disk is full" if full else "the results folder cannot be written") from error


class _Upload(Upload):
    def __init__(self, path: Path) -> None:
        self._path, self._part = path, path.with_name(path.name + _PART)
        self._file = open(self._part, "wb", opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
        self._flushed = 0

    def write(self, data: memoryview) -> None:
        with _writing():
            self._file.write(data)
            if (size := self._file.tell()) - self._flushed > _SYNC_EVERY and hasattr(os, "posix_fadvise"):
                # This starts the write-back without waiting for it, which leaves little for the sync at the end.
                os.posix_fadvise(self._file.fileno(), self._flushed, size - self._flushed, os.POSIX_FADV_DONTNEED)
                self._flushed = size

    def commit(self) -> None:
        with _writing():
            with self._file:
                self._file.flush()
                os.fsync(self._file.fileno())
            self._part.rename(self._path)
            folder = os.open(self._path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

    def abort(self) -> None:
        for step in (self._file.close, self._part.unlink, self._path.unlink):
            with contextlib.suppress(OSError):
                step()


class Folder(Results):
    path: Path

    def __init__(self, path: Path) -> None:
        self.path = path

    def create(self, key: str) -> Upload:
        self.check()
        with _writing():
            return _Upload(self.path / key)

    def open(self, key: str) -> BinaryIO:
        return (self.path / key).open("rb")

    def delete(self, keys: list[str]) -> None:
        with _writing():
            for key in keys:
                (self.path / (key + _PART)).unlink(missing_ok=True)
                (self.path / key).unlink(missing_ok=True)

    def keys(self, prefix: str) -> Iterator[str]:
        with contextlib.suppress(FileNotFoundError), os.scandir(self.path) as entries:
            yield from (entry.name.removesuffix(_PART) for entry in entries if entry.name.startswith(prefix))

    def check(self) -> None:
        with _writing():
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.path.mkdir(mode=0o700, exist_ok=True)
            if not os.access(self.path, os.W_OK):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(self.path))
