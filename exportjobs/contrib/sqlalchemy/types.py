"""What a SQLAlchemy type says about a column."""

from typing import Any

from sqlalchemy import types

from exportjobs.exports.model.columns import DurationColumn, Kind, SourceColumn, UntypedColumn, UuidColumn

_KINDS: dict[Any, Kind] = {
    types.Boolean: Kind.BOOLEAN,
    types.Integer: Kind.INTEGER,
    types.String: Kind.TEXT,
    types.Date: Kind.DATE,
    types.Time: Kind.TIME,
    types.LargeBinary: Kind.BYTES,
    types.JSON: Kind.JSON,
}


def column_of(name: str, type_: Any, dialect: Any, is_stored: bool) -> tuple[SourceColumn, bool]:
    """Return the column, and whether SQLAlchemy does no more than give the database's value that type.

    The values of a `TypeDecorator`, of a host's own type, and of a computed column on SQLite may be anything.
    """
    untyped = UntypedColumn(name, Kind.TEXT), False
    variants = getattr(type_, "_variant_mapping", {})
    type_ = variants.get(dialect.name, type_)
    if not type(type_).__module__.startswith("sqlalchemy.") or (dialect.name == "sqlite" and not is_stored):
        return untyped
    if isinstance(type_, types.Interval):
        return DurationColumn(name, Kind.TEXT), False
    if isinstance(type_, types.TypeDecorator) or getattr(type_, "enum_class", None) or type(type_).__name__ == "SET":
        return untyped
    if type(type_).__name__.upper() == "UUID":
        return UuidColumn(name, Kind.TEXT), True
    if isinstance(type_, types.DateTime):
        is_zoned = type_.timezone and dialect.name == "postgresql"  # The others give times with no zone.
        return SourceColumn(name, Kind.TIMESTAMPTZ if is_zoned else Kind.TIMESTAMP), True
    if isinstance(type_, types.Numeric | types.Float):
        if not type_.asdecimal:
            return SourceColumn(name, Kind.FLOAT), True
        is_sized = is_stored and type_.precision and type_.scale is not None
        return SourceColumn(name, Kind.DECIMAL, *((type_.precision, type_.scale) if is_sized else ())), True
    if isinstance(type_, types.JSON) and getattr(dialect, "_json_deserializer", None):
        return SourceColumn(name, Kind.JSON), False
    kind = next((kind for base, kind in _KINDS.items() if isinstance(type_, base)), None)
    return (SourceColumn(name, kind), True) if kind else untyped
