"""Tasks that tests share."""

import os
import signal
import time
from pathlib import Path


def echo(ctx, *, text: str = ""):
    return text


def write(ctx, *, text: str = "hello", name: str = "out.txt", seconds: float = 0):
    with ctx.output(name) as file:
        file.write(text.encode())
        ctx.sleep(seconds)


def sleep(ctx, *, seconds: float = 600):
    ctx.sleep(seconds)


def stubborn(ctx, *, seconds: float = 600):
    """It ignores its event."""
    time.sleep(seconds)


def until_file(ctx, *, path: str):
    """It runs until the test makes a file, and returns its process's id."""
    while not Path(path).exists():
        ctx.sleep(0.01)
    return os.getpid()


def fail(ctx):
    raise RuntimeError("a secret detail")


def poison(ctx):
    os.kill(os.getpid(), signal.SIGKILL)


def register(jobs):
    for function in (echo, write, sleep, stubborn, until_file, fail, poison):
        jobs.task(function, http=True)
    return jobs
