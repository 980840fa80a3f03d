"""This process's place among a service's workers: its heartbeat, and the rescue of lost workers' jobs."""

import contextlib
import os
import secrets
import socket
import time
from collections.abc import Collection

from exportjobs.errors import Unavailable
from exportjobs.job import State
from exportjobs.pool import endings
from exportjobs.pool.files import Files
from exportjobs.pool.presence import Presence
from exportjobs.settings import Settings
from exportjobs.store import Batch, Record, Store, workers
from exportjobs.store.record import SECOND


class Lease:
    def __init__(self, settings: Settings, store: Store, files: Files, tasks: Collection[str]) -> None:
        self.id = secrets.token_hex(8)
        self.leaving = False
        self._settings, self._store, self._files, self._tasks = settings, store, files, tasks
        self._presence = Presence(store.database.path)
        self._started = time.time_ns() // 1000
        self._renewed = -settings.lease

    def age(self) -> float:
        return time.monotonic() - self._renewed

    @property
    def valid(self) -> bool:
        """Once it is not, other processes may take this one's jobs."""
        return self.age() < self._settings.lease

    def keep(self) -> None:
        """Renew when due, and rescue whatever has been lost."""
        live = {worker.id for worker in workers.live(self._store)}
        dead = [worker for worker in live if self._presence.is_dead(worker)]
        if dead or self.age() > self._settings.lease / 4 or workers.with_running_jobs(self._store) - live:
            self.renew(dead)

    def renew(self, dead: Collection[str] = ()) -> None:
        self._presence.enter(self.id)
        asked_at = time.monotonic()
        lost = self._store.write(lambda batch: self._renew(batch, dead))
        self._renewed = asked_at
        for worker in dead:
            self._presence.leave(worker)
        with contextlib.suppress(Unavailable):  # the sweep will have them
            self._files.delete(lost)

    def is_last(self, store: Store | Batch) -> bool:
        """Whether no other process that runs jobs is staying."""
        others = (worker for worker in workers.live(store) if worker.threads and worker.id != self.id)
        return all(worker.leaving or self._presence.is_dead(worker.id) for worker in others)

    def release(self) -> None:
        self._store.write(lambda batch: workers.expire(batch, self.id))
        self._presence.leave(self.id)

    def _renew(self, batch: Batch, dead: Collection[str]) -> list[Record]:
        settings = self._settings
        me = workers.Worker(self.id, socket.gethostname(), os.getpid(), settings.workers, +self.leaving, self._started)
        workers.renew(batch, me, list(self._tasks), int(settings.lease * SECOND))
        for worker in dead:
            workers.expire(batch, worker)
        others = {worker.id for worker in workers.live(batch)} - {self.id}
        # A job of our own is lost too if no thread here runs it: the answer to its claim's commit never arrived.
        ours = {job.token for job in batch.claims.values()}
        running = batch.current(batch.oldest(State.RUNNING))
        lost = [job for job in running if job.worker not in others and job.token not in ours]
        for job in lost:
            endings.end(batch, job, endings.LOST)
        return lost
