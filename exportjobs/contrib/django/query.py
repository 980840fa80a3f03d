"""A queryset, compiled: its SQL, and what the ORM would do to each value that the database sends."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import islice
from typing import Any

from django.core.exceptions import EmptyResultSet, FieldError
from django.db import connections
from django.db.models import Manager, QuerySet
from django.db.models.expressions import Col, Ref

from exportjobs.contrib.django.fields import choices_of, column_of
from exportjobs.errors import ConfigError
from exportjobs.exports.model.columns import DurationColumn, SourceColumn
from exportjobs.exports.sources.base import bad_query

# The converters in these modules only give a value its field's type. Any other may change what the value means.
_CASTS = ("django.db.backends.", "django.db.models.expressions")
_JSON = "django.db.models.fields.json"
_PLACEHOLDERS = re.compile(r"\bIN \((?:%s, )*%s\)|%[%s]")
_WITH_FRACTION = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{6}([+-]\d\d:\d\d)?")


@dataclass(frozen=True)
class Output:
    """One of the values that a queryset selects."""

    name: str
    expression: Any
    converters: list[Callable[..., Any]]
    column: SourceColumn | None  # This is None where only the values can tell their type.
    is_cast: bool  # The converters only give it that type, so the database compares it as it is written.
    choices: list[tuple[Any, str]]

    @classmethod
    def of(cls, name: str, expression: Any, compiler: Any) -> "Output":
        converters, _ = compiler.get_converters([expression]).get(0, ([], None))
        source = expression.get_source_expressions()[0] if isinstance(expression, Ref) else expression
        is_stored, field = isinstance(source, Col), expression.output_field
        others = {each.__module__ for each in converters if not each.__module__.startswith(_CASTS)}
        is_known = all(module.startswith("django.") for module in others)
        column = column_of(name, field, is_stored) if is_known else None
        is_plain_json = is_stored and others == {_JSON} and field.decoder is None
        is_cast = column is not None and not isinstance(column, DurationColumn) and (not others or is_plain_json)
        choices = (choices_of(source.target) or choices_of(field)) if is_stored else []
        return cls(name, expression, converters, column, is_cast, choices)


class Query:
    """`names` has one name for each column of the SQL, in its order. `sql` is None if no row can match."""

    def __init__(self, given: object, columns: Sequence[str]) -> None:
        if not isinstance(given, QuerySet | Manager):
            raise bad_query(f"the dataset's function must return a queryset, not {type(given).__name__}")
        queryset: Any = given.all()
        self.connection: Any = connections[queryset.db]  # A router may answer differently each time that it is asked.
        self.model = queryset.model
        self.selected = list(dict.fromkeys([*_identifying(queryset), *columns]))
        try:
            self.queryset = queryset.using(self.connection.alias).values_list(*self.selected)
        except FieldError as error:
            raise bad_query("the dataset has a column that its queryset lacks") from ConfigError(str(error))
        query = self.queryset.query.clone()
        compiler = query.get_compiler(using=self.connection.alias)
        try:
            self.sql, self.params = compiler.as_sql()
        except EmptyResultSet:
            self.sql, self.params = None, ()
        self.names = _names(query)
        pairs = zip(self.names, compiler.select, strict=False)
        self.outputs = {name: Output.of(name, item[0], compiler) for name, item in pairs if name in columns}
        self.has_composite = any(type(item[0]).__name__ == "ColPairs" for item in compiler.select)

    def definition(self) -> tuple[object, list[float]]:
        """Return the SQL and its values, as every process spells them, and apart from them the clock's readings.

        A time with a fraction of a second may be such a reading, as in `timezone.now() - timedelta(30)`.
        """
        params, values, moments = iter(self.params), [], []
        for placeholders in _PLACEHOLDERS.findall(self.sql or ""):
            texts = []
            for param in islice(params, placeholders.count("%s")):
                if _WITH_FRACTION.fullmatch(str(param)):
                    moment = datetime.fromisoformat(str(param))
                    moments.append(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
                else:
                    texts.append(repr(getattr(param, "obj", param)))  # A driver's wrapper hides or cuts its value.
            values.append(sorted(texts))  # A list that came from a set has another order in each process.
        return (self.sql, values), moments


def _names(query: Any) -> list[str]:
    """Before Django 5.2, the SQL had its own order of columns, whatever the order in `values_list`."""
    return list(
        getattr(query, "selected", None) or [*query.extra_select, *query.values_select, *query.annotation_select]
    )


def _identifying(queryset: Any) -> list[str]:
    """What must stay selected, so that rows which differ only in columns that are not exported are not merged."""
    query, meta = queryset.query, queryset.model._meta
    if not (query.distinct or query.combinator):
        return []
    if not query.default_cols:
        return _names(query)
    ordering = [term.lstrip("-") for term in query.order_by if query.combinator and isinstance(term, str)]
    return [*(field.attname for field in getattr(meta, "pk_fields", [meta.pk])), *ordering, *query.annotation_select]
