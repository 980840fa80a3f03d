"""What can be done with a job once it exists. None of it needs this process to run workers."""

import builtins
import math
import time
from datetime import UTC, datetime
from typing import BinaryIO

from exportjobs.errors import FileGone, InvalidRequest, JobNotFound, WrongState, unknown
from exportjobs.job import Job, JobFile, State
from exportjobs.results.files import Files
from exportjobs.store import Batch, Record, Store
from exportjobs.store.mirror import LAG
from exportjobs.store.store import JOB_ID
from exportjobs.tasks.submission import owner_name
from exportjobs.worker import endings
from exportjobs.worker.notices import Notices

_PAGE = 500
_GONE = "the job's file has expired or was erased"


class Ledger:
    store: Store
    files: Files
    notices: Notices

    def record(self, job_id: str) -> Record:
        return _found(self.store.get(job_id) if isinstance(job_id, str) else None)

    def get(self, job_id: str) -> Job:
        return self.record(job_id).snapshot()

    def list(
        self, *, owner: str | int | None = None, status: str | None = None, limit: int | None = None
    ) -> builtins.list[Job]:
        """Jobs, newest first: everyone's, unless `owner` is given."""
        name = None if owner is None else owner_name(owner)
        jobs: builtins.list[Job] = []
        while wanted := _PAGE if limit is None else min(_PAGE, max(limit - len(jobs), 0)):
            page = self.page(name, status, jobs[-1].id if jobs else None, wanted)
            jobs += [job.snapshot() for job in page]
            if len(page) < wanted:
                break
        return jobs

    def page(self, owner: str | None, status: str | None, before: str | None, limit: int) -> builtins.list[Record]:
        """See `Queries.newest`. `status` is one state, or several with commas between."""
        if before and not JOB_ID.fullmatch(before):
            raise InvalidRequest("cursor must come from an earlier page's next link")
        names = {name.strip().lower() for name in status.split(",")} if status else set(State)
        for name in names - set(State):
            raise InvalidRequest(unknown("status", name, map(str, State)))
        return self.store.newest(owner, [state for state in State if state in names], before, limit)

    def wait(self, job_id: str, timeout: float | None = None) -> Job:
        """Return the job once it has finished, or as it stands after `timeout` seconds."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        with self.notices.about(job_id) as changed:
            while not (job := self.get(job_id)).finished and (left := deadline - time.monotonic()) > 0:
                changed.wait(min(left, LAG / 2))  # a manager that has not started gets no notices from elsewhere
                changed.clear()
        return job

    def cancel(self, job_id: str) -> Job:
        """Cancel a queued job now, or set a running one's event. A finished one is left alone."""
        job = self.record(job_id)
        if not job.finished:
            job = self.store.write(lambda batch: endings.cancel(batch, _found(batch.job(job_id))))
        return job.snapshot()

    def open(self, job_id: str) -> BinaryIO:
        """Open the job's file for reading."""
        job = self.record(job_id)
        file_of(job)
        try:
            return self.files.results.open(self.files.key(job))
        except FileNotFoundError:
            raise FileGone(_GONE) from None

    def erase(self, job_id: str) -> None:
        """Remove the job's file now. The job stays."""

        def forget(batch: Batch) -> Record:
            job = _found(batch.job(job_id))
            if not job.file:
                file_of(job)
            return batch.update(job, file=None, file_erased=True)

        self.files.delete([self.store.write(forget)])


def file_of(job: Record) -> JobFile:
    """The job's file, or the error that says why there is none."""
    if job.file and job.file.expires_at > datetime.now(UTC):
        return job.file
    if job.file or job.file_erased:
        raise FileGone(_GONE)
    if job.finished:
        raise JobNotFound(f"the job has no file: it {'was canceled' if job.cancel_requested else job.status} with none")
    raise WrongState(f"the job has no file yet: it is {job.status}")


def _found(job: Record | None) -> Record:
    if job is None:
        raise JobNotFound("no such job")
    return job
