"""`streams`: whether a statement is worth reading over several connections, and the ranges into which it splits."""

import os
from contextlib import suppress
from dataclasses import replace
from typing import Any

from exportjobs.errors import ConfigError, JobError
from exportjobs.exports.keys import key_condition, key_value
from exportjobs.exports.sources.base import Block, Session, Source
from exportjobs.exports.sources.sql import Condition, Dialect, Select, Value
from exportjobs.exports.sources.streams import NextRange, Split
from exportjobs.tasks.context import Context

MOST_STREAMS, MOST_BY_DEFAULT = 16, 4
FIRST_CELLS = 200_000  # The first range of a key has this many cells. Later ones are sized by the bytes that came.
RANGE_BLOCKS = 2
FEWEST_ROWS, MOST_ROWS = 16, 1_000_000
FEWEST_RANGES = 4
SEVERAL_SNAPSHOTS = "The rows were read over several connections, each with its own snapshot. Each key appears once."


def checked_streams(dataset: str, streams: int | None) -> int | None:
    if streams is not None and not (type(streams) is int and 1 <= streams <= MOST_STREAMS):
        raise ConfigError(f"{dataset}: streams must be a whole number from 1 to {MOST_STREAMS}")
    return streams


def split(
    ctx: Context,
    source: Source,
    session: Session,
    select: Select,
    estimate: int | None,
    streams: int | None,
    keyed: bool,
) -> Split | None:
    """Return how to split a statement, or None to read it whole. It is `keyed` if its order is that of a unique key.

    Unless `streams` asks for them, there are no streams on a source whose connections cannot share a snapshot.
    """
    count = streams or (min(_cores(), MOST_BY_DEFAULT) if source.shares_snapshots else 1)
    if count == 1 or select.limit == 1:
        return None
    with suppress(JobError):  # A real fault will show when the statement runs whole.
        next_range: NextRange
        if keyed and select.order:
            rows = max(FEWEST_ROWS, FIRST_CELLS // len(select.columns))
            if not estimate or min(estimate, select.limit or estimate) < FEWEST_RANGES * rows:
                return None
            ranges = _KeyRanges(select, source.dialect, rows)
            if not session.seeks(replace(ranges.probe(), columns=select.columns)):
                return None
            next_range = ranges.next
        else:
            if not (pages := session.page_ranges(select, FEWEST_RANGES)):
                return None
            next_range = lambda *_: next(pages, None)  # noqa: E731
        if not (snapshot := session.share_snapshot()):
            ctx.warn("several_snapshots", SEVERAL_SNAPSHOTS)
        return Split(source, count, next_range, snapshot, ctx.on_cancel)
    return None


class _KeyRanges:
    """Finds where each range ends as it is needed, by skipping along the key's index."""

    def __init__(self, select: Select, dialect: Dialect, rows: int) -> None:
        [(self._key, _)] = select.order
        self._select, self._dialect, self._rows = select, dialect, rows
        self._start: Any = None
        self._dealt: dict[Session, int] = {}  # This has the number of rows in each session's latest range.
        self._last: list[Select] | None = None  # These are the ranges that are left once no further end is found.

    def next(self, session: Session, blocks: int | None) -> Select | None:
        if self._last is None:
            if blocks is not None:
                self._rows = min(max(self._dealt[session] * RANGE_BLOCKS // max(blocks, 1), FEWEST_ROWS), MOST_ROWS)
            self._dealt[session] = self._rows
            from_start, end = self._from_start(), self._end(session)
            if end is not None and end != self._start:
                self._start = end
                return self._range(*from_start, key_condition(self._key, "lt", end, self._dialect))
            # No comparison finds a NULL, and the reader must meet one to refuse it.
            nulls = [self._range(Condition(self._key, "null", Value(True, bool)))] if from_start else []
            self._last = [self._range(*from_start), *nulls]
        return self._last.pop(0) if self._last else None

    def probe(self) -> Select:
        """Return the statement for the key that ends the next range. It leaves out the filters that the index lacks."""
        own = tuple(test for test in self._select.where if test.column.name == self._key.name)
        return replace(
            self._select, columns=(self._key,), where=(*own, *self._from_start()), limit=1, offset=self._rows
        )

    def _end(self, session: Session) -> Any:
        blocks: list[Block] = []
        session.fetch(self.probe(), blocks.append)
        return key_value(blocks[0]()) if blocks else None

    def _from_start(self) -> tuple[Condition, ...]:
        return () if self._start is None else (key_condition(self._key, "gte", self._start, self._dialect),)

    def _range(self, *conditions: Condition) -> Select:
        return replace(self._select, where=(*self._select.where, *conditions))


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
