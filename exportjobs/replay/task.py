"""The worker's side: the task that sends a stored request through its host again."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from werkzeug.datastructures import Headers

from exportjobs.errors import Canceled, ExportJobsError, JobError
from exportjobs.manager import Manager
from exportjobs.replay.request import Secret, StoredRequest
from exportjobs.replay.response import Application, Recorder, bad_response, is_attachment
from exportjobs.tasks.context import Context
from exportjobs.tasks.params import Params
from exportjobs.tasks.task import Task

# The environ of a second run has a `SecondRun` under this key. A header can only ever set text, under `HTTP_`.
_MARK = "exportjobs.second_run"


class SecondRun:
    """What the task and the call of `background` or `export` tell each other, across the host's middleware."""

    def __init__(self, ctx: Context, stored: StoredRequest) -> None:
        self.ctx = ctx
        self.path = {name: stored.variables.get(name, "") for name in ("SCRIPT_NAME", "PATH_INFO")}
        self.reached = False  # whether the request came as far as the call, and still had the job's owner
        self.has_file = False  # whether the call wrote the file itself, as `export` does
        self.error: BaseException | None = None  # what the call raised, which the host turns into an error page
        self.retry_on: tuple[type[BaseException], ...] = ()

    def check_response(self, status: int, headers: Headers) -> bool:
        if self.error and (status >= 500 or isinstance(self.error, Canceled | ExportJobsError)):
            raise self.error
        if status in (401, 403):
            raise access_denied()
        if 300 <= status < 400:
            raise bad_response("the site answered with a redirect, and not with a file; you may have been signed out")
        if status != 200:
            raise bad_response(f"the site answered with the status {status}, and not with a file")
        # The host's handler of errors may answer with a 200. Some frameworks also raise in order to send a file.
        if self.error and (self.has_file or not is_attachment(headers)):
            raise self.error
        if not self.reached:
            raise bad_response("the site answered without running the export, as a cache or a sign-in page does")
        return not self.has_file


def second_run(environ: Mapping[str, Any]) -> SecondRun | None:
    run = environ.get(_MARK)
    return run if isinstance(run, SecondRun) else None


def restore_path(environ: dict[str, Any]) -> None:
    """Call this as a request enters the framework, to split its path where the first request's was split.

    The task sends the whole path as `PATH_INFO`, since a wrapper of the host's may choose the app or the tenant by the
    prefix. If it was the server that had taken the prefix off, nothing else would do so now.
    """
    if run := second_run(environ):
        environ.update(run.path)


def access_denied() -> JobError:
    return JobError("you no longer have access to this export; sign in and start it again", code="access_denied")


class Stack(Protocol):
    """A host's WSGI stack."""

    def secrets(self) -> Sequence[Secret]:
        """The host's secret key, and then any earlier ones."""

    def application(self, stored: StoredRequest) -> AbstractContextManager[Application]:
        """The outermost application. The adapter may first change the request, as by giving it a session."""


class ReplayTask(Task):
    """One task runs all of a host's views, since a worker learns of a call of `export` only by running into it."""

    http = False
    shows_request = False
    needs_new_thread = True  # Middleware may leave its user or tenant on the thread, for the next request to replace.
    params = Params.of_types({"view": str})

    def __init__(self, name: str, lane: str | None, stack: Stack) -> None:
        super().__init__(name, lane=lane)
        self.stack = stack

    def validate(self, request: Mapping[str, Any], owner: str | None, context: Mapping[str, Any] = {}) -> object:
        return request

    def params_in(self, request: Any) -> list[str]:
        return list(self.params)

    def for_request(self, request: Any) -> Task:
        task = copy.copy(self)
        task.attempts, task.timeout = request.get("attempts"), request.get("timeout")
        return task

    def run(self, ctx: Context, request: Mapping[str, Any]) -> None:
        stored = StoredRequest.unsealed(ctx.sealed, self.stack.secrets())
        run = SecondRun(ctx, stored)
        last_segment = run.path["PATH_INFO"].encode("latin-1").decode(errors="replace").rstrip("/").rpartition("/")[2]
        try:
            with self.stack.application(stored) as application:
                environ = stored.environ() | {"SCRIPT_NAME": "", "PATH_INFO": "".join(run.path.values()), _MARK: run}
                Recorder(ctx, last_segment or request["view"], run.check_response).run(application, environ)
        finally:
            self.retry_on = run.retry_on  # This is the attempt's own copy of the task.


def task_name(base: str, lane: str | None) -> str:
    return f"{base}@{lane}" if lane else base


def register(jobs: Manager, base: str, stack: Stack) -> None:
    """Add a host's task for each lane. An app factory may be called again, and then the latest stack runs the jobs."""
    for lane in (None, *jobs.settings.lanes):
        name = task_name(base, lane)
        if isinstance(task := jobs.tasks.get(name), ReplayTask):
            task.stack = stack
        else:
            jobs.register(ReplayTask(name, lane, stack))
