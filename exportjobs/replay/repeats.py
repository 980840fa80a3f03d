"""Making one job of a double click."""

from datetime import UTC, datetime, timedelta

from exportjobs.job import UNSUCCESSFUL, Job
from exportjobs.manager import Manager
from exportjobs.store import Record
from exportjobs.tasks.submission import Submission

# After these times the same request is a new one, whose file must have the newest data.
_WHILE_UNFINISHED = timedelta(seconds=10)
_ONCE_FINISHED = timedelta(seconds=2)  # for browsers only, since a program may change the data and ask again at once
_LOOKED_AT = 10


def submit_once(jobs: Manager, asked: Submission, digest: str, sealed: bytes, priority: int, is_browser: bool) -> Job:
    """Submit a job, unless its owner has just made the same one."""
    jobs.test_store.use_if_testing()
    newest = jobs.page(asked.owner or "", None, None, _LOOKED_AT)
    if asked.key is None:
        # Two requests that race see the same newest job, so they have the same key, and the store keeps one of them.
        asked.key = f"{digest}:{newest[0].id if newest else ''}"
        for job in newest:
            if job.fingerprint == asked.fingerprint and _is_fresh(job, is_browser):
                return job.snapshot()
    return jobs.submit(
        asked.task,
        asked.params,
        owner=asked.owner,
        context=asked.context,
        idempotency_key=asked.key,
        priority=priority,
        sealed=sealed,
    )


def _is_fresh(job: Record, is_browser: bool) -> bool:
    if job.status in UNSUCCESSFUL or job.cancel_requested or job.file_erased or (job.finished and not is_browser):
        return False
    return datetime.now(UTC) - job.created_at < (_ONCE_FINISHED if job.finished else _WHILE_UNFINISHED)
