"""The manifest of a finished job: what a loader needs to know to check its files and to read them."""

import re
from collections.abc import Sequence
from datetime import datetime

import msgspec
from msgspec import Struct

from exportjobs.job import Job, JobColumn, JobFile

# Its name among a job's parts. Readers of partitioned data skip a file whose name starts with an underscore.
NAME_AMONG_PARTS = "_manifest.json"


class File(Struct, frozen=True, omit_defaults=True, kw_only=True):
    name: str
    dataset: str | None = None  # Only a bundle's member has one.
    rows: int | None = None  # A task's file has a count only if the task reported one.
    bytes: int
    sha256: str
    columns: tuple[str, ...] = ()  # in the order of the file
    types: dict[str, str] = {}  # by column


class Manifest(Struct, frozen=True, omit_defaults=True, kw_only=True):
    job_id: str
    task: str
    bundle: str | None = None  # The manifest inside a bundle's ZIP repeats the name here.
    created_at: datetime
    since: str | None = None  # Only an increment has it.
    next_since: str | None = None
    files: tuple[File, ...]
    keys: File | None = None  # the file that `with_keys` asks for


def of(job: Job) -> Manifest:
    """Return the manifest of a job that has succeeded, whether its result is one file or many."""
    files = [
        entry(file.name, file.rows, file.bytes, file.sha256, file.columns or job.columns)
        for file in ((job.file,) if job.file else job.files)
    ]
    keys = job.keys
    has_every_row = any(warning.code == "cursor_reset" for warning in job.warnings)
    return Manifest(
        job_id=job.id,
        task=job.task,
        created_at=job.created_at,
        since=None if has_every_row else (job.request or {}).get("since"),
        next_since=job.next_since,
        files=tuple(files),
        keys=entry(keys.name, keys.rows, keys.bytes, keys.sha256, keys.columns) if keys else None,
    )


def stem(job: Job) -> str:
    """What the names of a job's files start with: `orders` for `orders.csv.gz`, and for `orders-00001.csv`."""
    return stem_of_parts(job.files) if job.files else without_extension(job.all_files[0].name)


def stem_of_parts(parts: Sequence[JobFile]) -> str:
    return re.sub(r"-[0-9]{5,}$", "", without_extension(parts[0].name))


def without_extension(name: str) -> str:
    return re.sub(r"(?<=.)\.\w+(\.gz|\.zst)?$", "", name)


def entry(
    name: str, rows: int | None, size: int, sha256: str, columns: Sequence[JobColumn], dataset: str | None = None
) -> File:
    types = {column.name: column.type for column in columns}
    return File(name=name, dataset=dataset, rows=rows, bytes=size, sha256=sha256, columns=tuple(types), types=types)


def encode(manifest: Manifest) -> bytes:
    """Return indented JSON. One job always gives the same bytes."""
    return msgspec.json.format(msgspec.json.encode(manifest)) + b"\n"
