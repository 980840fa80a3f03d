"""The SQLite dialect: one file, in WAL mode, with synced commits."""

import contextlib
import sqlite3
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from exportjobs.errors import ConfigError
from exportjobs.store.database import PATIENCE, Database, Rows

_OUTAGES = {
    sqlite3.SQLITE_BUSY: "the job store is locked",
    sqlite3.SQLITE_PROTOCOL: "the job store is locked",
    sqlite3.SQLITE_FULL: "the job store's disk is full",
    sqlite3.SQLITE_IOERR: "the job store cannot be read or written",
    sqlite3.SQLITE_CANTOPEN: "the job store cannot be opened",
    sqlite3.SQLITE_READONLY: "the job store is read-only",
}


class _Connection(sqlite3.Connection):
    def run(self, statement: str, params: Sequence[Any] = ()) -> Rows:
        return self.execute(statement, params).fetchall()


class Sqlite(Database):
    begin = "BEGIN IMMEDIATE"
    now = "CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000"
    join = "group_concat"
    among = "IN (SELECT value FROM json_each(?))"
    skip_locked = ""
    ordinal_text = "TEXT"
    has_schema = "SELECT 1 FROM sqlite_master WHERE name = 'exportjobs_schema'"
    errors = sqlite3.Error
    path: Path

    def __init__(self, path: Path) -> None:
        if path.name == ":memory:" or path.is_dir():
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
            self.path, PATIENCE, isolation_level=None, check_same_thread=False, factory=_Connection
        )
        try:
            self._use_wal(connection)
            connection.run("PRAGMA synchronous = FULL")
        except BaseException:
            connection.close()
            raise
        return connection

    def _use_wal(self, connection: _Connection) -> None:
        """Processes that create a store together race to switch it, and SQLite does not wait for that lock itself."""
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                connection.run("PRAGMA journal_mode = WAL")
                return
            except sqlite3.DatabaseError as error:
                if error.sqlite_errorcode == sqlite3.SQLITE_NOTADB:
                    raise ConfigError(f"the store {self.path} is not a SQLite database") from error
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def many(self, values: list[str]) -> str:
        return msgspec.json.encode(values).decode()

    def outage(self, error: Exception) -> str | None:
        return _OUTAGES.get(getattr(error, "sqlite_errorcode", 0) & 0xFF)
