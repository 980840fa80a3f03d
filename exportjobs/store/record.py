"""A job as readers get it."""

from datetime import UTC, datetime

import msgspec

from exportjobs.errors import FileGone, JobNotFound, WrongState
from exportjobs.job import FollowUp, Job
from exportjobs.store.rows import Planned, StoredFile, kind_of

GONE = "the job's file has expired or was erased"

_PUBLIC_FIELDS = len(Job.__struct_fields__)


class Record(Job, frozen=True, omit_defaults=True):
    """The public snapshot, and what only the service may see."""

    stored_files: tuple[StoredFile, ...] = ()
    expires_at: datetime | None = None
    detail: str | None = None  # becomes `error_detail` for an admin
    all_follow_ups: tuple[FollowUp, ...] = ()  # becomes `follow_ups` for an admin
    planned: tuple[Planned, ...] = ()
    fingerprint: str | None = None  # of the request that came with its idempotency key
    webhook_url: str | None = None
    attempts: int = 1
    kind: str = ""
    worker: str | None = None  # the process that runs it

    @property
    def priority(self) -> int:
        return kind.priority if (kind := kind_of(self.kind)) else 0

    @property
    def moves_cursor(self) -> bool:
        """Whether a schedule's cursor may be waiting for this job's files to be taken."""
        return bool(self.schedule and self.next_since)

    def snapshot(self, admin: bool = False) -> Job:
        job = Job(*msgspec.structs.astuple(self)[:_PUBLIC_FIELDS])
        return msgspec.structs.replace(job, error_detail=self.detail, follow_ups=self.all_follow_ups) if admin else job

    def available_file(self, name: str | None = None) -> StoredFile:
        """The job's one file, or the file or part that has this name."""
        files = self.available_files()
        if name is None and self.files:
            raise JobNotFound("the job's result is in parts; ask for each of its files by name")
        for file in files:
            if name in (None, file.name):
                return file
        raise JobNotFound("the job has no file of that name")

    def available_files(self) -> tuple[StoredFile, ...]:
        """The job's files, or the error that says why there are none."""
        if self.stored_files and self.expires_at and self.expires_at > datetime.now(UTC):
            return self.stored_files
        if self.stored_files or self.file_erased:
            raise FileGone(GONE)
        if self.finished:
            ending = "was canceled" if self.cancel_requested else self.status
            raise JobNotFound(f"the job has no file: it {ending} with none")
        raise WrongState(f"the job has no file yet: it is {self.status}")
