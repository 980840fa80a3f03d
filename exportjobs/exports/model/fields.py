"""What the formats share: a frame's columns as polars expressions, in whichever form is wanted."""

from calendar import isleap
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime
from functools import cache
from typing import NamedTuple

import polars as pl

from exportjobs.exports.model.columns import Kind, SourceColumn
from exportjobs.exports.model.frames import Frame

UTC_SUFFIX = "+00:00"
NOT_FINITE = ["NaN", "Infinity", "-Infinity"]
EXACT_FLOAT = 2**53  # a float holds every integer up to this
LAST_KNOWN_YEAR = 2099  # polars knows no summer time after this year.


class Field(NamedTuple):
    """One column of a frame, with the form in which it came. Frames are mostly alike, so this is a key for caches."""

    # This is its position, as text. The table does not use real names, since polars takes `*` or `^a$` for a pattern.
    key: str
    column: SourceColumn
    is_native: bool
    has_nulls: bool
    has_misfits: bool

    @property
    def value(self) -> pl.Expr:
        return pl.col(self.key)

    @property
    def misfit(self) -> pl.Expr:
        return pl.col(f"misfit {self.key}")

    def text(self, timezone: str) -> pl.Expr:
        """The text form of each value or misfit, with zoned timestamps in `timezone`."""
        if self.column.kind is Kind.TIMESTAMPTZ and timezone != "UTC":
            text = _zoned(self.native(), timezone).alias(self.key)
        else:
            text = text_form(self.value, self.column.kind) if self.is_native else self.value
        return text.fill_null(self.misfit) if self.has_misfits else text

    def native(self) -> pl.Expr:
        """The native form of each value; null where that cannot hold it."""
        return self.value if self.is_native else native_form(self.value, self.column)


def unpack(frame: Frame) -> tuple[pl.DataFrame, list[Field]]:
    """Return the frame's fields, and the table that their expressions read."""
    table = frame.values.clone()
    table.columns = keys = [str(position) for position in range(table.width)]
    nulls = table.null_count().row(0) if keys else ()
    fields = [
        Field(key, column, dtype != pl.String, count > 0, column.name in frame.misfits)
        for key, column, dtype, count in zip(keys, frame.columns, table.dtypes, nulls, strict=True)
    ]
    misfits = [frame.misfits[field.column.name].alias(f"misfit {field.key}") for field in fields if field.has_misfits]
    return table.hstack(misfits), fields


def header(columns: tuple[SourceColumn, ...], labels: Mapping[str, str]) -> Frame:
    """The labels or names as a row of text, to be written by the same rules as any other."""
    values = pl.DataFrame({column.name: [labels.get(column.name, column.name)] for column in columns})
    return Frame(tuple(SourceColumn(column.name, Kind.TEXT) for column in columns), values)


def flagged(table: pl.DataFrame, names: Sequence[str], test: pl.Expr) -> set[str]:
    """Return the names of those columns, all of one type, in which a test of `pl.first()` holds for any row."""
    if not names:
        return set()
    stacked = pl.concat([table.get_column(name) for name in names])  # One search costs less than one for each column.
    positions = stacked.to_frame().select((test.arg_true() // table.height).unique()).to_series()
    return {names[position] for position in positions}


def holding(table: pl.DataFrame, names: Sequence[str], needles: Iterable[str]) -> set[str]:
    """Return the names of the columns that may contain one of the needles, so that only those need be escaped.

    At least one needle should have two characters. Otherwise the pattern becomes a character class, which is five times
    slower.
    """
    pattern = "|".join(map(pl.escape_regex, ["\0\0", *needles]))
    return flagged(table.select(pl.col(names).str.join()), names, pl.first().str.contains(pattern))


def decimal_places(digits: pl.Expr) -> pl.Expr:
    """How many characters follow the point in the text of a number."""
    return (digits.str.len_bytes() - digits.str.find(".", literal=True) - 1).fill_null(0)


def needed_places(digits: pl.Expr) -> pl.Expr:
    """The same without trailing zeros: the least scale that holds the number exactly."""
    return decimal_places(digits.str.strip_chars_end("0"))


def text_form(value: pl.Expr, kind: Kind) -> pl.Expr:
    """From the native form. A fraction of a second has no trailing zeros, as in PostgreSQL's own text."""
    match kind:
        case Kind.FLOAT:
            infinity = pl.when(value > 0).then(pl.lit("Infinity")).otherwise(pl.lit("-Infinity"))
            return pl.when(value.is_infinite()).then(infinity).otherwise(value.cast(pl.String))
        case Kind.TIME:
            return trim_fraction(value.dt.to_string("%H:%M:%S%.6f"))
        case Kind.TIMESTAMP:
            return trim_fraction(value.dt.to_string("%Y-%m-%dT%H:%M:%S%.6f"))
        case Kind.TIMESTAMPTZ:
            return text_form(value.dt.replace_time_zone(None), Kind.TIMESTAMP) + UTC_SUFFIX
        case Kind.BYTES:
            return value.bin.encode("base64")
        case _:
            return value.cast(pl.String)


def trim_fraction(text: pl.Expr, whole: int | None = None) -> pl.Expr:
    """Drop a fraction's trailing zeros, and its point if no digit is left.

    Where the fraction may be missing, `whole` is the length of the text without it.
    """
    trimmed = text.str.strip_chars_end("0").str.strip_suffix(".")
    return trimmed if whole is None else pl.when(text.str.len_bytes() > whole).then(trimmed).otherwise(text)


def in_zone(instant: pl.Expr, timezone: str) -> pl.Expr:
    """A struct of the `instant`, what the zone's `clock` then shows, and a zoned time that is `alike` in its offset."""
    at, shift, alike = pl.field("instant"), pl.field("shift"), pl.field("alike")
    moment = pl.struct(instant=instant).struct.with_fields(shift=calendar_shift(at))
    moment = moment.struct.with_fields(alike=(at - shift).dt.convert_time_zone(timezone))
    return moment.struct.with_fields(clock=alike.dt.replace_time_zone(None) + shift)


def calendar_shift(moment: pl.Expr) -> pl.Expr:
    """How far back a moment must move to be in a year that has the same calendar, and whose summer time is known."""
    shifts = _calendar_shifts()
    return pl.lit(shifts).gather((moment.dt.year() - LAST_KNOWN_YEAR).clip(0, len(shifts) - 1))


@cache
def _calendar_shifts() -> pl.Series:
    def calendar(year: int) -> tuple[bool, int]:
        return isleap(year), date(year, 1, 1).weekday()

    known = {calendar(year): date(year, 1, 1) for year in range(2000, LAST_KNOWN_YEAR + 1)}
    return pl.Series([date(year, 1, 1) - known[calendar(year)] for year in range(LAST_KNOWN_YEAR, 10_000)])


def with_offset(text: pl.Expr, seconds: pl.Expr) -> pl.Expr:
    """The text, followed by an offset from UTC such as `+01:00`. Only some old offsets have seconds too."""
    size = seconds.abs()
    minutes, rest = _offset_texts()
    place = size // 60 * 2 + (seconds < 0).cast(pl.Int64)
    return pl.concat_str(text, pl.lit(minutes).gather(place), pl.lit(rest).gather(size % 60))


@cache
def _offset_texts() -> tuple[pl.Series, pl.Series]:
    minutes = [f"{sign}{hour:02}:{minute:02}" for hour in range(24) for minute in range(60) for sign in "+-"]
    return pl.Series(minutes), pl.Series(["", *(f":{second:02}" for second in range(1, 60))])


def _zoned(instant: pl.Expr, timezone: str) -> pl.Expr:
    """A time that the zone would move out of the years 1 to 9999 stays in UTC."""
    clock, in_utc = pl.field("clock"), pl.field("instant").dt.replace_time_zone(None)
    shown = pl.when(clock.is_between(datetime.min, datetime.max)).then(clock).otherwise(in_utc)
    text = with_offset(text_form(clock, Kind.TIMESTAMP), (clock - in_utc).dt.total_seconds())
    return in_zone(instant, timezone).struct.with_fields(clock=shown).struct.with_fields(text=text).struct.field("text")


def native_form(text: pl.Expr, column: SourceColumn) -> pl.Expr:
    """From the text form."""
    match column.kind:
        case Kind.INTEGER:
            return text.cast(pl.UInt64 if column.unsigned else pl.Int64, strict=False)
        case Kind.FLOAT:
            return text.cast(pl.Float64, strict=False)
        case Kind.BOOLEAN:
            return text == "true"
        case Kind.DATE:
            return text.str.to_date("%Y-%m-%d", strict=False, cache=False)
        case Kind.TIME:
            return text.str.to_time("%H:%M:%S%.f", strict=False, cache=False)
        case Kind.TIMESTAMP:
            # polars parses a format of fixed width twice as fast
            padded = text.str.pad_end(20, ".").str.pad_end(26, "0")
            return padded.str.to_datetime("%Y-%m-%dT%H:%M:%S.%6f", time_unit="us", strict=False, cache=False)
        case Kind.TIMESTAMPTZ:
            naive = native_form(text.str.strip_suffix(UTC_SUFFIX), SourceColumn(column.name, Kind.TIMESTAMP))
            return naive.dt.replace_time_zone("UTC")
        case Kind.BYTES:
            return text.str.decode("base64")
        case _:
            return text
