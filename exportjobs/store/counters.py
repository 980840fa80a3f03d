"""Counters: the totals behind the metrics, and the number of waiting jobs.

They change in the transaction that moves a job, and pruning never lowers them. A counter's name is words with spaces
between, and a task's name comes last. Its value is the sum of its rows, since each process adds to a shard of its own.
"""

import functools
from bisect import bisect_left
from itertools import chain

from exportjobs.store.clock import SECOND
from exportjobs.store.rows import having_status
from exportjobs.store.transaction import Reader, Transaction

BUCKETS = (0.01, 0.1, 1, 10, 60, 600, 3600, float("inf"))  # the histograms' upper bounds, in seconds
WAITING = "queued"
BY_SCHEDULES = "queued by schedules"  # These are among the waiting jobs, but count against no limit.
FROM_CALLERS = "schedule IS NULL"  # a test for `count_rows`

_ROWS_AT_ONCE = 300
_LONG_QUEUE = 1000


def observe(tx: Transaction, histogram: str, micros: int) -> None:
    """A histogram is a count for each bucket, and a `sum` in microseconds."""
    tx.counts[f"{histogram} {bisect_left(BUCKETS, micros / SECOND)}"] += 1
    tx.counts[f"{histogram} sum"] += max(micros, 0)


def flush(tx: Transaction, shard: str) -> None:
    """This is a transaction's last step, so one that holds rows of the counters never waits for a job's."""
    if tx.merges_counters:
        _merge(tx)
    rows = [(name, shard, amount) for name, amount in tx.counts.items() if amount]
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = rows[start : start + _ROWS_AT_ONCE]
        tx.send(_upsert(len(some)), list(chain.from_iterable(some)))


def totals(reader: Reader) -> dict[str, int]:
    return dict(reader.run("SELECT name, CAST(sum(value) AS BIGINT) FROM exportjobs_counters GROUP BY name"))


def add_waiting(tx: Transaction, schedule: str | None, count: int) -> None:
    tx.counts[WAITING] += count
    if schedule:
        tx.counts[BY_SCHEDULES] += count


def waiting(reader: Reader, name: str = WAITING) -> int:
    return int(reader.run(f"SELECT {total(name)}")[0][0])


def total(name: str) -> str:
    """An expression for the value of one of this module's counters."""
    return f"(SELECT CAST(coalesce(sum(value), 0) AS BIGINT) FROM exportjobs_counters WHERE name = '{name}')"


def count_rows(status: str, most: int = 2**62, test: str = "1 = 1") -> str:
    """An expression for how many jobs have that status and pass the test, which stops counting at `most`."""
    jobs = f"SELECT 1 FROM exportjobs_jobs WHERE {test} AND {having_status(status)} LIMIT {most}"
    return f"(SELECT count(*) FROM ({jobs}) AS jobs)"


def tidy(tx: Transaction) -> None:
    """Correct the count of waiting jobs, in case rows were changed by hand, and merge each counter's shards.

    While the counter and the rows agree that the queue is long, it is not counted, so the cost does not grow with it.
    """
    if not tx.try_lock("counters"):
        return
    counted = waiting(tx) + tx.counts[WAITING]
    in_rows = " + ".join(count_rows(status, _LONG_QUEUE) for status in ("queued", "delayed"))
    if counted < _LONG_QUEUE or tx.run(f"SELECT {in_rows}")[0][0] < _LONG_QUEUE:
        for name, test in ((WAITING, "1 = 1"), (BY_SCHEDULES, f"NOT {FROM_CALLERS}")):
            rows = " + ".join(count_rows(status, test=test) for status in ("queued", "delayed"))
            tx.counts[name] = tx.run(f"SELECT {rows} - {total(name)}")[0][0]
    tx.merges_counters = True
    tx.forget()


def _merge(tx: Transaction) -> None:
    split = "SELECT name FROM exportjobs_counters GROUP BY name HAVING count(*) > 1"
    shards = f"SELECT name, shard, value FROM exportjobs_counters WHERE name IN ({split}) {tx.database.skip_locked}"
    for name, shard, value in tx.run(shards):
        tx.send("DELETE FROM exportjobs_counters WHERE name = ? AND shard = ?", [name, shard])
        tx.counts[name] += value


@functools.cache
def _upsert(rows: int) -> str:
    return f"""
        INSERT INTO exportjobs_counters (name, shard, value) VALUES {", ".join(["(?, ?, ?)"] * rows)}
        ON CONFLICT (name, shard) DO UPDATE SET value = exportjobs_counters.value + excluded.value"""
