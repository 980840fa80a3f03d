"""What a job is: its public snapshot, its states, and the one table of moves between them."""

from datetime import datetime
from enum import StrEnum
from typing import Any, Literal

from msgspec import Struct


class State(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELED = "canceled"


FINAL = frozenset({State.SUCCEEDED, State.FAILED, State.CANCELED})
UNSUCCESSFUL = frozenset({State.FAILED, State.CANCELED})


class Transition(StrEnum):
    CLAIM = "claim"
    SUCCEED = "succeed"
    RETRY = "retry"
    RELEASE = "release"
    FAIL = "fail"
    CANCEL = "cancel"


TRANSITIONS: dict[tuple[State, Transition], State] = {
    (State.QUEUED, Transition.CLAIM): State.RUNNING,
    (State.QUEUED, Transition.CANCEL): State.CANCELED,
    (State.QUEUED, Transition.FAIL): State.FAILED,  # for a day, no live process has known its task
    (State.RUNNING, Transition.SUCCEED): State.SUCCEEDED,
    (State.RUNNING, Transition.RETRY): State.QUEUED,  # a transient error or a lost worker, with attempts left
    (State.RUNNING, Transition.RELEASE): State.QUEUED,  # a shutdown or an outage, at no cost in attempts
    (State.RUNNING, Transition.FAIL): State.FAILED,  # another error, a timeout, or no attempts left
    (State.RUNNING, Transition.CANCEL): State.CANCELED,  # any end at all, once a cancel is recorded
}


Canceler = Literal["owner", "admin", "service"]  # who canceled a job, or erased its file

# The kinds of follow-up.
WEBHOOK, HOOK, DELIVERY, EMAIL = FOLLOW_UP_KINDS = ("webhook", "hook", "delivery", "email")
FollowUpStatus = Literal["pending", "delivered", "failed"]


class JobColumn(Struct, frozen=True):
    """A column of an export's file. Its type is spelled as in a dataset's `types=`, such as `decimal(18,2)`."""

    name: str
    type: str


class JobFile(Struct, frozen=True, omit_defaults=True):
    """The file of a job that succeeded."""

    name: str
    bytes: int
    sha256: str
    expires_at: datetime
    rows: int | None = None
    columns: tuple[JobColumn, ...] = ()  # only if they are not the job's
    result: str | None = None  # the signed link to a part or to the keys, over HTTP only


class JobWarning(Struct, frozen=True, omit_defaults=True):
    """Something that the caller should know about a result, and how many times it happened."""

    code: str
    count: int
    detail: str
    quiet: bool = False  # It is only a note, about a change that hardly anyone would see.


class Delivery(Struct, frozen=True, omit_defaults=True):
    """How a job's webhook stands, or the delivery of its file `to` a destination."""

    status: FollowUpStatus
    attempts: int
    next_attempt_at: datetime | None = None
    error: str | None = None
    to: str | None = None


class FollowUp(Struct, frozen=True, omit_defaults=True):
    """Something that follows a job, as admins see it. It is `pending` from the moment that the job is accepted."""

    kind: str
    name: str  # of the hook or the destination
    status: FollowUpStatus
    attempts: int
    running: bool = False
    next_attempt_at: datetime | None = None
    error: str | None = None
    error_detail: str | None = None


class Job(Struct, frozen=True, omit_defaults=True):
    """A job as it stood at one moment. Its JSON form is what the HTTP API sends.

    `attempt` counts the runs that have begun, less those that cost no attempt. `progress_percent` falls only when the
    job starts again with no checkpoint.
    """

    id: str
    task: str
    status: State
    progress_percent: int
    attempt: int
    cancel_requested: bool
    created_at: datetime
    owner: str | None = None
    rows_done: int | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None
    file: JobFile | None = None
    value: Any = None
    warnings: tuple[JobWarning, ...] = ()
    error: str | None = None
    error_code: str | None = None
    error_detail: str | None = None  # the database's own words, for admins only
    retryable: bool | None = None  # whether the same request may succeed another time, where that is known
    request: dict[str, Any] | None = None  # of an export; a task's params are not shown
    files: tuple[JobFile, ...] = ()  # the parts, in place of `file`
    columns: tuple[JobColumn, ...] = ()  # of an export that succeeded, unless it is a bundle
    keys: JobFile | None = None  # the file of every present key, if the request has `with_keys`
    file_erased: bool = False
    erased_by: Canceler | None = None
    next_since: str | None = None
    run_at: datetime | None = None
    waiting_for: str | None = None
    restarts: int = 0
    lane: str | None = None
    schedule: str | None = None
    canceled_by: Canceler | None = None
    retried_as: str | None = None  # the id of its newest retry
    webhook: Delivery | None = None
    deliveries: tuple[Delivery, ...] = ()
    notify: bool = False  # whether its end is to be mailed
    follow_ups: tuple[FollowUp, ...] = ()  # for admins only
    result: str | None = None  # the signed link to the file, over HTTP only
    zip: str | None = None  # the signed link to one ZIP of all the parts, over HTTP only
    can_retry: bool = False  # this caller may retry it, over HTTP only
    can_notify: bool = False  # this caller may ask for a mail at its end, over HTTP only
    replayed: bool = False  # from `Manager.submit` only: the idempotency key was known

    @property
    def finished(self) -> bool:
        return self.status in FINAL

    @property
    def all_files(self) -> tuple[JobFile, ...]:
        """Its file or its parts, and then its file of keys."""
        return tuple(file for file in (self.file, *self.files, self.keys) if file)
