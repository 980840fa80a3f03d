"""The static files of the console and the export button, and the route that tells a page who is looking."""

import functools
import hashlib
import re
from importlib import resources
from typing import Literal

import msgspec
from werkzeug.exceptions import NotFound, Unauthorized
from werkzeug.wrappers import Response

from exportjobs.web.auth import ApiKeys
from exportjobs.web.call import Call
from exportjobs.web.replies import Reply

_IMPORT = re.compile(r'\bfrom "\./[\w-]+\.js(?=")')
_KEEP = "private, max-age=31536000, immutable"
_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none';"
    " form-action 'none'; frame-ancestors 'self'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = (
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
    # A relative link would break where the address is the mount prefix with no slash after it.
    text = _files()["index.html"].replace('="console/', f'="{call.link("/console/")}')
    return _static(call, text, "text/html", "no-cache")


def asset(call: Call, name: str) -> Response:
    """A script's imports name this version of the files, so a browser keeps them and asks again only for the first."""
    kind = _TYPES.get(name.rpartition(".")[2])
    if not kind or name not in _files():
        raise NotFound
    text = _IMPORT.sub(rf"\g<0>?v={_version()}", _files()[name])
    return _static(call, text, kind, _KEEP if call.request.args.get("v") == _version() else "no-cache")


@functools.cache
def _files() -> dict[str, str]:
    folder = resources.files("exportjobs.web") / "console"
    return {file.name: file.read_text("utf-8") for file in folder.iterdir() if file.name.endswith((".html", *_TYPES))}


@functools.cache
def _version() -> str:
    return hashlib.sha256(msgspec.json.encode(_files(), order="sorted")).hexdigest()[:16]


def _static(call: Call, text: str, kind: str, caching: str) -> Response:
    response = Response(text, headers=[*_HEADERS, ("Cache-Control", caching)], mimetype=kind)
    response.add_etag()
    return response.make_conditional(call.request)
