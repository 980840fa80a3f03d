"""HTTP calls to one service. This decides which URLs get the token, what a reply means, and what is retried.

Functions import requests themselves, since it is slow to load and an export with no server makes no call.
"""

from __future__ import annotations

import json
import logging
import re
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlencode, urljoin, urlsplit

import msgspec

from exportjobs import errors
from exportjobs.client.errors import ServiceError
from exportjobs.client.pace import Pace, retry_after

if TYPE_CHECKING:
    import requests

T = TypeVar("T")
log = logging.getLogger("exportjobs.client")

CONNECT_TIMEOUT = 10.0
SILENCE_TIMEOUT = 60.0  # well past the longest long poll
TRIES = 7  # A call with no timeout is tried at least this often.
OUTAGE_TIMEOUT = 300.0  # If the service has ever answered, such a call is also tried for this long.

_BY_CODE = {
    kind.code: kind
    for kind in vars(errors).values()
    if isinstance(kind, type) and issubclass(kind, errors.ExportJobsError) and kind.status != 500
}


class Transient(Exception):
    """A fault that may pass, so the call is retried. `error` is raised if the client gives up."""

    def __init__(self, error: errors.ExportJobsError, retry_after: float = 0) -> None:
        self.error, self.retry_after = error, retry_after


class _Problem(msgspec.Struct):
    title: str
    code: str = "service_error"


def _encode(body: object) -> bytes:
    """JSON with decimals, dates and UUIDs as exact text. msgspec alone would turn NaN into null."""
    try:
        return json.dumps(msgspec.to_builtins(body), allow_nan=False).encode()
    except (TypeError, ValueError) as error:
        raise errors.InvalidRequest(f"the request cannot be sent as JSON: {error}") from None


def _checked_key(key: str | None) -> str:
    key = secrets.token_hex(16) if key is None else key
    if not (0 < len(key) <= 255 and all("!" <= char <= "~" for char in key)):
        raise errors.InvalidRequest("idempotency_key must be 1 to 255 visible ASCII characters")
    return key


def _shown(url: str) -> str:
    """A URL without its password, its query or a link's token."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{re.sub(r'(?<=/file)/.+(?=/)', '/...', parts.path)}"


def _new_session() -> requests.Session:
    import requests

    class Session(requests.Session):
        def rebuild_auth(self, prepared_request: requests.PreparedRequest, response: requests.Response) -> None:
            """After a redirect, `Transport._authorize` decides again. The default of requests would read ~/.netrc."""
            prepared_request.prepare_auth(self.auth)

    return Session()


class Transport:
    def __init__(self, url: str, token: str, timeout: float | None) -> None:
        import requests

        try:
            checked = requests.Request("GET", url).prepare().url or ""
        except ValueError:
            checked = ""
        if not checked.startswith(("http://", "https://")) or urlsplit(checked).query:
            raise errors.ConfigError("the URL must be like https://host/prefix or http://127.0.0.1:8000")
        if not (token.isascii() and token.isprintable()):
            raise errors.ConfigError("the token holds a line break, a byte order mark or another stray character")
        self.url = _shown(checked).rstrip("/")
        self._token = token
        self._timeout = timeout
        self._login = requests.utils.get_auth_from_url(checked)
        self._reached = False
        self._view_paths: set[str] = set()  # Outside the API, only these get the login.
        self._session = _new_session()
        self._session.auth = self._authorize
        self._session.headers["User-Agent"] = "exportjobs"

    def close(self) -> None:
        self._session.close()

    def pace(self, timeout: float | None = None) -> Pace:
        return Pace(self._timeout if timeout is None else timeout)

    def _authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers.pop("Authorization", None)
        if str(request.url).startswith(f"{self.url}/v1/") or str(request.url).partition("?")[0] in self._view_paths:
            if self._token:
                request.headers["Authorization"] = f"Bearer {self._token}"
            elif any(self._login):
                request.prepare_auth(self._login)
        return request

    def _resolve(self, link: str) -> str:
        """The URL of a link. Our own prefix replaces the service's, which a proxy may have hidden from it."""
        start = link.partition("?")[0].rfind("/v1/")
        return self.url + link[start:] if start >= 0 and link.startswith("/") else urljoin(self.url, link)

    def post(self, link: str, request: Mapping[str, Any], kind: type[T], key: str | None = None) -> T:
        """Every try carries one idempotency key, so that a lost answer cannot make a second job."""
        body = _encode({name: value for name, value in request.items() if value is not None})
        headers = {"Content-Type": "application/json", "Idempotency-Key": _checked_key(key)}
        return self.call("POST", link, kind, headers=headers, body=body)[0]

    def request_view(self, path: str, form: Mapping[str, Any] | None, kind: type[T], key: str | None = None) -> T:
        """Request one of the host's own views. It gets our login, and has an idempotency key as `post` does."""
        import requests

        if not re.match(r"/(?![/\\])", path):
            raise errors.InvalidRequest("a view's path must start with one slash, as in /orders.csv?status=paid")
        parts, headers = urlsplit(self.url), {"Idempotency-Key": _checked_key(key)}
        url = str(requests.Request("GET", f"{parts.scheme}://{parts.netloc}{path}").prepare().url)
        self._view_paths.add(url.partition("?")[0])
        if form is None:
            return self.call("GET", url, kind, headers=headers)[0]
        headers["Content-Type"] = "application/x-www-form-urlencoded"
        return self.call("POST", url, kind, headers=headers, body=urlencode(form, doseq=True).encode())[0]

    def call(
        self,
        method: str,
        link: str,
        kind: type[T],
        pace: Pace | None = None,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
    ) -> tuple[T, Mapping[str, str]]:
        """Send a request until it is answered, and return the decoded body and the headers."""
        pace, sent = pace or self.pace(), dict(headers or {})

        def once() -> tuple[T, Mapping[str, str]]:
            try:
                with self.open(method, link, pace, sent, body) as response:
                    content = response.content
            finally:
                sent.pop("Prefer", None)  # A retry is a short poll, in case a proxy cuts long ones.
            try:
                return msgspec.json.decode(content or b"null", type=kind), response.headers
            except (msgspec.DecodeError, UnicodeError) as error:
                fault = ServiceError(f"{_shown(response.url)} did not answer as exportjobs does: {error}")
                cut_short = "json" in response.headers.get("Content-Type", "") and not content.rstrip().endswith(b"}")
                raise (Transient(fault) if cut_short else fault) from None

        return self.persist(once, pace)

    def persist(self, action: Callable[[], T], pace: Pace) -> T:
        """Retry an action after transient faults, until the deadline or else within `TRIES` and `OUTAGE_TIMEOUT`."""
        pace.advanced()
        while True:
            try:
                return action()
            except Transient as fault:
                pace.faults, pace.last_fault = pace.faults + 1, fault.error
                may_return = self._reached and time.monotonic() - pace.advanced_at < OUTAGE_TIMEOUT
                if not (pace.bounded or may_return or pace.faults < TRIES):
                    raise fault.error from None
                pause = fault.retry_after
            log.info("%s; trying again", pace.last_fault)
            pace.back_off(pace.faults - 1, pause)

    @contextmanager
    def open(
        self, method: str, link: str, pace: Pace, headers: Mapping[str, str], body: bytes | None = None
    ) -> Iterator[requests.Response]:
        """Send the request once, and yield a successful response whose body is not yet read."""
        import requests
        import urllib3

        url, left = self._resolve(link), pace.left()
        try:
            with (
                self._session.request(
                    method,
                    url,
                    data=body,
                    headers=headers,
                    stream=True,
                    allow_redirects=method == "GET",  # requests would turn a redirected POST into a GET
                    timeout=(min(CONNECT_TIMEOUT, left), min(SILENCE_TIMEOUT, left)),
                ) as response,
                _cut_at_deadline(response, pace),
            ):
                self._reached = True
                if response.status_code >= 300:
                    raise _refusal(response)
                pace.last_fault = None
                yield response
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            pace.left()
            raise _network_fault(error, url) from None


@contextmanager
def _cut_at_deadline(response: requests.Response, pace: Pace) -> Iterator[None]:
    """Close the connection at the deadline. A socket's timeout restarts with each byte, so a slow body outlasts it."""

    def cut() -> None:
        with suppress(OSError, RuntimeError, ValueError):  # The body has just ended.
            response.raw.shutdown()

    timer = threading.Timer(min(pace.left(), threading.TIMEOUT_MAX), cut)
    if pace.bounded:
        timer.start()
    try:
        yield
    finally:
        timer.cancel()


def _refusal(response: requests.Response) -> Exception:
    status = response.status_code
    error: errors.ExportJobsError
    try:
        problem = msgspec.json.decode(response.content, type=_Problem)
    except (msgspec.DecodeError, UnicodeError):
        message = f"{_shown(response.url)} answered {status} {response.reason}"
        if response.is_redirect:
            message += f", to {_shown(urljoin(response.url, response.headers['Location']))}"
        transient = status in (408, 429) or status >= 500
        error = errors.Unavailable(message) if transient else ServiceError(message, status)
    else:
        if status == 404 and "/v1/jobs/" not in response.url:
            return ServiceError(f"there is nothing at {_shown(response.url)}; check the URL", status)
        kind = _BY_CODE.get(problem.code)
        error = kind(problem.title) if kind else ServiceError(problem.title, status, problem.code)
        transient = status in (408, 429, 502, 503, 504)
    return Transient(error, retry_after(response.headers.get("Retry-After", ""))) if transient else error


def _network_fault(error: Exception, url: str) -> Exception:
    """Return the error to raise. It quotes only the root cause, since the full message would reveal a signed link."""
    import ssl

    import requests

    cause: BaseException = error
    while deeper := cause.__cause__ or cause.__context__:
        cause = deeper
        if isinstance(cause, OSError):
            break
    reason = cause if isinstance(cause, OSError) and cause is not error else type(cause).__name__
    message = f"no answer from {_shown(getattr(getattr(error, 'request', None), 'url', url))}: {reason}"
    bad_tls = isinstance(error, requests.exceptions.SSLError) and not isinstance(cause, ssl.SSLEOFError)
    if bad_tls or isinstance(error, requests.TooManyRedirects | ValueError):
        return ServiceError(message)
    return Transient(errors.Unavailable(message))
