"""One job's queryset: its columns and its SQL, whether it gives objects or values."""

import re
from abc import abstractmethod
from collections.abc import Sequence
from itertools import islice
from typing import Any

from django.core.exceptions import EmptyResultSet, FieldError

from exportjobs.contrib.django import plain
from exportjobs.contrib.django.fields import heading
from exportjobs.contrib.django.link import DjangoLink
from exportjobs.contrib.django.outputs import Output
from exportjobs.contrib.orm.query import (
    Hook,
    Lookup,
    OrmQuery,
    Statement,
    lacks_column,
)
from exportjobs.exports.model.columns import Kind, SourceColumn
from exportjobs.exports.model.declared import Column

LIST_COLUMNS = "list the columns to export, as in columns=['id', 'customer__name']"
_PLACEHOLDERS = re.compile(r"\bIN \((?:%s, )*%s\)|%[%s]")


def gives_objects(queryset: Any) -> bool:
    return queryset._fields is None


class DjangoQuery(OrmQuery):
    def __init__(self, queryset: Any, columns: Sequence[Column], hidden: Sequence[str], key: Sequence[str]) -> None:
        self.link = DjangoLink(alias := queryset.db)  # A router may answer differently each time that it is asked.
        self.queryset, self.model = queryset.using(alias), queryset.model
        self.is_plain = plain.is_plain_queryset(self.queryset)
        self.declared = {name: Column(name) for name in (*hidden, *key)} | {each.name: each for each in columns}
        self.outputs = {name: self.output(column) for name, column in self.declared.items()}
        self.primary_key, self.keys = key, {}
        self.columns = {
            name: self.outputs[name].column if self.declared[name].join is None else SourceColumn(name, Kind.TEXT)
            for name in dict.fromkeys([*(column.name for column in columns), *self.declared])
        }
        self.labels = {name: heading(self.model, name) for name in self.columns}
        self.choices = {name: output.choices for name, output in self.outputs.items() if output.choices}

    @abstractmethod
    def output(self, column: Column) -> Output: ...

    def resolved(self, name: str) -> Output:
        try:
            return Output.of(self.queryset, name)
        except FieldError as error:
            raise lacks_column(name, str(error)) from error

    def definition(self, sql: str, params: Any) -> object:
        """This is the SQL before the host's wrappers, which may add a comment that differs each time."""
        sql, params = _compiled(self.queryset)
        values, given = [], iter(params)
        for placeholders in _PLACEHOLDERS.findall(sql):
            found = islice(given, placeholders.count("%s"))
            # A driver's wrapper hides its value, and a list that came from a set has another order in each process.
            values.append(sorted(repr(getattr(param, "obj", getattr(param, "adapted", param))) for param in found))
        return sql, values

    def statement_of(self, values: Any, names: Sequence[str], lookups: Sequence[Lookup], is_exact: bool) -> Statement:
        """`values` is a queryset of `values` or `values_list`, whose SQL has the columns `names` among others."""

        def send(hook: Hook) -> None:
            sql, params = _compiled(values, with_col_aliases=self.link.vendor == "mysql")
            if sql:
                self.django_link.send(sql, params, hook)

        order = sql_names(values.query)
        is_cast = all(name in self.keys or self.outputs[name].is_cast for name in names)
        is_exact = is_exact and is_cast and not values.query.select_for_update
        # A composite primary key takes several columns under one name.
        is_exact = is_exact and not ("pk" in order and len(key_fields(self.model)) > 1)
        return Statement(send, {name: order.index(name) for name in names}, lookups, is_exact)

    @property
    def django_link(self) -> DjangoLink:
        assert isinstance(self.link, DjangoLink)
        return self.link


def _compiled(queryset: Any, **options: Any) -> tuple[str, Any]:
    """The SQL is empty if no row can match."""
    try:
        return queryset.query.clone().get_compiler(queryset.db).as_sql(**options)  # type: ignore[no-any-return]
    except EmptyResultSet:
        return "", ()


def sql_names(query: Any) -> list[str]:
    """Before Django 5.2, the SQL had its own order of columns, whatever the order in `values_list`."""
    return list(
        getattr(query, "selected", None) or [*query.extra_select, *query.values_select, *query.annotation_select]
    )


def key_fields(model: Any) -> list[Any]:
    return list(getattr(model._meta, "pk_fields", [model._meta.pk]))
