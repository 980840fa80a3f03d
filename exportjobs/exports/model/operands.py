"""What a filter means, on every source.

A test in `where` becomes plain comparisons with values of the column's own type. A source has to implement only those
comparisons, `in` and `null`. Negated lists and whole days are built from them here.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec

from exportjobs.errors import InvalidRequest, unknown
from exportjobs.exports.model.columns import (
    DurationColumn,
    EnumColumn,
    FlagColumn,
    Kind,
    OpaqueColumn,
    SourceColumn,
    UntypedColumn,
    UuidColumn,
)
from exportjobs.exports.model.conditions import AnyOf, Condition, Value
from exportjobs.exports.model.request import LIST_OPERATORS, ExportRequest, invalid, operands
from exportjobs.tasks.params import convert

MAX_DAYS = 1000  # Each day in a list is a range of its own, which every row is compared with.
TYPES: dict[Kind, type] = {
    Kind.INTEGER: int,
    Kind.DECIMAL: Decimal,
    Kind.FLOAT: float,
    Kind.BOOLEAN: bool,
    Kind.DATE: date,
    Kind.TIME: time,
    Kind.TIMESTAMP: datetime,
    Kind.TIMESTAMPTZ: datetime,
    Kind.BYTES: bytes,
    Kind.TEXT: str,
}


def condition(
    column: SourceColumn, operator: str, given: Any, request: ExportRequest, source_timezone: str | None = None
) -> Condition | AnyOf:
    """Translate one test of a request. `source_timezone` is the zone of the timestamps that have none."""
    if operator == "null":
        return Condition(column, operator, Value(given, bool))
    field = f"where.{column.name}.{operator}"
    if column.kind not in TYPES:
        raise invalid(field, "cannot be used: a column of JSON or arrays takes only null")
    if isinstance(column, OpaqueColumn):
        raise invalid(field, "cannot be used: the database cannot compare this column, so it takes only null")
    values, days = [], []
    for path, item in operands(field, operator, given):
        if TYPES[column.kind] is not datetime:
            values.append(_read(item, column, path))
        elif day := as_day(item):
            days.append(day)
        else:
            values.append(convert(item, datetime, path))
    if len(days) > MAX_DAYS:
        raise invalid(field, f"must have at most {MAX_DAYS} dates with no time")

    def compare(operator: str, *items: Any) -> Condition:
        kind = Decimal if any(isinstance(item, Decimal) for item in items) else TYPES[column.kind]
        if kind is datetime:
            items = tuple(as_stored(item, column, request.options.timezone, source_timezone, field) for item in items)
        return Condition(column, operator, Value(list(items) if operator == "in" else items[0], kind))

    if not days and operator != "not_in":
        return compare(operator, *values)
    ranges = [(compare("gte", _start(first)), compare(*_before_end(last))) for first, last in _runs(days)]
    if operator in (*LIST_OPERATORS, "eq", "ne"):
        exact = [(compare("in", *values),)] if values or not days else []
        return AnyOf(column, (*exact, *ranges), negated=operator in ("ne", "not_in"))
    bound = ranges[0][operator in ("lte", "gt")]
    opposite = {"gte": "lt", "lt": "gte", "lte": "gt"}
    return bound if operator in ("gte", "lte") else bound._replace(operator=opposite[bound.operator])


def as_stored(
    moment: datetime, column: SourceColumn, timezone: str, source_timezone: str | None, field: str
) -> datetime:
    """Return a time as this column would hold it. A time with no offset is read as the file would show it."""
    is_zoned = column.kind is Kind.TIMESTAMPTZ
    if not (moment.tzinfo or is_zoned or source_timezone):
        return moment
    stored_in: tzinfo = ZoneInfo(source_timezone) if source_timezone and not is_zoned else UTC
    try:
        stored = moment.replace(tzinfo=moment.tzinfo or ZoneInfo(timezone)).astimezone(stored_in)
    except OverflowError:
        if moment.tzinfo:
            raise invalid(field, "must be in the years 1 to 9999") from None
        stored = moment.replace(tzinfo=UTC)  # The first and last days stand for "always" and "never" in any zone.
    return stored if is_zoned else stored.replace(tzinfo=None)


def as_day(given: Any) -> date | None:
    """Return the date, if that is all that was given."""
    if isinstance(given, str):
        with suppress(ValueError):
            return date.fromisoformat(given.strip())
    return given if type(given) is date else None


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


def _read(given: Any, column: SourceColumn, field: str) -> Any:
    if isinstance(column, UntypedColumn):  # Its source reads the text as the type of each cell that it meets.
        return str(int(given) if isinstance(given, bool) else given)
    if isinstance(column, DurationColumn):
        return duration(given, field)
    if isinstance(column, FlagColumn):
        with suppress(InvalidRequest):
            return int(convert(given, bool, field))
    if column.kind is Kind.INTEGER or isinstance(column, FlagColumn):
        return _number(given, field)
    if column.kind in (Kind.TIME, Kind.BYTES):
        return _time_or_bytes(given, column.kind, field)
    if isinstance(column, UuidColumn) or isinstance(given, UUID):
        given = str(convert(given, UUID, field))
    value = convert(given, TYPES[column.kind], field)
    if isinstance(column, EnumColumn) and value not in column.labels:
        raise InvalidRequest(f"{field}: {unknown('value', value, column.labels)}", field=field)
    return value


def _number(given: Any, field: str) -> int | Decimal:
    """An integer column may be compared with a fraction, as in SQL. A whole operand lets its index be used."""
    try:
        number: Decimal = convert(given, Decimal, field)
    except InvalidRequest:
        raise invalid(field, "must be a number") from None
    return int(number) if number == int(number) else number


def duration(given: Any, field: str) -> timedelta:
    """Read what Python writes for a `timedelta`."""
    found = re.fullmatch(r"(?:(-?\d{1,8}) days?,? )?(\d{1,6}):(\d\d):(\d\d(?:\.\d{1,6})?)", str(given).strip())
    if not found:
        raise invalid(field, "must be a duration such as 9:30:00 or 2 days, 9:30:00")
    days, hours, minutes, seconds = map(float, found.groups("0"))
    return timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds)


def _time_or_bytes(given: Any, kind: Kind, field: str) -> Any:
    try:
        if kind is Kind.BYTES:
            return msgspec.convert(given, bytes)
        if (value := time.fromisoformat(str(given).strip())).tzinfo is None:
            return value
    except (ValueError, msgspec.ValidationError):
        pass
    raise invalid(field, f"must be {'base64' if kind is Kind.BYTES else 'a time such as 12:00:00'}")
