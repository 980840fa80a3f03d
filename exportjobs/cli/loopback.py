"""Keeps a service with open access from being reached by other machines."""

import ipaddress
from collections.abc import Iterable
from typing import TYPE_CHECKING

from werkzeug.exceptions import Forbidden

from exportjobs.web.replies import problem

if TYPE_CHECKING:
    from _typeshed.wsgi import StartResponse, WSGIApplication, WSGIEnvironment

_FORWARDING = frozenset(
    f"HTTP_{name}"
    for name in ("FORWARDED", "VIA", "X_FORWARDED_FOR", "X_FORWARDED_HOST", "X_FORWARDED_PROTO", "X_REAL_IP")
)


def is_loopback(address: str) -> bool:
    """Whether `HOST` or `HOST:PORT` can only mean this machine."""
    host = address[1:].partition("]")[0] if address.startswith("[") else address.partition(":")[0]
    if host.lower() in ("localhost", "127.0.0.1"):
        return True
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def local_only(app: "WSGIApplication") -> "WSGIApplication":
    """Refuse requests that come through a proxy or by DNS rebinding, since open access makes every caller an admin."""

    def guarded(environ: "WSGIEnvironment", start_response: "StartResponse") -> Iterable[bytes]:
        if is_loopback(environ.get("HTTP_HOST", "localhost")) and environ.keys().isdisjoint(_FORWARDING):
            return app(environ, start_response)
        refusal = Forbidden("open access is for this machine only; serve with API keys to use a proxy or another name")
        return problem(refusal)(environ, start_response)

    return guarded
