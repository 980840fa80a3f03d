"""The waiting jobs that this process has submitted. While they are the whole queue, a claim need not read it."""

from collections import OrderedDict
from itertools import islice

from exportjobs.job import State
from exportjobs.store import Batch, Record

_MOST_JOBS, _MOST_BYTES = 5000, 2000
_MOST_OWNERS = 32  # past this, the store's index finds the next owner sooner


class Arrivals:
    def __init__(self) -> None:
        self._by_owner: dict[str | None, OrderedDict[str, Record]] = {}
        self._count = 0
        self._stamp = -1

    def follow(self, batch: Batch) -> None:
        """Take in a committed batch."""
        if batch.stored_stamp != self._stamp:  # another process has been, and may have taken any of them
            self._by_owner, self._count = {}, 0
        self._stamp = batch.stamp
        for job in batch.jobs.values():
            if (jobs := self._by_owner.get(job.owner)) and jobs.pop(job.id, None):
                self._count -= 1
                if not jobs:
                    del self._by_owner[job.owner]
            elif job.status is State.QUEUED and not job.started_at and self._has_room(job):
                self._by_owner.setdefault(job.owner, OrderedDict())[job.id] = job
                self._count += 1

    def _has_room(self, job: Record) -> bool:
        return self._count < _MOST_JOBS and len(job.body) < _MOST_BYTES

    def heads(self, batch: Batch, most: int) -> list[Record] | None:
        """Each owner's `most` oldest jobs, or None if the store may hold others."""
        is_whole = batch.stored_stamp == self._stamp and batch.stored_queued == self._count
        if not is_whole or len(self._by_owner) > _MOST_OWNERS:
            return None
        return [job for jobs in self._by_owner.values() for job in islice(jobs.values(), most)]
