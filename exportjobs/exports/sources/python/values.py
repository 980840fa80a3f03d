"""Python values into series, with nothing lost."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from types import NoneType
from typing import Any
from uuid import UUID

import msgspec
import polars as pl

from exportjobs.exports.model.columns import Kind
from exportjobs.exports.model.fields import EXACT_FLOAT, UTC_SUFFIX, text_form, trim_fraction
from exportjobs.exports.sources.python.plain_values import Json, json_text

Parts = dict[Kind, pl.Series]  # a column's values by their own kind; each series is null at the others' rows


def to_series(values: list[Any], kind: Kind | None) -> tuple[Kind | None, pl.Series, pl.Series | None]:
    """Return the kind, values and misfits of a column of `plain` values.

    `kind` is what the column has been so far. If it has been all null, its first value decides.
    """
    parts = _split(values)
    if not parts:
        return kind, pl.Series(values, dtype=pl.String), None
    if kind is None:
        kind = min(parts, key=lambda own: parts[own].is_null().arg_min() or 0) if len(parts) > 1 else next(iter(parts))
    if kind is Kind.INTEGER:
        kind = next((wider for wider in (Kind.FLOAT, Kind.DECIMAL) if wider in parts), kind)
    if parts.keys() == {kind}:
        return kind, parts[kind], None
    if kind is Kind.JSON:  # which holds anything
        return kind, _strings([v if v is None or type(v) is Json else json_text(v) for v in values]), None
    texts = {own: _text(series, own) for own, series in parts.items()}
    fitting = texts.pop(kind, pl.Series(dtype=pl.String).clear(len(values)))
    if Kind.INTEGER in texts and kind in (Kind.FLOAT, Kind.DECIMAL):
        digits = texts[Kind.INTEGER]
        exact = digits.cast(pl.Int64, strict=False).is_between(-EXACT_FLOAT, EXACT_FLOAT).fill_null(False)
        fits = exact | (kind is Kind.DECIMAL)
        fitting, texts[Kind.INTEGER] = fitting.fill_null(digits.set(~fits, None)), digits.set(fits, None)
    misfits = pl.select(pl.coalesce(*texts.values())).to_series()
    return kind, fitting, misfits if misfits.count() else None


def _split(values: list[Any]) -> Parts:
    types = set(map(type, values)) - {NoneType}
    parts: Parts = {}
    for own in types:
        alike = values if len(types) == 1 else [value if type(value) is own else None for value in values]
        for kind, series in CONVERTERS[own](alike).items():
            parts[kind] = parts[kind].fill_null(series) if kind in parts else series
    return parts


def _text(series: pl.Series, kind: Kind) -> pl.Series:
    return series if series.dtype == pl.String else pl.select(text_form(pl.lit(series), kind)).to_series()


def _strings(values: list[Any]) -> pl.Series:
    return pl.Series(values, dtype=pl.String)


def _builtin_text(values: list[Any]) -> pl.Series:
    """msgspec spells out dates, UUIDs and decimals several times faster than their own methods do."""
    return _strings(msgspec.to_builtins(values))


def _integers(values: list[Any]) -> Parts:
    try:
        return {Kind.INTEGER: pl.Series(values, dtype=pl.Int64)}
    except (OverflowError, TypeError):  # by way of Decimal, since `str` refuses more than 4,300 digits
        return {Kind.INTEGER: _strings([None if value is None else str(Decimal(value)) for value in values])}


def _decimals(values: list[Any]) -> Parts:
    texts = _builtin_text(values)
    if not texts.str.contains("[EeN]").any():
        return {Kind.DECIMAL: texts}
    # An absurd exponent stays an exponent, as text, instead of becoming a gigabyte of zeros.
    digits = _strings(
        [None if v is None or abs(v.adjusted()) > 1000 else "NaN" if v.is_nan() else f"{v:f}" for v in values]
    )
    parts = {Kind.DECIMAL: digits, Kind.TEXT: texts.set(digits.is_not_null(), None)}
    return {kind: series for kind, series in parts.items() if series.count()}


def _clocks(values: list[Any], naive: Kind) -> Parts:
    """Times and timestamps. A time of day with a zone is text, as is an instant whose UTC year is not 1 to 9999."""
    offsets = {value.utcoffset() for value in values if value is not None}
    if offsets != {None} and (naive is Kind.TIME or not offsets <= {None, timedelta(0)}):
        moved = [value if value is None or value.utcoffset() is None else _in_utc(value) for value in values]
        if any(type(value) is str for value in moved):
            return _split(moved)
        values = moved
    table, text = _builtin_text(values).to_frame(), pl.first()
    bare = trim_fraction(text.str.strip_suffix("Z"), 8 if naive is Kind.TIME else 19)
    if offsets == {None}:
        return {naive: table.select(bare).to_series()}
    if None not in offsets:
        return {Kind.TIMESTAMPTZ: table.select(bare + UTC_SUFFIX).to_series()}
    zoned = text.str.ends_with("Z")
    both = table.select(naive=pl.when(~zoned).then(bare), zoned=pl.when(zoned).then(bare + UTC_SUFFIX))
    return {naive: both["naive"], Kind.TIMESTAMPTZ: both["zoned"]}


def _in_utc(value: datetime | time) -> datetime | str:
    with suppress(OverflowError):
        if isinstance(value, datetime):
            return value.astimezone(UTC)
    return value.isoformat()


CONVERTERS: dict[type, Callable[[list[Any]], Parts]] = {
    str: lambda values: {Kind.TEXT: _strings(values)},
    Json: lambda values: {Kind.JSON: _strings(values)},
    UUID: lambda values: {Kind.TEXT: _builtin_text(values)},
    date: lambda values: {Kind.DATE: _builtin_text(values)},
    bytes: lambda values: {Kind.BYTES: pl.Series(values, dtype=pl.Binary)},
    bool: lambda values: {Kind.BOOLEAN: pl.Series(values, dtype=pl.Boolean)},
    float: lambda values: {Kind.FLOAT: pl.Series(values, dtype=pl.Float64)},
    int: _integers,
    Decimal: _decimals,
    time: lambda values: _clocks(values, Kind.TIME),
    datetime: lambda values: _clocks(values, Kind.TIMESTAMP),
}
