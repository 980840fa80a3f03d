"""The API as Django URL patterns."""

import functools
import re
from collections.abc import Callable
from typing import Any

from django.core.exceptions import PermissionDenied
from django.core.handlers.wsgi import WSGIHandler
from django.core.signals import request_started
from django.db import connections, transaction
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.middleware.csrf import CsrfViewMiddleware
from django.urls import URLPattern, re_path
from django.views.decorators.csrf import csrf_exempt
from werkzeug.exceptions import Forbidden
from werkzeug.wsgi import FileWrapper

from exportjobs.contrib.django.admin import pages
from exportjobs.contrib.django.admin.pages import OWNER_PREFIX, owner_of
from exportjobs.contrib.django.host import DjangoHost, Hosts, trusted_environ
from exportjobs.contrib.django.jobs import in_tenant_schema, with_caller
from exportjobs.contrib.django.responses import converted, is_installed
from exportjobs.contrib.django.site import site_of
from exportjobs.contrib.owners import OwnerFunction, asker
from exportjobs.manager import Manager
from exportjobs.tasks.submission import MAX_REQUEST
from exportjobs.web import Caller
from exportjobs.web.mount import SECTIONS, HostSite, Mount
from exportjobs.web.origins import TRUSTED_BY_HOST

_FILE = "(?P<path>v1/jobs/[^/]+/file(?:/.+)?)"


class _Urls(list[Any]):
    """This works both as `path(prefix, urls(...))` and as `path(prefix, include(urls(...)))`."""

    def __init__(self, patterns: list[URLPattern], name: str) -> None:
        super().__init__([patterns, name, name])
        self.urlpatterns, self.app_name = patterns, name


def urls(jobs: Manager, *, owner: OwnerFunction, name: str = "exportjobs", site: HostSite = site_of) -> Any:
    """For `path("exports/", include(urls(jobs, owner=...)))`.

    `owner` takes Django's request and returns the owner, a `Caller`, or None for a 401.
    """
    mount = Mount(jobs, functools.partial(_identify, asker(owner)), site)

    def start_workers(sender: type, **_: object) -> None:
        if issubclass(sender, WSGIHandler):  # A request from the test client starts no workers.
            mount.app.start()

    request_started.connect(start_workers, weak=False)
    # The jobs of `export_action` have owners of their own, so they are served by a second API that starts no jobs.
    staff = Mount(jobs, functools.partial(_identify, owner_of), functools.partial(pages.admin_site, site))
    admin, console = pages.AdminHost(staff, pages.TASK), _view(mount)
    console.hosts = Hosts(DjangoHost(mount, "django-view"), admin)  # type: ignore[attr-defined]
    pages.link_from_index()
    # A CORS preflight has no cookie, so it is exempt from LoginRequiredMiddleware. `_identify` still wants a login.
    api = _view(mount, login_required=not jobs.settings.trusted_origins)
    patterns = [
        re_path(rf"^{pages.ROOT}/jobs/\Z", admin.list_view, name="admin-exports"),
        re_path(rf"^{pages.ROOT}/jobs/(?P<job_id>\w+)\Z", admin.job_view, name="admin-job"),
        re_path(rf"^{pages.ROOT}/{_FILE}\Z", _view(staff, login_required=False)),
        re_path(rf"^{pages.ROOT}/(?P<path>v1/jobs/[^/]+(?:/notify)?|console/.+)\Z", _view(staff)),
        re_path(r"^\Z", console, name="console"),
        re_path(rf"^{_FILE}\Z", _view(mount, login_required=False), name="file"),
        re_path(rf"^(?P<path>(?:{'|'.join(map(re.escape, SECTIONS))})(?:/.*)?)\Z", api, name="api"),
    ]
    return _Urls(patterns, name)


def _identify(ask: Callable[[HttpRequest], Any], request: HttpRequest) -> Any:
    # Downloads are exempt from that middleware so that signed links work. A download without one still needs a login.
    if is_installed("LoginRequiredMiddleware") and not request.user.is_authenticated:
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
    if owner is None:
        return caller
    admin = caller.admin and not in_tenant_schema()  # An admin sees every job in the store, so no tenant has one.
    return Caller(owner, admin, context, caller.email or _email_of(getattr(request, "user", None)))


def _email_of(user: Any) -> str | None:
    field = user.get_email_field_name() if hasattr(user, "get_email_field_name") else "email"
    return str(getattr(user, field, None) or "") or None


def _view(mount: Mount, login_required: bool = True) -> Callable[..., HttpResponseBase]:
    @csrf_exempt  # The API refuses cross-site writes itself.
    def view(request: HttpRequest, path: str = "", **_: object) -> HttpResponseBase:
        environ = trusted_environ(request)
        environ["wsgi.file_wrapper"] = FileWrapper
        environ[TRUSTED_BY_HOST] = functools.partial(_passes_csrf_check, request)
        if environ.get("CONTENT_LENGTH"):  # Django keeps a body that it has read. It never reads a chunked one.
            environ["wsgi.input"] = request
        return converted(mount.respond(request, environ, request.path, path), request)

    view.login_required = login_required  # type: ignore[attr-defined]
    for alias in connections:  # A long poll must not hold a transaction open.
        view = transaction.non_atomic_requests(alias)(view)
    return view


def _passes_csrf_check(request: HttpRequest) -> bool:
    """Whether Django would accept this write from another site: its origin is trusted, and it has the token."""
    if int(request.META.get("CONTENT_LENGTH") or 0) > MAX_REQUEST:
        return False
    request.body  # noqa: B018  # Django keeps it from now on, so the check cannot use it up.
    return CsrfViewMiddleware(HttpResponse).process_view(request, lambda request: HttpResponse(), (), {}) is None
