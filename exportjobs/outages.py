"""A circuit breaker, so that a database or a bucket that is away gets a few probes, not one from each job."""

import contextlib
import math
import threading
import time
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from exportjobs.errors import Outage
from exportjobs.forks import on_fork

PROBE_EVERY = 1  # seconds


class _Away(NamedTuple):
    message: str
    cause: BaseException | None
    next_probe: float  # by the monotonic clock; infinite while a thread is probing


_away: dict[Hashable, _Away] = {}
_lock = threading.Lock()


@contextlib.contextmanager
def breaker(key: Hashable) -> Iterator[None]:
    """Put this around connecting to whatever `key` names.

    Once the block has raised `Outage`, it is skipped and the same error is raised at once, except for one thread at a
    time, which finds out whether the outage is over.
    """
    with _lock:
        if known := _away.get(key):
            if time.monotonic() < known.next_probe:
                raise Outage(known.message) from known.cause
            _away[key] = known._replace(next_probe=math.inf)
    found = None
    try:
        yield
    except Outage as outage:
        found = _Away(str(outage), outage.__cause__, time.monotonic() + PROBE_EVERY)
        raise
    finally:
        with _lock:
            if found:
                _away[key] = found
            else:
                _away.pop(key, None)


def _forget() -> None:
    """A forked child has none of the threads that were probing, or holding the lock."""
    global _lock
    _lock = threading.Lock()
    _away.clear()


on_fork(in_child=_forget)
