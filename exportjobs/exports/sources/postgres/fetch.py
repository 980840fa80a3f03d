"""Reading a statement's rows with COPY, a block at a time."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from exportjobs.exports.model.columns import SourceColumn
from exportjobs.exports.sources.base import MOST_BLOCK_BYTES, Block, block_bytes
from exportjobs.exports.sources.postgres.dialect import PostgresSql
from exportjobs.exports.sources.postgres.encodings import Encoding
from exportjobs.exports.sources.postgres.wire import Wire
from exportjobs.exports.sql.select import Select

if TYPE_CHECKING:
    from exportjobs.exports.model.frames import Frame


def copy_rows(wire: Wire, sql: PostgresSql, encoding: Encoding, select: Select, emit: Callable[[Block], None]) -> int:
    """Emit the rows, and return how many bytes they took."""
    # The CSV writer has rules of its own for one or two columns, which could be taken for the end of a COPY.
    value = sql.final_text if select.for_csv else sql.value
    query = sql.select(select, [value(select, column) for column in select.columns])
    statement = f"COPY ({query}) TO STDOUT (FORMAT csv, ENCODING '{encoding.name}')"
    width, size = len(select.columns), 0
    # Each block has a fixed cost, so a range is one block if it can be.
    most_bytes = MOST_BLOCK_BYTES if select.pages or select.is_one_block else block_bytes(width)
    for data, rows in wire.copy(statement, width, most_bytes):
        size += len(data)
        emit(Block(partial(_decode, select.columns, data, rows, encoding, select.for_csv), len(data)))
    return size


def _decode(columns: tuple[SourceColumn, ...], data: bytearray, rows: int, sent_in: Encoding, for_csv: bool) -> "Frame":
    from exportjobs.exports.sources.postgres.decode import decode  # which loads polars

    data, codec = sent_in.recode(data)
    return decode(columns, data, rows, codec, for_csv)
