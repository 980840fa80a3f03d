"""One Parquet file out of many that polars writes, each of a single row group.

polars' own streaming writer pulls its input from other threads, needs the schema first, and bounds a row group in rows
alone. Pages hold no offsets, so joining files takes only a new footer.

Each small file is kept whole, after its length, and a length of zero ends them. Readers of Parquet skip what the footer
does not point to, and `tables_in` can read the row groups back in order, even if their types differ.
"""

import io
import tempfile
from collections.abc import Iterator
from typing import IO, Any, BinaryIO, NamedTuple

import polars as pl

from exportjobs.exports.formats.compression import Write
from exportjobs.exports.formats.parquet import thrift
from exportjobs.exports.model.fields import flagged
from exportjobs.exports.model.frames import OVERSIZE_BYTES

MAGIC = b"PAR1"
LENGTH_BYTES = 8
CHUNK_BYTES = 4 << 20
UNKNOWN = pl.Boolean()  # A column of only nulls is written as a boolean, whose pages are then valid for any other type.

# Field numbers from parquet.thrift.
SCHEMA, NUM_ROWS, ROW_GROUPS, KEY_VALUES = 2, 3, 4, 5  # of FileMetaData
COLUMNS, GROUP_OFFSET, ORDINAL = 1, 5, 7  # of RowGroup
CHUNK_OFFSET, METADATA = 2, 3  # of ColumnChunk, whose other fields point to page indexes
TYPE, DATA_OFFSET, DICTIONARY_OFFSET, STATISTICS = 1, 9, 11, 12  # of ColumnMetaData; TYPE is SchemaElement's too


class Group(NamedTuple):
    table: pl.DataFrame
    unknown: set[str]  # the columns that have only nulls so far, and take their types from `finish`


class RowGroups:
    def __init__(self, write: Write, state: Any = None) -> None:
        """With an earlier writer's `state`, go on with its file."""
        self._write = write
        saved: Any = state or ([], [], len(MAGIC), 0)
        groups, types, self._written, self._rows = saved
        self._groups: list[tuple[bytes, bool]] = groups  # Each one's part of the footer, and whether it has UNKNOWN.
        self._types: set[tuple[str, str]] = set(map(tuple, types))  # Each type that each column was written with.
        if not state:
            write(MAGIC)

    def state(self) -> Any:
        return [self._groups, sorted(self._types), self._written, self._rows]

    def size(self) -> int:
        """About how many bytes the file would have with its footer."""
        return int(self._written + sum(len(group) for group, _ in self._groups))

    def add(self, rows: Group) -> None:
        table, unknown = rows
        self._types |= {(name, str(type)) for name, type in table.schema.items() if name not in unknown}
        if unknown:
            table = table.with_columns(pl.lit(None, UNKNOWN).alias(name) for name in unknown)
        # Very long values go through a file, since polars copies what it writes to memory.
        with tempfile.TemporaryFile() if table.estimated_size() > OVERSIZE_BYTES else io.BytesIO() as file:
            size, footer = _encode(table, file)
            self._write(size.to_bytes(LENGTH_BYTES, "little"))
            file.seek(0)
            while chunk := file.read(CHUNK_BYTES):
                self._write(chunk)
        self._written += LENGTH_BYTES
        floats = [series.name for series in table if series.dtype.is_float()]
        with_nan = flagged(table, floats, pl.first().is_nan())
        for group in footer[ROW_GROUPS]:
            group.pop(ORDINAL, None)
            self._move(group, GROUP_OFFSET)
            for column, name in zip(group[COLUMNS], table.columns, strict=True):
                # A minimum and a maximum leave NaN out, so readers would skip a group in which only NaN passes a test.
                if name in with_nan:
                    column[METADATA].pop(STATISTICS, None)
                for number in column.keys() - {CHUNK_OFFSET, METADATA}:
                    del column[number]
                self._move(column, CHUNK_OFFSET)
                self._move(column[METADATA], DATA_OFFSET, DICTIONARY_OFFSET)
            self._groups.append((thrift.encode(group), bool(unknown)))
        self._written += size
        self._rows += table.height

    def has_only(self, schema: dict[str, pl.DataType]) -> bool:
        """Whether every row group has these types. If one has not, only `tables_in` can read the file."""
        return self._types <= {(name, str(type)) for name, type in schema.items()}

    def finish(self, schema: dict[str, pl.DataType]) -> None:
        _, footer = _encode(pl.DataFrame(schema=schema), io.BytesIO())
        types = [element[TYPE] for element in footer[SCHEMA][1:]]
        footer[NUM_ROWS] = self._rows
        footer.pop(KEY_VALUES, None)  # These name polars' in-memory types, which can mislead other readers.
        # The row groups can run to many megabytes, so they are written into a gap and never copied.
        footer[ROW_GROUPS][:] = [b""] * len(self._groups)
        rest = thrift.encode(footer)
        for number in [number for number in footer if number > ROW_GROUPS]:
            del footer[number]
        gap, size = len(thrift.encode(footer)) - 1, len(rest)
        self._write(bytes(LENGTH_BYTES) + rest[:gap])
        for group, has_unknown in self._groups:
            self._write(encoded := _retyped(group, types) if has_unknown else group)
            size += len(encoded)
        self._write(rest[gap:] + size.to_bytes(4, "little") + MAGIC)

    def _move(self, struct: thrift.Struct, *offsets: int) -> None:
        for number in struct.keys() & offsets:
            struct[number] += self._written


def tables_in(file: BinaryIO) -> Iterator[pl.DataFrame]:
    """Read back the row groups that `RowGroups` wrote, without seeking."""
    if not file.tell():
        file.read(len(MAGIC))
    while length := int.from_bytes(file.read(LENGTH_BYTES), "little"):
        yield pl.read_parquet(file.read(length))


def _encode(table: pl.DataFrame, file: IO[bytes]) -> tuple[int, thrift.Struct]:
    """Write the table to an empty file, and return the file's size and its footer."""
    # A wide table has many small row groups, whose statistics would swell the footer. Those of long values copy them.
    statistics = table.width <= 100 and table.estimated_size() < OVERSIZE_BYTES
    table.write_parquet(
        file, compression="zstd", compression_level=1, statistics=statistics, row_group_size=table.height or None
    )
    end = file.seek(-8, io.SEEK_END)
    file.seek(end - int.from_bytes(file.read(4), "little"))
    return end + 8, thrift.decode(file.read())


def _retyped(encoded: bytes, types: list[int]) -> bytes:
    group = thrift.decode(encoded)
    for chunk, type in zip(group[COLUMNS], types, strict=True):
        chunk[METADATA][TYPE] = type
    return thrift.encode(group)
