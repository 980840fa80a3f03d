import time
from pathlib import Path

from exportjobs import Manager, SqlDataset, create_app, open_access

jobs = Manager()
jobs.register(SqlDataset("orders", source=f"sqlite:///{Path('orders.db').absolute()}", table="orders"))


@jobs.task(http=True)
def clock(ctx, *, after: float = 0):
    """The time at which it returns."""
    ctx.sleep(after)
    return time.time()


@jobs.task(http=True)
def rerun(ctx):
    """The time at which its second attempt starts."""
    if ctx.attempt == 1:
        ctx.sleep(3600)
    return time.time()


app = create_app(jobs, auth=open_access)
