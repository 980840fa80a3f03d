"""The code that follows a job. Each webhook, hook, destination or kind of mail is a `Handler` in the registry."""

import inspect
import time
from abc import ABC, abstractmethod
from collections.abc import Callable

from exportjobs.errors import ConfigError, ExportJobsError
from exportjobs.job import HOOK, Job
from exportjobs.store import Record
from exportjobs.store.follow_ups import Owed
from exportjobs.tasks.context import Context

Hook = Callable[[Job], object]


class FollowUpError(ExportJobsError):
    """An attempt failed. The job's owner may see the message, and admins also see the error that caused this one.

    `final` says that another attempt would be of no use. `retry_after` is the least pause before the next, in seconds.
    """

    def __init__(self, message: str, *, final: bool = False, retry_after: int = 0) -> None:
        super().__init__(message)
        self.final, self.retry_after = final, retry_after


class FollowUpAttempt:
    """What a handler is given. The job's files are kept until its follow-ups have ended, even once it has expired."""

    def __init__(self, job: Record, target: str | None, ctx: Context) -> None:
        self.job, self.target, self.ctx = job, target, ctx
        self.progressed_at = time.monotonic()

    def progress(self) -> None:
        """Show that the attempt is not hanging. This raises `Canceled` if it must stop, and any thread may call it."""
        self.progressed_at = time.monotonic()
        self.ctx.check()


class Handler(ABC):
    """Runs the follow-ups that have its `kind` and `name`. Each runs at least once, so a repeat must be harmless."""

    kind: str
    name = ""
    timeout: float = 600  # seconds that an attempt may go without calling `progress`
    at_once = 256  # attempts of this kind in one process, which its owners and receivers share
    needs_worker = False  # If so, a process with `workers = 0` leaves it to the others.
    runs_host_code = True  # If so, it runs inside all that surrounds a task, such as `jobs.around`.

    def receiver(self, owed: Owed) -> str:
        """Who is at the other end. A slow receiver holds up only the follow-ups that have the same answer here."""
        return self.name

    @abstractmethod
    def run(self, attempt: FollowUpAttempt) -> None:
        """Make one attempt, on a thread of its own. If it raises, it is made again later."""


class HookHandler(Handler):
    """An `on_finish` hook. The store knows it by its function's name, so any process with the same code can call it."""

    kind = HOOK

    def __init__(self, hook: Hook) -> None:
        self.name, self.hook = getattr(hook, "__name__", ""), hook
        if not (callable(hook) and self.name) or inspect.iscoroutinefunction(hook) or inspect.isgeneratorfunction(hook):
            raise ConfigError("on_finish takes a plain function of the job")

    def run(self, attempt: FollowUpAttempt) -> None:
        self.hook(attempt.job.snapshot())
