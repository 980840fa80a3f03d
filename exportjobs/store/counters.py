"""The totals behind the metrics. They rise in the transaction that moves a job, and pruning never lowers them."""

from bisect import bisect_left
from collections import defaultdict

from exportjobs.store.record import SECOND, Record

BUCKETS = (0.01, 0.1, 1, 10, 60, 600, 3600, float("inf"))  # upper bounds, in seconds


def note(moves: list[Record], now: int, counts: defaultdict[str, int]) -> None:
    """Count jobs' moves into their present states. A counter's name is words with spaces between; a task comes last.

    `wait` and `run` are histograms: a count for each bucket, and a `sum` in microseconds.
    """
    for job in moves:
        if job.worker:
            _observe("wait", (now - job.due) / SECOND, counts)
        elif job.finished_at:
            counts[f"finished {job.status!s} {job.task}"] += 1
            if job.started_at:
                _observe("run", (job.finished_at - job.started_at).total_seconds(), counts)
            if job.file:
                counts[f"rows {job.task}"] += job.file.rows or 0
                counts[f"bytes {job.task}"] += job.file.bytes


def _observe(name: str, seconds: float, counts: defaultdict[str, int]) -> None:
    counts[f"{name} {bisect_left(BUCKETS, seconds)}"] += 1
    counts[f"{name} sum"] += round(seconds * SECOND) if seconds > 0 else 0
