"""Taking a statement's whole result off the connection, into a temporary file.

The rows must be read while the host's hooks around the statement are in force, and the connection must be free
afterwards, for related objects and for the host's own code. A file allows both, in flat memory.
"""

import io
import pickle
import re
import secrets
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from itertools import chain, islice
from typing import Any

from exportjobs.exports.sources.base import source_busy

MEMORY_BYTES = 8 << 20  # So much may wait in memory.
FETCH_BYTES, FIRST_FETCH, MOST_FETCH = 2 << 20, 16, 5000
_QUERY = re.compile(r"(?is)(\s|\(|/\*.*?\*/|--[^\n]*\n)*(select|with)\b[^;]*")


class Spool:
    """A queue of bytes that keeps in a file whatever does not fit in memory. Two threads may use it."""

    def __init__(self) -> None:
        self._items: deque[bytes | tuple[int, int]] = deque()
        self._file: Any = None
        self._in_memory, self._lock = 0, threading.Lock()

    def put(self, data: bytes) -> None:
        with self._lock:
            if self._in_memory + len(data) <= MEMORY_BYTES:
                self._in_memory += len(data)
                self._items.append(data)
                return
            try:
                self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
                self._items.append((self._file.seek(0, io.SEEK_END), self._file.write(data)))
                self._file.flush()
            except OSError as error:
                raise source_busy(f"its rows could not be put in the temporary folder: {error.strerror}") from error

    def take(self) -> bytes:
        with self._lock:
            if isinstance(item := self._items.popleft(), bytes):
                self._in_memory -= len(item)
                return item
            self._file.seek(item[0])
            return bytes(self._file.read(item[1]))

    def close(self) -> None:
        if self._file:
            with suppress(OSError):  # The disk is full, which `put` has reported.
                self._file.close()


def is_one_query(sql: str) -> bool:
    """Whether this is surely a single SELECT, and so can stand inside another statement."""
    return bool(_QUERY.fullmatch(sql))


class SpooledCursor:
    """Stands in for a driver's cursor. `running` is entered around the database's work, and gives a check to call."""

    def __init__(
        self, cursor: Any, vendor: str, driver: Any, running: Callable[[], AbstractContextManager[Callable[[], None]]]
    ) -> None:
        self._cursor, self._vendor, self._driver, self._running = cursor, vendor, driver, running
        self._spool = Spool()
        self._rows: Iterator[Any] = iter(())
        self.description: Any = None
        self.count = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cursor, name)

    def execute(self, sql: str, params: Any = None) -> "SpooledCursor":
        batches: list[Sequence[Any] | None] = []  # None stands for one that is in the spool.
        with self._running() as check, self._streaming(sql, params) as (cursor, fetch):
            size = FIRST_FETCH
            while rows := fetch(size):
                check()
                self.count += len(rows)
                if data := _pickled(rows):
                    self._spool.put(data)
                    size = max(1, min(MOST_FETCH, size * 4, FETCH_BYTES * len(rows) // len(data)))
                batches.append(None if data else rows)
            self.description = cursor.description
        self._rows = chain.from_iterable(rows or pickle.loads(self._spool.take()) for rows in batches)
        return self

    def fetchone(self) -> Any:
        return next(self._rows, None)

    def fetchmany(self, size: int = 1) -> Any:
        """Django knows the last batch by its type, which for MySQL's drivers is a tuple."""
        rows = list(islice(self._rows, size))
        return tuple(rows) if self._vendor == "mysql" else rows

    def fetchall(self) -> Any:
        return self.fetchmany(sys.maxsize)

    def close(self) -> None:
        self._spool.close()
        self._cursor.close()

    @contextmanager
    def _streaming(self, sql: str, params: Any) -> Iterator[tuple[Any, Callable[[int], Sequence[Any]]]]:
        """Run the statement such that the driver does not hold all of its rows. Yield the cursor and how to fetch."""
        package = type(self._driver).__module__.partition(".")[0]
        if package in ("psycopg", "psycopg2") and is_one_query(sql):
            with self._declared(sql, params) as found:
                yield found
        elif package in ("pymysql", "MySQLdb"):
            with closing(self._driver.cursor(sys.modules[f"{package}.cursors"].SSCursor)) as cursor:
                cursor.execute(sql, params)
                yield cursor, cursor.fetchmany
        else:
            self._cursor.execute(sql, *[params] * (params is not None))
            yield self._cursor, lambda size: self._cursor.fetchmany(size) if self._cursor.description else ()

    @contextmanager
    def _declared(self, sql: str, params: Any) -> Iterator[tuple[Any, Callable[[int], Sequence[Any]]]]:
        """PostgreSQL's cursor lasts for one transaction, so it works through a pooler too."""
        cursor, name = ordinary(self._cursor), f"exportjobs_{secrets.token_hex(8)}"
        is_ours = self._driver.autocommit and is_idle(self._driver)

        def fetch(size: int) -> Sequence[Any]:
            cursor.execute(f"FETCH {size} FROM {name}")
            return cursor.fetchall()  # type: ignore[no-any-return]

        def end(statement: str) -> None:
            with closing(self._driver.cursor()) as other:
                other.execute(statement)

        if is_ours:
            cursor.execute("BEGIN")
        try:
            cursor.execute(f"DECLARE {name} NO SCROLL CURSOR FOR {sql}", params)
            yield cursor, fetch
        except BaseException:
            with suppress(Exception):
                end("ROLLBACK" if is_ours else f"CLOSE {name}")
            raise
        end("COMMIT" if is_ours else f"CLOSE {name}")


def ordinary(cursor: Any) -> Any:
    """Return a cursor that can run any statement, which one of PostgreSQL's named cursors cannot."""
    return cursor.connection.cursor() if getattr(cursor, "name", None) else cursor


def is_idle(driver: Any) -> bool:
    """Whether a connection of psycopg or psycopg2 is outside any transaction."""
    return bool(driver.info.transaction_status == 0)


def _pickled(rows: Sequence[Any]) -> bytes | None:
    """Return None for rows with a value that cannot be pickled. Those stay in memory."""
    file = io.BytesIO()
    pickler = pickle.Pickler(file, pickle.HIGHEST_PROTOCOL)
    pickler.dispatch_table = {memoryview: lambda view: (bytes, (bytes(view),))}
    try:
        pickler.dump(rows)
    except (pickle.PicklingError, TypeError, AttributeError):
        return None
    return file.getvalue()
