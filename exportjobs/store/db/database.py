"""What the store needs of a database: a few pieces of SQL, and a bounded pool of connections."""

import math
import queue
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar

from exportjobs.errors import Unavailable
from exportjobs.forks import on_fork

T = TypeVar("T")
ResultSet = list[tuple[Any, ...]]

POOL_SIZE = 6
LOCK_TIMEOUT = 3  # seconds to wait for a connection or a lock, before the answer is 503


class Connection(Protocol):
    """In a statement, each `?` stands for a parameter."""

    def run(self, statement: str, params: Sequence[Any] = ()) -> ResultSet:
        """Run a statement and return its rows."""

    def change(self, statement: str, params: Sequence[Any] = ()) -> int:
        """Run a statement and return how many rows it changed."""

    def send(self, statement: str, params: Sequence[Any] = ()) -> None:
        """Run a statement whose result is not needed. It may travel to the server together with the next one."""

    def close(self) -> None: ...


class Database(ABC):
    """Connections stay open only while `keep_open` is set, because a process that has not started may yet fork."""

    one_writer: bool  # whether a write transaction shuts out every other
    begin: str
    clock: str  # the time in microseconds, as an expression
    items: str  # a table of the texts in a parameter made by `many`, in the column `value`
    among: str  # follows a value to ask whether it is in a parameter made by `many`
    pack: str  # makes the values that fill its `{}` into one column of JSON text
    joined: str  # the aggregate function that joins texts, given a separator
    for_update: str
    skip_locked: str
    lock: str  # takes the lock whose number is given, until the transaction ends
    try_lock: str  # the same without waiting; it selects whether it got the lock
    try_shared_lock: str  # like `try_lock`, for a lock that others may share
    ordinal_text: str  # the text type that sorts by code point
    has_schema: str  # gives a row if our tables exist
    errors: type[Exception]  # the base of the driver's errors
    path: Path | None = None  # of a database that is a local file

    def __init__(self) -> None:
        self.keep_open = False
        self._reset()
        on_fork(before=self._before_fork, in_parent=self._after_fork, in_child=self._reset)

    @abstractmethod
    def connect(self) -> Connection: ...

    @abstractmethod
    def many(self, values: Iterable[str]) -> object: ...

    @abstractmethod
    def outage(self, error: Exception) -> str | None:
        """Say what is wrong, safely, if this is a transient fault of the database and not of the statement."""

    @abstractmethod
    def begin_migration(self, connection: Connection) -> None:
        """Begin a transaction that may take long, and that waits for any other migration."""

    @abstractmethod
    def identity(self, run: Callable[[str], ResultSet]) -> str:
        """A name for this very database, which a copy of it or a restored backup does not share."""

    def identities(self, run: Callable[[str], ResultSet]) -> tuple[str, ...]:
        """Several such names. Two connections that share any of them have reached the same database."""
        return (self.identity(run),)

    def is_deadlock(self, error: BaseException | None) -> bool:
        """Whether the database rolled a transaction back so that another could go on."""
        return False

    def now(self, run: Callable[[str], ResultSet]) -> int:
        """The time by the database's clock, which every process shares."""
        return int(run(f"SELECT {self.clock}")[0][0])

    def notify(self, connection: Connection, always: bool = False) -> None:  # noqa: B027
        """Where the database can, tell the other processes that they should poll once this transaction commits."""

    def pause(self, seconds: float, at_most: float = math.inf) -> bool:
        """Wait until it is time to poll again, or until another process's notification, and say whether one came."""
        time.sleep(min(seconds, at_most))
        return False

    def use(self, work: Callable[[Connection], T]) -> T:
        """Lend `work` a connection. If `work` raises, the connection is closed, which ends any transaction."""
        try:
            self._places.get(timeout=LOCK_TIMEOUT)
        except queue.Empty:
            raise Unavailable("the job store is busy") from None
        connection = None
        try:
            connection = self._take_idle() or self.connect()
            result = work(connection)
            if self.keep_open:
                self._idle.append(connection)
                connection = None
            return result
        except self.errors as error:
            if (outage := self.outage(error)) is None:
                raise
            self.close_idle()  # After a restart of the server they are all dead.
            raise Unavailable(outage) from error
        finally:
            if connection:
                connection.close()
            self._places.put(None)

    def close_idle(self) -> None:
        while connection := self._take_idle():
            connection.close()

    def _take_idle(self) -> Connection | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _reset(self) -> None:
        self._idle: list[Connection] = []
        self._places: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._held_for_fork = POOL_SIZE
        self._after_fork()

    def _before_fork(self) -> None:
        """A SQLite connection that is open at a fork makes the child's later commits vanish, so close them all."""
        try:
            for _ in range(POOL_SIZE):
                self._places.get(timeout=2 * LOCK_TIMEOUT)
                self._held_for_fork += 1
        except queue.Empty:
            pass
        self.close_idle()

    def _after_fork(self) -> None:
        held, self._held_for_fork = self._held_for_fork, 0
        for _ in range(held):
            self._places.put(None)
