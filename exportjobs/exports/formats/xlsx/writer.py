"""XLSX: a table as one sheet of a workbook, or as several if it is too long for one."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from exportjobs.errors import JobError
from exportjobs.exports.formats.base import Target, Writer
from exportjobs.exports.formats.lines import CELL_BYTES, Piece, lines
from exportjobs.exports.formats.long_values import shortened
from exportjobs.exports.formats.xlsx.cells import ROW, cells
from exportjobs.exports.formats.xlsx.workbook import Workbook
from exportjobs.exports.model.columns import Kind, SourceColumn
from exportjobs.exports.model.fields import header, unpack
from exportjobs.exports.model.frames import Frame
from exportjobs.exports.model.layout import Layout

MAX_COLUMNS = 16_384
SHEET_ROWS = 1_048_575  # below the header
SHEET_BYTES = 4_000_000_000  # This leaves room for one more frame below the 4 GiB that spreadsheet programs agree on.
CLOSING_BYTES = 2500  # About the size of the parts that follow the sheets.
FIXED_WIDTHS = {Kind.DATE: 10, Kind.TIME: 8, Kind.TIMESTAMP: 19, Kind.TIMESTAMPTZ: 19}


class XlsxWriter(Writer):
    def __init__(self, target: Target, columns: tuple[SourceColumn, ...], state: Any = None) -> None:
        super().__init__(target, columns, state)
        self._book = Workbook(target.file.write)
        self._sheets = Sheets(self._book, target, columns)

    def write(self, frame: Frame) -> None:
        self._sheets.write(frame)

    def finish(self) -> None:
        self._sheets.finish()
        self._book.finish()

    def close(self) -> None:
        self._book.close()

    def size(self) -> int:
        self._book.flush()
        return self.target.file.tell() + CLOSING_BYTES

    def most_bytes(self, frame: Frame) -> float:
        """Escapes and markup are deflated to almost nothing, but bytes grow by a third as base64."""
        return 1.4 * frame.size + CELL_BYTES * frame.height * len(frame.columns)


class Sheets:
    """Adds one table to a workbook. It goes on in a new sheet, under the same header, whenever a sheet is full."""

    def __init__(self, book: Workbook, target: Target, columns: tuple[SourceColumn, ...]) -> None:
        if (count := len(columns)) > MAX_COLUMNS:
            message = f"an XLSX sheet holds {MAX_COLUMNS:,} columns, not {count:,}; choose fewer, or another format"
            raise JobError(message, code="too_many_columns")
        self._book, self._target, self._columns = book, target, columns
        self._styles = {name: book.styles.add(code) for name, code in target.layout.number_formats.items()}
        self._header = header(columns, target.layout.labels)
        self._top = b""  # What each sheet begins with. The widths in it are fitted to the first frame.
        self._next_row = target.rows_before + 1
        self._sheet_rows = self._sheet_bytes = 0

    def write(self, frame: Frame) -> None:
        # The start of a very long value is enough to find that it fits no cell, and to cut it.
        frame = shortened(frame)[0]
        if not self._top:
            self._top = _sheet_top(_widths(frame, self._target.layout)).encode()
            self._top += b"".join(_rows(*cells(self._header, 0, {}, self._target), 1))
            self._begin_sheet()
        table, pieces = cells(frame, self._next_row, self._styles, self._target)
        self._next_row += table.height
        while table.height:
            if self._sheet_rows == SHEET_ROWS or self._sheet_bytes > SHEET_BYTES:
                self._end_sheet()
                self._begin_sheet()
            room = SHEET_ROWS - self._sheet_rows
            fitting, table = table.head(room), table.slice(room)
            for block in _rows(fitting, pieces, self._sheet_rows + 2):
                self._sheet_bytes += len(block)
                self._book.write(block)
            self._sheet_rows += fitting.height

    def finish(self) -> None:
        if not self._top:  # A table with no rows still has a sheet with its header.
            self.write(Frame(self._columns, self._header.values.clear()))
        self._end_sheet()

    def _begin_sheet(self) -> None:
        self._book.begin_sheet(self._target.layout.title)
        self._book.write(self._top)
        self._sheet_rows = self._sheet_bytes = 0

    def _end_sheet(self) -> None:
        self._book.write(b"</sheetData>")
        self._book.end_sheet()


def _rows(table: pl.DataFrame, pieces: list[Piece], first: int) -> Iterator[bytes]:
    """`first` is the number that the table's first row has in its sheet."""
    numbered = table.with_columns(pl.int_range(first, first + table.height, eager=True).cast(pl.String).alias(ROW))
    return lines(numbered, "", [('<row r="{}">', pl.col(ROW)), *pieces], "</row>")


def _widths(frame: Frame, layout: Layout) -> list[int]:
    """Return the columns' widths in characters, from the first rows. Too narrow a column shows a number as ###."""
    table, fields = unpack(frame)
    if not fields:
        return []
    longest = table.head(1000).select(f.text("UTC").str.len_chars().max().fill_null(0).alias(f.key) for f in fields)
    widths = []
    for column, length in zip(frame.columns, longest.row(0), strict=True):
        width = FIXED_WIDTHS.get(column.kind, length + 1)
        if code := layout.number_formats.get(column.name):
            # A format may add separators of thousands, places, a currency, or the names of a month and a day.
            code = code.partition(";")[0]
            width = max(width, len(code) + 10) if column.kind in FIXED_WIDTHS else width + len(code) // 2 + width // 3
        widths.append(min(max(width, len(layout.labels.get(column.name, column.name)), 9), 60) + 2)
    return widths


def _sheet_top(widths: list[int]) -> str:
    columns = "".join(
        f'<col min="{n}" max="{n}" width="{width}" customWidth="1"/>' for n, width in enumerate(widths, 1)
    )
    return (
        '<sheetViews><sheetView workbookViewId="0">'
        '<pane ySplit="1" topLeftCell="A2" activePane="bottomLeft" state="frozen"/></sheetView></sheetViews>'
        f"{columns and f'<cols>{columns}</cols>'}<sheetData>"
    )
