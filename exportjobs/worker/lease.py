"""This process's lease: the row in the store that it renews to show that it is alive."""

import os
import secrets
import socket
import time
from functools import cached_property

from exportjobs.errors import ConfigError
from exportjobs.settings import Settings
from exportjobs.store import Store, Transaction, handlers, workers
from exportjobs.store.clock import SECOND
from exportjobs.tasks.registry import Registry
from exportjobs.worker.lockfile import ProcessLockFiles

_CLOCK_STEP = 1  # seconds by which the store's clock must gain on this machine's to count as having been set
_OTHER_RESULTS = (
    "a process on {!r} shares this store but not these results, so neither could serve or erase the other's files."
    " Give every machine the same setting results: an s3:// bucket, or a folder that they all mount."
    " If that process has just ended, start again once its lease has passed"
)


class Lease:
    def __init__(self, settings: Settings, store: Store, registry: Registry) -> None:
        self.leaving = False
        self.results: str | None = None  # the identity of the place where this process keeps files
        self.refusal: str | None = None  # why it may not join the service
        self.threads, self.stuck = settings.workers, 0
        self.lock_files = ProcessLockFiles(store.database.path)
        self._seconds, self._store, self._registry = settings.lease, store, registry
        self._started = time.time_ns() // 1000
        self._renewed_at: float | None = None  # by the monotonic clock
        self._renewed_by_store = 0.0  # the same moment by the store's clock, in seconds
        self._doubt_until = 0.0
        self._announced: list[handlers.Key] = []
        self._announce_at = 0.0

    @cached_property
    def id(self) -> str:
        """A random id. It is made at first use, since uWSGI forks without telling Python."""
        return secrets.token_hex(8)

    def note_threads(self, usable: int, stuck: int) -> None:
        if (usable, stuck) != (self.threads, self.stuck):
            self.threads, self.stuck = usable, stuck
            self.renew()

    def age(self) -> float:
        return float("inf") if self._renewed_at is None else time.monotonic() - self._renewed_at

    @property
    def valid(self) -> bool:
        """Whether the lease still holds. Once it has lapsed, other processes may take this one's jobs."""
        return self.age() < self._seconds

    @property
    def may_rescue_expired_jobs(self) -> bool:
        """Whether an expired lease proves that its process is lost.

        Just after an outage of the store or a jump of its clock it does not, since every process needs time to renew.
        """
        return time.monotonic() >= self._doubt_until

    def renew(self) -> None:
        asked_at = time.monotonic()
        keys = list(self._registry.handlers)
        announces = keys != self._announced or asked_at >= self._announce_at
        now = self._store.write(lambda tx: self._renew(tx, keys if announces else [])) / SECOND
        if announces:
            self._announced, self._announce_at = keys, asked_at + handlers.ANNOUNCE_EVERY / SECOND
        if self._renewed_at is not None:
            passed = now - self._renewed_by_store
            if passed > min(self._seconds, self.age() + _CLOCK_STEP):
                self._doubt_until = time.monotonic() + self._seconds / 2
        self._renewed_at, self._renewed_by_store = asked_at, now

    def is_last(self) -> bool:
        """Whether no other process that runs jobs is staying."""
        self.renew()
        dead = self.lock_files.dead()
        return all(each.leaving or not each.threads or each.id in dead for each in workers.live(self._store))

    def _renew(self, tx: Transaction, to_announce: list[handlers.Key]) -> int:
        if self._renewed_at is None and self.results:
            other = workers.host_with_other_results(tx, self.results)
            self.refusal = None if other is None else _OTHER_RESULTS.format(other)
            if self.refusal:
                raise ConfigError(self.refusal)
        self.lock_files.hold(self.id)
        host, pid = socket.gethostname(), os.getpid()
        me = workers.Worker(self.id, host, pid, self.threads, self.stuck, int(self.leaving), self._started)
        workers.renew(tx, me, self._registry.code(), int(self._seconds * SECOND), self.results)
        if to_announce:
            handlers.announce(tx, to_announce)
        return tx.now
