"""Values as worksheet cells: a number or date where a spreadsheet keeps it whole, and text where it would not."""

import sys
from enum import IntEnum
from functools import lru_cache

import polars as pl

from exportjobs.errors import JobError
from exportjobs.exports.columns import Column, Kind
from exportjobs.exports.fields import Field, unpack
from exportjobs.exports.formats import Target
from exportjobs.exports.formats.streams import Piece
from exportjobs.exports.frames import Frame

MAX_DIGITS = 15
MAX_LENGTH = 32_767  # in UTF-16 units
DAY = 86_400_000_000  # in microseconds
EPOCH = 25_569  # the serial number of 1970-01-01
FIRST_DAY = 61  # 1900-03-01; before it, Excel counts a leap day that never was

TEXT_KINDS = (Kind.TEXT, Kind.JSON, Kind.BYTES)
CLOCK_KINDS = (Kind.TIME, Kind.TIMESTAMP, Kind.TIMESTAMPTZ)
OUTSIDE_XML = [chr(code) for code in (*range(32), 0xFFFE, 0xFFFF) if chr(code) not in "\t\n\r"]
ESCAPES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;"} | {c: f"_x{ord(c):04X}_" for c in OUTSIDE_XML}


class Style(IntEnum):
    """Positions in the workbook's list of cell formats."""

    GENERAL = 0
    HEADER = 1
    DATE = 2
    TIME = 3
    TIMESTAMP = 4
    FIXED = 5  # plus the number of decimal places


def cells(frame: Frame, first_row: int, target: Target) -> tuple[pl.DataFrame, list[Piece]]:
    """Return a table, and the pieces that make its rows into cells. Row 0 is the header."""
    table, fields = unpack(frame)
    timezone = target.options.timezone
    if clocks := [field for field in fields if field.column.kind in CLOCK_KINDS]:
        table = table.with_columns(_microseconds(field, timezone) for field in clocks)
        if count := table.select(pl.sum_horizontal(_too_fine(field).sum() for field in clocks)).item():
            detail = "Some times have microseconds, which spreadsheet programs round to the millisecond."
            target.warn("times_rounded", detail, count)
    table = table.with_columns(_number(field) for field in fields if field.column.kind not in TEXT_KINDS)
    nulls = table.null_count().row(0, named=True) if fields else {}
    worded = [f for f in fields if f.has_misfits or nulls.get(f"number {f.key}", sys.maxsize) > nulls[f.key]]
    table = table.with_columns(_text(field, timezone) for field in worded)
    lookalikes = set()
    if worded:
        texts = pl.col([f"text {field.key}" for field in worded])
        sizes = table.select(texts.str.len_bytes().max().fill_null(0)).row(0)
        flags = table.select(texts.str.contains("_x", literal=True).any()).row(0)
        lookalikes = {field.key for field, flag in zip(worded, flags, strict=True) if flag}
        for field, size in zip(worded, sizes, strict=True):
            if size > MAX_LENGTH:
                table = table.with_columns(_fitted(table[f"text {field.key}"], field.column, first_row, target))
    keys = {field.key for field in worded}
    return table, [_cell(field, field.key in keys, field.key in lookalikes, first_row == 0) for field in fields]


@lru_cache(4096)
def _microseconds(field: Field, timezone: str) -> pl.Expr:
    """On the wall clock, since 1970 or since midnight."""
    value = field.native()
    if field.column.kind is Kind.TIMESTAMPTZ and timezone != "UTC":
        value = value.dt.convert_time_zone(timezone).dt.replace_time_zone(None)
    count = value.to_physical() // 1000 if field.column.kind is Kind.TIME else value.to_physical()
    return count.alias(f"clock {field.key}")


def _too_fine(field: Field) -> pl.Expr:
    return (pl.col(f"clock {field.key}") % 1000 != 0) & _serial(field).is_not_null()


def _serial(field: Field) -> pl.Expr:
    clock = pl.col(f"clock {field.key}")
    fits = clock % DAY < DAY - 500  # any later, and rounding would move it to the next day
    if field.column.kind is not Kind.TIME:
        clock += EPOCH * DAY
        fits &= clock.is_between(FIRST_DAY * DAY, 2_958_466 * DAY, closed="left")  # to the end of the year 9999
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
            digits = value.str.strip_chars_start("-0.")
            digits = (
                pl.when(value.str.contains(".", literal=True)).then(digits.str.strip_chars_end("0")).otherwise(digits)
            )
            short = digits.str.len_bytes() - digits.str.contains(".", literal=True) <= MAX_DIGITS
            number = pl.when(short & (value.str.len_bytes() < 300) & (value < "A") & (value != "-Infinity")).then(value)
        case Kind.FLOAT:  # spreadsheets take a subnormal for zero
            size = field.native().abs()
            number = pl.when(size.is_between(sys.float_info.min, sys.float_info.max) | (size == 0)).then(value)
        case Kind.DATE:
            serial = field.native().to_physical() + EPOCH
            number = pl.when(serial >= FIRST_DAY).then(serial)
        case _:
            number = _serial(field)
    return number.alias(f"number {field.key}")


@lru_cache(4096)
def _text(field: Field, timezone: str) -> pl.Expr:
    return field.text(timezone).alias(f"text {field.key}")


def _fitted(texts: pl.Series, column: Column, first_row: int, target: Target) -> pl.Series:
    """Cut text that is too long for a cell, if the caller has agreed to that."""
    texts = texts.clone()
    for index in (texts.str.len_bytes() > MAX_LENGTH).arg_true():
        units = texts.slice(index, 1).str.head(MAX_LENGTH + 1).item().encode("utf-16-le")
        if len(units) <= 2 * MAX_LENGTH:
            continue
        if not target.options.truncate:
            raise JobError(
                f"Row {first_row + index:,}, column {column.name[:100]!r} has more than the {MAX_LENGTH:,} characters "
                'that an XLSX cell holds. Choose another format, or set the option "truncate".',
                code="cell_too_long",
            )
        texts[index] = units[: 2 * MAX_LENGTH].decode("utf-16-le", errors="ignore")  # drops half a surrogate pair
        target.warn("cells_truncated", f"Text was cut to the {MAX_LENGTH:,} characters that an XLSX cell holds.", 1)
    return texts


@lru_cache(4096)
def _cell(field: Field, has_text: bool, has_lookalike: bool, is_header: bool) -> Piece:
    choices = []
    if field.column.kind not in TEXT_KINDS:
        choices.append((f"<c{_attributes(field.column)}><v>{{}}</v></c>", pl.col(f"number {field.key}")))
    if has_text:
        text = _escaped(pl.col(f"text {field.key}"), has_lookalike)
        style = f' s="{Style.HEADER}"' if is_header else ""
        choices.append((f'<c{style} t="inlineStr"><is><t xml:space="preserve">{{}}</t></is></c>', text))
    if len(choices) == 1 and not field.has_nulls:
        return choices[0]
    return "{}", pl.coalesce(pl.format(*choice) for choice in choices).fill_null("<c/>")


def _attributes(column: Column) -> str:
    match column.kind:
        case Kind.BOOLEAN:
            return ' t="b"'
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


def _escaped(text: pl.Expr, has_lookalike: bool) -> pl.Expr:
    """Text that itself reads `_x000B_` has its first underscore escaped."""
    if not has_lookalike:
        return text.str.replace_many(ESCAPES)
    # The underscore is marked with a carriage return, which is free once the real ones are escaped.
    text = text.str.replace_many({c: escape for c, escape in ESCAPES.items() if c not in OUTSIDE_XML})
    for _ in range(2):  # two can share an underscore
        text = text.str.replace_all(rf"_(x[0-9A-Fa-f]{{4}}[_\r{''.join(OUTSIDE_XML)}])", "\r$1")
    return text.str.replace_many({"\r": "_x005F_"} | {c: ESCAPES[c] for c in OUTSIDE_XML})
