"""XLSX: a table as one sheet of a workbook, or as several if it is too long for one."""

from collections.abc import Iterator
from itertools import chain

import polars as pl

from exportjobs.errors import JobError
from exportjobs.exports.formats import Target
from exportjobs.exports.formats.lines import Piece, lines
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
FIXED_WIDTHS = {Kind.DATE: 10, Kind.TIME: 8, Kind.TIMESTAMP: 19, Kind.TIMESTAMPTZ: 19}


def write(columns: tuple[SourceColumn, ...], frames: Iterator[Frame], target: Target) -> bool:
    book = Workbook(target.file.write)
    add_sheets(book, columns, frames, target)
    book.finish()
    return True


def add_sheets(book: Workbook, columns: tuple[SourceColumn, ...], frames: Iterator[Frame], target: Target) -> None:
    if len(columns) > MAX_COLUMNS:
        message = f"an XLSX sheet holds {MAX_COLUMNS:,} columns, not {len(columns):,}; choose fewer, or another format"
        raise JobError(message, code="too_many_columns")
    styles = {name: book.styles.add(code) for name, code in target.layout.number_formats.items()}
    names = header(columns, target.layout.labels)
    frames = map(_heads, frames)
    first = next(frames, Frame(columns, names.values.clear()))
    top = _sheet_top(_widths(first, target.layout)).encode() + b"".join(_rows(*cells(names, 0, {}, target), 1))
    blocks = _blocks(chain([first], frames), styles, target)
    block = next(blocks, None)
    while True:
        with book.sheet(target.layout.title) as out:
            out(top)
            while block:
                out(block)
                block = next(blocks, None)
            out(b"</sheetData>")
        if not (block := next(blocks, None)):
            return


def _heads(frame: Frame) -> Frame:
    """The start of a very long value is enough to find that it fits no cell, and to cut it."""
    return shortened(frame)[0]


def _blocks(frames: Iterator[Frame], styles: dict[str, int], target: Target) -> Iterator[bytes | None]:
    """Yield the rows as XML, with None where a sheet is full and more rows follow."""
    row, room, size = 1, SHEET_ROWS, 0
    for frame in frames:
        table, pieces = cells(frame, row, styles, target)
        row += table.height
        while table.height:
            if not room or size > SHEET_BYTES:
                yield None
                room, size = SHEET_ROWS, 0
            part, table = table.head(room), table.slice(room)
            for block in _rows(part, pieces, SHEET_ROWS - room + 2):
                size += len(block)
                yield block
            room -= part.height


def _rows(table: pl.DataFrame, pieces: list[Piece], first: int) -> Iterator[bytes]:
    """`first` is the number that the table's first row has in its sheet."""
    numbered = table.with_columns(pl.int_range(first, first + table.height, eager=True).cast(pl.String).alias(ROW))
    return lines(numbered, "", [('<row r="{}">', pl.col(ROW)), *pieces], "</row>")


def _widths(frame: Frame, layout: Layout) -> list[int]:
    """In characters, from the first rows. A number or date in too narrow a column would show as ###."""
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
