"""What a finished job owes: its webhook, and a call of each `on_finish` hook.

To claim a delivery is to move its due time a lease ahead, so one whose process dies simply falls due again.
"""

from collections.abc import Collection
from typing import NamedTuple

from exportjobs.backoff import backoff
from exportjobs.store.clock import DAY, SECOND
from exportjobs.store.rows import JobRow
from exportjobs.store.transaction import Reader, Transaction

WEBHOOK = ""  # in place of a hook's name
LEASE = 5 * SECOND
GIVE_UP_AFTER = DAY
_MAX_BACKOFF = 3600


class Owed(NamedTuple):
    job_id: str
    hook: str
    owner: str
    webhook_url: str | None


class Claimed(NamedTuple):
    owed: Owed
    attempt: int  # A later claim has a higher number, which makes this one void.
    created: int


class DeliveryResult(NamedTuple):
    error: str | None = None  # safe to show
    final: bool = False  # another attempt would be no use
    retry_after: int = 0


def add(tx: Transaction, job: JobRow) -> None:
    for hook in (*([WEBHOOK] if job.webhook_url else []), *tx.store.hook_names(tx)):
        tx.insert("deliveries", job_id=job.id, hook=hook, status="pending", created=tx.now, due=tx.now)
        tx.added_deliveries = True


def due(reader: Reader, hooks: Collection[str], after: int = -1, most: int = 2**62) -> dict[Owed, int]:
    """The webhooks, and the calls of those hooks, that have fallen due since `after`, with their times, oldest first.

    It stops after `most`, but never between two that have the same time.
    """
    database = reader.database
    now = f"(SELECT {database.clock} + 1000)"
    wanted = f"delivery.due > ? AND hook {database.among} AND delivery.due <="
    last = f"SELECT due FROM exportjobs_deliveries AS delivery WHERE {wanted} {now} ORDER BY due LIMIT 1 OFFSET ?"
    statement = f"""
        SELECT job_id, hook, owner, webhook_url, delivery.due
        FROM exportjobs_deliveries AS delivery CROSS JOIN exportjobs_jobs
        WHERE id = job_id AND {wanted} coalesce(({last}), {now}) ORDER BY delivery.due"""
    params = [after, database.many([WEBHOOK, *hooks])]
    return {Owed(*owed): time for *owed, time in reader.run(statement, [*params, *params, most - 1])}


def claim(tx: Transaction, owed: Owed) -> Claimed | None:
    """Begin an attempt, unless another process has."""
    statement = "SELECT attempts, created, due FROM exportjobs_deliveries WHERE job_id = ? AND hook = ? "
    for attempts, created, due in tx.run(statement + tx.database.skip_locked, [owed.job_id, owed.hook]):
        if due is not None and due <= tx.now:
            _update(tx, Claimed(owed, attempts, created), attempts=attempts + 1, due=tx.now + LEASE)
            return Claimed(owed, attempts + 1, created)
    return None


def renew(tx: Transaction, claimed: Claimed) -> None:
    _update(tx, claimed, due=tx.now + LEASE)


def report(tx: Transaction, claimed: Claimed, result: DeliveryResult) -> None:
    if result.error is None:
        _update(tx, claimed, status="delivered", due=None, error=None)
    elif result.final or tx.now - claimed.created >= GIVE_UP_AFTER:
        _update(tx, claimed, status="failed", due=None, error=result.error)
    else:
        pause = max(backoff(claimed.attempt, 1, _MAX_BACKOFF), min(result.retry_after, _MAX_BACKOFF))
        _update(tx, claimed, due=tx.now + int(pause * SECOND), error=result.error)


def give_up_unknown(tx: Transaction, known_hooks: Collection[str]) -> None:
    """End the calls of hooks that have left the code, so that their jobs can be pruned."""
    tx.send(
        f"""UPDATE exportjobs_deliveries SET status = 'failed', due = NULL, error = 'no process knows this hook'
        WHERE due < ? AND NOT hook {tx.database.among}""",
        [tx.now - GIVE_UP_AFTER, tx.database.many([WEBHOOK, *known_hooks])],
    )


def pending(reader: Reader) -> tuple[int, int]:
    """How many webhooks, and how many calls of hooks, are neither done nor given up."""
    statement = """
        SELECT count(CASE WHEN hook = '' THEN 1 END), count(CASE WHEN hook <> '' THEN 1 END)
        FROM exportjobs_deliveries WHERE due IS NOT NULL"""
    return reader.run(statement)[0]


def _update(tx: Transaction, claimed: Claimed, **changes: object) -> None:
    job_id, hook, *_ = claimed.owed
    guard = {"job_id": job_id, "hook": hook, "attempts": claimed.attempt, "status": "pending"}
    tx.send_update("deliveries", guard, **changes)
    tx.changed.add(job_id)
