"""The call of `background` or `export`: it stores the first request, and lets the second one run."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from html import escape
from typing import Any, Generic, TypeVar

import msgspec
from werkzeug.exceptions import BadRequest, Forbidden, HTTPException, MethodNotAllowed
from werkzeug.wrappers import Response

from exportjobs.errors import Canceled, ConfigError, ExportJobsError
from exportjobs.replay import task
from exportjobs.replay.repeats import submit_once
from exportjobs.replay.request import Secret, StoredRequest
from exportjobs.replay.response import Application
from exportjobs.replay.task import SecondRun
from exportjobs.replay.view import Export, View
from exportjobs.tasks import django
from exportjobs.tasks.submission import Submission
from exportjobs.upkeep.audit import current_actor
from exportjobs.web import job_page, plain_page
from exportjobs.web.call import Call
from exportjobs.web.mount import Mount, as_response
from exportjobs.web.replies import PRIVATE, Reply, problem
from exportjobs.web.routes.submits import accepted, idempotency_key

R = TypeVar("R")  # the framework's request

# A proxy may add a header of its own to each click, such as a request id, so only these tell two clicks apart.
_SENT_BY_BROWSER = ("HTTP_ACCEPT_LANGUAGE", "HTTP_AUTHORIZATION", "HTTP_COOKIE", "HTTP_REFERER")


class Host(ABC, Generic[R]):
    """One mount in one framework. An adapter fills in the abstract methods, and calls `serve`."""

    # A job that is canceled, or fails with a reason of its own, ends its request with this. The host then rolls back
    # and unwinds its middleware, which `Canceled` would skip, and reports no crash.
    bad_request: Callable[[str], Exception] = BadRequest

    def __init__(self, mount: Mount, task_name: str) -> None:
        self.mount, self.jobs, self._task_name = mount, mount.app.jobs, task_name
        task.register(self.jobs, task_name, self)

    @abstractmethod
    def secrets(self) -> Sequence[Secret]:
        """See `task.Stack`."""

    @abstractmethod
    def application(self, stored: StoredRequest) -> AbstractContextManager[Application]:
        """See `task.Stack`."""

    @abstractmethod
    def environ(self, request: R) -> Mapping[str, Any]:
        """The request's WSGI environ, with the host name and the scheme that the framework trusts."""

    @abstractmethod
    def capture(self, request: R) -> StoredRequest: ...

    def respond(self, response: Response, request: R) -> Any:
        """Make our response into the framework's."""
        return response

    def page_path(self, job_id: str, call: Call, request: R) -> str:
        """The address of the job's page, from the mount's root."""
        return job_page.path(job_id, call.request.referrer, call.site.language)

    def serve(self, request: R, root: str, view: View, work: Callable[[SecondRun], Any]) -> Any:
        """Answer a first request with its job, and a second with the result of `work`. `root` is the mount's path."""
        call = self.mount.call(request, self.environ(request), root)
        if (run := task.second_run(call.request.environ)) is None:
            try:
                reply = self._submit(call, request, view)
            except ConfigError:
                raise
            except (ExportJobsError, HTTPException) as error:
                reply = _refusal(call, error)
            return self.respond(as_response(reply), request)
        if not _has_same_owner(call, run, view):
            run.error = task.access_denied()
            return self.respond(Response(status=403, headers=PRIVATE), request)
        run.reached, run.retry_on = True, view.options.retry_on
        try:
            return work(run)
        except (Canceled, ExportJobsError) as error:
            run.error = error
            raise self.bad_request("the job has ended") from None
        except Exception as error:
            run.error = error
            raise

    def export(self, request: R, root: str, view: Export) -> Any:
        def write(run: SecondRun) -> Any:
            view.write(run)
            return self.respond(Response(headers=PRIVATE), request)  # A cache must not answer the next click with this.

        return self.serve(request, root, view, write)

    def _submit(self, call: Call, request: R, view: View) -> Reply | Response:
        caller, method, is_browser = call.caller, call.request.method, _navigates(call)
        if not view.options.allows(caller.owner):
            raise Forbidden("you may not start this export")
        if method == "HEAD":
            raise MethodNotAllowed(["GET"], "this file is made by a job, which a HEAD request does not start")
        view.check()
        key, stored, secret = idempotency_key(call), self.capture(request), self.secrets()[0]
        if key is not None:  # The caller says which requests are the same.
            digest = stored.digest(secret, ())
        elif is_browser:
            digest = stored.digest(secret, _SENT_BY_BROWSER, stored.state)
        else:
            digest = stored.digest(secret, [name for name in stored.variables if name[:5] == "HTTP_"], stored.state)
        params = {"view": view.name, "digest": digest, **view.limits(method)}
        owner, context = django.with_caller(caller.owner, caller.context)
        asked = Submission(task.task_name(self._task_name, view.options.lane), params, owner, context, key=key)
        before = current_actor.set(call.actor)
        try:
            job = submit_once(self.jobs, asked, digest, stored.sealed(secret), view.options.priority, is_browser)
        finally:
            current_actor.reset(before)
        if not is_browser:
            return accepted(call, job if key else msgspec.structs.replace(job, replayed=False))
        return Response(status=303, headers=[*PRIVATE, ("Location", call.link(self.page_path(job.id, call, request)))])


def _has_same_owner(call: Call, run: SecondRun, view: View) -> bool:
    try:
        caller = call.caller
    except HTTPException:
        return False
    owner, _ = django.with_caller(run.ctx.owner, run.ctx.context)  # In a job, the owner lacks its tenant's prefix.
    return django.with_caller(caller.owner, caller.context)[0] == owner and view.options.allows(caller.owner)


def _navigates(call: Call) -> bool:
    """Whether a browser will show the reply as a page. Over plain HTTP, browsers send no `Sec-Fetch-Mode`."""
    headers = call.request.headers
    if mode := headers.get("Sec-Fetch-Mode"):
        return mode == "navigate"
    return headers.get("Accept", "").startswith("text/html")


def _refusal(call: Call, error: Exception) -> Reply | Response:
    """The API's problem document, or for a browser, its sentence on a page."""
    reply = problem(error)
    if not _navigates(call):
        return reply
    title, reason = call.site.translations.gettext(job_page.NOT_STARTED), json.loads(reply.body)["title"]
    body = f"<p>{escape(reason[:1].upper() + reason[1:])}.</p>"
    kept = [header for header in reply.headers if header[0] in ("Retry-After", "WWW-Authenticate")]
    return plain_page.respond(call.link(""), call.site, title, body, reply.status_code, kept)
