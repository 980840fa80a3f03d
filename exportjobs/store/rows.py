"""A job's row as the verbs that change it read it, and the JSON that its columns hold."""

import functools
import os
import re
from collections.abc import Sequence
from hashlib import blake2b
from secrets import token_bytes
from typing import Any

import msgspec
from msgspec import Struct

from exportjobs.job import JobColumn, JobWarning, State
from exportjobs.store.transaction import Reader, Transaction

JOB_ID = re.compile(r"job_[0-9a-f]{32}")

# The public state for each value of the column `status`.
STATES = {"scheduled": State.QUEUED, "delayed": State.QUEUED} | {str(state): state for state in State}

_ID_KEY = token_bytes(32)


class JobKind(Struct, frozen=True, array_like=True):
    """All that a worker needs to know to say whether it can take a job. Jobs of one kind share a range of an index."""

    task: str
    params: tuple[str, ...]  # names that the worker's code must know
    priority: int
    risk: int = 0  # how strongly the job is suspected of killing its process
    by_schedule: bool = False  # Such jobs take turns with all others, so that a large tick holds nobody up.
    # If so, `params` lists all the params of the task, and not only those that the job uses. That keeps the number of
    # kinds small.
    is_broad: bool = False


class JobRow(Struct, frozen=True, array_like=True):
    """The short columns of a job. The schema says what each means."""

    id: str
    task: str
    owner: str
    status: str
    kind: str
    lane: str | None
    created: int
    due: int
    token: int
    worker: str | None
    started: int | None
    attempts: int
    attempt: int
    restarts: int
    losses: int
    free_retries: int
    interruptions: int
    outage_since: int | None
    saved_by: int | None
    canceled_by: str | None
    percent: int
    webhook_url: str | None
    schedule: str | None
    planned: str | None


JOB_COLUMNS = ", ".join(JobRow.__struct_fields__)
unpack_job = msgspec.json.Decoder(JobRow).decode


class Planned(Struct, frozen=True, array_like=True):
    """A follow-up that a job will owe when it ends. A job has at most one of each kind and name."""

    kind: str
    name: str = ""
    target: str | None = None  # for its handler alone, such as an address
    needs_file: bool = False  # If so, a job that ends with no file does not owe it.


class StoredFile(Struct, frozen=True, omit_defaults=True):
    name: str
    bytes: int
    sha256: str
    rows: int | None
    key: str
    holds_keys: bool = False  # It is the file that `with_keys` asks for, which is the last of its job's files.
    columns: tuple[JobColumn, ...] = ()  # only if they are not the job's
    content_type: str | None = None


class Kept(Struct, frozen=True):
    """What a checkpoint keeps of the job's files: the keys that a later attempt needs, and the writer's own notes."""

    keys: tuple[str, ...]
    state: Any = None
    store: tuple[str, ...] = ()  # the identities of the store that saved it


class JobResult(Struct, frozen=True, omit_defaults=True):
    """What a job ended with, apart from its files."""

    value: Any = None
    warnings: tuple[JobWarning, ...] = ()
    next_since: str | None = None
    parts: bool = False  # whether its files are shown as `files` and not as `file`
    columns: tuple[JobColumn, ...] = ()
    error: str | None = None
    error_code: str | None = None
    error_detail: str | None = None


def to_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


@functools.lru_cache(maxsize=4096)
def kind_of(text: str) -> JobKind | None:
    """None if the column is damaged."""
    try:
        return msgspec.json.decode(text, type=JobKind)
    except msgspec.DecodeError:
        return None


@functools.lru_cache(maxsize=256)
def planned_in(text: str | None) -> tuple[Planned, ...]:
    try:
        return msgspec.json.decode(text, type=tuple[Planned, ...]) if text else ()
    except msgspec.DecodeError:
        return ()


def lock(tx: Transaction, job_id: str) -> JobRow | None:
    """The job as it now stands. No other transaction can change it until this one ends."""
    return next(iter(select(tx, f"id = ? {tx.database.for_update}", [job_id])), None)


def select(reader: Reader, clause: str, params: Sequence[Any] = ()) -> list[JobRow]:
    statement = f"SELECT {reader.database.pack.format(JOB_COLUMNS)} FROM exportjobs_jobs WHERE {clause}"
    return [unpack_job(packed) for (packed,) in reader.run(statement, params)]


def having_status(status: str) -> str:
    """The clause that selects all jobs with that status, oldest first, from the index that is made for it."""
    return f"status = '{status}' ORDER BY stamp + 0"


def new_id(stamp: int) -> str:
    """An id starts with the job's stamp, so ids sort by age and new rows go to one end of each index."""
    start = f"job_{stamp:014x}"
    # A keyed hash cannot be guessed, and unlike `os.urandom` it does not give up the GIL inside the transaction.
    # Forked processes share the key and may draw the same stamp, so the process's id goes in too.
    return start + blake2b(f"{start} {os.getpid()}".encode(), digest_size=9, key=_ID_KEY).hexdigest()


def stamp_of(job_id: str) -> int:
    return int(job_id[4:18], 16)
