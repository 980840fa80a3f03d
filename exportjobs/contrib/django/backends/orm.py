"""Any back end, through the ORM: row by row on the job's thread, with filters in Python."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from django.db.models import Window

from exportjobs.contrib.django.backends.base import Backend, Fetch, QueryRelation
from exportjobs.contrib.django.fields import path_of
from exportjobs.contrib.django.query import Output, Query
from exportjobs.exports.columns import Column, Kind
from exportjobs.exports.pipeline import Rows
from exportjobs.exports.request import ExportRequest
from exportjobs.exports.sources.base import Block, Session, UntypedColumn, bad_query
from exportjobs.exports.sources.python.filters import value_test
from exportjobs.exports.sources.sql import POSTGRES, AnyOf, Condition, Relation, Select
from exportjobs.tasks.context import Context


class OrmBackend(Backend):
    dialect = POSTGRES  # No SQL is written in it. Like it, the ORM compares values of every kind exactly.

    def __init__(self, query: Query, request: ExportRequest) -> None:
        super().__init__(query)
        self.url += "/orm"
        self._request = request

    def relation(self) -> QueryRelation:
        return QueryRelation(backend=self)

    def connect(self) -> Session:
        return _NoSession()

    def columns(self, described: Sequence[Column]) -> list[Column]:
        return super().columns([UntypedColumn(name, Kind.TEXT) for name in self.query.names])

    def stored(self, described: Column, output: Output) -> Column:
        return output.column or described

    @contextmanager
    def fetch(self, ctx: Context, select: Select, from_source: Fetch) -> Iterator[Rows]:
        from exportjobs.exports.sources.python.blocks import Choice, frames_of_rows  # which loads polars
        from exportjobs.exports.sources.python.shapes import Shapes

        queryset, where = self._ordered(select)
        selected = self.query.selected
        tests = [(selected.index(test.column.name), self._test(test)) for test in where]
        choice = Choice([selected.index(column.name) for column in select.columns], tests, ctx.check)
        if select.limit and not tests:
            queryset = queryset[: select.limit]
        names = [column.name for column in select.columns]
        known = {column.name: column for column in select.columns if not isinstance(column, UntypedColumn)}
        take_back = ctx.on_cancel(self._interrupt)
        try:
            with closing(queryset.iterator()) as rows:
                frames = frames_of_rows(rows, Shapes(selected, True, []), names, select.limit, choice, known)
                yield Rows(select.columns, frames, None)
        finally:
            take_back()

    def _ordered(self, select: Select) -> tuple[Any, list[Condition | AnyOf]]:
        """Apply `resume_by`, and return the tests that are left. Only the database knows the order of its text."""
        queryset, where = self.query.queryset, list(select.where)
        for key, _ in select.order:
            query = queryset.query
            has_window = any(isinstance(each, Window) for each in query.annotations.values())
            is_many = any(field.many_to_many or field.one_to_many for field in path_of(self.query.model, key.name))
            if query.is_sliced or query.combinator or query.distinct_fields or has_window or is_many:
                raise bad_query("resume_by needs a queryset that can be filtered and ordered by that column")
            if not self.query.outputs[key.name].is_cast:
                raise bad_query("resume_by needs a column that the database holds as it is written")
            queryset = queryset.order_by(key.name)
            for test in select.where:
                is_start = isinstance(test, Condition) and (test.column.name, test.operator) == (key.name, "gte")
                if is_start and isinstance(test, Condition) and test.operand.kind in (int, str):
                    queryset = queryset.filter(**{f"{key.name}__gte": test.operand.value})
                    where.remove(test)
        return queryset, where

    def _test(self, test: Condition | AnyOf) -> Callable[[Any], bool]:
        if isinstance(test, Condition):
            return value_test(test.column.name, test.operator, test.operand.value, self._request)
        options, negated = [list(map(self._test, option)) for option in test.options], test.negated
        return lambda value: value is not None and any(all(p(value) for p in each) for each in options) is not negated

    def _interrupt(self) -> None:
        """Stop the statement, where the driver has a way to."""
        driver = self.query.connection.connection
        if stop := getattr(driver, "cancel", None) or getattr(driver, "interrupt", None):
            stop()


class _NoSession(Session):
    """The ORM needs no session of ours."""

    def tables(self) -> list[tuple[str, ...]]:
        return []

    def describe(self, relation: Relation) -> list[Column]:
        return []

    def estimate(self, select: Select) -> int | None:
        return None

    def fetch(self, select: Select, emit: Callable[[Block], None]) -> None:
        raise NotImplementedError("the ORM's rows are drawn on the job's own thread")

    def interrupt(self) -> None:
        pass

    def close(self) -> None:
        pass
