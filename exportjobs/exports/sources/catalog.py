"""The columns of SQL datasets, remembered for a short time, so that a request can be checked before it is a job."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Protocol
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary

from exportjobs.errors import ConfigError, JobError, Unavailable
from exportjobs.exports.model.columns import SourceColumn
from exportjobs.exports.sources.base import CONNECT_TIMEOUT, Session, Source
from exportjobs.exports.sources.interruptible import after, opened
from exportjobs.exports.sql.select import Relation

LOOKUP_WAIT = 2  # A request waits this many seconds to learn the columns, and then goes on without them.
LOOKUP_LIFE = 10


class Described(Protocol):
    def sample(self) -> Relation:
        """Return what a job would read, with stand-ins for the values that only a job has."""


class Catalog:
    """The datasets of one source. Their columns are looked up together, over one connection."""

    def __init__(self, source: Source) -> None:
        self.members: WeakSet[Described] = WeakSet()
        self._source = source
        self._lookups: WeakKeyDictionary[Described, _Lookup] = WeakKeyDictionary()
        self._slow_until = 0.0  # Until then, no request waits for this database again.

    def columns(self, dataset: Described, with_others: bool) -> list[SourceColumn]:
        """Return the columns, or none if the database is slow.

        `with_others` looks up the source's other datasets too.
        """
        now = time.monotonic()
        if self._is_stale(dataset, now):
            if now < self._slow_until:
                return []
            others = [other for other in list(self.members) if self._is_stale(other, now)] if with_others else []
            lookups = {member: _Lookup(member.sample(), now) for member in dict.fromkeys([dataset, *others])}
            self._lookups.update(lookups)
            arguments = [self._source, list(lookups.values())]
            threading.Thread(target=_look_up, args=arguments, name="exportjobs-describe", daemon=True).start()
        lookup = self._lookups[dataset]
        if not lookup.done.wait(lookup.started + LOOKUP_WAIT - now):
            self._slow_until = lookup.started + LOOKUP_LIFE
        return lookup.columns

    def _is_stale(self, dataset: Described, now: float) -> bool:
        lookup = self._lookups.get(dataset)
        return lookup is None or now > lookup.started + LOOKUP_LIFE


class _Lookup:
    def __init__(self, relation: Relation, started: float) -> None:
        self.relation, self.started, self.done = relation, started, threading.Event()
        self.columns: list[SourceColumn] = []


_catalogs: WeakValueDictionary[str, Catalog] = WeakValueDictionary()


def catalog_of(source: Source, dataset: Described) -> Catalog:
    """Add a dataset to its source's catalog, and return that."""
    catalog = _catalogs.setdefault(source.url, Catalog(source))
    catalog.members.add(dataset)
    return catalog


@contextmanager
def for_operator(connect: Callable[[], Session]) -> Iterator[Session]:
    """Open a session for a quick question. Its errors are `ConfigError`s, in the database's own words."""
    try:
        with opened(connect, after(CONNECT_TIMEOUT)) as session:
            yield session
    except (JobError, Unavailable) as error:
        raise ConfigError(str(error.__cause__ or error).strip()) from error


def _look_up(source: Source, lookups: Sequence[_Lookup]) -> None:
    """Errors are dropped here, since a job meets the same ones and reports them."""
    try:
        with suppress(ConfigError), for_operator(source.connect) as session:
            tables = {}
            with suppress(JobError):
                tables = session.describe_tables([each.relation.table for each in lookups if each.relation.table])
            for lookup in sorted(lookups, key=lambda lookup: lookup.relation.table not in tables):
                with suppress(JobError):
                    lookup.columns = tables.get(lookup.relation.table) or session.describe(lookup.relation)
                lookup.done.set()
    finally:
        for lookup in lookups:
            lookup.done.set()
