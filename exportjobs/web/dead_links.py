"""Why a link to a file does not work: an error for programs, and a short page for a person who has clicked it."""

from html import escape
from urllib.parse import quote, urlencode

from werkzeug.exceptions import Forbidden
from werkzeug.wrappers import Response

from exportjobs.web import plain_page
from exportjobs.web.call import Call
from exportjobs.web.replies import Reply


class LinkExpired(Forbidden):
    """The link's signature is valid, but its time has passed."""


_EXPIRED = ("This link has expired", "If the file is yours, sign in and open the link again. Or ask for a new link.")
_GONE = ("This file is no longer available", "It may have expired or been erased. Run the export again for a new one.")
_BY_STATUS = {
    401: ("You are not signed in", "Sign in and open the link again. If you copied it, check that you have all of it."),
    403: ("This link is not valid", "It is incomplete, or it has been withdrawn. Ask for a new link."),
    404: _GONE,
    409: ("This file is not ready yet", "The export is still in progress. Try again in a moment."),
    410: _GONE,
}
_OTHER = ("This file cannot be downloaded now", "The service has a problem. Try again in a few minutes.")
_SIGN_IN = "Sign in"

MESSAGES = (_SIGN_IN, *(text for pair in (_EXPIRED, _OTHER, *_BY_STATUS.values()) for text in pair))


def explained(call: Call, error: Exception, problem: Reply) -> Reply | Response:
    """Replace the problem document with a page, if the request is a browser's."""
    if "text/html" not in call.request.headers.get("Accept", ""):
        return problem
    site, has_expired = call.site, isinstance(error, LinkExpired)
    gettext = site.translations.gettext
    title, advice = _EXPIRED if has_expired else _BY_STATUS.get(problem.status_code, _OTHER)
    body = f"<p>{escape(gettext(advice))}</p>"
    if site.login_url and (has_expired or problem.status_code == 401):
        way_back = urlencode({"next": call.link(quote(call.request.path))})
        login = f"{site.login_url}{'&' if '?' in site.login_url else '?'}{way_back}"
        body += f'\n<p><a href="{escape(login)}">{escape(gettext(_SIGN_IN))}</a></p>'
    kept = [header for header in problem.headers if header[0] in ("Retry-After", "WWW-Authenticate", "Content-Range")]
    return plain_page.respond(call.link(""), site, gettext(title), body, problem.status_code, kept)
