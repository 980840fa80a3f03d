"""A SQLite file as a source, opened read-only."""

import base64
import re
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

from exportjobs.errors import ConfigError
from exportjobs.exports.columns import Column, Kind
from exportjobs.exports.sources.base import (
    CONNECT_TIMEOUT,
    Block,
    Session,
    Source,
    UntypedColumn,
    bad_query,
    source_down,
)
from exportjobs.exports.sources.sql import SQLITE, Condition, Owner, Relation, Select, Sql, Value
from exportjobs.exports.sources.sqlite_blocks import FIRST_ROWID, LAST_ROWID, Scan, spool
from exportjobs.exports.sources.sqlite_types import column_of, rare_token

TABLES = r"SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite\_%' ESCAPE '\'"
PASSING = ("BUSY", "LOCKED", "CANTOPEN", "IOERR", "FULL", "NOMEM", "PROTOCOL", "INTERRUPT", "READONLY_")
# The caches, in KiB, hold a block, whose pages are read twice: once to find where it ends.
SETTINGS = (
    "temp_store = FILE",
    "temp.page_size = 65536",
    "temp.journal_mode = OFF",
    "cache_size = -8000",
    "temp.cache_size = -8000",
)
# Programs write the same moment in several ways. Filled out from these, they compare as moments do.
MOMENTS = {Kind.TIMESTAMP: "0000-00-00 00:00:00.000000", Kind.TIME: "00:00:00.000000"}


class SqliteSource(Source):
    dialect = SQLITE

    def __init__(self, url: str) -> None:
        name = url.removeprefix("sqlite:///")
        if name in (url, "", ":memory:"):
            raise ConfigError("a SQLite source must name a file: sqlite:///shop.db, or sqlite:////absolute/shop.db")
        self._path = Path(name).expanduser().absolute()
        super().__init__(f"sqlite:///{self._path}")

    def connect(self) -> Session:
        try:
            uri = f"{self._path.as_uri()}?mode=ro"
            return SqliteSession(sqlite3.connect(uri, 0, uri=True, isolation_level=None, check_same_thread=False))
        except sqlite3.Error as error:
            raise source_down() from ConfigError(f"{self._path}: {error}")


class SqliteSession(Session):
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        connection.text_factory = bytes
        connection.create_function("exportjobs_token", 2, rare_token, deterministic=True)
        connection.create_function("exportjobs_utc", 1, _in_utc, deterministic=True)
        self._longest = connection.getlimit(sqlite3.SQLITE_LIMIT_LENGTH)
        self._interrupted = threading.Event()
        self._values: list[Any] = []
        self._sql = _Sql(SQLITE, self._bind)

    def tables(self) -> list[tuple[str, ...]]:
        with _errors():
            return sorted((name.decode(),) for (name,) in self._run(TABLES))

    def describe(self, relation: Relation) -> list[Column]:
        # `sqlite3` shows no declared types for a query, but SQLite does for a view, which may have no parameters.
        with _errors():
            if not self._connection.in_transaction:
                for setting in SETTINGS:
                    self._run(f"PRAGMA {setting}")
                self._run("BEGIN")
            self._run("DROP VIEW IF EXISTS temp.exportjobs_view")
            self._run(f"CREATE TEMP VIEW exportjobs_view AS {Sql(SQLITE, lambda _: 'NULL').relation(relation)}")
            found = self._run("PRAGMA temp.table_info(exportjobs_view)")
            if relation.table:  # a view renames a column that is called `true` or `false`
                found = self._run("SELECT * FROM pragma_table_xinfo(?) WHERE hidden <> 1", relation.table[-1])
        columns, seen = [], set()
        for _, name, declared, *_ in found:
            stem = re.sub(rb":\d+$", b"", name)  # a view calls the second `id` `id:1`
            is_repeat = stem.lower() in seen and not relation.table
            columns.append(column_of((stem if is_repeat else name).decode(), declared.decode()))
            seen.add(name.lower())
        return columns

    def estimate(self, select: Select) -> int | None:
        """SQLite's plans show no counts, so this is the size of the largest table that is read."""
        tables = set()

        def note(action: int, table: str | None, *_: object) -> int:
            if action == sqlite3.SQLITE_READ and table:
                tables.add(table)
            return sqlite3.SQLITE_OK

        with _errors():
            self._connection.set_authorizer(note)
            self._run(f"EXPLAIN {self._sql.select(select)}")
            self._connection.set_authorizer(None)
            scans = [Scan(self._run, SQLITE.quote(table), {}) for table in tables if self._has_rowids(table)]
            return max((scan.estimate() for scan in scans), default=None)

    def fetch(self, select: Select, emit: Callable[[Block], None]) -> None:
        with _errors():
            if self._is_plain_scan(select):
                cells = {self._sql.column(select, column): column for column in select.columns}
                Scan(self._run, SQLITE.quote(*select.relation.table), cells).read(emit, select.limit)
            else:
                spool(self._connection, self._run, self._sql.select(select), select, emit)

    def interrupt(self) -> None:
        self._interrupted.set()
        self._connection.interrupt()

    def close(self) -> None:
        self._connection.close()

    def _is_plain_scan(self, select: Select) -> bool:
        """Whether this is all of a table, in the order of its rowids."""
        if select.relation.query or select.where or any(descending for _, descending in select.order):
            return False
        plan = [row[-1] for row in self._run(f"EXPLAIN QUERY PLAN {self._sql.select(select)}")]
        return self._has_rowids(select.relation.table[-1]) and (not select.order or plan == [b"SCAN q"])

    def _has_rowids(self, table: str) -> bool:
        shapes = [(row[2], row[4]) for row in self._run(f"PRAGMA table_list({SQLITE.quote(table)})")]
        names = [row[1].lower() for row in self._run(f"PRAGMA table_xinfo({SQLITE.quote(table)})")]
        return shapes == [(b"table", 0)] and b"_rowid_" not in names

    def _run(self, statement: str, *given: Any, longest: int | None = None) -> list[Any]:
        """SQLite's own wait for a lock cannot be interrupted, so the waiting is done here."""
        self._connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, min(longest or self._longest, self._longest))
        parts = statement.split("\0")
        statement, values = "?".join(parts[::2]), given or [self._values[int(number)] for number in parts[1::2]]
        deadline = time.monotonic() + CONNECT_TIMEOUT
        while True:
            try:
                return self._connection.execute(statement, values).fetchall()
            except sqlite3.OperationalError as error:
                if not _name(error).startswith("BUSY") or time.monotonic() > deadline or self._interrupted.wait(0.005):
                    raise

    def _bind(self, value: Value) -> str:
        """A mark that `_run` turns into `?`. SQLite takes quadratic time over named or numbered placeholders."""
        mark = f"\0{len(self._values)}\0"
        self._values.append(_stored(value.value))
        return f"({mark} COLLATE BINARY)" if value.kind is Owner else mark


class _Sql(Sql):
    def condition(self, select: Select, condition: Condition) -> str:
        column, operator, operand = condition
        cell = self.column(select, column)
        if operator == "null":
            return self.compare(cell, operator, operand)
        items = operand.value if operator == "in" else [operand.value]

        def test(expression: str, values: list[Any]) -> str:
            return self.compare(expression, operator, operand._replace(value=values if operator == "in" else values[0]))

        if zeros := MOMENTS.get(column.kind):
            filled = f"replace({cell}, 'T', ' ') || substr('{zeros}', length({cell}) + 1)"
            filled = f"CASE WHEN substr({cell}, 17) GLOB '*[Z+-]*' THEN exportjobs_utc({cell}) ELSE {filled} END"
            return test(filled, [item.isoformat(timespec="microseconds").replace("T", " ") for item in items])
        if isinstance(column, UntypedColumn):
            numbers = [
                Decimal(item) if re.fullmatch(r"-?\d+(\.\d+)?([eE][+-]?\d{1,3})?", item) else item for item in items
            ]
            return f"""CASE WHEN +{cell} < '' THEN {test(cell, numbers)} WHEN +{cell} < x'' THEN {test(cell, items)}
                ELSE {test(cell, list(map(_blob, items)))} END"""
        return test(cell, items)


def _in_utc(cell: Any) -> Any:
    """A timestamp that has an offset, in the form in which the others are compared."""
    try:
        moment = datetime.fromisoformat(cell)
        return (moment.replace(tzinfo=None) - (moment.utcoffset() or timedelta())).isoformat(" ", "microseconds")
    except (TypeError, ValueError, OverflowError):
        return cell


def _blob(text: str) -> bytes | str:
    try:
        return base64.b64decode(text, validate=True)
    except ValueError:
        return text


def _stored(value: Any) -> Any:
    """A value in the form in which Django and SQLAlchemy store it."""
    if isinstance(value, int | Decimal):
        return int(value) if FIRST_ROWID <= value <= LAST_ROWID and value == int(value) else float(Decimal(value))
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC).replace(tzinfo=None)
    return value if value is None or isinstance(value, float | bytes) else str(value)


def _name(error: Exception) -> str:
    return str(getattr(error, "sqlite_errorname", "")).removeprefix("SQLITE_")


@contextmanager
def _errors() -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise (source_down() if _name(error).startswith(PASSING) else bad_query()) from error
