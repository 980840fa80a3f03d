"""CSV, in which NULL is nothing and empty text is `""`, and text cannot pass for a formula."""

import io
import re
from functools import lru_cache
from typing import Any, Literal

import polars as pl

from exportjobs.exports.formats.base import Target
from exportjobs.exports.formats.csv.dialects import mysql_lines, postgres_text
from exportjobs.exports.formats.csv.encodings import encoded, not_encodable
from exportjobs.exports.formats.lines import CELL_BYTES, LineWriter
from exportjobs.exports.formats.long_values import completed, shortened
from exportjobs.exports.model.columns import CLOCK_KINDS, Kind, SourceColumn
from exportjobs.exports.model.csv_frames import CsvFrame, Lines
from exportjobs.exports.model.fields import Field, flagged, header, unpack
from exportjobs.exports.model.frames import Frame
from exportjobs.exports.model.options import LINE_ENDS, Options

# This tests only the first character, which is cheaper than matching FORMULA.
SUSPECT = pl.first().cast(pl.Binary).bin.get(0, null_on_oob=True).is_in(list(b"=+-@\t\r"))
FORMULA = r"^([=@\t\r]|[+-][0-9 ().,-]*[^0-9 ().,-])"
# This finds every FORMULA in finished CSV, where a value with a comma or a line break has quotes, and a few others too.
MAYBE_FORMULA = r'"[=+\-@\t\r]|[=@\t]|[+-][0-9 ().-]*[^0-9 ().,\n-]'
# A value such as `-1e400` or `-infinity` in a column of numbers or dates is no formula, and is not escaped.
NEGATIVE_MISFIT = r"^-([0-9.]+e[+-]?[0-9]+|[Ii]nfinity)$"


class CsvWriter(LineWriter):
    def __init__(self, target: Target, columns: tuple[SourceColumn, ...], state: Any = None) -> None:
        super().__init__(target, columns, state)
        self._options, self._next_row = target.options, target.rows_before + 1

    def begin(self) -> None:
        if self._options.has_bom:
            self.stream.write("\N{ZERO WIDTH NO-BREAK SPACE}".encode(self._options.codec))
        if self._options.header:
            self._write(header(self.columns, self.target.layout.labels), None)

    def write(self, frame: Frame) -> None:
        first_row, self._next_row = self._next_row, self._next_row + frame.height
        if isinstance(frame, CsvFrame) and frame.lines and _needs_no_escapes(frame.lines, self._options):
            self.stream.write(frame.lines.data)
        else:
            self._write(frame.as_written() if isinstance(frame, CsvFrame) else frame, first_row)

    def _write(self, frame: Frame, first_row: int | None) -> None:
        codec = self._options.codec
        # A long value is cut short and ends in a line break, so that it is quoted. A dialect has escapes of its own,
        # and needs whole values.
        short, tails = (frame, []) if self._options.dialect else shortened(frame, "\n")
        for block in completed(_encode(short, self.target), tails, _escaped_chunk, "\n"):
            if (data := block if codec == "utf-8" else encoded(block.decode(), codec)) is None:
                raise not_encodable(block.decode(), codec, frame, first_row)
            self.stream.write(data)

    def most_bytes(self, frame: Frame) -> float:
        """An escape, a byte in hex and a character in UTF-16 each take twice the room."""
        most = 2 * frame.size + CELL_BYTES * frame.height * len(frame.columns)
        return most if self._options.codec == "utf-8" else 2 * most


def _needs_no_escapes(lines: Lines, options: Options) -> bool:
    if not options.escapes_formulas:
        return True
    first_line = lines.data[: lines.data.index(b"\n") + 1].decode()
    return not (re.match(MAYBE_FORMULA, first_line) or lines.text.str.contains(rf"[\n,](?:{MAYBE_FORMULA})").item())


def _escaped_chunk(kind: Kind, text: str) -> bytes:
    return text.replace('"', '""').encode()


def _encode(frame: Frame, target: Target) -> bytes:
    table, fields = unpack(frame)
    if not fields:
        return b""
    separator, line_end = target.options.separator, LINE_ENDS[target.options.line_end]
    if target.options.dialect == "mysql":
        return mysql_lines(table, fields, separator, line_end, target.warn)
    if target.options.escapes_formulas:
        table = _escape_formulas(table, fields, target)
    if target.options.locale:
        _note_fractions(table, fields, target)
    texts = (_text(field, target.options) for field in fields)
    table = table.with_columns(text for text in texts if text is not None).drop(table.columns[len(fields) :])
    quoting: Literal["non_numeric", "necessary"] = "non_numeric" if _could_end_copy(table) else "necessary"
    buffer = io.BytesIO()
    table.write_csv(
        buffer,
        include_header=False,
        separator=separator,
        line_terminator=line_end,
        quote_style=quoting,
        batch_size=4096,
    )
    return buffer.getvalue()


@lru_cache(4096)
def _text(field: Field, options: Options) -> pl.Expr | None:
    """Return the expression for a column's text, or None if the column can be written as it came."""
    # polars writes integers faster than it casts them, but would not quote a sign that is also the delimiter.
    if field.column.kind is Kind.INTEGER and not field.has_misfits and options.separator != "-":
        return None
    if options.dialect:
        text = postgres_text(field)
    else:
        text = localized(field, options) if options.locale else field.text(options.timezone)
    return None if text.meta.is_column() else text.alias(field.key)


def localized(field: Field, options: Options) -> pl.Expr:
    """The text that a spreadsheet reads as a number or a date. In any locale it reads ISO dates, but no offset."""
    match field.column.kind:
        case Kind.DECIMAL | Kind.FLOAT:
            return field.text("UTC").str.replace(".", options.decimal_mark, literal=True)
        case Kind.TIME:
            text = field.text("UTC").str.head(8)
        case Kind.TIMESTAMP | Kind.TIMESTAMPTZ:
            text = field.text(options.timezone).str.head(19).str.replace("T", " ", literal=True)
        case _:
            return field.text("UTC")
    return pl.when(field.value.is_null()).then(field.misfit).otherwise(text) if field.has_misfits else text


def _note_fractions(table: pl.DataFrame, fields: list[Field], target: Target) -> None:
    clocks = [field.native().dt.microsecond() != 0 for field in fields if field.column.kind in CLOCK_KINDS]
    if clocks and (count := table.select(pl.sum_horizontal(clock.sum() for clock in clocks)).item()):
        detail = "Times were cut to whole seconds, so that a spreadsheet shows them as times."
        target.warn("times_rounded", detail, count, quiet=True)


def _escape_formulas(table: pl.DataFrame, fields: list[Field], target: Target) -> pl.DataFrame:
    names = [field.key for field in fields if field.column.kind is Kind.TEXT] + table.columns[len(fields) :]
    suspects = list(flagged(table, names, SUSPECT))
    if not suspects:
        return table
    escaped = table.with_columns(_escaped(name) for name in suspects)
    size = pl.sum_horizontal(pl.col(suspects).str.len_bytes().sum())
    if count := escaped.select(size).item() - table.select(size).item():
        detail = "Text that a spreadsheet would run as a formula got a leading apostrophe."
        target.warn("formulas_escaped", f'{detail} Set "escape_formulas" to false for the exact text.', count)
    return escaped


def _escaped(name: str) -> pl.Expr:
    text = pl.col(name)
    escaped = text.str.replace(FORMULA, "'$1")
    if name.startswith("misfit"):
        return pl.when(text.str.contains(NEGATIVE_MISFIT)).then(text).otherwise(escaped)
    return escaped


def _could_end_copy(table: pl.DataFrame) -> bool:
    r"""PostgreSQL's COPY FROM stops at a line of just `\.`: one such value, or `\` and NULL with `.` between."""
    first = table.to_series()
    return table.width <= 2 and first.dtype == pl.String and first.is_in(["\\.", "\\"]).any()
