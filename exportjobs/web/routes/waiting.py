"""Long polls and event streams. A waiter holds a request thread and no database connection."""

import contextlib
import re
import time
from collections import deque
from collections.abc import Generator, Iterator

import msgspec
from werkzeug.exceptions import Unauthorized
from werkzeug.wrappers import Response

from exportjobs import hosts
from exportjobs.errors import ExportJobsError
from exportjobs.store import Record
from exportjobs.web.auth import ApiKeys, identify
from exportjobs.web.call import Call
from exportjobs.web.replies import PRIVATE
from exportjobs.web.slots import wait_slot

MAX_WAIT = 30
HEARTBEAT = 5  # seconds; only a write shows that a client has gone

_WAIT = re.compile(r'(?:^|,)\s*wait\s*=\s*"?([0-9]+(?:\.[0-9]+)?)', re.IGNORECASE)
_FINAL_EVENT = "end"


def _states(call: Call, job_id: str, patience: float) -> Generator[Record, None, None]:
    """Yield the job now and after each possible change, until it ends, the service stops or `patience` seconds pass."""
    jobs, deadline = call.jobs, time.monotonic() + min(patience, hosts.current().longest_wait)
    with jobs.waiters.watch(job_id) as changed:
        while True:
            job = jobs.record(job_id)
            # Revoking a key ends its waits. A host's login can be checked only while its own request is being handled.
            if isinstance(call.auth, ApiKeys):
                identify(call.auth, call.request)
            yield job
            left = deadline - time.monotonic()
            if job.finished or jobs.closing.is_set() or left <= 0:
                return
            changed.wait(min(left, HEARTBEAT / 2))
            changed.clear()


def long_poll(call: Call, job_id: str) -> tuple[Record, float] | None:
    """Wait as `Prefer: wait=N` asks, and return the job and the seconds granted. None means that it did not wait."""
    if preference := _WAIT.search(call.request.environ.get("HTTP_PREFER", "")):
        seconds = min(float(preference[1]), MAX_WAIT, hosts.current().longest_wait)
        with wait_slot(call) as granted:
            if granted:
                return deque(_states(call, job_id, seconds), maxlen=1)[0], seconds
    return None


def stream_events(call: Call, job_id: str) -> Response:
    """Follow a job as server-sent events: its state now, then each change, until it ends."""
    job = call.job(job_id, admin_too=True)
    if job.finished and call.request.headers.get("Last-Event-ID") == _FINAL_EVENT:
        return Response(status=204, headers=PRIVATE)  # This stops an EventSource from reconnecting.
    headers = [*PRIVATE, ("X-Accel-Buffering", "no")]
    return Response(_events(call, job_id), headers=headers, content_type="text/event-stream")


def _events(call: Call, job_id: str) -> Iterator[bytes]:
    shown, sent_at = None, 0.0
    with wait_slot(call) as granted, contextlib.suppress(ExportJobsError, Unauthorized):
        for job in _states(call, job_id, float("inf") if granted else 0):
            if (snapshot := job.snapshot(call.caller.admin)) != shown:
                fields = f"id: {_FINAL_EVENT}" if job.finished else "retry: 1000"
                yield b"%s\ndata: %s\n\n" % (fields.encode(), msgspec.json.encode(call.shown(snapshot)))
            elif time.monotonic() - sent_at >= HEARTBEAT:
                yield b": still here\n\n"
            else:
                continue
            shown, sent_at = snapshot, time.monotonic()
