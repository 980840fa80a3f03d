"""One run of one job."""

import base64
import contextlib
import contextvars
import logging
import math
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from exportjobs.errors import Canceled, InvalidRequest, JobError, Outage, OwnerLimit, Unavailable
from exportjobs.results.files import Files
from exportjobs.results.output import Storage
from exportjobs.results.retry import Retry
from exportjobs.store import Store, progress, read
from exportjobs.store.claim import Claim
from exportjobs.store.clock import to_datetime
from exportjobs.store.kept import is_ours
from exportjobs.store.rows import JobResult, Kept
from exportjobs.tasks.context import Context
from exportjobs.tasks.task import Task
from exportjobs.tasks.values import as_json, storable
from exportjobs.worker import policy
from exportjobs.worker.policy import Cause, Outcome

T = TypeVar("T")

MAX_VALUE = 256 << 10
_MISSING = read.Payload("", "")  # It fails the job as damaged.
_OTHER_STORE = "The job was interrupted, and started again because the service's store was restored or moved."

Enter = Callable[[Context, contextlib.ExitStack], None]  # such as `Registry.enter`

log = logging.getLogger("exportjobs")


class Attempt:
    def __init__(self, claim: Claim, task: Task, canceled: threading.Event, store: Store, files: Files) -> None:
        self.job, self.task, self._payload = claim.job, task, claim.payload
        self._store, self._files = store, files
        self.context = Context(self.job.id, self.job.owner or None, {}, canceled, to_datetime(self.job.created))
        self.started = time.monotonic()
        self.reported: tuple[int, int | None] = (0, None)  # the progress that the store has
        self.stopped: Outcome | None = None  # why its event was set
        self.revoked_at = math.inf  # when it was seen to have lost its job
        self.outcome: Outcome | None = None  # once its task has ended
        self.abandoned = False  # It has ignored its event for too long, and its job has gone on without it.
        self.replaced = False  # Another thread has taken the place of the one that it holds.
        self._fate = threading.Lock()  # Whichever of `give_up_thread` and `keeps_thread` takes this first decides.

    def stop(self, outcome: Outcome) -> None:
        """Set the job's event. However the task then ends, even by returning, `outcome` is what is recorded."""
        if self.stopped is None:
            self.stopped = outcome
            self.context.stop()

    def revoke(self) -> None:
        """The job is no longer this attempt's, so nothing that it records will count."""
        self.revoked_at = min(self.revoked_at, time.monotonic())
        self.stop(policy.LOST)

    def give_up_thread(self) -> bool:
        """Mark this attempt's thread as replaced, unless it is already or has left the job. Say whether this did."""
        if decided := self._fate.acquire(blocking=False):
            self.replaced = True
        return decided

    def keeps_thread(self) -> bool:
        """Say whether the thread may take another job. After a yes, it can no longer be replaced."""
        return self._fate.acquire(blocking=False)

    def run(self, enter: Enter) -> None:
        """Run the task and set `outcome`. Nothing that it raises gets out, and no context variable that it sets."""
        try:
            outcome = self.returned(contextvars.Context().run(self.call, enter))
        except BaseException as error:
            outcome = self.stopped or self._failed(error)
        self.context.forget_cancel_callbacks()
        self.outcome = replace(outcome, wrote=True) if self.context.has_written else outcome

    def call(self, enter: Enter | None = None) -> Any:
        request = self._load()
        self.task = self.task.for_request(request)
        with self.context.until_return as stack:
            if enter:
                enter(self.context, stack)
            self.context.check()
            return self.task.run(self.context, request)

    def returned(self, value: Any) -> Outcome:
        if self.stopped:
            return self.stopped
        if value is not None:
            value = as_json(value, "a task's return value", MAX_VALUE)
        context = self.context
        files, parts = context.published()
        return Outcome(
            Cause.RETURNED,
            JobResult(value, tuple(context.warnings.values()), context.next_since, parts, context.columns),
            context.rows,
            files,
        )

    def _load(self) -> Any:
        """Give the context what the store has for it, and return the request."""
        payload = self._payload or self._patiently(read.payload, self._store, self.job.id) or _MISSING
        try:
            request, self.context.context = msgspec.json.decode(payload.request), msgspec.json.decode(payload.context)
            checkpoint = payload.checkpoint and msgspec.json.decode(payload.checkpoint)
            kept = msgspec.json.decode(payload.kept, type=Kept) if payload.kept else None
            self.context.sealed = None if payload.sealed is None else base64.b64decode(payload.sealed)
        except (msgspec.DecodeError, ValueError) as error:
            raise JobError("the job's row in the store is damaged", code="internal_error") from error
        if kept and not self._patiently(is_ours, self._store, kept):
            log.warning("%s leaves these files to the store that began them: %s", self.job.id, ", ".join(kept.keys))
            self.context.warn("started_again", _OTHER_STORE, quiet=True)
            checkpoint = kept = None
        files, job = self._files, self.job
        retry = Retry(self._time_to_wait, self.context.sleep)
        key = partial(self._patiently, files.key, job)  # A process reads the start of its keys from the store, once.
        storage = Storage(files.results, key, kept, self._save, partial(files.check_room, job.owner), retry)
        self.context.attach(storage, job.attempt, checkpoint)
        return request

    def _failed(self, error: BaseException) -> Outcome:
        job, rows = self.job, self.context.rows
        if isinstance(error, Outage):
            cause = Cause.OUTAGE
        else:
            cause = Cause.TRANSIENT_ERROR if isinstance(error, (Unavailable, *self.task.retry_on)) else Cause.ERROR
        level = (
            logging.ERROR if cause is Cause.ERROR and not isinstance(error, JobError | OwnerLimit) else logging.WARNING
        )
        if not (cause is Cause.OUTAGE and job.outage_since):  # A job that waits out an outage is logged once.
            with contextlib.suppress(Exception):  # One of the host's log filters may raise.
                log.log(level, "attempt %d of %s (%r) failed", job.attempt, job.id, job.task, exc_info=error)
        outcome = replace(policy.CRASHED, cause=cause)
        if isinstance(error, JobError | InvalidRequest | Unavailable | OwnerLimit):
            with contextlib.suppress(Exception):  # A subclass may be broken.
                detail = error.__cause__ and storable(error.__cause__).strip()
                outcome = policy.failure(cause, storable(error), storable(error.code), detail or None)
        return replace(outcome, rows=rows, harmless=cause is Cause.OUTAGE and self._is_harmless())

    def _is_harmless(self) -> bool:
        return self.task.only_reads and not self.context.rows

    def _time_to_wait(self) -> float:
        """For how long to wait here when the results are away. A job that may run again waits in the queue."""
        return self._files.outage_timeout if self.job.attempts == 1 and not self._is_harmless() else 0

    def _save(self, checkpoint: Any, kept: Kept | None) -> None:
        if not self._patiently(self._store.write, lambda tx: progress.save_checkpoint(tx, self.job, checkpoint, kept)):
            self.revoke()
            raise Canceled

    def _patiently(self, use_store: Callable[..., T], *args: Any) -> T:
        """Call the function, and wait out any outage of the store, so that the outage does not fail the job."""
        while True:
            try:
                return use_store(*args)
            except Unavailable:
                self.context.sleep(0.2)
