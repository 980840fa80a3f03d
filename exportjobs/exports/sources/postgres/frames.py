"""A block of COPY's CSV as a frame. Most of PostgreSQL's text is already a frame's text form, and stays as it is."""

from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

import polars as pl

from exportjobs.exports.columns import Column, Kind
from exportjobs.exports.frames import Frame
from exportjobs.exports.sources.texts import valid_json


def decode(columns: tuple[Column, ...], data: bytearray, rows: int, codec: str) -> Frame:
    if codec == "utf-8":
        with suppress(pl.exceptions.ComputeError):  # The block holds bytes that are not UTF-8.
            return _parsed(columns, data, rows)
    text = data.decode(codec, "backslashreplace")
    frame = _parsed(columns, text.encode(), rows)
    bad_bytes = (len(text) - len(data.decode(codec, "ignore"))) // 4  # Each has become four characters.
    for column in columns if bad_bytes else ():
        if column.kind is Kind.JSON:  # A byte that is spelled out is no escape that JSON knows.
            texts = frame.values[column.name]
            if (valid := valid_json(texts)).null_count() > texts.null_count():
                misfits = frame.misfits | {column.name: texts.set(valid.is_not_null(), None)}
                frame = Frame(columns, frame.values.with_columns(valid), misfits)
    return replace(frame, bad_bytes=bad_bytes)


def _parsed(columns: tuple[Column, ...], data: bytes | bytearray, rows: int) -> Frame:
    schema, conversions, fits = _plan(columns)
    # With no header, polars would take a value's first bytes for a BOM, or for the mark of a compressed file.
    table = pl.read_csv(f"{','.join(schema)}\n".encode() + data, schema=schema)
    if table.height != rows:
        raise RuntimeError(f"{rows} rows from PostgreSQL were read as {table.height}")
    misfits = {}
    for verdict in table.select(fit.all() for fit in fits.values()):
        if not verdict.item():
            key = verdict.name
            misfits[columns[int(key)].name] = table.select(pl.when(~fits[key]).then(key)).to_series()
            table = table.with_columns(pl.when(fits[key]).then(key))
    values = table.with_columns(conversions)
    values.columns = [column.name for column in columns]
    return Frame(columns, values, misfits)


@lru_cache(32)
def _plan(columns: tuple[Column, ...]) -> tuple[pl.Schema, list[pl.Expr], dict[str, pl.Expr]]:
    """How to parse and convert each column, and for those that can have misfits, the test of a value that fits."""
    schema, conversions, fits = pl.Schema(), [], {}
    for position, column in enumerate(columns):
        key = str(position)
        schema[key], text = pl.Int64() if column.kind is Kind.INTEGER else pl.String(), pl.col(key)
        match column.kind:
            case Kind.BOOLEAN:
                conversions.append(text == "t")
            case Kind.BYTES:
                conversions.append(text.str.slice(2).str.decode("hex"))
            case Kind.TIME:
                fits[key] = text != "24:00:00"
            case Kind.DATE:  # not `infinity`, BC, or a year of five digits
                fits[key] = text.str.len_bytes() == 10
            case Kind.TIMESTAMP | Kind.TIMESTAMPTZ:
                fits[key] = (text.str.slice(4, 1) == "-") & ~text.str.ends_with("BC")
                iso = text.str.replace(" ", "T", literal=True)
                conversions.append(iso + ":00" if column.kind is Kind.TIMESTAMPTZ else iso)
    return schema, conversions, fits
