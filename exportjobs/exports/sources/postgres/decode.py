"""A block of COPY's CSV as a frame. Most of PostgreSQL's text is already a frame's text form, and stays as it is."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

import polars as pl

from exportjobs.exports.model.columns import Kind, SourceColumn
from exportjobs.exports.model.csv_frames import CsvFrame, Lines
from exportjobs.exports.model.fields import native_form
from exportjobs.exports.model.frames import OVERSIZE_BYTES, Frame
from exportjobs.exports.model.texts import valid_json
from exportjobs.exports.sources.postgres.times import EPOCH, FIRST_COUNT, LAST_COUNT, UNPLACED, Form, own_text


def decode(columns: tuple[SourceColumn, ...], data: bytearray, rows: int, codec: str, form: Form) -> Frame:
    """Return the block as a frame. Very large `data` is emptied, to free its memory early."""
    try:
        return _decoded(columns, data, rows, codec, form)
    finally:
        if len(data) > OVERSIZE_BYTES:
            data.clear()  # The thread that fetched it still refers to it.


def _decoded(columns: tuple[SourceColumn, ...], data: bytearray, rows: int, codec: str, form: Form) -> Frame:
    parse = partial(_parsed, columns, form)
    if codec == "utf-8":
        with suppress(pl.exceptions.ComputeError):  # The block holds bytes that are not UTF-8.
            if _is_finished(data, form):
                lines = Lines(bytes(data), rows, parse, partial(_parsed_as_written, columns))
                if len(lines.text):
                    return CsvFrame.of(columns, lines)
            return parse(data, rows)
    text = data.decode(codec, "backslashreplace")
    frame = parse(text.encode(), rows)
    bad_bytes = (len(text) - len(data.decode(codec, "ignore"))) // 4  # Each has become four characters.
    for column in columns if bad_bytes else ():
        if column.kind is Kind.JSON:  # A byte that is spelled out is no escape that JSON knows.
            texts = frame.values[column.name]
            if (valid := valid_json(texts)).null_count() > texts.null_count():
                misfits = frame.misfits | {column.name: texts.set(valid.is_not_null(), None)}
                frame = Frame(columns, frame.values.with_columns(valid), misfits)
    return replace(frame, bad_bytes=bad_bytes)


def _is_finished(data: bytearray, form: Form) -> bool:
    """Whether a block can go to a CSV file as it is."""
    return len(data) < OVERSIZE_BYTES and (form is Form.CSV or (form is Form.ZONED_CSV and ord(UNPLACED) not in data))


def _parsed(
    columns: tuple[SourceColumn, ...],
    form: Form,
    data: bytes | bytearray,
    rows: int,
    only: Sequence[int] | None = None,
) -> Frame:
    positions = tuple(range(len(columns)) if only is None else only)
    schema, counts, fits, conversions = _plan(columns, positions, form)
    # With no header, polars would take a value's first bytes for a BOM, or for the mark of a compressed file.
    table = pl.read_csv(f"{','.join(schema)}\n".encode() + data, schema=schema, columns=only and list(only))
    if table.height != rows:
        raise RuntimeError(f"{rows} rows from PostgreSQL were read as {table.height}")
    table, misfits = table.with_columns(counts) if counts else table, {}
    for verdict in table.select(fit.all() for fit in fits.values()):
        if not verdict.item():
            key, column = verdict.name, columns[int(verdict.name)]
            misfits[column.name] = _as_text(table.select(pl.when(~fits[key]).then(key)).to_series(), column.kind)
            table = table.with_columns(pl.when(fits[key]).then(key))
    values = table.with_columns(conversions)
    values.columns = [columns[position].name for position in positions]
    return Frame(tuple(columns[position] for position in positions), values, misfits)


def _parsed_as_written(columns: tuple[SourceColumn, ...], data: bytes, rows: int) -> Frame:
    """A CSV writer leaves the text of a timestamp with no zone as it is."""
    plain = (SourceColumn(c.name, Kind.TIMESTAMP) if c.kind is Kind.TIMESTAMPTZ else c for c in columns)
    return _parsed(tuple(plain), Form.CSV, data, rows)


def _as_text(misfits: pl.Series, kind: Kind) -> pl.Series:
    if misfits.dtype == pl.String:
        return misfits
    texts = {count: own_text(count, kind) for count in misfits.drop_nulls().unique()}
    return misfits.replace_strict(texts, return_dtype=pl.String)


class _Plan(NamedTuple):
    """How a block's columns are read, in the order of these steps."""

    schema: pl.Schema
    counts: list[pl.Expr]  # These make integers of timestamps that were sent as bytes.
    fits: dict[str, pl.Expr]  # For each column that can have misfits, the test of a value that fits.
    conversions: list[pl.Expr]


@lru_cache(32)
def _plan(columns: tuple[SourceColumn, ...], positions: tuple[int, ...], form: Form) -> _Plan:
    schema = pl.Schema({str(at): pl.Int64() if c.kind is Kind.INTEGER else pl.String() for at, c in enumerate(columns)})
    counts, fits, conversions = [], {}, []
    for position in positions:
        key, kind = str(position), columns[position].kind
        cell = pl.col(key)
        match kind:
            case Kind.BOOLEAN if form in (Form.PLAIN, Form.COUNTS):
                conversions.append(cell == "t")
            case Kind.BYTES:
                conversions.append(cell.str.slice(2).str.decode("hex"))
            case Kind.TIME:
                fits[key] = cell != "24:00:00"
            case Kind.DATE:  # This leaves out `infinity`, BC, and years of five digits.
                fits[key] = cell.str.len_bytes() == 10
            case Kind.TIMESTAMP | Kind.TIMESTAMPTZ if form is Form.COUNTS:
                digits = cell.str.strip_prefix("\\x")
                counts.append(digits.str.to_integer(base=16, dtype=pl.UInt64).reinterpret(signed=True))
                fits[key] = cell.is_between(FIRST_COUNT, LAST_COUNT)
                native = pl.Datetime("us", "UTC" if kind is Kind.TIMESTAMPTZ else None)
                conversions.append((cell + pl.lit(EPOCH).dt.epoch("us")).cast(native))
            case Kind.TIMESTAMPTZ if form is Form.ZONED_CSV:
                fits[key] = cell.str.contains("T", literal=True)
                conversions.append(_instant(cell.str.strip_prefix(UNPLACED)).alias(key))
            case Kind.TIMESTAMP | Kind.TIMESTAMPTZ:
                fits[key] = (cell.str.slice(4, 1) == "-") & ~cell.str.ends_with("BC")
                if form is Form.PLAIN:
                    iso = cell.str.replace(" ", "T", literal=True)
                    conversions.append(iso + ":00" if kind is Kind.TIMESTAMPTZ else iso)
    return _Plan(schema, counts, fits, conversions)


def _instant(text: pl.Expr) -> pl.Expr:
    """The moment that ISO text stands for, whose offset has no seconds."""
    hours_and_minutes = text.str.tail(6).str.replace(":", "", literal=True).cast(pl.Int64)
    size = hours_and_minutes.abs()
    ahead = (size // 100 * 60 + size % 100) * hours_and_minutes.sign() * 60_000_000
    clock = native_form(text.str.head(-6), SourceColumn("clock", Kind.TIMESTAMP))
    return (clock.dt.epoch("us") - ahead).cast(pl.Datetime("us", "UTC"))
