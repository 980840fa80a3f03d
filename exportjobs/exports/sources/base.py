"""What a database must provide to be exported from."""

import copy
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, ClassVar, Self

from exportjobs.errors import JobError, Outage, Unavailable
from exportjobs.exports.model.columns import SourceColumn
from exportjobs.exports.sources.source_state import Horizon, Identity
from exportjobs.exports.sql.select import Condition, Dialect, Relation, Select, Value

if TYPE_CHECKING:
    from exportjobs.exports.model.frames import Frame

CONNECT_TIMEOUT = 5
BLOCK_CELLS = 1 << 20  # A decoded cell takes 16 bytes, even if it is empty.
MOST_BLOCK_BYTES = 4 << 20
RANGE_BYTES = 7 << 19  # A range of this size is usually one block of rows.
BLOCK_SECONDS = 0.25  # A block is sent on after this long, so that a slow source still shows progress.
NUMBER = r"\s*[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d{1,3})?\s*"


@dataclass(frozen=True)
class Block:
    """Fetched rows that are not yet decoded. Calling it decodes them into a frame, perhaps on another thread."""

    decode: Callable[[], "Frame"]
    size: float  # About how many bytes the rows take.

    def __call__(self) -> "Frame":
        return self.decode()


class Session(ABC):
    """One read-only connection. It passes between threads, but only `interrupt` is called beside another method.

    Its methods raise one of the errors that are made at the end of this module, from the driver's error.
    """

    def horizon(self, now: datetime, sleep: Callable[[float], None]) -> Horizon:
        """Say how far the commits have come. This is called before `begin`, and `now` is by our clock."""
        return Horizon(now, follows_rows=True, is_replica=True)

    def identity(self, relation: Relation) -> Identity:
        """Say which source this is. This is called after `begin`."""
        return Identity()

    def tests_for_no_time(self, select: Select, stamp: SourceColumn) -> list[Condition]:
        """Return tests, of which one holds for each row whose `changed_by` column is NULL or is no time."""
        return [Condition(stamp, "null", Value(True, bool))]

    def oldest_uncommitted(self, select: Select, stamp: SourceColumn) -> str | None:
        """Return the oldest stamp that an open transaction has written among these rows, if `horizon` cannot see it.

        The session may take a new snapshot, so this is called before any row is read.
        """
        return None

    def begin(self, relations: Sequence[Relation]) -> None:  # noqa: B027
        """Take the snapshot from which these relations will be read. Any call after the first does nothing.

        List a relation once for each `fetch` that must see this snapshot. If only one is listed, SQLite may end the
        snapshot as soon as that has been read.
        """

    @abstractmethod
    def tables(self) -> list[tuple[str, ...]]:
        """The tables and views, each as its name, after its schema's where that is needed to find it."""

    @abstractmethod
    def describe(self, relation: Relation) -> list[SourceColumn]:
        """All of the relation's columns, found without running it. Names may repeat."""

    def describe_tables(self, tables: Sequence[tuple[str, ...]]) -> dict[tuple[str, ...], list[SourceColumn]]:
        """Return the columns of those tables that can be described together, faster than one at a time."""
        return {}

    def unbound_tables(self, relation: Relation) -> list[str]:
        """Return the tables with row-level security of which the relation would give every tenant's rows."""
        return []

    def prepare(self, select: Select) -> None:  # noqa: B027
        """Change any settings of the session that this statement needs."""

    @abstractmethod
    def estimate(self, select: Select) -> int | None:
        """A cheap estimate of the number of rows, which need not heed the limit. None is better than a wild guess."""

    @abstractmethod
    def fetch(self, select: Select, emit: Callable[[Block], None]) -> int | None:
        """Emit the rows, from one snapshot, in blocks bounded in bytes. `emit` raises when no more are wanted.

        A session that can read a range as one block returns the number of bytes, by which the next range is sized.
        """

    def page_ranges(self, select: Select, fewest: int) -> Iterator[Select] | None:
        """Split a scan of a table into ranges of its pages, if that is possible and gives at least so many."""
        return None

    def seeks(self, select: Select) -> bool:
        """Whether ranges of this statement's key can each be read alone, by an index. If unknown, that is assumed."""
        return True

    def sorts_as_it_compares(self, select: Select, column: SourceColumn) -> bool:
        """Whether ORDER BY and `<` agree on a column, so that a value can mark a place among the rows."""
        return True

    def primary_key(self, relation: Relation) -> list[str]:
        """Return the names of the columns in a table's primary key. A query or a view has none."""
        return []

    def inputs(self, select: Select) -> object | None:
        """Return what decides a statement's rows apart from the snapshot, or None if that cannot be known.

        Sessions that share a snapshot and have equal inputs give the same rows.
        """
        return ()

    def share_snapshot(self) -> str | None:
        """Return a name by which other sessions can read from this one's snapshot, if they can."""
        return None

    def follow(self, snapshot: str | None, relation: Relation) -> None:
        """Begin as one more stream of another session's export. This must not wait long for a lock."""
        self.begin([relation])
        self.describe(relation)

    @abstractmethod
    def interrupt(self) -> None:
        """Stop the statement that is running, if any. It is called again and again until the work has stopped."""

    @abstractmethod
    def close(self) -> None: ...


class Source(ABC):
    """A database. Making one checks its URL, raising `ConfigError`, and opens nothing."""

    dialect: ClassVar[Dialect]
    shares_snapshots: ClassVar[bool] = False
    setup: tuple[Relation, ...] = ()  # Each session runs these statements first.

    def __init__(self, url: str) -> None:
        self.url = url

    @property
    def key(self) -> str:
        """Datasets can share a session only if their sources have the same key."""
        return f"{self.url} {self.setup}"

    def with_setup(self, statements: Iterable[Relation]) -> Self:
        source = copy.copy(self)
        source.setup = tuple(statements)
        return source

    @abstractmethod
    def connect(self) -> Session:
        """Raise `source_down()` if the database does not answer in `CONNECT_TIMEOUT` seconds, or `login_refused()`."""


def block_bytes(width: int) -> int:
    """How large a block of that many columns should be. Each column has a fixed cost, so a wide block is larger."""
    return min(max(2 << 20, width * (16 << 10)), MOST_BLOCK_BYTES)


def is_number_or_moment(operand: str) -> bool:
    """Whether an operand is a number, a date or a time. In an untyped column, `gt` and the like skip words for it."""
    return bool(re.fullmatch(NUMBER, operand) or re.match(r"\s*(\d{4}-\d\d-\d\d|\d+:\d\d|-?\d+ days?)", operand))


def source_down() -> Outage:
    """The database is away: it refused or dropped the connection, is silent, or is starting. The job waits for it."""
    return Outage("the dataset's database is not available")


def source_busy(reason: str) -> Unavailable:
    """The database is there, but gave up on this statement. The job runs again while it has attempts left."""
    return Unavailable(f"the dataset's database stopped the export: {reason}")


def login_refused() -> JobError:
    return bad_query("the dataset's database refused the connection; check the user, password and name in its URL")


def bad_value() -> JobError:
    message = "a value in params or where, or the owner, does not fit the type that the database needs"
    return JobError(message, code="invalid_request")


def bad_query(message: str = "the dataset's query failed; the service's log has the reason") -> JobError:
    return JobError(message, code="source_error")
