"""PostgreSQL as a source: one read-only transaction, and COPY for the rows."""

import os
import select as polling
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from typing import Any
from uuid import UUID

from exportjobs.errors import needs_extra
from exportjobs.exports.columns import Column
from exportjobs.exports.sources.base import (
    BLOCK_CELLS,
    BLOCK_SECONDS,
    CONNECT_TIMEOUT,
    Block,
    Session,
    Source,
    bad_query,
    bad_value,
    block_bytes,
    source_down,
)
from exportjobs.exports.sources.postgres.types import CATALOG, CastColumn, column_of
from exportjobs.exports.sources.sql import POSTGRES, Condition, Relation, Select, Sql, Value
from exportjobs.store.db.postgres import options_of

with needs_extra("postgres"):
    import psycopg
    from psycopg.pq import ExecStatus, TransactionStatus

TURN_BYTES = 256 << 10  # psycopg keeps the GIL while rows are ready, so other threads get a turn this often

DEFAULTS = {
    "connect_timeout": CONNECT_TIMEOUT,
    "fallback_application_name": "exportjobs",
    # A database that vanishes without a word is noticed in a minute.
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "keepalives_count": 3,
}
# All of it is local to the transaction, so that nothing stays behind on a pooler's connection.
BEGIN = """
    BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
    SET LOCAL DateStyle = ISO; SET LOCAL TimeZone = UTC; SET LOCAL IntervalStyle = postgres;
    SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = hex; SET LOCAL standard_conforming_strings = on;
    SET LOCAL synchronize_seqscans = off
"""
TABLES = """
    SELECT CASE WHEN pg_table_is_visible(c.oid) THEN ARRAY[relname] ELSE ARRAY[nspname, relname] END::text[]
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT relispartition AND nspname !~ '^(pg_|information_schema$)'
        AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')
    ORDER BY 1
"""
# SQLSTATEs: the connection, a conflict on a standby or a deadlock, resources, a lock's timeout, a shutdown.
PASSING = ("08", "40", "53", "55P03", "57P")
SQL_TYPES = {bool: "boolean", float: "float8", Decimal: "numeric", date: "date", datetime: "timestamptz", UUID: "uuid"}


class PostgresSource(Source):
    dialect = POSTGRES

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self._options: dict[str, Any] = DEFAULTS | options_of(url, "the source")

    def connect(self) -> Session:
        with _errors():
            return PostgresSession(psycopg.connect(**self._options, autocommit=True, prepare_threshold=None))


class PostgresSession(Session):
    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._connection = connection
        self._sql = _Sql(POSTGRES, self._literal)

    def tables(self) -> list[tuple[str, ...]]:
        return [tuple(name) for (name,) in self._execute(TABLES)]

    def describe(self, relation: Relation) -> list[Column]:
        result = self._execute(f"SELECT * FROM ({self._sql.relation(relation)}) AS q LIMIT 0").pgresult
        assert result is not None
        fields = [(result.fname(at) or b"", result.ftype(at), result.fmod(at)) for at in range(result.nfields)]
        oids = ",".join({str(oid) for _, oid, _ in fields})
        catalog = {oid: facts for oid, *facts in self._execute(CATALOG.format(oids=oids))}
        return [column_of(name.decode(), modifier, *catalog[oid]) for name, oid, modifier in fields]

    def estimate(self, select: Select) -> int | None:
        self._execute("SAVEPOINT estimate")
        try:
            [(plans,)] = self._execute(f"EXPLAIN (FORMAT JSON) {self._sql.select(select)}")
        finally:
            self._execute("ROLLBACK TO estimate")
        return int(plans[0]["Plan"]["Plan Rows"])

    def fetch(self, select: Select, emit: Callable[[Block], None]) -> None:
        expressions = [self._sql.value(select, column) for column in select.columns]
        with _errors():
            self._connection.pgconn.send_query(f"COPY ({self._sql.select(select, expressions)}) TO STDOUT CSV".encode())
            self._await_result(ExecStatus.COPY_OUT)
            more = True
            while more:
                data = bytearray()
                rows, more = self._receive(data, len(expressions))
                if rows:
                    from exportjobs.exports.sources.postgres.frames import decode  # which loads polars

                    emit(partial(decode, select.columns, data, rows))
            self._await_result(ExecStatus.COMMAND_OK)
            self._await_result(None)

    def interrupt(self) -> None:
        try:
            self._connection.cancel_safe(timeout=CONNECT_TIMEOUT)
        except psycopg.OperationalError:  # the server cannot be told, so stop waiting for it
            with socket.socket(fileno=os.dup(self._connection.fileno())) as link:
                link.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        with suppress(psycopg.Error, OSError):
            if self._connection.info.transaction_status is TransactionStatus.ACTIVE:
                self.interrupt()  # or the server would work on until it next had a row to send
            else:
                self._connection.rollback()  # or a pooler would drop its own connection
        self._connection.close()

    def _execute(self, statement: str) -> psycopg.Cursor[Any]:
        with _errors():
            if self._connection.info.transaction_status is TransactionStatus.IDLE:
                self._connection.execute(BEGIN)
            return self._connection.execute(statement.encode())

    def _receive(self, data: bytearray, width: int) -> tuple[int, bool]:
        """Add rows to `data` until it is a block. Return their number, and whether more are to come."""
        pgconn = self._connection.pgconn
        next_row, rows, turn = pgconn.get_copy_data, 0, TURN_BYTES
        most_bytes, deadline = block_bytes(width), time.monotonic() + BLOCK_SECONDS
        while len(data) < most_bytes and rows * width < BLOCK_CELLS:
            size, row = next_row(1)
            if size == 0:
                pgconn.consume_input()
                size, row = next_row(1)
            while size > 0:  # all that the last read brought
                data += row
                rows += 1
                size, row = next_row(1)
            if size < 0:
                return rows, False
            if not self._is_readable(0):
                if rows and time.monotonic() > deadline:
                    break
                time.sleep(0.0005)  # waking for each of the server's packets costs more than reading them
                self._is_readable(BLOCK_SECONDS)
            elif len(data) > turn:
                turn = len(data) + TURN_BYTES
                time.sleep(0)
        return rows, True

    def _is_readable(self, seconds: float) -> bool:
        poll = polling.poll()
        poll.register(self._connection.fileno(), polling.POLLIN)
        return bool(poll.poll(seconds * 1000))

    def _await_result(self, status: ExecStatus | None) -> None:
        pgconn = self._connection.pgconn
        while pgconn.flush() or pgconn.is_busy():
            self._is_readable(0.01)
            pgconn.consume_input()
        if (result := pgconn.get_result()) and result.status != status:
            raise psycopg.errors.error_from_result(result)

    def _literal(self, value: Value) -> str:
        """COPY takes no bound values, so libpq quotes each. Text has no type, and takes that of what it meets."""
        given, kind, many = value
        if kind is int and given is not None and not many:
            return f"({given:d})"
        items = given if isinstance(given, list) else [given]
        texts = [None if item is None else rf"\x{item.hex()}" if kind is bytes else str(item) for item in items]
        literal = psycopg.sql.Literal(texts if isinstance(given, list) else texts[0]).as_string(self._connection)
        name = SQL_TYPES.get(kind)
        if kind is int:
            name = "bigint" if many else "integer"
        elif kind is datetime and not many and given and given.tzinfo is None:
            name = "timestamp"
        return f"CAST({literal} AS {name}{'[]' * many})" if name else f"({literal})"


class _Sql(Sql):
    def value(self, select: Select, column: Column) -> str:
        name = self.column(select, column)
        return column.template.format(name) if isinstance(column, CastColumn) else name

    def condition(self, select: Select, condition: Condition) -> str:
        column, operator, operand = condition
        if operand.kind is float:  # as text it takes the column's own width: 0.1 as a double equals no `real`
            operand = operand._replace(kind=str)
        return self.compare(self.value(select, column), operator, operand)


@contextmanager
def _errors() -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        state = error.sqlstate
        if state.startswith(PASSING) if state else not isinstance(error, psycopg.ProgrammingError | psycopg.DataError):
            raise source_down() from error
        if state and state.startswith("22") and error.diag.statement_position:  # a bad literal, not a bad row
            raise bad_value() from error
        raise bad_query() from error
