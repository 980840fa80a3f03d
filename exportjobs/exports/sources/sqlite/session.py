"""A SQLite file as a source, opened read-only."""

import os
import re
import sqlite3
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

from exportjobs.errors import ConfigError, Unavailable
from exportjobs.exports.model.columns import SourceColumn
from exportjobs.exports.sources.base import (
    CONNECT_TIMEOUT,
    Block,
    Session,
    Source,
    bad_query,
    source_busy,
)
from exportjobs.exports.sources.source_state import Horizon, Identity
from exportjobs.exports.sources.sqlite.connect import OpenFile, translated_errors
from exportjobs.exports.sources.sqlite.dialect import SqliteSql
from exportjobs.exports.sources.sqlite.fetch import Packed, Scan, spool
from exportjobs.exports.sources.sqlite.identity import find_identity
from exportjobs.exports.sources.sqlite.read_ahead import backlog
from exportjobs.exports.sources.sqlite.types import column_of, rare_token
from exportjobs.exports.sql.select import SQLITE, Relation, Select, Sql
from exportjobs.exports.sql.subqueries import sqlite_without_rows
from exportjobs.settings import sqlite_path
from exportjobs.sqlite_locks import execute_when_free

TABLES = r"SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT LIKE 'sqlite\_%' ESCAPE '\'"
NO_PERMISSION = "the service lacks the permission to read the dataset's SQLite file"
# The caches, in KiB, hold a block, whose pages are read twice: once to find where it ends.
SETTINGS = (
    "temp_store = FILE",
    "temp.page_size = 65536",
    "temp.journal_mode = OFF",
    "cache_size = -8000",
    "temp.cache_size = -8000",
)


class SqliteSource(Source):
    dialect = SQLITE

    def __init__(self, url: str) -> None:
        if (path := sqlite_path(url)) is None:
            raise ConfigError("a SQLite source must name a file: sqlite:///shop.db, or sqlite:////absolute/shop.db")
        self._path = path.absolute()
        super().__init__(f"sqlite:///{self._path}")

    def connect(self) -> Session:
        try:
            return SqliteSession(OpenFile(self._path), self.setup)
        except (sqlite3.Error, OSError) as error:
            # A missing file is more often a wrong path than an outage, so it uses up the job's attempts.
            is_denied = isinstance(error, PermissionError) or os.path.exists(self._path)
            fault = bad_query(NO_PERMISSION) if is_denied else Unavailable("the dataset's database is not available")
            raise fault from ConfigError(f"{self._path}: {NO_PERMISSION if is_denied else error}")


class SqliteSession(Session):
    def __init__(self, file: OpenFile, setup: Sequence[Relation] = ()) -> None:
        self._file, self._setup = file, setup
        self._interrupted = threading.Event()
        self._has_begun = self._locks_writers_out = False
        self._use(file.connection)

    def _use(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        connection.text_factory = bytes
        connection.create_function("exportjobs_token", 2, rare_token, deterministic=True)
        self._longest = connection.getlimit(sqlite3.SQLITE_LIMIT_LENGTH)
        self._sql = SqliteSql(connection)

    def horizon(self, now: datetime, sleep: Callable[[float], None]) -> Horizon:
        """There is one writer at a time, so an open transaction began to write after the newest row was committed."""
        return Horizon(now, follows_rows=True)

    def identity(self, relation: Relation) -> Identity:
        with translated_errors():
            return find_identity(self._run, relation.query or SQLITE.quote(*relation.table), self._file.original_path)

    def primary_key(self, relation: Relation) -> list[str]:
        if not (named := relation.table[::-1][:2]):  # The table's name, and then that of its database if it has one.
            return []
        statement = f"SELECT name FROM pragma_table_info({', '.join('?' * len(named))}) WHERE pk ORDER BY pk"
        with translated_errors():
            return [name.decode() for (name,) in self._run(statement, *named)]

    def tables(self) -> list[tuple[str, ...]]:
        with translated_errors():
            return sorted((name.decode(),) for (name,) in self._run(TABLES))

    def begin(self, relations: Sequence[Relation]) -> None:
        with translated_errors():
            if not self._has_begun:
                self._avoid_long_lock(len(relations))
                for setting in SETTINGS:
                    self._run(f"PRAGMA {setting}")
                for statement in self._setup:  # ATTACH and most pragmas do not work inside a transaction.
                    self._run(self._sql.relation(statement))
                self._run("BEGIN")
                self._run("SELECT 1 FROM main.sqlite_master LIMIT 1")  # The first read takes the snapshot.
                self._has_begun = True

    def describe(self, relation: Relation) -> list[SourceColumn]:
        # `sqlite3` shows no declared types for a query, but SQLite does for a view, which may have no parameters.
        self.begin([relation])
        with translated_errors():
            self._run("DROP VIEW IF EXISTS temp.exportjobs_view")
            self._run(f"CREATE TEMP VIEW exportjobs_view AS {Sql(SQLITE, lambda _: 'NULL').relation(relation)}")
            found = self._run("PRAGMA temp.table_info(exportjobs_view)")
        if relation.table:  # A view renames a column that is called `true` or `false`.
            return self.describe_tables([relation.table])[relation.table]
        columns, seen = [], set()
        for _, name, declared, *_ in found:
            stem = re.sub(rb":\d+$", b"", name)  # a view calls the second `id` `id:1`
            is_repeat = stem.lower() in seen
            columns.append(column_of((stem if is_repeat else name).decode(), declared.decode()))
            seen.add(name.lower())
        return self._named_as_typed(relation, columns)

    def describe_tables(self, tables: Sequence[tuple[str, ...]]) -> dict[tuple[str, ...], list[SourceColumn]]:
        found = {}
        with translated_errors():
            for table in tables:
                named = table[::-1][:2]  # The table's name, and then that of its database if it has one.
                marks = ", ".join("?" * len(named))
                rows = self._run(f"SELECT name, type FROM pragma_table_xinfo({marks}) WHERE hidden <> 1", *named)
                found[table] = [column_of(name.decode(), declared.decode()) for name, declared in rows]
        return found

    def estimate(self, select: Select) -> int | None:
        """SQLite's plans show no counts, so only a whole table has an estimate."""
        if select.relation.query or select.where:
            return None
        with translated_errors():
            has_rowids = self._has_rowids(select.relation.table[-1])
            return Scan(self._run, SQLITE.quote(*select.relation.table), {}).estimate() if has_rowids else None

    def fetch(self, select: Select, emit: Callable[[Block], None]) -> None:
        def emit_packed(packed: Packed) -> None:
            emit(Block(packed.decode, packed.size))

        if not self._locks_writers_out:
            self._read(select, emit_packed)
            return
        with backlog(emit_packed) as add, translated_errors():
            if not self._connection.in_transaction:
                self._run("BEGIN")
            self._read(select, add)
            self._run("COMMIT")

    def seeks(self, select: Select) -> bool:
        with translated_errors():
            plan = b" ".join(row[-1] for row in self._run(f"EXPLAIN QUERY PLAN {self._sql.select(select)}"))
        return not re.search(rb"TEMP B-TREE|MATERIALIZE|CO-ROUTINE|AUTOMATIC", plan)

    def interrupt(self) -> None:
        self._interrupted.set()
        self._connection.interrupt()

    def close(self) -> None:
        self._connection.close()

    def _avoid_long_lock(self, reads: int) -> None:
        """Outside WAL mode, a snapshot locks the file's writers out, so it must not last while a slow export writes.

        One read ends its snapshot with its last row. Several reads that share a snapshot get a copy of the file.
        """
        if not self._file.takes_locks:
            return
        self._run("BEGIN")
        self._run("SELECT 1 FROM main.sqlite_master LIMIT 1")
        is_wal = self._run("PRAGMA main.journal_mode") == [(b"wal",)]
        if is_wal or reads <= 1:
            self._locks_writers_out = not is_wal
            self._run("COMMIT")
            return
        try:
            self._file.move_to_copy(self._check_interrupt)
        finally:
            self._use(self._file.connection)

    def _check_interrupt(self) -> None:
        if self._interrupted.is_set():
            raise source_busy("it was interrupted")

    def _read(self, select: Select, emit: Callable[[Packed], None]) -> None:
        with translated_errors():
            if self._is_plain_scan(select):
                cells = {self._sql.column(select, column): column for column in select.columns}
                Scan(self._run, SQLITE.quote(*select.relation.table), cells).read(emit, select.limit)
            else:
                spool(self._connection, self._run, self._sql.statement(select), select, emit)

    def _named_as_typed(self, relation: Relation, columns: list[SourceColumn]) -> list[SourceColumn]:
        """A view calls `true` and `false` by their places, as `column1`. Only the query itself shows their names."""
        if not any(column.name == f"column{place}" for place, column in enumerate(columns, 1)):
            return columns
        if not (query := sqlite_without_rows(self._sql.relation(relation))):
            return columns
        with translated_errors():
            names = [name for name, *_ in self._connection.execute(*self._sql.bound(query)).description]
        pairs = zip(columns, names, strict=True)
        return [replace(column, name=name) if name.lower() in ("true", "false") else column for column, name in pairs]

    def _is_plain_scan(self, select: Select) -> bool:
        """Whether this is all of a table, in the order of its rowids."""
        if select.relation.query or select.where or select.offset or any(descending for _, descending in select.order):
            return False
        plan = [row[-1] for row in self._run(f"EXPLAIN QUERY PLAN {self._sql.select(select)}")]
        return self._has_rowids(select.relation.table[-1]) and (not select.order or plan == [b"SCAN q"])

    def _has_rowids(self, table: str) -> bool:
        """Whether this names one ordinary table with rowids. `PRAGMA table_list` would say, but needs SQLite 3.37."""
        stored = "SELECT rootpage > 0 FROM {}.sqlite_master WHERE type IN ('table', 'view') AND name = ? COLLATE NOCASE"
        databases = [SQLITE.quote(name.decode()) for _, name, _ in self._run("PRAGMA database_list")]
        if [row for database in databases for row in self._run(stored.format(database), table)] != [(1,)]:
            return False
        try:
            self._run(f"SELECT _rowid_ FROM {SQLITE.quote(table)} LIMIT 0")
        except sqlite3.OperationalError as error:
            if "_rowid_" not in str(error):
                raise
            return False
        return b"_rowid_" not in [row[1].lower() for row in self._run(f"PRAGMA table_xinfo({SQLITE.quote(table)})")]

    def _run(self, statement: str, *given: Any, longest: int | None = None) -> list[Any]:
        self._connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, min(longest or self._longest, self._longest))
        statement, values = self._sql.bound(statement)
        params, wait = given or values, self._interrupted.wait
        while True:
            try:
                rows = execute_when_free(self._connection, statement, params, CONNECT_TIMEOUT, wait).fetchall()
            except sqlite3.Error as error:
                self._check()
                if not (missing := re.fullmatch(r"no such collation sequence: (.*)", str(error))):
                    raise
                self._connection.create_collation(missing[1], partial(self._refuse_collation, missing[1]))
            else:
                self._check()
                return rows

    def _check(self) -> None:
        self._file.check_unchanged()
        if refusal := self._sql.filters.refusal:
            raise refusal from None

    def _refuse_collation(self, name: str, left: str, right: str) -> int:
        """Stand in for a collation that only the file's own program has. It is needed only if it is really called."""
        message = f"comparing or sorting that text needs the collation {name}, which only the file's own program has"
        self._sql.filters.refusal = bad_query(message)
        self._connection.interrupt()
        return 0
