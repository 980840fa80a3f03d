"""Storing a Django request, and sending it through the project's WSGI application again."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import unquote

from django.conf import settings
from django.core.exceptions import BadRequest
from django.core.handlers.wsgi import WSGIHandler, get_script_name
from django.core.servers.basehttp import get_internal_wsgi_application
from django.core.signals import request_started
from django.http import HttpRequest, RawPostDataException
from django.urls import NoReverseMatch, get_script_prefix, resolve, reverse, set_script_prefix
from werkzeug.exceptions import LengthRequired
from werkzeug.wrappers import Response

from exportjobs.contrib.django import sessions
from exportjobs.contrib.django.responses import converted
from exportjobs.errors import ConfigError
from exportjobs.manager import Manager
from exportjobs.replay.host import Host
from exportjobs.replay.request import MULTIPART, Secret, StoredRequest, check_size
from exportjobs.replay.response import Application
from exportjobs.replay.task import restore_path, second_run
from exportjobs.web.mount import as_wsgi

_SKIPS_CSRF = "skips_csrf"  # A request of Django's test client has this in its state.


class DjangoHost(Host[Any]):
    bad_request = BadRequest

    def secrets(self) -> Sequence[Secret]:
        return [settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS]

    def environ(self, request: HttpRequest) -> Mapping[str, Any]:
        return trusted_environ(request)

    def respond(self, response: Response, request: HttpRequest) -> Any:
        return converted(response, request)

    def capture(self, request: HttpRequest) -> StoredRequest:
        # Django has put the decoded path in the environ.
        environ = request.META | {name: as_wsgi(request.META.get(name, "")) for name in ("SCRIPT_NAME", "PATH_INFO")}
        stored = _with_body(request, environ)
        sessions.remember(request, stored)
        # The test client has no public way to say that it passes the CSRF check with no token.
        if (skips_csrf := getattr(request, "_dont_enforce_csrf_checks", None)) is not None:
            stored.state[_SKIPS_CSRF] = skips_csrf
        return stored

    @contextlib.contextmanager
    def application(self, stored: StoredRequest) -> Iterator[Application]:
        with sessions.copied(stored):
            if _SKIPS_CSRF in stored.state:
                yield partial(_as_test_client, stored.state[_SKIPS_CSRF])
            else:
                yield _project_application(getattr(settings, "WSGI_APPLICATION", None), *settings.MIDDLEWARE)


@dataclass(frozen=True)
class Hosts:
    """What `urls` attaches to its console's view, by which `find_mount` finds the mount."""

    site: DjangoHost
    admin: DjangoHost


def find_mount(jobs: Manager, name: str, request: HttpRequest) -> tuple[Hosts, str]:
    """The mount of that name in this request's URLs, and its path. Its prefix may share the view's first arguments."""
    arguments = list(request.resolver_match.kwargs.items()) if request.resolver_match else []
    for count in range(len(arguments) + 1):
        with contextlib.suppress(NoReverseMatch):
            root = unquote(reverse(f"{name}:console", kwargs=dict(arguments[:count])))
            hosts: Hosts = resolve("/" + root.removeprefix(get_script_prefix())).func.hosts  # type: ignore[attr-defined]
            if hosts.site.jobs is not jobs:
                raise ConfigError(f"the mount {name!r} serves another Manager; name this one's with mount=")
            return hosts, root.rstrip("/")
    raise ConfigError(f"this needs urls(jobs, owner=...) in urls.py, under the name {name!r}")


def trusted_environ(request: HttpRequest) -> dict[str, Any]:
    return request.META | {"HTTP_HOST": request.get_host(), "wsgi.url_scheme": request.scheme}


def _with_body(request: HttpRequest, environ: Mapping[str, Any]) -> StoredRequest:
    length = str(environ.get("CONTENT_LENGTH") or "")
    if not length and "Transfer-Encoding" in request.headers:  # Django would take it for an empty body.
        raise LengthRequired("this request needs a Content-Length to run in the background")
    check_size(int(length) if length.isdecimal() else 0)
    is_multipart = environ.get("CONTENT_TYPE", "").lower().startswith(MULTIPART)
    if is_multipart and request.method == "POST":  # The CSRF check has parsed it, and Django keeps no copy.
        fields = [(name, value) for name, values in request.POST.lists() for value in values]
        return StoredRequest.of_multipart(environ, fields, bool(request.FILES))
    try:
        return StoredRequest.of(environ, request.body)
    except RawPostDataException:
        cure = "put background around the whole view, or read request.body first"
        raise ConfigError(f"the request's body was parsed before it could be stored; {cure}") from None


@functools.lru_cache(maxsize=1)
def _project_application(*_settings: object) -> Application:
    """`WSGI_APPLICATION`, or with none, a handler of our own. The arguments are only the key of the cache."""
    return get_internal_wsgi_application()


def _as_test_client(skips_csrf: bool, environ: dict[str, Any], start_response: Callable[..., Any]) -> Iterable[bytes]:
    """The test client's handler leaves a test's connection and its transaction open."""
    from django.test.client import ClientHandler

    response: Any = ClientHandler(enforce_csrf_checks=not skips_csrf)(environ)
    start_response(f"{response.status_code} {response.reason_phrase}", list(response.items()))
    body: Iterable[bytes] = iter(response)
    return body


def _on_request(sender: type, environ: dict[str, Any] | None = None, **_: object) -> None:
    if environ and second_run(environ):
        restore_path(environ)
        if issubclass(sender, WSGIHandler):  # It has already set the prefix for `reverse`, from the path that was sent.
            set_script_prefix(get_script_name(environ))


request_started.connect(_on_request)
