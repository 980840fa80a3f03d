"""Detects that polars cannot work in this process: a fork copies its thread pools, but not their threads."""

import contextlib
import os
import sys
import threading
import time
from pathlib import Path

from exportjobs.errors import JobError

_PROBE_SECONDS = 2  # The probe takes about 10 ms.

_probes: dict[int, tuple[threading.Thread, float]] = {}  # By process id, since uWSGI forks without running fork hooks.


def require_working_polars() -> None:
    """Raise `JobError` if a query would hang for ever, where no cancel could reach it."""
    if "polars" not in sys.modules:
        return
    if os.getpid() not in _probes:
        probe = threading.Thread(target=_use_every_pool, name="exportjobs-polars-probe", daemon=True)
        try:
            probe.start()
        except RuntimeError:  # Some versions of Python start no thread while a job drains at exit.
            return
        _probes[os.getpid()] = probe, time.monotonic() + _PROBE_SECONDS
    probe, deadline = _probes[os.getpid()]
    probe.join(max(deadline - time.monotonic(), 0))
    if probe.is_alive() and not _pool_has_threads():
        raise JobError(
            "this process was forked after its parent had used polars, and polars cannot run in such a process;"
            " start the server without --preload (uWSGI: with --lazy-apps), or run jobs in `exportjobs worker`",
            code="forked_polars",
        )


def _use_every_pool() -> None:
    import polars as pl

    pl.read_csv(b"a\n1\n").lazy().select(pl.col("a") + 1).collect(engine="streaming").write_csv()


def _pool_has_threads() -> bool:
    """On Linux, this tells a pool that is only busy from one that has lost its threads."""
    for name in Path("/proc/self/task").glob("*/comm"):
        with contextlib.suppress(OSError):  # The thread has ended.
            if name.read_bytes() == b"polars-0\n":
                return True
    return False
