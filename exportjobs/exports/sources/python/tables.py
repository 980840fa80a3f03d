"""Arrow streams as frames: one stream, or many tables in turn, each read batch by batch."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from time import monotonic
from typing import Any

import nanoarrow as na
import polars as pl

from exportjobs.errors import JobError
from exportjobs.exports.model.columns import Kind, SourceColumn, unique_names
from exportjobs.exports.model.frames import Frame
from exportjobs.exports.model.operands import duration
from exportjobs.exports.sources.base import BLOCK_CELLS
from exportjobs.exports.sources.python import blocks
from exportjobs.exports.sources.python.arrow import Decoder, decoder
from exportjobs.exports.sources.python.blocks import Choice
from exportjobs.exports.sources.python.cells import python_values, with_values
from exportjobs.exports.sources.python.shapes import Shapes, positions_of


def frames_of_tables(
    tables: Iterator[Any], columns: Sequence[str] | None, limit: int | None, choice: Choice | None
) -> Iterator[Frame]:
    """The first frame is yielded even if it is empty, since it has the columns' types."""
    kinds: dict[str, SourceColumn] = {}  # the columns that have had a value
    names = None
    for table in tables:
        for frame in _frames(table, columns, choice):
            if names not in (None, frame.values.columns):
                message = "the tables do not all have the same columns, so the dataset needs columns="
                raise JobError(message, code="bad_rows")
            if limit is not None:
                frame = frame.slice(0, limit)
                limit -= frame.values.height
            if frame.values.height or names is None:
                yield _agreeing(frame, kinds)
            names = frame.values.columns
            if limit == 0:
                return
            if choice:
                choice.check()


def _frames(table: Any, columns: Sequence[str] | None, choice: Choice | None) -> Iterator[Frame]:
    """Yield a table's frames. There is at least one, even for an empty table."""
    if not hasattr(type(table), "__arrow_c_stream__"):
        raise JobError(f"the rows began as Arrow tables, and went on with {type(table).__name__}", code="bad_rows")
    is_pandas = hasattr(type(table), "itertuples")
    if is_pandas:  # An index with no name is not data.
        table = table.reset_index(drop=not any(table.index.names))
    try:
        stream = na.c_array_stream(table)
    except Exception:
        if not is_pandas:
            raise
        yield from _pandas_frames(table, columns, choice)  # It needs pyarrow, and columns that each have one type.
        return
    with stream:
        schema = na.Schema(stream.get_schema())
        is_table = schema.type.name == "STRUCT"
        fields = schema.fields if is_table else [schema]
        labels = [field.name for field in fields] if is_table else list(columns or [schema.name or "value"])[:1]
        names, places = unique_names(columns or labels), positions_of(columns or labels, labels)
        choice = choice or Choice(range(len(names)))
        used = list(dict.fromkeys([*choice.positions, *(position for position, _ in choice.tests)]))
        decoders = [decoder(names[position], fields[places[position]]) for position in used]
        batches = (_arrays(batch, [places[position] for position in used]) if is_table else [batch] for batch in stream)
        for frame in _decoded(batches, decoders):
            for position, passes in choice.tests:
                values = python_values(frame, at := used.index(position))
                values = _durations(values) if decoders[at].is_duration else values
                frame = _filtered(frame, pl.Series(list(map(passes, values)), dtype=pl.Boolean))
            kept = frame.columns[: len(choice.positions)]
            misfits = {column.name: frame.misfits[column.name] for column in kept if column.name in frame.misfits}
            yield Frame(kept, frame.values[:, : len(kept)], misfits)


def _arrays(batch: Any, places: list[int]) -> list[Any]:
    return [batch.child(place)[batch.offset : batch.offset + len(batch)] for place in places]


def _decoded(batches: Iterator[list[Any]], decoders: list[Decoder]) -> Iterator[Frame]:
    """Cut large batches and join small ones. The last frame may be empty."""
    most_rows = max(1, min(blocks.FRAME_ROWS, BLOCK_CELLS // (2 * len(decoders) + 1)))
    parts: list[list[pl.Series]] = []
    rows, size, deadline = 0, 0.0, monotonic() + blocks.FRAME_SECONDS
    for arrays in batches:
        for start in range(0, len(arrays[0]) if arrays else 0, most_rows):
            end = min(start + most_rows, len(arrays[0]))
            parts.append([each.load(array[start:end]) for each, array in zip(decoders, arrays, strict=True)])
            rows, size = rows + end - start, size + sum(series.estimated_size() for series in parts[-1])
            if 2 * rows >= most_rows or size > blocks.FRAME_BYTES or monotonic() > deadline:
                yield from _bounded(_joined(parts, decoders))
                parts, rows, size, deadline = [], 0, 0, monotonic() + blocks.FRAME_SECONDS
    yield from _bounded(_joined(parts, decoders))


def _joined(parts: list[list[pl.Series]], decoders: list[Decoder]) -> Frame:
    values, misfits = {}, {}
    for position, (column, _, convert, _) in enumerate(decoders):
        loaded = [part[position].alias("") for part in parts]
        values[column.name], unfit = convert(pl.concat(loaded, rechunk=True)) if parts else (_NO_VALUES, None)
        if unfit is not None:
            misfits[column.name] = unfit
    return Frame(tuple(each.column for each in decoders), pl.DataFrame(values), misfits)


def _bounded(frame: Frame) -> Iterator[Frame]:
    """Halve a frame until its pieces are small enough."""
    if (half := frame.values.height // 2) and frame.values.estimated_size() > blocks.FRAME_BYTES:
        yield from _bounded(frame.slice(0, half))
        yield from _bounded(frame.slice(half))
    else:
        yield frame


def _filtered(frame: Frame, passed: pl.Series) -> Frame:
    misfits = {name: kept for name, texts in frame.misfits.items() if (kept := texts.filter(passed)).count()}
    return replace(frame, values=frame.values.filter(passed), misfits=misfits)


def _durations(texts: list[Any]) -> list[Any]:
    """Digits past the sixth of a fraction do not count."""
    return [text and duration(text[: text.index(".") + 7] if "." in text else text, "a value") for text in texts]


def _agreeing(frame: Frame, kinds: dict[str, SourceColumn]) -> Frame:
    """Give successive tables' columns the same types.

    pandas' chunks may differ, and are then widened as Python rows are.
    """
    for position, column in enumerate(frame.columns):
        if (earlier := kinds.get(column.name)) and earlier.kind is not column.kind:
            frame, _ = with_values(frame, position, python_values(frame, position), earlier)
        if frame.values.to_series(position).count():
            kinds[column.name] = frame.columns[position]
    return frame


def _pandas_frames(table: Any, columns: Sequence[str] | None, choice: Choice | None) -> Iterator[Frame]:
    labels = [str(label) for label in table.columns]
    names = unique_names(columns or labels)
    table = table.iloc[:, positions_of(columns or labels, labels)]
    pieces = (table.iloc[start : start + blocks.FRAME_ROWS] for start in range(0, len(table), blocks.FRAME_ROWS))
    rows = (row for piece in pieces for row in piece.astype(object).where(piece.notna(), None).to_numpy().tolist())
    chosen = [names[position] for position in choice.positions] if choice else names
    yield from blocks.frames_of_rows(rows, Shapes(names, True, []), chosen, choice=choice)
    yield Frame(
        tuple(SourceColumn(name, Kind.TEXT) for name in chosen), pl.DataFrame(schema=dict.fromkeys(chosen, pl.String))
    )


_NO_VALUES = pl.Series(dtype=pl.String)
