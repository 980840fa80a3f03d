"""The API as a Flask blueprint."""

import io
from typing import cast

from flask import Blueprint, Flask, current_app, request
from flask.blueprints import BlueprintSetupState
from werkzeug.exceptions import BadRequest, HTTPException
from werkzeug.wrappers import Response

from exportjobs.contrib.mount import SECTIONS, HostSite, Mount, OwnerFunction, asker
from exportjobs.manager import Manager
from exportjobs.tasks.submission import MAX_REQUEST
from exportjobs.web.bodies import read_up_to

__all__ = ["blueprint"]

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

    @views.before_app_request
    def start_workers() -> None:
        if not current_app.testing:
            mount.app.start()

    @views.url_value_preprocessor
    def before_the_hosts_hooks(*_: object) -> None:
        if csrf := current_app.extensions.get("csrf"):  # Flask-WTF's; the API refuses cross-site writes itself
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
