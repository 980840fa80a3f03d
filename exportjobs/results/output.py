"""The files that one attempt writes, and what its checkpoints keep of them for the next attempt."""

import contextlib
import io
import re
import threading
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple

import msgspec
from msgspec.structs import replace

from exportjobs.job import JobColumn
from exportjobs.results.base import Bookmark, KeptBytesGone, Results, file_key
from exportjobs.results.retry import NO_RETRY, Retry
from exportjobs.results.upload_writer import UploadWriter
from exportjobs.store.rows import Kept, StoredFile

_UNFIT_FOR_NAMES = re.compile(r'[\x00-\x1f\x7f-\x9f\ud800-\udfff/\\"]')


class _Unfinished(msgspec.Struct, frozen=True):
    name: str
    size: int
    bookmark: Bookmark
    crc: int | None = None


class _State(msgspec.Struct, frozen=True):
    files: tuple[StoredFile, ...] = ()
    unfinished: _Unfinished | None = None
    notes: Any = None

    @property
    def keys(self) -> list[str]:
        return [file.key for file in self.files] + (self.unfinished.bookmark.keys if self.unfinished else [])


class Storage(NamedTuple):
    """Where an attempt's files and checkpoints go."""

    results: Results
    key: Callable[[], str]  # Gives the attempt's own key, with which the key of each object that it makes begins.
    kept: Kept | None  # What the last checkpoint kept of the job's files.
    save: Callable[[Any, Kept | None], None]  # Stores a checkpoint, or raises `Canceled` if the claim is lost.
    check_room: Callable[[int], None]  # Raises if the job may not have that many bytes.
    retry: Retry = NO_RETRY


class Outputs:
    """A job's finished files, and the one that is being written. `check` raises if the job must stop."""

    def __init__(self, storage: Storage, checkpoint: Any, check: Callable[[], None]) -> None:
        self._storage, self._results, self._check = storage, storage.results, check
        kept = storage.kept
        self._checkpoint = checkpoint
        self._saved = msgspec.convert(kept.state, _State) if kept else _State()
        # A checkpoint may refer to these, so only the janitor may delete them.
        self._saved_keys = set(self._saved.keys)
        self._lock = threading.RLock()
        self._open: tuple[io.BufferedWriter, UploadWriter] | None = None
        self._has_dropped_bytes = self._is_checked = False
        self.opened = 0  # How many files this attempt has begun or taken up.
        self._created: list[list[str]] = []  # The keys of the objects made for each file that opened.
        self.files = list(self._saved.files)  # These are finished, and are published if the attempt succeeds.
        self.unfinished = self._saved.unfinished  # The next file that is opened with `resume` continues this.
        self.notes = self._saved.notes

    @property
    def has_written(self) -> bool:
        """Whether anything of this attempt's own may have reached the results."""
        return self.opened > len(self._created) or any(self._created)

    def check(self) -> None:
        """Raise before any work is done if the results are away, or if a finished file is missing or cut short."""
        if not self._is_checked:
            self._storage.retry(self._results.check)
            for stored in self.files:
                self._check()
                with self.read(stored) as file:
                    if file.seek(0, io.SEEK_END) != stored.bytes:
                        raise KeptBytesGone
            self._is_checked = True

    @contextlib.contextmanager
    def open(self, name: str, resume: bool = False) -> Iterator[BinaryIO]:
        """Write a file, and add it to `files`. With `resume`, each save keeps its bytes."""

        def check_write() -> None:
            if not resume:  # A job that is stopping must still be able to write what it is about to save.
                self._check()
            self._storage.check_room(finished + writer.size)

        finished = sum(file.bytes for file in self.files)
        writer = self._begin(_safe_name(name), resume, check_write)
        self._created.append(writer.upload.created)
        file: io.BufferedWriter[Any] = io.BufferedWriter(writer, 256 << 10)
        self._open, self._has_dropped_bytes = (file, writer) if resume else None, False
        try:
            yield file
            file.close()
            with writer.failing():
                self._check()
                writer.upload.commit()
            self.files.append(self._stored(writer))
            self.unfinished = None
        except BaseException as error:
            writer.discarding = True
            file.close()
            self._has_dropped_bytes = resume and writer.size != (self.unfinished.size if self.unfinished else 0)
            writer.upload.abort(spare=self._saved_keys)
            if writer.failure and writer.failure is not error:
                raise writer.failure from error
            raise
        finally:
            self._open = None

    def read(self, file: StoredFile) -> BinaryIO:
        return self._read(file.key)

    def _read(self, key: str) -> BinaryIO:
        try:
            return self._results.open(key, self._storage.retry)
        except FileNotFoundError as error:
            raise KeptBytesGone from error

    def put_last(
        self,
        index: int,
        rows: int | None,
        columns: tuple[JobColumn, ...] = (),
        content_type: str | None = None,
        holds_keys: bool = False,
    ) -> None:
        """Record the rows and columns of the file that was finished last, and move it to `index`, replacing any file
        there.
        """
        newest = replace(self.files.pop(), rows=rows, columns=columns, content_type=content_type, holds_keys=holds_keys)
        old, self.files[index : index + 1] = self.files[index : index + 1], [newest]
        self._delete(old)

    def save(self, checkpoint: Any) -> None:
        """Store a checkpoint, with the finished files, the bytes so far of a resumable one, and `notes`."""
        if self._has_dropped_bytes:
            raise RuntimeError("the file's last bytes were dropped with an error; save inside the ctx.output block")
        if self._open and not self._open[0].closed:
            self._open[0].flush()
        with self._lock:
            if self._open:
                writer = self._open[1]
                with writer.failing():
                    bookmark = writer.upload.keep()
                self.unfinished = _Unfinished(writer.name, writer.size, bookmark, writer.crc)
            self._store(checkpoint, _State(tuple(self.files), self.unfinished, self.notes))

    def start_over(self) -> None:
        """Forget the checkpoint, and all that was kept with it."""
        self._delete(self.files)
        self.files = []
        self.unfinished, self.notes, self._has_dropped_bytes = None, None, False
        self._store(None, _State())

    def _begin(self, name: str, resume: bool, check: Callable[[], None]) -> UploadWriter:
        self.check()
        self.opened += 1
        key = file_key(self._storage.key(), self.opened)
        if not resume:
            self.unfinished = None
        if not (kept := self.unfinished):
            upload = self._results.create(key, self._fence, self._storage.retry)
            return UploadWriter(name, upload, check, size=0, crc=0 if resume else None)
        upload = self._results.reopen(key, self._fence, kept.bookmark.state, kept.size)
        return UploadWriter(name, upload, check, kept.size, kept.crc)

    def _stored(self, writer: UploadWriter) -> StoredFile:
        sha256 = writer.sha256(self._read, self._check)
        return StoredFile(name=writer.name, bytes=writer.size, sha256=sha256, rows=None, key=writer.upload.key)

    def _fence(self, bookmark: Bookmark | None) -> None:
        with self._lock:
            if bookmark and self.unfinished:
                self.unfinished = replace(self.unfinished, bookmark=bookmark)
            self._store(self._checkpoint, replace(self._saved, unfinished=self.unfinished))

    def _store(self, checkpoint: Any, state: _State) -> None:
        self._checkpoint, self._saved = checkpoint, state
        self._saved_keys.update(
            state.keys
        )  # This comes first, since a save that gets no answer may still have happened.
        kept = None if state == _State() else Kept(tuple(state.keys), msgspec.to_builtins(state))
        self._storage.save(checkpoint, kept)

    def _delete(self, files: list[StoredFile]) -> None:
        keys = [file.key for file in files if file.key not in self._saved_keys]
        self._storage.retry(lambda: self._results.delete(keys))


def _safe_name(name: str) -> str:
    """Make a file name safe for a header and for a disk. A long one loses its middle, to keep its extension."""
    name = _UNFIT_FOR_NAMES.sub("_", str(name)).strip(". ") or "result"
    return name if len(name.encode()) <= 200 else name.encode()[:120].decode(errors="ignore") + name[-20:]
