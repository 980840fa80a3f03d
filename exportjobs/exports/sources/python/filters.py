"""`where` on Python's values, which declare no types."""

import operator
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from functools import cache
from typing import Any
from uuid import UUID

from exportjobs.exports.columns import Column, Kind
from exportjobs.exports.operands import condition
from exportjobs.exports.request import ExportRequest, invalid
from exportjobs.exports.sources.base import DurationColumn, UntypedColumn, UuidColumn, is_number_or_moment
from exportjobs.exports.sources.python.plain import NESTED, PLAIN, Json, plain
from exportjobs.exports.sources.sql import ORDERINGS, AnyOf, Condition

Test = Callable[[Any], bool]

_OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "lte": operator.le,
    "gt": operator.gt,
    "gte": operator.ge,
}
_KINDS: dict[type, Kind] = {  # A subclass stands before its base.
    bool: Kind.BOOLEAN,
    int: Kind.INTEGER,
    Decimal: Kind.DECIMAL,
    float: Kind.FLOAT,
    datetime: Kind.TIMESTAMP,
    date: Kind.DATE,
    time: Kind.TIME,
    bytes: Kind.BYTES,
    Json: Kind.JSON,
}
_CLASSES: dict[type, type[Column]] = {UUID: UuidColumn, timedelta: DurationColumn}


def value_test(
    name: str, operator: str, given: Any, request: ExportRequest, source_timezone: str | None = None
) -> Test:
    """Return a test of one value, which reads the operand as that value's own type.

    The outcome does not depend on the order of the rows.
    """
    if operator == "null":
        return lambda value: (not isinstance(value, NESTED) and plain(value) is None) is given
    is_ordering = operator in ORDERINGS
    skips_words = is_ordering and is_number_or_moment(str(given))
    seen: set[bool] = set()  # For each value that was put in order, whether it was text.

    @cache
    def test_for(kind: type, zoned: bool = False, is_word: bool = False) -> Test:
        found = next((found for base, found in _KINDS.items() if issubclass(kind, base)), Kind.TEXT)
        own = next((own for base, own in _CLASSES.items() if issubclass(kind, base)), Column)
        column = (UntypedColumn if is_word else own)(name, Kind.TIMESTAMPTZ if zoned else found)
        test = _compiled(condition(column, operator, given, request, source_timezone))
        return (lambda value: test(str(value))) if own is UuidColumn else test

    def passes(value: Any) -> bool:
        if type(value) not in PLAIN:
            value = _comparable(value)
        if value is None:
            return False
        if value != value:  # NaN
            return operator in ("ne", "not_in")
        kind: type = type(value)
        if kind is str and not any(map(str.isdigit, value)):
            return not skips_words and test_for(kind, is_word=True)(value)
        if is_ordering:
            seen.add(kind is str)
            if len(seen) > 1:
                raise invalid(f"where.{name}", "cannot be used: the column mixes text with other values")
        offset = value.utcoffset() if isinstance(value, datetime) else None
        # In the hour that a zone repeats, Python holds a time unequal to any in another zone.
        if offset is not None and type(value.tzinfo) is not timezone:
            value = value.replace(tzinfo=timezone(offset))
        return test_for(kind, offset is not None)(value)

    return passes


def _compiled(test: Condition | AnyOf) -> Test:
    """Return the test as a function of a value that is not None."""
    if isinstance(test, AnyOf):
        options, negated = [list(map(_compiled, option)) for option in test.options], test.negated
        return lambda value: any(all(passes(value) for passes in option) for option in options) is not negated
    if test.operator == "in":
        return frozenset(test.operand.value).__contains__
    compare, operand = _OPERATORS[test.operator], test.operand.value
    return lambda value: compare(value, operand)


def _comparable(value: Any) -> Any:
    """The value that the file would hold, unless that is text which compares worse than the value itself."""
    written = plain(value)
    return value if type(written) is str and isinstance(value, datetime | timedelta | UUID) else written
