"""Rows of MySQL's text protocol as a frame, taken apart a column at a time.

A row is its cells end to end. A cell starts with one byte: its length if that is under 251, 251 for NULL, or 252, 253
or 254 when the length is in the next 2, 3 or 8 bytes.
"""

from functools import lru_cache

import polars as pl

from exportjobs.exports.columns import Column, Kind
from exportjobs.exports.frames import Frame
from exportjobs.exports.sources.mysql_types import MysqlColumn
from exportjobs.exports.sources.texts import as_text, checked, frame_of

NULL = 251
ROW, AT, HEAD = pl.col("row"), pl.col("at"), pl.col("head")


def decode(columns: tuple[Column, ...], rows: list[bytes]) -> Frame:
    cursor = pl.Series("row", rows, pl.Binary).to_frame().with_columns(at=pl.lit(0, pl.Int64), head=_byte(pl.lit(0)))
    cells = {}
    for position, column in enumerate(columns):
        cursor = cursor.select(_step(has_long=cursor["head"].gt(NULL).any()))
        cells[str(position)] = cursor["cell"] if column.kind is Kind.BYTES else as_text(cursor["cell"])
    texts = pl.DataFrame(cells)
    return frame_of(columns, texts.select(map(_value, cells, columns)), texts)


@lru_cache(2)
def _step(has_long: bool) -> list[pl.Expr]:
    """Take the cell at `at`, whose first byte is `head`, and move both on to the next cell."""
    start, length = AT + 1, HEAD * (HEAD < NULL)
    if has_long:
        start = AT + HEAD.replace_strict({252: 3, 253: 4, 254: 9}, default=1)
        # No cell reaches 4 GB, so four bytes of a length are enough.
        length += pl.sum_horizontal(
            _byte(AT + 1 + n) * 256**n * (head <= HEAD) for n, head in enumerate([252, 252, 253, 254])
        )
    cell = pl.when(HEAD != NULL).then(ROW.bin.slice(start, length))
    return [ROW, cell.alias("cell"), (start + length).alias("at"), _byte(start + length).alias("head")]


def _byte(at: pl.Expr) -> pl.Expr:
    return ROW.bin.get(at, null_on_oob=True).cast(pl.Int64)


@lru_cache(4096)
def _value(key: str, column: Column) -> pl.Expr:
    text = pl.col(key)
    if isinstance(column, MysqlColumn) and column.is_single:  # the shortest digits: 0.1, not 0.10000000149011612
        return text.cast(pl.Float64).cast(pl.Float32).cast(pl.String)
    return checked(text, column.kind).alias(key)
