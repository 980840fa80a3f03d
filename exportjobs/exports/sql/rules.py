"""How one database compares values, as `owners.py` and `params.py` need to know it."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import ClassVar

from exportjobs.errors import JobError
from exportjobs.exports.model.conditions import Value
from exportjobs.exports.sql.reach import Holds, TableColumn


class Rules(ABC):
    """How one connection's database compares values. `other` is always the SQL of an expression."""

    text_cast: ClassVar[str] = "cast({} as text)"  # Refusals show this and the next four as spellings that work.
    number_cast: ClassVar[str] = "cast({} as bigint)"
    exact_column: ClassVar[str]
    prefix_test: ClassVar[str]
    builders: ClassVar[str]  # These make JSON, an array or a test of a key from an owner, without parsing it.
    collated: ClassVar[str] = ""  # This gives text an exact collation, if one can overrule any column's.
    like_has_escapes: ClassVar[bool] = True  # With no ESCAPE clause, a backslash makes a wildcard plain.
    needs_help_with_moments: ClassVar[bool] = False  # It has no type for a datetime, so it needs `compare_moment`.
    stores: ClassVar[Collection[Holds]] = tuple(Holds)
    has_strict_types: ClassVar[bool] = False  # It refuses to compare or cast what does not fit, and never bends it.
    keeps_text_from_numbers: ClassVar[bool] = False  # The text `7` does not equal a computed 7.
    arrows_take_paths: ClassVar[bool] = False  # It reads the text after `->` as a JSON path, and not as a key.
    cast_drops_collation: ClassVar[bool] = False
    own_casts: ClassVar[Collection[str]] = ()  # A cast to one of these types asks for that type's own comparisons.
    moment: ClassVar[Holds] = Holds.TIMESTAMPTZ  # The type of a datetime that meets no column.
    # These functions (see `Use.taker`) are exact for an owner even beside a column with a loose collation.
    exact_takers: Collection[str] = ()

    def __init__(self) -> None:
        self._columns: dict[tuple[str, ...], Sequence[TableColumn]] = {}

    def columns(self, names: Collection[str]) -> Sequence[TableColumn]:
        """Return the columns of every table and view that has one of these names."""
        if (key := tuple(names)) not in self._columns:
            self._columns[key] = self.look_up(names)
        return self._columns[key]

    @abstractmethod
    def look_up(self, names: Collection[str]) -> Sequence[TableColumn]: ...

    @property
    def is_exact(self) -> bool:
        """Whether every plain comparison with an owner is exact in this database as it is typed."""
        return False

    @property
    def like_ignores_case(self) -> bool:
        return False

    @abstractmethod
    def is_one_of(self, other: str, owners: Sequence[str]) -> str:
        """Return a condition that holds only for exactly these owners, can use an index, and is NULL for a NULL."""

    @abstractmethod
    def equals_text(self, other: str, text: str) -> str:
        """The same, for an expression that makes text of an owner."""

    @abstractmethod
    def misreads(self, owner: str) -> bool:
        """Whether the database could take this owner for a number that is another owner."""

    def confuses(self, column: TableColumn, owner: str) -> bool:
        """Whether this column's collation could hold other text to be equal to this owner."""
        return column.has_loose_collation

    def compare_moment(self, other: str, operator: str, value: Value) -> str:
        """Return a comparison with a datetime that reads `other` as one, however it is spelled."""
        raise NotImplementedError


class Refusal(JobError):
    """A query that could give the wrong rows. The message shows a spelling that would not."""

    def __init__(self, message: str) -> None:
        super().__init__(message, code="source_error")
