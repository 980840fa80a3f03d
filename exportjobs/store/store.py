"""The store: its database, its commits and its read cache."""

import secrets
import threading
import traceback
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, TypeVar

from exportjobs.errors import ConfigError, ExportJobsError, Unavailable
from exportjobs.settings import Settings, sqlite_path
from exportjobs.store import counters, handlers, migrations
from exportjobs.store.cache import ReadCache
from exportjobs.store.clock import SECOND
from exportjobs.store.db.database import Connection, Database, ResultSet
from exportjobs.store.db.group import GroupCommitter, PendingWrite
from exportjobs.store.db.host_connection import HostConnection
from exportjobs.store.db.sqlite import Sqlite
from exportjobs.store.transaction import Reader, Transaction

T = TypeVar("T")
Item = TypeVar("Item")
Work = tuple[Callable[..., Any], object]  # a verb, and its item if it is one for `write_together`
TakeWrites = Callable[[], list[PendingWrite[Work]]]


class Store:
    """`on_commit` is called with each of this process's transactions, before any of its writers goes on.

    It runs on the thread that commits, so it must be quick, and call no code of the host's.
    """

    def __init__(self, settings: Settings, hooks: Collection[str], on_commit: Callable[[Transaction], None]) -> None:
        self.database = _database(settings.store)
        self.retention = int(settings.retention * SECOND)
        self._hooks, self._on_commit = hooks, on_commit
        self._migrated = False
        self._stamp = 0
        self.reset()

    def reset(self) -> None:
        """Forget all that belongs to one process, as a forked child must."""
        self.database.keep_open = False
        self.cache = ReadCache()
        self._stamping = threading.Lock()
        self._shard = secrets.token_hex(8)
        self._committer = GroupCommitter(partial(self._commit, ""))
        # Submits wait for those of other processes. Where the database allows it, nothing else waits with them.
        own = GroupCommitter(partial(self._commit, " submits"))
        self._submit_committer = self._committer if self.database.one_writer else own

    def open(self) -> None:
        """Keep connections, and threads that commit, until `close`. The store works without them, more slowly."""
        self.database.keep_open = True
        self._shard = secrets.token_hex(8)  # uWSGI forks without telling Python.
        for committer in {self._committer, self._submit_committer}:
            committer.start()

    def close(self) -> None:
        for committer in {self._committer, self._submit_committer}:
            committer.stop()
        self.database.keep_open = False
        self.database.close_idle()

    def version(self) -> int:
        """The schema's version, or 0, without making or changing the store. A newer one than ours is refused."""
        if self.database.path and not self.database.path.exists():
            return 0
        return self.database.use(lambda connection: migrations.version(self.database, connection))

    def exists(self) -> bool:
        return self.version() > 0

    def run(self, statement: str, params: Sequence[Any] = ()) -> ResultSet:
        return self._use(lambda connection: connection.run(statement, params))

    def now(self) -> int:
        return self.database.now(self.run)

    def write(self, verb: Callable[[Transaction], T]) -> T:
        """Run `verb` in a transaction, perhaps shared, and return once that is synced.

        If the transaction fails, `verb` may be run again in another.
        """
        result: T = self._committer.write((verb, None))
        return result

    def write_submit(self, verb: Callable[[Transaction], T]) -> T:
        """Like `write`, for a verb that may take the lock that submits share."""
        result: T = self._submit_committer.write((verb, None))
        return result

    def write_together(self, verb: Callable[[Transaction, list[Item]], Sequence[T]], item: Item) -> T:
        """Like `write`, for a verb that takes the items of all who share its transaction and gives each a result.

        It runs after the transaction's other verbs.
        """
        result: T = self._committer.write((verb, item))
        return result

    def write_with(self, connection: object, verb: Callable[[Transaction], T]) -> T:
        """Run `verb` in the host's own transaction."""
        hosts = HostConnection(connection, self.database, self.run)
        tx = Transaction(self, hosts, is_hosts=True)
        result = verb(tx)
        self.database.notify(tx.flushed(), always=True)
        return result

    def check_writable(self) -> None:
        """Raise `Unavailable` if the store is away, locked or read-only."""
        self.write(lambda tx: tx.send("DELETE FROM exportjobs_trash WHERE id = ''"))

    def next_stamp(self, now: int) -> int:
        """The time, or just past this process's latest stamp. Stamps put jobs and claims in order."""
        with self._stamping:
            self._stamp = max(self._stamp + 1, now)
            return self._stamp

    def hook_names(self, reader: Reader) -> Collection[str]:
        """The `on_finish` hooks that a job owes: this process's own, and those that the others have announced."""
        return [*self._hooks, *self.cache.get("hooks", lambda: handlers.hook_names(reader))]

    def _use(self, work: Callable[[Connection], T]) -> T:
        if not self._migrated:
            self.database.use(lambda connection: migrations.migrate(self.database, connection, self.retention))
            self._migrated = True
        return self.database.use(work)

    def _commit(self, committer: str, take: TakeWrites) -> None:
        """Run some writes in one transaction. Each committing thread adds to rows of its own in the counters.

        Writes that share a transaction lock their jobs in any order, so two processes can deadlock. The transaction
        that the database rolls back then runs again.
        """
        while True:
            try:
                return self._use(lambda connection: self._transact(connection, take, self._shard + committer))
            except Unavailable as error:
                if not self.database.is_deadlock(error.__cause__):
                    raise

    def _transact(self, connection: Connection, take: TakeWrites, shard: str) -> None:
        connection.send(self.database.begin)
        tx = Transaction(self, connection)
        try:
            _apply(tx, take())
            counters.flush(tx, shard)
            if tx.state_changes or tx.canceled or tx.made_ready:
                self.database.notify(connection)
            with self.cache.changing(tx.changed):
                tx.run("COMMIT")
            try:
                self._on_commit(tx)
            except Exception:  # If this were raised, the committed verbs would be run again.
                traceback.print_exc()
        finally:
            if not tx.visible.is_set():
                tx.visible.set()


def _apply(tx: Transaction, writes: list[PendingWrite[Work]]) -> None:
    together: dict[Callable[..., Any], list[PendingWrite[Work]]] = {}
    for write in writes:
        verb, item = write.work
        if item is not None:
            together.setdefault(verb, []).append(write)
            continue
        try:
            write.result, write.error = verb(tx), None
        except ConfigError:
            raise
        except ExportJobsError as refusal:
            write.error = refusal
    for verb, group in together.items():
        for write, result in zip(group, verb(tx, [write.work[1] for write in group]), strict=True):
            write.result = result


def _database(url: str) -> Database:
    if path := sqlite_path(url):
        return Sqlite(path)
    scheme, _, rest = url.partition("://")
    if scheme.lower().partition("+")[0] in ("postgresql", "postgres"):
        from exportjobs.store.db.postgres import Postgres

        return Postgres(f"postgresql://{rest}")
    raise ConfigError("the setting store must start with sqlite:/// or postgresql://")
