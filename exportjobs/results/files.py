"""Naming jobs' files, deleting those that no job needs, and keeping some of the disk free."""

import contextlib
import shutil
import time
from pathlib import Path
from typing import BinaryIO

from exportjobs.errors import FileGone, OwnerLimit, Unavailable
from exportjobs.results import open_results
from exportjobs.results.base import MORE_FILES, file_key
from exportjobs.results.location_id import identity
from exportjobs.settings import Settings
from exportjobs.store import Store, credentials, read, retention
from exportjobs.store.record import GONE
from exportjobs.store.rows import JobRow, StoredFile
from exportjobs.store.trash import Note

_RECHECK = 0.05  # seconds for which a reading of the free space is trusted
# One owner's files may take this many times the free space, so at most four fifths of the two together.
_OWNERS_SHARE = 4


class Files:
    def __init__(self, settings: Settings, store: Store) -> None:
        self.results = open_results(settings.results)
        self.outage_timeout = settings.outage_timeout
        self._store, self._location = store, settings.results
        self._reserve = settings.min_free_mb << 20
        self._places = [path for path in (self.results.path, store.database.path) if path]
        self._room_until = 0.0
        self._owners_limit: int | None = None  # in bytes; None while the disk is too empty for anyone to be near it
        self._sums: dict[str, tuple[float, int]] = {}  # For each owner: when its sum goes stale, and the sum in bytes.
        self._known_prefix = ""

    @property
    def _prefix(self) -> str:
        """The start of each key, which tells this store's files from any others in the same place."""
        # This is no `cached_property`, since Python 3.11 locks one while it is computed, and a child that was forked at
        # that moment would wait for ever.
        self._known_prefix = self._known_prefix or credentials.secret(self._store, credentials.FILES)[:12]
        return self._known_prefix

    def identity(self) -> str | None:
        """A name for the place of the files, which is the same on each machine that reaches it.

        It is None for a SQLite store, whose processes are all on one machine.
        """
        return None if self._store.database.path else identity(self.results, self._location)

    def key(self, claim: JobRow) -> str:
        """Return the key of an attempt's files.

        It holds the claim's token, so no two attempts can write the same file.
        """
        return self._attempt_key(claim.id, claim.token)

    def open(self, file: StoredFile) -> BinaryIO:
        try:
            return self.results.open(file.key)
        except FileNotFoundError:
            raise FileGone(GONE) from None

    def delete_trash(self, note: Note) -> list[str]:
        """Delete the files of one entry in the trash, except any that the job still uses, and return their keys."""
        attempt = [] if note.token is None else [self._attempt_key(note.job_id, note.token)]
        found = {*note.keys, *(key for prefix in attempt for key in self.results.keys(prefix))}
        named = read.named_keys(self._store, note.job_id)
        # MinIO lists an unfinished upload only by its whole key, so the keys that one may have are always tried.
        self.results.delete(sorted(found.union(attempt, (_next_key(key, found) for key in attempt)) - named))
        return sorted(found - named)

    def check_room(self, owner: str | None, writing: int = 0) -> None:
        """Refuse an owner whose files, with the bytes that it is `writing`, would leave others too little of the disk.

        All jobs with no owner count as one owner's.
        """
        self.check_reserve()
        if (limit := self._owners_limit) is not None and self._bytes_of(owner or "") + writing > limit:
            raise OwnerLimit("your files take your share of the service's disk; erase some, or let them expire")

    def check_reserve(self) -> None:
        """Refuse while a disk is under `min_free_mb`, so that results never starve the store."""
        if time.monotonic() > self._room_until:
            if any(_free(place) < self._reserve for place in self._places):
                raise Unavailable("the disk is nearly full")
            if folder := self.results.path:
                limit = _OWNERS_SHARE * (_free(folder) - self._reserve)
                self._owners_limit = limit if limit < shutil.disk_usage(_existing(folder)).used else None
            self._room_until = time.monotonic() + _RECHECK

    def _bytes_of(self, owner: str) -> int:
        """Return the bytes of an owner's files. The query can be slow, so it is cached for ten times its duration."""
        began, (until, held) = time.monotonic(), self._sums.get(owner, (0.0, 0))
        if began >= until:
            with contextlib.suppress(Unavailable):  # A job that is writing goes on through an outage of the store.
                held = retention.bytes_held(self._store, owner)
            now = time.monotonic()
            fresh = {name: entry for name, entry in self._sums.items() if now < entry[0]}
            self._sums = fresh | {owner: (now + max(_RECHECK, 10 * (now - began)), held)}
        return held

    def troubles(self) -> list[str]:
        """Return the reasons, if any, why new files cannot be stored now."""
        found = []
        for check in (self.results.check, self.check_reserve):
            try:
                check()
            except Unavailable as trouble:
                found.append(str(trouble))
        return found

    def _attempt_key(self, job_id: str, token: int) -> str:
        return f"{self._prefix}-{job_id}-{token}"


def _next_key(attempt: str, found: set[str]) -> str:
    """The key of the file that an attempt would have begun after these. Its files after the first are numbered."""
    numbers = [int(number) for key in found if (number := key.removeprefix(f"{attempt}{MORE_FILES}/")).isdigit()]
    return file_key(attempt, max(numbers, default=1) + 1)


def _existing(path: Path) -> Path:
    return next(place for place in (path, *path.parents) if place.exists())


def _free(path: Path) -> int:
    return shutil.disk_usage(_existing(path)).free
