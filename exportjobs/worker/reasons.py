"""Why a job or a follow-up that is free to start has not."""

from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from exportjobs.job import FollowUp, State
from exportjobs.settings import Settings
from exportjobs.store import Record, Store, handlers, workers
from exportjobs.store.claim import running_by
from exportjobs.store.clock import to_micros
from exportjobs.store.rows import kind_of

_NO_PROCESS = "no process that can run it is up"
_LATE = timedelta(seconds=10)


def explained(job: Record, store: Store, settings: Settings) -> Record:
    """The job, with the reasons for its waits. They follow from other rows, so they are not stored."""
    if job.finished and job.all_follow_ups:
        return replace(job, all_follow_ups=tuple(_with_reason(each, store) for each in job.all_follow_ups))
    if job.status is not State.QUEUED or job.waiting_for:
        return job
    return replace(job, waiting_for=_reason(job, store, settings))


def _with_reason(follow_up: FollowUp, store: Store) -> FollowUp:
    now = datetime.now(UTC)
    if follow_up.next_attempt_at is None or follow_up.next_attempt_at > now - _LATE:
        return follow_up
    seen = store.cache.get("handlers", lambda: handlers.last_seen(store)).get((follow_up.kind, follow_up.name), 0)
    is_known = seen > to_micros(now) - 3 * handlers.ANNOUNCE_EVERY
    return follow_up if is_known else replace(follow_up, error=_NO_PROCESS)


def _reason(job: Record, store: Store, settings: Settings) -> str:
    def is_at_limit(column: str, name: str | None, limit: int | None) -> bool:
        if not (name and limit):
            return False
        return store.cache.get(("running", column), lambda: running_by(store, column)).get(name, 0) >= limit

    kind, live = kind_of(job.kind), store.cache.get("code", lambda: workers.live_code(store))
    if kind and not any(code.can_run(kind) for code in live):
        return _NO_PROCESS
    if is_at_limit("lane", job.lane, settings.lanes.get(job.lane or "")):
        return f"the lane {job.lane!r} is full"
    if is_at_limit("owner", job.owner, settings.owner_workers):
        return "its owner has as many jobs running as is allowed"
    return "no worker is free yet"
