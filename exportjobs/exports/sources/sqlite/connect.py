"""Opening a SQLite file for reading, without harm to the user who owns it.

To read a file in WAL mode, SQLite makes `-wal` and `-shm` files beside it if there are none. Made by another user, they
lock the owner out. So another user's file that nobody has open is read as immutable, which makes no files and takes no
locks, and is watched for changes instead.
"""

import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from exportjobs.exports.sources.base import bad_query, source_busy, source_down

PASSING = ("IOERR", "FULL", "NOMEM", "PROTOCOL", "INTERRUPT")
COPY_PAGES = 4096
CLOCK_TICK = 0.02  # Two writes that are closer together than this may leave a file with the same time.


class OpenFile:
    takes_locks = False  # Whether the connection is ours alone, and reads under SQLite's locks.
    _is_copy = False

    def __init__(self, path: Path) -> None:
        self._path = path.resolve()
        self._wal, self._shm = (Path(f"{self._path}-{suffix}") for suffix in ("wal", "shm"))
        self._version: tuple[int, ...] | None = None  # This is set only if the file is read as immutable.
        is_foreign = self._path.exists() and os.geteuid() not in (0, self._path.stat().st_uid)
        may_add_files = not is_foreign and os.access(self._path.parent, os.W_OK)
        if self._path.exists() and not may_add_files and self._is_wal_mode():
            self.connection = self._open_wal()
        else:
            self.connection = self._connect()
        self.takes_locks = self._version is None

    def move_to_copy(self, check: Callable[[], object]) -> None:
        """Replace the connection with one to a temporary copy of what it sees. `check` raises to stop the copying."""
        original, copy = self.connection, sqlite3.connect("", uri=True, isolation_level=None, check_same_thread=False)
        self.connection, self.takes_locks, self._is_copy = copy, False, True
        with closing(original):
            original.backup(copy, pages=COPY_PAGES, progress=lambda *_: check())

    @property
    def original_path(self) -> str | None:
        """The path of the file, if the connection is to a copy of it."""
        return str(self._path) if self._is_copy else None

    def check_unchanged(self) -> None:
        if self._version and self._version != self._current_version():
            raise source_busy("the SQLite file was changed while it was read")

    def _open_wal(self) -> sqlite3.Connection:
        while True:
            version = self._current_version()
            if not self._wal.exists():
                if time.time_ns() - version[0] < CLOCK_TICK * 1e9:
                    time.sleep(CLOCK_TICK)
                self._version = version
                return self._connect("&immutable=1")
            connection = self._connect()
            with suppress(sqlite3.Error):  # The first read opens the two files. Any error will come again.
                connection.execute("PRAGMA schema_version")
            if not self._has_made_files():
                return connection
            connection.close()  # The owner closed the database just before we opened it.
            self._wal.unlink(missing_ok=True)
            self._shm.unlink(missing_ok=True)

    def _has_made_files(self) -> bool:
        """Whether we made the `-wal` file: it is empty and our own, although we cannot write the database."""
        with suppress(FileNotFoundError):
            log = self._wal.stat()
            is_ours = log.st_uid == os.geteuid() != self._path.stat().st_uid
            return is_ours and not log.st_size and not os.access(self._path, os.W_OK)
        return False

    def _is_wal_mode(self) -> bool:
        """SQLite cannot open WAL mode without locks. Reading the header with `open` would drop this process's locks."""
        try:
            with closing(self._connect("&nolock=1")) as connection:
                connection.execute("PRAGMA schema_version")
        except sqlite3.Error as error:
            return error.sqlite_errorcode == sqlite3.SQLITE_CANTOPEN and os.access(self._path, os.R_OK)
        return False

    def _current_version(self) -> tuple[int, ...]:
        status = self._path.stat()
        return status.st_mtime_ns, status.st_size, status.st_ino

    def _connect(self, options: str = "") -> sqlite3.Connection:
        uri = f"{self._path.as_uri()}?mode=ro{options}"
        return sqlite3.connect(uri, timeout=0, uri=True, isolation_level=None, check_same_thread=False)


def _name(error: Exception) -> str:
    return str(getattr(error, "sqlite_errorname", "")).removeprefix("SQLITE_")


@contextmanager
def translated_errors() -> Iterator[None]:
    """Turn SQLite's errors into those that a job reports."""
    try:
        yield
    except sqlite3.Error as error:
        name = _name(error)
        if name.startswith(("BUSY", "LOCKED")):
            raise source_down() from error
        if name.startswith(("CANTOPEN", "READONLY_")):
            raise source_busy("SQLite lacks the permission to open or make the files beside it") from error
        raise (source_busy(str(error)) if name.startswith(PASSING) else bad_query()) from error
