"""Values as worksheet cells: a number or a date where a spreadsheet can hold it, and text where it cannot."""

import sys
from functools import lru_cache

import polars as pl

from exportjobs.exports.formats.base import Target
from exportjobs.exports.formats.lines import Piece, formatted
from exportjobs.exports.formats.xlsx.cell_text import to_xml
from exportjobs.exports.formats.xlsx.styles import MAX_DIGITS, Style
from exportjobs.exports.model.columns import CLOCK_KINDS, Kind
from exportjobs.exports.model.fields import Field, decimal_places, in_zone, unpack
from exportjobs.exports.model.frames import Frame

ROW = "row"  # The column that holds each row's number in its sheet, as text.
SMALLEST = sys.float_info.min  # spreadsheets take anything smaller for zero
DAY = 86_400_000_000  # in microseconds
EPOCH = 25_569  # the serial number of 1970-01-01
FIRST_DAY = 61  # 1900-03-01; before it, Excel counts a leap day that never was
END_DAY = 2_958_466  # the first of the year 10000

TEXT_KINDS = (Kind.TEXT, Kind.JSON, Kind.BYTES)
NUMBER_KINDS = (Kind.INTEGER, Kind.DECIMAL, Kind.FLOAT)


def cells(frame: Frame, first_row: int, styles: dict[str, int], target: Target) -> tuple[pl.DataFrame, list[Piece]]:
    """Return a table, and the pieces that make its rows into cells once it has the column `ROW`.

    Row 0 is the header. `styles` holds the cell formats that columns have asked for, by name.
    """
    table, fields = unpack(frame)
    table = _with_numbers(table, fields, target)
    texts = {f"text {field.key}": field for field in fields if _needs_text(field, table)}
    table = table.with_columns(_text(field, target.options.timezone) for field in texts.values())
    table, tags = to_xml(table, {name: field.column for name, field in texts.items()}, first_row, target)
    pieces: list[Piece] = []
    for field in fields:
        style = Style.HEADER if first_row == 0 else styles.get(field.column.name)
        pieces += _cell(field, tags.get(f"text {field.key}"), style)
    return table, pieces


def _with_numbers(table: pl.DataFrame, fields: list[Field], target: Target) -> pl.DataFrame:
    """Add each value's number, and report the values that a spreadsheet cannot keep as they are."""
    clocks = [field for field in fields if field.column.kind in CLOCK_KINDS]
    decimals = [field for field in fields if field.column.kind is Kind.DECIMAL]
    table = table.with_columns(_microseconds(field, target.options.timezone) for field in clocks)
    table = table.with_columns(_number(field) for field in fields if field.column.kind not in TEXT_KINDS)

    def total(counts: list[pl.Expr]) -> int:
        return table.select(pl.sum_horizontal(counts)).item() if counts else 0

    if count := total([_too_fine(field) for field in clocks]):
        detail = "Some times have microseconds, which spreadsheet programs round to the millisecond."
        target.warn("times_rounded", detail, count, quiet=True)
    if count := total([_too_long(f) for f in decimals if _may_be_long(table[f.key])]):
        target.warn("numbers_rounded", f"Spreadsheet programs round some fractions to {MAX_DIGITS} digits.", count)
    if count := total([_as_text(f) for f in fields if f.column.kind in NUMBER_KINDS and _needs_text(f, table)]):
        detail = f"Numbers that a spreadsheet cannot hold, such as whole ones past {MAX_DIGITS} digits, are text cells."
        target.warn("numbers_as_text", detail, count)
    return table


def _may_be_long(texts: pl.Series) -> bool:
    return bool((texts.str.len_bytes() > MAX_DIGITS).any())


@lru_cache(4096)
def _too_long(field: Field) -> pl.Expr:
    digits = field.value.str.strip_chars("-0.")
    is_long = digits.str.len_bytes() - digits.str.contains(".", literal=True) > MAX_DIGITS
    return (is_long & pl.col(f"number {field.key}").is_not_null()).sum()


@lru_cache(4096)
def _as_text(field: Field) -> pl.Expr:
    """NaN and the infinities are written as text too, but are not counted, since no sum could use them."""
    is_finite = field.value.cast(pl.String).str.contains("[0-9]")
    return (is_finite & pl.col(f"number {field.key}").is_null()).sum()


def _needs_text(field: Field, table: pl.DataFrame) -> bool:
    if field.has_misfits or field.column.kind in TEXT_KINDS:
        return True
    return table[f"number {field.key}"].null_count() > table[field.key].null_count()


@lru_cache(4096)
def _microseconds(field: Field, timezone: str) -> pl.Expr:
    """Return the local time in microseconds, since 1970 or, for a time of day, since midnight."""
    value = field.native()
    if field.column.kind is Kind.TIMESTAMPTZ and timezone != "UTC":
        value = in_zone(value, timezone).struct.field("clock")
    count = value.to_physical() // 1000 if field.column.kind is Kind.TIME else value.to_physical()
    return count.alias(f"clock {field.key}")


@lru_cache(4096)
def _too_fine(field: Field) -> pl.Expr:
    return ((pl.col(f"clock {field.key}") % 1000 != 0) & pl.col(f"number {field.key}").is_not_null()).sum()


def _serial(field: Field) -> pl.Expr:
    clock = pl.col(f"clock {field.key}")
    fits = clock % DAY < DAY - 500  # Rounding would move a later time to the next day.
    if field.column.kind is not Kind.TIME:
        clock += EPOCH * DAY
        fits &= clock.is_between(FIRST_DAY * DAY, END_DAY * DAY, closed="left")
    return pl.when(fits).then(clock // DAY + clock % DAY / DAY)  # Adding two terms keeps midnight a whole number.


@lru_cache(4096)
def _number(field: Field) -> pl.Expr:
    """Return the number to store in the cell, or null for a value that must be written as text."""
    value = field.value
    match field.column.kind:
        case Kind.BOOLEAN:
            number = field.native().cast(pl.UInt8)
        case Kind.INTEGER:
            number = pl.when(field.native().cast(pl.Float64).abs() < 10.0**MAX_DIGITS).then(value)
        case Kind.DECIMAL:
            in_range = value.cast(pl.Float64).abs().is_between(SMALLEST, 10.0**MAX_DIGITS, closed="left")
            number = pl.when(in_range | (value.str.strip_chars("-0.") == "")).then(value)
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
def _cell(field: Field, text_tags: str | None, style: int | None) -> tuple[Piece, ...]:
    """The pieces of a cell. Some readers need each cell to have its address, even an empty one."""
    address = (f'<c r="{_letters(int(field.key))}{{}}"', pl.col(ROW))
    choices: list[list[Piece]] = []
    if field.column.kind not in TEXT_KINDS:
        number_style = _style(field) if style is None else style
        rest = (' t="b"' if field.column.kind is Kind.BOOLEAN else "") + "><v>{}</v></c>"
        number = pl.col(f"number {field.key}")
        if isinstance(number_style, pl.Expr):
            choices.append([(' s="{}"', number_style), (rest, number)])
        else:
            choices.append([(_attribute(number_style) + rest, number)])
    if text_tags:
        choices.append([(f'{_attribute(style)} t="inlineStr"><is>{text_tags}</is></c>', pl.col(f"text {field.key}"))])
    if len(choices) == 1 and not field.has_nulls:
        return address, *choices[0]
    return address, ("{}", pl.coalesce(formatted("", choice, "") for choice in choices).fill_null("/>"))


def _attribute(style: int | None) -> str:
    return f' s="{style}"' if style else ""


def _letters(position: int) -> str:
    """A column's name in an address: A to Z, then AA."""
    first, last = divmod(position, 26)
    return (_letters(first - 1) if first else "") + chr(ord("A") + last)


def _style(field: Field) -> int | pl.Expr:
    column = field.column
    match column.kind:
        case Kind.INTEGER:  # The general format would show twelve digits as 1.23457E+11.
            return Style.FIXED
        case Kind.DECIMAL if column.scale is not None and column.scale <= MAX_DIGITS:
            return Style.FIXED + max(column.scale, 0)
        case Kind.DECIMAL:  # Each value shows the places that it came with.
            places = decimal_places(field.value)
            return pl.when(places <= MAX_DIGITS).then(places + int(Style.FIXED)).otherwise(int(Style.GENERAL))
        case Kind.FLOAT:
            return Style.GENERAL
        case Kind.TIMESTAMPTZ:
            return Style.TIMESTAMP
        case _:
            return Style[column.kind.name]
