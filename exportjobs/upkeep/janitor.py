"""Retention: removing old jobs with their keys and files, and files that no job owns."""

import itertools
import time

from exportjobs.job import Event, State
from exportjobs.results.files import Files
from exportjobs.store import Batch, Record, Store, activity, workers
from exportjobs.store.record import DAY, SECOND

_BATCH = 100  # small, so that submits never wait long for the write lock
_SWEEP_EVERY = 3600
_UNKNOWN_TASK = "for a day, no process of the service has known this job's task"


class Janitor:
    def __init__(self, store: Store, files: Files, retention: float) -> None:
        self._store, self._files, self._retention = store, files, retention
        self._swept: float | None = None

    def tidy(self) -> bool:
        """Do a little, and say whether more is waiting."""
        self._store.write(activity.sample)
        if self.prune():
            return True
        # Not at the first call: after a long outage, the processes that know a task may be a moment behind this one.
        if self._swept is not None and self.fail_unknown():
            return True
        if self._swept is None or time.monotonic() - self._swept > min(_SWEEP_EVERY, self._retention):
            self.sweep()
            self._swept = time.monotonic()
        return False

    def prune(self) -> bool:
        cutoff = self._store.state()[0] - int(self._retention * SECOND)
        old = self._store.finished_before(cutoff, _BATCH)

        def delete(batch: Batch) -> None:
            ids = batch.database.many([job.id for job in old])
            batch.rewrite(f"DELETE FROM exportjobs_jobs WHERE id {batch.database.among}", [ids])
            batch.rewrite("DELETE FROM exportjobs_owners WHERE queued = 0 AND running = 0 AND served < ?", [cutoff])

        if old:
            self._store.write(delete)
            self._files.delete([job for job in old if job.file])
        return len(old) >= _BATCH

    def fail_unknown(self) -> bool:
        def fail(batch: Batch) -> list[Record]:
            stranded = batch.queued_before(batch.micros - DAY, workers.tasks_known_lately(batch), _BATCH)
            return [
                batch.move(job, Event.FAIL, error=_UNKNOWN_TASK, error_code="unknown_task")
                for job in batch.current(stranded)
            ]

        return len(self._store.write(fail)) >= _BATCH

    def sweep(self) -> None:
        """A claim commits before its file is begun, so a file that its job does not name will never be wanted."""
        stored = self._files.stored()
        while some := list(itertools.islice(stored, _BATCH)):
            jobs = self._store.with_ids([job_id for _, job_id, _ in some])
            wanted = {(job.id, job.token) for job in jobs if job.file or job.status is State.RUNNING}
            if orphans := [key for key, job_id, token in some if (job_id, token) not in wanted]:
                self._files.results.delete(orphans)
