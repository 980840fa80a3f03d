"""Values of many megabytes, which go to the file in chunks because polars would copy each of them many times.

Such a value is cut to its first chunk and a mark. The frame is encoded as usual, and the other chunks replace the mark.
"""

import base64
import codecs
import re
import secrets
from collections.abc import Callable, Iterator
from dataclasses import replace

import polars as pl

from exportjobs.exports.model.columns import Kind
from exportjobs.exports.model.frames import Frame

LONG_BYTES = 4 << 20
CHUNK_BYTES = 3 << 16  # This is more than an XLSX cell holds, and base64 needs a multiple of three.
MARK = secrets.token_hex(16)

Tail = tuple[Kind, Iterator[str]]


def shortened(frame: Frame, suffix: str = "") -> tuple[Frame, list[Tail]]:
    """Return the frame with each long value cut short, and what was cut off. `suffix` follows each mark."""
    tails: list[Tail] = []
    if frame.values.estimated_size() < LONG_BYTES:
        return frame, tails
    values = {series.name: series for series in frame.values}
    for column in frame.columns:
        series = values[column.name]
        if column.kind not in (Kind.TEXT, Kind.JSON, Kind.BYTES) or series.estimated_size() < LONG_BYTES:
            continue
        if len(series) > 1 and not (series.cast(pl.Binary).bin.size() >= LONG_BYTES).any():
            continue
        texts = []
        for data in series.cast(pl.Binary).to_list():
            if data is None or len(data) < LONG_BYTES:
                texts.append(data if data is None else "".join(_chunks(data, series.dtype)))
            else:
                chunks = _chunks(data, series.dtype)
                texts.append(f"{next(chunks)}{MARK}{len(tails)}x{suffix}")
                tails.append((column.kind, chunks))
        values[column.name] = pl.Series(texts, dtype=pl.String)
    return replace(frame, values=pl.DataFrame(values)) if tails else frame, tails


def completed(
    block: bytes, tails: list[Tail], escape: Callable[[Kind, str], bytes], suffix: str = ""
) -> Iterator[bytes]:
    """Yield an encoded block of a shortened frame, with what was cut off in place of its marks."""
    first, *rest = re.split(f"{MARK}([0-9]+)x{suffix}".encode(), block) if tails else [block]
    yield first
    for number, between in zip(rest[::2], rest[1::2], strict=True):
        kind, chunks = tails[int(number)]
        yield from (escape(kind, chunk) for chunk in chunks)
        yield between


def _chunks(data: bytes, type: pl.DataType) -> Iterator[str]:
    """The value's text form, a little at a time."""
    slices = (data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES))
    return codecs.iterdecode(map(base64.b64encode, slices) if type == pl.Binary else slices, "utf-8")
