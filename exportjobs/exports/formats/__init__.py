"""The file formats. Naming one, or checking its options, loads no polars; writing does."""

import importlib
import string
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, BinaryIO
from zoneinfo import available_timezones

import msgspec

from exportjobs.errors import InvalidRequest, unknown
from exportjobs.exports.columns import Column

if TYPE_CHECKING:
    from exportjobs.exports.frames import Frame

Warn = Callable[[str, str, int], None]  # code, detail, count


@dataclass(frozen=True)
class Format:
    module: str  # which holds its `write` function
    extension: str
    compressible: bool


FORMATS = {
    "csv": Format("csv", "csv", compressible=True),
    "jsonl": Format("jsonl", "jsonl", compressible=True),
    "parquet": Format("parquet.writer", "parquet", compressible=False),
    "xlsx": Format("xlsx.writer", "xlsx", compressible=False),
}
COMPRESSIONS = {"gzip": "gz", "zstd": "zst"}
DELIMITERS = frozenset(string.punctuation + " \t\x01\x1f") - set('"\\')


class Options(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How values are written. A format ignores the options that mean nothing to it."""

    delimiter: str = ","
    bom: bool = False
    escape_formulas: bool = True
    timezone: str = "UTC"
    truncate: bool = False

    def __post_init__(self) -> None:
        if self.delimiter not in DELIMITERS:
            raise InvalidRequest(
                "delimiter must be a tab, a space or an ASCII punctuation mark, but no quote or backslash"
            )
        if self.timezone != "UTC" and self.timezone not in _timezones():
            raise InvalidRequest(unknown("timezone", self.timezone, _timezones()))


@cache
def _timezones() -> list[str]:
    return sorted(available_timezones() - {"Factory", "localtime"})


class Widen(Exception):
    """These columns hold values that their Parquet type cannot. Write the file again, with them in `as_text`."""

    def __init__(self, columns: frozenset[str]) -> None:
        super().__init__(columns)
        self.columns = columns


@dataclass(frozen=True)
class Target:
    """What a format's writer is given beside the rows."""

    file: BinaryIO
    compression: str | None
    options: Options
    warn: Warn
    as_text: frozenset[str]


def file_name(stem: str, format: str, compression: str | None) -> str:
    name = f"{stem}.{FORMATS[format].extension}"
    return f"{name}.{COMPRESSIONS[compression]}" if compression else name


def write(
    format: str,
    compression: str | None,
    columns: Sequence[Column],
    frames: Iterator["Frame"],
    file: BinaryIO,
    options: Options,
    warn: Warn,
    as_text: frozenset[str] = frozenset(),
) -> None:
    """Write a whole file, which need not be seekable. `frames` is drawn on this thread, and its errors pass through."""
    writer = importlib.import_module(f"{__name__}.{FORMATS[format].module}")
    writer.write(tuple(columns), frames, Target(file, compression, options, warn, as_text))
