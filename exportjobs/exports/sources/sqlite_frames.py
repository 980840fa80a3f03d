"""Columns of SQLite's tokens as a frame."""

from collections.abc import Sequence
from functools import lru_cache

import polars as pl

from exportjobs.exports.columns import Column, Kind
from exportjobs.exports.frames import Frame
from exportjobs.exports.sources.sqlite_types import GRAIN, MISFIT, SPELLED, UNIT
from exportjobs.exports.sources.texts import as_text, checked, frame_of

REALS = (Kind.FLOAT, Kind.DECIMAL)


def decode(columns: tuple[Column, ...], packed: Sequence[bytes], separator: str) -> Frame:
    joined = as_text(pl.Series(packed, dtype=pl.Binary)).str.split(separator)
    tokens = pl.DataFrame({str(position): cells for position, cells in enumerate(joined)})
    tokens = tokens.select(pl.when(pl.all().str.len_bytes() > 0).then(pl.all()))
    readers = [
        _reader(key, column, SPELLED.encode() in data or MISFIT.encode() in data, column.kind in REALS and b" " in data)
        for key, column, data in zip(tokens.columns, columns, packed, strict=True)
    ]
    values, texts = zip(*readers, strict=True)
    return frame_of(columns, tokens.lazy().select(values).collect(engine="in-memory"), tokens.select(texts))


@lru_cache(4096)
def _reader(key: str, column: Column, has_marks: bool, has_grains: bool) -> tuple[pl.Expr, pl.Expr]:
    """The expressions for a column's values and for their text. Most blocks have only the plainest tokens."""
    token = text = fitting = pl.col(key)
    is_spelled, is_misfit = token.str.starts_with(SPELLED), token.str.starts_with(MISFIT)
    if has_marks:
        text = pl.when(is_spelled | is_misfit).then(token.str.slice(1)).otherwise(token)
        fitting = pl.when(~is_misfit).then(text)
    match column.kind:
        case Kind.FLOAT:
            value = _real(token, has_grains)
            value = value.fill_null(fitting.cast(pl.Float64, strict=False)) if has_marks else value
        case Kind.DECIMAL:
            value = _real(token, has_grains).cast(pl.String)
            value = _scaled(value.fill_null(fitting) if has_marks else value, column.scale or 0)
        case Kind.BYTES:
            value = fitting.str.decode("hex")
        case kind:
            value = checked(fitting, kind)
    return value.alias(key), text.alias(key)


def _real(token: pl.Expr, has_grains: bool) -> pl.Expr:
    """Null for a marked token."""
    units = token.cast(pl.Int64, strict=False)
    # polars would multiply by the inverse of a constant, which is not exact, so the divisor is made a column.
    value = units / (units * 0 + UNIT)
    if has_grains:
        parts = token.str.split_exact(" ", 1).struct
        whole, grains = (parts[index].cast(pl.Int64, strict=False).cast(pl.Float64) for index in (0, 1))
        return value.fill_null(whole + grains / float(GRAIN))
    return value


def _scaled(digits: pl.Expr, scale: int) -> pl.Expr:
    """With at least the declared number of places, which SQLite does not keep."""
    if not scale:
        return digits.str.strip_suffix(".0")
    width = digits.str.find(".", literal=True) + 1 + scale
    return digits.str.pad_end(width.fill_null(0), "0")
