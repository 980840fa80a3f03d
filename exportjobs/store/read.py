"""Reading jobs."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import msgspec

from exportjobs.errors import InvalidRequest, JobNotFound, unknown
from exportjobs.job import DELIVERY, EMAIL, WEBHOOK, Delivery, FollowUp, JobFile, State
from exportjobs.store.clock import to_datetime, to_optional_datetime
from exportjobs.store.record import Record
from exportjobs.store.rows import JOB_ID, STATES, JobResult, Kept, Planned, StoredFile, planned_in, stamp_of
from exportjobs.store.transaction import Reader

T = TypeVar("T")

NOT_DUE = "its start time has not come"

_LAST_ID = "job_" + "f" * 32
_TIES = 8  # Two processes may give their jobs the same stamp, so each range of a page is read this much further.
_RETRYABLE = ("unavailable", "worker_lost", "interrupted", "unknown_task")
_RETRYABLE_UNKNOWN = (None, "internal_error", "timeout")


class _Row(msgspec.Struct, array_like=True):
    """The short columns that a record is made of."""

    id: str
    task: str
    owner: str
    status: str
    percent: int
    attempt: int
    restarts: int
    rows_done: int | None
    canceled_by: Any
    waiting_for: str | None
    lane: str | None
    schedule: str | None
    created: int
    run_at: int | None
    started: int | None
    finished: int | None
    expires: Any
    erased: int
    erased_by: Any
    retried_as: str | None
    fingerprint: str | None
    webhook_url: str | None
    attempts: int
    kind: str
    worker: str | None
    planned: str | None


_unpack = msgspec.json.Decoder(_Row).decode
_FOLLOW_UP_COLUMNS = "kind, name, status, attempts, worker, due, error, error_detail"
# A job comes as one column, with a line for each piece of JSON, so that a damaged piece spoils only itself.
_SELECT = """
    SELECT {row} || '\n' || coalesce(files, '') || '\n' || coalesce(result, '') || '\n'
        || coalesce((SELECT {joined}({follow_up}, ',') FROM exportjobs_follow_ups WHERE job_id = id), '') || '\n'
        || coalesce((SELECT body FROM exportjobs_requests WHERE job_id = id AND shown = 1), '')
    FROM exportjobs_jobs WHERE """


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


def awaited(planned: Iterable[Planned]) -> list[FollowUp]:
    """The follow-ups of a job that has not ended."""
    return [FollowUp(each.kind, each.name, "pending", 0) for each in planned]


def owners_view(follow_ups: Sequence[FollowUp]) -> dict[str, Any]:
    """The fields of a `Job` in which its owner sees some of its follow-ups."""

    def of_kind(kind: str) -> list[Delivery]:
        return [
            Delivery(each.status, each.attempts, each.next_attempt_at, each.error, each.name or None)
            for each in follow_ups
            if each.kind == kind
        ]

    webhook = next(iter(of_kind(WEBHOOK)), None)
    return {"webhook": webhook, "deliveries": tuple(of_kind(DELIVERY)), "notify": bool(of_kind(EMAIL))}


def _records(reader: Reader, clause: str, params: Sequence[Any]) -> list[Record]:
    rows = reader.run(_select(reader.database.pack, reader.database.joined) + clause, params)
    return [_record(*lines.split("\n", 4)) for (lines,) in rows]


@functools.cache
def _select(pack: str, joined: str) -> str:
    row = pack.format(", ".join(_Row.__struct_fields__))
    return _SELECT.format(row=row, joined=joined, follow_up=pack.format(_FOLLOW_UP_COLUMNS))


def _follow_ups(packed: str) -> list[FollowUp]:
    return [
        FollowUp(kind, name, status, attempts, bool(worker), None if worker else to_optional_datetime(due), *errors)
        for kind, name, status, attempts, worker, due, *errors in sorted(decoded(f"[{packed}]", list, []))
    ]


def _record(packed: str, files: str, result_json: str, owed: str, request: str) -> Record:
    row, result, stored = _unpack(packed), decoded(result_json, JobResult, JobResult()), stored_files(files)
    shown = tuple([JobFile(f.name, f.bytes, f.sha256, to_datetime(row.expires), f.rows, f.columns) for f in stored])
    shown, keys = (shown[:-1], shown[-1]) if stored and stored[-1].holds_keys else (shown, None)
    follow_ups = _follow_ups(owed) if owed else [] if row.finished else awaited(planned_in(row.planned))
    seen_by_owner = owners_view(follow_ups) if follow_ups else {}
    if row.webhook_url and not row.finished:  # Its owner sees the webhook only once it is due.
        follow_ups += awaited([Planned(WEBHOOK)])
    return Record(
        id=row.id,
        task=row.task,
        status=STATES[row.status],
        progress_percent=row.percent,
        attempt=row.attempt,
        cancel_requested=row.canceled_by is not None,
        created_at=to_datetime(row.created),
        owner=row.owner or None,
        rows_done=row.rows_done,
        started_at=to_optional_datetime(row.started),
        finished_at=to_optional_datetime(row.finished),
        file=shown[0] if shown and not result.parts else None,
        value=result.value,
        warnings=result.warnings,
        error=result.error,
        error_code=result.error_code,
        retryable=None if result.error_code in _RETRYABLE_UNKNOWN else result.error_code in _RETRYABLE,
        request=decoded(request, dict, {}) if request else None,
        files=shown if result.parts else (),
        columns=result.columns,
        keys=keys,
        file_erased=bool(row.erased),
        erased_by=row.erased_by,
        next_since=result.next_since,
        run_at=to_optional_datetime(row.run_at),
        waiting_for=NOT_DUE if row.status == "scheduled" and row.run_at else row.waiting_for,
        restarts=row.restarts,
        lane=row.lane,
        schedule=row.schedule,
        canceled_by=None if row.canceled_by == "unknown" else row.canceled_by,
        retried_as=row.retried_as,
        stored_files=stored,
        expires_at=to_optional_datetime(row.expires),
        detail=result.error_detail,
        all_follow_ups=tuple(follow_ups),
        planned=planned_in(row.planned),
        fingerprint=row.fingerprint,
        webhook_url=row.webhook_url,
        attempts=row.attempts,
        kind=row.kind,
        worker=row.worker,
        **seen_by_owner,
    )
