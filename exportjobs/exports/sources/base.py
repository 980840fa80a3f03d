"""What a database must provide to be exported from."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from exportjobs.errors import JobError, Unavailable
from exportjobs.exports.columns import Column
from exportjobs.exports.sources.sql import Dialect, Relation, Select

if TYPE_CHECKING:
    from exportjobs.exports.frames import Frame

CONNECT_TIMEOUT = 5
BLOCK_CELLS = 1 << 20  # a decoded cell takes 16 bytes, even if it is empty
BLOCK_SECONDS = 0.25  # so that a slow source still shows progress

# Fetched rows that are not yet decoded. One thread fetches the next block while another calls and writes this one.
Block = Callable[[], "Frame"]


@dataclass(frozen=True)
class EnumColumn(Column):
    """Text that can be compared only with one of its labels."""

    labels: tuple[str, ...] = ()


class UuidColumn(Column):
    """Text that can be compared only with a UUID."""


class Char32Column(Column):
    """`char(32)`, in which Django and SQLAlchemy keep a UUID with no hyphens."""

    @staticmethod
    def stored(text: str) -> str:
        is_uuid = re.fullmatch(r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", text)
        return text.replace("-", "").lower() if is_uuid else text


class OpaqueColumn(Column):
    """Text for a type whose values the database cannot compare, such as PostgreSQL's `xml`."""


class UntypedColumn(Column):
    """A column with no type that we know, such as `count(*)` in SQLite. Each frame gives it the kind of its values."""


class Session(ABC):
    """One read-only connection. It passes between threads, but only `interrupt` is called beside another method.

    Its methods raise `source_down()`, `bad_value()` or `bad_query()`, from the driver's error.
    """

    @abstractmethod
    def tables(self) -> list[tuple[str, ...]]:
        """The tables and views, each as its name, after its schema's where that is needed to find it."""

    @abstractmethod
    def describe(self, relation: Relation) -> list[Column]:
        """All of the relation's columns, found without running it. Names may repeat."""

    @abstractmethod
    def estimate(self, select: Select) -> int | None:
        """A cheap guess at the number of rows, which need not heed the limit."""

    @abstractmethod
    def fetch(self, select: Select, emit: Callable[[Block], None]) -> None:
        """Emit the rows, from one snapshot, in blocks bounded in bytes. `emit` raises when no more are wanted."""

    @abstractmethod
    def interrupt(self) -> None:
        """Stop the statement that is running, if any. It is called again and again until the work has stopped."""

    @abstractmethod
    def close(self) -> None: ...


class Source(ABC):
    """A database. Making one checks its URL, raising `ConfigError`, and opens nothing."""

    dialect: ClassVar[Dialect]

    def __init__(self, url: str) -> None:
        self.url = url

    @abstractmethod
    def connect(self) -> Session:
        """Raise `source_down()` if the database does not answer in `CONNECT_TIMEOUT` seconds."""


def block_bytes(width: int) -> int:
    """How large a block of that many columns should be. Each column has a fixed cost, so a wide block is larger."""
    return min(max(2 << 20, width * (16 << 10)), 4 << 20)


def source_down() -> Unavailable:
    return Unavailable("the dataset's database is not available")


def bad_value() -> JobError:
    message = "a value in params or where, or the owner, does not fit the type that the database needs"
    return JobError(message, code="invalid_request")


def bad_query() -> JobError:
    return JobError("the dataset's query failed; the service's log has the reason", code="source_error")
