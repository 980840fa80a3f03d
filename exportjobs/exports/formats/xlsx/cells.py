"""Values as worksheet cells: a number or date where a spreadsheet keeps it whole, and text where it would not."""

import sys
from enum import IntEnum
from functools import lru_cache

import polars as pl

from exportjobs.exports.columns import Column, Kind
from exportjobs.exports.fields import Field, unpack
from exportjobs.exports.formats import Target
from exportjobs.exports.formats.streams import Piece
from exportjobs.exports.formats.xlsx.cell_text import to_xml
from exportjobs.exports.frames import Frame

MAX_DIGITS = 15
SMALLEST = sys.float_info.min  # spreadsheets take anything smaller for zero
DAY = 86_400_000_000  # in microseconds
EPOCH = 25_569  # the serial number of 1970-01-01
FIRST_DAY = 61  # 1900-03-01; before it, Excel counts a leap day that never was
END_DAY = 2_958_466  # the first of the year 10000

TEXT_KINDS = (Kind.TEXT, Kind.JSON, Kind.BYTES)
CLOCK_KINDS = (Kind.TIME, Kind.TIMESTAMP, Kind.TIMESTAMPTZ)


class Style(IntEnum):
    """Positions in the workbook's list of cell formats."""

    GENERAL = 0
    HEADER = 1
    DATE = 2
    TIME = 3
    TIMESTAMP = 4
    BOOLEAN = 5  # without one, LibreOffice may show 1 and 0
    FIXED = 6  # plus the number of decimal places


def cells(frame: Frame, first_row: int, target: Target) -> tuple[pl.DataFrame, list[Piece]]:
    """Return a table, and the pieces that make its rows into cells. Row 0 is the header."""
    table, fields = unpack(frame)
    table = _with_numbers(table, fields, target)
    texts = {f"text {field.key}": field for field in fields if _needs_text(field, table)}
    table = table.with_columns(_text(field, target.options.timezone) for field in texts.values())
    table, tags = to_xml(table, {name: field.column for name, field in texts.items()}, first_row, target)
    return table, [_cell(field, tags.get(f"text {field.key}"), first_row == 0) for field in fields]


def _with_numbers(table: pl.DataFrame, fields: list[Field], target: Target) -> pl.DataFrame:
    if clocks := [field for field in fields if field.column.kind in CLOCK_KINDS]:
        table = table.with_columns(_microseconds(field, target.options.timezone) for field in clocks)
    table = table.with_columns(_number(field) for field in fields if field.column.kind not in TEXT_KINDS)
    if clocks and (count := table.select(pl.sum_horizontal(map(_too_fine, clocks))).item()):
        detail = "Some times have microseconds, which spreadsheet programs round to the millisecond."
        target.warn("times_rounded", detail, count)
    return table


def _needs_text(field: Field, table: pl.DataFrame) -> bool:
    if field.has_misfits or field.column.kind in TEXT_KINDS:
        return True
    return table[f"number {field.key}"].null_count() > table[field.key].null_count()


@lru_cache(4096)
def _microseconds(field: Field, timezone: str) -> pl.Expr:
    """On the wall clock, since 1970 or since midnight."""
    value = field.native()
    if field.column.kind is Kind.TIMESTAMPTZ and timezone != "UTC":
        value = value.dt.convert_time_zone(timezone).dt.replace_time_zone(None)
    count = value.to_physical() // 1000 if field.column.kind is Kind.TIME else value.to_physical()
    return count.alias(f"clock {field.key}")


@lru_cache(4096)
def _too_fine(field: Field) -> pl.Expr:
    return ((pl.col(f"clock {field.key}") % 1000 != 0) & pl.col(f"number {field.key}").is_not_null()).sum()


def _serial(field: Field) -> pl.Expr:
    clock = pl.col(f"clock {field.key}")
    fits = clock % DAY < DAY - 500  # any later, and rounding would move it to the next day
    if field.column.kind is not Kind.TIME:
        clock += EPOCH * DAY
        fits &= clock.is_between(FIRST_DAY * DAY, END_DAY * DAY, closed="left")
    return pl.when(fits).then(clock // DAY + clock % DAY / DAY)  # apart, so that midnight is a whole number


@lru_cache(4096)
def _number(field: Field) -> pl.Expr:
    """What stands in the cell as a number; null for a value that must be text."""
    value = field.value
    match field.column.kind:
        case Kind.BOOLEAN:
            number = field.native().cast(pl.UInt8)
        case Kind.INTEGER:
            number = pl.when(field.native().cast(pl.Float64).abs() < 10.0**MAX_DIGITS).then(value)
        case Kind.DECIMAL:
            digits = value.str.strip_chars("-0.")
            short = digits.str.len_bytes() - digits.str.contains(".", literal=True) <= MAX_DIGITS
            in_range = value.cast(pl.Float64).abs().is_between(SMALLEST, 10.0**MAX_DIGITS, closed="left")
            number = pl.when((short & in_range) | (digits == "")).then(value)
        case Kind.FLOAT:
            size = field.native().abs()
            number = pl.when(size.is_finite() & ~size.is_between(0, SMALLEST, closed="none")).then(value)
        case Kind.DATE:
            serial = field.native().to_physical() + EPOCH
            number = pl.when(serial >= FIRST_DAY).then(serial)
        case _:
            number = _serial(field)
    return number.alias(f"number {field.key}")


@lru_cache(4096)
def _text(field: Field, timezone: str) -> pl.Expr:
    return field.text(timezone).alias(f"text {field.key}")


@lru_cache(4096)
def _cell(field: Field, text_tags: str | None, is_header: bool) -> Piece:
    choices = []
    if field.column.kind not in TEXT_KINDS:
        choices.append((f"<c{_attributes(field.column)}><v>{{}}</v></c>", pl.col(f"number {field.key}")))
    if text_tags:
        text = pl.col(f"text {field.key}")
        style = f' s="{Style.HEADER}"' if is_header else ""
        choices.append((f'<c{style} t="inlineStr"><is>{text_tags}</is></c>', text))
    if len(choices) == 1 and not field.has_nulls:
        return choices[0]
    return "{}", pl.coalesce(pl.format(*choice) for choice in choices).fill_null("<c/>")


def _attributes(column: Column) -> str:
    match column.kind:
        case Kind.BOOLEAN:
            return f' s="{Style.BOOLEAN}" t="b"'
        case Kind.INTEGER:  # the general format shows twelve digits as 1.23457E+11
            return f' s="{Style.FIXED}"'
        case Kind.DECIMAL if column.scale is not None and 0 <= column.scale <= MAX_DIGITS:
            return f' s="{Style.FIXED + column.scale}"'
        case Kind.DECIMAL | Kind.FLOAT:
            return ""
        case Kind.DATE | Kind.TIME:
            return f' s="{Style[column.kind.name]}"'
        case _:
            return f' s="{Style.TIMESTAMP}"'
