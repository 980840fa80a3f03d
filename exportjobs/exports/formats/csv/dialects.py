"""`options.dialect`: CSV that PostgreSQL's `COPY` or MySQL's `LOAD DATA` reads back exactly."""

import binascii
from functools import lru_cache

import polars as pl

from exportjobs.exports.formats.base import Warn
from exportjobs.exports.model.columns import Kind
from exportjobs.exports.model.fields import NOT_FINITE, UTC_SUFFIX, Field

_ESCAPES = {"\\": r"\\", '"': r"\"", "\n": r"\n", "\r": r"\r", "\0": r"\0"}
# The loader takes a byte after a backslash as it is, and so does not check that it belongs to a character.
_BYTE_ESCAPES = [f"\\{char}" if char > "\x7f" else _ESCAPES.get(char, char) for char in map(chr, range(256))]
# polars writes only UTF-8, so bytes pass through it as hex between two NULs. A NUL in text has been escaped by then.
_BYTES_MARK = "\0"


def postgres_text(field: Field) -> pl.Expr:
    """Return the text of a value, which the CSV writer then quotes as usual."""
    if field.column.kind is Kind.BYTES:
        return _or_misfit(r"\x" + field.native().bin.encode("hex"), field)
    return field.text("UTC")


def mysql_lines(table: pl.DataFrame, fields: list[Field], separator: str, line_end: str, warn: Warn) -> bytes:
    numbers = [field for field in fields if field.column.kind in (Kind.FLOAT, Kind.DECIMAL)]
    counts = (field.text("UTC").is_in(NOT_FINITE).sum() for field in numbers)
    if numbers and (count := table.select(pl.sum_horizontal(counts)).item()):
        warn("numbers_not_finite", "MySQL has no NaN or infinity, so it cannot load them into a number column.", count)
    line = pl.concat_str([_mysql_field(field, separator) for field in fields], separator=separator) + line_end
    data: bytes = table.select(line.str.join().cast(pl.Binary)).item()
    pieces = data.split(_BYTES_MARK.encode())
    pieces[1::2] = map(_escaped_bytes, pieces[1::2])
    return b"".join(pieces)


@lru_cache(4096)
def _mysql_field(field: Field, separator: str) -> pl.Expr:
    """Text always has quotes, since the loader would take the bare word `NULL` for a null."""
    kind, text = field.column.kind, field.text("UTC")
    match kind:
        case Kind.BOOLEAN:
            text = field.native().cast(pl.UInt8).cast(pl.String)
        case Kind.TIMESTAMP | Kind.TIMESTAMPTZ:  # MariaDB reads no offset.
            text = text.str.strip_suffix(UTC_SUFFIX).str.replace("T", " ", literal=True)
        case Kind.BYTES:
            text = _BYTES_MARK + field.native().bin.encode("hex") + _BYTES_MARK
        case Kind.TEXT | Kind.JSON:
            text = _escaped(text)
    if field.has_misfits:
        text = pl.when(field.value.is_null()).then(_escaped(field.misfit)).otherwise(text)
    is_bare = kind not in (Kind.TEXT, Kind.JSON, Kind.BYTES) and not field.has_misfits and separator in ",;|\t"
    return (text if is_bare else '"' + text + '"').fill_null(r"\N")


def _escaped(text: pl.Expr) -> pl.Expr:
    return text.str.replace_many(_ESCAPES)


def _escaped_bytes(hex_digits: bytes) -> bytes:
    return binascii.unhexlify(hex_digits).decode("latin-1").translate(_BYTE_ESCAPES).encode("latin-1")


def _or_misfit(text: pl.Expr, field: Field) -> pl.Expr:
    return text.fill_null(field.misfit) if field.has_misfits else text
