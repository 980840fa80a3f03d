"""The frame of the small pages that a host's visitors see: a job's page, and the page for a dead link."""

from collections.abc import Iterable
from html import escape

from werkzeug.wrappers import Response

from exportjobs.web.replies import PRIVATE
from exportjobs.web.site import Site

POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none';"
    " form-action 'none'; frame-ancestors 'self'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = (*PRIVATE, ("Content-Security-Policy", POLICY), ("Referrer-Policy", "same-origin"))
_PAGE = """<!doctype html>
<html lang="{language}" dir="auto">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>{title}</title>
<link rel="icon" href="{root}/console/icon.svg">
{styles}
<main class="card plain">
<h1>{title}</h1>
{body}
</main>
"""


def respond(
    root: str, site: Site, title: str, body: str, status: int = 200, headers: Iterable[tuple[str, str]] = ()
) -> Response:
    """Answer with a page. `root` is the API's prefix, `title` is text, and `body` is HTML."""
    page = _PAGE.format(
        language=escape(site.language_tag or "en"),
        title=escape(title),
        root=escape(root),
        styles="\n".join(stylesheet(root, site, name) for name in ("page.css", "controls.css", "progress.css")),
        body=body,
    )
    return Response(page, status, [*_HEADERS, *headers], mimetype="text/html")


def stylesheet(root: str, site: Site, name: str) -> str:
    return f'<link rel="stylesheet" href="{escape(root)}/console/{name}"{nonce_attribute(site)}>'


def nonce_attribute(site: Site) -> str:
    return f' nonce="{escape(site.nonce)}"' if site.nonce else ""
