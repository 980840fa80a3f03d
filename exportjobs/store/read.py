"""Reading jobs."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import msgspec

from exportjobs.errors import InvalidRequest, JobNotFound, unknown
from exportjobs.job import Delivery, JobFile, State
from exportjobs.store.clock import to_datetime, to_optional_datetime
from exportjobs.store.record import Record
from exportjobs.store.rows import JOB_ID, STATES, JobResult, Kept, StoredFile, stamp_of
from exportjobs.store.transaction import Reader

T = TypeVar("T")

NOT_DUE = "its start time has not come"

_LAST_ID = "job_" + "f" * 32
_TIES = 8  # Processes may draw the same stamp, so each range of a page is read this much further.
_RETRYABLE = ("unavailable", "worker_lost", "interrupted", "unknown_task")
_RETRYABLE_UNKNOWN = (None, "internal_error", "timeout")
_SHORT_COLUMNS = """
    id, task, owner, job.status, percent, attempt, restarts, rows_done, canceled_by, waiting_for, lane, schedule,
    job.created, run_at, started, finished, expires, erased, fingerprint, webhook_url, job.attempts, kind, worker,
    webhook.status, webhook.attempts, webhook.due, webhook.error"""
# A job comes as one column, with a line for each piece of JSON, so that a damaged piece spoils only itself.
_SELECT = """
    SELECT {} || '\n' || coalesce(files, '') || '\n' || coalesce(result, '') || '\n'
        || coalesce((SELECT body FROM exportjobs_requests WHERE job_id = id AND shown = 1), '')
    FROM exportjobs_jobs AS job LEFT JOIN exportjobs_deliveries AS webhook ON webhook.job_id = id AND webhook.hook = ''
    WHERE """


class Payload(NamedTuple):
    """What an attempt starts from. `sealed` is in base64, and the rest is JSON."""

    request: str
    context: str
    checkpoint: str | None = None
    kept: str | None = None
    sealed: str | None = None


def job(reader: Reader, job_id: str) -> Record | None:
    return next(iter(_records(reader, "id = ?", [job_id])), None) if JOB_ID.fullmatch(job_id) else None


def with_key(reader: Reader, owner: str | None, key: str) -> Record | None:
    return next(iter(_records(reader, "idempotency_key = ? AND owner || '' = ?", [key, owner or ""])), None)


def newest(reader: Reader, owner: str | None, status: str | None, before: str | None, limit: int) -> list[Record]:
    """A page of one owner's jobs (`""` for those with none), or with None, of everyone's.

    `status` is one state, or several with commas between. `before` is the id of the last job of the page before.
    """
    if before and not JOB_ID.fullmatch(before):
        raise InvalidRequest("cursor must come from an earlier page's next link", field="cursor")
    states = {name.strip().lower() for name in status.split(",")} if status else set(State)
    for name in states - set(State):
        raise InvalidRequest(unknown("status", name, map(str, State)), field="status")
    before = before or _LAST_ID
    where, params = (
        ("stamp + 0 <= ? AND id || '' < ? ORDER BY stamp + 0", [stamp_of(before), before])
        if owner is None
        else ("owner = ? AND stamp <= ? AND id || '' < ? ORDER BY stamp", [owner, stamp_of(before), before])
    )
    # Each status is one range of an index, so a page costs the same however many jobs there are.
    part = f"SELECT * FROM (SELECT id FROM exportjobs_jobs WHERE status = ? AND {where} DESC LIMIT ?) AS part"
    statuses = [status for status, state in STATES.items() if state in states]
    values = [value for status in statuses for value in (status, *params, limit + _TIES)]
    page = reader.run(f"{' UNION ALL '.join([part] * len(statuses))} ORDER BY id DESC LIMIT ?", [*values, limit])
    jobs = _records(reader, f"id {reader.database.among}", [reader.database.many(job_id for (job_id,) in page)])
    return sorted(jobs, key=lambda job: job.id, reverse=True)


def payload(reader: Reader, job_id: str) -> Payload | None:
    statement = """
        SELECT body, context, checkpoint, kept, sealed FROM exportjobs_jobs, exportjobs_requests
        WHERE id = ? AND job_id = ?"""
    return next((Payload(*row) for row in reader.run(statement, [job_id, job_id])), None)


def request(reader: Reader, job_id: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """What a job asked for, and its context."""
    for body, context in reader.run("SELECT body, context FROM exportjobs_requests WHERE job_id = ?", [job_id]):
        return decoded(body, dict, {}), decoded(context, dict, {})
    raise JobNotFound("no such job")


def named_keys(reader: Reader, job_id: str) -> set[str]:
    """The keys of the files that a job has published, or keeps for its next attempt."""
    keys: set[str] = set()
    for files, kept in reader.run("SELECT files, kept FROM exportjobs_jobs WHERE id = ?", [job_id]):
        keys.update(file.key for file in stored_files(files))
        keys.update(decoded(kept, Kept, Kept(())).keys)
    return keys


def stored_files(text: str | None) -> tuple[StoredFile, ...]:
    return decoded(text, tuple[StoredFile, ...], ())


def decoded(text: str | None, kind: type[T], otherwise: T) -> T:
    """A JSON column's value. One that is damaged reads as empty, so that it cannot break a list of other jobs."""
    try:
        return msgspec.json.decode(text, type=kind) if text else otherwise
    except msgspec.DecodeError:
        return otherwise


def _records(reader: Reader, clause: str, params: Sequence[Any]) -> list[Record]:
    rows = reader.run(_SELECT.format(reader.database.pack.format(_SHORT_COLUMNS)) + clause, params)
    return [_record(*lines.split("\n", 3)) for (lines,) in rows]


def _record(packed: str, files: str, result_json: str, request: str) -> Record:
    row = msgspec.json.decode(packed)
    job_id, task, owner, status, percent, attempt, restarts, rows, canceled_by, waiting_for, lane, schedule = row[:12]
    created, run_at, started, finished, expires, erased = row[12:18]
    fingerprint, webhook_url, attempts, kind, worker, delivery, tries, next_try, delivery_error = row[18:]
    result, stored = decoded(result_json, JobResult, JobResult()), stored_files(files)
    shown = tuple([JobFile(file.name, file.bytes, file.sha256, to_datetime(expires), file.rows) for file in stored])
    return Record(
        id=job_id,
        task=task,
        status=STATES[status],
        progress_percent=percent,
        attempt=attempt,
        cancel_requested=canceled_by is not None,
        created_at=to_datetime(created),
        owner=owner or None,
        rows_done=rows,
        started_at=to_optional_datetime(started),
        finished_at=to_optional_datetime(finished),
        file=shown[0] if shown and not result.parts else None,
        value=result.value,
        warnings=result.warnings,
        error=result.error,
        error_code=result.error_code,
        retryable=None if result.error_code in _RETRYABLE_UNKNOWN else result.error_code in _RETRYABLE,
        request=decoded(request, dict, {}) if request else None,
        files=shown if result.parts else (),
        file_erased=bool(erased),
        next_since=result.next_since,
        run_at=to_optional_datetime(run_at),
        waiting_for=NOT_DUE if status == "scheduled" and run_at else waiting_for,
        restarts=restarts,
        lane=lane,
        schedule=schedule,
        canceled_by=None if canceled_by == "unknown" else canceled_by,
        webhook=delivery and Delivery(delivery, tries, to_optional_datetime(next_try), delivery_error),
        stored_files=stored,
        expires_at=to_optional_datetime(expires),
        detail=result.error_detail,
        fingerprint=fingerprint,
        webhook_url=webhook_url,
        attempts=attempts,
        kind=kind,
        worker=worker,
    )
