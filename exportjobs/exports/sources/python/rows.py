"""Any iterable of Python rows as frames, drawn on the calling thread."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from operator import itemgetter, length_hint
from time import monotonic
from typing import Any

import polars as pl

from exportjobs.errors import JobError
from exportjobs.exports.columns import Column, Kind, unique_names
from exportjobs.exports.frames import Frame
from exportjobs.exports.sources.python.plain import PLAIN, SCALARS, not_unicode, plain
from exportjobs.exports.sources.python.values import to_series

FRAME_ROWS = 16_384
FRAME_BYTES = 8 << 20
FRAME_SECONDS = 0.25  # so that a slow iterator still shows progress and can be canceled

Reader = Callable[[Any], Sequence[Any]]  # a row's values, in the columns' order


def read_rows(
    iterable: Iterable[Any], columns: Sequence[str] | None, limit: int | None = None
) -> tuple[tuple[Column, ...], Iterator[Frame]]:
    """The columns' kinds are those of the first frame; text where that has only nulls."""
    rows = iter(iterable)
    head = list(islice(rows, 1))  # even for a limit of 0, since it may name the columns
    keys = list(columns or _keys(iterable, head))
    names = unique_names([str(key) for key in keys])
    frames = _frames(_blocks(islice(chain(head, rows), limit), keys, declared=bool(columns)), names)
    if first := next(frames, None):
        return first.columns, chain(iter([first]), frames)  # a list's iterator lets go of it once spent
    return tuple(Column(name, Kind.TEXT) for name in names), frames


def _keys(iterable: Any, head: list[Any]) -> Iterable[Any]:
    if head and (labels := _labels(head[0])):
        return labels
    if description := getattr(iterable, "description", None):  # a DB-API cursor
        return [column[0] for column in description]
    if head:
        raise JobError("the dataset's rows do not name their values, so it needs columns=", code="bad_rows")
    return _labels(iterable)  # an empty SQLAlchemy result still has its keys


def _labels(row: Any) -> list[Any]:
    """The names in a mapping, a named tuple, a SQLAlchemy row or a `sqlite3.Row`."""
    if hasattr(row, "_fields"):
        return list(row._fields or ())
    return list(row.keys()) if hasattr(row, "keys") else []


def _blocks(rows: Iterator[Any], keys: list[Any], declared: bool) -> Iterator[list[Any]]:
    """Yield rows' values, end to end. Each row is copied and sized before the next is drawn, which may reuse it."""
    width = len(keys)
    most_rows = max(1, min(FRAME_ROWS, FRAME_BYTES // (16 * width + 1)))
    shape: type | None = None
    read: Reader | None = None
    while True:
        cells: list[Any] = []
        size, deadline = 0, monotonic() + FRAME_SECONDS
        for row in islice(rows, most_rows):
            if type(row) is not shape:
                shape, read = type(row), row_reader(row, keys, declared)
            values = read(row) if read else row
            if len(values) != width:
                raise JobError(f"a row has {len(values)} values for the dataset's {width} columns", code="bad_rows")
            for value in values:
                if type(value) is str:
                    size += len(value)
                elif type(value) not in SCALARS:
                    values = [value if type(value) in PLAIN else plain(value) for value in values]
                    size += sum(map(length_hint, values))
                    break
            cells += values
            if size > FRAME_BYTES or monotonic() > deadline:
                break
        if not cells:
            return
        yield cells


def row_reader(row: Any, keys: list[Any], declared: bool) -> Reader | None:
    """How to read rows of this one's type; None if they are their values already."""
    if isinstance(row, Mapping):
        return _by_key(keys, declared)
    if type(row) in PLAIN and len(keys) == 1:  # as from Django's `values_list(flat=True)`
        return lambda value: (value,)
    if isinstance(row, str | bytes) or not hasattr(row, "__getitem__"):
        raise JobError(f"a row must be a dict or a tuple, not {type(row).__name__}", code="bad_rows")
    labels = _labels(row)
    if labels != keys and set(keys) <= set(labels):
        positions = [labels.index(key) for key in keys]
        return lambda row: [row[position] for position in positions]
    return None if type(row) in (tuple, list) else tuple


def _by_key(keys: list[Any], declared: bool) -> Reader:
    """A missing key is NULL. An unknown one is left out if the columns were declared, and is an error if not."""
    known = set(keys)
    get_all = itemgetter(*keys) if len(keys) > 1 else None

    def read(row: Mapping[Any, Any]) -> Sequence[Any]:
        if get_all and type(row) is dict and (declared or len(row) == len(keys)):
            try:
                values: Sequence[Any] = get_all(row)
                return values
            except KeyError:
                pass
        if not declared and not known.issuperset(row):
            key = next(str(key) for key in row if key not in known)
            message = f"a row has the key {key[:100]!r}, which the first row lacks; the dataset needs columns="
            raise JobError(message, code="bad_rows")
        return tuple(map(row.get, keys))

    return read


def _frames(blocks: Iterator[list[Any]], names: Sequence[str]) -> Iterator[Frame]:
    kinds: dict[str, Kind | None] = dict.fromkeys(names)
    for cells in blocks:
        values, misfits = {}, {}
        for position, name in enumerate(names):
            try:
                kinds[name], values[name], others = to_series(cells[position :: len(names)], kinds[name])
            except UnicodeEncodeError as error:
                raise not_unicode(f"column {name!r}") from error
            if others is not None:
                misfits[name] = others
        cells.clear()
        yield Frame(tuple(Column(name, kinds[name] or Kind.TEXT) for name in names), pl.DataFrame(values), misfits)
