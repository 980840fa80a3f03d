"""Limits long polls, event streams and previews to half of the server's threads, so that other requests get one."""

import contextlib
import threading
from collections.abc import Iterator

from exportjobs import hosts
from exportjobs.web.call import Call

# These are for the whole process, since the apps in it share one server's threads.
_waiters: set[object] = set()
_counting = threading.Lock()


def slot_count(call: Call) -> int:
    environ = call.request.environ
    return hosts.request_threads(environ) // 2 if environ.get("wsgi.multithread") else 0


@contextlib.contextmanager
def wait_slot(call: Call) -> Iterator[bool]:
    """Take a slot if one is free, and say whether this request may wait."""
    me, most = object(), slot_count(call)
    with _counting:
        if len(_waiters) < most and not call.jobs.closing.is_set():
            _waiters.add(me)
    try:
        yield me in _waiters
    finally:
        _waiters.discard(me)
