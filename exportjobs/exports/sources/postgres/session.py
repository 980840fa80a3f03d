"""PostgreSQL as a source: one read-only transaction, and COPY for the rows."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

import msgspec

from exportjobs.errors import JobError, needs_extra
from exportjobs.exports.model.columns import SourceColumn
from exportjobs.exports.sources.base import Block, Session, Source
from exportjobs.exports.sources.postgres.identity import find_identity
from exportjobs.exports.sources.postgres.types import TYPES, Type, column_of
from exportjobs.exports.sources.source_state import Horizon, Identity
from exportjobs.exports.sql.select import POSTGRES, Condition, Relation, Select, Value

with needs_extra("postgres"):
    import psycopg

    from exportjobs.exports.sources.postgres.connect import connect_error, parse_url
    from exportjobs.exports.sources.postgres.dialect import PostgresSql
    from exportjobs.exports.sources.postgres.encodings import encoding_for
    from exportjobs.exports.sources.postgres.fetch import copy_rows
    from exportjobs.exports.sources.postgres.horizon import find_horizon
    from exportjobs.exports.sources.postgres.pages import page_ranges
    from exportjobs.exports.sources.postgres.plans import EXPLAIN, Plan, inputs_of, only_seeks
    from exportjobs.exports.sources.postgres.policies import unbound_tables
    from exportjobs.exports.sources.postgres.transaction import ReadTransaction, rows_of
    from exportjobs.exports.sources.postgres.wire import Wire

TABLES = """
    SELECT CASE WHEN pg_table_is_visible(c.oid) THEN ARRAY[relname] ELSE ARRAY[nspname, relname] END::text[]
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT relispartition AND nspname !~ '^(pg_|information_schema$)'
        AND has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT')
    ORDER BY 1
"""
GRANTED_COLUMNS = """
    SELECT place, attname, atttypid::bigint, atttypmod
    FROM (SELECT to_regclass(name) AS id, place FROM unnest({names}::text[]) WITH ORDINALITY AS t(name, place) OFFSET 0)
        AS tables JOIN pg_attribute ON attrelid = id
    WHERE attnum > 0 AND NOT attisdropped AND has_column_privilege(attrelid, attnum, 'SELECT') ORDER BY place, attnum
"""
# A primary key does not cover the tables that inherit from its own, and replication does not check a deferrable one.
PRIMARY_KEY = """
    SELECT attname FROM pg_constraint k JOIN pg_class c ON c.oid = conrelid JOIN pg_index ON indexrelid = conindid
        JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY(conkey)
    WHERE conrelid = to_regclass({table}) AND contype = 'p'
        AND indisvalid AND indimmediate AND (relkind = 'p' OR NOT relhassubclass)
    ORDER BY array_position(conkey, attnum)
"""


class PostgresSource(Source):
    dialect = POSTGRES
    shares_snapshots = True

    def __init__(self, url: str) -> None:
        super().__init__(url)
        self._options, self._search_path = parse_url(url)

    def connect(self) -> "PostgresSession":
        try:
            connection = psycopg.connect(**self._options, autocommit=True, prepare_threshold=None)
        except psycopg.Error as error:
            raise connect_error(error) from error
        return PostgresSession(connection, self._search_path, self.setup)


class PostgresSession(Session):
    def __init__(
        self, connection: psycopg.Connection[Any], search_path: str | None = None, setup: Sequence[Relation] = ()
    ) -> None:
        self._wire = Wire(connection)
        self._transaction = ReadTransaction(self._wire, search_path, lambda: map(self._sql.relation, setup))
        self._sql: PostgresSql = PostgresSql(self._wire.quote, self._transaction)
        self._types: dict[int, Type] = {}
        self._checked: Relation | None = None
        self._server = connection.info.parameter_status("server_encoding") or "", connection.info.server_version

    def horizon(self, now: datetime, sleep: Callable[[float], None]) -> Horizon:
        return find_horizon(partial(rows_of, self._wire.run), now, sleep)

    def identity(self, relation: Relation) -> Identity:
        return find_identity(self._transaction.rows)

    def tests_for_no_time(self, select: Select, stamp: SourceColumn) -> list[Condition]:
        return [*super().tests_for_no_time(select, stamp), Condition(stamp, "eq", Value("-infinity", str))]

    def begin(self, relations: Sequence[Relation]) -> None:
        def lock() -> None:
            self._types.clear()
            for relation in relations:
                self.describe(relation)

        self._transaction.take_snapshot(lock)

    def tables(self) -> list[tuple[str, ...]]:
        return [tuple(name) for (name,) in self._transaction.rows(TABLES)]

    def describe(self, relation: Relation) -> list[SourceColumn]:
        """This also locks the tables that the relation names."""
        try:
            result = self._transaction.run(f"SELECT * FROM ({self._sql.relation(relation)}) AS q LIMIT 0")
        except JobError:  # The user may have been granted only some of a table's columns.
            if not (relation.table and (granted := self.describe_tables([relation.table]))):
                raise
            self._transaction.run(f"SELECT FROM {POSTGRES.quote(*relation.table)} LIMIT 0")
            return granted[relation.table]
        assert result is not None
        names = [(result.fname(at) or b"").decode() for at in range(result.nfields)]
        return self._columns([(name, result.ftype(at), result.fmod(at)) for at, name in enumerate(names)])

    def describe_tables(self, tables: Sequence[tuple[str, ...]]) -> dict[tuple[str, ...], list[SourceColumn]]:
        names = self._sql.bind(Value([POSTGRES.quote(*table) for table in tables], str))
        rows = self._transaction.rows(GRANTED_COLUMNS.format(names=names))
        found = defaultdict(list)
        for (place, *_), column in zip(rows, self._columns([row[1:] for row in rows]), strict=True):
            found[place].append(column)
        return {tables[place - 1]: columns for place, columns in found.items()}

    def unbound_tables(self, relation: Relation) -> list[str]:
        rows = f"({self._sql.relation(relation)})" if relation.query else POSTGRES.quote(*relation.table)
        try:  # A plan leaves out the subqueries of columns that are not selected.
            return unbound_tables(f"SELECT * FROM {rows} AS q", self._transaction, self._wire)
        except JobError:  # The user may have a grant on only some columns.
            return unbound_tables(f"SELECT FROM {rows} AS q", self._transaction, self._wire)

    def estimate(self, select: Select) -> int | None:
        return int(self._plan(select)["Plan Rows"])

    def page_ranges(self, select: Select, fewest: int) -> Iterator[Select] | None:
        return None if select.order else page_ranges(select, fewest, self._plan, self._transaction, self._wire)

    def seeks(self, select: Select) -> bool:
        return only_seeks(self._plan(replace(select, offset=None)))

    def inputs(self, select: Select) -> object | None:
        return inputs_of(self._plan(select), self._transaction, self._wire)

    def primary_key(self, relation: Relation) -> list[str]:
        if not relation.table:
            return []
        table = self._wire.quote(POSTGRES.quote(*relation.table))
        return [name for (name,) in self._transaction.rows(PRIMARY_KEY.format(table=table))]

    def share_snapshot(self) -> str:
        return self._transaction.share_snapshot()

    def follow(self, snapshot: str | None, relation: Relation) -> None:
        assert snapshot
        self._transaction.follow(snapshot, lambda: self.describe(relation))

    def fetch(self, select: Select, emit: Callable[[Block], None]) -> int:
        encoding = encoding_for(*self._server, self._transaction)
        self._transaction.open()
        size = copy_rows(self._wire, self._sql, encoding, select, emit)
        # Every range of a relation reads the same tables, but a search for a range's end may read fewer.
        if select.relation is not self._checked and select.offset is None:
            self._transaction.check_late_tables()
            self._checked = select.relation
        return size

    def interrupt(self) -> None:
        self._wire.interrupt()

    def close(self) -> None:
        self._wire.close()

    def give_back(self) -> None:
        """Call this in place of `close` if the connection belongs to an ORM."""
        self._transaction.give_back()

    def _plan(self, select: Select) -> Plan:
        [explained] = msgspec.json.decode(self._transaction.value(f"{EXPLAIN} {self._sql.select(select)}"))
        plan: Plan = explained["Plan"]
        return plan

    def _columns(self, fields: Sequence[Sequence[Any]]) -> list[SourceColumn]:
        """Return a column for each name, type and modifier."""
        missing = {oid for _, oid, _ in fields} - self._types.keys()
        while missing:
            rows = self._transaction.rows(TYPES.format(oids=",".join(map(str, missing))))
            # A type that is newer than the snapshot has no row. The snapshot's check will find its table changed.
            found = dict.fromkeys(missing, Type("", None, 0, -1, "", False, 0, [], None))
            self._types |= found | {oid: Type(*facts) for oid, *facts in rows}
            missing = {type.base for type in self._types.values() if type.base} - self._types.keys()
        columns = []
        for name, oid, modifier in fields:
            while (type := self._types[oid]).base:
                oid, modifier = type.base, type.base_modifier
            columns.append(column_of(name, modifier, type))
        return columns
