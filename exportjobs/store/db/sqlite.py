"""The SQLite dialect: one file, in WAL mode, with synced commits."""

import contextlib
import functools
import sqlite3
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from exportjobs.errors import ConfigError
from exportjobs.sqlite_locks import execute_when_free, result_code
from exportjobs.store.db.database import LOCK_TIMEOUT, Connection, Database, ResultSet

_OUTAGES = {
    sqlite3.SQLITE_BUSY: "the job store is locked",
    sqlite3.SQLITE_PROTOCOL: "the job store is locked",
    sqlite3.SQLITE_FULL: "the job store's disk is full",
    sqlite3.SQLITE_IOERR: "the job store cannot be read or written",
    sqlite3.SQLITE_CORRUPT: "the job store is damaged",
    sqlite3.SQLITE_CANTOPEN: "the job store cannot be opened",
    sqlite3.SQLITE_READONLY: "the job store is read-only",
}


class _Connection(sqlite3.Connection):
    def run(self, statement: str, params: Sequence[Any] = ()) -> ResultSet:
        return execute_when_free(self, statement, params, LOCK_TIMEOUT).fetchall()

    def change(self, statement: str, params: Sequence[Any] = ()) -> int:
        return execute_when_free(self, statement, params, LOCK_TIMEOUT).rowcount

    def send(self, statement: str, params: Sequence[Any] = ()) -> None:
        execute_when_free(self, statement, params, LOCK_TIMEOUT)


class Sqlite(Database):
    one_writer = True
    begin = "BEGIN IMMEDIATE"
    clock = "CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000"
    items = "json_each(?)"
    among = "IN (SELECT value FROM json_each(?))"
    # The driver gives up the GIL for each column that it reads, which on a busy process costs more than the statement.
    pack = "json_array({})"
    joined = "group_concat"
    for_update = skip_locked = lock = try_lock = try_shared_lock = ""  # A transaction has the one write lock.
    ordinal_text = "TEXT"
    has_schema = "SELECT 1 FROM sqlite_master WHERE name = 'exportjobs_schema'"
    errors = sqlite3.Error
    path: Path

    def __init__(self, path: Path) -> None:
        if path.is_dir():
            raise ConfigError("the setting store must name a file, such as sqlite:///jobs.db")
        super().__init__()
        self.path = path

    def connect(self) -> _Connection:
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Only a new file may be touched: closing any other descriptor of it would drop SQLite's locks.
            with contextlib.suppress(FileExistsError):
                self.path.touch(mode=0o600, exist_ok=False)
        except OSError as error:
            raise ConfigError(f"the store {self.path} cannot be made: {error.strerror}") from error
        connection = sqlite3.connect(
            self.path, timeout=0, isolation_level=None, check_same_thread=False, factory=_Connection
        )
        # Bytes that are not UTF-8 then spoil the JSON of their own job, and not the statement that reads them.
        connection.text_factory = functools.partial(str, encoding="utf-8", errors="backslashreplace")
        try:
            for pragma in ("synchronous = FULL", "temp_store = MEMORY"):
                connection.run(f"PRAGMA {pragma}")
        except BaseException as error:
            connection.close()
            if result_code(error) == sqlite3.SQLITE_NOTADB:
                raise ConfigError(f"the store {self.path} is not a SQLite database") from error
            raise
        return connection

    def many(self, values: Iterable[str]) -> str:
        return msgspec.json.encode(list(values)).decode()

    def begin_migration(self, connection: Connection) -> None:
        connection.send(self.begin)

    def identity(self, run: Callable[[str], ResultSet]) -> str:
        return str(self.path.stat().st_ino)

    def now(self, run: Callable[[str], ResultSet]) -> int:
        """The database's clock is this machine's, so reading it needs no statement."""
        return time.time_ns() // 1000

    def outage(self, error: Exception) -> str | None:
        return _OUTAGES.get(result_code(error))
