"""Values as worksheet cells: a number or date where a spreadsheet keeps it whole, and text where it would not."""

import string
import sys
from enum import IntEnum
from functools import lru_cache

import polars as pl

from exportjobs.errors import JobError
from exportjobs.exports.columns import Column, Kind
from exportjobs.exports.fields import Field, flagged, holding, unpack
from exportjobs.exports.formats import Target
from exportjobs.exports.formats.streams import Piece
from exportjobs.exports.frames import Frame

MAX_DIGITS = 15
SMALLEST = sys.float_info.min  # spreadsheets take anything smaller for zero
MAX_LENGTH = 32_767  # in UTF-16 units
DAY = 86_400_000_000  # in microseconds
EPOCH = 25_569  # the serial number of 1970-01-01
FIRST_DAY = 61  # 1900-03-01; before it, Excel counts a leap day that never was

TEXT_KINDS = (Kind.TEXT, Kind.JSON, Kind.BYTES)
CLOCK_KINDS = (Kind.TIME, Kind.TIMESTAMP, Kind.TIMESTAMPTZ)
TEXT_TAG = '<t xml:space="preserve">'
MARKUP = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;"}
CONTROLS = {chr(code): f"_x{code:04X}_" for code in (*range(32), 0xFFFE, 0xFFFF) if chr(code) not in "\t\n\r"}
LOOKALIKES = [f"_x{digit}" for digit in string.hexdigits]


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
    texts = {f"text {field.key}": field for field in worded}
    long = flagged(table, pl.col(list(texts)).str.len_bytes() > MAX_LENGTH)
    table = table.with_columns(_fitted(table[n], texts[n].column, first_row, target) for n in texts if n in long)
    unsafe = holding(table, texts, [*MARKUP, *CONTROLS, "_x"])
    lookalikes = holding(table, unsafe, LOOKALIKES)
    table = table.with_columns(_escaped(name, name in lookalikes) for name in unsafe)
    tags = {
        texts[name].key: f"<r>{TEXT_TAG}{{}}</t></r>" if name in lookalikes else f"{TEXT_TAG}{{}}</t>" for name in texts
    }
    return table, [_cell(field, tags.get(field.key), first_row == 0) for field in fields]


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


def _fitted(texts: pl.Series, column: Column, first_row: int, target: Target) -> pl.Series:
    """Cut text that is too long for a cell, if the caller has agreed to that."""
    texts = texts.clone()
    for index in (texts.str.len_bytes() > MAX_LENGTH).arg_true():
        units = texts.slice(index, 1).str.head(MAX_LENGTH + 1).item().encode("utf-16-le")
        if len(units) <= 2 * MAX_LENGTH:
            continue
        if not target.options.truncate:
            raise JobError(
                f"row {first_row + index:,}, column {column.name[:100]!r} has more than the {MAX_LENGTH:,} characters "
                'that an XLSX cell holds; choose another format, or set the option "truncate"',
                code="cell_too_long",
            )
        texts[index] = units[: 2 * MAX_LENGTH].decode("utf-16-le", errors="ignore")  # drops half a surrogate pair
        target.warn("cells_truncated", f"Text was cut to the {MAX_LENGTH:,} characters that an XLSX cell holds.", 1)
    return texts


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


@lru_cache(4096)
def _escaped(name: str, has_lookalike: bool) -> pl.Expr:
    """Text that itself reads `_x000B_` has its first underscore escaped.

    LibreOffice alone decodes `_xB_` too, and openpyxl would show that escape, so there the text is split into two runs.
    """
    text = pl.col(name)
    if not has_lookalike:
        return text.str.replace_many(MARKUP | CONTROLS)
    text, end = text.str.replace_many(MARKUP), f"[_\r{''.join(CONTROLS)}]"
    for _ in range(2):  # two can share an underscore
        text = text.str.replace_all(f"_(x[0-9A-Fa-f]{{4}}{end})", "\r$1")  # a mark: the real returns are gone by now
        text = text.str.replace_all(f"_(x[0-9A-Fa-f]{{1,3}}{end})", f"_</t></r><r>{TEXT_TAG}$1")
    return text.str.replace_many({"\r": "_x005F_"} | CONTROLS)
