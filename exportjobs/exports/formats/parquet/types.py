"""Parquet's column types. A column has its own type if that holds every value exactly, and a wider one if not."""

from dataclasses import replace
from functools import lru_cache

import polars as pl

from exportjobs.exports.formats.schema import Types
from exportjobs.exports.model.columns import DEFAULT_SCALE, MAX_PRECISION, Kind, SourceColumn, UntypedColumn
from exportjobs.exports.model.fields import EXACT_FLOAT, Field, needed_places, unpack
from exportjobs.exports.model.frames import Frame

TEXT = pl.String()
TYPES: dict[Kind, pl.DataType] = {
    Kind.INTEGER: pl.Int64(),
    Kind.FLOAT: pl.Float64(),
    Kind.BOOLEAN: pl.Boolean(),
    Kind.DATE: pl.Date(),
    Kind.TIME: pl.Time(),
    Kind.TIMESTAMP: pl.Datetime("us"),
    Kind.TIMESTAMPTZ: pl.Datetime("us", "UTC"),
    Kind.BYTES: pl.Binary(),
}
KINDS = {type.base_type(): kind for kind, type in TYPES.items()} | {pl.UInt64: Kind.INTEGER}


def own_type(column: SourceColumn) -> pl.DataType:
    if column.kind is Kind.DECIMAL:
        scale = DEFAULT_SCALE if column.scale is None else min(max(column.scale, 0), MAX_PRECISION)
        return _sized(column) or pl.Decimal(MAX_PRECISION, scale)
    if column.kind is Kind.INTEGER and isinstance(column, UntypedColumn):  # SQLite's next sum may have a fraction.
        return pl.Float64()
    return pl.UInt64() if column.kind is Kind.INTEGER and column.unsigned else TYPES.get(column.kind, TEXT)


def typed_table(group: list[Frame], types: Types) -> pl.DataFrame:
    """Return the frames as one table, after widening each of `types` that cannot hold one of their values."""
    names = list(types.schema)
    for position, (name, column) in enumerate(zip(names, group[-1].columns, strict=True)):
        if name not in types.filled and any(_has_value(frame, position) for frame in group):
            types.filled.add(name)
            _change(types, name, own_type(column))
    while True:
        table, lost = _convert(group, types.schema)
        if not lost:
            return table
        for position in lost:
            _change(types, names[position], _wider(group, position, types))


def column_of(name: str, type: pl.DataType) -> SourceColumn:
    if isinstance(type, pl.Decimal):
        return SourceColumn(name, Kind.DECIMAL, type.precision, type.scale)
    if isinstance(type, pl.Datetime) and not type.time_zone:
        return SourceColumn(name, Kind.TIMESTAMP)
    return SourceColumn(name, KINDS.get(type.base_type(), Kind.TEXT), unsigned=type == pl.UInt64)


def frame_of(table: pl.DataFrame) -> Frame:
    """Turn a table that was read back from a Parquet file into a frame."""
    columns = [replace(column_of(name, type), precision=None, scale=None) for name, type in table.schema.items()]
    values = {series.name: _digits(series) if series.dtype.is_decimal() else series for series in table}
    return Frame(tuple(columns), pl.DataFrame(values))


def _digits(decimals: pl.Series) -> pl.Series:
    """Return the text of decimals, without the zeros that only the default scale has added."""
    text = decimals.cast(TEXT)
    is_padded = decimals.dtype == pl.Decimal(MAX_PRECISION, DEFAULT_SCALE)
    return text.str.strip_chars_end("0").str.strip_suffix(".") if is_padded else text


def _sized(column: SourceColumn) -> pl.Decimal | None:
    """The type of a decimal whose declared size Parquet can hold."""
    if not column.precision or column.scale is None:
        return None
    scale = max(column.scale, 0)  # PostgreSQL allows a scale below zero or above the precision.
    precision = max(column.precision - min(column.scale, 0), scale)
    return pl.Decimal(precision, scale) if precision <= MAX_PRECISION else None


def _has_value(frame: Frame, position: int) -> bool:
    return frame.values.to_series(position).count() > 0 or frame.columns[position].name in frame.misfits


def _change(types: Types, name: str, type: pl.DataType) -> None:
    types.changes += type != types.schema[name]
    types.schema[name] = type


def _wider(group: list[Frame], position: int, types: Types) -> pl.DataType:
    name, column = list(types.schema)[position], group[-1].columns[position]
    type = types.schema[name]
    if type == pl.Int64 and column.kind in (Kind.FLOAT, Kind.DECIMAL) and not _sized(column):
        return own_type(column)  # Python's integers may share a column with these.
    types.widened[name] = False
    if column.kind is Kind.DECIMAL and not _sized(column) and type.is_decimal():
        wider = _decimal(group, position, types)
        return TEXT if wider == type else wider
    return TEXT


def _decimal(group: list[Frame], position: int, types: Types) -> pl.DataType:
    """Return the decimal type that holds every value so far and is nearest to the default, or text if none does."""
    name = list(types.schema)[position]
    texts = pl.concat([frame.values.to_series(position).cast(TEXT) for frame in group]).to_frame()
    text = pl.first()
    sizes = texts.select(
        whole=text.str.extract(r"^-?0*([0-9]*)").str.len_bytes().max(), needed=needed_places(text).max()
    )
    whole, needed = sizes.fill_null(0).row(0)
    most_whole, most_needed = types.digits.get(name, (0, 0))
    whole, needed = types.digits[name] = max(whole, most_whole), max(needed, most_needed)
    if whole + needed > MAX_PRECISION:
        return TEXT
    return pl.Decimal(MAX_PRECISION, max(needed, min(DEFAULT_SCALE, MAX_PRECISION - whole)))


def _convert(group: list[Frame], schema: dict[str, pl.DataType]) -> tuple[pl.DataFrame, set[int]]:
    """Return the frames as one table of that schema, and the positions of the columns that lost a value on the way."""
    parts: list[list[pl.Series]] = []
    types, lost = list(schema.values()), set()
    for frame in group:
        parts.append(part := frame.values.get_columns())
        # Most columns have their type already. Leaving them out saves time, and copies of very long values.
        others = [at for at, series in enumerate(part) if series.dtype != types[at] or series.name in frame.misfits]
        columns = tuple(frame.columns[at] for at in others)
        table, fields = unpack(Frame(columns, pl.DataFrame([part[at] for at in others]), frame.misfits))
        converted = table.select(_as_type(field, types[at]) for at, field in zip(others, fields, strict=True))
        for at, series in zip(others, converted, strict=True):
            misfits = frame.misfits.get(part[at].name)
            if series.count() < part[at].count() + (0 if misfits is None else misfits.count()):
                lost.add(at)
            part[at] = series
    columns_of_parts = zip(schema, zip(*parts, strict=True), strict=True)
    return pl.DataFrame({name: pl.concat(series) for name, series in columns_of_parts}), lost


@lru_cache(4096)
def _as_type(field: Field, type: pl.DataType) -> pl.Expr:
    """The value as that type, or null wherever the type cannot hold it exactly."""
    kind = field.column.kind
    if type == TEXT:
        value = field.text("UTC")
    elif type == pl.Float64 and kind is Kind.INTEGER:
        value = pl.when(field.native().is_between(-EXACT_FLOAT, EXACT_FLOAT)).then(field.native().cast(type))
    elif isinstance(type, pl.Decimal) and kind in (Kind.DECIMAL, Kind.INTEGER):
        text = field.value.cast(TEXT)
        is_exact = needed_places(text) <= type.scale  # The cast alone would round.
        value = pl.when(is_exact).then(text.cast(type, strict=False))
    elif type == own_type(field.column):
        value = field.native()
    else:
        value = pl.repeat(None, pl.len(), dtype=type)
    return value.alias(field.key)
