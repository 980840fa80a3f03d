"""One attempt at one follow-up, on a thread of its own."""

import contextlib
import contextvars
import logging
import threading
import time
from collections.abc import Callable

from exportjobs.errors import Canceled, JobError, Unavailable
from exportjobs.store import Store, read, runs
from exportjobs.store.follow_ups import Claimed, Failure, Owed
from exportjobs.tasks.context import Context
from exportjobs.tasks.follow_up import FollowUpAttempt, FollowUpError
from exportjobs.tasks.registry import Registry
from exportjobs.tasks.values import storable

_UNEXPECTED = "the service met an unexpected error; its log has it"

log = logging.getLogger("exportjobs")


def title(owed: Owed) -> str:
    """A follow-up's name in the log."""
    return f"the {f'{owed.kind} {owed.name}'.strip()} of {owed.job_id}"


class Attempt:
    def __init__(self, claimed: Claimed, store: Store, registry: Registry) -> None:
        self.claimed, owed = claimed, claimed.owed
        self.handler = registry.handlers[owed.kind, owed.name]
        self.context = Context(owed.job_id, owed.owner or None, {}, threading.Event())
        self.context.attempt = claimed.attempt
        self.ended = False
        self.failure: Failure | None = None
        self._store, self._registry = store, registry
        self._began = time.monotonic()
        self._given: FollowUpAttempt | None = None

    @property
    def is_hanging(self) -> bool:
        progressed_at = self._given.progressed_at if self._given else self._began
        return not self.ended and time.monotonic() - progressed_at >= self.handler.timeout

    def start(self, when_ended: Callable[[], None]) -> None:
        threading.Thread(target=self._run, args=[when_ended], name="exportjobs-follow-up", daemon=True).start()

    def call(self) -> None:
        """Run the handler on this thread, and let its error out."""
        owed = self.claimed.owed
        if (job := read.job(self._store, owed.job_id)) is None:
            raise FollowUpError("the job is gone", final=True)
        if job.file_erased and job.moves_cursor and owed.kind in runs.TAKING_KINDS:
            self._store.write(lambda tx: runs.record_missed(tx, job.id))
        self._given = FollowUpAttempt(job, owed.target, self.context)
        with contextlib.ExitStack() as stack:
            if self.handler.runs_host_code:
                _, self.context.context = read.request(self._store, job.id)
                self._registry.enter(self.context, stack)
            self.handler.run(self._given)

    def _run(self, when_ended: Callable[[], None]) -> None:
        try:
            contextvars.Context().run(self.call)
        except BaseException as error:
            self.failure = Failure(_UNEXPECTED)
            with contextlib.suppress(Exception):  # The error's own methods may raise, as may the host's log filters.
                self.failure = _failure(error)
                self._log(error)
        self.ended = True
        when_ended()

    def _log(self, error: BaseException) -> None:
        if isinstance(error, FollowUpError):
            to = self.handler.receiver(self.claimed.owed)
            log.warning("%s%s failed: %s", title(self.claimed.owed), f" to {to}" if to else "", error)
        elif not isinstance(error, Canceled):
            log.error("%s failed", title(self.claimed.owed), exc_info=error)


def _failure(error: BaseException) -> Failure:
    if isinstance(error, FollowUpError):
        return Failure(storable(error), _described(error.__cause__), error.final, error.retry_after or 0)
    if isinstance(error, JobError | Unavailable):
        return Failure(storable(error), _described(error.__cause__))
    return Failure(_UNEXPECTED, _described(error))


def _described(error: BaseException | None) -> str | None:
    return None if error is None else storable(f"{type(error).__name__}: {error}")
