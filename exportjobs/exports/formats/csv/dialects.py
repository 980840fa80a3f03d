"""`options.dialect`: CSV that PostgreSQL's `COPY` or MySQL's `LOAD DATA` reads back exactly."""

from functools import lru_cache

import polars as pl

from exportjobs.exports.formats.base import Warn
from exportjobs.exports.model.columns import Kind
from exportjobs.exports.model.fields import NOT_FINITE, UTC_SUFFIX, Field

_ESCAPES = {"\\": r"\\", '"': r"\"", "\n": r"\n", "\r": r"\r", "\0": r"\0"}


def postgres_text(field: Field) -> pl.Expr:
    """Return the text of a value, which the CSV writer then quotes as usual."""
    if field.column.kind is Kind.BYTES:
        text = r"\x" + field.native().bin.encode("hex")
        return text.fill_null(field.misfit) if field.has_misfits else text
    return field.text("UTC")


def mysql_lines(table: pl.DataFrame, fields: list[Field], separator: str, line_end: str, warn: Warn) -> bytes:
    _warn_of_what_needs_care(table, fields, warn)
    line = pl.concat_str([_mysql_field(field, separator) for field in fields], separator=separator) + line_end
    data: bytes = table.select(line.str.join().cast(pl.Binary)).item()
    return data


def _warn_of_what_needs_care(table: pl.DataFrame, fields: list[Field], warn: Warn) -> None:
    numbers = [field for field in fields if field.column.kind in (Kind.FLOAT, Kind.DECIMAL)]
    counts = (field.text("UTC").is_in(NOT_FINITE).sum() for field in numbers)
    if numbers and (count := table.select(pl.sum_horizontal(counts)).item()):
        warn("numbers_not_finite", "MySQL has no NaN or infinity, so it cannot load them into a number column.", count)
    if binary := [field for field in fields if field.column.kind is Kind.BYTES]:
        names = ", ".join(repr(field.column.name) for field in binary)
        detail = f"Bytes are in hex, in {names}. Load each such column into a variable, and SET it to UNHEX(@variable)."
        warn("bytes_in_hex", detail, sum(table[field.key].count() for field in binary))


@lru_cache(4096)
def _mysql_field(field: Field, separator: str) -> pl.Expr:
    """Text always has quotes, since the loader would take the bare word `NULL` for a null."""
    kind, text = field.column.kind, field.text("UTC")
    match kind:
        case Kind.BOOLEAN:
            text = field.native().cast(pl.UInt8).cast(pl.String)
        case Kind.TIMESTAMP | Kind.TIMESTAMPTZ:  # MariaDB reads no offset.
            text = text.str.strip_suffix(UTC_SUFFIX).str.replace("T", " ", literal=True)
        case Kind.BYTES:  # MySQL refuses a UTF-8 file with other bytes in it, even escaped ones.
            text = field.native().bin.encode("hex")
        case Kind.TEXT | Kind.JSON:
            text = _escaped(text)
    if field.has_misfits:
        text = pl.when(field.value.is_null()).then(_escaped(field.misfit)).otherwise(text)
    is_bare = kind not in (Kind.TEXT, Kind.JSON, Kind.BYTES) and not field.has_misfits and separator in ",;|\t"
    return (text if is_bare else '"' + text + '"').fill_null(r"\N")


def _escaped(text: pl.Expr) -> pl.Expr:
    return text.str.replace_many(_ESCAPES)
