"""A Django queryset as a dataset."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Unpack
from weakref import WeakKeyDictionary

from django.db.models import Manager, QuerySet

from exportjobs.contrib.django.backends import backend_for, translated
from exportjobs.contrib.django.backends.base import QueryRelation
from exportjobs.contrib.django.fields import heading
from exportjobs.contrib.django.query import Query
from exportjobs.errors import ConfigError
from exportjobs.exports.datasets.base import ColumnInfo, check_names
from exportjobs.exports.datasets.database import DatabaseDataset, DatabaseOptions
from exportjobs.exports.model.columns import Kind, SourceColumn
from exportjobs.exports.model.request import ExportRequest
from exportjobs.exports.model.rows import Rows
from exportjobs.exports.read.resume_key import Start
from exportjobs.exports.sources.base import Session, Source
from exportjobs.exports.sql.select import Dialect, Relation, Select
from exportjobs.exports.write.pipeline import Plan
from exportjobs.tasks.context import Context
from exportjobs.tasks.params import Params

FOR_PEOPLE = ("csv", "xlsx")  # These show labels. The other formats are for programs, and keep names and values.


class QuerySetDataset(DatabaseDataset):
    """`queryset` is a function of the context and params. `columns` may follow relations and name annotations."""

    def __init__(self, name: str, queryset: Callable[..., Any] | Any, **options: Unpack[DatabaseOptions]) -> None:
        self._function = (lambda ctx: queryset) if isinstance(queryset, QuerySet | Manager) else queryset
        if not callable(self._function) or isinstance(queryset, type):
            raise ConfigError(f"{name}: queryset must be a function that returns one, such as lambda ctx: ...")
        if "streams" in options:
            raise ConfigError(
                f"{name}: a QuerySetDataset takes no streams, since only Django's own connection is known to have the"
                " tenant's schema, role and settings; use a SqlDataset with setup"
            )
        super().__init__(name, Params.of_function(self._function), **options)
        if not self.declared:
            raise ConfigError(f"{name}: list the columns to export, as in columns=['id', 'customer__name']")
        for key, column in self.declared.items():
            if key != column.name:
                raise ConfigError(f"{name}: columns names {column.name!r} more than once")
        self._queries: WeakKeyDictionary[Context, Query] = WeakKeyDictionary()

    def check(self) -> None:
        """The queryset belongs to a job's owner, so only a job may ask for it."""

    def known_columns(self) -> list[ColumnInfo]:
        return [ColumnInfo(name) for name in self.declared]

    def check_choice(self, request: ExportRequest) -> None:
        check_names(request, self.declared)

    def plan(self, ctx: Context, request: Mapping[str, Any]) -> Plan:
        plan = super().plan(ctx, request)
        query = self._query(ctx, plan.request)
        labels = {name: heading(query.model, name) for name in self.declared} | dict(plan.layout.labels)
        return replace(plan, layout=replace(plan.layout, labels=labels))

    def definition(self, ctx: Context, request: ExportRequest) -> tuple[object, Sequence[float]]:
        return self._query(ctx, request).definition()

    def locate(self, ctx: Context, request: ExportRequest) -> tuple[Source, Relation]:
        with translated():
            backend = backend_for(self._query(ctx, request), request, [*request.where, *self.compared_columns])
            return backend, backend.relation()

    def dialect_of(self, relation: Relation) -> Dialect:
        assert isinstance(relation, QueryRelation)
        return relation.backend.dialect

    def describe_relation(self, session: Session, relation: Relation) -> Sequence[SourceColumn]:
        assert isinstance(relation, QueryRelation)
        return relation.backend.columns(session.describe(relation))

    @contextmanager
    def fetch(
        self, ctx: Context, source: Source, session: Session, streams: int | None, select: Select
    ) -> Iterator[Rows]:
        assert isinstance(select.relation, QueryRelation)
        from_source = partial(super().fetch, ctx, source, session, streams, select)
        with translated(), select.relation.backend.fetch(ctx, select, from_source) as rows:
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
        from exportjobs.contrib.django.conversions import labelled  # which loads polars

        outputs = self._query(ctx, request).outputs
        untyped = [name for name, column in self.declared.items() if request.format in FOR_PEOPLE and not column.type]
        choices = {name: outputs[name].choices for name in untyped if outputs[name].choices}
        with super().read(ctx, request, limit, start, sessions) as rows:
            columns = [
                SourceColumn(column.name, Kind.TEXT) if column.name in choices else column for column in rows.columns
            ]
            yield Rows(columns, labelled(rows.frames, choices), rows.estimate) if choices else rows

    def _query(self, ctx: Context, request: ExportRequest) -> Query:
        """The function is called once for each attempt."""
        if ctx not in self._queries:
            with translated():
                queryset = self._function(ctx, **self.params.parse(request.params))
                self._queries[ctx] = Query(queryset, list(dict.fromkeys([*self.declared, *self.compared_columns])))
        return self._queries[ctx]
