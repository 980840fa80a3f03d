"""Checking the text of SQLite and MySQL, which both let a column hold what its type should not."""

import msgspec
import polars as pl

from exportjobs.exports.columns import Column, Kind
from exportjobs.exports.frames import Frame

DAY = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
CLOCK = r"([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](\.[0-9]{1,6})?"

_parse_json = msgspec.json.Decoder(msgspec.Raw).decode


def as_text(cells: pl.Series) -> pl.Series:
    """Bytes as text. A byte that is no part of UTF-8 is spelled out, as `\\xe9`."""
    try:
        return cells.cast(pl.String)
    except pl.exceptions.ComputeError:
        texts = [None if cell is None else cell.decode(errors="backslashreplace") for cell in cells]
        return pl.Series(cells.name, texts, pl.String)


def checked(text: pl.Expr, kind: Kind) -> pl.Expr:
    """The value that some text stands for, in a form that a frame takes; null if the kind cannot hold it."""
    match kind:
        case Kind.BOOLEAN:
            return pl.when((text == "0") | (text == "1")).then(text == "1")
        case Kind.DATE:
            return pl.when(text.str.contains(f"^{DAY}$"), _is_day(text)).then(text)
        case Kind.TIME:
            return pl.when(text.str.contains(f"^{CLOCK}$")).then(_trimmed(text, 8))
        case Kind.TIMESTAMP:
            fits = text.str.contains(f"^{DAY}[ T]{CLOCK}$") & _is_day(text.str.head(10))
            return pl.when(fits).then(_trimmed(text, 19).str.replace(" ", "T", literal=True))
        case Kind.TIMESTAMPTZ:
            return checked(text, Kind.TIMESTAMP) + "+00:00"
        case _:
            return text


def frame_of(columns: tuple[Column, ...], values: pl.DataFrame, texts: pl.DataFrame) -> Frame:
    """Make a frame in which a cell that has a text but no value is a misfit."""
    for position, column in enumerate(columns):
        if column.kind is Kind.JSON:
            values = values.with_columns(_valid_json(values.to_series(position)))
    nulls = zip(columns, values.columns, values.null_count().row(0), texts.null_count().row(0), strict=True)
    misfits = {
        column.name: texts[key].set(values[key].is_not_null(), None)
        for column, key, no_value, no_text in nulls
        if no_value > no_text
    }
    values = values.clone()
    values.columns = [column.name for column in columns]
    return Frame(columns, values, misfits)


def _is_day(text: pl.Expr) -> pl.Expr:
    return text.str.to_date("%Y-%m-%d", strict=False, cache=False) >= pl.date(1, 1, 1)


def _trimmed(text: pl.Expr, whole: int) -> pl.Expr:
    """Without the zeros at the end of a fraction, which starts after `whole` characters."""
    return (
        pl.when(text.str.len_bytes() > whole).then(text.str.strip_chars_end("0").str.strip_suffix(".")).otherwise(text)
    )


def _valid_json(texts: pl.Series) -> pl.Series:
    return texts.set(pl.Series([text is not None and not _is_json(text) for text in texts.to_list()]), None)


def _is_json(text: str) -> bool:
    try:
        _parse_json(text)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True
