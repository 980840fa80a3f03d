"""MySQL or MariaDB as a source: one statement, in a read-only session that sets all that could change a value."""

import math
import re
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

from exportjobs.errors import ConfigError, JobError, needs_extra
from exportjobs.exports.columns import Column, Kind
from exportjobs.exports.sources.base import (
    BLOCK_CELLS,
    BLOCK_SECONDS,
    CONNECT_TIMEOUT,
    Block,
    Session,
    Source,
    UuidColumn,
    bad_query,
    block_bytes,
    source_down,
)
from exportjobs.exports.sources.mysql.url import options_of
from exportjobs.exports.sources.sql import MYSQL, Owner, Relation, Select, Value

with needs_extra("mysql"):
    import pymysql

    from exportjobs.exports.sources.mysql.errors import check_warnings, translated
    from exportjobs.exports.sources.mysql.sql import NO_LIMIT, MysqlSql
    from exportjobs.exports.sources.mysql.types import column_of
    from exportjobs.exports.sources.mysql.wire import Field, Wire

JSON_CHECK = r'CHECK \(json_valid\([`"](.+?)[`"]\)\)'

# Of the server's modes, those stay that decide what a query means. Others pad text, or make NULL of a zero date.
SYNTAX_MODES = {"ANSI_QUOTES", "PIPES_AS_CONCAT", "IGNORE_SPACE", "HIGH_NOT_PRECEDENCE", "NO_UNSIGNED_SUBTRACTION"}
SETTINGS = f"""
    time_zone = '+00:00', sql_select_limit = {NO_LIMIT}, sql_big_selects = 1, group_concat_max_len = {2**30},
    net_write_timeout = 3600, max_error_count = 65535
"""


class MysqlSource(Source):
    dialect = MYSQL

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self._options = options_of(url) | {"connect_timeout": CONNECT_TIMEOUT, "read_timeout": CONNECT_TIMEOUT}

    def connect(self) -> Session:
        with translated():
            return MysqlSession(self._options)


class MysqlSession(Session):
    def __init__(self, options: dict[str, Any]) -> None:
        self._connection = pymysql.connect(**options, autocommit=True, program_name="exportjobs")
        self._tag = f"/* exportjobs {secrets.token_hex(8)} */ "  # how the server's list of statements shows ours
        self._is_working = False
        self._texts: set[str] = set()  # that callers gave, by which an error or a warning is known to be theirs
        [(modes, version)] = self._run("SELECT @@sql_mode, @@version LIMIT 1")
        kept = ",".join(SYNTAX_MODES.intersection(modes.split(",")))
        self._run(f"SET sql_mode = '{kept}', {SETTINGS}")
        self._run("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        self._is_mariadb = "MariaDB" in version
        self._wire = Wire(self._connection)
        # With TLS left on, PyMySQL would load the system's certificates again, which takes longer than the kill.
        self._options: dict[str, Any] = options | {"ssl_disabled": not self._wire.is_encrypted}
        self._sql = MysqlSql(MYSQL, self._literal)
        self._owner: str | None = None

    def tables(self) -> list[tuple[str, ...]]:
        return [(name,) for name, kind in self._run("SHOW FULL TABLES") if kind != "SEQUENCE"]

    def describe(self, relation: Relation) -> list[Column]:
        with self._working():
            fields = self._wire.describe(self._tag + self._sql.relation(relation))
        if not fields:
            raise bad_query() from ConfigError("the query must be a SELECT")
        json = self._json_columns(fields)
        uuids = self._uuid_columns(fields)
        return [
            UuidColumn(f.name, Kind.TEXT) if _origin(f) in uuids else column_of(f, _origin(f) in json) for f in fields
        ]

    def estimate(self, select: Select) -> int | None:
        try:
            with self._working(), self._connection.cursor(pymysql.cursors.DictCursor) as cursor:
                form = "EXTENDED" if self._is_mariadb else "FORMAT=TRADITIONAL"
                cursor.execute(f"{self._tag}EXPLAIN {form} {self._sql.statement(select)}")
                steps = [step for step in cursor if step["id"] == 1 and step["rows"]]
        except JobError:  # Explaining a view needs SHOW VIEW. A real fault will show when the statement runs.
            return None
        counts = [(str(step["rows"]).split()[0], step["filtered"] or 100) for step in steps]  # MariaDB has `629 (5%)`
        return round(math.prod(int(rows) * percent / 100 for rows, percent in counts))

    def fetch(self, select: Select, emit: Callable[[Block], None]) -> None:
        from exportjobs.exports.sources.mysql.frames import decode  # which loads polars

        self._run(f"SET sql_select_limit = {NO_LIMIT if select.limit is None else select.limit}")
        with self._working():
            if len(self._wire.start(self._tag + self._sql.statement(select))) != len(select.columns):
                raise source_down() from ConfigError("the columns changed as the export began")
            most_bytes = block_bytes(len(select.columns))
            block: list[bytes] = []
            size, deadline = 0, time.monotonic() + BLOCK_SECONDS
            for rows, more in self._wire.rows():
                block += rows
                size += more
                if size > most_bytes or len(block) * len(select.columns) > BLOCK_CELLS or time.monotonic() > deadline:
                    emit(partial(decode, select.columns, block))
                    block, size, deadline = [], 0, time.monotonic() + BLOCK_SECONDS
        check_warnings(self._run(f"SHOW WARNINGS LIMIT {2**16}"), self._owner, self._texts)
        if block:
            emit(partial(decode, select.columns, block))

    def interrupt(self) -> None:
        """Stop waiting at once, then tell the server, which would work on until it next had a row to send."""
        was_working, self._is_working = self._is_working, False
        self._wire.cut()
        if was_working:
            with suppress(pymysql.Error), pymysql.connect(**self._options) as other, other.cursor() as cursor:
                # An id alone could be a stranger's, after a restart or behind a load balancer.
                cursor.execute("SHOW PROCESSLIST")
                for process, *details in cursor.fetchall():
                    if self._tag in str(details):
                        cursor.execute(f"KILL {process}")

    def close(self) -> None:
        if self._is_working:
            self.interrupt()
        self._connection.close()

    @contextmanager
    def _working(self) -> Iterator[None]:
        """Around a statement. If that is left unfinished, closing the session ends it on the server too."""
        self._is_working = True
        with translated(self._texts):
            try:
                yield
            except pymysql.Error:
                self._is_working = False
                raise
        self._is_working = False

    def _run(self, statement: str) -> tuple[Any, ...]:
        with self._working(), self._connection.cursor() as cursor:
            cursor.execute(self._tag + statement)
            return tuple(cursor.fetchall())

    def _json_columns(self, fields: list[Field]) -> set[tuple[bytes, str, str]]:
        """In MariaDB, JSON is long text with a check."""
        tables = {(f.db, f.org_table) for f in fields if f.db and f.type_code == pymysql.FIELD_TYPE.BLOB}
        found = set()
        for schema, table in tables if self._is_mariadb else ():
            with suppress(JobError):  # it is a view or a subquery, or the user may see only some of its columns
                [(_, definition, *_)] = self._run(f"SHOW CREATE TABLE {MYSQL.quote(schema.decode(), table)}")
                found |= {(schema, table, name) for name in re.findall(JSON_CHECK, definition)}
        return found

    def _uuid_columns(self, fields: list[Field]) -> set[tuple[bytes, str, str]]:
        """MariaDB describes its UUID as fixed text of 36 characters, of four bytes each."""
        tables = {(f.db, f.org_table) for f in fields if (f.type_code, f.length) == (pymysql.FIELD_TYPE.STRING, 144)}
        found = set()
        for schema, table in tables:
            with suppress(JobError):  # it is computed, or comes from a subquery
                columns = self._run(f"SHOW COLUMNS FROM {MYSQL.quote(schema.decode(), table)} WHERE Type = 'uuid'")
                found |= {(schema, table, name) for name, *_ in columns}
        return found

    def _literal(self, value: Value) -> str:
        given = value.value
        if value.kind is Owner and given is not None:  # most collations ignore letter case and spaces at the end
            self._owner = given
            collation = "utf8mb4_nopad_bin" if self._is_mariadb else "utf8mb4_0900_bin"
            return f"({self._connection.escape(str(given))} COLLATE {collation})"
        if isinstance(given, str):
            self._texts.add(given)
        if isinstance(given, datetime) and given.tzinfo:
            given = given.astimezone(UTC).replace(tzinfo=None)
        if isinstance(given, bytes):
            return f"x'{given.hex()}'"
        return self._connection.escape(given)


def _origin(field: Field) -> tuple[bytes, str, str]:
    return field.db, field.org_table, field.org_name
