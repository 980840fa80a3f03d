"""A table or a query in a database, as a dataset."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Unpack

from exportjobs.errors import ConfigError, InvalidRequest, JobError
from exportjobs.exports.columns import Column, unique_names
from exportjobs.exports.datasets.base import ColumnInfo
from exportjobs.exports.datasets.database import DatabaseDataset, DatabaseOptions, estimate_of, named, unquoted
from exportjobs.exports.ranges import checked_streams
from exportjobs.exports.request import ExportRequest
from exportjobs.exports.source_timezone import checked_timezone, zoned_columns
from exportjobs.exports.sources import open_source
from exportjobs.exports.sources.base import Source, UntypedColumn
from exportjobs.exports.sources.catalog import catalog_of, for_operator
from exportjobs.exports.sources.sql import Dialect, Owner, Relation, Value
from exportjobs.tasks.context import Context
from exportjobs.tasks.params import Params


class SqlDataset(DatabaseDataset):
    def __init__(
        self,
        name: str,
        *,
        source: str,
        table: str | tuple[str, ...] | None = None,
        query: str | None = None,
        params: Mapping[str, Any] | None = None,
        order_by: str | Sequence[str] = (),
        streams: int | None = None,
        source_timezone: str | None = None,
        **options: Unpack[DatabaseOptions],
    ) -> None:
        terms = _split(order_by, ",") if isinstance(order_by, str) else list(order_by or ())
        super().__init__(name, Params.of_types(params or {}), terms, **options)
        if bool(table) == bool(query):
            raise ConfigError(f"{name}: give either table or query")
        self.source = open_source(source)
        self._table = tuple(map(unquoted, _split(table, "."))) if isinstance(table, str) else table or ()
        self._query = (query or "").removeprefix("\ufeff")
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
            estimate_of(session, select)
            session.fetch(select, lambda block: None)
            return list(zoned_columns(select.columns, self.source_timezone))

    def known_columns(self) -> list[ColumnInfo] | None:
        columns = zoned_columns(self._recent_columns(with_others=True), self.source_timezone)
        return [ColumnInfo(c.name, None if isinstance(c, UntypedColumn) else c.kind) for c in columns] or None

    def check_choice(self, request: ExportRequest) -> None:
        if columns := self._recent_columns(with_others=False):
            self._choice(Relation(), columns, request)

    def locate(self, ctx: Context, request: ExportRequest) -> tuple[Source, Relation]:
        self._check_owner(ctx.owner)
        return self.source, self._relation(self.params.parse(self._defaults | request.params), ctx.owner)

    def dialect_of(self, relation: Relation) -> Dialect:
        return self.source.dialect

    def _check_owner(self, owner: str | None) -> None:
        if self.needs_owner and owner is None:
            raise InvalidRequest(f"dataset {self.name!r} holds each owner's own rows, and this job has no owner")

    def _relation(self, values: Mapping[str, Any], owner: str | None) -> Relation:
        params = {name: Value(values.get(name), param.kind, param.many) for name, param in self.params.items()}
        return Relation(self._table, self._query, params | {"owner": Value(owner, Owner)})

    def _recent_columns(self, with_others: bool) -> tuple[Column, ...]:
        """Return the offered columns, or none if they cannot be had quickly."""
        with suppress(JobError):  # A job meets the same error, and reports it.
            return tuple(self._offered(named(self._catalog.columns(self, with_others))).values())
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


def _split(text: str, separator: str) -> list[str]:
    """Split at each separator that is not inside quotes."""
    return re.findall(rf'(?:"[^"]*"|`[^`]*`|[^{separator}])+', text.strip())
