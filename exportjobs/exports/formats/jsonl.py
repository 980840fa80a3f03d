"""JSON Lines: an object for each row."""

import json
from collections.abc import Iterator
from functools import lru_cache

import polars as pl

from exportjobs.exports.columns import Column, Kind
from exportjobs.exports.fields import Field, unpack
from exportjobs.exports.formats import Target
from exportjobs.exports.formats.streams import Piece, lines, stream
from exportjobs.exports.frames import Frame

NOT_FINITE = ["NaN", "Infinity", "-Infinity"]


def write(columns: tuple[Column, ...], frames: Iterator[Frame], target: Target) -> None:
    with stream(target.file.write, target.compression) as out:
        for frame in frames:
            table, fields = unpack(frame)
            for block in lines(table, "{{", [_member(field, target.options.timezone) for field in fields], "}}"):
                out(block)


@lru_cache(4096)
def _member(field: Field, timezone: str) -> Piece:
    name = json.dumps(field.column.name, ensure_ascii=False).replace("{", "{{").replace("}", "}}")
    template, value = _value(field, timezone)
    if field.has_nulls and field.column.kind is not Kind.TEXT:
        value = value if template == "{}" else pl.format(template, value)
        template, value = "{}", value.fill_null(_string(field.misfit) if field.has_misfits else "null")
    return f"{'' if field.key == '0' else ','}{name}:{template}", value


def _value(field: Field, timezone: str) -> Piece:
    text = field._replace(has_misfits=False).text(timezone)
    match field.column.kind:
        case Kind.INTEGER | Kind.BOOLEAN:
            return "{}", text
        case Kind.FLOAT:
            return "{}", text.replace(NOT_FINITE, [f'"{word}"' for word in NOT_FINITE])
        case Kind.JSON:  # valid JSON has a raw line break only between its tokens
            return "{}", text.str.replace_many(["\n", "\r"], " ")
        case Kind.TEXT:
            return "{}", _string(field.text(timezone))
        case _:
            return '"{}"', text


def _string(text: pl.Expr) -> pl.Expr:
    """A JSON string, or `null`. polars encodes only structs, so this is cut out of `{"a":...}`."""
    return pl.struct(a=text).struct.json_encode().str.slice(5).str.head(-1)
