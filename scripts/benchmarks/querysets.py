"""How fast a Django queryset and a SQLAlchemy select are exported from PostgreSQL."""

import importlib
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from scripts.benchmarks import data
from scripts.benchmarks.exporter import Exporter, peer_seconds
from tests.support.service import GUNICORN, Service

APP = "scripts.benchmarks.apps.querysets"


def querysets(bench):
    rows, db = data.load(bench, "orders"), bench.sources["PostgreSQL"]
    db.execute(
        "CREATE TABLE django_orders AS TABLE orders",
        "ALTER TABLE django_orders ALTER placed_at TYPE timestamptz USING placed_at AT TIME ZONE 'UTC'",
        "VACUUM ANALYZE django_orders",
        "CHECKPOINT",
    )
    os.environ["BENCH_DATABASE"] = db.url
    bench.title(f"A PostgreSQL queryset to csv: {rows:,} rows")
    # Django's settings belong to a process, so the peers have one of their own.
    apart = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    command = [*GUNICORN, "--threads=8", "--bind=127.0.0.1:{port}", APP]
    with (
        apart,
        tempfile.TemporaryDirectory(dir=bench.folder) as folder,
        Service(command, folder, store=f"sqlite:///{folder}/jobs.db", results=f"{folder}/results") as site,
    ):
        exporter = Exporter(site)

        def from_view():
            began = time.perf_counter()
            job = exporter.wait(site.request("GET", "/orders").headers["Location"])
            seconds = time.perf_counter() - began
            assert job["file"]["rows"] == rows, job
            site.request("DELETE", f"/v1/jobs/{job['id']}/file")
            return seconds

        def theirs(peer, count):
            return apart.submit(_peer_seconds, peer, count, bench.folder / "peer.csv").result()

        for dataset, peer in [("queryset", "with_csv"), ("sql", "with_import_export")]:
            exporter.seconds(dataset, 10, rows=10)  # Both sides load their libraries untimed.
            theirs(peer, 10)
        exporter.seconds("select", 10, rows=10)
        ours, select, sql, view, loop = bench.medians(
            *(partial(exporter.seconds, dataset, rows) for dataset in ("queryset", "select", "sql")),
            from_view,
            partial(theirs, "with_csv", rows),
        )
        bench.compare("QuerySetDataset", ours, "values_list and csv", loop, 5)
        bench.compare("QuerySetDataset", ours, "SqlDataset", sql, round(1 / 1.2, 2))
        bench.compare("export(), under ATOMIC_REQUESTS", view, "SqlDataset", sql, round(1 / 1.3, 2))
        bench.compare("SelectDataset", select, "SqlDataset", sql, round(1 / 1.3, 2))
        few = rows // 10  # django-import-export holds all of its rows in memory.
        ours, library = bench.medians(
            partial(exporter.seconds, "queryset", few, rows=few), partial(theirs, "with_import_export", few)
        )
        bench.compare(f"QuerySetDataset, {few:,} rows", ours, "django-import-export", library)


def _peer_seconds(peer, rows, path):
    return peer_seconds(getattr(importlib.import_module(APP), peer), None, rows, path, rows)
