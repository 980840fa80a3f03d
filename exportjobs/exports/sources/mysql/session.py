"""MySQL or MariaDB as a source."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from exportjobs.errors import ConfigError, JobError, needs_extra
from exportjobs.exports.model.columns import SourceColumn
from exportjobs.exports.sources.base import Block, Horizon, OpenWriters, Session, Source, bad_query
from exportjobs.exports.sql.select import MYSQL, Relation, Select

with needs_extra("mysql"):
    from exportjobs.exports.sources.mysql.connect import Address, parse_url
    from exportjobs.exports.sources.mysql.dialect import LIMITING, MysqlSql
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
        self._sql = MysqlSql(self._connection.is_mariadb, self._connection.texts)
        self._setup, self._has_begun = setup, False

    def horizon(self, now: datetime, earlier: OpenWriters | None, sleep: Callable[[float], None]) -> Horizon:
        """A user with only SELECT cannot see a replica's lag, but can see that it is read-only."""
        [server] = self._run("SELECT UTC_TIMESTAMP(6) AS now, @@read_only OR @@innodb_read_only AS is_replica")
        their_time = datetime.fromisoformat(server["now"]).replace(tzinfo=UTC)
        return Horizon(min(now, their_time), may_lag=server["is_replica"] == "1")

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
        query, order = self._sql.split(select.relation.query, {"order"})
        terms = {token.lower().strip('`"') for token in MYSQL.tokens(self._sql.split(order, LIMITING)[0])}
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
            if self._sql.owner_by_index and code_of(error.__cause__) in OUTSIDE_CHARSET:
                self._sql.owner_by_index = False  # The column's character set may be unable to hold this owner.
                self._open(relation)
