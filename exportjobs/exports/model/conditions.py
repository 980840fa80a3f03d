"""Typed values, and the plain conditions that every filter is reduced to before a source sees it."""

import re
from typing import Any, NamedTuple

from exportjobs.exports.model.columns import SourceColumn

ORDERINGS = {"lt": "<", "lte": "<=", "gt": ">", "gte": ">="}
COMPARISONS = {"eq": "=", "ne": "<>", **ORDERINGS}


class Owner(str):
    """The type of `:owner` and of text in the trusted context. It must match exactly, whatever type it meets."""

    @staticmethod
    def is_integer(text: str) -> bool:
        """Whether this is the one plain spelling of a whole number. No database has an exact type with more digits."""
        return bool(re.fullmatch("0|-?[1-9][0-9]{0,64}", text))

    @staticmethod
    def mimics_number(text: str) -> bool:
        """Whether a database may read this owner as a number that is written otherwise, as it reads `007` as 7."""
        number = r"(?i)\s*[+-]?(\.?\d[\d_]*\.?[\d_]*(e[+-]?\d+)?|0[xob][\da-f_]+)\s*"
        return bool(re.fullmatch(number, text)) and not Owner.is_integer(text)


class Zones(NamedTuple):
    job: str
    source: str | None  # The zone of the timestamps that are stored with none, if the dataset declares it.


class Value(NamedTuple):
    value: Any  # None, a `kind`, or a list of them.
    kind: type  # A param's type or `Owner`. In a condition it may also be `time` or `bytes`.
    many: bool = False  # True for a list param, even if its value is None.
    zones: Zones | None = None  # A date or a datetime param has these.

    @property
    def items(self) -> list[Any]:
        return self.value if isinstance(self.value, list) else [self.value]


class Condition(NamedTuple):
    """`operator` is one of `COMPARISONS`; `in` with a list; `null` with a bool; or `matches` with a `TextPattern`."""

    column: SourceColumn
    operator: str
    operand: Value


class AnyOf(NamedTuple):
    """An OR of `options`, each of which is an AND of conditions.

    If `negated`, it holds for all other values but NULL.
    """

    column: SourceColumn
    options: tuple[tuple["Condition | AnyOf", ...], ...]
    negated: bool = False
