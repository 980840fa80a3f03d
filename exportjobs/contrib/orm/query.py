"""What an ORM must provide to be exported from.

There are two ways to read a query. `rows` lets the ORM make them, which is always right. `statement` only takes the
SQL that the ORM would send, and is used for rows only where those are known to be the same.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import UTC, tzinfo
from typing import Any, NamedTuple

from exportjobs.errors import ConfigError, JobError
from exportjobs.exports.model.columns import SourceColumn
from exportjobs.exports.sources.base import bad_query
from exportjobs.exports.sql.select import AnyOf, Condition

BATCH = 2000  # This many objects are in memory at once, and have their related objects loaded together.
SEPARATOR = "__"

# It is given the driver's cursor after all of the host's hooks have run, and returns the one that the ORM will use.
Hook = Callable[[Any], Any]
Test = Condition | AnyOf


class Declined(Exception):
    """The statement cannot be taken from the ORM, so the ORM must read the rows."""


class Link(ABC):
    """An ORM's own connection. Only `connect_again` may be called from another thread than the job's."""

    key: str  # Queries whose links have the same key can share a snapshot.
    vendor: str  # It is "postgresql", "mysql" or "sqlite", or the name of a database that gets no special treatment.
    errors: tuple[type[Exception], ...]  # The ORM's and the driver's classes of database errors.
    zone: tzinfo = UTC  # The zone in which the ORM stores an instant where the database has no type for one.

    @property
    @abstractmethod
    def driver(self) -> Any:
        """The driver's open connection."""

    @property
    @abstractmethod
    def in_hosts_transaction(self) -> bool:
        """Whether the host has begun a transaction, which we must neither end nor change."""

    @abstractmethod
    def transaction(self) -> AbstractContextManager[object]:
        """Keep the statements in one transaction, in a way that the ORM knows of."""

    @abstractmethod
    def connect_again(self) -> Any:
        """Return one more of the driver's connections. MySQL needs it to cancel a statement."""

    def close(self) -> None:  # noqa: B027
        """Give back whatever was opened for the export."""


@dataclass(frozen=True)
class Lookup:
    """Columns whose values are found for a batch of rows at a time, by the values in the column `key`."""

    key: str
    names: Sequence[str]
    find: Callable[[list[Any]], Mapping[str, Sequence[Sequence[Any]]]]  # It gives the rows for each key's `str`.
    is_many: bool = True


class Statement(NamedTuple):
    """The SQL for some columns."""

    send: Callable[[Hook], None]  # It passes the SQL through the host's hooks and then ours. It may raise `Declined`.
    places: dict[str, int | str]  # Each column that the SQL selects, with its position or its label there.
    lookups: Sequence[Lookup] = ()
    is_exact: bool = False  # Whether the database's rows and the lookups are known to give what the objects hold.
    width: int | None = None  # If the final SQL has another number of columns, it is not exact after all.


class OrmRows(NamedTuple):
    names: Sequence[str]
    rows: Generator[Sequence[Any], None, None]
    lookups: Sequence[Lookup] = ()


class Narrowing(NamedTuple):
    """What the database is to do for `rows`. It names only columns for which `can_narrow_by` holds."""

    tests: Sequence[Test] = ()
    order: Sequence[tuple[str, bool]] = ()  # True is for descending.
    limit: int | None = None  # The query may ignore this.


class OrmQuery(ABC):
    """One job's queryset or select. Each method takes the link to use, which in a bundle is another member's."""

    link: Link
    columns: dict[str, SourceColumn]  # All that may be asked for. One whose values must tell its type is untyped.
    keys: dict[str, SourceColumn]  # The columns that lookups may use as their keys.
    labels: Mapping[str, str] = {}
    choices: Mapping[str, Sequence[tuple[Any, str]]] = {}
    primary_key: Sequence[str] = ()

    @abstractmethod
    def definition(self, sql: str, params: Any) -> object:
        """Return what chooses the rows, as every process spells it. `sql` and `params` are the final ones."""

    @abstractmethod
    def can_narrow_by(self, name: str) -> bool:
        """Whether the database can filter and sort by a column, with no other change to the rows."""

    @abstractmethod
    def statement(self, link: Link, names: Sequence[str]) -> Statement: ...

    @abstractmethod
    def rows(self, link: Link, names: Sequence[str], narrowing: Narrowing, hook: Hook) -> OrmRows: ...


def lacks_column(name: str, reason: str) -> JobError:
    """The reason may name the host's other columns, so it goes only to the log and to admins."""
    error = bad_query(f"the dataset has a column that its queryset or select lacks: {name!r}")
    error.__cause__ = ConfigError(reason)
    return error


def not_many(name: str) -> JobError:
    return bad_query(f"the dataset's column {name!r} has join, which needs a path through a many-valued relation")


def by_relation(prefixes: Mapping[str, object], joined: Sequence[str]) -> list[list[str]]:
    """Group many-valued columns by the relation that multiplies them. A column with `join` multiplies nothing."""
    groups: dict[object, list[str]] = {}
    for name, prefix in prefixes.items():
        groups.setdefault((prefix, name if name in joined else None), []).append(name)
    return list(groups.values())
