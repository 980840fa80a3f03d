"""Any back end, through the ORM: row by row on the job's thread, with filters in Python."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any

from exportjobs.contrib.django.backends.base import Backend, Fetch, QueryRelation
from exportjobs.contrib.django.fields import path_of
from exportjobs.contrib.django.query import Output, Query
from exportjobs.errors import ConfigError
from exportjobs.exports.model.columns import Kind, SourceColumn, UntypedColumn
from exportjobs.exports.model.request import ExportRequest
from exportjobs.exports.model.rows import Rows
from exportjobs.exports.sources.base import Block, Session, bad_query
from exportjobs.exports.sources.changes import Horizon
from exportjobs.exports.sources.python.filters import value_test
from exportjobs.exports.sql.select import POSTGRES, AnyOf, Condition, Relation, Select
from exportjobs.tasks.context import Context

if TYPE_CHECKING:
    from exportjobs.exports.model.frames import Frame


class OrmBackend(Backend):
    dialect = POSTGRES  # No SQL is written in it. Like it, the ORM compares values of every kind exactly.

    def __init__(self, query: Query, request: ExportRequest) -> None:
        super().__init__(query)
        self.url += "/orm"
        self._request = request

    def relation(self) -> QueryRelation:
        return QueryRelation(backend=self)

    def connect(self) -> Session:
        return _OrmSession(self)

    def columns(self, described: Sequence[SourceColumn]) -> list[SourceColumn]:
        return super().columns([UntypedColumn(name, Kind.TEXT) for name in self.query.names])

    def stored(self, described: SourceColumn, output: Output) -> SourceColumn:
        return output.column or described

    @contextmanager
    def fetch(self, ctx: Context, select: Select, from_source: Fetch) -> Iterator[Rows]:
        if select.order and not self.can_sort_by(select.order[0][0].name):
            raise bad_query("resume_by needs a plain column, of a queryset that can still be filtered and ordered")
        take_back = ctx.on_cancel(self._interrupt)
        try:
            with self.frames(select, ctx.check) as frames:
                yield Rows(select.columns, frames, None)
        finally:
            take_back()

    @contextmanager
    def frames(self, select: Select, check: Callable[[], object] = lambda: None) -> Iterator[Iterator["Frame"]]:
        from exportjobs.exports.sources.python.blocks import Choice, frames_of_rows  # which loads polars
        from exportjobs.exports.sources.python.shapes import Shapes

        queryset, selected, tests = self.query.queryset, self.query.selected, []
        if select.order:
            queryset = queryset.order_by(*("-" * descending + column.name for column, descending in select.order))
        for test in select.where:
            if isinstance(test, Condition) and _is_start(test, select):
                queryset = queryset.filter(**{f"{test.column.name}__gte": test.operand.value})
            else:
                tests.append((selected.index(test.column.name), self._test(test)))
        if select.limit and not tests:
            queryset = queryset[: select.limit]
        names = [column.name for column in select.columns]
        choice = Choice(list(map(selected.index, names)), tests, check)
        known = {column.name: column for column in select.columns if not isinstance(column, UntypedColumn)}
        with closing(queryset.iterator()) as rows:
            yield frames_of_rows(rows, Shapes(selected, True, []), names, select.limit, choice, known)

    def can_sort_by(self, name: str) -> bool:
        """Whether the queryset can be ordered and filtered by a column, and still have the same rows."""
        query = self.query.queryset.query
        has_window = any(each.contains_over_clause for each in query.annotations.values())
        is_many = any(field.many_to_many or field.one_to_many for field in path_of(self.query.model, name))
        is_fixed = query.is_sliced or query.combinator or query.distinct_fields
        return self.query.outputs[name].is_cast and not (is_fixed or has_window or is_many)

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


def _is_start(test: Condition, select: Select) -> bool:
    """Whether this test says where a resumed read goes on. Only the database knows the order of its text."""
    is_key = any(column.name == test.column.name for column, _ in select.order)
    return is_key and test.operator == "gte" and test.operand.kind in (int, str)


class _OrmSession(Session):
    """It holds no connection. It answers what `changed_by` asks, on the job's own thread."""

    def __init__(self, backend: OrmBackend) -> None:
        self._backend = backend

    def horizon(self, now: datetime, sleep: Callable[[float], None]) -> Horizon:
        """PostgreSQL can be asked for its open transactions. Any other database may be a replica that lags."""
        connection = self._backend.query.connection
        if connection.vendor == "postgresql" and not connection.in_atomic_block and connection.get_autocommit():
            with suppress(ConfigError):  # Our driver is not installed.
                from exportjobs.contrib.django.backends.postgresql import BorrowedSession

                with closing(BorrowedSession(connection)) as session:
                    return session.horizon(now, sleep)
        if connection.vendor == "sqlite":
            return Horizon(now, follows_rows=True)
        return super().horizon(now, sleep)

    def tables(self) -> list[tuple[str, ...]]:
        return []

    def describe(self, relation: Relation) -> list[SourceColumn]:
        return []

    def estimate(self, select: Select) -> int | None:
        return None

    def fetch(self, select: Select, emit: Callable[[Block], None]) -> None:
        if all(self._backend.can_sort_by(column.name) for column, _ in select.order):
            with self._backend.frames(select) as frames:
                for frame in frames:
                    emit(Block(partial(replace, frame), frame.size))

    def interrupt(self) -> None:
        pass

    def close(self) -> None:
        pass
