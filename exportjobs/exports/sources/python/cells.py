"""One column of a frame as Python values, and back."""

from dataclasses import replace
from decimal import Decimal
from typing import Any

import polars as pl

from exportjobs.exports.model.columns import Kind, SourceColumn
from exportjobs.exports.model.fields import unpack
from exportjobs.exports.model.frames import Frame
from exportjobs.exports.sources.python.plain_values import Json, not_unicode
from exportjobs.exports.sources.python.values import to_series


def python_values(frame: Frame, position: int, rows: pl.Series | None = None) -> list[Any]:
    """The values that Python rows would have, in every row or in the numbered ones. A misfit is its text."""
    table, fields = unpack(frame)
    field, table = fields[position], table if rows is None else table[rows]
    values = table.select(field.native()).to_series().to_list()
    if parse := {Kind.DECIMAL: Decimal, Kind.JSON: Json}.get(field.column.kind):
        values = [None if text is None else parse(text) for text in values]
    if field.has_misfits:
        misfits = table.select(field.misfit).to_series().to_list()
        values = [value if misfit is None else misfit for value, misfit in zip(values, misfits, strict=True)]
    return values


def to_column(
    name: str, values: list[Any], earlier: SourceColumn | None
) -> tuple[SourceColumn | None, pl.Series, pl.Series | None]:
    """Return the column, series and misfits of `plain` values. The column is None while it has had only nulls."""
    try:
        kind, series, misfits = to_series(values, earlier.kind if earlier else None)
    except UnicodeEncodeError as error:
        raise not_unicode(f"column {name!r}") from error
    return earlier if kind is None or (earlier and earlier.kind is kind) else SourceColumn(name, kind), series, misfits


def with_values(
    frame: Frame, position: int, values: list[Any], earlier: SourceColumn | None
) -> tuple[Frame, SourceColumn | None]:
    """Return the frame with other values in one column, and that column as `to_column` gives it."""
    name = frame.columns[position].name
    column, series, unfit = to_column(name, values, earlier)
    misfits = {other: texts for other, texts in frame.misfits.items() if other != name}
    changed = replace(
        frame,
        columns=(*frame.columns[:position], column or SourceColumn(name, Kind.TEXT), *frame.columns[position + 1 :]),
        values=frame.values.clone().replace_column(position, series.alias(name)),
        misfits=misfits if unfit is None else misfits | {name: unfit},
    )
    return changed, column
