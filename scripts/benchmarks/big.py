"""What the options for big exports gain and cost: streams, `resume_by` and `part_mb`."""

import contextlib
from functools import partial

from scripts.benchmarks import data
from scripts.benchmarks.exporter import serving
from scripts.benchmarks.limits import MOST_MEGABYTES, peak
from tests.support.relay import Relay

CAP = 15e6  # In bytes a second, for each connection.
MOST_COST = 15  # In percent.
MOST_BESIDE_PLAIN = 1.3  # times as long
PARTITIONS = 12


def streams(bench):
    rows, db = data.load(bench, "orders"), bench.sources["PostgreSQL"]
    bench.title(f"Streams, with each connection capped at {CAP / 1e6:g} MB a second: {rows:,} rows")
    with Relay(db.server.port, rate=CAP) as relay:
        table = {"source": db.url.replace(f":{db.server.port}/", f":{relay.port}/"), "table": "orders"}
        for label, options in {"a table": {}, "with resume_by": {"resume_by": "id"}}.items():
            with serving(bench, {str(count): table | options | {"streams": count} for count in (4, 1)}) as exporter:
                exporter.seconds("1", 10, rows=10)
                four, one = bench.medians(*(partial(exporter.seconds, name, rows) for name in "41"), patience=20)
            bench.compare(f"four streams, {label}", four, "one stream", one, 3)


def far_shapes(bench):
    """Each dataset has the rows of `orders`. The tenant's are half of its table."""
    rows, db = data.load(bench, "orders"), bench.sources["PostgreSQL"]
    bench.title(f"Four streams of {CAP / 1e6:g} MB a second, beside the same rows in a plain table: {rows:,} rows")
    with _other_shapes(db, rows), Relay(db.server.port, rate=CAP) as relay:
        far = {"source": db.url.replace(f":{db.server.port}/", f":{relay.port}/"), "streams": 4}
        columns = ", ".join(column.name for column in db.connection.execute("TABLE orders LIMIT 0").description)
        shapes = {
            "a plain table": {"table": "orders"},
            "a partitioned table": {"table": "parted"},
            "a query over one table": {"query": "select * from orders where quantity >= 0"},
            "a tenant's query": {"query": f"select {columns} from tenants where tenant = 'acme'"},
        }
        with serving(bench, {str(at): far | options for at, options in enumerate(shapes.values())}) as exporter:
            exporter.seconds("0", 10, rows=10)
            plain, *others = bench.medians(*(partial(exporter.seconds, str(at), rows) for at in range(len(shapes))))
    for label, seconds in zip(list(shapes)[1:], others, strict=True):
        bench.compare(label, seconds, "a plain table", plain, 1 / MOST_BESIDE_PLAIN)


@contextlib.contextmanager
def _other_shapes(db, rows):
    size = rows // PARTITIONS + 1
    db.execute(
        "CREATE TABLE parted (LIKE orders) PARTITION BY RANGE (id)",
        *(
            f"CREATE TABLE parted_{n} PARTITION OF parted FOR VALUES FROM ({n * size}) TO ({(n + 1) * size})"
            for n in range(PARTITIONS)
        ),
        "INSERT INTO parted TABLE orders",
        "CREATE TABLE tenants AS SELECT unnest(ARRAY['acme', 'other']) AS tenant, * FROM orders",
        "CREATE INDEX ON tenants (tenant)",
        "VACUUM ANALYZE parted, tenants",
        "CHECKPOINT",
    )
    yield
    db.execute("DROP TABLE parted, tenants")


def costs(bench):
    rows = data.load(bench, "orders")
    bench.title(f"What resume_by and part_mb add to the time of an export with no restart: {rows:,} rows")
    for source, db in bench.sources.items():
        table = {"source": db.url, "table": "orders"}
        with serving(bench, {"plain": table, "keyed": table | {"resume_by": "id"}}) as exporter:
            for format in ("csv", "parquet"):
                timed = partial(exporter.seconds, expected=rows, format=format)
                timed("keyed", expected=10, rows=10, part_mb=1)
                plain, *others = bench.medians(
                    partial(timed, "plain"), partial(timed, "keyed"), partial(timed, "plain", part_mb=16), patience=20
                )
                for option, seconds in zip(("resume_by", "part_mb=16"), others, strict=True):
                    bench.bound(f"{source} to {format}, {option}", 100 * (seconds / plain - 1), "%", MOST_COST)


def memory(bench):
    rows, db = 10 * data.load(bench, "orders"), bench.sources["PostgreSQL"]
    bench.title(f"Peak memory with resume_by, four streams, part_mb and changed_by: {rows:,} rows")
    options = {"source": db.url, "table": "tenfold", "resume_by": "key", "streams": 4, "changed_by": "placed_at"}
    with _tenfold(db):
        for format in ("csv", "jsonl", "parquet", "xlsx"):
            with serving(bench, {"rows": options}) as exporter:
                exporter.seconds("rows", rows, format=format, part_mb=64)
                bench.bound(f"PostgreSQL to {format}", peak(exporter.service), "MB", MOST_MEGABYTES)


@contextlib.contextmanager
def _tenfold(db):
    db.execute(
        "CREATE TABLE tenfold AS SELECT row_number() OVER () AS key, orders.* FROM generate_series(1, 10), orders",
        "ALTER TABLE tenfold ADD PRIMARY KEY (key)",
        "VACUUM ANALYZE tenfold",
    )
    yield
    db.execute("DROP TABLE tenfold")
