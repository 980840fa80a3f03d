"""What follows a job: its webhook, a call of each hook, its deliveries and its mail.

They are planned in the job's row when it is accepted, and the transaction that ends the job gives each a row of its
own. Like a job, an attempt at one belongs to a process for as long as that process keeps its lease.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from exportjobs.backoff import backoff
from exportjobs.errors import JobNotFound, WrongState
from exportjobs.job import HOOK, WEBHOOK
from exportjobs.store import handlers, workers
from exportjobs.store.clock import DAY, SECOND
from exportjobs.store.rows import JobRow, Planned, lock, planned_in, to_json
from exportjobs.store.transaction import Reader, Transaction

GIVE_UP_AFTER = DAY
MAX_LOSSES = 5
_MAX_BACKOFF = 3600
_LOST = "the process that ran it was lost"
_UNKNOWN = "for a day, no process of the service has had it"


class Owed(NamedTuple):
    """A follow-up that is pending. The schema says what each field means."""

    job_id: str
    kind: str
    name: str
    owner: str = ""
    target: str | None = None
    losses: int = 0


class Claimed(NamedTuple):
    owed: Owed
    worker: str
    attempt: int  # A later claim has a higher number, which makes this one void.
    began: int
    failures: int


class Failure(NamedTuple):
    error: str  # safe to show to the job's owner
    detail: str | None = None  # for admins
    final: bool = False  # whether another attempt would be of no use
    retry_after: float = 0


_CLAIMED = f"SELECT {', '.join(Owed._fields)}, worker, attempts, began, failures FROM exportjobs_follow_ups"
_ONE = "job_id = ? AND kind = ? AND name = ?"


def with_hooks(tx: Transaction, planned: Sequence[Planned]) -> Sequence[Planned]:
    """Those follow-ups, and a call of each hook that the service has now."""
    names = tx.store.hook_names(tx)
    return list(dict.fromkeys([*planned, *(Planned(HOOK, name) for name in names)])) if names else planned


def plan(tx: Transaction, job_id: str, planned: Planned) -> None:
    """Add a follow-up to a job, unless it has that one already. If the job has ended, it is due at once."""
    if (job := lock(tx, job_id)) is None:
        raise JobNotFound("no such job")
    earlier = planned_in(job.planned)
    if any((each.kind, each.name) == (planned.kind, planned.name) for each in earlier):
        return
    tx.send_update("jobs", {"id": job_id}, planned=to_json([*earlier, planned]))
    tx.changed.add(job_id)
    for (files,) in tx.run("SELECT files FROM exportjobs_jobs WHERE id = ? AND finished IS NOT NULL", [job_id]):
        _insert(tx, job, [planned], has_files=bool(files))


def add(tx: Transaction, job: JobRow, has_files: bool) -> list[Planned]:
    """Record and return what a job that has just ended owes, including the hooks that are new since it was accepted."""
    webhook = [Planned(WEBHOOK, target=job.webhook_url)] if job.webhook_url else []
    planned = [*webhook, *with_hooks(tx, planned_in(job.planned))]
    return _insert(tx, job, planned, has_files) if planned else []


def _insert(tx: Transaction, job: JobRow, planned: list[Planned], has_files: bool) -> list[Planned]:
    owed = [each for each in planned if has_files or not each.needs_file]
    for each in owed:
        tx.insert(
            "follow_ups",
            job_id=job.id,
            kind=each.kind,
            name=each.name,
            owner=job.owner,
            target=each.target,
            status="pending",
            began=tx.now,
            due=tx.now,
        )
        tx.added_follow_ups = True
    return owed


def due(reader: Reader, known: Collection[handlers.Key], after: int = -1, most: int = 2**62) -> dict[Owed, int]:
    """The follow-ups of those handlers that have fallen due since `after`, with their times, oldest first.

    It stops after `most`, but never between two that have the same time.
    """
    database = reader.database
    now = f"(SELECT {database.clock} + 1000)"
    wanted = f"""FROM exportjobs_follow_ups
        WHERE worker IS NULL AND kind || ' ' || name {database.among} AND due > ? AND due <="""
    last = f"SELECT due {wanted} {now} ORDER BY due LIMIT 1 OFFSET ?"
    statement = f"SELECT {', '.join(Owed._fields)}, due {wanted} coalesce(({last}), {now}) ORDER BY due"
    params = [database.many(map(" ".join, known)), after]
    return {Owed(*owed): time for *owed, time in reader.run(statement, [*params, *params, most - 1])}


def claim(tx: Transaction, owed: Owed, worker: str) -> Claimed | None:
    """Begin an attempt, unless another process has begun one, or has lost one since `owed` was read."""
    free = f"WHERE {_ONE} AND worker IS NULL AND due + 0 <= ? AND losses = ? {tx.database.skip_locked}"
    for found in _select(tx, free, [*owed[:3], tx.now, owed.losses]):
        _update(tx, found, worker=worker, attempts=found.attempt + 1)
        return found._replace(worker=worker, attempt=found.attempt + 1)
    return None


def report(tx: Transaction, claimed: Claimed, failure: Failure | None) -> None:
    """Record the end of an attempt, unless another has taken its place."""
    if failure is None:
        _update(tx, claimed, status="delivered", due=None, worker=None, error=None, error_detail=None)
    else:
        failures = claimed.failures + 1
        pause = max(backoff(failures, 1, _MAX_BACKOFF), min(failure.retry_after, _MAX_BACKOFF))
        _retry_or_fail(tx, claimed, failure, pause, failures=failures, losses=0)


def record_loss(tx: Transaction, claimed: Claimed) -> None:
    """The attempt's process has died, perhaps because of it."""
    losses = claimed.owed.losses + 1
    pause = backoff(losses, 5, _MAX_BACKOFF) if claimed.owed.losses else 0
    _retry_or_fail(tx, claimed, Failure(_LOST, final=losses >= MAX_LOSSES), pause, losses=losses)


def release(tx: Transaction, claims: Iterable[Claimed]) -> None:
    """Leave follow-ups for another attempt, through no fault of their own."""
    for claimed in claims:
        _update(tx, claimed, worker=None, due=tx.now)


def held_by(reader: Reader, worker: str) -> list[Claimed]:
    return _select(reader, "WHERE worker = ?", [worker])


def orphans(reader: Reader, lock: str = "") -> list[Claimed]:
    """The attempts of the processes that have no lease."""
    lost = f"worker IS NOT NULL AND worker NOT IN ({workers.live_ids(reader)})"
    return _select(reader, f"WHERE {lost} ORDER BY worker {lock}", [])


def restart(tx: Transaction, job_id: str, kind: str | None, name: str | None) -> None:
    """Make a job's follow-ups due now, with a new day of attempts. One that succeeded is repeated only if named."""
    if lock(tx, job_id) is None:
        raise JobNotFound("no such job")
    guard: dict[str, Any] = {"job_id": job_id, "worker": None}
    guard |= {column: value for column, value in (("kind", kind), ("name", name)) if value is not None}
    if kind is None and name is None:
        guard["status"] = ("pending", "failed")
    if not tx.update("follow_ups", guard, status="pending", began=tx.now, due=tx.now, failures=0, losses=0):
        raise WrongState("the job has no such follow-up that can be run again now")
    tx.changed.add(job_id)
    tx.added_follow_ups = True


def give_up_unknown(tx: Transaction, most: int) -> int:
    """Fail up to `most` follow-ups whose handlers have left the code, so that their jobs can be pruned."""
    handlers.forget_old(tx)
    unknown = "kind || ' ' || name NOT IN (SELECT kind || ' ' || name FROM exportjobs_handlers)"
    clause = f"WHERE due < ? AND worker IS NULL AND {unknown} ORDER BY due LIMIT ? {tx.database.skip_locked}"
    stranded = _select(tx, clause, [tx.now - GIVE_UP_AFTER, most])
    for each in stranded:
        _retry_or_fail(tx, each, Failure(_UNKNOWN, final=True), 0)
    return len(stranded)


def pending(reader: Reader) -> dict[str, int]:
    """How many follow-ups of each kind are neither done nor given up."""
    owed = "SELECT kind FROM exportjobs_follow_ups WHERE due IS NOT NULL ORDER BY due"
    return dict(reader.run(f"SELECT kind, count(*) FROM ({owed}) AS owed GROUP BY kind"))


class FailingFollowUp(Struct, frozen=True, omit_defaults=True):
    """A follow-up whose last attempt went wrong."""

    job_id: str
    kind: str
    name: str
    status: str
    attempts: int
    error: str
    owner: str | None = None


def failing(reader: Reader, most: int) -> list[FailingFollowUp]:
    """Those of the newest jobs come first."""
    statement = """
        SELECT job_id, kind, name, status, attempts, error, nullif(owner, '') FROM exportjobs_follow_ups
        WHERE error IS NOT NULL ORDER BY job_id || '' DESC LIMIT ?"""
    return [FailingFollowUp(*row) for row in reader.run(statement, [most])]


def _retry_or_fail(tx: Transaction, claimed: Claimed, failure: Failure, pause: float, **changes: object) -> None:
    # PostgreSQL's text cannot hold a NUL.
    error, detail = (text and text.replace("\0", " ") for text in (failure.error, failure.detail))
    changes |= {"worker": None, "error": error, "error_detail": detail}
    if failure.final or tx.now - claimed.began >= GIVE_UP_AFTER:
        tx.counts[f"gave_up {claimed.owed.kind}"] += _update(tx, claimed, status="failed", due=None, **changes)
    else:
        _update(tx, claimed, due=tx.now + int(pause * SECOND), **changes)


def _select(reader: Reader, clause: str, params: list[Any]) -> list[Claimed]:
    size = len(Owed._fields)
    return [Claimed(Owed(*row[:size]), *row[size:]) for row in reader.run(f"{_CLAIMED} {clause}", params)]


def _update(tx: Transaction, claimed: Claimed, **changes: object) -> bool:
    job_id, kind, name, *_ = claimed.owed
    guard = {"job_id": job_id, "kind": kind, "name": name, "attempts": claimed.attempt, "worker || ''": claimed.worker}
    tx.changed.add(job_id)
    return tx.update("follow_ups", guard, **changes)
