"""A table or a query in a database, as a dataset."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

from exportjobs.errors import ConfigError, InvalidRequest, JobError, unknown
from exportjobs.exports.columns import Column, unique_names
from exportjobs.exports.datasets.base import ColumnInfo, Dataset, DatasetOptions, check_names
from exportjobs.exports.keys import ResumedRequest, check_key, read_by_key
from exportjobs.exports.operands import condition
from exportjobs.exports.pipeline import Rows
from exportjobs.exports.ranges import checked_streams, split
from exportjobs.exports.request import ExportRequest
from exportjobs.exports.source_timezone import checked_timezone, zoned_columns, zoned_rows
from exportjobs.exports.sources import open_source
from exportjobs.exports.sources.base import Session, Source, UntypedColumn, bad_query
from exportjobs.exports.sources.catalog import catalog_of, for_operator
from exportjobs.exports.sources.comparisons import Zones, with_comparisons
from exportjobs.exports.sources.reading import connected
from exportjobs.exports.sources.sql import Owner, Relation, Select, Value
from exportjobs.exports.sources.streams import fetched
from exportjobs.tasks.context import Context
from exportjobs.tasks.params import Params

# The sessions that `one_snapshot` has opened, by their sources' URLs.
shared_sessions: ContextVar[Mapping[str, Session]] = ContextVar("shared_sessions")


class SqlDataset(Dataset):
    def __init__(
        self,
        name: str,
        *,
        source: str,
        table: str | tuple[str, ...] | None = None,
        query: str | None = None,
        params: Mapping[str, Any] | None = None,
        order_by: str | Sequence[str] = (),
        resume_by: str | None = None,
        streams: int | None = None,
        source_timezone: str | None = None,
        **options: Unpack[DatasetOptions],
    ) -> None:
        super().__init__(name, Params.of_types(params or {}), **options)
        if bool(table) == bool(query):
            raise ConfigError(f"{name}: give either table or query")
        self.source = open_source(source)
        self._table = tuple(map(_unquoted, _split(table, "."))) if isinstance(table, str) else table or ()
        self._query = (query or "").removeprefix("\ufeff")
        self._order_by = _split(order_by, ",") if isinstance(order_by, str) else list(order_by or ())
        if resume_by is not None:
            if not (isinstance(resume_by, str) and resume_by.strip()) or re.search(r"(?i)\sdesc\s*$", resume_by):
                raise ConfigError(f"{name}: resume_by must be the name of one column")
            if self._order_by not in ([], [resume_by]):
                raise ConfigError(f"{name}: resume_by sets the order of the rows, so leave order_by out")
            self._order_by = [resume_by]
        self.resume_by = resume_by
        self.streams = checked_streams(name, streams)
        self.source_timezone = checked_timezone(name, source_timezone)
        used = self.source.dialect.param_names(self._query)
        self.needs_owner = "owner" in used
        if "owner" in self.params:
            raise ConfigError(f"{name}: :owner is always the job's owner, and cannot be a param")
        for param in used - {"owner", *self.params}:
            raise ConfigError(f"{name}: the query uses :{param}, which params does not declare")
        for param in self.params.keys() - used:
            raise ConfigError(f"{name}: params declares {param!r}, but there is no :{param} in a query")
        try:
            self._defaults = {key: p.parse(p.default) for key, p in self.params.items() if not p.required}
        except InvalidRequest as error:
            raise ConfigError(f"{name}: the default of {error}") from None
        self._catalog = catalog_of(self.source, self)

    def validate(
        self, request: Mapping[str, Any], owner: str | None, context: Mapping[str, Any] = {}
    ) -> dict[str, Any]:
        self._check_owner(owner)
        return super().validate(request, owner, context)

    def sample(self) -> Relation:
        # A param with no default is NULL here, but for a number, which may be a LIMIT: MySQL takes no NULL there.
        values = {name: 1 for name, param in self.params.items() if param.type_name == "int"} | self._defaults
        return self._relation(values, None)

    def check(self) -> list[Column]:
        """Take every step of a job, with a limit of no rows."""
        with for_operator(self.source.connect) as session:
            select = self.select(session, self.sample(), ExportRequest(), limit=0)
            _estimate(session, select)
            session.fetch(select, lambda block: None)
            return list(zoned_columns(select.columns, self.source_timezone))

    def known_columns(self) -> list[ColumnInfo] | None:
        columns = zoned_columns(self._recent_columns(with_others=True), self.source_timezone)
        return [ColumnInfo(c.name, None if isinstance(c, UntypedColumn) else c.kind) for c in columns] or None

    def check_choice(self, request: ExportRequest) -> None:
        if columns := self._recent_columns(with_others=False):
            self._choice(Relation(), columns, request)

    def locate(self, ctx: Context, request: ExportRequest) -> tuple[Source, Relation]:
        """Return the database that a job reads, and its table or query with the job's values."""
        self._check_owner(ctx.owner)
        return self.source, self._relation(self.params.parse(self._defaults | request.params), ctx.owner)

    @contextmanager
    def read(self, ctx: Context, request: ExportRequest, limit: int | None) -> Iterator[Rows]:
        source, relation = self.locate(ctx, request)
        shared = shared_sessions.get({}).get(source.url)
        with nullcontext(shared) if shared else connected(source, ctx.on_cancel) as session:
            select = self.select(session, relation, request, limit)
            streams = 1 if shared and not source.shares_snapshots else self.streams
            fetch = partial(self.fetch, ctx, source, session, streams)
            start = request.start if isinstance(request, ResumedRequest) else None
            with read_by_key(fetch, select, source.dialect, start) if self.resume_by else fetch(select) as rows:
                yield zoned_rows(ctx, rows, self.source_timezone, request.options.timezone)

    @contextmanager
    def fetch(
        self, ctx: Context, source: Source, session: Session, streams: int | None, select: Select
    ) -> Iterator[Rows]:
        """Run a planned statement. Its values come as the source holds them."""
        estimate = _estimate(session, select)
        ctx.check()
        ranges = split(ctx, source, session, select, estimate, streams, keyed=bool(self.resume_by))
        with fetched(session, select, ranges) as frames:
            yield Rows(select.columns, frames, estimate)

    def select(self, session: Session, relation: Relation, request: ExportRequest, limit: int | None) -> Select:
        """Take the session's snapshot, and plan the statement for a request."""
        session.begin([relation])
        if not (columns := _named(session.describe(relation))):
            raise bad_query("the dataset has no columns, so there is nothing to export")
        zones = Zones(request.options.timezone, self.source_timezone)
        relation = with_comparisons(session, self.source.dialect, relation, zones)
        select = replace(self._choice(relation, columns, request), order=self._order(columns), limit=limit)
        return session.settle_types(select, {name: column.type for name, column in self.declared.items()})

    def _choice(self, relation: Relation, available: tuple[Column, ...], request: ExportRequest) -> Select:
        """Return the statement for the request's `columns` and `where`."""
        offered = self._offered(available)
        check_names(request, offered)
        where = tuple(
            condition(offered[name], operator, operand, request, self.source_timezone)
            for name, tests in request.where.items()
            for operator, operand in tests.tests()
        )
        chosen = tuple(offered[name] for name in request.columns or offered)
        return Select(relation, available, chosen, where, timezone=self.source_timezone)

    def _offered(self, available: Sequence[Column]) -> dict[str, Column]:
        """Return the columns that requests may use: the declared ones, or all if none are declared."""
        by_name = {column.name: column for column in available}
        for name in self.declared:
            if name not in by_name:
                raise bad_query() from ConfigError(f"columns: {unknown('column', name, by_name)}")
        return {name: by_name[name] for name in self.declared or by_name}

    def _check_owner(self, owner: str | None) -> None:
        if self.needs_owner and owner is None:
            raise InvalidRequest(f"dataset {self.name!r} holds each owner's own rows, and this job has no owner")

    def _relation(self, values: Mapping[str, Any], owner: str | None) -> Relation:
        params = {name: Value(values.get(name), param.kind, param.many) for name, param in self.params.items()}
        return Relation(self._table, self._query, params | {"owner": Value(owner, Owner)})

    def _order(self, columns: Sequence[Column]) -> tuple[tuple[Column, bool], ...]:
        by_name = {column.name.casefold(): column for column in columns} | {column.name: column for column in columns}
        order = []
        for term in self._order_by:
            name = _unquoted(re.sub(r"(?i)\s+(asc|desc)\s*$", "", term))
            if not (column := by_name.get(name) or by_name.get(name.casefold())):
                option = "resume_by" if self.resume_by else "order_by"
                raise bad_query() from ConfigError(f"{option}: {unknown('column', name, (c.name for c in columns))}")
            if self.resume_by:
                check_key(column, self.source.dialect)
            order.append((column, bool(re.search(r"(?i)\sdesc\s*$", term))))
        return tuple(order)

    def _recent_columns(self, with_others: bool) -> tuple[Column, ...]:
        """Return the offered columns, or none if they cannot be had quickly."""
        with suppress(JobError):  # A job meets the same error, and reports it.
            return tuple(self._offered(_named(self._catalog.columns(self, with_others))).values())
        return ()


def tables_of(url: str, allow: Iterable[str | int] = ()) -> list[SqlDataset]:
    """A dataset for each table and view in a database, but for our own, offered to admins and the allowed owners."""
    with for_operator(open_source(url).connect) as session:
        tables = [table for table in session.tables() if not table[-1].lower().startswith("exportjobs_")]
    owners = allow if isinstance(allow, str) else list(allow)
    names = unique_names([".".join(table) for table in tables])
    return [
        SqlDataset(name, source=url, table=table, allow=owners, admins=True)
        for name, table in zip(names, tables, strict=True)
    ]


def _named(columns: Sequence[Column]) -> tuple[Column, ...]:
    names = unique_names([column.name for column in columns])
    return tuple(c if c.name == name else replace(c, name=name) for c, name in zip(columns, names, strict=True))


def _estimate(session: Session, select: Select) -> int | None:
    """A user may have the right to read and not to explain. A real fault will show when the statement runs."""
    with suppress(JobError):
        return session.estimate(select)
    return None


def _split(text: str, separator: str) -> list[str]:
    """Split at each separator that is not inside quotes."""
    return re.findall(rf'(?:"[^"]*"|`[^`]*`|[^{separator}])+', text.strip())


def _unquoted(name: str) -> str:
    name = name.strip()
    mark = name[:1]
    return name[1:-1].replace(mark * 2, mark) if mark in ('"', "`") and name.endswith(mark) else name
