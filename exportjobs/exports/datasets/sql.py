"""A table or a query in a database, as a dataset."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Unpack
from weakref import WeakKeyDictionary

from exportjobs.errors import ConfigError, JobError
from exportjobs.exports.datasets.base import ColumnInfo, check_names
from exportjobs.exports.datasets.binds import Binds
from exportjobs.exports.datasets.database import DatabaseDataset, DatabaseOptions, estimate_of, with_unique_names
from exportjobs.exports.datasets.planner import unquoted
from exportjobs.exports.model.columns import SourceColumn, UntypedColumn
from exportjobs.exports.model.conditions import Zones
from exportjobs.exports.model.request import ExportRequest
from exportjobs.exports.model.source_timezone import checked_timezone, zoned_columns
from exportjobs.exports.read.ranges import checked_streams
from exportjobs.exports.sources import open_source
from exportjobs.exports.sources.base import Session, Source, bad_query
from exportjobs.exports.sources.catalog import catalog_of, for_operator
from exportjobs.exports.sql.rules import Refusal
from exportjobs.exports.sql.select import MYSQL, POSTGRES, SQLITE, Dialect, Relation, Value
from exportjobs.tasks.context import Context
from exportjobs.tasks.params import Params

DIALECTS = (POSTGRES, MYSQL, SQLITE)
SETS_ROLE = r"(?i)\b(role|session.authorization)\b"  # Only a job shows which role such a setup chooses.
UNBOUND = (
    "row-level security does not bind the dataset's database user on the table {0}, so each tenant would get every"
    " tenant's rows; run `alter table {0} enable row level security, force row level security`, and read it as a user"
    " who is no superuser and has no BYPASSRLS, directly or by a view with security_invoker; a materialized view,"
    " or a function that runs as the table's owner, needs a test of the tenant in the query"
)


@dataclass(frozen=True, kw_only=True)
class _Relation(Relation):
    dialect: Dialect
    relies_on_policies: bool  # Only row-level security could keep its tenants apart.


class SqlDataset(DatabaseDataset):
    def __init__(
        self,
        name: str,
        *,
        source: str | Callable[[Mapping[str, Any]], str],
        table: str | tuple[str, ...] | None = None,
        query: str | None = None,
        params: Mapping[str, Any] | None = None,
        context: Mapping[str, Any] | None = None,
        setup: str | Sequence[str] = (),
        order_by: str | Sequence[str] = (),
        streams: int | None = None,
        source_timezone: str | None = None,
        **options: Unpack[DatabaseOptions],
    ) -> None:
        terms = _split(order_by, ",") if isinstance(order_by, str) else list(order_by or ())
        super().__init__(name, Params.of_types(params or {}), terms, **options)
        if bool(table) == bool(query):
            raise ConfigError(f"{name}: give either table or query")
        self.source = source if callable(source) else open_source(source)
        self._table = tuple(map(unquoted, _split(table, "."))) if isinstance(table, str) else table or ()
        self._query = (query or "").removeprefix("\ufeff")
        self._sources: WeakKeyDictionary[Context, Source] = WeakKeyDictionary()
        self._setup = [setup] if isinstance(setup, str) else list(setup or ())
        self.declared_query = (self._table, self._query, self._setup)
        self.streams = checked_streams(name, streams)
        self.source_timezone = checked_timezone(name, source_timezone)
        self._binds = Binds(name, self.params, context or {}, has_own_source=callable(source))
        self._binds.check_use([*self._setup, self._query], DIALECTS if callable(self.source) else [self.source.dialect])
        self.needs_owner, self.context_names = self._binds.needs_owner, tuple(context or ())
        # With a function or a setup, each job may find other columns, so they are not looked up beforehand.
        self._catalog = None if callable(self.source) or self._setup else catalog_of(self.source, self)

    def validate(
        self, request: Mapping[str, Any], owner: str | None, context: Mapping[str, Any] = {}
    ) -> dict[str, Any]:
        self._binds.trusted(owner, context)
        return super().validate(request, owner, context)

    def sample(self) -> Relation:
        assert isinstance(self.source, Source)
        return self._located(self.source, self._binds.sample(self.source.dialect))[1]

    def check(self) -> list[SourceColumn] | None:
        """Take every step of a job, with a limit of no rows, as far as that is possible with no job."""
        if callable(self.source):
            return None
        if self.needs_owner or self.context_names:
            self._check_tenants(self.source)
        source, relation = self._located(self.source, self._binds.sample(self.source.dialect))
        with for_operator(source.connect) as session:
            if any(statement.params for statement in source.setup):
                return None
            select = self.select(session, relation, ExportRequest(), limit=0)
            estimate_of(session, select)
            session.fetch(select, lambda block: None)
            return [self.types.get(c.name, c) for c in zoned_columns(select.columns, self.source_timezone)]

    def known_columns(self) -> list[ColumnInfo] | None:
        if not self._catalog:
            return [ColumnInfo(name) for name in self.declared] or None
        columns = zoned_columns(self._recent_columns(with_others=True), self.source_timezone)
        return [ColumnInfo(c.name, None if isinstance(c, UntypedColumn) else c.kind) for c in columns] or None

    def check_choice(self, request: ExportRequest) -> None:
        if columns := self._recent_columns(with_others=False):
            self.planner.as_requested(Relation(), columns, request)
        elif self.declared:
            check_names(request, self.declared)

    def definition(self, ctx: Context, request: ExportRequest) -> object:
        """Describe the query.

        Of the URL only the database's name is used, so a job resumes after a new password or a failover.
        """
        source, relation = self.locate(ctx, request)
        database = source.url.partition("?")[0].rpartition("/")[2]
        return (database, source.setup, relation.table, relation.query, relation.params)

    def locate(self, ctx: Context, request: ExportRequest) -> tuple[Source, Relation]:
        """A source function is called once for each attempt, since it may give another replica or token each time."""
        trusted = self._binds.trusted(ctx.owner, ctx.context)
        try:
            if not (source := self._sources.get(ctx)):
                source = open_source(self.source(trusted)) if callable(self.source) else self.source
                self._sources[ctx] = source
            self._binds.check_use([*self._setup, self._query], [source.dialect])
        except ConfigError as error:
            raise bad_query("the dataset's source function gave no URL that can be used") from error
        zones = Zones(request.options.timezone, self.source_timezone)
        return self._located(source, self._binds.of_job(request.params, ctx.owner, trusted, source.dialect, zones))

    def describe_relation(self, session: Session, relation: Relation) -> Sequence[SourceColumn]:
        assert isinstance(relation, _Relation)
        if relation.relies_on_policies and (tables := session.unbound_tables(relation)):
            raise Refusal(UNBOUND.format(tables[0]))
        return super().describe_relation(session, relation)

    def dialect_of(self, relation: Relation) -> Dialect:
        assert isinstance(relation, _Relation)
        return relation.dialect

    def _located(self, source: Source, values: Mapping[str, Value]) -> tuple[Source, Relation]:
        """Each statement of the setup gets only the values that it uses, so that equal setups share a session."""
        dialect = source.dialect
        setup = [
            Relation(query=statement, params={name: values[name] for name in sorted(dialect.param_names(statement))})
            for script in self._setup
            for statement in dialect.statements(script)
        ]
        relies = self._binds.rely_on_policies(setup, self._query, dialect)
        relation = _Relation(self._table, self._query, values, dialect=dialect, relies_on_policies=relies)
        return source.with_setup(setup), relation

    def _check_tenants(self, source: Source) -> None:
        """Raise what we would refuse in a job with made-up values. The database's own errors may be due to those."""
        source, relation = self._located(source, self._binds.sample(source.dialect, nulls=False))
        if any(each.params and re.search(SETS_ROLE, each.query) for each in source.setup):
            return
        refusal = None
        with suppress(ConfigError), for_operator(source.connect) as session:
            try:
                self.describe_relation(session, relation)
            except Refusal as error:
                refusal = str(error)
        if refusal:
            raise ConfigError(refusal)

    def _recent_columns(self, with_others: bool) -> tuple[SourceColumn, ...]:
        """Return the offered columns, or none if they cannot be had quickly."""
        if self._catalog:
            with suppress(JobError):  # A job meets the same error, and reports it.
                return tuple(self.planner.offered(with_unique_names(self._catalog.columns(self, with_others))).values())
        return ()


def _split(text: str, separator: str) -> list[str]:
    """Split at each separator that is not inside quotes."""
    return re.findall(rf'(?:"[^"]*"|`[^`]*`|[^{separator}])+', text.strip())
