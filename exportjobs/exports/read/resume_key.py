"""`resume_by`: reading in the order of a key, from any row on, and making sure that the key can be trusted."""

import base64
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from datetime import date, datetime, time
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import msgspec

from exportjobs.errors import JobError
from exportjobs.exports.model.columns import (
    ChoiceColumn,
    EnumColumn,
    Kind,
    OpaqueColumn,
    SourceColumn,
    UntypedColumn,
    UuidColumn,
)
from exportjobs.exports.model.request import ExportRequest
from exportjobs.exports.model.rows import Rows
from exportjobs.exports.sources.base import Session
from exportjobs.exports.sql.select import SQLITE, Condition, Dialect, Select, Value

if TYPE_CHECKING:
    import polars as pl

    from exportjobs.exports.model.frames import Frame

SORTED_PREFIX = 255  # MySQL sorts long text by its start alone.
TWIN_ROWS = 10_000  # How far after a restart to look for a key that the database takes to equal the starting one.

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
_EXACT_IN_SQLITE = (Kind.INTEGER, Kind.TEXT, Kind.BYTES)  # It stores the others in any of several spellings.


class Start(msgspec.Struct, frozen=True):
    """Where a read goes on. It is the first key that was not written, so that no row with an equal key is passed."""

    kind: Kind
    key: str
    previous: str  # The last key that was written.

    @classmethod
    def between(cls, written: "Frame", unwritten: "Frame") -> "Start":
        """Each frame holds only keys."""
        return cls(unwritten.columns[0].kind, _text(unwritten, 0), _text(written, -1))


class ResumedRequest(ExportRequest, frozen=True, kw_only=True):
    """The rest of a request. No caller can send one."""

    start: Start


class CannotResume(Exception):
    """The rows that the source has now would not follow on from those that were written."""


def check_key(key: SourceColumn, dialect: Dialect) -> None:
    kinds = _EXACT_IN_SQLITE if dialect is SQLITE else _PARSERS
    if key.kind not in kinds or isinstance(key, ChoiceColumn | EnumColumn | OpaqueColumn):
        raise _bad_key(key, "has a type that cannot mark an exact place; use an integer, a UUID or text")


def is_integer(key: SourceColumn) -> bool:
    """Whether the database itself knows that the key is an integer."""
    return key.kind is Kind.INTEGER and not isinstance(key, UntypedColumn)


def key_condition(key: SourceColumn, operator: str, value: Any, dialect: Dialect) -> Condition:
    # SQLite's filters pass over cells of another type. As text, the column is compared just as it is sorted.
    column = SourceColumn(key.name, Kind.TEXT) if dialect is SQLITE else key
    return Condition(column, operator, Value(value, type(value)))


def key_value(keys: "Frame") -> Any:
    """Return the first key as the database holds it, or None if it is NULL or cannot be read back exactly."""
    parse = _PARSERS.get(keys.columns[0].kind)
    return parse(_text(keys, 0)) if parse and keys.values.item(0, 0) is not None and not keys.bad_bytes else None


@contextmanager
def read_by_key(
    session: Session,
    fetch: Callable[[Select], AbstractContextManager[Rows]],
    select: Select,
    dialect: Dialect,
    start: Start | None,
) -> Iterator[Rows]:
    """Run a statement that is ordered by its key, and give each frame its `keys`."""
    [(key, _)] = select.order
    is_hidden = key not in select.columns
    keyed = replace(select, columns=(*select.columns, key)) if is_hidden else select
    is_trusted = not start and is_integer(key) and session.is_primary_key(select.relation, key)
    if start:
        from_start = key_condition(key, "gte", _PARSERS[start.kind](start.key), dialect)
        keyed = replace(keyed, where=(*select.where, from_start))

    def frames() -> Iterator["Frame"]:
        count = 0
        with_keys = (_with_keys(frame, key, is_hidden) for frame in rows.frames if frame.height)
        for frame in with_keys if is_trusted else _checked(with_keys, key, dialect, start):
            count += frame.height
            yield frame
        if start and count != select.limit:  # PostgreSQL sorts NULL last, where a comparison does not reach it.
            reading.close()
            is_null = Condition(key, "null", Value(True, bool))
            with fetch(replace(select, columns=(key,), where=(*select.where, is_null), order=(), limit=1)) as nulls:
                if sum(frame.height for frame in nulls.frames):
                    raise _bad_key(key, "holds a NULL")

    with ExitStack() as reading:
        rows = reading.enter_context(fetch(keyed))
        yield Rows(select.columns, frames(), rows.estimate)


def _with_keys(frame: "Frame", key: SourceColumn, is_hidden: bool) -> "Frame":
    position = [column.name for column in frame.columns].index(key.name)  # A hidden key is the last column.
    return (frame.only(range(position)) if is_hidden else frame).with_keys(frame.only([position]))


def _checked(frames: Iterator["Frame"], key: SourceColumn, dialect: Dialect, start: Start | None) -> Iterator["Frame"]:
    # A key that is no integer or UUID may not read back as it is stored, so its row must be found again.
    is_exact = isinstance(key, UuidColumn) or is_integer(key)
    must_begin_with = start.key if start and not is_exact else None
    last, count = None, 0
    for frame in frames:
        keys = frame.keys
        assert keys
        values = keys.values.to_series()
        check_key(keys.columns[0], dialect)
        if values.has_nulls():
            raise _bad_key(key, "holds a value of another type" if keys.misfits else "holds a NULL")
        if keys.columns[0].kind is Kind.TEXT:
            values = values.str.head(SORTED_PREFIX)
        first = _text(keys, 0)
        if (
            (values.head(-1) == values.tail(-1)).any()
            or (last is not None and first[:SORTED_PREFIX] == last[:SORTED_PREFIX])
            or (start and count < TWIN_ROWS and (_texts(keys) == start.previous).any())
        ):
            raise _bad_key(key, "is not unique")
        if must_begin_with not in (None, first):
            raise CannotResume
        must_begin_with, last, count = None, _text(keys, -1), count + len(values)
        yield frame
    if must_begin_with is not None:
        raise CannotResume


def _texts(keys: "Frame") -> "pl.Series":
    from exportjobs.exports.model.fields import unpack  # This loads polars.

    table, [field] = unpack(keys)
    return table.select(field.text("UTC")).to_series()


def _text(keys: "Frame", row: int) -> str:
    value = keys.values.item(row, 0)
    return str(value if type(value) is int else _texts(keys.slice(row, 1)).item())


def _bad_key(key: SourceColumn, fault: str) -> JobError:
    return JobError(f"the dataset's resume_by column {key.name!r} {fault}", code="bad_resume_key")
