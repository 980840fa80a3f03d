"""JSON replies and problem documents."""

import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING

import msgspec
from werkzeug.exceptions import HTTPException, MethodNotAllowed
from werkzeug.http import HTTP_STATUS_CODES

from exportjobs.errors import ConfigError, ExportJobsError
from exportjobs.tasks.values import storable

if TYPE_CHECKING:
    from _typeshed.wsgi import StartResponse, WSGIEnvironment

PRIVATE = (("Cache-Control", "private, no-store"), ("X-Content-Type-Options", "nosniff"))

_STATUS_LINES = {code: f"{code} {words.upper()}" for code, words in HTTP_STATUS_CODES.items()}

log = logging.getLogger("exportjobs")


class Problem(msgspec.Struct, omit_defaults=True):
    """An error, in the form of RFC 9457."""

    title: str
    status: int
    code: str
    field: str | None = None


class Reply:
    """A JSON response, as a WSGI application. Werkzeug's `Response` would make a poll cost a tenth more."""

    __slots__ = ("body", "headers", "status_code")

    def __init__(
        self, value: object, status: int = 200, headers: Iterable[tuple[str, str]] = (), kind: str = "application/json"
    ) -> None:
        self.body, self.status_code = msgspec.json.encode(value), status
        self.headers = [("Content-Type", kind), ("Content-Length", str(len(self.body))), *PRIVATE, *headers]

    def __call__(self, environ: "WSGIEnvironment", start_response: "StartResponse") -> Iterable[bytes]:
        start_response(_STATUS_LINES[self.status_code], self.headers)
        return [] if environ["REQUEST_METHOD"] == "HEAD" else [self.body]


def problem(error: Exception) -> Reply:
    """The reply for any exception. Only messages that were written for callers reach them."""
    headers = []
    if isinstance(error, ExportJobsError) and not isinstance(error, ConfigError):
        document = Problem(storable(error), error.status, error.code, error.field and storable(error.field))
        if error.retry_after:
            headers.append(("Retry-After", str(error.retry_after)))
    elif isinstance(error, HTTPException) and error.code in _STATUS_LINES and error.code >= 400:
        own_words = error.description != type(error).description
        title = str(error.description) if own_words else error.name.lower()
        document = Problem(title, error.code, error.name.lower().replace(" ", "_"))
        if error.code == 401:
            headers.append(("WWW-Authenticate", "Bearer"))
        if isinstance(error, MethodNotAllowed) and error.valid_methods:
            headers.append(("Allow", ", ".join(sorted(error.valid_methods))))
    else:
        log.error("a request failed", exc_info=error)
        document = Problem("the service met an unexpected error; its log has it", 500, "internal_error")
    return Reply(document, document.status, headers, "application/problem+json")
