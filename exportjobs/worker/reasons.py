"""Why a job that is free to start has not."""

from msgspec.structs import replace

from exportjobs.job import State
from exportjobs.settings import Settings
from exportjobs.store import Record, Store, workers
from exportjobs.store.claim import running_by
from exportjobs.store.rows import kind_of


def explained(job: Record, store: Store, settings: Settings) -> Record:
    """The job, with `waiting_for` filled in if it is queued. This follows from other rows, so it is not stored."""
    if job.status is not State.QUEUED or job.waiting_for:
        return job
    return replace(job, waiting_for=_reason(job, store, settings))


def _reason(job: Record, store: Store, settings: Settings) -> str:
    def is_at_limit(column: str, name: str | None, limit: int | None) -> bool:
        if not (name and limit):
            return False
        return store.cache.get(("running", column), lambda: running_by(store, column)).get(name, 0) >= limit

    kind, live = kind_of(job.kind), store.cache.get("code", lambda: workers.live_code(store))
    if kind and not any(code.can_run(kind) for code in live):
        return "no process that can run it is up"
    if is_at_limit("lane", job.lane, settings.lanes.get(job.lane or "")):
        return f"the lane {job.lane!r} is full"
    if is_at_limit("owner", job.owner, settings.owner_workers):
        return "its owner has as many jobs running as is allowed"
    return "no worker is free yet"
