"""Reading a queryset of `values()` or `values_list()`."""

from collections.abc import Generator, Sequence
from contextlib import closing
from typing import Any

from django.core.exceptions import FieldError
from django.db.models.query import FlatValuesListIterable

from exportjobs.contrib.django import plain
from exportjobs.contrib.django.fields import path_of
from exportjobs.contrib.django.narrowing import can_narrow, limited, narrowed
from exportjobs.contrib.django.outputs import Output
from exportjobs.contrib.django.query import DjangoQuery, key_fields, sql_names
from exportjobs.contrib.django.related import is_many, with_values
from exportjobs.contrib.orm.query import (
    Hook,
    Link,
    Narrowing,
    OrmRows,
    Statement,
    lacks_column,
    not_many,
)
from exportjobs.exports.model.declared import Column


class ValuesQuery(DjangoQuery):
    """A queryset of `values()` or `values_list()`. It runs as it is, since another column could split its groups."""

    def __init__(self, queryset: Any, columns: Sequence[Column], hidden: Sequence[str]) -> None:
        self._is_known = queryset._iterable_class in plain.VALUES_ITERABLES
        wanted = [*(column.name for column in columns if not column.value), *hidden]
        missing = [name for name in wanted if name not in _tuple_names(queryset)]
        query = queryset.query
        can_grow = columns and not (
            query.group_by or query.distinct or query.combinator or any(c.value for c in columns)
        )
        is_single = not any(is_many(field) for name in missing for field in path_of(queryset.model, name))
        if missing and can_grow and is_single and plain.is_plain_queryset(queryset):
            try:
                queryset = with_values(queryset, list(dict.fromkeys([*_tuple_names(queryset), *missing])))
            except FieldError as error:
                raise lacks_column(missing[0], str(error)) from error
        self._names = _tuple_names(queryset)
        key = [field.attname for field in key_fields(queryset.model)]
        columns = columns or [Column(name) for name in self._names]
        super().__init__(queryset, columns, hidden, key if set(key) <= set(self._names) else ())

    def output(self, column: Column) -> Output:
        if column.join is not None:
            raise not_many(column.name)
        if column.value or not self._is_known:
            return Output.untyped(column.name)
        if column.name not in self._names:
            raise lacks_column(column.name, f"its values() has {', '.join(self._names)}, and no more can be added")
        return self.resolved(column.name)

    def can_narrow_by(self, name: str) -> bool:
        is_single = not any(map(is_many, path_of(self.model, name)))  # A filter would join that relation again.
        return self.outputs[name].is_cast and is_single and can_narrow(self.queryset)

    def statement(self, link: Link, names: Sequence[str]) -> Statement:
        selected = [name for name in names if not self.declared[name].value and name in sql_names(self.queryset.query)]
        return self.statement_of(self.queryset, selected, (), self.is_plain and len(selected) == len(names))

    def rows(self, link: Link, names: Sequence[str], narrowing: Narrowing, hook: Hook) -> OrmRows:
        queryset = limited(narrowed(self.queryset, narrowing), narrowing.limit)
        is_flat = queryset._iterable_class is FlatValuesListIterable
        functions = [(name, self.declared[name].value) for name in names]

        def rows() -> Generator[Sequence[Any], None, None]:
            with closing(self.django_link.results(queryset, hook)) as results:
                for row in results:
                    named = row if isinstance(row, dict) else self._named((row,) if is_flat else row, names[0])
                    yield [function(row) if function else named[name] for name, function in functions]

        return OrmRows(names, rows())

    def _named(self, row: Any, first: str) -> dict[str, Any]:
        if not self._is_known:
            raise lacks_column(first, "this queryset makes its own tuples, so use values() in place of values_list()")
        return dict(zip(self._names, row, strict=False))


def _tuple_names(queryset: Any) -> list[str]:
    """The names of the values in each of a `values_list`'s tuples."""
    if not queryset._fields:
        return sql_names(queryset.query)
    return [*queryset._fields, *(name for name in queryset.query.annotation_select if name not in queryset._fields)]
