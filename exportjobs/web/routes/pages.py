"""The static files of the console and the export button, and the route that tells a page who is looking."""

import functools
import hashlib
import re
from importlib import resources
from typing import Literal

import msgspec
from werkzeug.exceptions import NotFound, Unauthorized
from werkzeug.wrappers import Response

from exportjobs.exports.formats import FORMATS
from exportjobs.web import admin_words, dead_links, job_page, translation
from exportjobs.web.auth import ApiKeys
from exportjobs.web.call import Call
from exportjobs.web.plain_page import POLICY
from exportjobs.web.replies import Reply

_IMPORT = re.compile(r'\bfrom "\./[\w-]+\.js(?=")')
_KEEP = "private, max-age=31536000, immutable"
_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_HOST_PLACEHOLDER = "configure({});"  # in button.js
_FORMATS_PLACEHOLDER = "<!-- formats -->"  # in index.html
_HEADERS = (
    ("Content-Security-Policy", POLICY),
    ("Referrer-Policy", "same-origin"),
    ("X-Content-Type-Options", "nosniff"),
)


class Me(msgspec.Struct, omit_defaults=True):
    """`login` says how callers sign in: with an API key, or by the host's own means. Open access has no owner."""

    signed_in: bool
    owner: str | None
    admin: bool
    login: Literal["key", "host"]
    name: str | None = None
    site_url: str | None = None
    login_url: str | None = None


def show_me(call: Call) -> Reply:
    """Say who is calling. A caller who is not signed in gets a 200 too, with `signed_in` false."""
    login: Literal["key", "host"] = "key" if isinstance(call.auth, ApiKeys) else "host"
    site = call.site
    try:
        return Reply(Me(True, call.caller.owner, call.caller.admin, login, site.user, site.url, site.login_url))
    except Unauthorized:
        return Reply(Me(False, None, False, login, None, site.url, site.login_url))


def page(call: Call) -> Response:
    # A relative link would break where the address is the mount prefix with no slash after it.
    text = _files()["index.html"].replace('="console/', f'="{call.link("/console/")}')
    return _static(call, text.replace(_FORMATS_PLACEHOLDER, _format_choices()), "text/html", "no-cache")


def _format_choices() -> str:
    """Return a radio button for each format, with the facts by which the form shows or hides its settings."""
    choices = []
    for name, format in sorted(FORMATS.items(), key=lambda item: item[1].menu_position):
        flags = {"checked": name == "csv", "data-compressible": format.compressible, "data-typed": format.typed}
        attributes = "".join(f" {flag}" for flag, is_set in flags.items() if is_set)
        choices.append(f'<label><input type="radio" name="format" value="{name}"{attributes}>{format.label}</label>')
    return "\n".join(choices)


def asset(call: Call, name: str) -> Response:
    """Send a script, stylesheet or icon. Imports get a version in their URLs, so browsers may cache them for good."""
    if name == "messages.pot":
        in_pages = map(translation.Message, (*job_page.MESSAGES, *dead_links.MESSAGES, *admin_words.MESSAGES))
        return _static(call, translation.template([*_messages(), *in_pages]), "text/plain", "no-cache")
    kind = _TYPES.get(name.rpartition(".")[2])
    if not kind or name not in _files():
        raise NotFound
    text = _IMPORT.sub(rf"\g<0>?v={_version()}", _files()[name])
    if _HOST_PLACEHOLDER in text:
        return _static(call, text.replace(_HOST_PLACEHOLDER, f"configure({_host(call)});"), kind, "no-cache")
    return _static(call, text, kind, _KEEP if call.request.args.get("v") == _version() else "no-cache")


def _host(call: Call) -> str:
    """What the button needs to know about the site, as JSON. It comes inside the script, to save a round trip."""
    site, has_keys = call.site, isinstance(call.auth, ApiKeys)
    host = {
        "language": site.language_tag,
        "catalog": translation.catalog(_messages(), site.translations),
        "loginUrl": call.link("/") if has_keys else site.login_url,  # The console is where a key is typed in.
        "hasKeys": has_keys,
    }
    return msgspec.json.encode(host).decode()


@functools.cache
def _messages() -> list[translation.Message]:
    return translation.messages_in(text for name, text in _files().items() if name.endswith(".js"))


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
