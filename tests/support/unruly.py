"""A stand-in for the service that speaks its wire format and misbehaves on request."""

import hashlib
import json
import random
import re
import threading
import time
from collections import defaultdict, deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CONTENT = random.Random(7).randbytes(700_000)


class Exchange(BaseHTTPRequestHandler):
    """One request. Its `kind` is "submit", "poll", "cancel", "file" or "datasets"."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):  # the client left
            super().handle()

    def serve(self):
        service = self.server
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        kind = {"POST": "submit", "DELETE": "cancel"}.get(self.command, "file" if "/file" in self.path else "poll")
        kind = "datasets" if self.path.endswith("/v1/datasets") else kind
        service.seen[kind].append(Seen(self))
        fault = service.once[kind].popleft() if service.once[kind] else service.always.get(kind)
        (fault or getattr(service, kind))(self)

    do_GET = do_POST = do_DELETE = serve

    def log_message(self, *_):
        pass

    def send(self, status, body=b"", headers=(), length=None):
        headers = dict(headers)
        if isinstance(body, dict):
            body, headers["Content-Type"] = json.dumps(body).encode(), "application/json"
        self.send_response(status)
        for name, value in {"Content-Length": len(body) if length is None else length, **headers}.items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


class Seen:
    def __init__(self, exchange):
        self.path, self.headers, self.body, self.at = exchange.path, exchange.headers, exchange.body, time.monotonic()

    @property
    def json(self):
        return json.loads(self.body)


class Unruly(ThreadingHTTPServer):
    """Well behaved until a fault, a function of the `Exchange`, is put in `once[kind]` or `always[kind]`."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Exchange)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.seen, self.once, self.always = defaultdict(list), defaultdict(deque), {}
        self.jobs = {}  # ids by idempotency key
        self.content, self.name, self.link_prefix = CONTENT, "orders.csv", ""
        self.fields = {"status": "succeeded"}  # of every job, from its first poll on
        self.poll_headers = {}
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def describe(self, job_id, **fields):
        job = {"id": job_id, "task": "orders", "progress_percent": 40, "attempt": 1, "cancel_requested": False}
        job |= {"created_at": "2026-01-01T00:00:00Z", "a_field_from_a_later_version": 1}
        if fields["status"] == "succeeded":
            sha256 = hashlib.sha256(self.content).hexdigest()
            file = {"name": self.name, "bytes": len(self.content), "rows": 1234, "sha256": sha256}
            link = f"{self.link_prefix}/v1/jobs/{job_id}/file/signed{len(self.seen['poll'])}/rows.csv"
            job |= {"progress_percent": 100, "file": file | {"expires_at": "2026-01-08T00:00:00Z"}, "result": link}
        return job | fields

    def accept(self, exchange):
        return self.jobs.setdefault(exchange.headers["Idempotency-Key"], f"job_{len(self.jobs) + 1}")

    def submit(self, exchange):
        exchange.send(202, self.describe(self.accept(exchange), status="queued"), {"Retry-After": "1"})

    def poll(self, exchange):
        exchange.send(200, self.describe(exchange.path.rpartition("/")[2], **self.fields), self.poll_headers)

    def datasets(self, exchange):
        exchange.send(200, {"datasets": [{"name": "orders", "params": []}]})

    def cancel(self, exchange):
        exchange.send(202, self.describe(exchange.path.rpartition("/")[2], status="canceled"))

    def file(self, exchange, limit=None):
        asked = re.fullmatch(r"bytes=(\d+)-", exchange.headers.get("Range", ""))
        start, size = int(asked[1]) if asked else 0, len(self.content)
        headers = {"Content-Range": f"bytes {start}-{size - 1}/{size}"} if asked else {}
        exchange.send(206 if asked else 200, self.content[start:][:limit], headers, length=size - start)


def answer(status, body=b"", **headers):
    return lambda exchange: exchange.send(status, body, {name.replace("_", "-"): headers[name] for name in headers})


def problem(status, code, title="something is wrong", **headers):
    return answer(status, {"title": title, "status": status, "code": code}, **headers)


html_502 = answer(502, b"<html><h1>502 Bad Gateway</h1></html>", Content_Type="text/html")


def drop(exchange):
    exchange.close_connection = True


def hang(exchange):
    exchange.server.closing.wait()


def accept_then(fault):
    """Make the job, and lose the answer."""
    return lambda exchange: (exchange.server.accept(exchange), fault(exchange))


def cut_after(count, then=drop):
    return lambda exchange: (exchange.server.file(exchange, count), then(exchange))


def trickle(exchange):
    exchange.send(200, length=len(CONTENT))
    while not exchange.server.closing.wait(0.02):
        exchange.wfile.write(b" ")
