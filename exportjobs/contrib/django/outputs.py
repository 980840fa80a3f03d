"""What a column's name means in a queryset: its type, its choices, and whether the database holds it as it is."""

from dataclasses import dataclass
from typing import Any

from django.db.models.expressions import Col, Ref

from exportjobs.contrib.django.fields import choices_of, column_of
from exportjobs.exports.model.columns import DurationColumn, Kind, SourceColumn, UntypedColumn

# The converters in these modules only give a value its field's type. Any other may change what the value means.
_CASTS = ("django.db.backends.", "django.db.models.expressions")
_JSON = "django.db.models.fields.json"


@dataclass(frozen=True)
class Output:
    column: SourceColumn
    is_cast: bool = False  # The ORM only gives the database's value its type, so the database can write and compare it.
    choices: tuple[tuple[Any, str], ...] = ()

    @classmethod
    def untyped(cls, name: str) -> "Output":
        return cls(UntypedColumn(name, Kind.TEXT))

    @classmethod
    def of(cls, queryset: Any, name: str) -> "Output":
        """This raises `FieldError` for a name that `values_list` would refuse."""
        if name in queryset.query.extra:
            return cls.untyped(name)
        query = queryset.query.chain()
        expression = query.resolve_ref(name)
        converters, _ = query.get_compiler(queryset.db).get_converters([expression]).get(0, ([], None))
        source = expression.get_source_expressions()[0] if isinstance(expression, Ref) else expression
        is_stored, field = isinstance(source, Col), expression.output_field
        others = {each.__module__ for each in converters if not each.__module__.startswith(_CASTS)}
        is_known = all(module.startswith("django.") for module in others)
        column = column_of(name, field, is_stored) if is_known else None
        is_plain_json = is_stored and others == {_JSON} and field.decoder is None
        is_cast = column is not None and not isinstance(column, DurationColumn) and (not others or is_plain_json)
        choices = (choices_of(source.target) or choices_of(field)) if is_stored else []
        return cls(column or UntypedColumn(name, Kind.TEXT), is_cast, tuple(choices))
