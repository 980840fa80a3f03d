"""A finished job's files and their manifest: their names at a destination, and the order in which they arrive."""

import hashlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import BinaryIO

from msgspec.structs import replace

from exportjobs import manifest
from exportjobs.deliveries.place import Found, Item, Place
from exportjobs.job import Job, JobFile
from exportjobs.tasks.follow_up import FollowUpError

Opener = Callable[[JobFile], BinaryIO]


class Parcel:
    """What one job sends to a destination.

    `progress` is called with the size of each block that is read, and may raise to stop the delivery.
    """

    def __init__(self, job: Job, open_file: Opener, progress: Callable[[int], object]) -> None:
        self._job, self._open, self._progress = job, open_file, progress
        self._stem = manifest.stem(job)

    def deliver(self, place: Place, drafts: list[str]) -> list[Item]:
        """Deliver the files under their own names. If another job has one of those, add this job's id to all."""
        plain, unique = self.items(), self.items(f"{self._stem}_{self._job.id}")
        was_renamed_before = len(drafts) > 1 and place.find(unique[0]) is Found.SAME
        if not was_renamed_before and put_all(place, plain, drafts):
            return plain
        for item in unique:  # Only this job uses these names, so a file there that we cannot look at is its own.
            if (found := place.find(item)) is Found.OTHER:
                raise FollowUpError("the destination has another file under a name with this job's id")
            if found is not Found.SAME:
                place.put(item, drafts)
        return unique

    def items(self, stem: str | None = None, name: str | None = None) -> list[Item]:
        """The files, and last their manifest. `stem` replaces the start of each name, and `name` a sole file's."""
        job, stem = self._job, stem or self._stem

        def renamed(file: JobFile) -> JobFile:
            return replace(file, name=(file is job.file and name) or stem + file.name.removeprefix(self._stem))

        items = [Item(renamed(file).name, file.bytes, file.sha256, partial(self._read, file)) for file in job.all_files]
        as_delivered = replace(
            job,
            file=job.file and renamed(job.file),
            files=tuple(map(renamed, job.files)),
            keys=job.keys and renamed(job.keys),
        )
        text = manifest.encode(manifest.of(as_delivered))
        digest = hashlib.sha256(text).hexdigest()
        return [*items, Item(f"{stem}.manifest.json", len(text), digest, partial(_in_blocks, text))]

    def _read(self, file: JobFile, size: int) -> Iterator[bytes]:
        digest = hashlib.sha256()
        with self._open(file) as source:
            while block := source.read(size):
                self._progress(len(block))
                digest.update(block)
                yield block
        if digest.hexdigest() != file.sha256:
            raise FollowUpError("the job's stored file does not match its SHA-256")


def put_all(place: Place, items: list[Item], drafts: list[str], *, may_be_hidden: bool = False) -> bool:
    """Put those items that are not there yet, in order. Return False if one of the names belongs to another file.

    Where the place does not let us look, a later attempt could not tell its own file from another job's. So that too
    returns False, unless `may_be_hidden` leaves it to the place to refuse a name that is taken.
    """
    missing = []
    for item in reversed(items):  # Another job's manifest is the cheapest to tell apart.
        if (found := place.find(item)) is Found.OTHER or (found is Found.HIDDEN and not may_be_hidden):
            return False
        if found is not Found.SAME:
            missing.append(item)
    return all(place.put(item, drafts) or place.find(item) is Found.SAME for item in reversed(missing))


def draft_names(job_id: str, destination: str, attempt: int) -> list[str]:
    """Hidden names for files on their way in. Each attempt has its own, since an earlier one may still be writing."""
    digest = hashlib.sha256(destination.encode()).hexdigest()[:8]
    return [f".{job_id}-{digest}-{number}.part" for number in range(1, attempt + 1)]


def _in_blocks(text: bytes, size: int) -> Iterator[bytes]:
    return (text[start : start + size] for start in range(0, len(text), size))
