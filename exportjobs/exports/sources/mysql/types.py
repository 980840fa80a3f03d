"""MySQL's and MariaDB's types as columns."""

from dataclasses import dataclass

from pymysql.constants import FIELD_TYPE, FLAG

from exportjobs.exports.model.columns import Kind, SourceColumn
from exportjobs.exports.sources.base import Char32Column, ChoiceColumn, FlagColumn
from exportjobs.exports.sources.mysql.wire import Field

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


@dataclass(frozen=True)
class MysqlColumn(SourceColumn):
    plus: str = ""  # SQL to follow the column, where the server would otherwise round it, pad it or send it as bits
    is_single: bool = False  # a float of 32 bits
    is_year: bool = False
    is_long: bool = False  # text or bytes that may be longer than `SORTED_BYTES`


def column_of(field: Field, is_json: bool) -> SourceColumn:
    name, code = field.name, field.type_code
    kind = KINDS.get(code) or (Kind.BYTES if field.charset == BINARY_CHARSET else Kind.JSON if is_json else Kind.TEXT)
    plus = " + 0" if field.flags & FLAG.ZEROFILL or code == FIELD_TYPE.BIT else ""
    is_unsigned = bool(field.flags & FLAG.UNSIGNED)
    match kind:
        case Kind.INTEGER if code == FIELD_TYPE.TINY and field.length == 1:  # BOOLEAN is another name for TINYINT(1).
            return FlagColumn(name, Kind.BOOLEAN)
        case Kind.INTEGER if code == FIELD_TYPE.BIT and field.length == 1:
            return MysqlColumn(name, Kind.BOOLEAN, plus=plus)
        case Kind.INTEGER:
            is_wide = (is_unsigned and code == FIELD_TYPE.LONGLONG) or (code == FIELD_TYPE.BIT and field.length == 64)
            return MysqlColumn(name, kind, unsigned=is_wide, plus=plus, is_year=code == FIELD_TYPE.YEAR)
        case Kind.TEXT if field.flags & CHOICES:
            return ChoiceColumn(name, kind)
        case Kind.TEXT if (code, field.length) == (FIELD_TYPE.STRING, 32 * 4):
            return Char32Column(name, kind)
        case Kind.DECIMAL:  # its length counts a point and a sign
            return MysqlColumn(name, kind, field.length - (field.scale > 0) - (not is_unsigned), field.scale, plus=plus)
        case Kind.FLOAT if plus or code == FIELD_TYPE.FLOAT or field.scale < ANY_PLACES:  # FLOAT has six digits printed
            return MysqlColumn(name, kind, plus=" + 0e0", is_single=code == FIELD_TYPE.FLOAT)
    return MysqlColumn(name, kind, is_long=kind in (Kind.TEXT, Kind.BYTES) and field.length > SORTED_BYTES)
