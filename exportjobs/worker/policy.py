"""The failure policy: how each way that an attempt can end moves its job."""

from collections.abc import Collection
from enum import Enum, IntEnum, auto
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from exportjobs.backoff import backoff, jittered
from exportjobs.job import Transition
from exportjobs.settings import Settings
from exportjobs.store import Transaction, finish, trash
from exportjobs.store.clock import SECOND
from exportjobs.store.move import move
from exportjobs.store.rows import JobResult, JobRow, StoredFile, kind_of, to_json

MAX_INTERRUPTIONS = 10
MAX_BACKOFF = 300
MAX_OUTAGE_PAUSE = 30
MAX_FREE_RETRIES = 2  # If a job's last attempt dies with other jobs in the process, it gets this many more.


class Cause(Enum):
    RETURNED = auto()
    ERROR = auto()
    TRANSIENT_ERROR = auto()
    OUTAGE = auto()
    INTERRUPTED = auto()  # The service stopped it, for no fault of the job's.
    WORKER_LOST = auto()
    NEVER_STARTED = auto()  # The job was claimed, but the worker never learned that.


class Outcome(Struct, frozen=True):
    """How an attempt ended."""

    cause: Cause
    result: JobResult = JobResult()
    rows: int | None = None
    files: tuple[StoredFile, ...] = ()
    wrote: bool = False  # whether it may have left anything in the results
    abandoned: bool = False  # whether its thread may still be running
    had_company: bool = False  # whether the process that was lost ran other jobs or follow-ups too
    harmless: bool = False  # whether it is known to have had no effect


class Risk(IntEnum):
    """How strongly a job is suspected of killing its process."""

    NONE = 0
    SUSPECT = 1  # It has lost a process.
    LAST_ATTEMPT = 2  # It has lost a process, and has one attempt left.
    ALONE = 3  # No free retries remain. It runs alone, to see whether it crashes the process.


def can_share(risk: int, others: Collection[int]) -> bool:
    """Whether a job may run in a process beside these. A suspect's last attempt keeps away from other suspects."""
    return all(risk + other < Risk.ALONE for other in others)


def failure(cause: Cause, message: str, code: str, detail: str | None = None) -> Outcome:
    return Outcome(cause, JobResult(error=message, error_code=code, error_detail=detail))


LOST = failure(Cause.WORKER_LOST, "the process that ran the job was lost", "worker_lost")
CUT_OFF = failure(Cause.INTERRUPTED, "the process that ran the job lost contact with the job store", "worker_lost")
SHUTDOWN = failure(
    Cause.INTERRUPTED, "the service shut down while the job ran, and it may run only once", "interrupted"
)
CANCELED = Outcome(Cause.INTERRUPTED)  # The cancel that the store has recorded decides the rest.
CRASHED = failure(Cause.ERROR, "the job failed with an unexpected error; the service's log has it", "internal_error")
_NEVER_FINISHES = JobResult(
    error=f"the job was stopped by {MAX_INTERRUPTIONS} restarts of its process before it could finish;"
    " give its dataset `resume_by`, have its task call `save_checkpoint`,"
    " or run it in `exportjobs worker`, which no request limit recycles",
    error_code="interrupted",
)


def record(tx: Transaction, claim: JobRow, outcome: Outcome, settings: Settings) -> None:
    """Record the end of an attempt, unless another has taken its place."""
    returned = outcome.cause is Cause.RETURNED
    # Most jobs succeed with no cancel, no kept files and no new follow-up, which one guarded statement can record.
    usual = {"canceled_by": None, "kept": None, "planned": claim.planned}
    if returned and finish.succeed(tx, claim, outcome.result, outcome.files, outcome.rows, if_also=usual):
        return
    if outcome.wrote or outcome.abandoned:
        trash.add_attempt(tx, claim, may_be_alive=outcome.abandoned)
    if (job := finish.lock_claim(tx, claim)) is None:
        return
    if job.canceled_by:
        finish.canceled(tx, job, job.canceled_by)
    elif returned:
        finish.succeed(tx, job, outcome.result, outcome.files, outcome.rows)
    elif outcome.cause is Cause.NEVER_STARTED:
        _requeue(tx, job, Transition.RELEASE, 0, restarts=job.restarts)
    elif outcome.cause is Cause.ERROR or (job.attempts == 1 and not outcome.harmless):
        finish.fail(tx, job, outcome.result)
    elif outcome.cause is Cause.OUTAGE:
        _wait_out(tx, job, outcome, settings.outage_timeout)
    elif outcome.cause is Cause.INTERRUPTED:
        _interrupt(tx, job)
    else:
        _retry(tx, job, outcome)


def _interrupt(tx: Transaction, job: JobRow, pause: float = 0, **changes: Any) -> None:
    if job.interruptions + 1 >= MAX_INTERRUPTIONS:
        finish.fail(tx, job, _NEVER_FINISHES)
    else:
        _requeue(tx, job, Transition.RELEASE, pause, interruptions=job.interruptions + 1, **changes)


def _wait_out(tx: Transaction, job: JobRow, outcome: Outcome, timeout: float) -> None:
    """Put a job back until an outage ends, or fail it after `timeout` seconds of outage.

    Time spent waiting for a free worker does not count. If this attempt ran for long, the outage is a new one.
    """
    claimed = job.token
    since = min(job.outage_since + max(claimed - job.due, 0), tx.now) if job.outage_since else tx.now
    waited, waiting_for = (tx.now - since) / SECOND, outcome.result.error
    if job.outage_since and tx.now - claimed > 4 * MAX_OUTAGE_PAUSE * SECOND:
        _interrupt(tx, job, jittered(1), outage_since=tx.now, waiting_for=waiting_for)
    elif waited >= timeout:
        finish.fail(tx, job, outcome.result)
    else:
        pause, restarts = (
            jittered(min(max(waited / 4, 1), MAX_OUTAGE_PAUSE, timeout)),
            job.restarts + bool(outcome.rows),
        )
        _requeue(tx, job, Transition.RELEASE, pause, waiting_for=waiting_for, outage_since=since, restarts=restarts)


def _retry(tx: Transaction, job: JobRow, outcome: Outcome) -> None:
    lost = outcome.cause is Cause.WORKER_LOST
    pause = jittered(0.4) if lost else backoff(job.attempt, 2, MAX_BACKOFF)
    changes = {"losses": job.losses + lost, "waiting_for": f"it will run again: {outcome.result.error}"}
    if job.saved_by == job.token:  # It kept more of its file, so it will finish however often this happens.
        _requeue(tx, job, Transition.RELEASE, pause, **changes | {"losses": 0})
    elif job.attempt < job.attempts:
        _requeue(tx, job, Transition.RETRY, pause, **changes)
    elif lost and outcome.had_company and _risk(job, job.attempt - 1) < Risk.ALONE:
        _requeue(tx, job, Transition.RELEASE, pause, free_retries=job.free_retries + 1, **changes)
    else:
        finish.fail(tx, job, outcome.result)


def _requeue(tx: Transaction, job: JobRow, transition: Transition, pause: float, **changes: Any) -> None:
    changes.setdefault("outage_since", None)  # An attempt that ends in any other way ends the wait for an outage.
    attempt = job.attempt - (transition is Transition.RELEASE)
    after = replace(
        job, losses=changes.get("losses", job.losses), free_retries=changes.get("free_retries", job.free_retries)
    )
    if reason := changes.get("waiting_for"):
        changes["waiting_for"] = reason.replace("\0", " ")  # PostgreSQL's text cannot hold a NUL.
    if kind := kind_of(job.kind):
        changes["kind"] = to_json(replace(kind, risk=_risk(after, attempt)))
    move(
        tx,
        [job],
        transition,
        {"attempt": attempt, "due": tx.now + int(pause * SECOND), "restarts": job.restarts + 1} | changes,
    )


def _risk(job: JobRow, attempts_used: int) -> Risk:
    if not job.losses:
        return Risk.NONE
    if attempts_used + 1 < job.attempts:
        return Risk.SUSPECT
    return Risk.LAST_ATTEMPT if job.free_retries < MAX_FREE_RETRIES else Risk.ALONE
