"""Which job a free worker takes next."""

from collections.abc import Collection

from exportjobs.job import Event, State
from exportjobs.store import Batch, Record
from exportjobs.store.batch import Share
from exportjobs.store.record import decode, in_order
from exportjobs.worker.arrivals import Arrivals


class Claims:
    def __init__(self, tasks: Collection[str], threads: int) -> None:
        self._tasks, self._threads = tasks, threads
        self.arrivals = Arrivals()
        self._read_in: Batch | None = None  # one read serves all the claims of a batch
        self._waiting: dict[str | None, list[Record]] = {}  # by owner, with the oldest last

    def next(self, batch: Batch, worker: str) -> Record | None:
        """Claim the oldest job of the owner with the least running, or else of the one served longest ago."""
        now = alone_before = max(batch.micros, batch.stamp)  # a stamp does not go back, though the clock may
        for job in batch.claims.values():
            if job.alone:
                return None
            # A job that must run alone waits unseen for those that were here before it, then holds the others back.
            alone_before = min(alone_before, job.token)
        if batch is not self._read_in:
            stored = self._read(batch, now, alone_before) if batch.stored_queued else []
            self._read_in, self._waiting = batch, {}
            for job in in_order([*batch.current(stored), *batch.jobs.values()], newest_first=True):
                is_due = job.status is State.QUEUED and job.due <= (alone_before if job.alone else now)
                if is_due and job.task in self._tasks:
                    self._waiting.setdefault(job.owner, []).append(job)

        def turn(jobs: list[Record]) -> tuple[int, int, str]:
            share = batch.share(jobs[-1].owner)
            return share.running, share.served, jobs[-1].id

        line = min(filter(None, self._waiting.values()), key=turn, default=None)
        if line is None or (line[-1].alone and batch.claims):
            return None
        best = line.pop()
        return batch.move(
            best,
            Event.CLAIM,
            worker=worker,
            token=batch.next_stamp(),
            attempt=best.attempt + 1,
            started_at=best.started_at or batch.now,
            rows_done=None,
        )

    def _read(self, batch: Batch, now: int, alone_before: int) -> list[Record]:
        if (candidates := self.arrivals.heads(batch, self._threads)) is not None:
            return candidates
        # The store does not yet show what this transaction does to these owners' turns.
        owners = batch.changed_owners() | {job.owner or "" for job in batch.claims.values()}
        candidates = []
        for owner, *share, jobs in batch.heads(list(self._tasks), now, alone_before, list(owners), self._threads):
            batch.learned["share", owner] = Share(*share)
            candidates += decode(jobs)
        return candidates
