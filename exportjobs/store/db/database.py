"""The seam between the store and its database: a few SQL fragments, and a bounded pool of connections."""

import queue
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar

from exportjobs.errors import Unavailable
from exportjobs.forks import on_fork

T = TypeVar("T")
Rows = list[tuple[Any, ...]]

POOL_SIZE = 6
PATIENCE = 3  # seconds to wait for a connection or a lock, before the answer is 503


class Connection(Protocol):
    def run(self, statement: str, params: Sequence[Any] = ()) -> Rows:
        """Run a statement whose placeholders are `?`."""

    def close(self) -> None: ...


class Database(ABC):
    """Connections stay open only while `keep_open` is set, because a process that has not started may yet fork."""

    prepare = ""  # a lasting change that a database needs to be a store, so not one for a mere look at it
    begin: str  # starts a transaction that holds the store's one write lock
    now: str  # the store's clock, in microseconds
    join: str  # the aggregate that joins texts
    among: str  # follows a value to ask whether it is in a parameter made by `many`
    skip_locked: str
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
    def many(self, values: list[str]) -> object: ...

    @abstractmethod
    def outage(self, error: Exception) -> str | None:
        """Say what is wrong, safely, if this is a passing fault of the database and not of the statement."""

    def commit_changes(self) -> str:
        """The statement that commits, and where the database can, hints to other processes that they should look."""
        return "COMMIT"

    def pause(self, seconds: float) -> bool:
        """Wait that long, or until another process's hint, and say whether one came."""
        time.sleep(seconds)
        return False

    def use(self, work: Callable[[Connection], T]) -> T:
        """Lend `work` a connection. If `work` raises, the connection is closed, which ends any transaction."""
        try:
            self._places.get(timeout=PATIENCE)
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
            self.close_idle()  # after a restart of the server they are all dead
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
        """A SQLite connection that is open at a fork makes the child's later commits vanish, so none is."""
        try:
            for _ in range(POOL_SIZE):
                self._places.get(timeout=2 * PATIENCE)
                self._held_for_fork += 1
        except queue.Empty:
            pass
        self.close_idle()

    def _after_fork(self) -> None:
        held, self._held_for_fork = self._held_for_fork, 0
        for _ in range(held):
            self._places.put(None)
