"""Parquet. A column has its own type if that holds every value exactly, and is text if not."""

from collections.abc import Iterator
from functools import lru_cache

import polars as pl

from exportjobs.exports.columns import Column, Kind
from exportjobs.exports.fields import EXACT_FLOAT, Field, unpack
from exportjobs.exports.formats import Target, Widen
from exportjobs.exports.formats.parquet.rowgroups import Group, RowGroups
from exportjobs.exports.formats.streams import behind
from exportjobs.exports.frames import Frame

GROUP_BYTES = 12 << 20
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


def write(columns: tuple[Column, ...], frames: Iterator[Frame], target: Target) -> None:
    file = RowGroups(target.file.write)
    written: dict[str, pl.DataType] = {}  # the columns that have a value in the file, which fixes their type
    widened = set(target.as_text)

    def schema() -> dict[str, pl.DataType]:
        return {c.name: TEXT if c.name in widened else written.get(c.name, _type(c)) for c in columns}

    def spoiled() -> bool:
        return any(written.get(name, TEXT) != TEXT for name in widened)

    with behind(file.add) as add:
        for group in _groups(frames):
            columns = group[-1].columns
            table, lost = _convert(group, schema())
            if lost:
                widened |= lost
                table, _ = _convert(group, schema())
            group.clear()
            if not spoiled():  # If it is, reading on finds every column to widen, so one more pass is enough.
                written |= {series.name: series.dtype for series in table if series.null_count() < table.height}
                add(Group(table, unknown=schema().keys() - written))
            del table
    if spoiled():
        raise Widen(frozenset(widened))
    file.finish(schema())
    if names := [repr(column.name) for column in columns if column.name in widened]:
        detail = f"Written as text, to keep values that the column's type cannot hold: {', '.join(names)}."
        target.warn("columns_widened", detail, len(names))


def _groups(frames: Iterator[Frame]) -> Iterator[list[Frame]]:
    group: list[Frame] = []
    size = 0.0
    for frame in frames:
        if frame.values.is_empty():
            continue
        group.append(frame)
        # The estimate leaves out each string's header, and what a series costs however short it is.
        size += frame.values.estimated_size() + (16 * frame.values.height + 1024) * frame.values.width
        size += 3 * max(series.estimated_size() for series in frame.values)  # the copies made to encode one column
        size += sum(misfits.estimated_size() for misfits in frame.misfits.values())
        if size >= GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _convert(group: list[Frame], schema: dict[str, pl.DataType]) -> tuple[pl.DataFrame, set[str]]:
    """Return the frames as one table of that schema, and the names of the columns that lost a value on the way."""
    parts, lost = [], set()
    for frame in group:
        table, fields = unpack(frame)
        parts.append(part := table.select(map(_as_type, fields, schema.values())))
        nulls = zip(fields, frame.values.null_count().row(0), part.null_count().row(0), strict=True)
        for field, before, after in nulls:
            misfits = frame.misfits[field.column.name].count() if field.has_misfits else 0
            if after > before - misfits:
                lost.add(field.column.name)
    table = pl.concat(parts)
    table.columns = list(schema)
    return table, lost


def _type(column: Column) -> pl.DataType:
    if column.kind is Kind.DECIMAL and column.precision and column.scale is not None:
        # PostgreSQL allows a scale below zero or above the precision.
        scale = max(column.scale, 0)
        precision = max(column.precision - min(column.scale, 0), scale)
        return pl.Decimal(precision, scale) if precision <= 38 else TEXT
    return pl.UInt64() if column.kind is Kind.INTEGER and column.unsigned else TYPES.get(column.kind, TEXT)


@lru_cache(4096)
def _as_type(field: Field, type: pl.DataType) -> pl.Expr:
    """Null wherever the type cannot hold the value exactly."""
    if type == TEXT:
        value = field.text("UTC")
    elif type == pl.Float64 and field.column.kind is Kind.INTEGER:
        value = pl.when(field.native().is_between(-EXACT_FLOAT, EXACT_FLOAT)).then(field.native().cast(type))
    elif type != _type(field.column):
        value = pl.repeat(None, pl.len(), dtype=type)
    elif isinstance(type, pl.Decimal):  # the cast would round
        places = field.value.str.strip_chars_end("0").str.len_bytes() - field.value.str.find(".", literal=True) - 1
        value = pl.when(places.fill_null(0) <= type.scale).then(field.value.cast(type, strict=False))
    else:
        value = field.native()
    return value.alias(field.key)
