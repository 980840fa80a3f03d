"""PostgreSQL's types as columns. A result names a domain's base type, so domains need no care here."""

from dataclasses import dataclass

from exportjobs.exports.columns import Column, Kind
from exportjobs.exports.sources.base import EnumColumn, OpaqueColumn, UuidColumn

# A type is known by the function that prints it, which a domain in an array shares with its base.
CATALOG = """
    SELECT t.oid, t.typoutput::text, element.typoutput::text, scale(0::money::numeric),
        ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder)
    FROM pg_type t LEFT JOIN pg_type element ON element.oid = t.typelem WHERE t.oid = ANY('{{{oids}}}')
"""
KINDS = {
    "int2out": Kind.INTEGER,
    "int4out": Kind.INTEGER,
    "int8out": Kind.INTEGER,
    "oidout": Kind.INTEGER,
    "numeric_out": Kind.DECIMAL,
    "float4out": Kind.FLOAT,
    "float8out": Kind.FLOAT,
    "boolout": Kind.BOOLEAN,
    "date_out": Kind.DATE,
    "time_out": Kind.TIME,
    "timestamp_out": Kind.TIMESTAMP,
    "timestamptz_out": Kind.TIMESTAMPTZ,
    "json_out": Kind.JSON,
    "jsonb_out": Kind.JSON,
    "byteaout": Kind.BYTES,
}
# These have no `=`, or one that compares only areas or counts of points, or cannot be read from bare text.
OPAQUE = {"xml", "jsonpath", "record", "point", "line", "lseg", "box", "path", "poly", "circle", "pg_snapshot"}


@dataclass(frozen=True)
class CastColumn(Column):
    """A column that the server converts for us, by the SQL in `template`."""

    template: str = "{}"


def column_of(
    name: str, modifier: int, output: str, element: str | None, money_scale: int, labels: list[str]
) -> Column:
    match output:
        case "cash_out":  # its own text has a locale's symbols and separators
            return CastColumn(name, Kind.DECIMAL, 19, money_scale, template="{}::numeric")
        case "array_out":
            template = "to_json({}::numeric[])" if element == "cash_out" else "to_json({})"
            return CastColumn(name, Kind.JSON, template=template)
        case "enum_out":
            return EnumColumn(name, Kind.TEXT, labels=tuple(labels))
        case "uuid_out":
            return UuidColumn(name, Kind.TEXT)
        case _ if output.removesuffix("_out") in OPAQUE:
            return OpaqueColumn(name, Kind.TEXT)
        case "numeric_out" if modifier >= 4:
            # The scale is a signed number of 11 bits: it may be negative, or more than the precision.
            precision, scale = (modifier - 4) >> 16, (((modifier - 4) & 0x7FF) ^ 0x400) - 0x400
            return Column(name, Kind.DECIMAL, max(precision, precision - scale, scale), max(scale, 0))
    return Column(name, KINDS.get(output, Kind.TEXT))
