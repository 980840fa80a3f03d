import os
import time

from exportjobs import Manager, api_keys, create_app, open_access

jobs = Manager(store=os.environ["BENCH_STORE"], workers=4, queue_size=1_000_000, owner_limit=1_000_000)


@jobs.task(http=True)
def noop(ctx):
    return time.time()


@jobs.task(http=True)
def hold(ctx):
    ctx.sleep(3600)


app = create_app(jobs, auth=api_keys(jobs) if os.environ.get("BENCH_KEYS") else open_access)
