"""Frames that arrive as finished CSV. They go to a CSV file as they are, and are parsed only on demand."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import polars as pl

from exportjobs.exports.model.columns import SourceColumn
from exportjobs.exports.model.frames import Frame


@dataclass(frozen=True)
class Lines:
    """Rows as the CSV writer would write them for this export, except that formulas are not yet escaped."""

    data: bytes
    count: int
    parse: Callable[[bytes, int, Sequence[int] | None], Frame]  # It takes the positions of the columns to parse.
    parse_as_written: Callable[[bytes, int], Frame]  # Its zoned times keep their text, so they are of another kind.

    @cached_property
    def text(self) -> pl.Series:
        """All of the data as one string. This raises `ComputeError` if it is not UTF-8."""
        return pl.Series([self.data], dtype=pl.Binary).cast(pl.String)

    @cached_property
    def starts(self) -> pl.Series:
        """Where each row starts, and the last ends. A line break after an odd number of quotes is within a value."""
        lines = self.text.str.split("\n").explode().head(-1)
        ends_row = lines.str.count_matches('"', literal=True).cum_sum() % 2 == 0
        ends = (lines.str.len_bytes().cast(pl.Int64) + 1).cum_sum().filter(ends_row)
        return pl.Series([0], dtype=pl.Int64).append(ends)


class CsvFrame(Frame):
    """A frame that holds `lines`, and parses them at the first use of `values` or `misfits`. Make one with `of`.

    A copy from `dataclasses.replace` is parsed and has no `lines`, since its values may differ.
    """

    lines: Lines | None = None
    _parse: Callable[[], Frame] | None = None

    @classmethod
    def of(cls, columns: tuple[SourceColumn, ...], lines: Lines, keys: Frame | None = None) -> "CsvFrame":
        frame = cls.__new__(cls)
        vars(frame).update(columns=columns, lines=lines, keys=keys)
        vars(frame).update(_parse=partial(lines.parse, lines.data, lines.count, None))
        return frame

    def __getattr__(self, name: str) -> Any:
        if name not in ("values", "misfits") or not self._parse:
            raise AttributeError(name)
        parsed = self._parse()
        vars(self).update(values=parsed.values, misfits=parsed.misfits)
        return vars(self)[name]

    @property
    def height(self) -> int:
        return self.lines.count if self.lines else super().height

    @property
    def size(self) -> float:
        return len(self.lines.data) if self.lines else super().size

    def slice(self, start: int, length: int | None = None) -> Frame:
        if not (lines := self.lines) or not (rows := range(lines.count)[start:][:length]):
            return super().slice(start, length)
        data = lines.data[lines.starts[rows.start] : lines.starts[rows.stop]]
        return self.of(
            self.columns, replace(lines, data=data, count=len(rows)), self.keys and self.keys.slice(start, length)
        )

    def only(self, positions: Sequence[int]) -> Frame:
        if not self.lines:
            return super().only(positions)
        frame = CsvFrame.__new__(CsvFrame)  # This frame too is parsed only if its values are read.
        parse = partial(self.lines.parse, self.lines.data, self.lines.count, positions)
        vars(frame).update(columns=tuple(self.columns[position] for position in positions), _parse=parse)
        return frame

    def as_written(self) -> Frame:
        """Return a frame that gives the same CSV, and whose times need not be moved into their zone again."""
        return self.lines.parse_as_written(self.lines.data, self.lines.count) if self.lines else self

    def with_keys(self, keys: Frame) -> Frame:
        return self.of(self.columns, self.lines, keys) if self.lines else super().with_keys(keys)
