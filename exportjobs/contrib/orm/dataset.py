"""The dataset that querysets and selects share."""

import logging
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import replace
from typing import Any, Unpack
from weakref import WeakKeyDictionary

import msgspec

from exportjobs.contrib.orm import FOR_PEOPLE
from exportjobs.contrib.orm.query import OrmQuery
from exportjobs.contrib.orm.session import OrmRelation, OrmSession, OrmSource, relation_of
from exportjobs.errors import ConfigError
from exportjobs.exports.datasets.base import ColumnInfo, DatasetInfo, check_names
from exportjobs.exports.datasets.database import DatabaseDataset, DatabaseOptions
from exportjobs.exports.model.columns import Kind, SourceColumn, UntypedColumn
from exportjobs.exports.model.declared import Column
from exportjobs.exports.model.request import ExportRequest
from exportjobs.exports.model.rows import Rows
from exportjobs.exports.read.resume_key import Start
from exportjobs.exports.sources.base import Session, Source
from exportjobs.exports.sql.select import Dialect, Relation, Select
from exportjobs.exports.write.plan import Plan
from exportjobs.tasks.context import Context
from exportjobs.tasks.django import without_schema
from exportjobs.tasks.params import Params

log = logging.getLogger("exportjobs")


class OrmDataset(DatabaseDataset):
    """It is read on the job's own thread and the ORM's own connection, so all that the host has set there holds."""

    reads_objects = True

    def __init__(self, name: str, function: Callable[..., Any], **options: Unpack[DatabaseOptions]) -> None:
        if "streams" in options:
            raise ConfigError(
                f"{name}: a {type(self).__name__} takes no streams, since only the ORM's own connection is known to"
                " have the tenant's schema, role and settings; use a SqlDataset with setup"
            )
        super().__init__(name, Params.of_function(function), **options)
        for key, column in self.declared.items():
            if key != column.name:
                raise ConfigError(f"{name}: columns names {column.name!r} more than once")
            if column.value and column.name in self.compared_columns:
                raise ConfigError(f"{name}: resume_by and changed_by cannot use {key!r}, which Python computes")
        self._function = function
        self._queries: WeakKeyDictionary[Context, OrmQuery] = WeakKeyDictionary()

    @abstractmethod
    def make_query(self, given: Callable[[], Any], columns: Sequence[Column], hidden: Sequence[str]) -> OrmQuery:
        """`given` calls the host's function. `hidden` are the columns that are compared, even if not exported."""

    def check(self) -> None:
        """The query belongs to a job's owner, so a fault in it shows only in a job."""

    def known_columns(self) -> list[ColumnInfo] | None:
        return [ColumnInfo(name) for name in self.declared] or None

    def describe(self, context: Mapping[str, Any] = {}, owner: str | None = None) -> DatasetInfo:
        """The types and labels come from the query that this caller would get. It is made, but not run."""
        info, ctx = (
            super().describe(context),
            Context("", without_schema(owner, context), dict(context), threading.Event()),
        )
        params = {each.name: None if each.required else each.default for each in info.params}
        try:
            query = self._make(lambda: self._function(ctx, **params))
        except Exception:
            log.debug("the columns of %s are listed with no types", self.name, exc_info=True)
            return info
        with closing(query.link):
            found = [query.columns[name] for name in self.declared or query.columns]
        declared = {column.name: column for column in info.columns or ()}
        columns = [
            ColumnInfo(
                column.name,
                (own := declared.get(column.name, ColumnInfo(""))).type or _type_of(column),
                own.label or query.labels.get(column.name),
            )
            for column in found
        ]
        return msgspec.structs.replace(info, columns=columns)

    def check_choice(self, request: ExportRequest) -> None:
        if self.declared:
            check_names(request, self.declared)

    def plan(self, ctx: Context, request: Mapping[str, Any]) -> Plan:
        plan = super().plan(ctx, request)
        own = self._query(ctx, plan.request).labels
        labels = {name: own[name] for name in self.declared or own if name in own} | dict(plan.layout.labels)
        return replace(plan, layout=replace(plan.layout, labels=labels))

    def definition(self, ctx: Context, request: ExportRequest) -> object:
        """The query itself is part of the source's identity, since a host's hook may change it as it runs."""
        return [
            (name, column.join, getattr(column.value, "__qualname__", None)) for name, column in self.declared.items()
        ]

    def locate(self, ctx: Context, request: ExportRequest) -> tuple[Source, Relation]:
        query = self._query(ctx, request)
        joins = {name: column.join for name, column in self.declared.items() if column.join is not None}
        return OrmSource(query.link, _read), OrmRelation(
            orm=query, request=request, joins=joins, is_keyed=bool(self.resume_by)
        )

    def dialect_of(self, relation: Relation) -> Dialect:
        return OrmSource.dialect

    def primary_key(self, session: Session, relation: Relation) -> Sequence[str]:
        return self.resume_by or relation_of(relation).orm.primary_key

    @contextmanager
    def fetch(
        self, ctx: Context, source: Source, session: Session, streams: int | None, select: Select
    ) -> Iterator[Rows]:
        assert isinstance(session, OrmSession)
        with _read(session, select) as rows:
            yield rows

    @contextmanager
    def read(
        self,
        ctx: Context,
        request: ExportRequest,
        limit: int | None,
        start: Start | None = None,
        sessions: Mapping[str, Session] = {},
    ) -> Iterator[Rows]:
        from exportjobs.contrib.orm.frames import labelled  # This loads polars.

        joined = [name for name, column in self.declared.items() if column.join is not None]
        offered = self._query(ctx, request).choices if request.format in FOR_PEOPLE else {}
        choices = {name: pairs for name, pairs in offered.items() if name not in (*self.types, *joined)}

        def for_people(rows: Rows) -> Rows:
            columns = [SourceColumn(c.name, Kind.TEXT) if c.name in choices else c for c in rows.columns]
            return rows._replace(columns=columns, frames=labelled(rows.frames, choices)) if choices else rows

        @contextmanager
        def present_keys() -> Iterator[Rows]:  # A reader matches them with the rows, so they must be spelled alike.
            assert rows.present_keys
            with rows.present_keys() as keys:
                yield for_people(keys)

        with super().read(ctx, request, limit, start, sessions) as rows:
            yield for_people(rows)._replace(present_keys=rows.present_keys and present_keys)

    def _query(self, ctx: Context, request: ExportRequest) -> OrmQuery:
        """The function is called once for each attempt."""
        if ctx not in self._queries:
            query = self._make(lambda: self._function(ctx, **self.params.parse(request.params)))
            ctx.until_return.callback(query.link.close)
            self._queries[ctx] = query
        return self._queries[ctx]

    def _make(self, given: Callable[[], Any]) -> OrmQuery:
        return self.make_query(given, list(self.declared.values()), self.compared_columns)


def _read(session: OrmSession, select: Select) -> AbstractContextManager[Rows]:
    from exportjobs.contrib.orm.reading import read  # This loads polars.

    return read(session, select)


def _type_of(column: SourceColumn) -> str | None:
    return None if isinstance(column, UntypedColumn) else str(column.kind)
