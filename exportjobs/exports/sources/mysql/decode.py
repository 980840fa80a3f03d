"""Rows of MySQL's text protocol as a frame, taken apart a column at a time.

A row is its cells end to end. A cell starts with one byte: its length if that is under 251, 251 for NULL, or 252, 253
or 254 when the length is in the next 2, 3 or 8 bytes.
"""

from collections.abc import Iterator
from functools import lru_cache

import polars as pl

from exportjobs.exports.model.columns import LONG_CELL_BYTES, Kind, SourceColumn
from exportjobs.exports.model.frames import OVERSIZE_BYTES, Frame
from exportjobs.exports.model.texts import as_text, checked, evaluated, frame_of
from exportjobs.exports.sources.mysql.types import MysqlColumn

NULL = 251
LENGTH_BYTES = {252: 2, 253: 3, 254: 8}
BYTE = pl.col("row").bin.get(pl.col("at"), null_on_oob=True)
CELL = pl.col("row").bin.slice(pl.col("at"), pl.col("length"))


def decode(columns: tuple[SourceColumn, ...], rows: list[bytes]) -> Frame:
    if len(rows) == 1 and len(rows[0]) > OVERSIZE_BYTES:
        # polars copies the values of a table with one row in every operation, so a row of NULLs goes beside it.
        return decode(columns, [*rows, bytes([NULL]) * len(columns)]).slice(0, 1)
    cells, bad_bytes = {}, 0
    are_long = LONG_CELL_BYTES * len(rows) * len(columns) < sum(map(len, rows)) < OVERSIZE_BYTES
    split = _long_cells(rows) if are_long else _cells(pl.Series(rows, dtype=pl.Binary))
    for position, (column, data) in enumerate(zip(columns, split, strict=False)):
        cells[str(position)], bad = (data, 0) if column.kind is Kind.BYTES else as_text(data)
        bad_bytes += bad
    texts = pl.DataFrame(cells)
    kinds = [column.kind for column in columns]
    singles = [isinstance(column, MysqlColumn) and column.is_single for column in columns]
    return frame_of(columns, evaluated(map(_value, kinds, singles), texts), texts, bad_bytes)


def _cells(rows: pl.Series) -> Iterator[pl.Series]:
    """Yield the cells of each column in turn. The caller stops after the last column."""

    def byte(at: pl.Series) -> pl.Series:
        return pl.DataFrame({"row": rows, "at": at}).select_seq(BYTE).to_series().cast(pl.Int64)

    at = pl.zeros(len(rows), pl.Int64, eager=True)
    while True:
        head = byte(at)
        start, length = at + 1, head * (head < NULL)
        if (head > NULL).any():
            for place, least in enumerate([252, 252, 253, 254]):  # no cell reaches 4 GB, so four bytes are enough
                has_place = head >= least
                length += byte(start) * has_place * 256**place
                start += has_place
            start += (head == 254).cast(pl.Int64) * 4
        cells = pl.DataFrame({"row": rows, "at": start, "length": length}).select_seq(CELL).to_series()
        yield cells.set(is_null, None) if (is_null := head == NULL).any() else cells
        at = start + length


def _long_cells(rows: list[bytes]) -> Iterator[pl.Series]:
    """Yield each column in turn, from rows that are taken apart one at a time."""
    return (pl.Series(column, dtype=pl.Binary) for column in zip(*map(_row_cells, rows), strict=True))


def _row_cells(row: bytes) -> Iterator[bytes | None]:
    at = 0
    while at < len(row):
        head = row[at]
        start = at + 1 + LENGTH_BYTES.get(head, 0)
        at = start + (head if head < NULL else int.from_bytes(row[at + 1 : start], "little"))
        yield None if head == NULL else row[start:at]


@lru_cache
def _value(kind: Kind, is_single: bool) -> pl.Expr:
    if is_single:  # the shortest digits: 0.1, not 0.10000000149011612
        return pl.first().cast(pl.Float64).cast(pl.Float32).cast(pl.String)
    return checked(pl.first(), kind)
