import time

from exportjobs import Manager

jobs = Manager(queue_size=1_000_000)


@jobs.task
def noop(ctx):
    pass


@jobs.task
def report(ctx):
    """It has new progress to report whenever it is asked."""
    while True:
        ctx.progress(rows=time.monotonic_ns())
        ctx.sleep(0.05)
