"""CSV."""

import io
from collections.abc import Iterator, Sequence

import polars as pl

from exportjobs.exports.columns import Column
from exportjobs.exports.formats import Target
from exportjobs.exports.frames import Frame


def write(columns: Sequence[Column], frames: Iterator[Frame], target: Target) -> None:
    header = pl.DataFrame({column.name: [column.name] for column in columns})
    target.file.write(header.write_csv(include_header=False, separator=target.options.delimiter).encode())
    for frame in frames:
        block = io.BytesIO()
        frame.values.write_csv(block, include_header=False, separator=target.options.delimiter)
        target.file.write(block.getbuffer())
