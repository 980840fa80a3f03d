"""The API as Django URL patterns."""

import functools
import re
from collections.abc import Callable
from typing import Any

from django.conf import settings
from django.core.exceptions import PermissionDenied
from django.core.handlers.wsgi import WSGIHandler
from django.core.signals import request_started
from django.db import connections, transaction
from django.http import FileResponse, HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.urls import URLPattern, re_path
from django.utils.http import is_same_domain
from django.utils.module_loading import import_string
from django.views.decorators.csrf import csrf_exempt
from werkzeug.exceptions import Forbidden
from werkzeug.wrappers import Response
from werkzeug.wsgi import FileWrapper

from exportjobs.contrib.django.admin.page import OWNER_PREFIX, job_page, owner_of
from exportjobs.contrib.django.jobs import in_tenant_schema, with_caller
from exportjobs.contrib.django.site import site_of
from exportjobs.contrib.mount import SECTIONS, HostSite, Mount, OwnerFunction, asker
from exportjobs.manager import Manager
from exportjobs.web import Caller
from exportjobs.web.origins import TRUSTED_BY_HOST

_ADMIN = "console/admin"
_FILE = "(?P<path>v1/jobs/[^/]+/file(?:/.+)?)"


class _Urls(list[Any]):
    """To `path` it is what `include` returns, and to `include` it is a module, so either spelling works."""

    def __init__(self, patterns: list[URLPattern], name: str) -> None:
        super().__init__([patterns, name, name])
        self.urlpatterns, self.app_name = patterns, name


def urls(jobs: Manager, *, owner: OwnerFunction, name: str = "exportjobs", site: HostSite = site_of) -> Any:
    """For `path("exports/", include(urls(jobs, owner=...)))`.

    `owner` takes Django's request and returns the owner, a `Caller`, or None for a 401.
    """
    mount = Mount(jobs, functools.partial(_identify, asker(owner)), site)

    def start_workers(sender: type, **_: object) -> None:
        if issubclass(sender, WSGIHandler):  # which the test client's handler is not
            mount.app.start()

    request_started.connect(start_workers, weak=False)
    # The jobs of `export_action` have owners of their own, so they are served by a second API that starts no jobs.
    staff = Mount(jobs, functools.partial(_identify, owner_of), site)
    # A browser sends no cookie with a preflight, so that must pass LoginRequiredMiddleware. `_identify` keeps its rule.
    api = _view(mount, login_required=not jobs.settings.trusted_origins)
    patterns = [
        re_path(rf"^{_ADMIN}/jobs/(?P<job_id>\w+)\Z", job_page, name="admin-job"),
        re_path(rf"^{_ADMIN}/{_FILE}\Z", _view(staff, login_required=False)),
        re_path(rf"^{_ADMIN}/(?P<path>v1/jobs/[^/]+|console/.+)\Z", _view(staff)),
        re_path(r"^\Z", _view(mount), name="console"),
        re_path(rf"^{_FILE}\Z", _view(mount, login_required=False), name="file"),
        re_path(rf"^(?P<path>(?:{'|'.join(map(re.escape, SECTIONS))})(?:/.*)?)\Z", api, name="api"),
    ]
    return _Urls(patterns, name)


def _identify(ask: Callable[[HttpRequest], Any], request: HttpRequest) -> Any:
    # That middleware lets downloads by, for the sake of signed links. One with no link must still meet its rule.
    if _installed("LoginRequiredMiddleware") and not request.user.is_authenticated:
        return None
    try:
        answer = ask(request)
    except PermissionDenied:
        raise Forbidden from None
    if answer is None:
        return None
    caller = answer if isinstance(answer, Caller) else Caller(answer)
    if ask is not owner_of and (caller.owner or "").startswith(OWNER_PREFIX):
        raise Forbidden  # A user who can name their own team would get the admin exports of a member of staff.
    owner, context = with_caller(caller.owner, caller.context)
    # An admin sees every job in the store, which no tenant's own staff may.
    return caller if owner is None else Caller(owner, caller.admin and not in_tenant_schema(), context)


def _view(mount: Mount, login_required: bool = True) -> Callable[..., HttpResponseBase]:
    @csrf_exempt  # the API refuses cross-site writes itself
    def view(request: HttpRequest, path: str = "", **_: object) -> HttpResponseBase:
        environ = request.META | {"HTTP_HOST": request.get_host(), "wsgi.url_scheme": request.scheme}
        environ["wsgi.file_wrapper"] = FileWrapper
        environ[TRUSTED_BY_HOST] = _csrf_trusts(request.headers.get("Origin", ""))
        if environ.get("CONTENT_LENGTH"):  # Django replays a body that it has read, and never reads a chunked one
            environ["wsgi.input"] = request
        return _converted(mount.respond(request, environ, request.path, path), request)

    view.login_required = login_required  # type: ignore[attr-defined]
    for alias in connections:  # a long poll must not hold a transaction open
        view = transaction.non_atomic_requests(alias)(view)
    return view


def _csrf_trusts(origin: str) -> bool:
    """Whether `CSRF_TRUSTED_ORIGINS` has this origin. As in Django, `https://*.example.com` covers the subdomains."""
    scheme, _, host = origin.partition("://")
    wildcard = f"{scheme}://*"
    return any(
        trusted == origin or (trusted.startswith(wildcard) and is_same_domain(host, trusted.removeprefix(wildcard)))
        for trusted in settings.CSRF_TRUSTED_ORIGINS
    )


def _converted(ours: Response, request: HttpRequest) -> HttpResponseBase:
    response: HttpResponseBase
    if isinstance(ours.response, FileWrapper):
        response = FileResponse(ours.response.file)  # which the server can send without copying
        response.block_size = ours.response.buffer_size
    elif ours.is_streamed and request.method != "HEAD":
        response = StreamingHttpResponse(ours.response)
    else:
        response = StreamingHttpResponse() if ours.is_streamed else HttpResponse(ours.get_data())
        ours.close()
    response.status_code = ours.status_code
    for name, value in ours.headers:
        response[name] = value
    if response.streaming and _installed("GZipMiddleware"):
        response["Content-Encoding"] = "identity"  # or it would hold events back, and spoil ranges
    return response


def _installed(middleware: str) -> bool:
    return middleware in _class_names(*settings.MIDDLEWARE)


@functools.cache
def _class_names(*paths: str) -> set[str]:
    return {base.__name__ for path in paths for base in getattr(import_string(path), "__mro__", ())}
