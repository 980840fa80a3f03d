"""`exportjobs serve` beside clients that are idle, slow or stalled."""

import contextlib
import socket
import time

import pytest

from tests.support.processes import eventually
from tests.support.service import serve

MEGABYTES = 32  # More than the kernel will buffer for one connection.
HALF_A_HEAD = "GET /healthz HTTP/1.1\r\nHost: localhost\r\nX-Slow: "
HALF_A_BODY = "POST /v1/jobs HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100000\r\n\r\n{"
WITH_TIMEOUTS = """
from exportjobs.hosts import gunicorn_timeouts
gunicorn_timeouts.REQUEST_TIMEOUT = gunicorn_timeouts.SEND_TIMEOUT = {}
from tests.hosts.site import api
"""


@pytest.fixture
def start(tmp_path):
    """Starts the service, and returns it, a request for a large file, and a function that connects and sends."""
    with contextlib.ExitStack() as stack:

        def start(timeout, *options):
            (tmp_path / "timed.py").write_text(WITH_TIMEOUTS.format(timeout))
            service = stack.enter_context(serve(tmp_path, "--app", "timed:api", *options))
            link = service.reaches(service.submit("fill", megabytes=MEGABYTES))["result"]

            def connect(text=""):
                client = stack.enter_context(socket.create_connection(("127.0.0.1", service.port), 30))
                client.sendall(text.encode())
                return client

            return service, f"GET {link} HTTP/1.1\r\nHost: localhost\r\n\r\n", connect

        yield start


def test_probes_polls_and_submits_are_answered_beside_stalled_and_idle_clients(start):
    service, download, connect = start(600)
    for _ in range(20):
        assert connect(download).recv(12) == b"HTTP/1.1 200"
    for text in [""] * 50 + [HALF_A_HEAD, HALF_A_BODY] * 8:
        connect(text)
    began = time.monotonic()
    for _ in range(20):  # These never close their end. gunicorn alone would accept nothing for 2 s after each.
        assert connect("GET /healthz HTTP/1.0\r\n\r\n").recv(12).endswith(b" 200")
    assert time.monotonic() - began < 20
    assert service.request("GET", "/readyz").status_code == 200
    assert service.reaches(service.submit("echo"))["status"] == "succeeded"


def test_a_request_that_never_completes_is_dropped_and_so_is_a_download_that_is_not_read(start):
    service, download, connect = start(1, "--threads", "5")
    stalled, silent = connect(download), [connect(HALF_A_HEAD), connect(HALF_A_BODY)]
    assert stalled.recv(12) == b"HTTP/1.1 200"

    def dropped(client):
        try:
            client.sendall(b" ")
        except OSError:
            return True
        return False

    trickling = [connect(HALF_A_HEAD), connect(HALF_A_BODY)]
    eventually(lambda: all([*map(dropped, trickling)]), every=0.1)
    assert [client.makefile("rb").read()[:12] for client in silent] == [b"", b"HTTP/1.1 422"]
    assert len(stalled.makefile("rb").read()) < MEGABYTES << 20
    assert "Traceback" not in service.output


def test_a_reply_may_take_longer_than_the_time_for_its_request(start):
    service, _, connect = start(0.5)
    job = service.submit("sleep")
    client = connect(f"GET /v1/jobs/{job} HTTP/1.1\r\nHost: localhost\r\nPrefer: wait=2\r\n\r\n")
    replies = client.makefile("rb")
    assert replies.readline() == b"HTTP/1.1 200 OK\r\n"
    client.sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")
    assert replies.read().endswith(b'{"status":"ok"}')
