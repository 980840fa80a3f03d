"""What the whole service is doing and has done. Nothing here reads a finished job, so their number costs nothing."""

import itertools
from collections import Counter
from datetime import datetime

from msgspec import Struct

from exportjobs.store import counters
from exportjobs.store.clock import SECOND, to_datetime
from exportjobs.store.rows import having_status
from exportjobs.store.transaction import Reader, Transaction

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


def oldest_wait(reader: Reader, now: int) -> float:
    """For how many seconds a queued job has been free to start. A retry's wait begins when its back-off ends."""
    oldest = f"SELECT due FROM exportjobs_jobs WHERE {having_status('queued')} LIMIT 1000"
    due: int | None = reader.run(f"SELECT min(due) FROM ({oldest}) AS oldest")[0][0]
    return max(now - due, 0) / SECOND if due else 0


def sample(tx: Transaction) -> None:
    """Note the totals, unless some process has done so this minute. So the history adds no write to any job."""
    minute = tx.now - tx.now % _MINUTE
    tx.send(
        f"""INSERT INTO exportjobs_samples (minute, {", ".join(_SAMPLED)}) VALUES (?, ?, ?, ?, ?, ?)
        ON CONFLICT (minute) DO NOTHING""",
        [minute, *_totals(tx)],
    )
    tx.send("DELETE FROM exportjobs_samples WHERE minute <= ?", [minute - _KEPT])


def recent(reader: Reader, now: int) -> list[Minute]:
    """The last hour, oldest first: what happened from each sample to the next, and from the latest until now."""
    statement = f"SELECT minute, {', '.join(_SAMPLED)} FROM exportjobs_samples WHERE minute > ? ORDER BY minute"
    samples = [*reader.run(statement, [now - _KEPT]), (now, *_totals(reader))]
    minutes = []
    for before, after in itertools.pairwise(samples):
        _, succeeded, failed, canceled, starts, waited = (new - old for old, new in zip(before, after, strict=True))
        wait = waited / starts / SECOND if starts else None
        minutes.append(Minute(to_datetime(before[0]), succeeded, failed, canceled, wait))
    return minutes


def _totals(reader: Reader) -> list[int]:
    totals: Counter[str] = Counter()
    for name, value in counters.totals(reader).items():
        match name.split(" ", 2):
            case ["finished", status, _]:
                totals[status] += value
            case ["wait", bucket]:
                totals["waited" if bucket == "sum" else "starts"] += value
    return [totals[name] for name in _SAMPLED]


def has_work(reader: Reader) -> bool:
    """Whether any job is running, or waiting for anything but its start time."""
    counts = " + ".join(counters.count_rows(status, 1) for status in ("delayed", "queued", "running"))
    return bool(reader.run(f"SELECT {counts}")[0][0])
