"""A request's `order_by` for rows that no database sorts. Sorted runs wait in a temporary file, and are then merged.

The order is that of the databases: text by code point, NaN above every number, then the values that do not fit their
column, and NULLs last in both directions. Rows that tie keep their order.
"""

import heapq
import os
import pickle
from base64 import b64decode
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import islice
from operator import itemgetter
from typing import IO, Any, NamedTuple

import polars as pl

from exportjobs.errors import invalid
from exportjobs.exports.model.columns import Kind, SourceColumn
from exportjobs.exports.model.fields import unpack
from exportjobs.exports.model.frames import Frame
from exportjobs.exports.model.request import UNSORTABLE
from exportjobs.exports.sources.python.blocks import FRAME_BYTES

RUN_BYTES = 32 << 20
CHUNK_BYTES = 64 << 10  # While they are merged, this much of each run is in memory.
CELL_BYTES = 64  # Python needs about this much for a string, apart from its characters.
# The text of any other kind sorts as its values do.
PARSERS: dict[Kind, Callable[[str], Any]] = {
    Kind.INTEGER: int,
    Kind.FLOAT: float,
    Kind.DECIMAL: Decimal,
    Kind.BYTES: b64decode,
}
VALUE, NAN, MISFIT = range(3)

Key = tuple[int, Any] | None  # A rank and a value, or None for NULL.


class _Row(NamedTuple):
    keys: tuple[Key, ...]
    cells: tuple[str | None, ...]  # In the text form, which still fits if a later frame widens a column's kind.
    misfits: dict[int, str] | None
    size: int


class _Descending:
    __slots__ = ("key",)

    def __init__(self, key: Any) -> None:
        self.key = key

    def __eq__(self, other: Any) -> Any:
        return self.key == other.key

    def __lt__(self, other: "_Descending") -> Any:
        return other.key < self.key


class Sorter:
    """`keys` holds a column's position and whether it descends. Only the first `width` columns are given back."""

    def __init__(self, file: IO[bytes], keys: Sequence[tuple[int, bool]], width: int, limit: int | None) -> None:
        self._file, self._keys, self._width, self._limit = file, keys, width, limit

    def sorted(
        self, columns: Sequence[SourceColumn], frames: Iterable[Frame], check: Callable[[], object]
    ) -> tuple[tuple[SourceColumn, ...], Iterator[Frame]]:
        """Read all the frames now. Return the columns as the last one describes them, and the sorted frames."""
        runs: list[Iterable[_Row]] = []
        rows: list[_Row] = []
        size = 0
        for frame in frames:
            check()
            if size > RUN_BYTES:
                runs.append(self._saved(self._run(rows)))
                rows, size = [], 0
            columns, more = frame.columns, list(self._rows(frame))
            rows += more
            size += sum(row.size for row in more)
        self._file.flush()
        merged = islice(heapq.merge(*runs, self._run(rows), key=self._merge_key), self._limit)
        kept = tuple(columns[: self._width])
        return kept, (_frame(kept, batch) for batch in _batches(merged, FRAME_BYTES))

    def _rows(self, frame: Frame) -> Iterator[_Row]:
        table, fields = unpack(frame)
        texts = table.select(field._replace(has_misfits=False).text("UTC").alias(field.key) for field in fields)
        misfits: dict[int, dict[int, str]] = {}
        for position, column in enumerate(frame.columns):
            for at, text in enumerate(frame.misfits.get(column.name, ())):
                if text is not None:
                    misfits.setdefault(at, {})[position] = text
        for index, (position, _) in enumerate(self._keys):
            if frame.columns[position].kind is Kind.JSON:
                raise invalid(f"order_by[{index}]", UNSORTABLE)
        parsers = [(position, PARSERS.get(frame.columns[position].kind, str)) for position, _ in self._keys]
        lengths = texts.select(pl.sum_horizontal(pl.all().str.len_bytes().cast(pl.Int64))).to_series()
        overhead = CELL_BYTES * (self._width + 2 * len(parsers) + 3)
        for at, (cells, length) in enumerate(zip(texts.iter_rows(), lengths, strict=True)):
            unfit = misfits.get(at)
            keys = tuple(_key(cells[place], parse, unfit.get(place) if unfit else None) for place, parse in parsers)
            length += sum(map(len, unfit.values())) if unfit else 0
            yield _Row(keys, cells[: self._width], unfit, length + overhead)

    def _run(self, rows: list[_Row]) -> list[_Row]:
        """Python's sort is stable, so sorting by the last key first leaves it to break the ties of the others."""
        for index, (_, descending) in reversed(list(enumerate(self._keys))):
            keyed = [(row.keys[index], row) for row in rows if row.keys[index]]
            keyed.sort(key=itemgetter(0), reverse=descending)
            rows = [row for _, row in keyed] + [row for row in rows if not row.keys[index]]
        return rows[: self._limit]

    def _merge_key(self, row: _Row) -> list[tuple[Any, ...]]:
        pairs = zip(row.keys, self._keys, strict=True)
        return [(0, _Descending(key) if descending else key) if key else (1,) for key, (_, descending) in pairs]

    def _saved(self, rows: list[_Row]) -> Iterator[_Row]:
        """Write a run to the file, and return an iterator that reads it back."""
        places = [(self._file.tell(), self._file.write(pickle.dumps(chunk))) for chunk in _batches(rows, CHUNK_BYTES)]
        return (row for at, size in places for row in pickle.loads(os.pread(self._file.fileno(), size, at)))


def _key(text: str | None, parse: Callable[[str], Any], misfit: str | None) -> Key:
    if text is None:
        return None if misfit is None else (MISFIT, misfit)
    value = parse(text)
    return (VALUE, value) if value == value else (NAN, 0)


def _batches(rows: Iterable[_Row], most_bytes: int) -> Iterator[list[_Row]]:
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        if (size := size + row.size) >= most_bytes:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _frame(columns: tuple[SourceColumn, ...], rows: list[_Row]) -> Frame:
    cells = zip(*(row.cells for row in rows), strict=True)
    values = {column.name: pl.Series(texts, dtype=pl.String) for column, texts in zip(columns, cells, strict=True)}
    misfits = {
        columns[place].name: pl.Series([row.misfits and row.misfits.get(place) for row in rows], dtype=pl.String)
        for place in {place for row in rows for place in row.misfits or () if place < len(columns)}
    }
    return Frame(columns, pl.DataFrame(values), misfits)
