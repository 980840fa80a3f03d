"""Files in a local folder, private to the service's user."""

import contextlib
import errno
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from exportjobs.disk import sync_to_disk
from exportjobs.errors import Unavailable
from exportjobs.results.base import MORE_FILES, Bookmark, Fence, KeptBytesGone, Results, Upload, copy_start
from exportjobs.results.retry import NO_RETRY, Retry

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
    """An upload holds a lock on its file, which tells a later attempt whether this one may still write to it."""

    def __init__(self, folder: "Folder", key: str, file: BinaryIO) -> None:
        super().__init__(folder, key)
        self._root, self._path, self._file = folder.path, folder.path / key, file
        self._flushed = file.tell()

    def write(self, data: memoryview) -> None:
        with _writing():
            self._file.write(data)
            if (size := self._file.tell()) - self._flushed > _SYNC_EVERY and hasattr(os, "posix_fadvise"):
                # This starts the write-back without waiting for it, which leaves little for the sync at the end.
                os.posix_fadvise(self._file.fileno(), self._flushed, size - self._flushed, os.POSIX_FADV_DONTNEED)
                self._flushed = size

    def keep(self) -> Bookmark:
        with _writing():
            self._sync_file()
            self._sync_names()
        return Bookmark([self.key], self.key)

    def commit(self) -> None:
        with _writing():
            self._sync_file()
            os.rename(self._file.name, self._path)
            self._sync_names()
            self._file.close()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._file.close()

    def _sync_file(self) -> None:
        self._file.flush()
        os.fsync(self._file.fileno())

    def _sync_names(self) -> None:
        for folder in {self._path.parent, self._root}:
            sync_to_disk(folder)


def _create_private(name: str, flags: int) -> int:
    while True:
        Path(name).parent.mkdir(mode=0o700, exist_ok=True)
        with contextlib.suppress(FileNotFoundError):  # A sweep may have just removed the folder, since it was empty.
            return os.open(name, flags, 0o600)


def _lock(file: BinaryIO) -> bool:
    """Try to lock the file. Return False if another attempt has it, or if the file system has no locks."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


class Folder(Results):
    path: Path

    def __init__(self, path: Path) -> None:
        self.path = path

    def create(self, key: str, fence: Fence, retry: Retry = NO_RETRY) -> Upload:
        self.check()
        with _writing():
            file = open(self.path / (key + _PART), "wb", opener=_create_private)  # noqa: SIM115
        _lock(file)
        upload = _Upload(self, key, file)
        upload.created.append(key)
        return upload

    def reopen(self, key: str, fence: Fence, state: Any, size: int) -> Upload:
        with _writing(), contextlib.ExitStack() as stack:
            file = stack.enter_context(self._open_kept(state))
            if os.fstat(file.fileno()).st_size < size:
                raise KeptBytesGone
            if file.writable() and _lock(file):
                fence(None)  # An attempt that slept until a later one had closed the file must not cut it short.
                file.truncate(file.seek(size))
                stack.pop_all()
                return _Upload(self, state, file)
            # The file is finished, or its attempt is frozen and may still write after the bytes that are kept.
            upload = self.create(key, fence)
            try:
                copy_start(file, size, upload)
            except BaseException:
                upload.abort()
                raise
            return upload

    def _open_kept(self, key: str) -> BinaryIO:
        with contextlib.suppress(FileNotFoundError):
            return (self.path / (key + _PART)).open("r+b")
        with contextlib.suppress(FileNotFoundError):  # A finished file may have been published, so it is only read.
            return self.open(key)
        raise KeptBytesGone

    def open(self, key: str, retry: Retry = NO_RETRY) -> BinaryIO:
        return (self.path / key).open("rb")

    def delete(self, keys: list[str]) -> None:
        with _writing():
            for key in keys:
                (self.path / (key + _PART)).unlink(missing_ok=True)
                (self.path / key).unlink(missing_ok=True)
        for folder in {(self.path / key).parent for key in keys} - {self.path}:
            with contextlib.suppress(OSError):  # It still has files.
                folder.rmdir()

    def keys(self, attempt: str) -> Iterator[str]:
        if any((self.path / name).exists() for name in (attempt + _PART, attempt)):
            yield attempt
        with contextlib.suppress(FileNotFoundError), os.scandir(self.path / (attempt + MORE_FILES)) as entries:
            yield from (f"{attempt}{MORE_FILES}/{entry.name.removesuffix(_PART)}" for entry in entries)

    def check(self) -> None:
        with _writing():
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.path.mkdir(mode=0o700, exist_ok=True)
            if not os.access(self.path, os.W_OK):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(self.path))
