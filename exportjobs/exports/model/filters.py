"""The tests that a request's `where` may use, and what each means on every source.

A test is reduced here to plain conditions on values of the column's own type, and a source implements only those. So a
new test needs only an entry in `TESTS`, which the request's checks and the OpenAPI document follow.
"""

from collections.abc import Callable, Iterable, Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import UNSET, Meta, UnsetType

from exportjobs.errors import invalid
from exportjobs.exports.model.columns import Kind, OpaqueColumn, SourceColumn
from exportjobs.exports.model.conditions import COMPARISONS, AnyOf, Condition, Value, Zones
from exportjobs.exports.model.operands import TYPES, as_day, as_stored, read_operand
from exportjobs.exports.model.text_patterns import TextPattern
from exportjobs.tasks.params import convert

MAX_DAYS = 1000  # Each day in a list is a range of its own, which every row is compared with.
MAX_SEARCH = 200  # The most characters to search for. Each database limits the size of a pattern.
TEXT_ONLY = "cannot be used: it is only for a column of text"

# The JSON Schema of a list's items, without which generators of clients drop the operation.
Operands = Annotated[list[Any], Meta(extra_json_schema={"items": {}})]
Search = Annotated[str, Meta(description="Text in any letter case, in which no character is a wildcard.")]


class FilterTest(NamedTuple):
    operand: Any  # The type of the operand in a request.
    reduce: Callable[[SourceColumn, str, Any, Zones], Condition | AnyOf]  # It gets the test's name and the operand.


def _comparison(column: SourceColumn, operator: str, given: Any, zones: Zones) -> Condition | AnyOf:
    """Against a timestamp, a date with no time stands for the whole day."""
    field = f"where.{column.name}.{operator}"
    if column.kind not in TYPES:
        raise invalid(field, "cannot be used: a column of JSON or arrays takes only null")
    if isinstance(column, OpaqueColumn):
        raise invalid(field, "cannot be used: the database cannot compare this column, so it takes only null")
    values, days = [], []
    for path, item in operands(field, operator, given):
        if TYPES[column.kind] is not datetime:
            values.append(read_operand(item, column, path))
        elif day := as_day(item):
            days.append(day)
        else:
            values.append(convert(item, datetime, path))
    if len(days) > MAX_DAYS:
        raise invalid(field, f"must have at most {MAX_DAYS} dates with no time")

    def compare(operator: str, *items: Any) -> Condition:
        kind = Decimal if any(isinstance(item, Decimal) for item in items) else TYPES[column.kind]
        if kind is datetime:
            items = tuple(as_stored(item, column, *zones, field) for item in items)
        return Condition(column, operator, Value(list(items) if operator == "in" else items[0], kind))

    if not days and operator != "not_in":
        return compare(operator, *values)
    ranges = [(compare("gte", _start(first)), compare(*_before_end(last))) for first, last in _runs(days)]
    if operator in ("in", "not_in", "eq", "ne"):
        exact = [(compare("in", *values),)] if values or not days else []
        return AnyOf(column, (*exact, *ranges), negated=operator in ("ne", "not_in"))
    bound = ranges[0][operator in ("lte", "gt")]
    opposite = {"gte": "lt", "lt": "gte", "lte": "gt"}
    return bound if operator in ("gte", "lte") else bound._replace(operator=opposite[bound.operator])


def _null(column: SourceColumn, operator: str, given: bool, zones: Zones) -> Condition:
    return Condition(column, "null", Value(given, bool))


def _search(column: SourceColumn, operator: str, given: str, zones: Zones) -> Condition:
    field = f"where.{column.name}.{operator}"
    if column.kind is not Kind.TEXT:
        raise invalid(field, TEXT_ONLY)
    return Condition(column, "matches", Value(TextPattern.of(given, at_start=operator == "starts_with"), TextPattern))


TESTS = {
    **dict.fromkeys(COMPARISONS, FilterTest(Any, _comparison)),
    "in": FilterTest(Operands, _comparison),
    "not_in": FilterTest(Operands, _comparison),
    "null": FilterTest(bool, _null),
    "contains": FilterTest(Search, _search),
    "starts_with": FilterTest(Search, _search),
}
_FIELDS = [(name, Any if test.operand is Any else test.operand | UnsetType, UNSET) for name, test in TESTS.items()]
_Tests: Any = msgspec.defstruct("Tests", _FIELDS, frozen=True)


class Filter(_Tests, frozen=True, forbid_unknown_fields=True):  # type: ignore[misc,call-arg]
    """Tests of one column, all of which must hold. Unless `or_null` is true, a NULL passes none but `null`."""

    or_null: bool | UnsetType = UNSET

    def tests(self) -> Iterator[tuple[str, Any]]:
        return ((name, operand) for name in TESTS if (operand := getattr(self, name)) is not UNSET)


def conditions(column: SourceColumn, filter: Filter, zones: Zones) -> tuple[Condition | AnyOf, ...]:
    """Return what must all hold for a row to pass a column's filter."""
    found = tuple(TESTS[name].reduce(column, name, operand, zones) for name, operand in filter.tests())
    return (AnyOf(column, (found, (_null(column, "null", True, zones),))),) if filter.or_null else found


def operands(field: str, operator: str, given: Any) -> list[tuple[str, Any]]:
    """Return each value of a test, after its path in the request."""
    if TESTS[operator].operand is not Operands:
        return [(field, given)]
    return [(f"{field}[{index}]", item) for index, item in enumerate(given)]


def _start(day: date) -> datetime:
    return datetime.combine(day, time())


def _before_end(day: date) -> tuple[str, datetime]:
    return ("lte", datetime.max) if day == date.max else ("lt", _start(day + timedelta(1)))


def _runs(days: Iterable[date]) -> list[tuple[date, date]]:
    """Return the first and last day of each run of consecutive days."""
    runs: list[tuple[date, date]] = []
    for day in sorted(set(days)):
        first = runs.pop()[0] if runs and (day - runs[-1][1]).days == 1 else day
        runs.append((first, day))
    return runs
