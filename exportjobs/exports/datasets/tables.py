"""All the tables of a database: as a dataset for each, or as one bundle."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, Unpack

from exportjobs.errors import ConfigError, unknown
from exportjobs.exports.datasets.base import Dataset, DatasetOptions
from exportjobs.exports.datasets.bundle import Bundle
from exportjobs.exports.datasets.sql import SqlDataset
from exportjobs.exports.model.columns import unique_names
from exportjobs.exports.model.source_timezone import checked_timezone
from exportjobs.exports.sources import open_source
from exportjobs.exports.sources.base import Session, bad_query
from exportjobs.exports.sources.catalog import for_operator
from exportjobs.exports.sources.interruptible import connected
from exportjobs.exports.write.plan import Plan
from exportjobs.tasks.context import Context
from exportjobs.tasks.params import Params
from exportjobs.tasks.task import Task


def tables_of(url: str, allow: Iterable[str | int] = ()) -> list[SqlDataset]:
    """A dataset for each table and view in a database, but for our own, offered to admins and the allowed owners."""
    with for_operator(open_source(url).connect) as session:
        tables = _tables(session)
    owners = allow if isinstance(allow, str) else list(allow)
    return [SqlDataset(name, source=url, table=table, allow=owners, admins=True) for name, table in tables.items()]


class TablesBundle(Bundle):
    """A bundle of the tables and views that a database has when each job starts, less those in `exclude`.

    It holds every owner's rows, so only admins may export it unless `allow` names others.
    """

    only_reads = True

    def __init__(
        self,
        name: str,
        *,
        source: str,
        exclude: Collection[str] = (),
        source_timezone: str | None = None,
        **options: Unpack[DatasetOptions],
    ) -> None:
        for option in options.keys() & {"columns", "types"}:
            raise ConfigError(f"{name}: a bundle of tables takes no {option}")
        if isinstance(exclude, str) or not all(isinstance(table, str) for table in exclude):
            raise ConfigError(f"{name}: exclude must be a list of the names of tables")
        if options.get("allow") is None:
            options["allow"] = []
        options.setdefault("admins", True)
        Dataset.__init__(self, name, Params(), **options)
        self._source, self._exclude = open_source(source), frozenset(exclude)
        self._source_timezone = checked_timezone(name, source_timezone)

    def bind(self, tasks: Mapping[str, Task]) -> None:
        """The members are known only when a job starts."""

    def plans(self, ctx: Context, request: Mapping[str, Any]) -> dict[Dataset, Plan]:
        with connected(self._source, ctx.on_cancel) as session:
            bundle = self._as_bundle(session)
        return bundle.plans(ctx, request)

    def check(self) -> None:
        with for_operator(self._source.connect) as session:
            self._as_bundle(session)

    def _as_bundle(self, session: Session) -> Bundle:
        tables = _tables(session)
        for name in self._exclude - tables.keys():  # A misspelled name would let a private table out.
            raise bad_query() from ConfigError(f"exclude: {unknown('table', name, tables)}")
        members = [
            SqlDataset(name, source=self._source.url, table=table, source_timezone=self._source_timezone)
            for name, table in tables.items()
            if name not in self._exclude
        ]
        if not members:
            raise bad_query("the dataset's database has no table that its user may read")
        return Bundle(self.name, members, max_rows=self.max_rows)


def _tables(session: Session) -> dict[str, tuple[str, ...]]:
    """Return the tables and views by their datasets' names. A job store's own are left out."""
    tables = [table for table in session.tables() if not table[-1].lower().startswith("exportjobs_")]
    return dict(zip(unique_names([".".join(table) for table in tables]), tables, strict=True))
