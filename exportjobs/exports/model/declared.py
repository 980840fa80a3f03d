"""The public `Column`: what a dataset's author says about a column. `SourceColumn` is what a source finds."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from exportjobs.errors import ConfigError, unknown
from exportjobs.exports.model import columns
from exportjobs.exports.model.columns import MAX_PRECISION, Kind, unique_names
from exportjobs.exports.model.layout import Layout

MAX_FORMAT = 255  # the longest number format that Excel takes


@dataclass(frozen=True)
class Column:
    """One of a dataset's `columns=`. Requests use `name`.

    `label` is the heading in CSV and XLSX. It may be a lazy string or a function, and is read while the job runs.
    `type`, such as `"date"` or `"decimal(18,2)"`, is the column's type in every file; a value that does not fit it
    fails the job. `format` is an XLSX number format, such as `"#,##0.00"`.

    Two more are for a queryset or a `select`. `value` computes the column from each object. `join`, such as `", "`,
    puts all the values of a many-valued path in one cell.
    """

    name: str
    _: KW_ONLY
    label: object = None
    type: str | None = None
    format: str | None = None
    value: Callable[[Any], Any] | None = None
    join: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise ConfigError(f"a column's name must be text, not {self.name!r}")
        if self.format is not None and not (
            isinstance(self.format, str) and re.fullmatch(rf"[^\x00-\x1f]{{1,{MAX_FORMAT}}}", self.format)
        ):
            raise ConfigError(f"column {self.name!r}: format must be a spreadsheet's number format, such as #,##0.00")
        if self.value is not None and not callable(self.value):
            raise ConfigError(f"column {self.name!r}: value must be a function of one object")
        if self.join is not None and (not isinstance(self.join, str) or self.value):
            raise ConfigError(f'column {self.name!r}: join must be text, such as ", ", and does not go with value')
        self.typed()

    def heading(self) -> str | None:
        """The label as text, in the language that is active on this thread."""
        return None if self.label is None else str(self.label() if callable(self.label) else self.label)

    def typed(self) -> columns.SourceColumn | None:
        """The column as its declared type describes it, or None if it declares no type."""
        if self.type is None:
            return None
        text = str(self.type).strip().lower()
        if sized := re.fullmatch(r"decimal\s*\(\s*(\d{1,9})\s*(?:,\s*(\d{1,9})\s*)?\)", text):
            precision, scale = int(sized[1]), int(sized[2] or 0)
            if not max(scale, 1) <= precision <= MAX_PRECISION:
                limits = f"1 to {MAX_PRECISION} digits, and no more decimal places than digits"
                raise ConfigError(f"column {self.name!r}: a decimal has {limits}")
            return columns.SourceColumn(self.name, Kind.DECIMAL, precision, scale)
        if text == Kind.DECIMAL:
            raise ConfigError(f"column {self.name!r}: give the decimal's digits and places, as in decimal(18,2)")
        if text not in list(Kind):
            raise ConfigError(f"column {self.name!r}: {unknown('type', self.type, map(str, Kind))}")
        return columns.SourceColumn(self.name, Kind(text))


def declare(given: Iterable[str | Column] | None) -> dict[str, Column]:
    """A dataset's `columns=`, by the names that requests use. A repeated name has a suffix in its key."""
    wrong = ConfigError("columns must be a list of names, or of Column objects")
    if isinstance(given, str) or not isinstance(given, Iterable | None):
        raise wrong
    declared = [Column(item) if isinstance(item, str) else item for item in given or ()]
    if not all(isinstance(column, Column) for column in declared):
        raise wrong
    return dict(zip(unique_names([column.name for column in declared]), declared, strict=True))


def layout(title: str, declared: Mapping[str, Column]) -> Layout:
    labels = {name: heading for name, column in declared.items() if (heading := column.heading()) is not None}
    return Layout(title, labels, {name: column.format for name, column in declared.items() if column.format})


def types(declared: Mapping[str, Column], given: object = None) -> dict[str, columns.SourceColumn]:
    """Return the columns that have a declared type, from a dataset's `columns=` and its `types=`, by name."""
    given = {} if given is None else given
    if not (isinstance(given, Mapping) and all(isinstance(text, str) for text in (*given, *given.values()))):
        raise ConfigError('types must map the names of columns to types, such as {"total": "decimal(18,2)"}')
    for name in given if declared else ():
        if name not in declared:
            raise ConfigError(f"types: {unknown('column', name, declared)}")
        if declared[name].type is not None:
            raise ConfigError(f"column {name!r} has a type both in columns and in types; leave one out")
    merged = {**declared, **{name: Column(name, type=type) for name, type in given.items()}}
    return {name: replace(typed, name=name) for name, column in merged.items() if (typed := column.typed())}
