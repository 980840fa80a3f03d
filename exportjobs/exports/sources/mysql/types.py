"""MySQL's and MariaDB's types as columns, including what the protocol's description of them leaves out."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from pymysql.constants import FIELD_TYPE, FLAG

from exportjobs.errors import JobError
from exportjobs.exports.model.columns import Char32Column, ChoiceColumn, FlagColumn, Kind, SourceColumn, UuidColumn
from exportjobs.exports.sources.mysql.statements import DENIED, Connection, code_of
from exportjobs.exports.sources.mysql.wire import Field
from exportjobs.exports.sql.select import MYSQL

BINARY_CHARSET = 63
ANY_PLACES = 31  # A float with this scale or more is not printed to a fixed number of places.
SORTED_BYTES = 1024  # By default the server sorts a value by no more of it than this.
CHOICES = FLAG.ENUM | FLAG.SET
KINDS = {
    FIELD_TYPE.TINY: Kind.INTEGER,
    FIELD_TYPE.SHORT: Kind.INTEGER,
    FIELD_TYPE.INT24: Kind.INTEGER,
    FIELD_TYPE.LONG: Kind.INTEGER,
    FIELD_TYPE.LONGLONG: Kind.INTEGER,
    FIELD_TYPE.YEAR: Kind.INTEGER,
    FIELD_TYPE.BIT: Kind.INTEGER,
    FIELD_TYPE.NEWDECIMAL: Kind.DECIMAL,
    FIELD_TYPE.FLOAT: Kind.FLOAT,
    FIELD_TYPE.DOUBLE: Kind.FLOAT,
    FIELD_TYPE.DATE: Kind.DATE,
    FIELD_TYPE.TIME: Kind.TIME,
    FIELD_TYPE.DATETIME: Kind.TIMESTAMP,
    FIELD_TYPE.TIMESTAMP: Kind.TIMESTAMPTZ,
    FIELD_TYPE.JSON: Kind.JSON,
    FIELD_TYPE.NULL: Kind.TEXT,
}

JSON_CHECK = r'CHECK \(json_valid\([`"](.+?)[`"]\)\)'

Origin = tuple[str, str, str]


@dataclass(frozen=True)
class MysqlColumn(SourceColumn):
    plus: str = ""  # SQL to follow the column, where the server would otherwise round it, pad it or send it as bits
    is_single: bool = False  # a float of 32 bits
    is_year: bool = False
    is_long: bool = False  # text or bytes that may be longer than `SORTED_BYTES`
    is_bits: bool = False

    def for_loader(self, dialect: str) -> SourceColumn:
        """`LOAD DATA` reads a `BIT` only as bytes, and takes the year `0` for 2000, but not `0000`."""
        if dialect == "mysql" and (self.is_bits or self.is_year):
            return MysqlColumn(self.name, Kind.BYTES if self.is_bits else Kind.TEXT)
        return self


def column_of(field: Field, is_json: bool) -> SourceColumn:
    name, code = field.name, field.type_code
    kind = KINDS.get(code) or (Kind.BYTES if field.charset == BINARY_CHARSET else Kind.JSON if is_json else Kind.TEXT)
    plus = " + 0" if field.flags & FLAG.ZEROFILL or code == FIELD_TYPE.BIT else ""
    is_unsigned = bool(field.flags & FLAG.UNSIGNED)
    match kind:
        case Kind.INTEGER if code == FIELD_TYPE.TINY and field.length == 1:  # BOOLEAN is another name for TINYINT(1).
            return FlagColumn(name, kind)
        case Kind.INTEGER if code == FIELD_TYPE.BIT and field.length == 1:
            return MysqlColumn(name, Kind.BOOLEAN, plus=plus, is_bits=True)
        case Kind.INTEGER:
            is_wide = (is_unsigned and code == FIELD_TYPE.LONGLONG) or (code == FIELD_TYPE.BIT and field.length == 64)
            is_year, is_bits = code == FIELD_TYPE.YEAR, code == FIELD_TYPE.BIT
            return MysqlColumn(name, kind, unsigned=is_wide, plus=plus, is_year=is_year, is_bits=is_bits)
        case Kind.TEXT if field.flags & CHOICES:
            return ChoiceColumn(name, kind)
        case Kind.TEXT if (code, field.length) == (FIELD_TYPE.STRING, 32 * 4):
            return Char32Column(name, kind)
        case Kind.DECIMAL:  # its length counts a point and a sign
            return MysqlColumn(name, kind, field.length - (field.scale > 0) - (not is_unsigned), field.scale, plus=plus)
        case Kind.FLOAT if plus or code == FIELD_TYPE.FLOAT or field.scale < ANY_PLACES:  # FLOAT has six digits printed
            return MysqlColumn(name, kind, plus=" + 0e0", is_single=code == FIELD_TYPE.FLOAT)
    return MysqlColumn(name, kind, is_long=kind in (Kind.TEXT, Kind.BYTES) and field.length > SORTED_BYTES)


def table_fields(connection: Connection, table: tuple[str, ...]) -> list[Field]:
    """Return the columns that the user may read. `SELECT *` leaves out invisible ones, and needs the right to all."""

    def describe(columns: Sequence[dict[str, str]]) -> list[Field]:
        names = ", ".join(MYSQL.quote(column["Field"]) for column in columns)
        return connection.describe(f"SELECT {names or '*'} FROM {MYSQL.quote(*table)}")

    columns = connection.run(f"SHOW FULL COLUMNS FROM {MYSQL.quote(*table)}")
    try:
        return describe(columns)
    except JobError as error:
        if code_of(error.__cause__) not in DENIED:
            raise
    return describe([column for column in columns if "select" in column["Privileges"]])


def columns_of(connection: Connection, fields: Sequence[Field]) -> list[SourceColumn]:
    def json_columns(table: str) -> list[str]:
        """In MariaDB, JSON is long text with a check."""
        return re.findall(JSON_CHECK, connection.run(f"SHOW CREATE TABLE {table}")[0].get("Create Table", ""))

    def uuid_columns(table: str) -> list[str]:
        return [column["Field"] for column in connection.run(f"SHOW COLUMNS FROM {table} WHERE Type = 'uuid'")]

    if_mariadb = fields if connection.is_mariadb else []
    json = _found(json_columns, (f for f in if_mariadb if f.type_code == FIELD_TYPE.BLOB))
    # MariaDB describes its UUID as fixed text of 36 characters, of four bytes each.
    uuids = _found(uuid_columns, (f for f in if_mariadb if (f.type_code, f.length) == (FIELD_TYPE.STRING, 144)))
    return [UuidColumn(f.name, Kind.TEXT) if f.origin in uuids else column_of(f, f.origin in json) for f in fields]


def _found(look_up: Callable[[str], list[str]], fields: Iterable[Field]) -> set[Origin]:
    """Return the columns that `look_up` names, given the quoted name of each table that these fields come from."""
    found = set()
    for table in {field.origin[:2] for field in fields if all(field.origin)}:
        with suppress(JobError):  # It is a subquery, or the user may not see its definition.
            found |= {(*table, name) for name in look_up(MYSQL.quote(*table))}
    return found
