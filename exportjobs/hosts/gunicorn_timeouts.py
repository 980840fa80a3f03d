"""Dropping the stalled clients of gunicorn's threaded worker, for `exportjobs serve`."""

import contextlib
import socket
import time
from typing import Any

from exportjobs.hosts.gunicorn import require_attributes

REQUEST_TIMEOUT = 20  # seconds in which a client must send its whole request
SEND_TIMEOUT = 60  # seconds for which a client may read nothing of a reply

_LINGER = 2  # seconds for which a client may keep a finished connection open


class ClientTimeouts:
    """A mixin for gunicorn's threaded worker, which would otherwise wait for a stalled client for ever."""

    def __init__(self, *args: Any) -> None:
        require_attributes(super(), "handle", "handle_request", "notify")
        super().__init__(*args)
        self._request_deadlines: dict[Any, float] = {}  # by connection

    def handle(self, connection: Any) -> Any:
        """Read one request and answer it, on a thread of the pool."""
        self._request_deadlines[connection] = time.monotonic() + REQUEST_TIMEOUT
        try:
            keep_open = super().handle(connection)  # type: ignore[misc]
        finally:
            self._request_deadlines.pop(connection, None)
        if keep_open is False:
            _linger(connection.sock)
        return keep_open

    def handle_request(self, request: Any, connection: Any) -> Any:
        """Answer a request whose headers have arrived."""
        if not any(name in ("CONTENT-LENGTH", "TRANSFER-ENCODING") for name, _ in request.headers):
            self._request_deadlines.pop(connection, None)
        connection.sock.settimeout(SEND_TIMEOUT)
        try:
            return super().handle_request(request, connection)  # type: ignore[misc]
        except TimeoutError:
            _stop_reading(connection.sock)
            return False

    def notify(self) -> None:
        """Cut off the clients whose requests are overdue. The worker's main loop calls this every second."""
        super().notify()  # type: ignore[misc]
        now = time.monotonic()
        for connection, deadline in self._request_deadlines.copy().items():
            if now > deadline:
                _stop_reading(connection.sock)


def _linger(client: socket.socket) -> None:
    """Wait for the client to close its end. gunicorn would do that in its main loop, and accept nothing meanwhile."""
    deadline = time.monotonic() + _LINGER
    with contextlib.suppress(OSError):
        client.shutdown(socket.SHUT_WR)
        client.settimeout(_LINGER)
        while client.recv(1 << 16) and time.monotonic() < deadline:
            pass
    _stop_reading(client)


def _stop_reading(client: socket.socket) -> None:
    with contextlib.suppress(OSError):  # The connection has closed already.
        client.shutdown(socket.SHUT_RD)
