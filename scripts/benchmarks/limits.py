"""What an export must stay within: its memory, and the time that it takes to stop."""

import itertools
import re
import statistics
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

from exportjobs.exports.formats import FORMATS
from scripts.benchmarks import data
from scripts.benchmarks.exporter import serving
from tests.support.databases import Database
from tests.support.processes import eventually
from tests.support.relay import Relay

MOST_MEGABYTES = 300
MOST_CANCEL_MS = 100


def memory(bench):
    """Many rows go to every format from PostgreSQL, and to CSV from the others; wide rows from all to all."""
    bench.title("Peak memory of a new process that runs one export")
    orders, tenfold = data.load(bench, "orders"), data.load(bench, "ten")
    for source, db in bench.sources.items():
        formats = FORMATS if source == "PostgreSQL" else ["csv"]
        cases = [
            (f"{orders:,} rows", {"table": "orders"}, orders, formats),
            (
                f"{orders * tenfold:,} rows",
                {"query": "SELECT orders.* FROM ten CROSS JOIN orders"},
                orders * tenfold,
                formats,
            ),
            ("500 columns", {"table": "columns_500"}, data.load(bench, "columns_500"), FORMATS),
            ("1 MB cells", {"table": "cells_1mb"}, data.load(bench, "cells_1mb"), FORMATS),
        ]
        for label, relation, rows, formats in cases:
            for format in formats:
                with serving(bench, {"rows": {"source": db.url, **relation}}) as exporter:
                    exporter.seconds("rows", rows, format=format, options={"truncate": True})
                    bench.bound(f"{source}, {label} to {format}", peak(exporter.service), "MB", MOST_MEGABYTES)


def worst_memory(bench):
    bench.title("Peak memory of one process after every source and format in turn, and with cells of 50 MB")
    rows = data.load(bench, "orders")
    with serving(
        bench, {name: {"source": db.url, "table": "orders"} for name, db in bench.sources.items()}
    ) as exporter:
        for source, format in itertools.product(bench.sources, FORMATS):
            exporter.seconds(source, rows, format=format)
        bench.bound("every source and format", peak(exporter.service), "MB", MOST_MEGABYTES)
    rows = data.load(bench, "cells_50mb")
    for (source, db), format in itertools.product(bench.sources.items(), FORMATS):
        with serving(bench, {"rows": {"source": db.url, "table": "cells_50mb"}}) as exporter:
            exporter.seconds("rows", rows, format=format, options={"truncate": True})
            bench.bound(f"{source}, 50 MB cells to {format}", peak(exporter.service), "MB", 2 * MOST_MEGABYTES)


def listing(bench):
    count = bench.rows // 1000
    bench.title(f"GET /v1/datasets with {count:,} PostgreSQL tables, the first time")
    with Database("postgres", bench.postgres, bench.folder) as db, Relay(bench.postgres.port) as relay:
        db.execute(*(f"CREATE TABLE t{number} (id integer, name text, total numeric)" for number in range(count)))
        url = db.url.replace(f":{bench.postgres.port}/", f":{relay.port}/")
        with serving(
            bench, {f"t{number}": {"source": url, "table": f"t{number}"} for number in range(count)}
        ) as exporter:
            exporter.service.request("GET", "/readyz")
            began = time.perf_counter()
            datasets = exporter.service.request("GET", "/v1/datasets").json()["datasets"]
            bench.bound("time", time.perf_counter() - began, "s", 1)
        assert [len(dataset["columns"]) for dataset in datasets] == [3] * count
        bench.bound("connections", relay.accepted, "", 3)


def peak(service):
    [worker] = psutil.Process(service.pid).children()
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{worker.pid}/status").read_text())[1]) * 1024 / 1e6


def cancel(bench):
    bench.title("From DELETE to `canceled` with no connection left, of a statement that waits for a lock")
    (bench.folder / "locked").mkdir()
    for source, other in bench.sources.items():
        with Database(other.kind, other.server, bench.folder / "locked") as db:
            db.create("locked", "id integer", [[1]])
            with serving(bench, {"locked": {"source": db.url, "table": "locked"}}) as exporter:
                exporter.seconds("locked", 1)
                samples = [_cancel_seconds(exporter, db) for _ in range(2 * bench.runs - 1)]
            bench.bound(source, 1000 * statistics.median(samples), "ms", MOST_CANCEL_MS)


def _cancel_seconds(exporter, db):
    with _locked(db):
        link = exporter.submit("locked")
        time.sleep(0.5)  # SQLite has no way to show who waits
        assert exporter.service.request("GET", link).json()["status"] == "running"
        began = time.perf_counter()
        exporter.service.request("DELETE", link)
        exporter.wait(link, "canceled")
        eventually(lambda: not _visitors(db), every=0.001)
        return time.perf_counter() - began


def _visitors(db):
    if db.kind == "postgres":
        db.execute("SELECT pg_stat_clear_snapshot()")
    return db.other_sessions()


@contextmanager
def _locked(db):
    db.execute(
        *db.pick(
            sqlite=["PRAGMA journal_mode = DELETE", "BEGIN EXCLUSIVE"],
            postgres=["BEGIN", "LOCK TABLE locked"],
            mariadb=["LOCK TABLES locked WRITE"],
        )
    )
    yield
    db.execute(db.pick(mariadb="UNLOCK TABLES", other="ROLLBACK"))
