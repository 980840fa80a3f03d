"""`where` on Python's values, which declare no types."""

import operator
import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from functools import cache
from typing import Any
from uuid import UUID

from exportjobs.errors import invalid
from exportjobs.exports.model.columns import DurationColumn, Kind, SourceColumn, UntypedColumn, UuidColumn
from exportjobs.exports.model.conditions import ORDERINGS, AnyOf, Condition, Zones
from exportjobs.exports.model.filters import TESTS
from exportjobs.exports.model.request import ExportRequest
from exportjobs.exports.sources.python.plain_values import NESTED, PLAIN, Json, plain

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
_CLASSES: dict[type, type[SourceColumn]] = {UUID: UuidColumn, timedelta: DurationColumn}


def value_test(
    name: str, operator: str, given: Any, request: ExportRequest, source_timezone: str | None = None
) -> Test:
    """Return a test of one value, which reads the operand as that value's own type."""
    or_null = name in request.where and request.where[name].or_null is True
    if operator == "null":
        return lambda value: (given or or_null) if _is_null(value) else not given

    @cache
    def test_for(kind: type, zoned: bool = False, is_word: bool = False) -> Test:
        found = next((found for base, found in _KINDS.items() if issubclass(kind, base)), Kind.TEXT)
        own = next((own for base, own in _CLASSES.items() if issubclass(kind, base)), SourceColumn)
        column = (UntypedColumn if is_word else own)(name, Kind.TIMESTAMPTZ if zoned else found)
        reduced = TESTS[operator].reduce(column, operator, given, Zones(request.options.timezone, source_timezone))
        test = compiled(reduced)
        is_search = isinstance(reduced, Condition) and reduced.operator == "matches"
        return (lambda value: test(str(value))) if own is UuidColumn or (is_search and kind is not str) else test

    def passes(value: Any) -> bool:
        if type(value) not in PLAIN:
            value = _comparable(value)
        if value is None:
            return or_null
        if value != value:  # NaN
            return operator in ("ne", "not_in")
        if type(value) is str:
            return test_for(str, is_word=_is_word(value))(value)
        offset = value.utcoffset() if isinstance(value, datetime) else None
        # In the hour that a zone repeats, Python holds a time unequal to any in another zone.
        if offset is not None and type(value.tzinfo) is not timezone:
            value = value.replace(tzinfo=timezone(offset))
        kind: type = type(value)
        return test_for(kind, offset is not None)(value)

    return Ordering(name, passes, not isinstance(given, str), or_null) if operator in ORDERINGS else passes


class Ordering:
    """A test such as `gt`. A word is ordered as text in a column of text, and never passes among numbers or dates.

    Only the values say which the column is. If a word has passed before they do, the job fails, so that no file
    depends on the order of the rows.
    """

    def __init__(self, name: str, passes: Test, is_typed: bool, or_null: bool) -> None:
        self._name, self._passes, self._or_null = name, passes, or_null
        self._skips_words = is_typed
        self._has_typed = self._has_text = False

    def learn(self, value: Any) -> bool:
        """Take note of a value, and return whether it shows what the column holds."""
        if type(value) not in PLAIN:
            value = _comparable(value)
        if value is None or value != value or (type(value) is str and _is_word(value)):
            return False
        if type(value) is str:
            self._has_text = True
        else:
            self._has_typed = self._skips_words = True
        if self._has_text and self._has_typed:
            raise invalid(f"where.{self._name}", "cannot be used: the column mixes text with other values")
        return True

    def __call__(self, value: Any) -> bool:
        if self.learn(value):
            return self._passes(value)
        if _is_null(value):
            return self._or_null
        has_passed = not self._skips_words and self._passes(value)
        self._has_text |= has_passed
        return has_passed


def _is_null(value: Any) -> bool:
    return not isinstance(value, NESTED) and plain(value) is None


def _is_word(text: str) -> bool:
    return not any(map(str.isdigit, text))


def compiled(test: Condition | AnyOf) -> Test:
    """Return the test as a function of a value that is not None."""
    if isinstance(test, AnyOf):
        options, negated = [list(map(compiled, option)) for option in test.options], test.negated
        return lambda value: any(all(passes(value) for passes in option) for option in options) is not negated
    if test.operator == "matches":
        search = re.compile(test.operand.value.regex()).search
        return lambda value: search(value) is not None
    if test.operator == "in":
        return frozenset(test.operand.value).__contains__
    compare, operand = _OPERATORS[test.operator], test.operand.value
    return lambda value: compare(value, operand)


def _comparable(value: Any) -> Any:
    """Return the value as the file would hold it. A time, duration or UUID stays itself, to be compared as one."""
    written = plain(value)
    return value if type(written) is str and isinstance(value, datetime | timedelta | UUID) else written
