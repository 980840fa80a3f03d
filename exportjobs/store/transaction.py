"""One write transaction, which the verbs of several threads may share."""

import functools
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from hashlib import blake2b
from itertools import chain
from typing import Any, NamedTuple, Protocol, TypeVar

from exportjobs.job import State
from exportjobs.store.db.database import Connection, Database, ResultSet

T = TypeVar("T")

_MOST_PARAMS = 999  # in one statement, before SQLite 3.32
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
    """One write transaction. A "verb" is any function that reads and writes through one.

    A verb that refuses its caller must raise before it changes anything, since the other verbs go on to commit.
    """

    def __init__(self, store: StoreLike, connection: Connection, is_hosts: bool = False) -> None:
        self.store, self.database = store, store.database
        self.is_hosts = is_hosts  # If so, it is the host application's own, and we never learn whether it commits.
        self._connection = connection
        self._new_rows: defaultdict[tuple[str, tuple[str, ...]], list[Iterable[Any]]] = defaultdict(list)
        self.now = self.database.now(self.run)
        self.counts: defaultdict[str, int] = defaultdict(int)  # to add to the counters
        # This is set once any transaction that begins later is sure to see what this one wrote.
        self.visible = _ALWAYS if self.database.one_writer or is_hosts else threading.Event()
        # These tell the process what to do after the commit.
        self.state_changes: list[StateChange] = []
        self.changed: set[str] = set()  # the ids of jobs that readers will see differently
        self.canceled: set[str] = set()  # the ids of running jobs that must stop
        self.made_ready = 0  # how many stored jobs became free to start
        self.added_follow_ups = self.added_trash = False
        self.merges_counters = False
        self._memo: dict[object, Any] = {}

    def run(self, statement: str, params: Sequence[Any] = ()) -> ResultSet:
        return self.flushed().run(statement, params)

    def send(self, statement: str, params: Sequence[Any] = ()) -> None:
        self.flushed().send(statement, params)

    def flushed(self) -> Connection:
        """The connection, once it has been given the rows that `insert` holds back."""
        while self._new_rows:
            (table, columns), rows = self._new_rows.popitem()
            at_once = _MOST_PARAMS // len(columns)
            for start in range(0, len(rows), at_once):
                some = rows[start : start + at_once]
                self._connection.send(_insert(table, columns, len(some)), list(chain.from_iterable(some)))
        return self._connection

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
        """Add a row. It waits for the next statement of any other kind, so that rows which are alike can share one."""
        self._new_rows[table, tuple(columns)].append(columns.values())

    def update(self, table: str, guard: Mapping[str, Any], **changes: Any) -> bool:
        """Change the rows that match `guard`, and say whether any did.

        In a guard, None matches NULL, and a tuple matches each of its values.
        """
        return self.flushed().change(*_update(table, guard, changes)) > 0

    def send_update(self, table: str, guard: Mapping[str, Any], **changes: Any) -> None:
        """Like `update`, where the answer is not needed."""
        self.send(*_update(table, guard, changes))


def _number(name: tuple[str, ...]) -> int:
    return int.from_bytes(blake2b("\0".join(("exportjobs", *name)).encode(), digest_size=8).digest()) >> 1


@functools.cache
def _insert(table: str, columns: tuple[str, ...], rows: int) -> str:
    return f"INSERT INTO exportjobs_{table} ({', '.join(columns)}) VALUES {', '.join([_marks(len(columns))] * rows)}"


def _update(table: str, guard: Mapping[str, Any], changes: Mapping[str, Any]) -> tuple[str, list[Any]]:
    params, counts = [*changes.values()], []
    for wanted in guard.values():
        values = wanted if type(wanted) is tuple else () if wanted is None else (wanted,)
        params += values
        counts.append(len(values))
    return _update_statement(table, (*changes,), (*guard,), (*counts,)), params


@functools.cache
def _update_statement(table: str, columns: tuple[str, ...], tested: tuple[str, ...], counts: tuple[int, ...]) -> str:
    tests = ("IS NULL" if not count else "= ?" if count == 1 else f"IN {_marks(count)}" for count in counts)
    guard = " AND ".join(f"{column} {test}" for column, test in zip(tested, tests, strict=True))
    return f"UPDATE exportjobs_{table} SET {', '.join(f'{column} = ?' for column in columns)} WHERE {guard}"


def _marks(count: int) -> str:
    return f"({', '.join('?' * count)})"
