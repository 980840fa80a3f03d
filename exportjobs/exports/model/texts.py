"""Checking that text is a value of a column's kind, for declared types and for databases that do not check."""

from collections.abc import Iterable

import msgspec
import polars as pl

from exportjobs.exports.model.columns import Kind, SourceColumn
from exportjobs.exports.model.fields import trim_fraction
from exportjobs.exports.model.frames import Frame

# The whole calendar, since matching this takes half as long as parsing a date.
_YEAR = r"([1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
_FOURTH = r"(0[48]|[2468][048]|[13579][26])"
_MONTH_DAY = r"((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
DAY = f"({_YEAR}-{_MONTH_DAY}|([0-9][0-9]{_FOURTH}|{_FOURTH}00)-02-29)"
CLOCK = r"([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](\.[0-9]{1,6})?"

_parse_json = msgspec.json.Decoder(msgspec.Raw).decode


def as_text(cells: pl.Series) -> tuple[pl.Series, int]:
    """Bytes as text, and how many were no part of UTF-8. Each of those is spelled out, as `\\xe9`."""
    try:
        return cells.cast(pl.String), 0
    except pl.exceptions.ComputeError:
        texts = pl.Series(cells.name, [None if c is None else c.decode(errors="backslashreplace") for c in cells])
        return texts, int((texts.str.len_bytes() - cells.bin.size()).sum()) // 3  # one byte has become four


def checked(text: pl.Expr, kind: Kind) -> pl.Expr:
    """The value that some text stands for, in a form that a frame takes; null if the kind cannot hold it."""
    match kind:
        case Kind.BOOLEAN:
            return pl.when((text == "0") | (text == "1")).then(text == "1")
        case Kind.DATE:
            return pl.when(text.str.contains(f"^{DAY}$")).then(text)
        case Kind.TIME:
            return pl.when(text.str.contains(f"^{CLOCK}$")).then(trim_fraction(text, 8))
        case Kind.TIMESTAMP:
            fits = text.str.contains(f"^{DAY}[ T]{CLOCK}$")
            return pl.when(fits).then(trim_fraction(text, 19).str.replace(" ", "T", literal=True))
        case Kind.TIMESTAMPTZ:
            return checked(text, Kind.TIMESTAMP) + "+00:00"
        case _:
            return text


def evaluated(expressions: Iterable[pl.Expr], table: pl.DataFrame) -> pl.DataFrame:
    """Apply to each column its own expression of `pl.first()`. Those that share one go together, end to end."""
    groups: dict[int, tuple[pl.Expr, list[pl.Series]]] = {}
    for expression, series in zip(expressions, table, strict=True):
        groups.setdefault(id(expression), (expression, []))[1].append(series)
    results: dict[str, pl.Series] = {}
    rows = table.height
    for expression, group in groups.values():
        stacked = pl.concat(group, rechunk=True).to_frame().lazy().select(expression).collect(engine="in-memory")
        results |= {series.name: stacked.to_series().slice(index * rows, rows) for index, series in enumerate(group)}
    return pl.DataFrame({name: results[name] for name in table.columns})


def frame_of(columns: tuple[SourceColumn, ...], values: pl.DataFrame, texts: pl.DataFrame, bad_bytes: int) -> Frame:
    """Make a frame. A cell that has a text but no value goes into `misfits`, which `Frame` explains."""
    for position, column in enumerate(columns):
        if column.kind is Kind.JSON:
            values = values.with_columns(valid_json(values.to_series(position)))
    nulls = zip(columns, values.columns, values.null_count().row(0), texts.null_count().row(0), strict=True)
    misfits = {
        column.name: texts[key].set(values[key].is_not_null(), None)
        for column, key, no_value, no_text in nulls
        if no_value > no_text
    }
    values = values.clone()
    values.columns = [column.name for column in columns]
    return Frame(columns, values, misfits, bad_bytes)


def valid_json(texts: pl.Series) -> pl.Series:
    return texts.set(pl.Series([text is not None and not _is_json(text) for text in texts.to_list()]), None)


def _is_json(text: str) -> bool:
    try:
        _parse_json(text)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True
