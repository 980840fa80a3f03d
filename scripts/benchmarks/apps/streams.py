"""`RowsDataset`s of narrow Python rows, and of an Arrow stream."""

import duckdb

from exportjobs import Manager, RowsDataset, create_app, open_access

NARROW = ["id", "name", "status"]


def narrow(ctx, *, count: int):
    return ((n, f"name {n}", "paid") for n in range(count))


def arrow(ctx, *, path: str):
    with duckdb.connect() as db:
        yield db.read_parquet(path)


jobs = Manager()
jobs.register(RowsDataset("narrow", narrow, columns=NARROW))
jobs.register(RowsDataset("arrow", arrow))
app = create_app(jobs, auth=open_access)
