"""The outbox, which is the jobs' own rows: a finished job owes its webhook while it has a `next_attempt_at`.

To claim a delivery is to move that time a lease ahead, so one whose process dies simply falls due again.
"""

import random
from datetime import timedelta
from typing import NamedTuple

from msgspec.structs import replace

from exportjobs.job import Delivery
from exportjobs.store import Batch, Record, Store

LEASE = timedelta(seconds=5)
GIVE_UP_AFTER = timedelta(days=1)
_MAX_BACKOFF = 3600


class Outcome(NamedTuple):
    error: str | None = None  # safe to show
    final: bool = False  # another attempt would be no use
    retry_after: int = 0


def due(store: Store) -> list[str]:
    """The ids of the jobs whose webhooks are due, longest due first."""
    ids = f"SELECT id FROM exportjobs_jobs WHERE deliver_at <= (SELECT {store.database.now}) ORDER BY deliver_at"
    joined = store.run(f"SELECT {store.database.join}(id, ' ') FROM ({ids}) AS due")[0][0]
    return str(joined or "").split()


def claim(batch: Batch, job_id: str) -> Record | None:
    """Begin an attempt, unless another process has."""
    job = batch.job(job_id)
    if not (job and job.webhook and job.webhook.next_attempt_at and job.webhook.next_attempt_at <= batch.now):
        return None
    leased = replace(job.webhook, attempts=job.webhook.attempts + 1, next_attempt_at=batch.now + LEASE)
    return batch.update(job, webhook=leased)


def report(batch: Batch, claimed: Record, outcome: Outcome | None) -> None:
    """Record how an attempt ended, or with None, keep its lease. A later claim makes this one void."""
    job = batch.job(claimed.id)
    if not (job and job.webhook and job.webhook.next_attempt_at and job.finished_at and claimed.webhook):
        return
    attempts = job.webhook.attempts
    if attempts != claimed.webhook.attempts:
        return
    if outcome is None:
        if job.webhook.next_attempt_at - batch.now < LEASE * 0.7:
            batch.update(job, webhook=replace(job.webhook, next_attempt_at=batch.now + LEASE))
    elif outcome.error is None:
        batch.update(job, webhook=Delivery("delivered", attempts))
    elif outcome.final or batch.now - job.finished_at >= GIVE_UP_AFTER:
        batch.update(job, webhook=Delivery("failed", attempts, error=outcome.error))
    else:
        backoff = random.uniform(0.5, 1) * min(2 ** (attempts - 1), _MAX_BACKOFF)
        pause = timedelta(seconds=max(backoff, min(outcome.retry_after, _MAX_BACKOFF)))
        batch.update(job, webhook=Delivery("pending", attempts, batch.now + pause, outcome.error))
