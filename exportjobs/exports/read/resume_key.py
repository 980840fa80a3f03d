"""`resume_by`: reading in the order of a key, from any row on, and making sure that the key can be trusted."""

import base64
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from datetime import date, datetime, time
from decimal import Decimal
from functools import reduce
from operator import and_
from typing import TYPE_CHECKING, Any

import msgspec

from exportjobs.errors import ConfigError, JobError
from exportjobs.exports.model.columns import (
    ChoiceColumn,
    EnumColumn,
    Kind,
    OpaqueColumn,
    SourceColumn,
    UntypedColumn,
    UuidColumn,
)
from exportjobs.exports.model.rows import Rows
from exportjobs.exports.sources.base import Session
from exportjobs.exports.sql.select import AnyOf, Condition, Dialect, Select, Value

if TYPE_CHECKING:
    import polars as pl

    from exportjobs.exports.model.frames import Frame

SORTED_PREFIX = 255  # MySQL sorts long text by its start alone, so keys must differ within this many characters.
# After a restart, this many rows are searched for the last key that was written. If it comes again, the database takes
# it to equal the starting key, so the key is not unique.
DUPLICATE_KEY_CHECK_ROWS = 10_000

# These are the kinds that a key may have, each with the function that reads its text from a checkpoint.
_PARSERS: dict[Kind, Callable[[str], Any]] = {
    Kind.INTEGER: int,
    Kind.TEXT: str,
    Kind.BYTES: base64.b64decode,
    Kind.DECIMAL: Decimal,
    Kind.DATE: date.fromisoformat,
    Kind.TIME: time.fromisoformat,
    Kind.TIMESTAMP: datetime.fromisoformat,
    Kind.TIMESTAMPTZ: datetime.fromisoformat,
}
# A database with no typed columns stores values of the other kinds in any of several spellings.
_EXACT_WITHOUT_TYPES = (Kind.INTEGER, Kind.TEXT, Kind.BYTES)


class Start(msgspec.Struct, frozen=True):
    """Where a resumed read begins: at the first key that was not written, so that no row with an equal key is lost.

    Each field is a dict by the names of the key's columns.
    """

    kinds: dict[str, Kind]
    key: dict[str, str]
    previous: dict[str, str]  # The last key that was written.

    @classmethod
    def between(cls, written: "Frame", unwritten: "Frame") -> "Start":
        """Return the start between two frames of keys: those of the last rows written, and those of the next rows."""
        kinds = {column.name: column.kind for column in unwritten.columns}
        return cls(kinds, _key_at(unwritten, 0), _key_at(written, -1))

    def tests(self, keys: Sequence[SourceColumn], dialect: Dialect) -> tuple[Condition | AnyOf, ...]:
        """Return the conditions for the rows from this key on.

        For a key `(a, b)` they are `a >= x and (a > x or a >= x and b >= y)`. The first lets the database use its
        index.
        """

        def test(key: SourceColumn, operator: str) -> Condition:
            return key_condition(key, operator, _PARSERS[self.kinds[key.name]](self.key[key.name]), dialect)

        if len(keys) == 1:
            return (test(keys[0], "gte"),)
        options = tuple(
            (*(test(key, "gte") for key in keys[:at]), test(last, "gte" if last is keys[-1] else "gt"))
            for at, last in enumerate(keys)
        )
        return test(keys[0], "gte"), AnyOf(keys[0], options)


class CannotResume(Exception):
    """The rows that the source has now would not follow on from those that were written."""


def key_names(dataset: str, resume_by: object) -> tuple[str, ...]:
    """Return the columns of a `resume_by` option, or raise `ConfigError`."""
    names = [resume_by] if isinstance(resume_by, str) else resume_by
    if not (
        isinstance(names, list | tuple)
        and names
        and all(isinstance(name, str) and name.strip() and not re.search(r"(?i)\sdesc\s*$", name) for name in names)
        and len(set(names)) == len(names)
    ):
        raise ConfigError(f"{dataset}: resume_by must be the name of one column, or a list of different ones")
    return tuple(names)


def check_key(key: SourceColumn, dialect: Dialect) -> None:
    """Raise `JobError` unless a value of this column can be saved as text and found again exactly."""
    kinds = _PARSERS if dialect.has_typed_columns else _EXACT_WITHOUT_TYPES
    if key.kind not in kinds or isinstance(key, ChoiceColumn | EnumColumn | OpaqueColumn):
        raise _bad_key([key], "has a type that cannot mark an exact place; use an integer, a UUID or text")


def check_order(session: Session, select: Select) -> None:
    """Raise `JobError` if the database sorts a key in another order than it compares it."""
    for key, _ in select.order:
        if not session.sorts_as_it_compares(select, key):
            raise _bad_key([key], "is a char with a nopad collation, which the database misorders; make it a varchar")


def is_integer(key: SourceColumn) -> bool:
    """Whether the database itself knows that the key is an integer."""
    return key.kind is Kind.INTEGER and not isinstance(key, UntypedColumn)


def key_condition(key: SourceColumn, operator: str, value: Any, dialect: Dialect) -> Condition:
    # With no typed columns, a filter skips the cells of other types. A column that is called text is compared with no
    # conversion, and so in the order in which it is sorted.
    column = key if dialect.has_typed_columns else SourceColumn(key.name, Kind.TEXT)
    return Condition(column, operator, Value(value, type(value)))


def key_value(keys: "Frame") -> Any:
    """Return the first key as the database holds it, or None if it is NULL or cannot be read back exactly."""
    parse = _PARSERS.get(keys.columns[0].kind)
    return (
        parse(_key_at(keys, 0)[keys.columns[0].name])
        if parse and keys.values.item(0, 0) is not None and not keys.bad_bytes
        else None
    )


@contextmanager
def read_by_key(
    session: Session,
    fetch: Callable[[Select], AbstractContextManager[Rows]],
    select: Select,
    dialect: Dialect,
    start: Start | None,
) -> Iterator[Rows]:
    """Run a statement that is ordered by its key, and give each frame its `keys`."""
    keys = [key for key, _ in select.order]
    hidden = tuple(key for key in keys if key not in select.columns)
    keyed = replace(select, columns=(*select.columns, *hidden))
    needs_no_checks = not start and _is_integer_primary_key(session, select, keys, dialect)
    if start:
        if start.key.keys() != {key.name for key in keys}:
            raise CannotResume
        keyed = replace(keyed, where=(*select.where, *start.tests(keys, dialect)))

    def frames() -> Iterator["Frame"]:
        count = 0
        with_keys = (_with_keys(frame, keys, len(hidden)) for frame in rows.frames if frame.height)
        for frame in with_keys if needs_no_checks else _checked(with_keys, keys, dialect, start):
            count += frame.height
            yield frame
        # The conditions of a resumed read leave out NULL keys, which PostgreSQL sorts last. So they are looked for.
        if start and count != select.limit:
            reading.close()
            for key in keys:
                where = (*select.where, Condition(key, "null", Value(True, bool)))
                with fetch(replace(select, columns=(key,), where=where, order=(), limit=1)) as nulls:
                    if sum(frame.height for frame in nulls.frames):
                        raise _bad_key([key], "holds a NULL")

    with ExitStack() as reading:
        rows = reading.enter_context(fetch(keyed))
        yield Rows(select.columns, frames(), rows.estimate)


def _is_integer_primary_key(session: Session, select: Select, keys: Sequence[SourceColumn], dialect: Dialect) -> bool:
    """Whether the database guarantees that the key is unique integers. SQLite lets other values into a primary key."""
    if not dialect.has_typed_columns or not all(map(is_integer, keys)):
        return False
    return set(session.primary_key(select.relation)) == {key.name for key in keys}


def _with_keys(frame: "Frame", keys: Sequence[SourceColumn], hidden: int) -> "Frame":
    """Attach the key's columns to a frame as its `keys`, and drop the last `hidden` columns, which are not exported."""
    names = {key.name for key in keys}
    positions = [position for position, column in enumerate(frame.columns) if column.name in names]
    return (frame.only(range(len(frame.columns) - hidden)) if hidden else frame).with_keys(frame.only(positions))


def _checked(
    frames: Iterator["Frame"], key: Sequence[SourceColumn], dialect: Dialect, start: Start | None
) -> Iterator["Frame"]:
    """Pass the frames on, and fail the job at a key that is NULL or repeats.

    Raise `CannotResume` if a resumed read must begin with the saved key, and does not.
    """
    # A key that is no integer or UUID may not read back as it is stored, so its row must be found again.
    is_exact = all(isinstance(column, UuidColumn) or is_integer(column) for column in key)
    must_begin_with = start.key if start and not is_exact else None
    last, count = None, 0
    for frame in frames:
        keys = frame.keys
        assert keys
        for column in keys.columns:
            check_key(column, dialect)
            if keys.values[column.name].has_nulls():
                fault = "holds a value of another type" if column.name in keys.misfits else "holds a NULL"
                raise _bad_key([column], fault)
        first = _key_at(keys, 0)
        if (
            _has_equal_neighbours(keys)
            or (last is not None and all(first[name][:SORTED_PREFIX] == last[name][:SORTED_PREFIX] for name in first))
            or (start and count < DUPLICATE_KEY_CHECK_ROWS and _contains_key(keys, start.previous))
        ):
            raise _bad_key(key, "is not unique")
        if must_begin_with not in (None, first):
            raise CannotResume
        must_begin_with, last, count = None, _key_at(keys, -1), count + keys.height
        yield frame
    if must_begin_with is not None:
        raise CannotResume


def _has_equal_neighbours(keys: "Frame") -> bool:
    pairs = zip(keys.columns, keys.values.get_columns(), strict=True)
    parts = [values.str.head(SORTED_PREFIX) if column.kind is Kind.TEXT else values for column, values in pairs]
    return bool(reduce(and_, (values.head(-1) == values.tail(-1) for values in parts)).any())


def _contains_key(keys: "Frame", key: dict[str, str]) -> bool:
    return bool(reduce(and_, (texts == key[name] for name, texts in _texts(keys).items())).any())


def _texts(keys: "Frame") -> dict[str, "pl.Series"]:
    from exportjobs.exports.model.fields import unpack  # This loads polars.

    table, fields = unpack(keys)
    return {field.column.name: table.select(field.text("UTC")).to_series() for field in fields}


def _key_at(keys: "Frame", row: int) -> dict[str, str]:
    """Return the key in one row as text, by column name."""
    values = {column.name: keys.values.item(row, at) for at, column in enumerate(keys.columns)}
    if any(type(value) is not int for value in values.values()):
        values = {name: texts.item() for name, texts in _texts(keys.slice(row, 1)).items()}
    return {name: str(value) for name, value in values.items()}


def _bad_key(key: Sequence[SourceColumn], fault: str) -> JobError:
    names = ", ".join(repr(column.name) for column in key)
    subject = f"column {names}" if len(key) == 1 else f"key ({names})"
    return JobError(f"the dataset's resume_by {subject} {fault}", code="bad_resume_key")
