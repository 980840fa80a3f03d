"""What a model's fields say about a column: its heading, its type and the labels of its choices."""

from contextlib import suppress
from typing import Any

from django.conf import settings
from django.core.exceptions import FieldDoesNotExist
from django.db.models.constants import LOOKUP_SEP
from django.utils.text import capfirst

from exportjobs.exports.model.columns import DurationColumn, Kind, SourceColumn, UuidColumn

_SIZES = ("Small", "", "Big")
KINDS = {
    **{f"{size}AutoField": Kind.INTEGER for size in _SIZES},
    **{f"{sign}{size}IntegerField": Kind.INTEGER for sign in ("", "Positive") for size in _SIZES},
    **{f"{name}Field": Kind.TEXT for name in ("Char", "Text", "Slug", "File", "FilePath", "GenericIPAddress")},
    "BinaryField": Kind.BYTES,
    "BooleanField": Kind.BOOLEAN,
    "DateField": Kind.DATE,
    "FloatField": Kind.FLOAT,
    "JSONField": Kind.JSON,
    "TimeField": Kind.TIME,
}


def column_of(name: str, field: Any, is_stored: bool) -> SourceColumn | None:
    """The column for one of Django's own types of field. A computed decimal need not fit its field's size."""
    match field.get_internal_type():
        case "DateTimeField":
            return SourceColumn(name, Kind.TIMESTAMPTZ if settings.USE_TZ else Kind.TIMESTAMP)
        case "DecimalField":
            return SourceColumn(name, Kind.DECIMAL, *((field.max_digits, field.decimal_places) if is_stored else ()))
        case "DurationField":
            return DurationColumn(name, Kind.TEXT)
        case "UUIDField":
            return UuidColumn(name, Kind.TEXT)
        case other:
            return SourceColumn(name, KINDS[other]) if other in KINDS else None


def path_of(model: Any, name: str) -> list[Any]:
    """The fields that a name such as `customer__country` goes through. It stops at an annotation or a transform."""
    fields = []
    with suppress(FieldDoesNotExist):
        for part in name.split(LOOKUP_SEP):
            fields.append(model._meta.pk if part == "pk" else model._meta.get_field(part))
            if not (model := fields[-1].related_model):
                break
    return fields


def heading(model: Any, name: str) -> str:
    """In the active language. `customer__name` is "Customer name", and the annotation `order_count` "Order count"."""
    fields = path_of(model, name)
    words = [str(getattr(field, "verbose_name", None) or field.related_model._meta.verbose_name) for field in fields]
    rest = [part.replace("_", " ").strip() for part in name.split(LOOKUP_SEP)[len(fields) :]]
    return str(capfirst(" ".join(words + rest)))


def choices_of(field: Any) -> list[tuple[Any, str]]:
    """Each value with its label, in the active language."""
    if not getattr(field, "choices", None):
        return []
    # A field that holds several choices at once may have no `flatchoices`, so that the admin does not use them.
    return [(value, str(label)) for value, label in field.flatchoices or field.choices]
