"""Frames made by hand, and files made of them, for testing formats apart from any source."""

import base64
import io
import json
from collections import Counter
from dataclasses import dataclass, replace
from datetime import datetime, time
from decimal import Decimal

import polars as pl

from exportjobs.exports.formats.base import Target, open_writer
from exportjobs.exports.model.columns import Kind, SourceColumn
from exportjobs.exports.model.frames import Frame
from exportjobs.exports.model.layout import Layout
from exportjobs.exports.model.options import Options
from tests.support import readers

NATIVE = {
    Kind.INTEGER: pl.Int64,
    Kind.FLOAT: pl.Float64,
    Kind.BOOLEAN: pl.Boolean,
    Kind.DATE: pl.Date,
    Kind.TIME: pl.Time,
    Kind.TIMESTAMP: pl.Datetime("us"),
    Kind.TIMESTAMPTZ: pl.Datetime("us", "UTC"),
    Kind.BYTES: pl.Binary,
}


class Misfit(str):
    """Stands for a value that its column's kind cannot hold."""


def text_of(value):
    """The text form of a Python value."""
    match value:
        case None | str():
            return value
        case bool() | int() | float():
            return json.dumps(value)
        case Decimal():
            return f"{value:f}"
        case bytes():
            return base64.b64encode(value).decode()
        case datetime() | time() if value.microsecond:
            fraction = f".{value.microsecond:06}"
            return value.isoformat().replace(fraction, fraction.rstrip("0"))
        case _:
            return value.isoformat()


def frame(columns, rows, native=False):
    values, misfits = {}, {}
    for position, column in enumerate(columns):
        cells = [row[position] for row in rows]
        fitting = [None if isinstance(cell, Misfit) else cell for cell in cells]
        if native and column.kind in NATIVE:
            values[column.name] = pl.Series(fitting, dtype=pl.UInt64 if column.unsigned else NATIVE[column.kind])
        else:
            values[column.name] = pl.Series([text_of(cell) for cell in fitting], dtype=pl.String)
        if any(isinstance(cell, Misfit) for cell in cells):
            misfits[column.name] = pl.Series(
                [str(c) if isinstance(c, Misfit) else None for c in cells], dtype=pl.String
            )
    return Frame(tuple(columns), pl.DataFrame(values), misfits)


@dataclass
class Written:
    format: str
    compression: str | None
    data: bytes
    warnings: Counter
    passes: int

    @property
    def rows(self):
        return readers.read(self.format, self.data, self.compression)

    @property
    def cells(self):
        """The first column, below its name."""
        return [row[0] for row in self.rows[1:]]


class Pipe:
    """A file that can only be written to."""

    def __init__(self):
        self.buffer = io.BytesIO()
        self.write = self.buffer.write


def write(format, target, columns, frames):
    with open_writer(format, target, columns) as writer:
        for each in frames:
            writer.write(each)
    return writer


def export(format, source, compression=None, layout=None, **options):
    """`source` returns the columns and their frames. `passes` counts the first write and each rewrite."""
    columns, frames = source()
    warnings, passes = Counter(), 1

    def warn(code, detail, count, quiet=False):
        warnings[code] += count

    target = Target(Pipe(), compression, Options(**options), warn, layout or Layout())
    while (writer := write(format, target, columns, frames)).is_draft:
        frames = writer.frames_in(io.BytesIO(target.file.buffer.getvalue()))
        target, passes = replace(target, file=Pipe()), passes + 1
    return Written(format, compression, target.file.buffer.getvalue(), warnings, passes)


def export_column(format, column, cells, native=False, **options):
    """Write one column, given as a `SourceColumn` or just its kind."""
    columns = [column if isinstance(column, SourceColumn) else SourceColumn("a", column)]
    return export(format, lambda: (columns, [frame(columns, [[cell] for cell in cells], native)]), **options)
