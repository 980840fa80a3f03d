"""MySQL or MariaDB as a source: one statement, in a read-only session that sets all that could change a value."""

import math
import re
import secrets
import time
from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

from exportjobs.errors import ConfigError, JobError, needs_extra
from exportjobs.exports.columns import Column
from exportjobs.exports.sources.base import CONNECT_TIMEOUT, Block, Session, Source, bad_query, source_down
from exportjobs.exports.sources.mysql_url import options_of
from exportjobs.exports.sources.sql import LIMITING, MYSQL, Condition, Owner, Relation, Select, Sql, Value

with needs_extra("mysql"):
    import pymysql

    from exportjobs.exports.sources.mysql_errors import check_warnings, translated
    from exportjobs.exports.sources.mysql_types import MysqlColumn, column_of
    from exportjobs.exports.sources.mysql_wire import Field, Wire

BLOCK_BYTES, COLUMN_BYTES = 2 << 20, 8 << 10  # whichever allows more: each column of a block has a fixed cost
BLOCK_CELLS = 1 << 20
BLOCK_SECONDS = 0.25
NO_LIMIT = 2**64 - 1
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
        [(modes, version)] = self._run("SELECT @@sql_mode, @@version LIMIT 1")
        kept = ",".join(SYNTAX_MODES.intersection(modes.split(",")))
        self._run(f"SET sql_mode = '{kept}', {SETTINGS}")
        self._run("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        self._is_mariadb = "MariaDB" in version
        self._wire = Wire(self._connection)
        # With TLS left on, PyMySQL would load the system's certificates again, which takes longer than the kill.
        self._options: dict[str, Any] = options | {"ssl_disabled": not self._wire.is_encrypted}
        self._sql = _Sql(MYSQL, self._literal)
        self._owner: str | None = None

    def tables(self) -> list[tuple[str, ...]]:
        return [(name,) for name, kind in self._run("SHOW FULL TABLES") if kind != "SEQUENCE"]

    def describe(self, relation: Relation) -> list[Column]:
        with self._working():
            fields = self._wire.describe(self._tag + self._sql.relation(relation))
        if not fields:
            raise bad_query() from ConfigError("the query must be a SELECT")
        json = self._json_columns(fields)
        return [column_of(field, (field.db, field.org_table, field.org_name) in json) for field in fields]

    def estimate(self, select: Select) -> int | None:
        with self._working(), self._connection.cursor(pymysql.cursors.DictCursor) as cursor:
            form = "EXTENDED" if self._is_mariadb else "FORMAT=TRADITIONAL"
            cursor.execute(f"{self._tag}EXPLAIN {form} {self._sql.statement(select)}")
            steps = [step for step in cursor if step["id"] == 1 and step["rows"]]
        counts = [(str(step["rows"]).split()[0], step["filtered"] or 100) for step in steps]  # MariaDB has `629 (5%)`
        return round(math.prod(int(rows) * percent / 100 for rows, percent in counts))

    def fetch(self, select: Select, emit: Callable[[Block], None]) -> None:
        from exportjobs.exports.sources.mysql_frames import decode  # which loads polars

        self._run(f"SET sql_select_limit = {min(select.limit or NO_LIMIT, NO_LIMIT)}")
        with self._working():
            if len(self._wire.start(self._tag + self._sql.statement(select))) != len(select.columns):
                raise source_down() from ConfigError("the columns changed as the export began")
            most_bytes = max(BLOCK_BYTES, COLUMN_BYTES * len(select.columns))
            block: list[bytes] = []
            size, deadline = 0, time.monotonic() + BLOCK_SECONDS
            for rows, more in self._wire.rows():
                block += rows
                size += more
                if size > most_bytes or len(block) * len(select.columns) > BLOCK_CELLS or time.monotonic() > deadline:
                    emit(partial(decode, select.columns, block))
                    block, size, deadline = [], 0, time.monotonic() + BLOCK_SECONDS
        check_warnings(self._run(f"SHOW WARNINGS LIMIT {2**16}"), self._owner)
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
        with translated():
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

    def _literal(self, value: Value) -> str:
        given = value.value
        if value.kind is Owner and given is not None:  # most collations ignore letter case and spaces at the end
            self._owner = given
            collation = "utf8mb4_nopad_bin" if self._is_mariadb else "utf8mb4_0900_bin"
            return f"({self._connection.escape(str(given))} COLLATE {collation})"
        if isinstance(given, datetime) and given.tzinfo:
            given = given.astimezone(UTC).replace(tzinfo=None)
        if isinstance(given, bytes):
            return f"x'{given.hex()}'"
        return self._connection.escape(given)


class _Sql(Sql):
    def statement(self, select: Select) -> str:
        """A query stays as typed if it can, since the server may copy all of a subquery before it sends a row."""
        columns = select.columns
        extras = [column.plus if isinstance(column, MysqlColumn) else "" for column in columns]
        is_reshaped = columns != select.available or select.where or select.order or any(extras)
        words = self.outer_words(select.relation.query)
        is_limited = select.limit and (words & LIMITING or "select" not in words)  # either may beat `sql_select_limit`
        if select.relation.table or is_reshaped or is_limited:
            return self.select(select, [self.column(select, c) + plus for c, plus in zip(columns, extras, strict=True)])
        return self.relation(select.relation)

    def alias(self, select: Select, column: Column) -> str:
        """Its own name if that is allowed, since MariaDB looks for a UNION's ORDER BY among the new names."""
        is_allowed = re.fullmatch("[ -\uffff]{1,64}(?<! )", column.name) and select.namesakes[column.name.lower()] == 1
        return MYSQL.quote(column.name) if is_allowed else super().alias(select, column)

    def condition(self, select: Select, condition: Condition) -> str:
        column, operator, operand = condition
        if isinstance(column, MysqlColumn) and column.is_single and operator != "null":
            given = operand.value
            operand = operand._replace(value=list(map(_single, given)) if operator == "in" else _single(given))
        return self.compare(self.column(select, column), operator, operand)


def _single(number: float) -> float:
    """The number as a FLOAT holds it, for no FLOAT equals the double 0.1."""
    [narrowed] = array("f", [number])
    return narrowed if math.isfinite(narrowed) else number
