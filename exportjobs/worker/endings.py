"""The failure policy: how each way that an attempt can end moves its job."""

import random
from datetime import timedelta
from enum import Enum, auto
from typing import Any

from msgspec import Struct

from exportjobs.job import Event, JobFile, JobWarning, State
from exportjobs.store import Batch, Record
from exportjobs.store.record import SECOND
from exportjobs.tasks.context import Written

MAX_INTERRUPTIONS = 10
MAX_BACKOFF = 300


class Cause(Enum):
    RETURNED = auto()
    ERROR = auto()
    PASSING_ERROR = auto()
    WORKER_LOST = auto()
    SHUTDOWN = auto()


class Ending(Struct, frozen=True):
    cause: Cause
    error: str | None = None  # safe to show
    error_code: str | None = None
    value: Any = None
    rows: int | None = None
    warnings: tuple[JobWarning, ...] = ()
    written: Written | None = None
    retention: float = 0
    next_since: str | None = None


LOST = Ending(Cause.WORKER_LOST, "the process that ran the job was lost", "worker_lost")
SHUTDOWN = Ending(Cause.SHUTDOWN, "the service shut down while the job ran, and it may run only once", "interrupted")
CRASHED = Ending(Cause.ERROR, "the job failed with an unexpected error; the service's log has it", "internal_error")
_NEVER_FINISHES = (
    f"the job was stopped by {MAX_INTERRUPTIONS} restarts of its process before it could finish;"
    " run it in `exportjobs worker`, which no request limit recycles, or save checkpoints"
)


def held(batch: Batch, claim: Record) -> Record | None:
    """The job, if that claim is still the one that runs it. Every write by a worker goes through this fence."""
    job = batch.job(claim.id)
    return job if job and job.status is State.RUNNING and job.token == claim.token else None


def cancel(batch: Batch, job: Record) -> Record:
    if job.status is State.QUEUED:
        return batch.move(job, Event.CANCEL, cancel_requested=True)
    if job.status is State.RUNNING and not job.cancel_requested:
        return batch.update(job, cancel_requested=True)
    return job


def cancel_all(batch: Batch) -> None:
    stored = batch.current([*batch.oldest(State.QUEUED), *batch.oldest(State.RUNNING)])
    for job in (*stored, *batch.jobs.values()):
        cancel(batch, job)


def end(batch: Batch, claim: Record, ending: Ending) -> Record | None:
    """Record the end of an attempt, unless another has taken its place. Returns the job as it now stands."""
    job = held(batch, claim)
    if job is None:
        return batch.job(claim.id)
    if job.cancel_requested:
        return batch.move(job, Event.CANCEL)
    cause = ending.cause
    if cause is Cause.RETURNED:
        return _succeed(batch, job, ending)
    if cause is Cause.SHUTDOWN and job.attempts > 1:
        interruptions = job.interruptions + 1
        if interruptions >= MAX_INTERRUPTIONS:
            return batch.move(job, Event.FAIL, error=_NEVER_FINISHES, error_code="interrupted")
        return batch.move(job, Event.RELEASE, attempt=job.attempt - 1, interruptions=interruptions, due=batch.micros)
    if cause in (Cause.PASSING_ERROR, Cause.WORKER_LOST) and job.attempt < job.attempts:
        lost = cause is Cause.WORKER_LOST
        longest = 0.4 if lost else min(2 ** min(job.attempt, 20), MAX_BACKOFF)
        due = batch.micros + int(random.uniform(0.5, 1) * longest * SECOND)
        return batch.move(job, Event.RETRY, due=due, losses=job.losses + lost)
    return batch.move(job, Event.FAIL, error=ending.error, error_code=ending.error_code)


def _succeed(batch: Batch, job: Record, ending: Ending) -> Record:
    file = None
    if ending.written:
        file = JobFile(*ending.written, batch.now + timedelta(seconds=ending.retention), ending.rows)
    return batch.move(
        job,
        Event.SUCCEED,
        progress_percent=100,
        rows_done=ending.rows,
        file=file,
        value=ending.value,
        warnings=ending.warnings,
        checkpoint=None,
        next_since=ending.next_since,
    )
