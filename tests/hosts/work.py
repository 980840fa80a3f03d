"""The shared tasks, and a few more that show where and how often they ran."""

import os
import time
from pathlib import Path

from exportjobs import SqlDataset
from tests.support import tasks


def note(path, ctx):
    with open(path, "a") as file:
        print(ctx.attempt, os.getpid(), file=file)


def blocking(ctx, *, runs: str, seconds: float):
    note(runs, ctx)
    time.sleep(seconds)


def gated(ctx, *, runs: str, gate: str):
    """It ignores its event, and writes its attempt's number once the file `gate` + that number exists."""
    with ctx.output("out.txt") as file:
        file.write(b"attempt %d" % ctx.attempt)
        note(runs, ctx)
        while not Path(f"{gate}{ctx.attempt}").exists():
            time.sleep(0.01)


def fill(ctx, *, megabytes: int):
    with ctx.output("big.bin") as file:
        for _ in range(megabytes):
            file.write(bytes(1 << 20))


def steps(ctx, *, count: int):
    """It does one step in each process that it meets."""
    if (done := ctx.checkpoint or 0) < count:
        ctx.save_checkpoint(done + 1)
        ctx.sleep(600)
    return done


def register(jobs):
    def until_closing(ctx):
        """It ends a little after its process has begun to shut down."""
        jobs.closing.wait()
        ctx.sleep(0.02)

    for function in (until_closing, blocking, gated, fill, steps):
        jobs.task(function, http=True)
    if source := os.environ.get("SITE_SOURCE"):
        jobs.register(SqlDataset("rows", source=source, query=os.environ["SITE_QUERY"]))
    return tasks.register(jobs)
