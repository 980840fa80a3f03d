"""Waiting for SQLite's locks, for the store and for sources, whose connections are opened with `timeout=0`.

SQLite's own wait cannot be interrupted, and backs off to 100 ms, so that a busy process would starve the others. It
also does not cover the switch to WAL, for which processes that create a database together race.
"""

import sqlite3
import time
from collections.abc import Callable
from typing import Any

_PAUSE = 0.001  # seconds


def execute_when_free(
    connection: sqlite3.Connection,
    statement: str,
    params: Any,
    timeout: float,
    wait: Callable[[float], bool | None] = time.sleep,
) -> sqlite3.Cursor:
    """Try a statement until the database is not busy. Give up after `timeout` seconds, or once `wait` returns True."""
    deadline = None
    while True:
        try:
            return connection.execute(statement, params)
        except sqlite3.OperationalError as error:
            deadline = deadline or time.monotonic() + timeout
            if result_code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline or wait(_PAUSE):
                raise


def result_code(error: BaseException) -> int:
    """SQLite's primary result code, such as `SQLITE_BUSY` for each of its kinds, or 0 for any other error."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
