"""Columns and their kinds. This module loads no polars, so that the web side can describe a dataset cheaply."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import StrEnum

MAX_PRECISION = 38  # The most digits of a decimal that readers of Parquet agree on.
DEFAULT_SCALE = 18  # The places of a decimal that declares none.
# Cells of at least this average size are split and joined in Python, which copies bytes faster than polars but has a
# cost for each cell.
LONG_CELL_BYTES = 512


class Kind(StrEnum):
    INTEGER = "integer"
    DECIMAL = "decimal"
    FLOAT = "float"
    BOOLEAN = "boolean"
    DATE = "date"
    TIME = "time"
    TIMESTAMP = "timestamp"
    TIMESTAMPTZ = "timestamptz"
    JSON = "json"  # An array has this kind too.
    BYTES = "bytes"
    TEXT = "text"  # Any other type has this kind, with the database's own text.


CLOCK_KINDS = (Kind.TIME, Kind.TIMESTAMP, Kind.TIMESTAMPTZ)


@dataclass(frozen=True)
class SourceColumn:
    """A column as its source describes it. The public `Column`, which authors of datasets write, is in `declared`."""

    name: str  # It is unique within a dataset, since a repeated name is given a suffix.
    kind: Kind
    precision: int | None = None  # of a decimal, where declared
    scale: int | None = None
    unsigned: bool = False  # an integer that may need all 64 bits

    def __post_init__(self) -> None:
        # A host may give a subclass of str, as SQLAlchemy does for a table's columns. polars and msgspec take none.
        object.__setattr__(self, "name", str.__str__(self.name))

    def for_loader(self, dialect: str) -> "SourceColumn":
        """Return the column as it must be read for CSV in that `options.dialect`."""
        return self


@dataclass(frozen=True)
class EnumColumn(SourceColumn):
    """Text that can be compared only with one of its labels."""

    labels: tuple[str, ...] = ()


class ChoiceColumn(SourceColumn):
    """MySQL's `ENUM` or `SET`, which is compared as text, but sorted in the order of its definition."""


class UuidColumn(SourceColumn):
    """Text that can be compared only with a UUID."""


class Char32Column(SourceColumn):
    """`char(32)`, in which Django and SQLAlchemy keep a UUID with no hyphens."""

    @staticmethod
    def stored(text: str) -> str:
        is_uuid = re.fullmatch(r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", text)
        return text.replace("-", "").lower() if is_uuid else text


class FlagColumn(SourceColumn):
    """MySQL's `TINYINT(1)`. It is an integer, but often stands for a boolean, so it can be compared with either."""


class DurationColumn(SourceColumn):
    """Python's `timedelta`, which is written as text and compared by its length."""


class OpaqueColumn(SourceColumn):
    """Text for a type whose values the database cannot compare, such as PostgreSQL's `xml`."""


class StampColumn(SourceColumn):
    """A `changed_by` column in SQLite. In a filter, a cell that holds no time counts as NULL."""


class UntypedColumn(SourceColumn):
    """A column with no type that we know, such as `count(*)` in SQLite. Each frame gives it the kind of its values."""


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
