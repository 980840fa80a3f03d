"""The two fast ways in which PostgreSQL sends timestamps: as a CSV file has them, or as counts of microseconds."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from enum import Enum, auto
from functools import lru_cache

from exportjobs.exports.model.columns import Kind

UNPLACED = "\x01"  # It stands before a time that the server left in UTC, so that we know to parse that block.
EPOCH = datetime(2000, 1, 1)  # PostgreSQL counts from here.
MICROSECOND = timedelta(microseconds=1)
FIRST_COUNT, LAST_COUNT = ((edge - EPOCH) // MICROSECOND for edge in (datetime.min, datetime.max))
_INFINITIES = {-(2**63): "-infinity", 2**63 - 1: "infinity"}
_FOUR_CENTURIES = timedelta(146_097) // MICROSECOND  # The calendar repeats after this long.


class Form(Enum):
    """How the values of a block were sent."""

    PLAIN = auto()  # Each is the server's own text.
    COUNTS = auto()  # The same, but timestamps are `as_count`.
    CSV = auto()  # Each is as a CSV file has it.
    ZONED_CSV = auto()  # The same, with zoned timestamps in the file's zone.


def as_count(value: str, kind: Kind) -> str:
    """Return the SQL for a timestamp's eight bytes. Unlike its epoch, which is a float, they are exact in any year."""
    return f"pg_catalog.{kind}_send({value})"


def as_text(value: str, kind: Kind) -> str:
    """Return the SQL for a timestamp's ISO text in UTC. One outside the years 1 to 9999 keeps the server's own text."""
    iso = f"replace({value}::text, ' ', 'T')" + " || ':00'" * (kind is Kind.TIMESTAMPTZ)
    return f"CASE WHEN {value} >= '0001-01-01' AND {value} < '10000-01-01' THEN {iso} ELSE {value}::text END"


def as_text_in_zone(value: str, kind: Kind, timezone: str) -> str:
    """Return the SQL for a timestamp's ISO text in a zone. One with no zone of its own is taken to be in UTC.

    The server is given our offsets, since its own rules for the zone may be older or newer than ours.
    """
    starts, choices, offsets = _periods(timezone)
    naive = f"({value} AT TIME ZONE INTERVAL '0')" if kind is Kind.TIMESTAMPTZ else value

    def cases() -> Iterator[str]:
        for number, (seconds, suffix) in enumerate(offsets):
            if seconds % 60:  # Such an old offset is left to us, so that each one that is sent has six characters.
                continue
            interval = f"INTERVAL '{seconds} seconds'"
            clock = f"{value} AT TIME ZONE {interval}" if kind is Kind.TIMESTAMPTZ else f"{value} + {interval}"
            yield f"WHEN {number} THEN replace(({clock})::text, ' ', 'T') || '{suffix}'"

    rest = f"""CASE WHEN {value} >= '0001-01-01' AND {value} < '10000-01-01'
        THEN chr({ord(UNPLACED)}) || replace({naive}::text, ' ', 'T') || '+00:00' ELSE {value}::text END"""
    period = f"width_bucket({value}, '{{{starts}}}'::{kind}[])"
    return f"CASE ('{{{choices}}}'::int[])[{period}] {' '.join(cases())} ELSE {rest} END"


def own_text(count: int, kind: Kind) -> str:
    """Return the server's own text for a timestamp outside the years 1 to 9999."""
    if count in _INFINITIES:
        return _INFINITIES[count]
    cycles, rest = divmod(count, _FOUR_CENTURIES)
    alike = EPOCH + rest * MICROSECOND
    year = alike.year + 400 * cycles
    text = f"{alike:%m-%d %H:%M:%S.%f}".rstrip("0").removesuffix(".") + "+00" * (kind is Kind.TIMESTAMPTZ)
    return f"{year}-{text}" if year > 0 else f"{1 - year:04}-{text} BC"


@lru_cache(64)
def _periods(timezone: str) -> tuple[str, str, list[tuple[int, str]]]:
    """Return when each of a zone's periods starts, which offset each has, and the offsets with the latest first."""
    from exportjobs.exports.model.offsets import END, periods  # This loads polars.

    found = periods(timezone)
    offsets = list(dict.fromkeys((period.seconds, period.suffix) for period in reversed(found)))
    starts = [*(period.start for period in found), END]
    choices = (offsets.index((period.seconds, period.suffix)) for period in found)
    return ",".join(f"{start:%Y-%m-%dT%H:%M:%S}" for start in starts), ",".join(map(str, choices)), offsets
