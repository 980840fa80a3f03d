"""What is done to a query's frames in Python: lookups and the labels of choices."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any
from uuid import UUID

import msgspec
import polars as pl

from exportjobs.contrib.orm.query import Lookup
from exportjobs.exports.model.columns import DurationColumn, Kind, SourceColumn, UntypedColumn, UuidColumn
from exportjobs.exports.model.fields import unpack
from exportjobs.exports.model.frames import Frame
from exportjobs.exports.model.operands import duration
from exportjobs.exports.sources.python.cells import python_values, to_column
from exportjobs.exports.sources.python.plain_values import PLAIN, Json, plain

Choices = Sequence[tuple[Any, str]]
# It is given the rows of each distinct key. It returns their frame, and how many of its rows each key has.
Make = Callable[[list[Sequence[Sequence[Any]]]], tuple[Frame, list[int]]]


class Builder:
    """Makes frames from rows. An untyped column keeps the kind that its first values had."""

    def __init__(self, columns: Sequence[SourceColumn]) -> None:
        self._columns = {column.name: None if isinstance(column, UntypedColumn) else column for column in columns}

    def frame(self, rows: Sequence[Sequence[Any]]) -> Frame:
        values, misfits = {}, {}
        for position, name in enumerate(self._columns):
            cells = [row[position] for row in rows]
            if not PLAIN.issuperset(map(type, cells)):
                cells = list(map(plain, cells))
            self._columns[name], values[name], unfit = to_column(name, cells, self._columns[name])
            if unfit is not None:
                misfits[name] = unfit
        columns = tuple(column or SourceColumn(name, Kind.TEXT) for name, column in self._columns.items())
        return Frame(columns, pl.DataFrame(values), misfits)


def look_up(frame: Frame, lookup: Lookup, make: Make) -> tuple[Frame, pl.Series]:
    """Return the frame with the lookup's columns, and for each of its rows the number of the row that it came from."""
    position = position_of(frame, lookup.key)
    keys = frame.values.to_series(position).alias("key")
    firsts = keys.arg_unique()
    wanted = values_of(frame, position, firsts)
    present = [key for key in wanted if key is not None]
    found = lookup.find(present) if present else {}
    table, counts = make([() if key is None else found.get(str(key), ()) for key in wanted])
    owners = pl.DataFrame({"key": keys.gather(firsts), "count": counts}).select(
        pl.col("key").repeat_by("count").explode()
    )
    pairs = (
        keys.to_frame()
        .with_row_index("row")
        .join(owners.with_row_index("found"), on="key", nulls_equal=True, maintain_order="left_right")
    )
    left = frame if pairs.height == frame.height else rows_at(frame, pairs["row"])
    right = rows_at(table, pairs["found"])
    values = left.values.hstack(right.values)
    return Frame(left.columns + right.columns, values, left.misfits | right.misfits, frame.bad_bytes), pairs["row"]


def rows_at(frame: Frame, rows: pl.Series) -> Frame:
    misfits = {name: series.gather(rows) for name, series in frame.misfits.items()}
    return Frame(frame.columns, frame.values[rows], {n: s for n, s in misfits.items() if s.count()}, frame.bad_bytes)


def only(frame: Frame, names: Mapping[str, str]) -> Frame:
    """Return some columns, in this order. Each key is a column's new name, and its value the present one."""
    if [column.name for column in frame.columns] == list(names.values()) == list(names):
        return frame
    positions = {new: position_of(frame, old) for new, old in names.items()}
    return Frame(
        tuple(replace(frame.columns[position], name=name) for name, position in positions.items()),
        pl.DataFrame([frame.values.to_series(position).alias(name) for name, position in positions.items()]),
        {new: frame.misfits[old] for new, old in names.items() if old in frame.misfits},
        frame.bad_bytes,
    )


def position_of(frame: Frame, name: str) -> int:
    return [column.name for column in frame.columns].index(name)


def values_of(frame: Frame, position: int, rows: pl.Series | None = None) -> list[Any]:
    """Return a column's values as the ORM has them. A frame holds UUIDs and durations as text."""
    values, column = python_values(frame, position, rows), frame.columns[position]
    if column.name in frame.misfits or not isinstance(column, UuidColumn | DurationColumn):
        return values
    parse = UUID if isinstance(column, UuidColumn) else lambda text: duration(text, column.name)
    return [None if text is None else parse(text) for text in values]


def texts_of(frame: Frame, position: int, timezone: str) -> pl.Series:
    table, fields = unpack(frame)
    return table.select(fields[position].text(timezone)).to_series().alias(frame.columns[position].name)


def labelled(frames: Iterator[Frame], choices: Mapping[str, Choices]) -> Iterator[Frame]:
    labels = {name: labels_of(pairs) for name, pairs in choices.items()}
    for frame in frames:
        yield with_labels(frame, labels)


def labels_of(choices: Choices) -> dict[Any, str]:
    return {plain(value): label for value, label in choices}


def with_labels(frame: Frame, labels: Mapping[str, Mapping[Any, str]]) -> Frame:
    """Put each choice's label in place of its value. A value that is no longer a choice stays, as in Django."""
    for position, column in enumerate(frame.columns):
        if column.name not in labels:
            continue
        texts = texts_of(frame, position, "UTC")
        firsts = texts.arg_unique()
        pairs = zip(python_values(frame, position, firsts), texts.gather(firsts), strict=True)
        shown = pl.Series([_label(labels[column.name], value, text) for value, text in pairs], dtype=pl.String)
        frame = replace(
            frame,
            columns=(*frame.columns[:position], SourceColumn(column.name, Kind.TEXT), *frame.columns[position + 1 :]),
            values=frame.values.with_columns(texts.replace(texts.gather(firsts), shown)),
            misfits={name: series for name, series in frame.misfits.items() if name != column.name},
        )
    return frame


def _label(labels: Mapping[Any, str], value: Any, text: str | None) -> str | None:
    """A field may hold a list of its choices."""
    if type(value) is Json and value not in labels and isinstance(items := msgspec.json.decode(value.encode()), list):
        return ", ".join(labels.get(plain(item), str(item)) for item in items) or None
    return labels.get(value, text)
