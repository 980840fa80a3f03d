"""exportjobs in a Flask app: the API as a blueprint, and slow views as jobs."""

import functools
import io
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar, Unpack, cast
from urllib.parse import unquote, urlsplit

from flask import Blueprint, Flask, current_app, request, url_for
from flask.blueprints import BlueprintSetupState
from werkzeug.exceptions import BadRequest, HTTPException
from werkzeug.wrappers import Request, Response

from exportjobs.contrib import wsgi
from exportjobs.contrib.owners import OwnerFunction, asker
from exportjobs.contrib.rows import dataset_of
from exportjobs.errors import ConfigError
from exportjobs.manager import Manager
from exportjobs.replay.host import Host
from exportjobs.replay.request import Secret, StoredRequest
from exportjobs.replay.response import Application
from exportjobs.replay.task import restore_path
from exportjobs.replay.view import Export, ExportOptions, View, name_of
from exportjobs.tasks.submission import MAX_REQUEST
from exportjobs.tasks.task import TaskOptions
from exportjobs.web.bodies import read_up_to
from exportjobs.web.mount import SECTIONS, HostSite, Mount

__all__ = ["background", "blueprint", "export"]

V = TypeVar("V", bound=Callable[..., Any])

_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")


def blueprint(
    jobs: Manager, *, owner: OwnerFunction, name: str = "exportjobs", site: HostSite | None = None
) -> Blueprint:
    """For `app.register_blueprint(blueprint(jobs, owner=...), url_prefix="/exports")`.

    `owner` takes Flask's request, or nothing, and returns the owner, a `Caller`, or None for a 401.
    `site` is a `Site` for the pages, or a function from Flask's request to one.
    """
    ask, views = asker(owner), Blueprint(name, __name__)
    mount: Mount

    @views.record_once
    def attach(state: BlueprintSetupState) -> None:
        nonlocal mount
        # An app factory may be called many times. Tasks get the latest app, and have it before any worker starts.
        others = [each for each in jobs.wrappers if not isinstance(getattr(each, "__self__", None), Flask)]
        jobs.wrappers[:] = [cast(Flask, state.app).app_context, *others]
        mount = Mount(jobs, ask, site)
        view.host = _FlaskHost(cast(Flask, state.app), mount)  # type: ignore[attr-defined]

    @views.before_app_request
    def start_workers() -> None:
        if not current_app.testing:
            mount.app.start()

    @views.url_value_preprocessor
    def before_the_hosts_hooks(*_: object) -> None:
        if csrf := current_app.extensions.get("csrf"):  # This is Flask-WTF. The API has its own check.
            csrf.exempt(views)
        _body()

    def view(**parts: str) -> Response:
        path = f"v1/jobs/{parts['job_id']}/file" if "job_id" in parts else parts.get("section", "")
        path += f"/{parts['rest']}" if "rest" in parts else ""
        environ = request.environ | {"wsgi.input": io.BytesIO(_body())}
        return mount.respond(request, environ, request.root_path + request.path, path)

    section = f"/<any({', '.join(map(repr, SECTIONS))}):section>"
    views.add_url_rule("/", "console", view)
    views.add_url_rule("/v1/jobs/<job_id>/file", "file", view, methods=("GET", "OPTIONS"))
    views.add_url_rule("/v1/jobs/<job_id>/file/<path:rest>", "file", view, methods=("GET", "OPTIONS"))
    views.add_url_rule(section, "api", view, methods=_METHODS)
    views.add_url_rule(f"{section}/<path:rest>", "api", view, methods=_METHODS)
    return views


def background(
    jobs: Manager,
    *,
    when: Callable[[Any], object] | None = None,
    mount: str = "exportjobs",
    **options: Unpack[TaskOptions],
) -> Callable[[V], V]:
    """Make a view that returns a file into a job, for each request or for those for which `when(request)` is true.

    `mount` is the name of the `blueprint(jobs, ...)` that says who the owner is, and serves the job.
    """
    View(jobs, "background", **options)  # This finds `@background` with no arguments, too.

    def decorate(function: V) -> V:
        view = View(jobs, name_of(function), **options)

        @functools.wraps(function)
        def in_background(*args: Any, **kwargs: Any) -> Any:
            if request.method == "OPTIONS" or (when and not when(request)):
                return function(*args, **kwargs)
            host, root = _find_mount(jobs, mount)
            return host.serve(request, root, view, lambda run: function(*args, **kwargs))

        return cast(V, in_background)

    return decorate


def export(
    jobs: Manager, request: Request, rows: Any, *, mount: str = "exportjobs", **options: Unpack[ExportOptions]
) -> Response:
    """Return this from a view, to export a SQLAlchemy `select` or other rows in a job."""
    host, root = _find_mount(jobs, mount)
    name = str(getattr(request, "endpoint", None) or "export").rpartition(".")[2]
    return cast(Response, host.export(request, root, Export(jobs, name, rows, dataset_of, **options)))


class _FlaskHost(Host[Request]):
    def __init__(self, app: Flask, mount: Mount) -> None:
        self._app = app
        super().__init__(mount, f"flask-view:{app.name}")
        make_context = app.request_context

        def request_context(environ: Any) -> Any:  # Flask calls this first, inside any wrappers of `wsgi_app`.
            restore_path(environ)
            return make_context(environ)

        app.request_context = request_context  # type: ignore[method-assign]

    def secrets(self) -> Sequence[Secret]:
        if not self._app.secret_key:
            raise ConfigError("background and export need the app's SECRET_KEY, with which they encrypt the request")
        return [self._app.secret_key, *(self._app.config.get("SECRET_KEY_FALLBACKS") or ())]

    def application(self, stored: StoredRequest) -> AbstractContextManager[Application]:
        return nullcontext(self._app)

    def environ(self, request: Request) -> Mapping[str, Any]:
        return request.environ

    def capture(self, request: Request) -> StoredRequest:
        return wsgi.capture(request)


def _find_mount(jobs: Manager, name: str) -> tuple[_FlaskHost, str]:
    """The mount of that name and its path. Its prefix may share arguments with the view."""
    endpoint = f"{name}.console"
    host = getattr(current_app.view_functions.get(endpoint), "host", None)
    if not (isinstance(host, _FlaskHost) and host.jobs is jobs):
        raise ConfigError(f"this needs app.register_blueprint(blueprint(jobs, owner=...)), under the name {name!r}")
    wanted = next(current_app.url_map.iter_rules(endpoint)).arguments
    arguments = {key: value for key, value in (request.view_args or {}).items() if key in wanted}
    return host, unquote(urlsplit(url_for(endpoint, **arguments)).path).rstrip("/")


def _body() -> bytes:
    """The body, to one byte past the limit. Flask keeps it, so a hook that reads `request.form` cannot use it up."""
    if request.method != "POST" or (request.content_length or 0) > MAX_REQUEST:
        return b""
    try:
        request.stream = io.BytesIO(read_up_to(request.stream, MAX_REQUEST + 1))
        return request.get_data()
    except HTTPException:
        raise
    except Exception:  # Each server raises errors of its own here.
        raise BadRequest("the body's chunks are malformed") from None
