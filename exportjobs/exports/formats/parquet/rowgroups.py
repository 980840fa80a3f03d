"""One Parquet file out of many that polars writes, each of a single row group.

polars' own streaming writer pulls its input from other threads, needs the schema first, and bounds a row group in rows
alone. Pages hold no offsets, so joining files takes only a new footer.
"""

import io
from typing import NamedTuple

import polars as pl

from exportjobs.exports.formats.parquet import thrift
from exportjobs.exports.formats.streams import Write

MAGIC = b"PAR1"
UNKNOWN = pl.Boolean()  # its pages of nulls have no dictionary, which makes them valid for any type

# Field numbers from parquet.thrift.
SCHEMA, NUM_ROWS, ROW_GROUPS, KEY_VALUES = 2, 3, 4, 5  # of FileMetaData
COLUMNS, GROUP_OFFSET, ORDINAL = 1, 5, 7  # of RowGroup
CHUNK_OFFSET, METADATA = 2, 3  # of ColumnChunk, whose other fields point to page indexes
TYPE, DATA_OFFSET, DICTIONARY_OFFSET = 1, 9, 11  # of ColumnMetaData; TYPE is SchemaElement's too


class Group(NamedTuple):
    table: pl.DataFrame
    unknown: set[str]  # the columns that have only nulls so far, and take their types from `finish`


class RowGroups:
    def __init__(self, write: Write) -> None:
        self._write = write
        self._groups: list[tuple[bytes, bool]] = []  # each one's part of the footer, and whether it may hold UNKNOWN
        self._written = self._rows = 0
        write(MAGIC)

    def add(self, rows: Group) -> None:
        table, unknown = rows
        pages, footer = _encode(table.with_columns(pl.lit(None, UNKNOWN).alias(name) for name in unknown))
        for group in footer[ROW_GROUPS]:
            group.pop(ORDINAL, None)
            self._move(group, GROUP_OFFSET)
            for chunk in group[COLUMNS]:
                for number in chunk.keys() - {CHUNK_OFFSET, METADATA}:
                    del chunk[number]
                self._move(chunk, CHUNK_OFFSET)
                self._move(chunk[METADATA], DATA_OFFSET, DICTIONARY_OFFSET)
            self._groups.append((thrift.encode(group), bool(unknown)))
        self._write(pages)
        self._written += len(pages)
        self._rows += table.height

    def finish(self, schema: dict[str, pl.DataType]) -> None:
        _, footer = _encode(pl.DataFrame(schema=schema))
        types = [element[TYPE] for element in footer[SCHEMA][1:]]
        footer[NUM_ROWS] = self._rows
        footer.pop(KEY_VALUES, None)  # polars' in-memory types, which other readers are better off without
        # The row groups can run to many megabytes, so they are written into a gap and never copied.
        footer[ROW_GROUPS][:] = [b""] * len(self._groups)
        rest = thrift.encode(footer)
        for number in [number for number in footer if number > ROW_GROUPS]:
            del footer[number]
        gap, size = len(thrift.encode(footer)) - 1, len(rest)
        self._write(rest[:gap])
        for group, has_unknown in self._groups:
            self._write(encoded := _retyped(group, types) if has_unknown else group)
            size += len(encoded)
        self._write(rest[gap:] + size.to_bytes(4, "little") + MAGIC)

    def _move(self, struct: thrift.Struct, *offsets: int) -> None:
        for number in struct.keys() & offsets:
            struct[number] += self._written


def _encode(table: pl.DataFrame) -> tuple[bytes, thrift.Struct]:
    buffer = io.BytesIO()
    statistics = table.width <= 100  # a wide table has many small row groups, whose statistics would swell the footer
    table.write_parquet(
        buffer, compression="zstd", compression_level=1, statistics=statistics, row_group_size=table.height or None
    )
    data = buffer.getvalue()
    footer = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    return data[len(MAGIC) : footer], thrift.decode(data[footer:])


def _retyped(encoded: bytes, types: list[int]) -> bytes:
    group = thrift.decode(encoded)
    for chunk, type in zip(group[COLUMNS], types, strict=True):
        chunk[METADATA][TYPE] = type
    return thrift.encode(group)
