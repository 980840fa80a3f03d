"""SQLite's declared types as columns, and its values as tokens of text that lose nothing.

Any cell may hold any type, and SQLite's own text for a real is not exact. So each cell becomes one of these:

- nothing, for NULL;
- the usual form for its column: text as it is, digits, hex, or for a real one integer: under `FEW_UNITS` a count
  of `UNIT`s, and above that the real times one of `SCALES`, followed by three bits that say which;
- `SPELLED` and then a value that fits its column, but has no such form;
- `MISFIT` and then the text of a value that does not fit.
"""

import base64
import re
from decimal import Decimal

from exportjobs.exports.model.columns import Char32Column, Kind, SourceColumn, UntypedColumn

SPELLED, MISFIT = "\x02", "\x03"
UNIT, FEW_UNITS = 10**4, 2**54
SCALES = [2 ** (62 - 8 * index) for index in range(8)]  # each makes a range of reals into integers of 53 to 60 bits

DECLARED = {
    r"BOOL(EAN)?": Kind.BOOLEAN,
    r"(TINY|SMALL|MEDIUM|BIG)?INT(EGER|[248])?": Kind.INTEGER,
    r"DATETIME|TIMESTAMP": Kind.TIMESTAMP,
    r"DATE": Kind.DATE,
    r"TIME": Kind.TIME,
    r"JSON": Kind.JSON,
    r"\w*(CHAR|CLOB|TEXT)\w*": Kind.TEXT,
    r"\w*(BLOB|BINARY)": Kind.BYTES,
    r"REAL|FLOAT|DOUBLE": Kind.FLOAT,
    r"DECIMAL|NUMERIC": Kind.DECIMAL,
}
STORED = {b"integer": Kind.INTEGER, b"real": Kind.FLOAT, b"text": Kind.TEXT, b"blob": Kind.BYTES}

# The factor is a shade over UNIT, so that the cast's cutting off acts as rounding. Division then proves the count.
_UNITS = f"CAST(@ * {UNIT * (1 + 2**-50)!r} AS INT)"
_SCALED = " ".join(
    f"WHEN @ < {2**60 / scale} AND @ > -{2**60 / scale} THEN CAST(@ * {scale} AS INT) * 8 + {index}"
    for index, scale in enumerate(SCALES)
)
# The largest scale serves from 1/1024 up. The upper bound keeps a real's shortest text free of an exponent.
_REAL = f"""
    WHEN {_UNITS} % {FEW_UNITS} / {UNIT}.0 = @ THEN {_UNITS}
    WHEN @ BETWEEN 0.001 AND 1e15 OR @ BETWEEN -1e15 AND -0.001 THEN CASE {_SCALED} END"""
# SQLite sorts numbers before text, and text before blobs; comparing is twice as fast as asking `typeof`.
_TEXT = f"""
    WHEN @ BETWEEN ' ' AND '\U0010ffff' THEN @
    WHEN @ IS NULL THEN '' WHEN typeof(@) IN ('text', 'integer') THEN '{SPELLED}' || @"""
_USUAL = {
    Kind.INTEGER: "WHEN @ | 0 = @ THEN @ | 0",
    Kind.BOOLEAN: "WHEN @ = 0 THEN '0' WHEN @ = 1 THEN '1'",
    Kind.FLOAT: _REAL,
    Kind.DECIMAL: _REAL,
    Kind.BYTES: f"WHEN @ > x'' THEN hex(@) WHEN @ = x'' THEN '{SPELLED}'",
}


def column_of(name: str, declared: str) -> SourceColumn:
    kind = next((kind for words, kind in DECLARED.items() if re.search(rf"(?i)\b({words})\b", declared)), None)
    if kind is Kind.DECIMAL and (size := re.search(r"\(\s*(\d{1,3})\s*(?:,\s*(\d{1,3})\s*)?\)", declared)):
        return SourceColumn(name, kind, int(size[1]), int(size[2] or 0))
    if declared.lower() == "char(32)":
        return Char32Column(name, Kind.TEXT)
    # From version 3.41, SQLite says BLOB of a column that has no type.
    return UntypedColumn(name, kind or Kind.TEXT) if kind in (None, Kind.BYTES) else SourceColumn(name, kind)


def token(expression: str, kind: Kind) -> str:
    """The SQL for a cell's token. It needs `rare_token` as the function `exportjobs_token`."""
    cases = f"""CASE {_USUAL.get(kind, _TEXT)} WHEN @ IS NULL THEN '' WHEN typeof(@) = 'text' THEN '{MISFIT}' || @
        ELSE exportjobs_token(@, '{kind}') END"""
    # With a sign before it, a column converts nothing that it meets. Its own collation may be one that we lack.
    return cases.replace("@", f"+{expression} COLLATE BINARY")


def rare_token(value: int | float | bytes, kind: str) -> str:
    if isinstance(value, bytes):
        return MISFIT + base64.b64encode(value).decode()
    if kind == Kind.DECIMAL:
        digits = f"{Decimal(repr(value)):f}"
        return SPELLED + digits + ".0" * digits.lstrip("-").isdigit()
    if kind == Kind.FLOAT and abs(value) <= 2**53:  # the shortest digits of a larger double are not the integer's
        value = float(value)
    fits = isinstance(value, float) and kind in (Kind.FLOAT, Kind.TEXT, Kind.JSON)
    return (SPELLED if fits else MISFIT) + repr(value).replace("inf", "Infinity")
