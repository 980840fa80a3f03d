"""Columns and their kinds. This module loads no polars, so that the web side can describe a dataset cheaply."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum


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


@dataclass(frozen=True)
class Column:
    name: str  # unique within a dataset: a repeated name has a suffix by now
    kind: Kind
    precision: int | None = None  # of a decimal, where declared
    scale: int | None = None
    unsigned: bool = False  # an integer that may need all 64 bits


def unique_names(names: Sequence[str]) -> list[str]:
    """Give each repeat of a name the first free suffix: `id`, `id_2`, `id_3`."""
    taken, counts, unique = set(names), dict.fromkeys(names, 0), []
    for name in names:
        counts[name] += 1
        while counts[name] > 1 and f"{name}_{counts[name]}" in taken:
            counts[name] += 1
        unique.append(f"{name}_{counts[name]}" if counts[name] > 1 else name)
    return unique
