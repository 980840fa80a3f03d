"""Text as the XML of a worksheet's cells."""

import string
from functools import lru_cache

import polars as pl

from exportjobs.errors import JobError
from exportjobs.exports.formats.base import Target
from exportjobs.exports.model.columns import SourceColumn
from exportjobs.exports.model.fields import flagged, holding

MAX_LENGTH = 32_767  # in UTF-16 units
TEXT_TAG = '<t xml:space="preserve">'
MARKUP = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;"}
CONTROLS = {chr(code): f"_x{code:04X}_" for code in (*range(32), 0xFFFE, 0xFFFF) if chr(code) not in "\t\n\r"}
LOOKALIKES = [f"_x{digit}" for digit in string.hexdigits]


def to_xml(
    table: pl.DataFrame, texts: dict[str, SourceColumn], first_row: int, target: Target
) -> tuple[pl.DataFrame, dict[str, str]]:
    """Escape the table's columns that `texts` names. Return it, and for each of them the tags to put around a value."""
    names = list(texts)
    long = flagged(table, names, pl.first().str.len_bytes() > MAX_LENGTH)
    table = table.with_columns(_fitted(table[name], texts[name], first_row, target) for name in names if name in long)
    unsafe = list(holding(table, names, [*MARKUP, *CONTROLS, "_x"]))
    lookalikes = holding(table, unsafe, LOOKALIKES)
    table = table.with_columns(_escaped(name, name in lookalikes) for name in unsafe)
    tags = TEXT_TAG + "{}</t>"
    return table, {name: f"<r>{tags}</r>" if name in lookalikes else tags for name in names}


def _fitted(texts: pl.Series, column: SourceColumn, first_row: int, target: Target) -> pl.Series:
    """Cut text that is too long for a cell, if the caller has agreed to that."""
    texts = texts.clone()
    for index in (texts.str.len_bytes() > MAX_LENGTH).arg_true():
        units = texts.slice(index, 1).str.head(MAX_LENGTH + 1).item().encode("utf-16-le")
        if len(units) <= 2 * MAX_LENGTH:
            continue
        if not target.options.truncate:
            raise JobError(
                f"row {first_row + index:,}, column {column.name[:100]!r} has more than the {MAX_LENGTH:,} characters "
                'that an XLSX cell holds; choose another format, or set the option "truncate"',
                code="cell_too_long",
            )
        texts[index] = units[: 2 * MAX_LENGTH].decode("utf-16-le", errors="ignore")  # drops half a surrogate pair
        target.warn("cells_truncated", f"Text was cut to the {MAX_LENGTH:,} characters that an XLSX cell holds.", 1)
    return texts


@lru_cache(4096)
def _escaped(name: str, has_lookalike: bool) -> pl.Expr:
    """Text that itself reads `_x000B_` has its first underscore escaped.

    LibreOffice alone decodes `_xB_` too, and openpyxl would show that escape, so there the text is split into two runs.
    """
    text = pl.col(name)
    if not has_lookalike:
        return text.str.replace_many(MARKUP | CONTROLS)
    text, end = text.str.replace_many(MARKUP), f"[_\r{''.join(CONTROLS)}]"
    for _ in range(2):  # Two lookalikes can share an underscore.
        text = text.str.replace_all(f"_(x[0-9A-Fa-f]{{4}}{end})", "\r$1")  # `\r` is free for use as a mark.
        text = text.str.replace_all(f"_(x[0-9A-Fa-f]{{1,3}}{end})", f"_</t></r><r>{TEXT_TAG}$1")
    return text.str.replace_many({"\r": "_x005F_"} | CONTROLS)
