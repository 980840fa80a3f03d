"""A worker's turn at the store: in one commit, it records the end of its attempt and claims its next job."""

import logging
import threading
import time
from collections.abc import Collection

from exportjobs.errors import Unavailable
from exportjobs.store import Batch, Record, Store
from exportjobs.store.record import SECOND
from exportjobs.upkeep.lease import Lease
from exportjobs.worker import endings
from exportjobs.worker.attempt import Attempt
from exportjobs.worker.claims import Claims
from exportjobs.worker.endings import Ending
from exportjobs.worker.gate import Gate

log = logging.getLogger("exportjobs")


class Turns:
    def __init__(
        self, store: Store, lease: Lease, gate: Gate, tasks: Collection[str], threads: int, over: threading.Event
    ) -> None:
        self._store, self._lease, self._gate, self._over = store, lease, gate, over
        self._claims = Claims(tasks, threads)
        self._fruitless: Batch | None = None  # the latest in which jobs were waiting, and none could be claimed here

    def take(self, attempt: Attempt | None = None, ending: Ending = endings.LOST) -> Record | None:
        """Return the job that this thread is to run, if any. A turn outlasts an outage, until shutdown is over."""
        me, gate = threading.get_ident(), self._gate

        def change(batch: Batch) -> tuple[Record | None, Record | None]:
            return endings.end(batch, attempt.job, ending) if attempt else None, self._claim(batch, me)

        while True:
            try:
                if not self._lease.valid and not gate.closed:
                    self._lease.renew()
                ended, job = self._store.write(change, last=True)
                break
            except Unavailable:
                pause = 0.2
            except Exception:
                log.exception("a worker could not write to the store")
                pause, ending = 2, endings.CRASHED
            if (gate.closed and attempt is None) or self._over.wait(pause):
                return None
        if attempt:
            attempt.discard_unless_published(ended)
        return job

    def on_commit(self, batch: Batch) -> None:
        """Hold a ticket for each job that this process may be able to claim."""
        self._claims.arrivals.follow(batch)
        with self._gate.mutex:
            if self._store.mirror.stamp != batch.stamp:  # another process has been since
                self._gate.offer(batch.queued)
            else:
                self._gate.level(0 if batch is self._fruitless and not batch.jobs else batch.queued)

    def _claim(self, batch: Batch, thread: int) -> Record | None:
        batch.claims.pop(thread, None)
        self._gate.claiming.discard(thread)
        if self._gate.closed:
            return None
        if job := self._claims.next(batch, self._lease.id):
            batch.claims[thread] = job
        elif batch.queued and not batch.jobs:
            self._fruitless = batch
            if due := batch.next_due(batch.micros):
                self._gate.next_due = time.monotonic() + (due - batch.micros) / SECOND
        return job
