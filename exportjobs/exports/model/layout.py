"""The names and number formats that a file shows to a person."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Layout:
    """A table's name, and by column name its headings and its XLSX number formats."""

    title: str = "Sheet1"
    labels: Mapping[str, str] = field(default_factory=dict)
    number_formats: Mapping[str, str] = field(default_factory=dict)
