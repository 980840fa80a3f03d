"""How fast an export is, from POST to `succeeded`, beside what people use today."""

import multiprocessing
import os
import subprocess
import sys
import tarfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from io import BytesIO
from pathlib import Path

from scripts.benchmarks import data, peers
from scripts.benchmarks.exporter import peer_seconds, serving, serving_orders
from tests.support.processes import MissingProgram

TARGETS = {
    "PostgreSQL": {"csv": 5, "jsonl": 3, "parquet": 3.5, "xlsx": 3},
    "SQLite": {"csv": 2, "jsonl": 2, "parquet": 2, "xlsx": 2.5},
    "MariaDB": {"csv": 2, "jsonl": 2, "parquet": 2, "xlsx": 2},
}
OF_DUCKDB = {"csv": 1, "jsonl": 1, "parquet": 0.75}  # the targets on PostgreSQL
ON_LONG_TEXT = {"jsonl": 1.5, "parquet": 1.5}
ROOT, VERSION_2 = Path(__file__).parents[2], "eed47e6"
OWN_TOOLS = {
    "PostgreSQL": (r"psql \copy", "csv", 1),
    "SQLite": ("sqlite3", "csv", None),
    "MariaDB": ("mariadb", "tsv", None),
}


def formats(bench):
    """A peer reads a table and this query alike, so it is timed on the table alone."""
    _beside_peers(bench, "orders", {"table": "orders", "query": "SELECT * FROM orders WHERE quantity > 0"}, patience=8)


def untuned(bench):
    for table in ("flights", "columns_200"):
        _beside_peers(bench, table, {"table": table}, patience=1.5)


def long_text(bench):
    _beside_peers(bench, "long_text", {"table": "long_text"}, patience=1.5)


def _beside_peers(bench, table, relations, patience):
    rows = data.load(bench, table)
    bench.title(f"Exports of {table}: {rows:,} rows")
    for source, db in bench.sources.items():
        with serving(bench, {way: {"source": db.url, way: text} for way, text in relations.items()}) as exporter:
            for format, (name, peer) in peers.BY_FORMAT.items():
                theirs = partial(peer_seconds, peer, db.url, path=bench.folder / f"peer.{format}")
                exporter.seconds("table", 10, format=format, rows=10)  # both sides load their libraries untimed
                theirs(f"SELECT * FROM {table} LIMIT 10", expected=10)
                *ours, their_seconds = bench.medians(
                    *(partial(exporter.seconds, way, rows, format=format) for way in relations),
                    partial(theirs, f"SELECT * FROM {table}", expected=rows),
                    patience=patience,
                )
                for way, seconds in zip(relations, ours, strict=True):
                    target = (TARGETS[source] | (ON_LONG_TEXT if table == "long_text" else {}))[format]
                    bench.compare(f"{source} {way} to {format}", seconds, name, their_seconds, target)


def tools(bench):
    rows = data.load(bench, "orders")
    bench.title(f"Beside the databases' own tools, and DuckDB: {rows:,} rows")
    # DuckDB has a SQLite of its own, which would drop the locks that this process holds on the same file.
    apart = bench.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))

    def seconds_apart(*arguments):
        return apart.submit(peer_seconds, *arguments).result()

    for source, db in bench.sources.items():
        own, extension, target = OWN_TOOLS[source]
        contests = [(own, peers.with_own_tool, "csv", extension, target)]
        contests += [
            ("DuckDB", peers.with_duckdb, format, format, share if db.kind == "postgres" else None)
            for format, share in OF_DUCKDB.items()
        ]
        with serving_orders(bench, db) as exporter:
            for name, peer, format, extension, target in contests:
                exporter.seconds("orders", 10, format=format, rows=10)
                path = bench.folder / f"peer.{extension}"
                try:
                    seconds_apart(peer, db.url, "SELECT * FROM orders LIMIT 10", path, 10)
                    theirs, ours = bench.medians(
                        partial(seconds_apart, peer, db.url, "SELECT * FROM orders", path, rows),
                        partial(exporter.seconds, "orders", rows, format=format),
                        patience=2,
                    )
                except MissingProgram as error:
                    print(f"  {source} to {format}: {name} did not run: {error}")
                else:
                    bench.compare(f"{source} to {format}", ours, name, theirs, target)
    apart.shutdown()


def zones(bench):
    rows, db = data.load(bench, "orders"), bench.sources["PostgreSQL"]
    bench.title(f"PostgreSQL to CSV in Europe/Paris, as a multiple of the time in UTC: {rows:,} rows")
    db.execute(
        "CREATE TABLE zoned AS SELECT * FROM orders",
        "ALTER TABLE zoned ALTER placed_at TYPE timestamptz",
        "VACUUM ANALYZE zoned",
        "CHECKPOINT",
    )
    datasets = {
        "timestamptz": {"source": db.url, "table": "zoned"},
        "timestamp": {"source": db.url, "table": "orders"},
        "timestamp stored in UTC": {"source": db.url, "table": "orders", "source_timezone": "UTC"},
    }
    paris = {"timezone": "Europe/Paris"}
    with serving(bench, datasets) as exporter:
        for name, plain in (("timestamptz", "timestamptz"), ("timestamp stored in UTC", "timestamp")):
            exporter.seconds(name, 10, rows=10, options=paris)
            zoned_seconds, plain_seconds = bench.medians(
                partial(exporter.seconds, name, rows, options=paris), partial(exporter.seconds, plain, rows)
            )
            bench.bound(name, zoned_seconds / plain_seconds, "x", 1.2)


def start(bench):
    """Both versions run from compiled bytecode, as an installed package does. 2.0.0 comes from git's history."""
    data.load(bench, "ten")
    bench.title("The command with no server, for 10 rows")
    archive = subprocess.run(["git", "archive", VERSION_2, "exportjobs"], cwd=ROOT, capture_output=True, check=True)
    with tarfile.open(fileobj=BytesIO(archive.stdout)) as files:
        files.extractall(bench.folder / "version-2")
    export = ["-m", "exportjobs", "export", "ten", "--source", bench.sources["SQLite"].url, "-o", "ten.csv"]

    def seconds(code, arguments):
        settings = {"PYTHONPATH": code, "PYTHONPYCACHEPREFIX": bench.folder / "bytecode", "PYTHONDONTWRITEBYTECODE": ""}
        began = time.perf_counter()
        command = [sys.executable, *arguments]
        subprocess.run(command, cwd=bench.folder, env=os.environ | settings, capture_output=True, check=True)
        return time.perf_counter() - began

    timers = [
        partial(seconds, ROOT, export),
        partial(seconds, bench.folder / "version-2", export),
        partial(seconds, ROOT, ["-c", "import click, msgspec, polars, sqlite3, os; os._exit(0)"]),
    ]
    for timer in timers:
        timer()
    ours, theirs, libraries = bench.medians(*timers)
    bench.compare("SQLite to csv", ours, "exportjobs 2.0.0", theirs, 2)
    bench.bound("Python and the libraries' imports alone", libraries, "s")


def python_rows(bench):
    rows, query = data.load(bench, "orders"), "SELECT * FROM orders"
    bench.title(f"RowsDataset over the peer's own cursor: {rows:,} rows")
    with serving(bench, app="scripts.benchmarks.apps.cursors:app") as exporter:
        for source in ("PostgreSQL", "SQLite"):
            url = bench.sources[source].url
            exporter.seconds("cursor", 10, params={"url": url, "query": f"{query} LIMIT 10"})
            ours, theirs = bench.medians(
                partial(exporter.seconds, "cursor", rows, params={"url": url, "query": query}),
                partial(peer_seconds, peers.with_csv, url, query, bench.folder / "peer.csv", rows),
                patience=5,
            )
            bench.compare(f"{source} cursor to csv", ours, "cursor and csv", theirs, 1)


def together(bench):
    rows = data.load(bench, "orders")
    bench.title(f"Two exports at once: {rows:,} rows each")
    for source, db in bench.sources.items():
        with serving_orders(bench, db) as exporter:
            both, one = bench.medians(*(partial(exporter.seconds, "orders", rows, at_once=n) for n in (2, 1)))
            bench.compare(f"{source} to csv", both, "one, then the other", 2 * one, 1)
