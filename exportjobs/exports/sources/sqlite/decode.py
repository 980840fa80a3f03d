"""Turning the text that SQLite makes of each column into a frame. `types.py` describes its tokens."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import compress

import polars as pl

from exportjobs.exports.model.columns import Kind, SourceColumn
from exportjobs.exports.model.frames import OVERSIZE_BYTES, Frame
from exportjobs.exports.model.texts import as_text, checked, evaluated, frame_of
from exportjobs.exports.sources.sqlite.types import FEW_UNITS, MISFIT, SCALES, SPELLED, UNIT


def decode(columns: tuple[SourceColumn, ...], packed: Sequence[bytes], separator: str) -> Frame:
    if max(map(len, packed)) > OVERSIZE_BYTES and separator.encode() not in packed[0]:
        # polars copies the values of a table with one row in every operation, so a row of NULLs goes beside it.
        return decode(columns, [data + separator.encode() for data in packed], separator).slice(0, 1)
    text, bad_bytes = as_text(pl.Series(packed, dtype=pl.Binary))
    cells = text.str.split(separator).explode()
    cells = cells.set(cells.str.len_bytes() == 0, None)
    rows = len(cells) // len(columns)
    tokens = pl.DataFrame({str(position): cells.slice(position * rows, rows) for position in range(len(columns))})
    marked = [SPELLED.encode() in data or MISFIT.encode() in data for data in packed]
    values = evaluated(map(_value, (c.kind for c in columns), (c.scale for c in columns), marked), tokens)
    texts = tokens.with_columns(_text(pl.col(key)) for key in compress(tokens.columns, marked))
    return frame_of(columns, values, texts, bad_bytes)


def _text(token: pl.Expr) -> pl.Expr:
    is_marked = token.str.starts_with(SPELLED) | token.str.starts_with(MISFIT)
    return pl.when(is_marked).then(token.str.slice(1)).otherwise(token)


@lru_cache
def _value(kind: Kind, scale: int | None, has_marks: bool) -> pl.Expr:
    """Most blocks have only the plainest tokens."""
    token = pl.first()
    fitting = pl.when(~token.str.starts_with(MISFIT)).then(_text(token)) if has_marks else token
    match kind:
        case Kind.FLOAT:
            return _real(token).fill_null(fitting.cast(pl.Float64, strict=False)) if has_marks else _real(token)
        case Kind.DECIMAL:
            digits = _real(token).cast(pl.String)
            return _scaled(digits.fill_null(fitting) if has_marks else digits, scale or 0)
        case Kind.BYTES:
            return fitting.str.decode("hex")
        case _:
            return checked(fitting, kind)


def _real(token: pl.Expr) -> pl.Expr:
    """Null for a marked token."""
    count = token.cast(pl.Int64, strict=False)
    scale = pl.lit(pl.Series(SCALES, dtype=pl.Float64)).gather(count & 7)
    # polars would multiply by the inverse of a constant, which is not exact, so the divisor is made a column.
    return pl.when(count.abs() < FEW_UNITS).then(count / (count * 0 + UNIT)).otherwise(count // 8 / scale)


def _scaled(digits: pl.Expr, scale: int) -> pl.Expr:
    """With at least the declared number of places, which SQLite does not keep."""
    if not scale:
        return digits.str.strip_suffix(".0")
    width = digits.str.find(".", literal=True) + 1 + scale
    return digits.str.pad_end(width.fill_null(0), "0")
