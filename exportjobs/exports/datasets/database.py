"""What all datasets in a database share: the steps from a connection to a request's rows."""

from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any, Unpack

from exportjobs.errors import ConfigError, JobError
from exportjobs.exports.datasets.base import Dataset, DatasetOptions
from exportjobs.exports.datasets.defaults import with_host_zone
from exportjobs.exports.datasets.planner import Planner
from exportjobs.exports.datasets.request_checks import parse_request
from exportjobs.exports.model.columns import SourceColumn, unique_names
from exportjobs.exports.model.request import ExportRequest
from exportjobs.exports.model.rows import Rows
from exportjobs.exports.model.source_timezone import zoned_rows
from exportjobs.exports.read.changes import Changes
from exportjobs.exports.read.cursors import Cursor, reason_for_reset, scope_of, source_of
from exportjobs.exports.read.prefetch import fetched
from exportjobs.exports.read.present_keys import select_keys
from exportjobs.exports.read.ranges import split
from exportjobs.exports.read.resume_key import Start, check_order, key_names, read_by_key
from exportjobs.exports.read.source_digest import source_digest
from exportjobs.exports.sources.base import Session, Source, bad_query
from exportjobs.exports.sources.interruptible import connected
from exportjobs.exports.sources.source_state import Identity
from exportjobs.exports.sql.select import Dialect, Relation, Select
from exportjobs.exports.write.plan import Plan
from exportjobs.tasks.context import Context
from exportjobs.tasks.params import Params


class DatabaseOptions(DatasetOptions, total=False):
    resume_by: str | Sequence[str] | None
    changed_by: str | None
    overlap: float | timedelta | None  # in seconds


class DatabaseDataset(Dataset):
    """A dataset whose rows come from a database. A subclass says where they are, by `locate`.

    `order_by` holds column names, each with an optional `desc`.
    """

    # Reading has no effect on the source, so an outage before the first row costs the job no attempt.
    only_reads = True
    context_names: Collection[str] = ()  # The names in a job's context that its SQL may use.
    declared_query: object = None  # This describes the table or query, as JSON. It is None if each job makes its own.
    # This is how many connections may read at once. With None, `read.ranges.split` decides.
    streams: int | None = 1
    source_timezone: str | None = None

    def __init__(
        self, name: str, params: Params, order_by: Sequence[str] = (), **options: Unpack[DatabaseOptions]
    ) -> None:
        resume_by = options.pop("resume_by", None)
        self.resume_by = () if resume_by is None else key_names(name, resume_by)
        self.changed_by, overlap = options.pop("changed_by", None), options.pop("overlap", None)
        super().__init__(name, params, **options)  # type: ignore[misc]
        if self.changed_by is None and overlap is not None:
            raise ConfigError(f"{name}: overlap goes with changed_by")
        self._changes = None if self.changed_by is None else Changes(name, self.changed_by, overlap)
        self._order_by = list(order_by)
        has_other_order = self._order_by not in ([], list(self.resume_by)) or self.defaults.get("order_by")
        if self.resume_by and has_other_order:
            raise ConfigError(f"{name}: resume_by sets the order of the rows, so leave order_by out")

    @property
    def planner(self) -> Planner:
        return Planner(
            self.declared, self.types, self.source_timezone, self._order_by, self.resume_by, self.compared_columns
        )

    @property
    def compared_columns(self) -> list[str]:
        """The columns that the dataset's own options sort or filter by, whether or not they are exported."""
        return [name for name in (*self.resume_by, self.changed_by) if name]

    def validate(
        self, request: Mapping[str, Any], owner: str | None, context: Mapping[str, Any] = {}
    ) -> dict[str, Any]:
        stored = super().validate(request, owner, context)
        if stored.get("since") is not None:
            # This raises if the cursor was made for another request.
            self._cursor(parse_request(with_host_zone(stored, context), self.max_rows), owner, context)
        return stored

    def plan(self, ctx: Context, request: Mapping[str, Any]) -> Plan:
        plan = super().plan(ctx, request)
        if not self.resume_by:
            return plan
        definition = self.definition(ctx, plan.request)
        return replace(plan, query_fingerprint=repr((self.resume_by, self.source_timezone, definition)))

    @abstractmethod
    def definition(self, ctx: Context, request: ExportRequest) -> object:
        """Return a value that describes a job's query.

        If it differs from the last attempt's, the job starts again from its first row.
        """

    @abstractmethod
    def locate(self, ctx: Context, request: ExportRequest) -> tuple[Source, Relation]:
        """Return the database that a job reads, and its table or query with the job's values."""

    @abstractmethod
    def dialect_of(self, relation: Relation) -> Dialect: ...

    def describe_relation(self, session: Session, relation: Relation) -> Sequence[SourceColumn]:
        return session.describe(relation)

    def primary_key(self, session: Session, relation: Relation) -> Sequence[str]:
        """Return the columns that tell the rows apart, for `with_keys`. There may be none."""
        return self.resume_by or session.primary_key(relation)

    @contextmanager
    def read(
        self,
        ctx: Context,
        request: ExportRequest,
        limit: int | None,
        start: Start | None = None,
        sessions: Mapping[str, Session] = {},
    ) -> Iterator[Rows]:
        """Open the source, take a snapshot, and yield the request's rows, which are fetched as they are used.

        `start` is the `resume_by` key at which to begin. `sessions` holds the open sessions of a bundle, by source.
        """
        source, relation = self.locate(ctx, request)
        shared = sessions.get(source.key)
        streams = 1 if shared and not source.shares_snapshots else self.streams
        with nullcontext(shared) if shared else connected(source, ctx.on_cancel) as session, ExitStack() as reading:
            # The horizon is the time before which all changes are committed. It must be found before the snapshot is
            # taken. A bundle has taken its snapshot already, so its members get no cursor.
            changes = None if shared else self._changes
            horizon = changes.horizon(ctx, session) if changes and request.rows is None else None
            # With `with_keys` the relation is read twice, and `begin` is told of each read.
            session.begin([relation, relation] if request.with_keys else [relation])
            select = self.select(session, relation, request, limit)
            keys = select_keys(select, self.primary_key(session, relation)) if request.with_keys else None

            # A cursor or a checkpoint is valid only for the same database and columns, so those get a digest.
            identity = session.identity(relation) if changes or (self.resume_by and not shared) else Identity()
            digest = source_digest(identity, [*self.planner.offered(select.available).values(), *self.types.values()])
            if changes:
                cursor = self._trusted_cursor(ctx, request, identity, digest)
                select = changes.increment(ctx, session, select, self.dialect_of(relation), cursor, identity, horizon)

            @contextmanager
            def present_keys(keys: Select) -> Iterator[Rows]:
                # The session can run one statement at a time, so the read of the rows ends first.
                reading.close()
                with self.fetch(ctx, source, session, streams if source.shares_snapshots else 1, keys) as rows:
                    yield zoned_rows(ctx, rows, self.source_timezone, request)

            session.prepare(select)
            fetch = partial(self.fetch, ctx, source, session, streams)
            rows = reading.enter_context(
                read_by_key(session, fetch, select, source.dialect, start) if self.resume_by else fetch(select)
            )
            rows = zoned_rows(ctx, rows, self.source_timezone, request)
            yield rows._replace(source_identity=digest, present_keys=partial(present_keys, keys) if keys else None)

    @contextmanager
    def fetch(
        self, ctx: Context, source: Source, session: Session, streams: int | None, select: Select
    ) -> Iterator[Rows]:
        """Run a planned statement, over several connections if that helps. Timestamps are not yet given a zone."""
        estimate = estimate_of(session, select)
        ctx.check()
        ranges = split(ctx, source, session, select, estimate, streams, keyed=bool(self.resume_by))
        with fetched(session, select, ranges) as frames:
            yield Rows(select.columns, frames, estimate)

    def select(self, session: Session, relation: Relation, request: ExportRequest, limit: int | None) -> Select:
        """Take the session's snapshot, and plan the statement for a request."""
        session.begin([relation])
        if not (columns := with_unique_names(self.describe_relation(session, relation))):
            raise bad_query("the dataset has no columns, so there is nothing to export")
        dialect = self.dialect_of(relation)
        select = replace(self.planner.select(relation, columns, dialect, request), limit=limit)
        if self._changes:
            self._changes.column(columns, dialect)  # This raises if `changed_by` names no column of times.
        if self.resume_by:
            check_order(session, select)
        return select

    def _cursor(self, request: ExportRequest, owner: str | None, context: Mapping[str, Any]) -> Cursor:
        """Return the cursor in the request's `since`, or raise `InvalidRequest` if it was made for other rows."""
        params = self.params.parse(request.params)
        dataset = (self.name, self.changed_by, self.source_timezone, self.declared_query)
        return Cursor.of(request, scope_of(dataset, request, params, owner, context, self.context_names))

    def _trusted_cursor(self, ctx: Context, request: ExportRequest, identity: Identity, digest: str) -> Cursor:
        """Return the request's cursor, or one for every row if the source has changed since it was made."""
        cursor = self._cursor(request, ctx.owner, ctx.context)
        query = self.definition(ctx, request) if self.declared_query is None else None
        source = source_of((digest, identity.version, query), ctx.context)
        if cursor.source == source:
            return cursor
        if request.since is not None:
            ctx.warn("cursor_reset", reason_for_reset(identity))
        return Cursor(cursor.scope, source=source)


def with_unique_names(columns: Sequence[SourceColumn]) -> tuple[SourceColumn, ...]:
    """Return the columns, with a suffix on each name that repeats."""
    names = unique_names([column.name for column in columns])
    return tuple(c if c.name == name else replace(c, name=name) for c, name in zip(columns, names, strict=True))


def estimate_of(session: Session, select: Select) -> int | None:
    """Return the database's estimate of the rows, or None on an error, since its user may not be allowed EXPLAIN."""
    with suppress(JobError):
        return session.estimate(select)
    return None
