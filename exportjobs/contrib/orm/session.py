"""An ORM's connection as a source. It answers what `changed_by`, `resume_by` and bundles ask, on the job's thread."""

import secrets
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

from exportjobs.contrib.orm import final_sql
from exportjobs.contrib.orm.errors import translated
from exportjobs.contrib.orm.query import Declined, Link, OrmQuery
from exportjobs.contrib.orm.spool import is_idle
from exportjobs.errors import JobError
from exportjobs.exports.model.columns import Kind, SourceColumn
from exportjobs.exports.model.request import ExportRequest
from exportjobs.exports.model.rows import Rows
from exportjobs.exports.sources.base import Block, Session, Source, source_busy
from exportjobs.exports.sources.mysql import horizon as mysql_horizon
from exportjobs.exports.sources.mysql import identity as mysql_identity
from exportjobs.exports.sources.postgres import horizon as postgres_horizon
from exportjobs.exports.sources.postgres import identity as postgres_identity
from exportjobs.exports.sources.source_state import Horizon, Identity
from exportjobs.exports.sources.sqlite import identity as sqlite_identity
from exportjobs.exports.sql.select import COMPARISONS, MYSQL, POSTGRES, Condition, Relation, Select, Value

CANCEL_EVERY = 0.3  # seconds
REPEATABLE_READ = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"

Read = Callable[["OrmSession", Select], AbstractContextManager[Rows]]


@dataclass(frozen=True, kw_only=True)
class OrmRelation(Relation):
    orm: OrmQuery
    request: ExportRequest
    joins: Mapping[str, str]  # The separator of each column that has `join`.
    is_keyed: bool  # Whether the dataset has `resume_by`.


def relation_of(given: Relation) -> OrmRelation:
    assert isinstance(given, OrmRelation)
    return given


class OrmSource(Source):
    dialect = POSTGRES  # Like PostgreSQL, an ORM compares the values of every kind exactly.

    def __init__(self, link: Link, read: Read) -> None:
        super().__init__(link.key)
        self._link, self._read = link, read

    def connect(self) -> Session:
        return OrmSession(self._link, self._read)


class OrmSession(Session):
    def __init__(self, link: Link, read: Read) -> None:
        self.link, self._read = link, read
        self._snapshot = ExitStack()
        self._has_snapshot = self._is_interrupted = False
        self._stop: Callable[[], object] | None = None  # It stops our statement, while there is one.
        self._next_cancel = 0.0

    def horizon(self, now: datetime, sleep: Callable[[float], None]) -> Horizon:
        """A snapshot that the host took earlier may lack transactions that have ended since, as a replica's may."""
        vendor = self.link.vendor
        if vendor == "sqlite":
            return Horizon(now, follows_rows=True)
        if vendor == "mysql" and self._is_free():
            return mysql_horizon.find_horizon(self._run_alone, now)
        if vendor == "postgresql" and self._is_free():
            return postgres_horizon.find_horizon(self._run_alone, now, sleep)
        if vendor == "postgresql" and self._run("SHOW transaction_isolation")[0][0] == "read committed":
            return postgres_horizon.find_horizon(self._run, now, sleep)
        return super().horizon(now, sleep)

    def begin(self, relations: Sequence[Relation]) -> None:
        """One statement is its own snapshot. Several get a transaction, unless they are in the host's already."""
        if len(relations) < 2 or self._has_snapshot or not self._is_free():
            return
        self._has_snapshot = True
        with translated(self.link.errors):
            self._snapshot.enter_context(self.link.transaction())
            if self.link.vendor in ("postgresql", "mysql"):
                self._run(REPEATABLE_READ)
            elif self.link.vendor == "sqlite" and not self.link.driver.in_transaction:
                self._run("BEGIN")

    def identity(self, relation: Relation) -> Identity:
        """The SQL and its values are part of it, so a query in which any value has changed is another source."""
        orm, vendor, found = relation_of(relation).orm, self.link.vendor, [Identity()]

        def use(final: final_sql.FinalSql) -> None:
            if vendor == "postgresql":
                identity = postgres_identity.find_identity(self._run)
            elif vendor == "mysql":
                identity = mysql_identity.find_identity(self._run, final.sql)
            else:
                identity = sqlite_identity.find_identity(self._run, final.sql) if vendor == "sqlite" else Identity()
            found.append(identity._replace(definition=[identity.definition, orm.definition(final.sql, final.params)]))

        try:
            with translated(self.link.errors), ExitStack() as stack:
                if vendor == "postgresql":  # It finds the tables by the locks that the transaction holds.
                    stack.enter_context(self.link.transaction())
                final_sql.take(orm.statement(self.link, list(orm.columns)), use)
        except Declined:
            return Identity(secrets.token_hex(16))  # Nothing shows that it is the same as before.
        return found[-1]

    def tests_for_no_time(self, select: Select, stamp: SourceColumn) -> list[Condition]:
        """MySQL's zero dates and SQLite's empty text come before any real time."""
        first = datetime(1000, 1, 1, tzinfo=UTC if stamp.kind is Kind.TIMESTAMPTZ else None)
        earliest = first.date() if stamp.kind is Kind.DATE else first
        return [*super().tests_for_no_time(select, stamp), Condition(stamp, "lt", Value(earliest, type(earliest)))]

    def oldest_uncommitted(self, select: Select, stamp: SourceColumn) -> str | None:
        """An answer that is no time keeps the cursor where it is."""
        if self.link.vendor != "mysql":
            return None
        had_snapshot = self._end_snapshot()
        if not self._is_free():
            return None  # `horizon` has said that open transactions cannot be seen.
        orm, found = relation_of(select.relation).orm, list[str | None]([None])
        statement = orm.statement(self.link, list(orm.columns))

        def use(final: final_sql.FinalSql) -> None:
            cells = [MYSQL.quote(name).replace("%", "%%") for name in final.names]
            cell = cells[final.position(statement.places[stamp.name])]
            bounds = [test for test in select.where[-2:] if isinstance(test, Condition)]
            where = " AND ".join(f"{cell} {COMPARISONS[b.operator]} '{self._stored(b.operand.value)}'" for b in bounds)
            listed = ", ".join(mysql_horizon.stamp_and_checksum(cell, cells))
            rows = f"SELECT {listed} FROM ({final.sql}\n) q WHERE {where}"
            self.link.driver.rollback()
            found.append(mysql_horizon.oldest_uncommitted(lambda sql: self._run(sql, final.params, rows), rows))

        try:
            if stamp.name not in statement.places:
                raise Declined
            with translated(self.link.errors):
                final_sql.take(statement, use)
        except Declined:
            found.append("")
        self.begin([select.relation] * (1 + had_snapshot))
        if found[-1] and stamp.kind is Kind.TIMESTAMPTZ:
            with suppress(ValueError):
                return datetime.fromisoformat(found[-1]).replace(tzinfo=self.link.zone).isoformat()
        return found[-1]

    def tables(self) -> list[tuple[str, ...]]:
        return []

    def describe(self, relation: Relation) -> list[SourceColumn]:
        return list(relation_of(relation).orm.columns.values())

    def estimate(self, select: Select) -> int | None:
        return None

    def fetch(self, select: Select, emit: Callable[[Block], None]) -> None:
        with self._read(self, select) as rows:
            for frame in rows.frames:
                emit(Block(partial(replace, frame), frame.size))

    @contextmanager
    def running(self, stop: Callable[[], object] | None = None) -> Iterator[Callable[[], None]]:
        """Mark the time in which the connection runs our statement, since `interrupt` must not stop the host's."""
        self.check()
        # mysqlclient does not tell a connection's id to another thread while a statement runs.
        mysql_id = self.link.driver.thread_id() if self.link.vendor == "mysql" else None
        self._stop = stop or partial(self._cancel, self.link.driver, mysql_id)
        try:
            yield self.check
        finally:
            self._stop = None

    def check(self) -> None:
        if self._is_interrupted:
            raise source_busy("it did not answer in time")

    def interrupt(self) -> None:
        self._is_interrupted = True
        if stop := self._stop:
            stop()

    def close(self) -> None:
        with suppress(*self.link.errors):  # The connection is lost, which the read has reported.
            try:
                self._end_snapshot()
            finally:
                self.link.close()

    def _cancel(self, driver: Any, mysql_id: int | None) -> None:
        if time.monotonic() < self._next_cancel:
            return
        self._next_cancel = time.monotonic() + CANCEL_EVERY
        if mysql_id is not None:
            with closing(self.link.connect_again()) as other:
                other.cursor().execute(f"KILL QUERY {mysql_id:d}")
        elif methods := [name for name in ("cancel_safe", "cancel", "interrupt") if hasattr(driver, name)]:
            getattr(driver, methods[0])()

    def _end_snapshot(self) -> bool:
        had_snapshot, self._has_snapshot = self._has_snapshot, False
        self._snapshot.close()
        return had_snapshot

    def _is_free(self) -> bool:
        """Whether the connection is in no transaction that matters to the host."""
        with translated(self.link.errors):
            driver = self.link.driver
        is_psycopg = type(driver).__module__.startswith("psycopg")
        return not self.link.in_hosts_transaction and (
            self.link.vendor != "postgresql" or (is_psycopg and is_idle(driver))
        )

    def _stored(self, moment: Any) -> Any:
        return moment.astimezone(self.link.zone).replace(tzinfo=None) if getattr(moment, "tzinfo", None) else moment

    def _run(self, sql: str, params: Any = None, part_with_params: str = "") -> Sequence[Sequence[Any]]:
        """Run one of our own statements on the driver, where none of the host's hooks sees it."""
        with translated(self.link.errors), closing(self.link.driver.cursor()) as cursor:
            cursor.execute(sql, *[params] * (params is not None and part_with_params in sql))
            return list(cursor.fetchall()) if cursor.description else []

    def _run_alone(self, sql: str) -> Sequence[Sequence[Any]]:
        try:
            return self._run(sql)
        finally:
            with suppress(JobError), translated(self.link.errors):
                self.link.driver.rollback()
