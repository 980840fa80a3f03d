"""This process's place among a service's workers: its heartbeat, and the rescue of lost workers' jobs."""

import contextlib
import os
import secrets
import socket
import time
from collections.abc import Collection
from functools import cached_property

from exportjobs.errors import Unavailable
from exportjobs.job import State
from exportjobs.results.files import Files
from exportjobs.settings import Settings
from exportjobs.store import Batch, Record, Store, workers
from exportjobs.store.record import SECOND
from exportjobs.upkeep.presence import Presence
from exportjobs.worker import endings


class Lease:
    def __init__(self, settings: Settings, store: Store, files: Files, tasks: Collection[str]) -> None:
        self.leaving = False
        self._settings, self._store, self._files, self._tasks = settings, store, files, tasks
        self._presence = Presence(store.database.path)
        self._started = time.time_ns() // 1000
        self._renewed = -settings.lease

    @cached_property
    def id(self) -> str:
        """Drawn at the start and no sooner, since uWSGI forks without telling Python."""
        return secrets.token_hex(8)

    def age(self) -> float:
        return time.monotonic() - self._renewed

    @property
    def valid(self) -> bool:
        """Once it is not, other processes may take this one's jobs."""
        return self.age() < self._settings.lease

    def keep(self) -> None:
        """Renew when due, or as soon as some process seems lost."""
        if self.age() > self._settings.lease / 4 or self._presence.dead() or workers.has_orphans(self._store):
            self.renew()

    def renew(self) -> None:
        """Extend the lease, and rescue the jobs of every process that has none."""
        asked_at = time.monotonic()
        lost = self._store.write(self._renew)
        self._renewed = asked_at
        with contextlib.suppress(Unavailable):  # the sweep will have them
            self._files.delete(lost)

    def is_last(self) -> bool:
        """Whether no other process that runs jobs is staying."""
        self.renew()
        return all(worker.leaving or not worker.threads for worker in workers.live(self._store))

    def release(self) -> None:
        """Give up the lease, and put back the jobs whose threads have not stopped."""

        def leave(batch: Batch) -> list[Record]:
            workers.expire(batch, self.id)
            unfinished = [job for job in batch.claims.values() if endings.held(batch, job)]
            for job in unfinished:
                endings.end(batch, job, endings.SHUTDOWN)
            return unfinished

        unfinished = self._store.write(leave)
        self._presence.leave(self.id)
        self._files.delete(unfinished)

    def _renew(self, batch: Batch) -> list[Record]:
        settings = self._settings
        self._presence.enter(self.id)
        me = workers.Worker(self.id, socket.gethostname(), os.getpid(), settings.workers, +self.leaving, self._started)
        workers.renew(batch, me, list(self._tasks), int(settings.lease * SECOND))
        for worker in self._presence.dead():
            workers.expire(batch, worker)
            self._presence.leave(worker)
        others = {worker.id for worker in workers.live(batch)} - {self.id}
        # A job of our own is lost too if no thread here runs it: the answer to its claim's commit never arrived.
        ours = {job.token for job in batch.claims.values()}
        running = batch.current(batch.oldest(State.RUNNING))
        lost = [job for job in running if job.worker not in others and job.token not in ours]
        for job in lost:
            endings.end(batch, job, endings.LOST)
        return lost
