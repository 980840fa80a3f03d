"""Why a link to a file does not work: an error for programs, and a short page for a person who has clicked it."""

from werkzeug.exceptions import Forbidden
from werkzeug.wrappers import Request, Response

from exportjobs.web.replies import PRIVATE, Reply


class LinkExpired(Forbidden):
    """The link is ours, and its time has passed."""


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
_PAGE = """<!doctype html>
<html lang="en">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>{0}</title>
<body style="font: 1rem/1.5 system-ui, sans-serif; max-width: 36rem; margin: 4rem auto; padding: 0 1rem">
<h1>{0}</h1>
<p>{1}</p>
"""
_HEADERS = (
    *PRIVATE,
    ("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'"),
    ("Referrer-Policy", "no-referrer"),
)


def explained(request: Request, error: Exception, problem: Reply) -> Reply | Response:
    """Replace the problem document with a page, if the request is a browser's."""
    if "text/html" not in request.headers.get("Accept", ""):
        return problem
    words = _EXPIRED if isinstance(error, LinkExpired) else _BY_STATUS.get(problem.status_code, _OTHER)
    kept = [header for header in problem.headers if header[0] in ("Retry-After", "WWW-Authenticate", "Content-Range")]
    return Response(_PAGE.format(*words), problem.status_code, [*_HEADERS, *kept], mimetype="text/html")
