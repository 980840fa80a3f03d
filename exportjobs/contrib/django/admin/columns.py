"""The columns of a change list, each with the heading and the values that the list shows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import date, time
from decimal import Decimal
from enum import Enum
from typing import Any

from django.contrib.admin import utils
from django.core.exceptions import ObjectDoesNotExist
from django.db.models import JSONField, Model
from django.db.models.constants import LOOKUP_SEP
from django.utils.safestring import SafeData
from django.utils.text import capfirst

from exportjobs.contrib.django.admin.text import text_of
from exportjobs.contrib.django.fields import heading, path_of
from exportjobs.contrib.orm import RelatedColumn
from exportjobs.errors import ExportJobsError, JobError
from exportjobs.exports import Column

_TYPED = (bool, int, float, Decimal, date, time)  # These keep their type in the file.
_PLAIN = {type(None), str, *_TYPED}


def columns_of(changelist: Any, declared: Sequence[Column], for_people: bool, with_objects: bool) -> list[Column]:
    """`declared`, or else the list's own columns. `with_objects` gives each a `value`, even one that is stored."""
    admin, entries = changelist.model_admin, _by_name(changelist.list_display)
    columns = []
    for column in declared or map(Column, entries):
        entry = entries.get(column.name, column.name)
        column = replace(column, label=column.heading() or _heading(entry, admin))
        fields = [] if _is_method(entry, admin) else path_of(admin.model, entry)
        is_path = bool(fields) and len(fields) == len(entry.split(LOOKUP_SEP))
        if column.value or column.join:
            columns.append(column)
        elif with_objects or _is_method(entry, admin):
            columns.append(replace(column, value=_shown(column.name, entry, admin, for_people)))
        elif is_path and _ends_at_object(entry, fields):
            columns.append(RelatedColumn(entry, value=_readable, label=column.label, type=column.type))
        elif _reads_as_stored(fields[-1], is_path) if fields else entry in changelist.queryset.query.annotations:
            columns.append(column)  # The database has the value, so it may be read with no objects.
        else:
            columns.append(replace(column, value=_shown(column.name, entry, admin, for_people)))
    return columns


def _by_name(list_display: Iterable[Any]) -> dict[str, Any]:
    """The entries of a `list_display` by name. A function's name has its position, since lambdas share one name."""
    entries = (entry for entry in list_display if entry != "action_checkbox")
    return {
        entry if isinstance(entry, str) else f"{entry.__name__.strip('<>')}_{position}": entry
        for position, entry in enumerate(entries, 1)
    }


def _is_method(entry: Any, admin: Any) -> bool:
    """Whether the admin computes this entry. Only a field's own name beats an attribute of the admin or the model."""
    if callable(entry):
        return True
    fields = path_of(admin.model, entry)
    if fields and entry in (fields[0].name, getattr(fields[0], "attname", None)) and not fields[0].one_to_many:
        return entry != fields[0].name and hasattr(admin, entry)
    return hasattr(admin, entry) or (entry != "pk" and hasattr(admin.model, entry))


def _ends_at_object(name: str, fields: Sequence[Any]) -> bool:
    """Whether a path is one such as `customer`, and not `customer_id` or `customer__pk`."""
    last, last_name = fields[-1], name.split(LOOKUP_SEP)[-1]
    return bool(last.related_model and (last.many_to_one or last.one_to_one) and last_name == last.name)


def _reads_as_stored(field: Any, is_whole_field: bool) -> bool:
    """Another package's field may show more than it stores, such as a currency. Text in JSON is shown unquoted."""
    if is_whole_field:
        return type(field).__module__.startswith("django.db.models.")
    return not isinstance(field, JSONField)


def _heading(entry: Any, admin: Any) -> str:
    if _is_method(entry, admin) and entry != "pk":
        return str(capfirst(text_of(str(utils.label_for_field(entry, admin.model, admin)))))
    return heading(admin.model, entry)


def _shown(name: str, entry: Any, admin: Any, for_people: bool) -> Callable[[Any], Any]:
    """A function from an object to its value in the list. It follows the admin's own order of look-ups."""
    method = entry if callable(entry) else None
    if not method and _is_method(entry, admin) and entry != "__str__":
        method = getattr(admin, entry, None)

    def value_of(instance: Model) -> Any:
        try:
            if method:
                return _readable(method(instance))
            field, value = _look_up(entry, instance, admin)
            if field is None or field.is_relation or not _is_shown_as_text(field, value, for_people):
                return _readable(value)
            return _readable(utils.display_for_field(value, field, None))  # type: ignore[arg-type]
        except ObjectDoesNotExist:
            return None
        except ExportJobsError:
            raise
        except AttributeError as error:
            raise JobError(f"the column {name!r} could not be computed", code="bad_column") from error

    return value_of


def _look_up(entry: str, instance: Model, admin: Any) -> tuple[Any, Any]:
    """The field, if the entry is one, and its value. Before version 5.1, `lookup_field` follows no path."""
    fields, parts = path_of(admin.model, entry), entry.split(LOOKUP_SEP)
    if len(parts) == 1 or not fields or _is_method(entry, admin):
        field, attribute, value = utils.lookup_field(entry, instance, admin)
        if field is None and attribute is None and value is None:
            getattr(instance, entry)  # This raises if the object lacks the attribute.
        return field, value
    value = instance
    for part in parts:
        if isinstance(value, dict):
            value = value.get(part)
        elif isinstance(value, list) and part.isdecimal():
            value = value[int(part)] if int(part) < len(value) else None
        elif value is not None:
            value = getattr(value, part)
    return fields[-1] if len(fields) == len(parts) else None, value


def _is_shown_as_text(field: Any, value: Any, for_people: bool) -> bool:
    if value is None:
        return False
    return for_people if field.choices else not isinstance(value, (str, dict, *_TYPED))


def _readable(value: Any) -> Any:
    """A number, a time or a boolean as it is, and anything else as the text that the list shows."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value)) or None
    if isinstance(value, (dict, *_TYPED)) and not isinstance(value, Enum):
        return value
    text = str(value)
    return text_of(text) if isinstance(text, SafeData) else text
