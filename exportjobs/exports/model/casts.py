"""Giving columns the types that a dataset declares. A value that does not fit its type fails the job."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache

import polars as pl

from exportjobs.errors import JobError
from exportjobs.exports.model.columns import Kind, SourceColumn
from exportjobs.exports.model.fields import Field, needed_places, unpack
from exportjobs.exports.model.frames import Frame
from exportjobs.exports.model.texts import CLOCK, DAY, checked, valid_json

FLOAT_NOISE = 1e-12  # Sums of floats drift by about this share of their size, yet 0.1 + 0.2 must fit as 0.3.
BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


def cast_frames(
    frames: Iterator[Frame], types: Mapping[str, SourceColumn], timezone: str, first_row: int = 1
) -> Iterator[Frame]:
    """`types` holds the declared columns by name. Zoned timestamps that become something else do so in `timezone`."""
    for frame in frames:
        table, fields = unpack(frame)
        values = {series.name: series for series in frame.values}
        for field in fields:
            if declared := types.get(name := field.column.name):
                values[name] = _cast(table, field, declared, timezone, first_row)
        columns = tuple(types.get(column.name, column) for column in frame.columns)
        misfits = {name: texts for name, texts in frame.misfits.items() if name not in types}
        first_row += table.height
        yield replace(frame, columns=columns, values=pl.DataFrame(values), misfits=misfits)


def _cast(table: pl.DataFrame, field: Field, declared: SourceColumn, timezone: str, first_row: int) -> pl.Series:
    values = table.select(_as_type(field, declared, timezone)).to_series()
    if declared.kind is Kind.JSON and (field.column.kind is not Kind.JSON or field.has_misfits):
        values = valid_json(values)
    is_given = field.value.is_not_null()
    if field.has_misfits:
        is_given |= field.misfit.is_not_null()
    if (lost := (table.select(is_given).to_series() & values.is_null()).arg_true()).len():
        text = table.slice(lost[0], 1).select(field.text(timezone).str.head(50)).item()
        size = f"({declared.precision},{declared.scale})" if declared.precision else ""
        place = f"row {first_row + lost[0]:,}, column {declared.name[:100]!r}"
        raise JobError(f"{place} holds {text!r}, which does not fit its type, {declared.kind}{size}", code="wrong_type")
    return values


@lru_cache(4096)
def _as_type(field: Field, declared: SourceColumn, timezone: str) -> pl.Expr:
    """The value in one of the forms that a frame takes, or null if the declared type cannot hold it."""
    own, text = field.column.kind, field.text(timezone)
    if own is declared.kind and own not in (Kind.INTEGER, Kind.DECIMAL) and not field.has_misfits:
        return field.value
    match declared.kind:
        case Kind.INTEGER if own is Kind.BOOLEAN:
            return _boolean(text).cast(pl.Int64)
        case Kind.INTEGER:
            return _decimal(field, pl.Decimal(19, 0)).cast(pl.Int64, strict=False)
        case Kind.DECIMAL:
            return _decimal(field, pl.Decimal(declared.precision, declared.scale or 0)).cast(pl.String)
        case Kind.FLOAT:
            return text.cast(pl.Float64, strict=False)
        case Kind.BOOLEAN:
            return _boolean(text)
        case Kind.DATE:
            return checked(_local(text, own).str.replace(r"[ T]00:00:00(\.0+)?$", ""), Kind.DATE)
        case Kind.TIME:
            return checked(text, Kind.TIME)
        case Kind.TIMESTAMP:
            return checked(_local(text, own).str.replace(f"^{DAY}$", "${0}T00:00:00"), Kind.TIMESTAMP)
        case Kind.TIMESTAMPTZ:
            in_utc = field.text("UTC")
            zoned = pl.when(in_utc.str.contains(f"^{DAY}[ T]{CLOCK}(Z|[+-][0-9:]+)$")).then(in_utc)
            spelled = zoned.str.replace(" ", "T", literal=True)
            return spelled.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f%#z", time_unit="us", time_zone="UTC", strict=False)
        case Kind.BYTES if own is Kind.BYTES:
            return field.native().fill_null(field.misfit.cast(pl.Binary))
        case Kind.BYTES:
            return pl.when(pl.lit(own is Kind.TEXT)).then(text.cast(pl.Binary))
        case _:
            return text


def _boolean(text: pl.Expr) -> pl.Expr:
    return text.str.to_lowercase().replace_strict(BOOLEANS, default=None, return_dtype=pl.Boolean)


def _local(text: pl.Expr, kind: Kind) -> pl.Expr:
    return text.str.replace(r"[+-][0-9]{2}(:[0-9]{2})+$", "") if kind is Kind.TIMESTAMPTZ else text


def _decimal(field: Field, type: pl.Decimal) -> pl.Expr:
    text = field.text("UTC")
    is_plain = text.str.contains(r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)$")
    fits = is_plain & (needed_places(text) <= type.scale)
    if field.column.kind is Kind.FLOAT:
        number = field.native()
        noise = (number.abs() * FLOAT_NOISE).clip(upper_bound=0.05 / 10**type.scale)
        fits |= (number - number.round(type.scale)).abs() <= noise
    return pl.when(fits).then(text.cast(type, strict=False))
