"""A block of COPY's CSV as a frame. Most of PostgreSQL's text is already a frame's text form, and stays as it is."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial

import polars as pl

from exportjobs.exports.model.columns import Kind, SourceColumn
from exportjobs.exports.model.csv_frames import CsvFrame, Lines
from exportjobs.exports.model.frames import OVERSIZE_BYTES, Frame
from exportjobs.exports.model.texts import valid_json


def decode(columns: tuple[SourceColumn, ...], data: bytearray, rows: int, codec: str, for_csv: bool) -> Frame:
    """With `for_csv`, the server has written each value as a CSV file has it. Oversize `data` is emptied."""
    try:
        return _decoded(columns, data, rows, codec, for_csv)
    finally:
        if len(data) > OVERSIZE_BYTES:
            data.clear()  # The thread that fetched it still refers to it.


def _decoded(columns: tuple[SourceColumn, ...], data: bytearray, rows: int, codec: str, for_csv: bool) -> Frame:
    parse = partial(_parsed, columns, for_csv)
    if codec == "utf-8":
        with suppress(pl.exceptions.ComputeError):  # The block holds bytes that are not UTF-8.
            if for_csv and len(data) < OVERSIZE_BYTES and len((lines := Lines(bytes(data), rows, parse)).text):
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


def _parsed(
    columns: tuple[SourceColumn, ...],
    for_csv: bool,
    data: bytes | bytearray,
    rows: int,
    only: Sequence[int] | None = None,
) -> Frame:
    positions = tuple(range(len(columns)) if only is None else only)
    schema, conversions, fits = _plan(columns, positions, for_csv)
    # With no header, polars would take a value's first bytes for a BOM, or for the mark of a compressed file.
    table = pl.read_csv(f"{','.join(schema)}\n".encode() + data, schema=schema, columns=only and list(only))
    if table.height != rows:
        raise RuntimeError(f"{rows} rows from PostgreSQL were read as {table.height}")
    misfits = {}
    for verdict in table.select(fit.all() for fit in fits.values()):
        if not verdict.item():
            key = verdict.name
            misfits[columns[int(key)].name] = table.select(pl.when(~fits[key]).then(key)).to_series()
            table = table.with_columns(pl.when(fits[key]).then(key))
    values = table.with_columns(conversions)
    values.columns = [columns[position].name for position in positions]
    return Frame(tuple(columns[position] for position in positions), values, misfits)


@lru_cache(32)
def _plan(
    columns: tuple[SourceColumn, ...], positions: tuple[int, ...], for_csv: bool
) -> tuple[pl.Schema, list[pl.Expr], dict[str, pl.Expr]]:
    """Return how to parse and convert columns, and for those that can have misfits, the test of a value that fits."""
    schema = pl.Schema({str(at): pl.Int64() if c.kind is Kind.INTEGER else pl.String() for at, c in enumerate(columns)})
    conversions, fits = [], {}
    for position in positions:
        key, kind = str(position), columns[position].kind
        text = pl.col(key)
        match kind:
            case Kind.BOOLEAN if not for_csv:
                conversions.append(text == "t")
            case Kind.BYTES:
                conversions.append(text.str.slice(2).str.decode("hex"))
            case Kind.TIME:
                fits[key] = text != "24:00:00"
            case Kind.DATE:  # This leaves out `infinity`, BC, and years of five digits.
                fits[key] = text.str.len_bytes() == 10
            case Kind.TIMESTAMP | Kind.TIMESTAMPTZ:
                fits[key] = (text.str.slice(4, 1) == "-") & ~text.str.ends_with("BC")
                if not for_csv:
                    iso = text.str.replace(" ", "T", literal=True)
                    conversions.append(iso + ":00" if kind is Kind.TIMESTAMPTZ else iso)
    return schema, conversions, fits
