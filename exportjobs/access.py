"""The methods of `Manager` that read and change stored jobs. They need no workers."""

import builtins
import contextlib
import math
import time
from typing import Any, BinaryIO

from exportjobs import webhooks
from exportjobs.errors import ConfigError, InvalidRequest, JobNotFound, Unavailable, WrongState
from exportjobs.job import Canceler, Job
from exportjobs.results import links
from exportjobs.results.files import Files
from exportjobs.settings import CENTURY, Settings
from exportjobs.store import Record, Store, finish, follow_ups, read, retention, runs
from exportjobs.store.cache import LAG
from exportjobs.store.rows import Planned, StoredFile
from exportjobs.tasks.host_tests import TestStore
from exportjobs.tasks.submission import owner_name
from exportjobs.upkeep import Upkeep
from exportjobs.upkeep.audit import Action, record_event
from exportjobs.worker import reasons
from exportjobs.worker.lease import Lease
from exportjobs.worker.waiters import JobWaiters

_PAGE = 500


class JobAccess:
    settings: Settings
    store: Store
    files: Files
    test_store: TestStore
    waiters: JobWaiters
    started: bool
    _lease: Lease
    _upkeep: Upkeep

    def record(self, job_id: str) -> Record:
        """The job, with the fields that only the service may see."""
        if not isinstance(job_id, str):
            raise JobNotFound("no such job")
        job = self.store.cache.get(job_id, lambda: read.job(self.store, job_id), keep=self._may_cache)
        if job is None:
            raise JobNotFound("no such job")
        return reasons.explained(job, self.store, self.settings)

    def _may_cache(self, job: Record | None) -> bool:
        """Whether a job may be read from the cache.

        Polls that alternate between processes must never see it go backwards.
        """
        return job is not None and (job.finished or (self.started and job.worker == self._lease.id))

    def get(self, job_id: str) -> Job:
        return self.record(job_id).snapshot()

    def context(self, job_id: str) -> dict[str, Any]:
        """The job's trusted context, which no `Job` shows."""
        return read.request(self.store, self.record(job_id).id)[1]

    def list(
        self, *, owner: str | int | None = None, status: str | None = None, limit: int | None = None
    ) -> builtins.list[Job]:
        """Jobs, newest first: everyone's, unless `owner` is given."""
        self.test_store.use_if_testing()
        name = None if owner is None else owner_name(owner)
        jobs: builtins.list[Job] = []
        while wanted := _PAGE if limit is None else min(_PAGE, max(limit - len(jobs), 0)):
            page = self.page(name, status, jobs[-1].id if jobs else None, wanted)
            jobs += [job.snapshot() for job in page]
            if len(page) < wanted:
                break
        return jobs

    def page(self, owner: str | None, status: str | None, before: str | None, limit: int) -> builtins.list[Record]:
        """See `read.newest`."""
        jobs = read.newest(self.store, owner, status, before, limit)
        return [reasons.explained(job, self.store, self.settings) for job in jobs]

    def wait(self, job_id: str, timeout: float | None = None) -> Job:
        """Return the job once it has finished, or as it stands after `timeout` seconds."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        with self.waiters.watch(job_id) as changed:
            while not (job := self.get(job_id)).finished and (left := deadline - time.monotonic()) > 0:
                changed.wait(min(left, LAG / 2))  # Until it starts, a manager is not woken by other processes.
                changed.clear()
        return job

    def cancel(self, job_id: str, *, by: Canceler = "service") -> Job:
        """Cancel a queued job now, or set a running one's event. A finished one is left alone."""
        if not (job := self.record(job_id)).finished:
            self.store.write(lambda tx: finish.cancel(tx, job_id, by))
            self.audit("cancel", job)
        return self.get(job_id)

    def open(self, job_id: str, name: str | None = None) -> BinaryIO:
        """Open the job's file for reading, or the one of its parts that has this name."""
        job = self.record(job_id)
        opened = self.files.open(file := job.available_file(name))
        self.note_taken(job, file)
        return opened

    def note_taken(self, job: Record, file: StoredFile | None) -> None:
        """Let a schedule's cursor move past one of a job's files, or with None, past all of them."""
        if job.moves_cursor:
            with contextlib.suppress(Unavailable):  # The next run then repeats these rows, which loses nothing.
                self.store.write(lambda tx: runs.record_opened(tx, job, file))

    def link(self, job_id: str, ttl: float | None = None, *, name: str | None = None) -> str:
        """A signed link to the job's file, or to its part of that `name`, which lasts `ttl` seconds or `link_ttl`."""
        if not self.settings.public_url:
            raise ConfigError("jobs.link needs the setting public_url, such as https://example.com/exports")
        if ttl is not None and not (isinstance(ttl, int | float) and 0 < ttl <= CENTURY):
            raise InvalidRequest("ttl must be a number of seconds, above 0 and at most a century")
        file = self.record(job_id).available_file(name)
        return self.settings.public_url + links.path(self.store, job_id, file.name, ttl or self.settings.link_ttl)

    def erase(self, job_id: str, *, by: Canceler = "service") -> None:
        """Remove the job's file now. The job stays."""
        job = self.record(job_id)
        keys = self.store.write(lambda tx: retention.erase(tx, job_id, by))
        self.audit("erase", job)
        self.files.results.delete(keys)

    def add_follow_up(self, job_id: str, planned: Planned) -> Job:
        """Have the job owe one more follow-up, unless it has that one. If the job has ended, it is due at once."""
        job = self.record(job_id)
        self.store.write(lambda tx: follow_ups.plan(tx, job.id, planned))
        return self.get(job_id)

    def retry_follow_ups(self, job_id: str, *, kind: str | None = None, name: str | None = None) -> None:
        """Run again now all that follows a job and has not succeeded, or else what has that `kind` or `name`."""
        job = self.record(job_id)
        if not job.finished:
            raise WrongState(f"nothing follows a job until it has ended, and this one is {job.status}")
        wanted = [each for each in job.all_follow_ups if kind in (None, each.kind) and name in (None, each.name)]
        if not wanted:
            raise WrongState("the job has no such follow-up")
        self.store.write(lambda tx: follow_ups.restart(tx, job_id, kind, name))
        self.audit("retry_follow_ups", job)

    def audit(self, action: Action, job: Job | None, **details: Any) -> None:
        """Add an event to the audit trail."""
        record_event(self._upkeep.log, action, job, details)
        self._upkeep.log.flush_if_no_thread()

    def webhook_secret(self, owner: str | int | None = None, *, rotate: bool = False) -> str:
        """The secret that signs an owner's webhooks. `rotate` first replaces it with a new one."""
        return webhooks.secret(self.store, None if owner is None else owner_name(owner), rotate)
