"""How fast rows that come from Python are exported: narrow tuples, and an Arrow stream."""

import csv
from functools import partial

from scripts.benchmarks import data
from scripts.benchmarks.apps.streams import NARROW, narrow
from scripts.benchmarks.exporter import peer_seconds, serving, serving_orders


def streams(bench):
    rows, db, path = data.load(bench, "orders"), bench.sources["PostgreSQL"], bench.folder / "orders.parquet"
    bench.title(f"Narrow Python rows, and DuckDB's Arrow stream of a Parquet file: {rows:,} rows")
    with serving(bench, app="scripts.benchmarks.apps.streams:app") as exporter, serving_orders(bench, db) as sql:
        job = sql.wait(sql.submit("orders", format="parquet"))
        path.write_bytes(sql.service.request("GET", job["result"]).content)
        exporter.seconds("arrow", 10, rows=10, params={"path": str(path)})
        ours, theirs = bench.medians(
            partial(exporter.seconds, "narrow", rows, params={"count": rows}),
            partial(peer_seconds, _with_csv, None, rows, bench.folder / "peer.csv", rows),
        )
        bench.compare("Three Python values to csv", ours, "csv", theirs, 1)
        for format in ("csv", "parquet"):
            ours, theirs = bench.medians(
                partial(exporter.seconds, "arrow", rows, format=format, params={"path": str(path)}),
                partial(sql.seconds, "orders", rows, format=format),
            )
            bench.compare(f"An Arrow stream to {format}", ours, "SqlDataset", theirs, 1)


def _with_csv(_, count, path):
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(NARROW)
        writer.writerows(narrow(None, count=count))
