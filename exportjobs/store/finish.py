"""Ending a job, and recording what must follow it in the same transaction."""

from collections.abc import Mapping, Sequence
from typing import Any

from exportjobs.job import TRANSITIONS, Canceler, Transition
from exportjobs.store import counters, follow_ups, kept, runs
from exportjobs.store.move import move, unchanged
from exportjobs.store.rows import STATES, JobResult, JobRow, StoredFile, having_status, lock, select, to_json
from exportjobs.store.transaction import Transaction

DAMAGED = JobResult(error="the job's row in the store is damaged", error_code="internal_error")

_ERASED_AT_THE_END = {"checkpoint": None, "waiting_for": None, "sealed": None}


def lock_claim(tx: Transaction, claim: JobRow) -> JobRow | None:
    """Lock the job and return it, if that claim is still the one that runs it."""
    job = lock(tx, claim.id)
    return job if job and unchanged(job) == unchanged(claim) else None


def succeed(
    tx: Transaction,
    job: JobRow,
    result: JobResult,
    files: Sequence[StoredFile],
    rows: int | None,
    if_also: Mapping[str, Any] = {},
) -> bool:
    changes: dict[str, Any] = {"percent": 100, "rows_done": rows}
    file_count = 0
    if files:
        file_count = sum(not file.holds_keys for file in files)
        changes |= {"files": to_json(files), "bytes": sum(file.bytes for file in files)}
    if not _end(tx, job, Transition.SUCCEED, result, changes, if_also, file_count):
        return False
    if files:
        tx.counts[f"rows {job.task}"] += sum(file.rows or 0 for file in files if not file.holds_keys)
        tx.counts[f"bytes {job.task}"] += changes["bytes"]
    return True


def fail(tx: Transaction, job: JobRow, result: JobResult) -> None:
    _end(tx, job, Transition.FAIL, result, {})


def canceled(tx: Transaction, job: JobRow, by: str) -> None:
    _end(tx, job, Transition.CANCEL, JobResult(), {"canceled_by": by})


def cancel(tx: Transaction, job_id: str, by: Canceler) -> None:
    """Cancel a waiting job now, or tell a running one to stop. A finished one is left alone."""
    job = lock(tx, job_id)
    if job and STATES[job.status] == "queued":
        canceled(tx, job, by)
    elif job and job.status == "running" and job.canceled_by is None:
        tx.send_update("jobs", unchanged(job), canceled_by=by)
        tx.changed.add(job_id)
        tx.canceled.add(job_id)


def cancel_all(tx: Transaction) -> None:
    """Cancel every job that is due or running."""
    for status in ("delayed", "queued", "running"):
        for job in select(tx, having_status(status)):
            cancel(tx, job.id, "service")


def _end(
    tx: Transaction,
    job: JobRow,
    transition: Transition,
    result: JobResult,
    changes: dict[str, Any],
    if_also: Mapping[str, Any] = {},
    file_count: int = 0,
) -> bool:
    if job.token and "kept" not in if_also:
        kept.release(tx, job.id)
        changes["kept"] = None
    changes |= {"finished": tx.now, "expires": tx.now + tx.store.retention, "result": to_json(result)}
    if not move(tx, [job], transition, changes | _ERASED_AT_THE_END, if_also):
        return False
    state = TRANSITIONS[STATES[job.status], transition]
    tx.counts[f"finished {state!s} {job.task}"] += 1
    if job.started:
        counters.observe(tx, "run", tx.now - job.started)
    owed = follow_ups.add(tx, job, has_files=file_count > 0)
    if job.schedule:
        is_sent = any(each.kind in runs.TAKING_KINDS for each in owed)
        runs.record_end(tx, job.id, state, result.next_since, None if is_sent else file_count)
    return True
