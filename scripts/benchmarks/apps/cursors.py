"""A `RowsDataset` whose rows come from the cursor that the peers read."""

from exportjobs import Manager, RowsDataset, create_app, open_access
from scripts.benchmarks.peers import streamed

COLUMNS = "id placed_at customer email country status quantity total weight_kg gift note"


def orders(ctx, *, url: str, query: str):
    with streamed(url, query) as (_, rows):
        yield from rows


jobs = Manager()
jobs.register(RowsDataset("cursor", rows=orders, columns=COLUMNS.split()))
app = create_app(jobs, auth=open_access)
