"""PostgreSQL's types as columns."""

from dataclasses import dataclass
from typing import NamedTuple

from exportjobs.exports.model.columns import EnumColumn, Kind, OpaqueColumn, SourceColumn, UuidColumn

# A type is known by the function that prints it, which a domain in an array shares with its base.
TYPES = """
    SELECT t.oid::bigint, t.typoutput::text AS output, element.typoutput::text AS element, t.typbasetype::bigint,
        t.typtypmod, t.oid::regtype::text AS name, has_schema_privilege(t.typnamespace, 'USAGE'),
        scale(0::money::numeric), ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder),
        (SELECT oprnamespace::regnamespace::text FROM pg_operator o WHERE oprname = '=' AND oprleft = t.oid
            AND oprright = t.oid AND NOT pg_operator_is_visible(o.oid) LIMIT 1) AS operators
    FROM pg_type t LEFT JOIN pg_type element ON element.oid = t.typelem WHERE t.oid = ANY('{{{oids}}}')
"""
KINDS = {
    "int2out": Kind.INTEGER,
    "int4out": Kind.INTEGER,
    "int8out": Kind.INTEGER,
    "oidout": Kind.INTEGER,
    "numeric_out": Kind.DECIMAL,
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


class Type(NamedTuple):
    """A row of `TYPES`, after its id."""

    output: str
    element: str | None  # The output function of an array's elements.
    base: int  # A domain's base type, and 0 for any other.
    base_modifier: int
    name: str
    is_usable: bool  # Whether this user may name things in the type's schema.
    money_scale: int
    labels: list[str]
    operators: str | None  # The schema of its operators, if the search path does not find them.


@dataclass(frozen=True)
class CastColumn(SourceColumn):
    """A column that the server converts for us, by the SQL in `template`."""

    template: str = "{}"

    def for_loader(self, dialect: str) -> SourceColumn:
        """`COPY` reads an array only in PostgreSQL's own spelling."""
        is_array = self.kind is Kind.JSON
        return OpaqueColumn(self.name, Kind.TEXT) if is_array and dialect == "postgres" else self


class RealColumn(SourceColumn):
    """A float of 32 bits."""


@dataclass(frozen=True)
class CustomColumn(SourceColumn):
    """A type whose own operators a bare `=` may not find: an enum under a domain, or an extension's off the path.

    `type` and `schema` are None if this user may not name them.
    """

    type: str | None = None
    schema: str | None = None


@dataclass(frozen=True)
class PostgresEnumColumn(CustomColumn, EnumColumn):
    pass


def column_of(name: str, modifier: int, type: Type) -> SourceColumn:
    match type.output:
        case "cash_out":  # Its own text has a locale's symbols and separators.
            return CastColumn(name, Kind.DECIMAL, 19, type.money_scale, template="{}::numeric")
        case "array_out":
            template = "to_json({}::numeric[])" if type.element == "cash_out" else "to_json({})"
            return CastColumn(name, Kind.JSON, template=template)
        case "enum_out":
            own = type.name if type.is_usable else None
            return PostgresEnumColumn(name, Kind.TEXT, labels=tuple(type.labels), type=own, schema=own and "pg_catalog")
        case "uuid_out":
            return UuidColumn(name, Kind.TEXT)
        case "float4out":
            return RealColumn(name, Kind.FLOAT)
        case output if output.removesuffix("_out") in OPAQUE:
            return OpaqueColumn(name, Kind.TEXT)
        case _ if type.operators:
            own = type.name if type.is_usable else None
            return CustomColumn(name, Kind.TEXT, type=own, schema=own and type.operators)
        case "numeric_out" if modifier >= 4:
            # The scale is a signed number of 11 bits: it may be negative, or more than the precision.
            precision, scale = (modifier - 4) >> 16, (((modifier - 4) & 0x7FF) ^ 0x400) - 0x400
            return SourceColumn(name, Kind.DECIMAL, max(precision, precision - scale, scale), max(scale, 0))
    return SourceColumn(name, KINDS.get(type.output, Kind.TEXT))
