"""From a request and a dataset's options to the statement that reads the rows. This module runs no SQL."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from exportjobs.errors import ConfigError, invalid, unknown
from exportjobs.exports.datasets.base import check_names
from exportjobs.exports.datasets.passthrough import can_pass_through, wants_native_times
from exportjobs.exports.model.columns import Kind, SourceColumn, column_named
from exportjobs.exports.model.conditions import Zones
from exportjobs.exports.model.filters import conditions
from exportjobs.exports.model.request import UNSORTABLE, ExportRequest
from exportjobs.exports.read.resume_key import check_key
from exportjobs.exports.sources.base import bad_query
from exportjobs.exports.sql.select import Dialect, Relation, Select

Columns = tuple[SourceColumn, ...]


@dataclass(frozen=True)
class Planner:
    """The options of a dataset that shape its statements."""

    declared: Collection[str]  # The names of the columns that it offers. If there are none, it offers all.
    types: Mapping[str, SourceColumn]
    source_timezone: str | None
    order_by: Sequence[str]  # Each is a column's name, with an optional `desc`.
    resume_by: Sequence[str]
    compared_columns: Collection[str]

    def select(self, relation: Relation, available: Columns, dialect: Dialect, request: ExportRequest) -> Select:
        """Return the whole statement, apart from its limit."""
        select = self.as_requested(relation, available, request)
        select = replace(select, order=(*select.order, *self._own_order(available, dialect)))
        if request.dialect:
            select = self._for_loader(select, request.dialect)
        keys = [column for column, _ in select.order] if self.resume_by else []
        # By these hints, a database sends its values in the form that this export needs.
        return replace(
            select,
            for_csv=can_pass_through(request, select.columns, self.source_timezone, bool(self.types), keys),
            csv_timezone=request.options.timezone,
            native_times=wants_native_times(request, self.source_timezone),
        )

    def as_requested(self, relation: Relation, available: Columns, request: ExportRequest) -> Select:
        """Return the statement for the request's `columns`, `where` and `order_by`, or raise `InvalidRequest`."""
        offered = self.offered(available)
        check_names(request, offered)
        zones = Zones(request.options.timezone, self.source_timezone)
        where = tuple(each for name, tests in request.where.items() for each in conditions(offered[name], tests, zones))
        order = tuple((offered[name], descending) for name, descending in request.sort_keys)
        for index, (column, _) in enumerate(order):
            if column.kind is Kind.JSON:
                raise invalid(f"order_by[{index}]", UNSORTABLE)
        chosen = tuple(offered[name] for name in request.columns or offered)
        return Select(relation, available, chosen, where, order, timezone=zones.source, requested_keys=len(order))

    def offered(self, available: Columns) -> dict[str, SourceColumn]:
        """Return the columns that requests may use, by name."""
        by_name = {column.name: column for column in available}
        for option, names in (("columns", self.declared), ("types", self.types)):
            for name in set(names) - by_name.keys():
                raise bad_query() from ConfigError(f"{option}: {unknown('column', name, by_name)}")
        return {name: by_name[name] for name in self.declared or by_name}

    def _own_order(self, available: Columns, dialect: Dialect) -> list[tuple[SourceColumn, bool]]:
        order = []
        for term in self.resume_by or self.order_by:
            name = unquoted(re.sub(r"(?i)\s+(asc|desc)\s*$", "", term))
            if not (column := column_named(name, available)):
                option = "resume_by" if self.resume_by else "order_by"
                raise bad_query() from ConfigError(f"{option}: {unknown('column', name, (c.name for c in available))}")
            if self.resume_by:
                check_key(column, dialect)
            order.append((column, bool(re.search(r"(?i)\sdesc\s*$", term))))
        return order

    def _for_loader(self, select: Select, dialect: str) -> Select:
        def converted(columns: Columns) -> Columns:
            return tuple(column if column.name in fixed else column.for_loader(dialect) for column in columns)

        fixed = {*self.types, *self.compared_columns}
        return replace(select, available=converted(select.available), columns=converted(select.columns))


def unquoted(name: str) -> str:
    name = name.strip()
    mark = name[:1]
    return name[1:-1].replace(mark * 2, mark) if mark in ('"', "`") and name.endswith(mark) else name
