"""Whatever Python code gives as its rows, as frames that are drawn on the calling thread."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, repeat, takewhile
from operator import length_hint
from typing import Any

from exportjobs.errors import JobError
from exportjobs.exports.model.columns import Kind, SourceColumn, unique_names
from exportjobs.exports.model.frames import Frame
from exportjobs.exports.sources.python.blocks import Choice, frames_of_rows
from exportjobs.exports.sources.python.shapes import Shapes, labels_of

FETCH_ROWS = 256  # A cursor gives these at once, before their size is known.


def read_rows(
    given: Any, columns: Sequence[str] | None, limit: int | None = None, choice: Choice | None = None
) -> tuple[tuple[SourceColumn, ...], Iterator[Frame]]:
    """Read an iterable of rows, a DB-API cursor, an Arrow stream, or an iterable of Arrow tables.

    The columns' kinds are those of the first frame; text where that has only nulls.
    """
    is_stream = _has_stream(given) and not _is_pandas_series(given)
    items = iter([given]) if is_stream else _iterator(given)
    head = list(islice(items, 1))  # The first row may name the columns, so it is drawn even for a limit of 0.
    items = chain(iter(head), items)  # A list's iterator lets go of the list once it is spent.
    _refuse_orm_objects(head)
    names: list[str] = []
    if is_stream or (head and _has_stream(head[0]) and not hasattr(type(head[0]), "dtype")):
        from exportjobs.exports.sources.python.tables import frames_of_tables  # which loads nanoarrow

        frames = frames_of_tables(items, columns, limit, choice)
    else:
        described = [column[0] for column in getattr(given, "description", None) or ()]  # by a DB-API cursor
        shapes = Shapes(list(columns or _keys(given, head, described)), bool(columns), described)
        names = unique_names([str(key) for key in shapes.keys])
        names = [names[position] for position in choice.positions] if choice else names
        frames = frames_of_rows(items, shapes, names, limit, choice)
    if first := next(frames, None):
        return first.columns, chain(iter([first] if first.values.height else []), frames)
    return tuple(SourceColumn(name, Kind.TEXT) for name in names), frames


def count_of(given: Any) -> int | None:
    """The number of rows, if that is known without reading them. The length of a DuckDB relation runs its query."""
    if not _has_stream(given) or _is_pandas_series(given):
        return length_hint(given)
    counts = (getattr(given, name) for name in ("num_rows", "height") if hasattr(type(given), name))
    return len(given) if hasattr(type(given), "itertuples") else next(counts, None)


def _refuse_orm_objects(head: list[Any]) -> None:
    """A row of SQLAlchemy's `select(Order)` holds an object, whose text is not its columns."""
    for row in head:
        cells = row if type(row).__module__.startswith("sqlalchemy.") else [row]
        if any(hasattr(type(cell), "__mapper__") for cell in cells):
            raise JobError("a row holds a SQLAlchemy object; select its columns, or use SelectDataset", code="bad_rows")


def _has_stream(value: Any) -> bool:
    return hasattr(type(value), "__arrow_c_stream__")


def _is_pandas_series(value: Any) -> bool:
    """Whether this is a pandas Series. It is read as plain values, since its Arrow stream would need pyarrow."""
    return hasattr(type(value), "iloc") and value.ndim == 1


def _iterator(given: Any) -> Iterator[Any]:
    try:
        rows: Iterator[Any] = iter(given)
    except TypeError:
        if isinstance(given, Iterable):  # The error is from its own code.
            raise
        if not hasattr(given, "fetchmany"):
            message = f"the rows must be an iterable, a cursor or an Arrow stream, not {type(given).__name__}"
            raise JobError(message, code="bad_rows") from None
        rows = chain.from_iterable(takewhile(bool, map(given.fetchmany, repeat(FETCH_ROWS))))
    return rows


def _keys(given: Any, head: list[Any], described: list[Any]) -> list[Any]:
    if labels := (head and labels_of(head[0])) or described:
        return labels
    if head:
        raise JobError("the dataset's rows do not name their values, so it needs columns=", code="bad_rows")
    return labels_of(given)  # An empty SQLAlchemy result still has its keys.
