"""The store counts time in microseconds since 1970."""

from datetime import UTC, datetime, timedelta

SECOND = 1_000_000
DAY = 86400 * SECOND
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def to_datetime(micros: int) -> datetime:
    return _EPOCH + micros * _MICROSECOND


def to_optional_datetime(micros: int | None) -> datetime | None:
    return None if micros is None else to_datetime(micros)


def to_micros(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND
