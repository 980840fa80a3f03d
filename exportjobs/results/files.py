"""Jobs' files: their keys, the disk's reserve, and the writer that a task is given."""

import hashlib
import io
import re
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from exportjobs.errors import Unavailable
from exportjobs.results import Upload, open_results
from exportjobs.settings import Settings
from exportjobs.store import Record, Store, credentials

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_RECHECK = 0.05  # seconds for which a reading of the free space is trusted


class Files:
    def __init__(self, settings: Settings, store: Store) -> None:
        self.results = open_results(settings.results)
        self._store = store
        self._reserve = settings.min_free_mb << 20
        self._places = [path for path in (self.results.path, store.database.path) if path]
        self._room_until = 0.0
        self._known_prefix = ""

    @property
    def _prefix(self) -> str:
        """It tells this store's files from anything else in the same place, another store's included."""
        # Not `cached_property`: Python 3.11 would hold a lock over the read, and a child forked then would keep it.
        self._known_prefix = self._known_prefix or credentials.secret(self._store, "files")[:12]
        return self._known_prefix

    def key(self, job: Record) -> str:
        """It holds the claim's token, so a worker that comes back from the dead cannot touch a later run's file."""
        return f"{self._prefix}-{job.id}-{job.token}"

    def stored(self) -> Iterator[tuple[str, str, int]]:
        """The key, job id and token of each file that this store's jobs wrote."""
        ours = re.compile(rf"{self._prefix}-(job_[0-9a-f]{{32}})-([0-9]+)")
        for key in self.results.keys(self._prefix):
            if match := ours.fullmatch(key):
                yield key, match[1], int(match[2])

    def delete(self, jobs: list[Record]) -> None:
        if jobs:
            self.results.delete([self.key(job) for job in jobs])

    def check_room(self) -> None:
        """Refuse while a disk is under `min_free_mb`, so that results never starve the store."""
        if time.monotonic() > self._room_until:
            if any(_free(place) < self._reserve for place in self._places):
                raise Unavailable("the disk is nearly full")
            self._room_until = time.monotonic() + _RECHECK


def _free(path: Path) -> int:
    return shutil.disk_usage(next(place for place in (path, *path.parents) if place.exists())).free


class Output(io.RawIOBase):
    """Counts and hashes what passes into an upload. `check` can refuse each write."""

    def __init__(self, upload: Upload, check: Callable[[], None]) -> None:
        self._upload, self._check = upload, check
        self.size = 0
        self.digest = hashlib.sha256()
        self.failure: BaseException | None = None  # kept, since a library above may swallow it or wrap it
        self.discarding = False

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.size

    def write(self, data: "ReadableBuffer") -> int:
        view = memoryview(data)
        if not self.discarding:
            try:
                self._check()
                self._upload.write(view)
            except BaseException as failure:
                self.failure, self.discarding = failure, True
                raise
            self.digest.update(view)
        self.size += view.nbytes
        return view.nbytes
