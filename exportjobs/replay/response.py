"""Saving a WSGI response as a job's file."""

import contextlib
import mimetypes
from collections.abc import Callable, Iterable
from pathlib import PurePosixPath
from typing import Any, BinaryIO
from urllib.parse import unquote

from werkzeug.datastructures import Headers
from werkzeug.http import parse_options_header

from exportjobs.errors import JobError
from exportjobs.tasks.context import Context

Application = Callable[[dict[str, Any], Callable[..., Any]], Iterable[bytes]]
# It gets the status and the headers. It raises, or says whether the body is to become the file.
Check = Callable[[int, Headers], bool]

_PAGES = ("text/html", "application/xhtml+xml")
_SENT_BY_SERVER = ("X-Accel-Redirect", "X-Sendfile", "X-LiteSpeed-Location")
_BLOCK = 1 << 20


class Recorder:
    """Takes the place of the WSGI server for one request. `name` is for a response that does not name its file."""

    def __init__(self, ctx: Context, name: str, check: Check) -> None:
        self._ctx, self._name, self._check = ctx, name, check
        self._status, self._headers = 500, Headers()
        self._has_begun = False
        self._file: BinaryIO | None = None
        self._size = self._length = 0
        self._stack = contextlib.ExitStack()

    def run(self, application: Application, environ: dict[str, Any]) -> None:
        with self._stack:
            body = application(environ, self._start_response)
            if hasattr(body, "close"):
                self._stack.callback(body.close)
            for chunk in body:
                self._write(chunk)
            if not self._has_begun:
                self._begin()
            if self._file and self._length and self._size != self._length:
                raise bad_response("the response did not have the length that it announced")

    def _start_response(self, status: str, headers: list[tuple[str, str]], exc_info: Any = None) -> Any:
        if exc_info and self._has_begun:  # as PEP 3333 asks
            raise exc_info[1]
        self._status, self._headers = int(status.split()[0]), Headers(headers)
        return self._write

    def _write(self, chunk: bytes) -> None:
        self._ctx.check()
        if chunk and not self._has_begun:
            self._begin()
        if self._file:
            if len(chunk) <= _BLOCK:
                self._file.write(chunk)
            else:  # The results may copy what they are given.
                for start in range(0, len(chunk), _BLOCK):
                    self._file.write(chunk[start : start + _BLOCK])
            self._size += len(chunk)
            if self._length:
                self._ctx.progress(100 * self._size / self._length)

    def _begin(self) -> None:
        self._has_begun = True
        if self._check(self._status, self._headers):
            name, content_type = describe(self._headers, self._name)
            self._length = self._headers.get("Content-Length", 0, int)
            self._file = self._stack.enter_context(self._ctx.output(name, content_type=content_type))


def describe(headers: Headers, fallback: str) -> tuple[str, str | None]:
    """The name and the type of the file in a 200 response. It raises if the response holds no file."""
    content_type = headers.get("Content-Type")
    mimetype = parse_options_header(content_type or "")[0].lower()
    options = parse_options_header(headers.get("Content-Disposition", ""))[1]
    if mimetype in _PAGES and not is_attachment(headers):
        raise bad_response("the site answered with a page, and not with a file")
    for header in _SENT_BY_SERVER:
        if header in headers:
            raise bad_response(f"the site left the file to its web server with {header}; the view must send the bytes")
    name = _filename(options) or fallback
    if not (options or PurePosixPath(name).suffix):
        name += mimetypes.guess_extension(mimetype) or ""
    match headers.get("Content-Encoding", "identity").lower():
        case "identity":
            return name, content_type
        case "gzip":
            return f"{name.removesuffix('.gz')}.gz", None
        case _:
            raise bad_response("the site answered with a Content-Encoding that was not asked for")


def is_attachment(headers: Headers) -> bool:
    return parse_options_header(headers.get("Content-Disposition", ""))[0].lower() == "attachment"


def bad_response(message: str) -> JobError:
    return JobError(message, code="bad_response")


def _filename(options: dict[str, str]) -> str:
    """The name as a browser reads it. Hosts also send UTF-8 as it is, or percent-encoded, in a plain `filename`."""
    name = options.get("filename", "")
    with contextlib.suppress(UnicodeError):
        name = name.encode("latin-1").decode()
    return unquote(name)
