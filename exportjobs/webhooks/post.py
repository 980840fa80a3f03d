"""One POST, to an address that the guard has passed, within one deadline.

`http.client` follows no redirect and reads no proxy from the environment. It is handed a connected socket, so there is
no second look-up in which a name could change its address.
"""

import base64
import functools
import http.client
import io
import socket
import ssl
import string
import time
from typing import Any
from urllib.parse import quote, unquote_to_bytes

from exportjobs.tasks.follow_up import FollowUpError
from exportjobs.webhooks.guard import REFUSED, Endpoint, Guard

TIMEOUT = 15  # seconds for the whole exchange
_RECORD = 16 << 10  # TLS starts a socket's timeout afresh after this many bytes

_tls = functools.cache(ssl.create_default_context)


def post(target: Endpoint, headers: dict[str, str], body: bytes, guard: Guard) -> None:
    """Raise `FollowUpError` unless the receiver takes the message."""
    deadline = time.monotonic() + TIMEOUT
    try:
        found = socket.getaddrinfo(target.host, target.port, type=socket.SOCK_STREAM)
        addresses = [address for *_, (address, *_) in found if guard.permits(target.host, str(address))]
        if not addresses:
            raise FollowUpError(REFUSED, final=True)
        with _connect(target, addresses, deadline) as connected:
            reply = _exchange(_Timed(connected, deadline), target, headers, body)
    except socket.gaierror:
        raise FollowUpError("the receiver's host name was not found") from None
    except TimeoutError:
        raise FollowUpError(f"the receiver did not answer within {TIMEOUT:g} seconds") from None
    except ssl.SSLCertVerificationError:
        raise FollowUpError("the receiver's TLS certificate is not trusted, or is not for its host name") from None
    except OSError:
        raise FollowUpError("the connection to the receiver failed") from None
    except http.client.HTTPException:
        raise FollowUpError("the receiver's answer was not HTTP") from None
    if 200 <= reply.status < 300:
        return
    redirect = ", and redirects are not followed" if 300 <= reply.status < 400 else ""
    pause = reply.getheader("Retry-After", "").strip()[:9]
    raise FollowUpError(
        f"the receiver answered {reply.status}{redirect}",
        final=reply.status == http.client.GONE,
        retry_after=int(pause) if pause.isdecimal() else 0,
    )


def _connect(target: Endpoint, addresses: list[Any], deadline: float) -> socket.socket:
    try:  # Each address gets only a share of the time, so that a silent one leaves some for the others.
        plain = socket.create_connection((addresses[0], target.port), _left(deadline) / min(len(addresses), 3))
    except OSError:
        if len(addresses) == 1:
            raise
        return _connect(target, addresses[1:], deadline)
    if target.url.scheme == "http":
        return plain
    with plain:  # This closes it only if wrapping fails, since the TLS socket takes over its descriptor.
        plain.settimeout(_left(deadline))
        return _tls().wrap_socket(plain, server_hostname=target.host.removesuffix("."))


def _exchange(timed: "_Timed", target: Endpoint, headers: dict[str, str], body: bytes) -> http.client.HTTPResponse:
    """Send the request, and read the answer as far as its headers."""
    url = target.url
    if url.username is not None:
        login = base64.b64encode(unquote_to_bytes(f"{url.username}:{url.password or ''}"))
        headers = headers | {"Authorization": f"Basic {login.decode()}"}
    connection = http.client.HTTPConnection(target.host, target.port)
    connection.sock, connection.default_port = timed, 443 if url.scheme == "https" else 80
    path = quote((url.path or "/") + (url.query and f"?{url.query}"), safe=string.punctuation)
    connection.request("POST", path, body, headers | {"Connection": "close"})
    return connection.getresponse()


class _Timed(io.RawIOBase):
    """A socket whose reads and writes share a deadline. Its own timeout would start again with each byte."""

    def __init__(self, connected: socket.socket, deadline: float) -> None:
        self._socket, self._deadline = connected, deadline

    def sendall(self, data: bytes) -> None:
        for start in range(0, len(data), _RECORD):
            self._socket.settimeout(_left(self._deadline))
            self._socket.sendall(data[start : start + _RECORD])

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(_Timed(self._socket, self._deadline))

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._socket.settimeout(_left(self._deadline))
        return self._socket.recv_into(buffer)


def _left(deadline: float) -> float:
    if (seconds := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return seconds
