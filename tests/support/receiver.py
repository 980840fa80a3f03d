"""A loopback server that takes webhooks, and answers as a test tells it to."""

import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Received(NamedTuple):
    path: str
    headers: dict
    body: bytes

    @property
    def job(self):
        return json.loads(self.body)["data"]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = server.answers.pop(0) if len(server.answers) > 1 else server.answers[0]
        server.received.put(Received(self.path, dict(self.headers), body))
        if callable(answer):
            answer(self)
        else:
            self.wfile.write(answer if isinstance(answer, bytes) else b"HTTP/1.1 %d X\r\n\r\n" % answer)

    do_GET = do_POST


def hang(handler):
    """Answer 200, but only once the test sets `released`."""
    handler.server.released.wait()
    handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")


def drip(handler):
    handler.wfile.write(b"HTTP/1.1 200 OK\r\nX-Slow: ")
    while not handler.server.released.wait(0.02):
        handler.wfile.write(b".")


class Receiver(ThreadingHTTPServer):
    """Each answer is a status, raw bytes, or a function of the handler. The last one is repeated."""

    request_queue_size = 128

    def __init__(self, *answers, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.answers, self.received, self.released = [*(answers or [204])], queue.Queue(), threading.Event()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}/hook"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """The sender hangs up on purpose."""

    def next(self):
        return self.received.get(timeout=30)
