"""Python rows as frames, in blocks that are bounded in rows, bytes and time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass
from itertools import chain, islice
from operator import length_hint
from typing import Any

import polars as pl

from exportjobs.exports.model.columns import Kind, SourceColumn
from exportjobs.exports.model.frames import Frame
from exportjobs.exports.sources.interruptible import after
from exportjobs.exports.sources.python.cells import to_column
from exportjobs.exports.sources.python.filters import Ordering
from exportjobs.exports.sources.python.plain_values import PLAIN, SCALARS, plain
from exportjobs.exports.sources.python.shapes import Reader, Shapes

FRAME_ROWS = 65_536  # Each frame has a fixed cost, which narrow rows would notice in a smaller one.
FRAME_BYTES = 8 << 20
CELL_BYTES = 16  # A cell takes this much even if it is empty, so short text is bounded by the count of cells.
FRAME_SECONDS = 0.25  # so that a slow iterator still shows progress and can be canceled
ROWS_AHEAD = 1000

_NO_ROW = object()


@dataclass(frozen=True)
class Choice:
    """What a request wants of the rows. Columns go by their position among the dataset's."""

    positions: Sequence[int]
    tests: Sequence[tuple[int, Callable[[Any], bool]]] = ()
    check: Callable[[], object] = lambda: None  # It raises at a cancel, even while no row passes the tests.


def most_rows(width: int) -> int:
    return max(1, min(FRAME_ROWS, FRAME_BYTES // (CELL_BYTES * width + 1)))


def frames_of_rows(
    rows: Iterator[Any],
    shapes: Shapes,
    names: Sequence[str],
    limit: int | None = None,
    choice: Choice | None = None,
    known: Mapping[str, SourceColumn] = {},
) -> Iterator[Frame]:
    """`known` holds the columns whose types need not be learned from their first values."""
    columns = {name: known.get(name) for name in names}
    if choice and limit != 0:
        rows = _looked_ahead(rows, shapes, choice)
    for cells in _blocks(rows, shapes, len(names), limit, choice):
        values, misfits = {}, {}
        for position, name in enumerate(names):
            columns[name], values[name], others = to_column(name, cells[position :: len(names)], columns[name])
            if others is not None:
                misfits[name] = others
        cells.clear()
        yield Frame(
            tuple(columns[name] or SourceColumn(name, Kind.TEXT) for name in names), pl.DataFrame(values), misfits
        )


def _looked_ahead(rows: Iterator[Any], shapes: Shapes, choice: Choice) -> Iterator[Any]:
    """Return the same rows, after reading ahead until each `Ordering` knows whether its column holds text."""
    unsure = [(position, test) for position, test in choice.tests if isinstance(test, Ordering)]
    seen = []
    for row in islice(rows, ROWS_AHEAD if unsure else 0):
        choice.check()
        seen.append(row)
        values = read(row) if (read := shapes.reader(row)) else row
        if len(values) != len(shapes.keys):
            raise shapes.wrong_width(values)
        if not (unsure := [(position, test) for position, test in unsure if not test.learn(values[position])]):
            break
        with suppress(TypeError):  # A row that cannot be copied, such as a `sqlite3.Row`, cannot be reused either.
            seen[-1] = deepcopy(row)
    return chain(seen, rows)


def _blocks(
    rows: Iterator[Any], shapes: Shapes, width: int, limit: int | None, choice: Choice | None
) -> Iterator[list[Any]]:
    """Yield each block's values as one flat list. A row is copied at once, since the iterator may reuse its object."""
    shape: type | None = None
    read: Callable[[Any], Sequence[Any] | None] | None = None
    while limit != 0:
        cells: list[Any] = []
        values: Any = _NO_ROW
        room = FRAME_BYTES
        with _alarm(FRAME_SECONDS) as is_late:
            for values in islice(rows, min(most_rows(width), limit or FRAME_ROWS)):
                if type(values) is not shape:
                    shape, read = type(values), _chosen(shapes.reader(values), shapes, choice)
                if read and (values := read(values)) is None:
                    if is_late:
                        break
                    continue
                if len(values) != width:
                    raise shapes.wrong_width(values)
                for value in values:
                    if type(value) is str:
                        if len(value) > CELL_BYTES:
                            room -= len(value)
                    elif type(value) is not int and type(value) not in SCALARS:
                        values = [value if type(value) in PLAIN else plain(value) for value in values]
                        room -= sum(map(length_hint, values))
                        break
                cells += values
                if room < 0 or is_late:
                    break
        if values is _NO_ROW:
            shapes.check_all_seen()
            return
        if cells:
            limit = limit and limit - len(cells) // width
            yield cells
        elif choice:
            choice.check()


@contextmanager
def _alarm(seconds: float) -> Iterator[list[bool]]:
    """Yield a list that is empty until the time is up. Reading the clock at each row would cost a tenth of the work."""
    rung: list[bool] = []
    take_back = after(seconds)(lambda: rung.append(True))
    try:
        yield rung
    finally:
        take_back()


def _chosen(read: Reader | None, shapes: Shapes, choice: Choice | None) -> Callable[[Any], Sequence[Any] | None] | None:
    """A reader that gives only the chosen values, or None for a row that fails a test."""
    if choice is None:
        return read
    width, positions, tests = len(shapes.keys), choice.positions, choice.tests

    def choose(row: Any) -> Sequence[Any] | None:
        values = read(row) if read else row
        if len(values) != width:
            raise shapes.wrong_width(values)
        for position, passes in tests:
            if not passes(values[position]):
                return None
        return [values[position] for position in positions]

    return choose
