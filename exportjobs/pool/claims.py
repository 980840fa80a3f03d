"""Which job a free worker takes next."""

from collections.abc import Collection

from exportjobs.job import Event, State
from exportjobs.store import Batch, Record
from exportjobs.store.batch import Share
from exportjobs.store.record import decode


def claim(batch: Batch, worker: str, tasks: Collection[str], threads: int) -> Record | None:
    """Take the oldest job of the owner with the least running, or else of the one served longest ago."""
    running = batch.claims.values()
    if any(job.alone for job in running):
        return None
    # A job that must run alone waits unseen for the jobs that were here before it. Then it holds the others back.
    alone_before = min([job.token for job in running], default=batch.micros)
    if batch.candidates is None:
        batch.candidates = _stored_candidates(batch, tasks, alone_before, threads) if batch.stored_queued else []

    oldest: dict[str | None, Record] = {}
    for job in (*batch.current(batch.candidates), *batch.jobs.values()):
        due = job.status is State.QUEUED and job.due <= (alone_before if job.alone else batch.micros)
        if due and job.task in tasks and job.id <= oldest.get(job.owner, job).id:
            oldest[job.owner] = job
    best = min(oldest.values(), key=lambda job: (batch.share(job.owner)[1:], job.id), default=None)
    if best is None or (best.alone and running):
        return None
    return batch.move(
        best,
        Event.CLAIM,
        worker=worker,
        token=batch.next_stamp(),
        attempt=best.attempt + 1,
        started_at=best.started_at or batch.now,
        rows_done=None,
    )


def _stored_candidates(batch: Batch, tasks: Collection[str], alone_before: int, threads: int) -> list[Record]:
    # The store does not yet show what this transaction does to these owners' turns.
    owners = batch.changed_owners() | {job.owner or "" for job in batch.claims.values()}
    candidates = []
    for owner, *share, jobs in batch.heads(list(tasks), batch.micros, alone_before, list(owners), threads):
        batch.learned["share", owner] = Share(*share)
        candidates += decode(jobs)
    return candidates
