"""How fast a Django queryset is exported from PostgreSQL."""

import importlib
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from scripts.benchmarks import data
from scripts.benchmarks.exporter import peer_seconds, serving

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
    with apart, serving(bench, app=f"{APP}:app") as exporter:

        def theirs(peer, count):
            return apart.submit(_peer_seconds, peer, count, bench.folder / "peer.csv").result()

        for dataset, peer in [("queryset", "with_csv"), ("sql", "with_import_export")]:
            exporter.seconds(dataset, 10, rows=10)  # Both sides load their libraries untimed.
            theirs(peer, 10)
        ours, sql, loop = bench.medians(
            *(partial(exporter.seconds, dataset, rows) for dataset in ("queryset", "sql")),
            partial(theirs, "with_csv", rows),
        )
        bench.compare("QuerySetDataset", ours, "values_list and csv", loop, 5)
        bench.compare("QuerySetDataset", ours, "SqlDataset", sql, round(1 / 1.2, 2))
        few = rows // 10  # django-import-export holds all of its rows in memory.
        ours, library = bench.medians(
            partial(exporter.seconds, "queryset", few, rows=few), partial(theirs, "with_import_export", few)
        )
        bench.compare(f"QuerySetDataset, {few:,} rows", ours, "django-import-export", library)


def _peer_seconds(peer, rows, path):
    return peer_seconds(getattr(importlib.import_module(APP), peer), None, rows, path, rows)
