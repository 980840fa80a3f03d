"""What is done to a queryset's frames on their way to the file: Django's conversions, and the labels of choices."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from exportjobs.contrib.django.backends.base import Load
from exportjobs.contrib.django.query import Output, Query
from exportjobs.exports.model.columns import Kind, SourceColumn
from exportjobs.exports.model.fields import unpack
from exportjobs.exports.model.frames import Frame
from exportjobs.exports.sources.python.cells import python_values, with_values
from exportjobs.exports.sources.python.plain import PLAIN, plain


def converted(frames: Iterator[Frame], query: Query, loads: Mapping[str, Load | None]) -> Iterator[Frame]:
    """Run Django's own converters on the columns in `loads`. The others are already as the ORM would give them."""
    known = {name: query.outputs[name].column for name in loads}
    for frame in frames:
        for position, column in enumerate(frame.columns):
            if column.name in loads:
                values = _converted(
                    python_values(frame, position), query.outputs[column.name], loads[column.name], query
                )
                frame, known[column.name] = with_values(frame, position, values, known[column.name])
            elif column.kind is Kind.JSON:  # To the ORM, JSON's null is None.
                texts = frame.values.to_series(position)
                frame = replace(frame, values=frame.values.with_columns(texts.set(texts == "null", None)))
        yield frame


def _converted(values: list[Any], output: Output, load: Load | None, query: Query) -> list[Any]:
    if load:
        values = [None if value is None else load(value) for value in values]
    expression, connection = output.expression, query.connection
    for converter in output.converters:
        values = [converter(value, expression, connection) for value in values]
    return [value if type(value) in PLAIN else plain(value) for value in values]


def labelled(frames: Iterator[Frame], choices: Mapping[str, list[tuple[Any, str]]]) -> Iterator[Frame]:
    """Put each choice's label in place of its value. A value that is no longer a choice stays, as in Django."""
    labels = {name: {plain(value): label for value, label in pairs} for name, pairs in choices.items()}
    for frame in frames:
        for position, column in enumerate(frame.columns):
            if column.name not in labels:
                continue
            table, fields = unpack(frame)
            texts = table.select(fields[position].text("UTC")).to_series().alias(column.name)
            firsts = texts.arg_unique()
            pairs = zip(python_values(frame, position, firsts), texts.gather(firsts), strict=True)
            shown = pl.Series([labels[column.name].get(value, text) for value, text in pairs], dtype=pl.String)
            frame = replace(
                frame,
                columns=(
                    *frame.columns[:position],
                    SourceColumn(column.name, Kind.TEXT),
                    *frame.columns[position + 1 :],
                ),
                values=frame.values.with_columns(texts.replace(texts.gather(firsts), shown)),
                misfits={name: series for name, series in frame.misfits.items() if name != column.name},
            )
        yield frame
