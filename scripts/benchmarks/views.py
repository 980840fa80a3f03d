"""What it costs to run a Django view in the background, and how fast an admin list is exported."""

import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import psutil
import psycopg

from scripts.benchmarks.exporter import Exporter
from tests.support.service import GUNICORN, Service, environment

APP = "scripts.benchmarks.apps.views"
SELECT_ALL = {"action": "export_csv", "index": 0, "select_across": 1, "_selected_action": 0}
FILL = """
INSERT INTO auth_customer SELECT n, 'Customer ' || n FROM generate_series(1, {rows} / 20) n;
INSERT INTO auth_order (customer_id, placed_at, status, quantity, total, note)
SELECT 1 + n::bigint * 7919 % ({rows} / 20), timestamptz '2026-01-01 00:00Z' + n * interval '61 s',
    (ARRAY['open', 'paid', 'sent'])[1 + n % 3], 1 + n % 9, n % 99991 / 100.0, left(md5(n::text), 1 + n % 32)
FROM generate_series(1, {rows}) n;
"""


def background(bench):
    rows, _ = _load(bench)
    bench.title(f"A Django view in the background: {rows:,} rows from PostgreSQL")
    with _serving(bench) as site:
        added = []
        for _ in range(10 * bench.runs):
            plain, _ = _timed(site, "GET", "/plain/empty")
            ours, reply = _timed(site, "GET", "/empty")
            Exporter(site).wait(reply.headers["Location"])
            added.append(ours - plain)
        bench.bound("First reply, over an empty view's", 1000 * statistics.median(added), "ms", 20)
        ours, plain = bench.medians(
            partial(_job_seconds, site, rows, "GET", "/orders"), partial(_view_seconds, site, rows, "/plain/orders")
        )
        bench.compare("The file", ours, "the view itself", plain, round(1 / 1.1, 2))
    with _serving(bench) as site:
        megabytes = 50 if bench.smoke else 1024
        job = Exporter(site).wait(site.request("GET", f"/stream/{megabytes}").headers["Location"])
        assert job["file"]["bytes"] == megabytes << 20
        [worker] = psutil.Process(site.pid).children()
        peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{worker.pid}/status").read_text())[1])
        bench.bound(f"Peak memory, streaming {megabytes:,} MB", peak / 1024, "MB", 150)


def admin(bench):
    rows, _ = _load(bench)
    bench.title(f"A Django admin list to csv: {rows:,} rows from PostgreSQL")
    with _serving(bench) as site:
        for label, column, target in [("With a foreign key", "customer", 6), ("With a method column", "summary", 2)]:
            page = f"/{column}/auth/order/"
            _job_seconds(site, 1, "POST", f"{page}?id=1", data=SELECT_ALL)  # Both sides load their libraries untimed.
            _view_seconds(site, 1, f"{page}export/?id=1")
            ours, theirs = bench.medians(
                partial(_job_seconds, site, rows, "POST", page, data=SELECT_ALL),
                partial(_view_seconds, site, rows, f"{page}export/"),
            )
            bench.compare(label, ours, "django-import-export", theirs, target)


@cache
def _load(bench):
    """Fill a database, and return its number of orders and its URL."""
    rows, url = bench.rows // 2, bench.postgres.create_database()
    subprocess.run([sys.executable, "-m", APP], check=True, env=environment() | {"BENCH_DATABASE": url})
    with psycopg.connect(url, autocommit=True) as connection:
        for statement in (FILL.format(rows=rows), "VACUUM ANALYZE", "CHECKPOINT"):
            connection.execute(statement)
    return rows, url


@contextmanager
def _serving(bench):
    """The site under gunicorn, with a session that is signed in."""
    command = ["env", f"BENCH_DATABASE={_load(bench)[1]}", *GUNICORN, "--threads=8", "--bind=127.0.0.1:{port}", APP]
    with (
        tempfile.TemporaryDirectory(dir=bench.folder) as folder,
        Service(command, folder, store=f"sqlite:///{folder}/jobs.db", results=f"{folder}/results") as site,
    ):
        site.http.headers["X-CSRFToken"] = site.request("GET", "/sign-in").text
        yield site


def _timed(site, method, path, **options):
    began = time.perf_counter()
    reply = site.http.request(method, site.url + path, headers={"Accept-Encoding": "identity"}, **options)
    assert reply.ok, site.output[-3000:]
    return time.perf_counter() - began, reply


def _view_seconds(site, rows, path):
    seconds, reply = _timed(site, "GET", path)
    assert reply.content.count(b"\n") == 1 + rows
    return seconds


def _job_seconds(site, rows, method, path, **options):
    """From the request to `succeeded`."""
    began = time.perf_counter()
    job = Exporter(site).wait(_timed(site, method, path, **options)[1].headers["Location"])
    seconds = time.perf_counter() - began
    assert _timed(site, "GET", job["result"])[1].content.count(b"\n") == 1 + rows
    return seconds
