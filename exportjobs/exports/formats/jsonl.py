"""JSON Lines: an object for each row."""

import json
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import msgspec
import polars as pl

from exportjobs.exports.formats.base import Target
from exportjobs.exports.formats.lines import CELL_BYTES, LineWriter, Piece, lines
from exportjobs.exports.formats.long_values import completed, shortened
from exportjobs.exports.model.columns import Kind, SourceColumn
from exportjobs.exports.model.fields import NOT_FINITE, Field, holding, unpack
from exportjobs.exports.model.frames import Frame

ESCAPED = [*map(chr, range(32)), '"', "\\"]


class JsonLinesWriter(LineWriter):
    def __init__(self, target: Target, columns: tuple[SourceColumn, ...], state: Any = None) -> None:
        super().__init__(target, columns, state)
        # These columns have needed escapes before, so they are now escaped without a search.
        self._unsafe: set[str] = set()

    def write(self, frame: Frame) -> None:
        frame, tails = shortened(frame)
        for block in _encode(frame, self._unsafe, self.target.options.timezone):
            for chunk in completed(block, tails, _escaped_chunk):
                self.stream.write(chunk)

    def most_bytes(self, frame: Frame) -> float:
        """A control character's escape has six bytes, and each row repeats the columns' names."""
        names = sum(len(msgspec.json.encode(column.name)) + CELL_BYTES for column in frame.columns)
        return 6 * frame.size + frame.height * names


def _encode(frame: Frame, unsafe: set[str], timezone: str) -> Iterator[bytes]:
    table, fields = unpack(frame)
    texts = [field.key for field in fields if field.column.kind is Kind.TEXT and field.key not in unsafe]
    unsafe |= holding(table, texts, ESCAPED)
    return lines(table, "{{", [_member(field, field.key in unsafe, timezone) for field in fields], "}}")


def _escaped_chunk(kind: Kind, text: str) -> bytes:
    if kind is Kind.JSON:
        return text.replace("\n", " ").replace("\r", " ").encode()
    return msgspec.json.encode(text)[1:-1]


@lru_cache(4096)
def _member(field: Field, needs_escapes: bool, timezone: str) -> Piece:
    template, value = _value(field, needs_escapes, timezone)
    # A string that is encoded with escapes has its own `null`.
    if field.has_misfits or (field.has_nulls and not needs_escapes):
        otherwise = _string(field.misfit) if field.has_misfits else pl.lit("null")
        template, value = "{}", pl.when(field.value.is_null()).then(otherwise).otherwise(pl.format(template, value))
    name = json.dumps(field.column.name, ensure_ascii=False).replace("{", "{{").replace("}", "}}")
    return f"{'' if field.key == '0' else ','}{name}:{template}", value


def _value(field: Field, needs_escapes: bool, timezone: str) -> Piece:
    text = field.text(timezone)
    match field.column.kind:
        case Kind.INTEGER | Kind.BOOLEAN:
            return "{}", text
        case Kind.FLOAT:
            is_word = ~field.value.is_finite() if field.is_native else field.value.is_in(NOT_FINITE)
            return "{}", pl.when(is_word).then(pl.format('"{}"', text)).otherwise(text)
        case Kind.JSON:  # valid JSON has a raw line break only between its tokens
            return "{}", text.str.replace_all("\n", " ", literal=True).str.replace_all("\r", " ", literal=True)
        case _:
            return ("{}", _string(text)) if needs_escapes else ('"{}"', text)


def _string(text: pl.Expr) -> pl.Expr:
    """A JSON string, or `null`. polars encodes only structs, so this is cut out of `{"a":...}`."""
    return pl.struct(a=text).struct.json_encode().str.slice(5).str.head(-1)
