"""The store: the truth about every job, shared by every process of a service."""

import re
import time
import traceback
from collections.abc import Callable, Container, Hashable, Sequence
from typing import Any, TypeVar

import msgspec

from exportjobs.errors import ConfigError, ExportJobsError
from exportjobs.settings import sqlite_path
from exportjobs.store import schema
from exportjobs.store.batch import SMALL, Batch
from exportjobs.store.db.database import Connection, Database, Rows
from exportjobs.store.db.group import Group, Write
from exportjobs.store.db.sqlite import Sqlite
from exportjobs.store.mirror import Mirror
from exportjobs.store.queries import Queries
from exportjobs.store.record import Record

T = TypeVar("T")

JOB_ID = re.compile(r"job_[0-9a-f]{32}")


class Store(Queries):
    """`on_commit` hears of each of this process's batches, in order, before any of its writers goes on. `on_change`
    hears that another process has changed something, and how many jobs are queued.
    """

    def __init__(self, url: str, on_commit: Callable[[Batch], None], on_change: Callable[[int], None]) -> None:
        self.database = _database(url)
        self.run = self._run
        self._on_commit, self._on_change = on_commit, on_change
        self._migrated = False
        self.reset()

    def reset(self) -> None:
        """Forget all that belongs to one process, as a forked child must."""
        self.database.keep_open = False
        self.claims: dict[int, Record] = {}
        self.mirror = Mirror()
        self._committing: Container[Hashable] = ()  # rows whose change others may see before the mirror has it
        self._group = Group(self._commit)

    def open(self) -> None:
        """Keep connections, and a thread for commits, until `close`. The store works without them, more slowly."""
        self.database.keep_open = True
        self._group.start()

    def close(self) -> None:
        self._group.stop()
        self.database.keep_open = False
        self.database.close_idle()

    def exists(self) -> bool:
        """Whether the store has been made, without making it. One with a newer schema is refused."""
        if self.database.path and not self.database.path.exists():
            return False
        return self.database.use(lambda connection: schema.version(self.database, connection)) > 0

    def get(self, job_id: str) -> Record | None:
        job: Record | None = None if job_id in self._committing else self.mirror.recent(job_id)
        if job and self._may_mirror(job):
            return job
        stamp = self.mirror.stamp
        job = self.stored_job(job_id) if JOB_ID.fullmatch(job_id) else None
        if job and self._may_mirror(job) and len(msgspec.json.encode(job)) <= SMALL:
            self.mirror.advance(stamp, stamp, {job_id: job})
        return job

    def remember(self, key: Hashable, read: Callable[[], T]) -> T:
        """What `read` gives, from memory while the store is unchanged. Change such rows with `Batch.rewrite`."""
        found: T | None = self.mirror.recent(key)
        if found is None:
            stamp, found = self.mirror.stamp, read()
            self.mirror.advance(stamp, stamp, {key: found})
        return found

    def write(self, change: Callable[[Batch], T], last: bool = False) -> T:
        """Apply `change` in a transaction, perhaps shared, and return once that is synced.

        `change` may be applied more than once, so it alters nothing but the batch. `last` puts it after the others.
        """
        return self._group.write(change, last)

    def look(self) -> None:
        """Find out whether another process has changed the store."""
        asked_at = time.monotonic()
        _, stamp, queued = self.state()
        if self.mirror.check(stamp, asked_at, locked=False):
            self._on_change(queued)

    def _may_mirror(self, job: Record) -> bool:
        """Only these come from memory, so that polls which alternate between processes never see a job go backwards."""
        return job.finished or any(claim.token == job.token for claim in self.claims.values())

    def _run(self, statement: str, params: Sequence[Any] = ()) -> Rows:
        return self._use(lambda connection: connection.run(statement, params))

    def _use(self, work: Callable[[Connection], T]) -> T:
        if not self._migrated:
            self.database.use(lambda connection: schema.migrate(self.database, connection))
            self._migrated = True
        return self.database.use(work)

    def _commit(self, take: Callable[[], list[Write[Batch]]]) -> None:
        batch = self._use(lambda connection: self._transact(connection, take))
        try:
            self._on_commit(batch)
        except Exception:  # raised, it would have the committed writes applied again
            traceback.print_exc()  # since logging may be what failed

    def _transact(self, connection: Connection, take: Callable[[], list[Write[Batch]]]) -> Batch:
        connection.run(self.database.begin)
        asked_at = time.monotonic()
        batch = Batch(self.database, connection, dict(self.claims))
        if self.mirror.check(batch.stored_stamp, asked_at, locked=True):
            self._on_change(batch.queued)
        batch.known = self.mirror.rows
        for write in sorted(take(), key=lambda write: write.last):
            try:
                write.result, write.error = write.change(batch), None
            except ExportJobsError as refusal:
                write.error = refusal
        commit = self.database.commit_changes() if batch.flush() else "COMMIT"
        self._committing = batch.learned
        connection.run(commit)
        self.claims = batch.claims
        self.mirror.advance(batch.stored_stamp, batch.stamp, batch.learned, batch.afresh)
        self._committing = ()
        return batch


def _database(url: str) -> Database:
    if path := sqlite_path(url):
        return Sqlite(path)
    scheme, _, rest = url.partition("://")
    if scheme.lower().partition("+")[0] in ("postgresql", "postgres"):
        from exportjobs.store.db.postgres import Postgres

        return Postgres(f"postgresql://{rest}")
    raise ConfigError("the setting store must start with sqlite:/// or postgresql://")
