"""Reading a filter's operand as a value of its column's type."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec

from exportjobs.errors import InvalidRequest, invalid, unknown
from exportjobs.exports.model.columns import (
    DurationColumn,
    EnumColumn,
    FlagColumn,
    Kind,
    SourceColumn,
    UntypedColumn,
    UuidColumn,
)
from exportjobs.tasks.params import convert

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
    """Return the operand as a date if it has no time of day, and otherwise None."""
    if isinstance(given, str):
        with suppress(ValueError):
            return date.fromisoformat(given.strip())
    return given if type(given) is date else None


def read_operand(given: Any, column: SourceColumn, field: str) -> Any:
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
