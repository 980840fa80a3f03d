"""One write transaction, which the verbs of several threads may share."""

import functools
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple, Protocol, TypeVar

from exportjobs.job import State
from exportjobs.store.db.database import Connection, Database, ResultSet

T = TypeVar("T")

_ALWAYS = threading.Event()
_ALWAYS.set()


class Reader(Protocol):
    """The store, or a transaction in it."""

    database: Database

    def run(self, statement: str, params: Sequence[Any] = ()) -> ResultSet: ...


class StoreLike(Reader, Protocol):
    """What a transaction needs of its store."""

    retention: int

    def next_stamp(self, now: int) -> int: ...

    def hook_names(self, reader: Reader) -> Collection[str]: ...


class StateChange(NamedTuple):
    job_id: str
    owner: str | None
    task: str
    status: State
    attempt: int


class Transaction:
    """A verb that refuses its caller must raise before it changes anything, since the other verbs go on to commit."""

    def __init__(self, store: StoreLike, connection: Connection, is_hosts: bool = False) -> None:
        self.store, self.database = store, store.database
        self.is_hosts = is_hosts  # If so, the host commits it later, and nothing here hears of that.
        self.run, self.change, self.send = connection.run, connection.change, connection.send
        self.now = self.database.now(self.run)
        self.counts: defaultdict[str, int] = defaultdict(int)  # to add to the counters
        # This is set once any transaction that begins later is sure to see what this one wrote.
        self.visible = _ALWAYS if self.database.one_writer or is_hosts else threading.Event()
        # These tell the process what to do after the commit.
        self.state_changes: list[StateChange] = []
        self.changed: set[str] = set()  # the ids of jobs that readers will see differently
        self.canceled: set[str] = set()  # the ids of running jobs that must stop
        self.made_ready = 0  # how many stored jobs became free to start
        self.added_deliveries = self.added_trash = False
        self._memo: dict[object, Any] = {}

    def next_stamp(self) -> int:
        return self.store.next_stamp(self.now)

    def once(self, function: Callable[["Transaction"], T]) -> T:
        """What `function` gave at its first call in this transaction."""
        if function not in self._memo:
            self._memo[function] = function(self)
        result: T = self._memo[function]
        return result

    def forget(self) -> None:
        """Make `once` call its functions again."""
        self._memo.clear()

    def lock(self, *name: str) -> None:
        """Wait for every other transaction that has locked this name."""
        if not self.database.one_writer:
            self.send(self.database.lock, [_number(name)])

    def try_lock(self, *name: str, shared: bool = False) -> bool:
        statement = self.database.try_shared_lock if shared else self.database.try_lock
        return self.database.one_writer or bool(self.run(statement, [_number(name)])[0][0])

    def insert(self, table: str, **columns: Any) -> None:
        self.send(_insert(table, tuple(columns)), tuple(columns.values()))

    def update(self, table: str, guard: Mapping[str, Any], **changes: Any) -> bool:
        """Change the row that matches `guard`, and say whether one did. In a guard, None matches NULL."""
        return self.change(*_update(table, guard, changes)) > 0

    def send_update(self, table: str, guard: Mapping[str, Any], **changes: Any) -> None:
        """Like `update`, where the answer is not needed."""
        self.send(*_update(table, guard, changes))


def _number(name: tuple[str, ...]) -> int:
    return int.from_bytes(blake2b("\0".join(("exportjobs", *name)).encode(), digest_size=8).digest()) >> 1


@functools.cache
def _insert(table: str, columns: tuple[str, ...]) -> str:
    return f"INSERT INTO exportjobs_{table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"


def _update(table: str, guard: Mapping[str, Any], changes: Mapping[str, Any]) -> tuple[str, list[Any]]:
    wanted = [value for value in guard.values() if value is not None]
    tests = tuple([(column, value is None) for column, value in guard.items()])
    return _update_statement(table, tuple(changes), tests), [*changes.values(), *wanted]


@functools.cache
def _update_statement(table: str, columns: tuple[str, ...], tests: tuple[tuple[str, bool], ...]) -> str:
    guard = " AND ".join(f"{column} IS NULL" if is_null else f"{column} = ?" for column, is_null in tests)
    return f"UPDATE exportjobs_{table} SET {', '.join(f'{column} = ?' for column in columns)} WHERE {guard}"
