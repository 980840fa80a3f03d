"""What a queryset's back end adds to a source."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

from exportjobs.contrib.django.query import Output, Query
from exportjobs.exports.model.columns import Kind, SourceColumn
from exportjobs.exports.model.rows import Rows
from exportjobs.exports.sources.base import Source
from exportjobs.exports.sql.select import Relation, Select, Value
from exportjobs.tasks.context import Context

Load = Callable[[Any], Any]  # It turns a frame's value into the one that Django's driver would have given.
Fetch = Callable[[], AbstractContextManager[Rows]]


@dataclass(frozen=True, kw_only=True)
class QueryRelation(Relation):
    backend: "Backend"


class Backend(Source):
    """The database of one job's queryset. Querysets on the same database can share a session."""

    def __init__(self, query: Query) -> None:
        super().__init__(f"django://{query.connection.alias}")
        self.query = query
        self.loads: dict[str, Load | None] = {}  # the columns that need Django's converters

    @classmethod
    def of(cls, query: Query) -> Self | None:
        """None if our source would not give the same rows as Django's own connection."""
        return cls(query)

    def relation(self) -> QueryRelation:
        """Each placeholder becomes a param. Django has fitted its value to its column already, so it has no kind."""
        values = {f"p{index}": self.param(value) for index, value in enumerate(self.query.params)}
        sql = self.query.sql % tuple(f" :{name} " for name in values)
        params = {name: Value(value, object) for name, value in values.items()}
        return QueryRelation(query=sql, params=params, backend=self)

    def param(self, value: Any) -> Any:
        return bytes(value) if isinstance(value, memoryview | bytearray) else value

    def columns(self, described: Sequence[SourceColumn]) -> list[SourceColumn]:
        """Give the source's columns their names in the queryset, and decide how each is read."""
        names = self.query.names
        names = [*names, *(f"exportjobs_sort_{index}" for index in range(len(described) - len(names)))]
        columns = [replace(column, name=name) for column, name in zip(described, names, strict=True)]
        outputs = self.query.outputs
        return [self.stored(column, outputs[column.name]) if column.name in outputs else column for column in columns]

    @abstractmethod
    def stored(self, described: SourceColumn, output: Output) -> SourceColumn:
        """Return the column as the source should read it. Add it to `loads`, unless that gives the ORM's values."""

    @contextmanager
    def fetch(self, ctx: Context, select: Select, from_source: Fetch) -> Iterator[Rows]:
        from exportjobs.contrib.django.conversions import converted  # which loads polars

        with from_source() as rows:
            outputs = self.query.outputs
            columns = [self.written(outputs[c.name]) if c.name in self.loads else c for c in rows.columns]
            yield Rows(columns, converted(rows.frames, self.query, self.loads), rows.estimate)

    @staticmethod
    def written(output: Output) -> SourceColumn:
        return output.column or SourceColumn(output.name, Kind.TEXT)
