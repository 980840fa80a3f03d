"""The totals behind the metrics. They rise in the transaction that moves a job, and pruning never lowers them."""

from bisect import bisect_left
from collections.abc import Callable

from exportjobs.job import State
from exportjobs.store.record import SECOND, Record

BUCKETS = (0.01, 0.1, 1, 10, 60, 600, 3600, float("inf"))  # upper bounds, in seconds


def note(job: Record, now: int, count: Callable[[str, int], None]) -> None:
    """Count a job's move into its present state. A counter's name is words with spaces between; a task comes last.

    `wait` and `run` are histograms: a count for each bucket, and a `sum` in microseconds.
    """
    if job.status is State.RUNNING:
        _observe("wait", max(now - job.due, 0), count)
    elif job.finished_at:
        count(f"finished {job.status} {job.task}", 1)
        if job.started_at:
            _observe("run", max(round((job.finished_at - job.started_at).total_seconds() * SECOND), 0), count)
        if job.file:
            count(f"rows {job.task}", job.file.rows or 0)
            count(f"bytes {job.task}", job.file.bytes)


def _observe(name: str, micros: int, count: Callable[[str, int], None]) -> None:
    count(f"{name} {bisect_left(BUCKETS, micros / SECOND)}", 1)
    count(f"{name} sum", micros)
