"""Reading what a caller put in `where` as a value of the column's own type."""

import re
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec

from exportjobs.errors import InvalidRequest, unknown
from exportjobs.exports.columns import Column, Kind
from exportjobs.exports.request import ExportRequest
from exportjobs.exports.sources.base import EnumColumn, OpaqueColumn, UntypedColumn, UuidColumn
from exportjobs.exports.sources.sql import Condition, Value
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


def condition(column: Column, operator: str, given: Any, request: ExportRequest) -> Condition:
    if operator == "null":
        return Condition(column, operator, Value(given, bool))
    field = f"where.{column.name}.{operator}"
    if column.kind not in TYPES:
        raise InvalidRequest(f"{field} cannot be used: a column of JSON or arrays takes only null")
    if isinstance(column, OpaqueColumn):
        raise InvalidRequest(f"{field} cannot be used: the database cannot compare this column, so it takes only null")
    values = [_read(item, column, field, request.options.timezone) for item in (given if operator == "in" else [given])]
    return Condition(column, operator, Value(values if operator == "in" else values[0], TYPES[column.kind]))


def duration(given: Any, field: str) -> timedelta:
    """Read what Python writes for a `timedelta`."""
    found = re.fullmatch(r"(?:(-?\d{1,8}) days?,? )?(\d{1,6}):(\d\d):(\d\d(?:\.\d{1,6})?)", str(given).strip())
    if not found:
        raise InvalidRequest(f"{field} must be a duration such as 9:30:00 or 2 days, 9:30:00")
    days, hours, minutes, seconds = map(float, found.groups("0"))
    return timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds)


def _read(given: Any, column: Column, field: str, timezone: str) -> Any:
    if isinstance(column, UntypedColumn):  # its source reads the text as the type of each cell that it meets
        return str(int(given) if isinstance(given, bool) else given)
    if column.kind in (Kind.TIME, Kind.BYTES):
        return _time_or_bytes(given, column.kind, field)
    if isinstance(column, UuidColumn) or isinstance(given, UUID):
        given = str(convert(given, UUID, field))
    value = convert(given, TYPES[column.kind], field)
    if isinstance(column, EnumColumn) and value not in column.labels:
        raise InvalidRequest(f"{field}: {unknown('value', value, column.labels)}")
    try:
        if column.kind is Kind.TIMESTAMPTZ:  # with no offset, it is a time as the file would show it
            return value.replace(tzinfo=value.tzinfo or ZoneInfo(timezone)).astimezone(UTC)
        if column.kind is Kind.TIMESTAMP and value.tzinfo:
            return value.astimezone(UTC).replace(tzinfo=None)
    except OverflowError:
        raise InvalidRequest(f"{field} must be in the years 1 to 9999") from None
    return value


def _time_or_bytes(given: Any, kind: Kind, field: str) -> Any:
    try:
        if kind is Kind.BYTES:
            return msgspec.convert(given, bytes)
        if (value := time.fromisoformat(str(given).strip())).tzinfo is None:
            return value
    except (ValueError, msgspec.ValidationError):
        pass
    raise InvalidRequest(f"{field} must be {'base64' if kind is Kind.BYTES else 'a time such as 12:00:00'}")
