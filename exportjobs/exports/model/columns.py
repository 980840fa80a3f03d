"""Columns and their kinds. This module loads no polars, so that the web side can describe a dataset cheaply."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum

MAX_PRECISION = 38  # The most digits of a decimal that readers of Parquet agree on.


class Kind(StrEnum):
    INTEGER = "integer"
    DECIMAL = "decimal"
    FLOAT = "float"
    BOOLEAN = "boolean"
    DATE = "date"
    TIME = "time"
    TIMESTAMP = "timestamp"
    TIMESTAMPTZ = "timestamptz"
    JSON = "json"  # arrays too
    BYTES = "bytes"
    TEXT = "text"  # and anything else, as the database's own text


CLOCK_KINDS = (Kind.TIME, Kind.TIMESTAMP, Kind.TIMESTAMPTZ)


@dataclass(frozen=True)
class SourceColumn:
    """A column as its source describes it. The public `Column`, which authors of datasets write, is in `declared`."""

    name: str  # unique within a dataset: a repeated name has a suffix by now
    kind: Kind
    precision: int | None = None  # of a decimal, where declared
    scale: int | None = None
    unsigned: bool = False  # an integer that may need all 64 bits


def column_named(name: str, columns: Sequence[SourceColumn]) -> SourceColumn | None:
    """The column with that very name, or else with that name in another letter case."""
    by_name = {column.name.casefold(): column for column in columns} | {column.name: column for column in columns}
    return by_name.get(name) or by_name.get(name.casefold())


def unique_names(names: Sequence[str], fold: Callable[[str], str] = str) -> list[str]:
    """Give each repeat of a name the first free suffix: `id`, `id_2`, `id_3`. Names repeat if they `fold` alike."""
    keys = [fold(name) for name in names]
    taken, counts, unique = set(keys), dict.fromkeys(keys, 0), []
    for name, key in zip(names, keys, strict=True):
        counts[key] += 1
        while counts[key] > 1 and f"{key}_{counts[key]}" in taken:
            counts[key] += 1
        unique.append(f"{name}_{counts[key]}" if counts[key] > 1 else name)
    return unique
