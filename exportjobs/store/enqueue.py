"""Adding jobs to the queue, and the counts that limit it."""

import base64
from datetime import datetime, timedelta
from typing import Any

import msgspec
from msgspec import Struct

from exportjobs.job import Job, State
from exportjobs.store import counters, follow_ups
from exportjobs.store.clock import SECOND, to_datetime, to_micros, to_optional_datetime
from exportjobs.store.read import NOT_DUE, awaited, owners_view
from exportjobs.store.rows import JobKind, Planned, having_status, new_id, to_json
from exportjobs.store.transaction import Reader, StateChange, Transaction

NOT_READY = "(status || '' = 'scheduled' OR status || '' = 'delayed')"

_MOST_SHOWN = 64 << 10  # A job does not show a longer request, which would slow every poll and list.
_PROMOTED_AT_ONCE = 500
_RUNNING = f"(SELECT worker, lane, owner FROM exportjobs_jobs WHERE {having_status('running')}) AS running"
_TOTALS = (
    f"SELECT {counters.total(counters.WAITING)} - {counters.total(counters.BY_SCHEDULES)}, count(*) FROM {_RUNNING}"
)


class NewJob(Struct, frozen=True):
    kind: JobKind
    owner: str | None
    body: str
    context: str
    shown: bool  # whether the job shows its request
    attempts: int
    params: tuple[str, ...] | None = None  # the names that the request uses, if its kind is broad
    lane: str | None = None
    key: str | None = None
    fingerprint: str | None = None
    webhook_url: str | None = None
    run_at: datetime | timedelta | None = None
    schedule: str | None = None
    sealed: bytes | None = None
    planned: tuple[Planned, ...] = ()
    retry_of: str | None = None

    def start_time(self, now: int) -> int | None:
        if isinstance(self.run_at, timedelta):
            return now + round(self.run_at.total_seconds() * SECOND)
        return to_micros(self.run_at) if self.run_at else None

    def is_due(self, now: int) -> bool:
        return (self.start_time(now) or 0) <= now


def insert(tx: Transaction, job: NewJob) -> Job:
    """Store a job. One in a host's transaction, or not yet due, waits for `promote` and touches no shared row."""
    ready = not tx.is_hosts
    stamp, run_at, task = tx.next_stamp(), job.start_time(tx.now), job.kind.task
    job_id, shown, is_due = new_id(stamp), job.shown and len(job.body) <= _MOST_SHOWN, job.is_due(tx.now)
    size = len(job.body) + len(job.context)
    tx.insert("requests", job_id=job_id, shown=int(shown), size=size, body=job.body, context=job.context)
    planned = follow_ups.with_hooks(tx, job.planned)
    optional: dict[str, Any] = {
        "planned": to_json(planned) if planned else None,
        "params": to_json(job.params) if job.params else None,
        "idempotency_key": job.key,
        "fingerprint": job.fingerprint,
        "webhook_url": job.webhook_url,
        "schedule": job.schedule,
        "run_at": run_at,
        "lane": job.lane,
        "sealed": None if job.sealed is None else base64.b64encode(job.sealed).decode(),
    }
    tx.insert(
        "jobs",
        id=job_id,
        stamp=stamp,
        created=tx.now,
        task=task,
        owner=job.owner or "",
        attempts=job.attempts,
        status="queued" if ready and is_due else "scheduled",
        kind=to_json(job.kind),
        due=max(run_at or 0, tx.now),
        **{column: value for column, value in optional.items() if value is not None},
    )
    if job.retry_of:
        tx.send_update("jobs", {"id": job.retry_of}, retried_as=job_id)
        tx.changed.add(job.retry_of)
    counters.add_waiting(tx, job.schedule, ready and is_due)
    tx.state_changes.append(StateChange(job_id, job.owner, task, State.QUEUED, 0))
    return Job(
        job_id,
        task,
        State.QUEUED,
        progress_percent=0,
        attempt=0,
        cancel_requested=False,
        created_at=to_datetime(tx.now),
        owner=job.owner,
        request=msgspec.json.decode(job.body) if shown else None,
        run_at=to_optional_datetime(run_at),
        waiting_for=None if is_due else NOT_DUE,
        lane=job.lane,
        schedule=job.schedule,
        **(owners_view(awaited(job.planned)) if job.planned else {}),
    )


def promote(tx: Transaction) -> None:
    """Let workers see the jobs whose time has come."""
    due = tx.run(
        f"""SELECT id, owner, task, status, run_at FROM exportjobs_jobs WHERE {NOT_READY} AND due <= ?
        ORDER BY due LIMIT ? {tx.database.skip_locked}""",
        [tx.now, _PROMOTED_AT_ONCE],
    )
    for job_id, owner, task, status, run_at in due:
        tx.send_update("jobs", {"id": job_id, "status || ''": status}, status="queued")
        tx.counts[counters.WAITING] += status == "scheduled"
        if status == "scheduled" and run_at is None:  # It came with the host's commit, which no process has logged.
            tx.state_changes.append(StateChange(job_id, owner or None, task, State.QUEUED, 0))
    tx.made_ready += len(due)


def waiting(tx: Transaction) -> int:
    """How many jobs take room in the queue, by the counters."""
    return tx.once(_totals)[0] + tx.counts[counters.WAITING] - tx.counts[counters.BY_SCHEDULES]


def not_promoted(tx: Transaction, owner: str | None, most: int) -> int:
    """For a host's transaction: how many jobs are due but not yet counted, such as its own."""
    if not tx.is_hosts:
        return 0
    due = f"SELECT 1 FROM exportjobs_jobs WHERE {NOT_READY} AND due <= ? AND status || '' = 'scheduled'"
    statement = f"SELECT count(*) FROM ({due} AND coalesce(?, owner) = owner || '' ORDER BY due LIMIT ?) AS jobs"
    return int(tx.run(statement, [tx.now, owner, most])[0][0])


def locks_held(tx: Transaction) -> int:
    return int(tx.run("SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'advisory'")[0][0])


def census(reader: Reader, worker: str, lane: str | None, owner: str | None, most: int) -> tuple[int, int, int, int]:
    """From one snapshot of the rows: the waiting jobs, up to about `most`; then those that are running in that
    process, in that lane and for that owner."""
    waiting = " + ".join(counters.count_rows(status, most, counters.FROM_CALLERS) for status in ("queued", "delayed"))
    counts = reader.run(
        f"""SELECT {waiting},
            count(CASE WHEN worker = ? THEN 1 END), count(CASE WHEN lane = ? THEN 1 END),
            count(CASE WHEN owner = ? THEN 1 END)
        FROM {_RUNNING}""",
        [worker, lane or "", owner or ""],
    )
    return counts[0]


def owner_has(tx: Transaction, owner: str, count: int) -> bool:
    """Whether that many of an owner's jobs are waiting or running."""
    if waiting(tx) + tx.once(_totals)[1] < count:
        return False
    jobs = f"SELECT 1 FROM exportjobs_jobs WHERE owner = ? AND status = ? AND {counters.FROM_CALLERS}"
    part = f"SELECT * FROM ({jobs} ORDER BY stamp LIMIT ?) AS part"
    params = [value for status in ("delayed", "queued", "running") for value in (owner, status, count)]
    return bool(tx.run(f"SELECT count(*) FROM ({' UNION ALL '.join([part] * 3)}) AS jobs", params)[0][0] >= count)


def _totals(tx: Transaction) -> tuple[int, int]:
    """The waiting jobs that take room, and the running ones."""
    return tx.run(_TOTALS)[0]
