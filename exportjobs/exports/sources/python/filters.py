"""`where` on Python's values, which declare no types."""

import operator
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from functools import cache
from typing import Any
from uuid import UUID

from exportjobs.errors import InvalidRequest
from exportjobs.exports.columns import Column, Kind
from exportjobs.exports.operands import condition, duration
from exportjobs.exports.request import ExportRequest
from exportjobs.exports.sources.base import UuidColumn
from exportjobs.exports.sources.python.plain import NESTED, PLAIN, Json, plain
from exportjobs.exports.sources.sql import ORDERINGS

_OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "lte": operator.le,
    "gt": operator.gt,
    "gte": operator.ge,
    "in": lambda value, choices: value in choices,
}
_KINDS: dict[type, Kind] = {  # a subclass stands before its base
    bool: Kind.BOOLEAN,
    int: Kind.DECIMAL,  # which compares exactly with an integer, and lets `quantity` be held against 1.5
    Decimal: Kind.DECIMAL,
    float: Kind.FLOAT,
    datetime: Kind.TIMESTAMP,
    date: Kind.DATE,
    time: Kind.TIME,
    bytes: Kind.BYTES,
    Json: Kind.JSON,
}


def value_test(name: str, operator: str, given: Any, request: ExportRequest) -> Callable[[Any], bool]:
    """A test of one value, with the operand read as that value's own type."""
    if operator == "null":
        return lambda value: (not isinstance(value, NESTED) and plain(value) is None) is given
    compare = _OPERATORS[operator]
    is_typed = False  # whether the column has had a value other than text

    @cache
    def operand(kind: type, zoned: bool) -> tuple[Any, bool]:
        if issubclass(kind, timedelta):  # whose text is in no order
            lengths = [duration(item, f"where.{name}.{operator}") for item in (given if operator == "in" else [given])]
            return frozenset(lengths) if operator == "in" else lengths[0], False
        found = next((found for base, found in _KINDS.items() if issubclass(kind, base)), Kind.TEXT)
        column = (UuidColumn if issubclass(kind, UUID) else Column)(name, Kind.TIMESTAMPTZ if zoned else found)
        value = condition(column, operator, given, request).operand.value
        return frozenset(value) if operator == "in" else value, found is Kind.TEXT

    def passes(value: Any) -> bool:
        nonlocal is_typed
        if type(value) not in PLAIN:
            value = _comparable(value)
        if value is None:
            return False
        if value != value:  # NaN
            return operator == "ne"
        kind: type = type(value)
        if kind is not str:
            is_typed = True
        elif is_typed and operator in ORDERINGS:
            if any(map(str.isdigit, value)):
                raise InvalidRequest(f"where.{name} cannot be used: the column mixes text with other values")
            return False
        offset = value.utcoffset() if isinstance(value, datetime) else None
        # In the hour that a zone repeats, Python holds a time unequal to any in another zone.
        if offset is not None and type(value.tzinfo) is not timezone:
            value = value.replace(tzinfo=timezone(offset))
        against, as_text = operand(kind, offset is not None)
        return compare(str(value) if as_text else value, against)

    return passes


def _comparable(value: Any) -> Any:
    """The value that the file would hold, unless that is text which compares worse than the value itself."""
    written = plain(value)
    return value if type(written) is str and isinstance(value, datetime | timedelta | UUID) else written
