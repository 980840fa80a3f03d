"""A table or a query in a database, as a dataset."""

import re
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, Unpack

from exportjobs.errors import ConfigError, InvalidRequest, JobError, Unavailable, unknown
from exportjobs.exports.columns import Column, unique_names
from exportjobs.exports.datasets.base import ColumnInfo, Dataset, DatasetOptions, check_names
from exportjobs.exports.operands import condition
from exportjobs.exports.pipeline import Rows
from exportjobs.exports.request import ExportRequest
from exportjobs.exports.sources import open_source
from exportjobs.exports.sources.base import CONNECT_TIMEOUT, Session, Source, UntypedColumn, bad_query
from exportjobs.exports.sources.reading import after, connected, fetched
from exportjobs.exports.sources.sql import Owner, Relation, Select, Value
from exportjobs.tasks.context import Context
from exportjobs.tasks.params import Params

LOOKUP_WAIT = 2  # seconds that a request waits to learn the columns, before it goes on without them
LOOKUP_LIFE = 10

_slow_until: dict[str, float] = {}  # by URL, so that listing a silent database's datasets waits once, not for each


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
        **options: Unpack[DatasetOptions],
    ) -> None:
        super().__init__(name, Params.of_types(params or {}), **options)
        if bool(table) == bool(query):
            raise ConfigError(f"{name}: give either table or query")
        self.source = open_source(source)
        self._table = tuple(map(_unquoted, _split(table, "."))) if isinstance(table, str) else table or ()
        self._query = (query or "").removeprefix("\ufeff")
        self._order_by = _split(order_by, ",") if isinstance(order_by, str) else list(order_by or ())
        self._lookup: _Lookup | None = None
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

    def validate(self, request: Mapping[str, Any], owner: str | None, context: Mapping[str, Any] = {}) -> ExportRequest:
        self._check_owner(owner)
        return super().validate(request, owner, context)

    def check(self) -> list[Column]:
        # A param with no default is NULL here, but for a number, which may be a LIMIT: MySQL takes no NULL there.
        values = {name: 1 for name, param in self.params.items() if param.type_name == "int"} | self._defaults
        with _for_operator(self.source) as session:
            columns = _describe(session, self._relation(values, None))
            self._order(columns)
            return list(columns)

    def known_columns(self) -> list[ColumnInfo] | None:
        columns = self._recent_columns()
        return [ColumnInfo(c.name, None if isinstance(c, UntypedColumn) else c.kind) for c in columns] or None

    def check_choice(self, request: ExportRequest) -> None:
        if columns := self._recent_columns():
            _select(Relation(), tuple(columns), request)

    @contextmanager
    def read(self, ctx: Context, request: ExportRequest, limit: int | None) -> Iterator[Rows]:
        self._check_owner(ctx.owner)
        with connected(self.source, ctx.on_cancel) as session:
            select = self.select(ctx, session, request, limit)
            with self.fetch(ctx, session, select) as rows:
                yield rows

    def select(self, ctx: Context, session: Session, request: ExportRequest, limit: int | None) -> Select:
        """Plan the statement for a request, in a session that the caller has opened."""
        self._check_owner(ctx.owner)
        relation = self._relation(self.params.parse(self._defaults | request.params), ctx.owner)
        columns = _describe(session, relation)
        return replace(_select(relation, columns, request), order=self._order(columns), limit=limit)

    @contextmanager
    def fetch(self, ctx: Context, session: Session, select: Select) -> Iterator[Rows]:
        """Run a planned statement in a session that the caller has opened."""
        estimate = session.estimate(select)
        ctx.check()
        with fetched(session, select) as frames:
            yield Rows(select.columns, frames, estimate)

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
                raise bad_query() from ConfigError(f"order_by: {unknown('column', name, (c.name for c in columns))}")
            order.append((column, bool(re.search(r"(?i)\sdesc\s*$", term))))
        return tuple(order)

    def _recent_columns(self) -> list[Column]:
        """Empty if the database does not tell them soon."""
        now, lookup = time.monotonic(), self._lookup
        if lookup is None or now > lookup.started + LOOKUP_LIFE:
            if now < _slow_until.get(self.source.url, 0):
                return []
            lookup = self._lookup = _Lookup(self)
        if not lookup.done.wait(lookup.started + LOOKUP_WAIT - now):
            _slow_until[self.source.url] = lookup.started + LOOKUP_LIFE
        return lookup.columns


class _Lookup:
    """Learns a dataset's columns on a thread of its own, so that a request need not wait for a slow database."""

    def __init__(self, dataset: SqlDataset) -> None:
        self.started, self.done = time.monotonic(), threading.Event()
        self.columns: list[Column] = []
        threading.Thread(target=self._run, args=[dataset], name="exportjobs-describe", daemon=True).start()

    def _run(self, dataset: SqlDataset) -> None:
        try:
            with suppress(ConfigError):  # a job meets the same error, and reports it
                self.columns = dataset.check()
        finally:
            self.done.set()


def tables_of(url: str, allow: Iterable[str | int] = ()) -> list[SqlDataset]:
    """A dataset for each table and view in a database, but for our own, offered to admins and the allowed owners."""
    with _for_operator(open_source(url)) as session:
        tables = [table for table in session.tables() if not table[-1].lower().startswith("exportjobs_")]
    owners = allow if isinstance(allow, str) else list(allow)
    names = unique_names([".".join(table) for table in tables])
    return [
        SqlDataset(name, source=url, table=table, allow=owners, admins=True)
        for name, table in zip(names, tables, strict=True)
    ]


@contextmanager
def _for_operator(source: Source) -> Iterator[Session]:
    """A session for a quick question, whose errors give the database's own words."""
    try:
        with connected(source, after(CONNECT_TIMEOUT)) as session:
            yield session
    except (JobError, Unavailable) as error:
        raise ConfigError(str(error.__cause__ or error).strip()) from error


def _describe(session: Session, relation: Relation) -> tuple[Column, ...]:
    columns = session.describe(relation)
    names = unique_names([column.name for column in columns])
    return tuple(replace(column, name=name) for column, name in zip(columns, names, strict=True))


def _select(relation: Relation, available: tuple[Column, ...], request: ExportRequest) -> Select:
    by_name = {column.name: column for column in available}
    check_names(request, by_name)
    where = tuple(
        condition(by_name[name], operator, operand, request)
        for name, tests in request.where.items()
        for operator, operand in tests.tests()
    )
    return Select(relation, available, tuple(by_name[name] for name in request.columns or by_name), where)


def _split(text: str, separator: str) -> list[str]:
    """Split at each separator that is not inside quotes."""
    return re.findall(rf'(?:"[^"]*"|`[^`]*`|[^{separator}])+', text.strip())


def _unquoted(name: str) -> str:
    name = name.strip()
    mark = name[:1]
    return name[1:-1].replace(mark * 2, mark) if mark in ('"', "`") and name.endswith(mark) else name
