"""Pages on other origins: which may change jobs, and which may read replies (CORS)."""

from collections.abc import Collection

from werkzeug.exceptions import Forbidden
from werkzeug.wrappers import Request, Response

# Under this key in the environ, a mount may put a function that says whether the host's own CSRF check passes.
TRUSTED_BY_HOST = "exportjobs.trusted_by_host"

_EXPOSED = (
    "Accept-Ranges, Content-Disposition, Content-Range, Date, ETag, Location, Operation-Location, Preference-Applied,"
    " Repr-Digest, Retry-After"
)


def refuse_cross_site(request: Request, trusted: Collection[str]) -> None:
    """Guard against CSRF. A body of any type is read as JSON, so a form on another site could otherwise submit one."""
    environ = request.environ
    origin = environ.get("HTTP_ORIGIN")
    if site := environ.get("HTTP_SEC_FETCH_SITE"):  # Browsers say here where a request came from.
        foreign = site.lower() not in ("same-origin", "none")
    else:
        foreign = bool(origin and origin.partition("://")[2].lower() != request.host.lower())
    if foreign and origin not in trusted and not environ.get(TRUSTED_BY_HOST, bool)():
        raise Forbidden("a page on another site may not change jobs, unless its origin is in trusted_origins")


def is_preflight(request: Request) -> bool:
    return request.method == "OPTIONS" and "HTTP_ACCESS_CONTROL_REQUEST_METHOD" in request.environ


def preflight() -> Response:
    """Return an empty reply, to which `cors_headers` or the host's own middleware adds any permissions."""
    return Response(status=204)


def cors_headers(request: Request, trusted: Collection[str]) -> list[tuple[str, str]]:
    headers = [("Vary", "Origin")]
    if (origin := request.environ.get("HTTP_ORIGIN", "")) not in trusted:
        return headers
    headers += [("Access-Control-Allow-Origin", origin), ("Access-Control-Allow-Credentials", "true")]
    if not is_preflight(request):
        return [*headers, ("Access-Control-Expose-Headers", _EXPOSED)]
    return [
        *headers,
        ("Access-Control-Allow-Methods", "GET, HEAD, POST, DELETE"),
        # Any header is allowed, since a host's login may need its own.
        ("Access-Control-Allow-Headers", request.headers.get("Access-Control-Request-Headers", "")),
        ("Access-Control-Max-Age", "600"),
    ]
