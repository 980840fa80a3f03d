"""`streams`: whether a statement is worth reading over several connections, and the ranges into which it splits."""

import os
from contextlib import suppress
from dataclasses import replace
from typing import Any

from exportjobs.errors import ConfigError, JobError
from exportjobs.exports.read.prefetch import NextRange, Split
from exportjobs.exports.read.resume_key import is_integer, key_condition, key_value
from exportjobs.exports.sources.base import Block, Session, Source
from exportjobs.exports.sql.select import Condition, Dialect, Select, Value
from exportjobs.tasks.context import Context

MOST_STREAMS, MOST_BY_DEFAULT = 16, 4
FIRST_CELLS = 200_000  # The first range of a key has this many cells. Later ones are sized by the bytes that came.
FEWEST_ROWS, MOST_ROWS = 16, 1_000_000
FEWEST_RANGES = 4
GUESSES = 7  # The ends of this many ranges are guessed after each search, if the keys are closely spaced integers.
WIDEST_GAP = 4  # Keys are closely spaced if the mean distance between them is at most this.
SEVERAL_SNAPSHOTS = "The rows were read over several connections, each at its own moment. Each key appears once."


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
        if (inputs := session.inputs(select)) is None:
            return None
        if not (snapshot := session.share_snapshot()):
            ctx.warn("several_snapshots", SEVERAL_SNAPSHOTS)
        return Split(source, count, next_range, snapshot, inputs, ctx.on_cancel)
    return None


class _KeyRanges:
    """Finds where each range ends as it is needed, by skipping along the key's index.

    The rows are right wherever a range ends. So where the keys are evenly spaced, most ends are guessed, which
    costs no statement.
    """

    def __init__(self, select: Select, dialect: Dialect, rows: int) -> None:
        self._key = select.order[0][0]  # A key of several columns is split by its first.
        self._select, self._dialect, self._rows = select, dialect, rows
        self._start: Any = None
        self._is_sized = False  # Until a range has been read, the rows may be of any length.
        self._rows_by_session: dict[Session, int] = {}  # This has the number of rows in each session's latest range.
        self._last: list[Select] | None = None  # These are the ranges that are left once no further end is found.
        self._guesses, self._gap = 0, 1.0
        self._highest: int | None = None  # No guess goes beyond it, so each fits the key's type.

    def next(self, session: Session, size: float | None) -> Select | None:
        if self._last is None:
            if size is not None:
                self._is_sized = True
                self._rows = min(max(int(self._rows_by_session[session] / max(size, 0.5)), FEWEST_ROWS), MOST_ROWS)
            self._rows_by_session[session] = self._rows
            from_start, end = self._from_start(), self._end(session)
            if end is not None and end != self._start:
                self._start = end
                return self._range(*from_start, key_condition(self._key, "lt", end, self._dialect))
            # No range contains a NULL key, so a last range looks for one, which then fails the job.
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
        start = self._start
        if self._guesses and (guess := start + int(self._rows * self._gap)) <= self._highest:
            self._guesses -= 1
            return guess
        end, self._guesses = self._find(session, self.probe()), 0
        if is_integer(self._key) and type(start) is type(end) is int:
            self._gap = (end - start) / self._rows
            if 1 <= self._gap <= WIDEST_GAP:
                if self._highest is None:
                    highest = self._find(session, replace(self.probe(), order=((self._key, True),), offset=0))
                    self._highest = highest if type(highest) is int else end
                self._guesses = GUESSES
        return end

    def _find(self, session: Session, probe: Select) -> Any:
        blocks: list[Block] = []
        session.fetch(probe, blocks.append)
        return key_value(blocks[0]()) if blocks else None

    def _from_start(self) -> tuple[Condition, ...]:
        return () if self._start is None else (key_condition(self._key, "gte", self._start, self._dialect),)

    def _range(self, *conditions: Condition) -> Select:
        return replace(self._select, where=(*self._select.where, *conditions), is_one_block=self._is_sized)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
