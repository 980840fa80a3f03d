"""Detects that polars cannot work in this process: a fork copies its thread pools, but not their threads."""

import contextlib
import os
import sys
import threading
from pathlib import Path

from exportjobs.errors import JobError

# The probe takes about 10 ms. It gets many short waits, not one long one, so that a frozen process is not misjudged.
_WAITS, _WAIT_SECONDS = 40, 0.05

_working: set[int] = set()  # These are process ids, since uWSGI forks without running fork hooks.
_probes: dict[int, threading.Thread] = {}


def require_working_polars() -> None:
    """Raise `JobError` if a query would hang for ever, where no cancel could reach it."""
    pid = os.getpid()
    if pid in _working or "polars" not in sys.modules:  # polars works if it is loaded after the fork.
        _working.add(pid)
        return
    import polars  # noqa: F401  # Another thread may still be loading it, which must not count as the probe's time.

    if pid not in _probes:
        probe = threading.Thread(target=_use_every_pool, name="exportjobs-polars-probe", daemon=True)
        try:
            probe.start()
        except RuntimeError:  # Some versions of Python start no thread while a job drains at exit.
            return
        _probes[pid] = probe
    for _ in range(_WAITS):
        _probes[pid].join(_WAIT_SECONDS)
    if not _probes[pid].is_alive():
        _working.add(pid)
    elif not _pool_has_threads():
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
