"""The console: its static files, and the route that tells it who is looking."""

from importlib import resources
from typing import Literal

import msgspec
from werkzeug.exceptions import NotFound, Unauthorized
from werkzeug.wrappers import Response

from exportjobs.web.auth import ApiKeys
from exportjobs.web.call import Call
from exportjobs.web.replies import Reply

_FOLDER = resources.files("exportjobs.web") / "console"
_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none';"
    " form-action 'none'; frame-ancestors 'self'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = (
    ("Cache-Control", "no-cache"),
    ("Content-Security-Policy", _POLICY),
    ("Referrer-Policy", "same-origin"),
    ("X-Content-Type-Options", "nosniff"),
)


class Me(msgspec.Struct):
    """`login` says how callers sign in: with an API key, or by the host's own means. Open access has no owner."""

    signed_in: bool
    owner: str | None
    admin: bool
    login: Literal["key", "host"]


def show_me(call: Call) -> Reply:
    """Say who is calling. One who is not signed in is told so, with a 200."""
    login: Literal["key", "host"] = "key" if isinstance(call.auth, ApiKeys) else "host"
    try:
        return Reply(Me(True, call.caller.owner, call.caller.admin, login))
    except Unauthorized:
        return Reply(Me(False, None, False, login))


def page(call: Call) -> Response:
    text = (_FOLDER / "index.html").read_text("utf-8")
    # A relative link would break where the address is the mount prefix with no slash after it.
    return _static(call, text.replace('="console/', f'="{call.link("/console/")}'), "text/html")


def asset(call: Call, name: str) -> Response:
    kind = _TYPES.get(name.rpartition(".")[2])
    if not kind or name not in (file.name for file in _FOLDER.iterdir()):
        raise NotFound
    return _static(call, (_FOLDER / name).read_text("utf-8"), kind)


def _static(call: Call, text: str, kind: str) -> Response:
    response = Response(text, headers=_HEADERS, mimetype=kind)
    response.add_etag()
    return response.make_conditional(call.request)
