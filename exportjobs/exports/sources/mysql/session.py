"""MySQL or MariaDB as a source."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime

from exportjobs.errors import ConfigError, JobError, needs_extra
from exportjobs.exports.model.columns import Kind, SourceColumn
from exportjobs.exports.sources.base import Block, Session, Source, bad_query, source_busy
from exportjobs.exports.sources.mysql.horizon import find_horizon, oldest_uncommitted, stamp_and_checksum
from exportjobs.exports.sources.mysql.identity import find_identity
from exportjobs.exports.sources.source_state import Horizon, Identity
from exportjobs.exports.sql.select import MYSQL, Condition, Relation, Select, Value
from exportjobs.exports.sql.subqueries import mysql_order

with needs_extra("mysql"):
    from pymysql.constants import FIELD_TYPE

    from exportjobs.exports.sources.mysql.connect import Address, parse_url
    from exportjobs.exports.sources.mysql.dialect import MysqlSql
    from exportjobs.exports.sources.mysql.fetch import stream_rows
    from exportjobs.exports.sources.mysql.statements import OUTSIDE_CHARSET, Connection, code_of
    from exportjobs.exports.sources.mysql.types import MysqlColumn, columns_of, table_fields

MOST_SORTED_BYTES = 8 << 20  # The server's limit for `max_sort_length`.


class MysqlSource(Source):
    dialect = MYSQL

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self._address = parse_url(url)

    def connect(self) -> Session:
        return MysqlSession(self._address, self.setup)


class MysqlSession(Session):
    def __init__(self, address: Address, setup: Sequence[Relation] = ()) -> None:
        self._connection = Connection(address)
        self._run = self._connection.run
        self._sql = MysqlSql(self._connection.is_mariadb, self._connection.texts, self._run)
        self._setup, self._has_begun = setup, False
        self._server = address.unix_socket or (address.host, address.port)

    def horizon(self, now: datetime, sleep: Callable[[float], None]) -> Horizon:
        return find_horizon(self._rows, now)

    def identity(self, relation: Relation) -> Identity:
        """Servers have no id that their replicas share, so only a cursor goes by the server's address."""
        identity = find_identity(self._rows, relation.query or MYSQL.quote(*relation.table))
        return identity._replace(version=self._server)

    def tests_for_no_time(self, select: Select, stamp: SourceColumn) -> list[Condition]:
        """No index helps the test for a day such as 2026-00-00, so it is used only if the column has one."""
        # Only a zero date is below the type's range. MySQL finds no row at all if the bound is outside that range.
        earliest = "1970-01-01 00:00:01" if stamp.kind is Kind.TIMESTAMPTZ else "1000-01-01"
        tests = [*super().tests_for_no_time(select, stamp), Condition(stamp, "lt", Value(earliest, str))]
        if stamp.kind is Kind.TIMESTAMPTZ and select.relation.table:  # A TIMESTAMP has no such days.
            return tests
        no_day = Condition(stamp, "no_such_day", Value(True, bool))
        found = self._run(self._sql.select(replace(select, where=(no_day,), order=(), limit=1), ["1"]))
        return [*tests, no_day] if found else tests

    def oldest_uncommitted(self, select: Select, stamp: SourceColumn) -> str | None:
        """The isolation level cannot change within a transaction, so this ends the snapshot and takes another."""
        cells = [self._sql.column(select, c) + (c.plus if isinstance(c, MysqlColumn) else "") for c in select.columns]
        rows = self._sql.select(select, stamp_and_checksum(self._sql.column(select, stamp), cells))
        columns = self.describe(select.relation)
        self._run("COMMIT")
        oldest = oldest_uncommitted(self._rows, rows)
        self._run("START TRANSACTION")
        self._open(select.relation)
        if self.describe(select.relation) != columns:
            raise source_busy("the columns changed as the export began")
        return oldest

    def sorts_as_it_compares(self, select: Select, column: SourceColumn) -> bool:
        """MariaDB sorts a CHAR with its padding, which a NO PAD collation then compares without."""
        if not (self._connection.is_mariadb and column.kind is Kind.TEXT):
            return True
        none = replace(select, where=(), order=(), limit=0)
        rows = self._sql.select(none, [f"{self._sql.column(select, column)} AS k"])
        if self._connection.describe(rows)[0].type_code != FIELD_TYPE.STRING:
            return True
        [[collation]] = self._rows(f"SELECT COLLATION(MAX(k)) FROM ({rows}) AS keyed")
        return "nopad" not in collation

    def begin(self, relations: Sequence[Relation]) -> None:
        """Lock the tables' definitions. InnoDB takes the snapshot at the first read, which comes after that.

        With the snapshot first, a table that was filled and renamed into place in between would look empty.
        """
        if not self._has_begun:
            self._has_begun = True
            self._run("START TRANSACTION")
            for statement in self._setup:
                self._run(self._sql.relation(statement))
                self._connection.apply_settings()  # The next statement's values are quoted for these settings.
            for relation in relations:
                self._open(relation)

    def primary_key(self, relation: Relation) -> list[str]:
        indexed = self._run(f"SHOW KEYS FROM {MYSQL.quote(*relation.table)}") if relation.table else []
        return [column["Column_name"] for column in indexed if column["Key_name"] == "PRIMARY"]

    def tables(self) -> list[tuple[str, ...]]:
        return [(name,) for name, kind in map(dict.values, self._run("SHOW FULL TABLES")) if kind != "SEQUENCE"]

    def describe(self, relation: Relation) -> list[SourceColumn]:
        if relation.table:
            fields = table_fields(self._connection, relation.table)
        elif not (fields := self._connection.describe(self._sql.relation(relation))):
            raise bad_query() from ConfigError("the query must be a SELECT")
        return columns_of(self._connection, fields)

    def prepare(self, select: Select) -> None:
        """Have long text sorted by all of its length, in `order_by` and in the query's own ORDER BY."""
        query, terms = mysql_order(select.relation.query)
        own = [column for place, column in enumerate(select.available, 1) if {column.name.lower(), str(place)} & terms]
        self._make_room_to_sort(replace(select, relation=replace(select.relation, query=query), where=()), own)
        self._make_room_to_sort(select, [column for column, _ in select.order])

    def estimate(self, select: Select) -> int | None:
        form = "EXTENDED" if self._connection.is_mariadb else "FORMAT=TRADITIONAL"
        steps = self._run(f"EXPLAIN {form} {self._sql.statement(select)}")
        # MariaDB may add a remark to the rows, as in `629 (5%)`.
        counts = [(step["rows"].split()[0], step["filtered"]) for step in steps if step["id"] == "1" and step["rows"]]
        return round(math.prod(int(rows) * (float(percent or 0) or 100) / 100 for rows, percent in counts))

    def fetch(self, select: Select, emit: Callable[[Block], None]) -> None:
        stream_rows(self._connection, self._sql, select, emit)

    def interrupt(self) -> None:
        self._connection.interrupt()

    def close(self) -> None:
        self._connection.close()

    def _rows(self, statement: str) -> list[list[str]]:
        return [list(row.values()) for row in self._run(statement)]

    def _make_room_to_sort(self, select: Select, columns: Sequence[SourceColumn]) -> None:
        """Raise `max_sort_length` just as far as the rows need, since the server may pad every sort key to it."""
        long = [column for column in columns if isinstance(column, MysqlColumn) and column.is_long]
        if not long or select.limit == 0:
            return
        lengths = [f"MAX(CHAR_LENGTH({self._sql.column(select, c)})) AS c{at}" for at, c in enumerate(long)]
        [longest] = self._run(self._sql.select(replace(select, order=(), limit=None), lengths))
        needed = 8 * max(int(length or 0) for length in longest.values())  # A character may have several weights.
        if needed > MOST_SORTED_BYTES:
            raise bad_query("the dataset is sorted by a column whose values are too long for the database to sort")
        room = 32 * needed * len(long)  # The buffer must hold at least 15 keys.
        self._run(
            f"SET max_sort_length = CAST(GREATEST(@@max_sort_length, {needed}) AS UNSIGNED),"
            f" sort_buffer_size = CAST(GREATEST(@@sort_buffer_size, {room}) AS UNSIGNED)"
        )

    def _open(self, relation: Relation) -> None:
        """Any other error is dropped here, since `describe` or `fetch` meets it again."""
        try:
            self._run(self._sql.opening(relation))
        except JobError as error:
            if self._sql.rules.by_index and code_of(error.__cause__) in OUTSIDE_CHARSET:
                self._sql.rules.by_index = False  # The column's character set may be unable to hold this owner.
                self._open(relation)
