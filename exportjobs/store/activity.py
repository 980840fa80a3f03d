"""What the whole service is doing and has done. Nothing here reads a finished job, so their number costs nothing."""

import itertools
from collections import Counter
from datetime import datetime

from msgspec import Struct

from exportjobs.store.batch import Batch
from exportjobs.store.queries import Queries
from exportjobs.store.record import SECOND, to_datetime

_MINUTE = 60 * SECOND
_KEPT = 60 * _MINUTE
_SAMPLED = ("succeeded", "failed", "canceled", "starts", "waited")


class Minute(Struct, frozen=True):
    """The jobs that ended in about a minute, and the mean wait of the attempts that began in it, if any did."""

    start: datetime
    succeeded: int
    failed: int
    canceled: int
    wait_seconds: float | None


def counts(store: Queries) -> dict[str, int]:
    """Every counter, by the name that `counters.note` gives it."""
    return dict(store.run("SELECT name, value FROM exportjobs_counters"))


def running(store: Queries) -> dict[str, int]:
    """How many jobs each process is running."""
    return dict(store.run("SELECT worker, count(*) FROM exportjobs_jobs WHERE status = 'running' GROUP BY worker"))


def oldest_wait(store: Queries, now: int) -> float:
    """For how many seconds a queued job has been free to start. A retry's wait begins when its back-off ends."""
    oldest = "SELECT due FROM exportjobs_jobs WHERE status = 'queued' ORDER BY stamp + 0 LIMIT 1000"
    due: int | None = store.run(f"SELECT min(due) FROM ({oldest}) AS oldest")[0][0]
    return max(now - due, 0) / SECOND if due else 0


def pending_webhooks(store: Queries) -> int:
    return int(store.run("SELECT count(*) FROM exportjobs_jobs WHERE deliver_at IS NOT NULL")[0][0])


def sample(batch: Batch) -> None:
    """Note the totals, unless some process has done so this minute. Jobs themselves thus pay nothing for history."""
    minute = batch.micros - batch.micros % _MINUTE
    batch.run(
        f"""INSERT INTO exportjobs_samples (minute, {", ".join(_SAMPLED)}) VALUES (?, ?, ?, ?, ?, ?)
        ON CONFLICT (minute) DO NOTHING""",
        [minute, *_totals(batch)],
    )
    batch.run("DELETE FROM exportjobs_samples WHERE minute <= ?", [minute - _KEPT])


def recent(store: Queries, now: int) -> list[Minute]:
    """The last hour, oldest first: what happened from each sample to the next, and from the latest until now."""
    statement = f"SELECT minute, {', '.join(_SAMPLED)} FROM exportjobs_samples WHERE minute > ? ORDER BY minute"
    samples = [*store.run(statement, [now - _KEPT]), (now, *_totals(store))]
    minutes = []
    for before, after in itertools.pairwise(samples):
        _, succeeded, failed, canceled, starts, waited = (new - old for old, new in zip(before, after, strict=True))
        wait = waited / starts / SECOND if starts else None
        minutes.append(Minute(to_datetime(before[0]), succeeded, failed, canceled, wait))
    return minutes


def _totals(store: Queries) -> list[int]:
    totals: Counter[str] = Counter()
    for name, value in counts(store).items():
        match name.split(" ", 2):
            case ["finished", status, _]:
                totals[status] += value
            case ["wait", bucket]:
                totals["waited" if bucket == "sum" else "starts"] += value
    return [totals[name] for name in _SAMPLED]
