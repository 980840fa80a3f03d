"""Parquet: frames are gathered into row groups. If a column's type changes midway, the file is only a draft."""

from collections.abc import Iterator
from typing import Any, BinaryIO

from exportjobs.exports.formats.background import Background
from exportjobs.exports.formats.base import Target, Writer, job_columns
from exportjobs.exports.formats.parquet.rowgroups import Group, RowGroups, tables_in
from exportjobs.exports.formats.parquet.types import column_of, frame_of, own_type, typed_table
from exportjobs.exports.model.columns import SourceColumn, unique_names
from exportjobs.exports.model.frames import Frame
from exportjobs.job import JobColumn

GROUP_BYTES = 12 << 20


class ParquetWriter(Writer):
    def __init__(self, target: Target, columns: tuple[SourceColumn, ...], state: Any = None) -> None:
        super().__init__(target, columns, state)
        self._types = target.types
        self._file = RowGroups(target.file.write, state)
        self._background: Background[Group] = Background(self._file.add, lambda group: group.table.estimated_size())
        self._frames: list[Frame] = []  # These will make the next row group.
        self._memory = 0.0

    def begin(self) -> None:
        if self._types.schema:  # An earlier file of this export has named the columns.
            return
        # Spark refuses a file with names that differ only by letter case.
        unique = unique_names([column.name for column in self.columns], str.casefold)
        names = dict(zip(unique, self.columns, strict=True))
        self._types.schema = {name: own_type(column) for name, column in names.items()}
        if renamed := [f"{column.name!r} is {name!r}" for name, column in names.items() if name != column.name]:
            detail = f"Names that differ only by letter case got a suffix: {', '.join(renamed)}."
            self.target.warn("columns_renamed", detail, len(renamed))

    def write(self, frame: Frame) -> None:
        if frame.height:
            self._frames.append(frame)
            self._memory += _memory_to_encode(frame)
        del frame  # It may be very large, and must be freed before it is encoded.
        if self._memory >= GROUP_BYTES:
            self._end_group()

    def finish(self) -> None:
        self._flush()
        types = self._types
        self._file.finish(types.schema)
        if widened := [repr(name) for name in types.schema if types.widened.get(name) is False]:
            detail = f"Written as another type, to keep values that the column's own cannot hold: {', '.join(widened)}."
            self.target.warn("columns_widened", detail, len(widened))
            types.widened = dict.fromkeys(types.widened, True)

    def close(self) -> None:
        self._background.close()

    def size(self) -> int:
        self._flush()
        return self._file.size()

    def most_bytes(self, frame: Frame) -> float:
        """Text is stored with its length, and a decimal of one digit may take 16 bytes."""
        return frame.size + 16 * frame.height * len(frame.columns)

    def describe(self) -> tuple[JobColumn, ...]:
        return job_columns(column_of(name, type) for name, type in self._types.schema.items())

    def checkpoint(self) -> Any:
        self._flush()
        return self._file.state()

    @property
    def is_draft(self) -> bool:
        return not self._file.has_only(self._types.schema)

    @staticmethod
    def frames_in(file: BinaryIO) -> Iterator[Frame]:
        return map(frame_of, tables_in(file))

    def _end_group(self) -> None:
        if self._frames:
            table = typed_table(self._frames, self._types)
            self._frames, self._memory = [], 0
            self._background.put(Group(table, unknown=self._types.schema.keys() - self._types.filled))

    def _flush(self) -> None:
        self._end_group()
        self._background.wait()


def _memory_to_encode(frame: Frame) -> float:
    # A frame's size leaves out each string's header, and what a series costs however short it is.
    overhead = (16 * frame.height + 1024) * len(frame.columns)
    copies = 3 * max(series.estimated_size() for series in frame.values)  # These are made to encode one column.
    return frame.size + overhead + copies
