"""Reading a statement's rows with COPY, a block at a time."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from exportjobs.exports.model.columns import Kind, SourceColumn
from exportjobs.exports.model.source_timezone import zoned_columns
from exportjobs.exports.sources.base import MOST_BLOCK_BYTES, Block, block_bytes
from exportjobs.exports.sources.postgres import times
from exportjobs.exports.sources.postgres.dialect import PostgresSql
from exportjobs.exports.sources.postgres.encodings import Encoding
from exportjobs.exports.sources.postgres.times import Form
from exportjobs.exports.sources.postgres.wire import Wire
from exportjobs.exports.sql.select import Select

if TYPE_CHECKING:
    from exportjobs.exports.model.frames import Frame


def copy_rows(wire: Wire, sql: PostgresSql, encoding: Encoding, select: Select, emit: Callable[[Block], None]) -> int:
    """Emit the rows, and return how many bytes they took."""
    if encoding.name != "UTF8" and select.csv_timezone != "UTC":  # Its rows are parsed in any case.
        select = replace(select, for_csv=False)
    query = sql.select(select, [_cell(sql.value(select, column), column.kind, select) for column in select.columns])
    statement = f"COPY ({query}) TO STDOUT (FORMAT csv, ENCODING '{encoding.name}')"
    columns = zoned_columns(select.columns, select.timezone) if select.for_csv else select.columns
    width, size = len(columns), 0
    # Each block has a fixed cost, so a range is one block if it can be.
    most_bytes = MOST_BLOCK_BYTES if select.pages or select.is_one_block else block_bytes(width)
    for data, rows in wire.copy(statement, width, most_bytes):
        size += len(data)
        emit(Block(partial(_decode, columns, data, rows, encoding, _form(select)), len(data)))
    return size


def _form(select: Select) -> Form:
    if not select.for_csv:
        return Form.COUNTS if select.native_times else Form.PLAIN
    is_zoned = select.csv_timezone != "UTC" or select.timezone
    return Form.ZONED_CSV if is_zoned else Form.CSV


def _cell(value: str, kind: Kind, select: Select) -> str:
    """Return the SQL for a value in the form in which it will be sent."""
    form = _form(select)
    if kind is Kind.BOOLEAN and select.for_csv:
        return f"{value}::text"
    if kind not in (Kind.TIMESTAMP, Kind.TIMESTAMPTZ) or form is Form.PLAIN:
        return value
    if form is Form.COUNTS:
        return times.as_count(value, kind)
    if form is Form.ZONED_CSV and (kind is Kind.TIMESTAMPTZ or select.timezone):
        return times.as_text_in_zone(value, kind, select.csv_timezone)
    return times.as_text(value, kind)


def _decode(columns: tuple[SourceColumn, ...], data: bytearray, rows: int, sent_in: Encoding, form: Form) -> "Frame":
    from exportjobs.exports.sources.postgres.decode import decode  # This loads polars.

    data, codec = sent_in.recode(data)
    return decode(columns, data, rows, codec, form)
