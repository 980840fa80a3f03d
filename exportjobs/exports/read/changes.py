"""`changed_by`: reading only the rows that have changed since a cursor, and finding the next cursor.

The next cursor is a time before which every change is in this export's snapshot. Wherever that is in doubt the cursor
stays further back, since a row may repeat but must never be missed.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

from exportjobs.errors import ConfigError, unknown
from exportjobs.exports.model.columns import Kind, SourceColumn, StampColumn, UntypedColumn, column_named
from exportjobs.exports.read.cursors import Cursor
from exportjobs.exports.sources.base import Block, Session, bad_query
from exportjobs.exports.sources.source_state import STAMP_CURE, Horizon, Identity
from exportjobs.exports.sql.select import AnyOf, Condition, Dialect, Select, Value
from exportjobs.tasks.context import Context

DEFAULT_OVERLAP, MOST_OVERLAP = 300, 366 * 86400
WESTMOST = timedelta(hours=12)  # No zone is further behind UTC.
EASTMOST = timedelta(hours=14)  # No zone is further ahead of UTC.
CLOCK_CHANGE = timedelta(hours=2)  # The most by which any zone's clocks go back.
LONG_AGO = datetime(1971, 1, 1, tzinfo=UTC)  # It is later than the dates that stand for no time, such as 0000-00-00.
LATELY = timedelta(days=7)
HELD_BY_ROWS = "next_since has not moved on, since an export that is limited by rows may leave changes out."
HELD_BY_WRITER = "A transaction was still open in the database, so the next export will repeat some of these rows."
HELD_BY_REPLICA = (
    "next_since has not moved on, since the rows are written where their open transactions cannot be seen, as on a "
    "replica's primary. Read from the primary, or set the dataset's overlap to more than its longest transaction."
)


def now() -> datetime:
    return datetime.now(UTC)


class Changes:
    """A dataset's `changed_by` and `overlap`. A row's value in that column is its stamp."""

    def __init__(self, dataset: str, changed_by: str, overlap: float | timedelta | None) -> None:
        seconds = overlap.total_seconds() if isinstance(overlap, timedelta) else overlap
        if not (isinstance(changed_by, str) and changed_by):
            raise ConfigError(f"{dataset}: changed_by must be the name of one column")
        if seconds is not None and not (type(seconds) in (int, float) and 0 <= seconds <= MOST_OVERLAP):
            raise ConfigError(f"{dataset}: overlap must be a number of seconds, from 0 to a year")
        self.name, self._overlap = changed_by, timedelta(seconds=DEFAULT_OVERLAP if seconds is None else seconds)
        self._is_overlap_declared = seconds is not None

    def column(self, available: Sequence[SourceColumn], dialect: Dialect) -> SourceColumn:
        if not (column := column_named(self.name, available)):
            raise bad_query() from ConfigError(
                f"changed_by: {unknown('column', self.name, (c.name for c in available))}"
            )
        if not dialect.has_typed_columns and (column.kind is Kind.TEXT or isinstance(column, UntypedColumn)):
            return StampColumn(column.name, Kind.TIMESTAMP)  # SQLite has no type for times, so many are text.
        if column.kind not in (Kind.TIMESTAMP, Kind.TIMESTAMPTZ, Kind.DATE):
            raise bad_query(f"the dataset's changed_by column {column.name!r} {STAMP_CURE}")
        return column if dialect.has_typed_columns else StampColumn(column.name, column.kind)

    def horizon(self, ctx: Context, session: Session) -> Horizon:
        """Call this before the session takes its snapshot."""
        return session.horizon(now(), ctx.sleep)

    def increment(
        self,
        ctx: Context,
        session: Session,
        select: Select,
        dialect: Dialect,
        cursor: Cursor,
        identity: Identity,
        horizon: Horizon | None,
    ) -> Select:
        """Set the job's `next_since`, and return the statement for the rows that have changed since the cursor.

        An export that is limited by `rows` has no horizon, and leaves the cursor where it is.
        """
        column = self.column(select.available, dialect)
        if horizon is None:
            ctx.warn("cursor_held", HELD_BY_ROWS)
            ctx.next_since = str(cursor)
        else:
            if identity.has_remote_tables:
                horizon = horizon._replace(follows_rows=True, is_replica=True)
            ctx.next_since = str(self._advance(ctx, session, select, column, cursor, horizon))
        return self._narrow(session, select, column, cursor)

    def _narrow(self, session: Session, select: Select, column: SourceColumn, cursor: Cursor) -> Select:
        """Keep the rows that may have changed. A row whose stamp is no time may be new, so it is always kept."""
        if cursor.moment is None:
            return select
        options = [_bound(select, column, "gte", cursor.moment), *session.tests_for_no_time(select, column)]
        return replace(select, where=(*select.where, AnyOf(column, tuple((option,) for option in options))))

    def _advance(
        self, ctx: Context, session: Session, select: Select, column: SourceColumn, cursor: Cursor, horizon: Horizon
    ) -> Cursor:
        """Return the cursor for the next export. `select` is for all the rows, before `_narrow`."""
        if horizon.is_replica and not self._is_overlap_declared:
            ctx.warn("cursor_held", HELD_BY_REPLICA)
            return cursor
        moment, open_writers = cursor.settled(horizon)
        is_held = open_writers is not None
        if moment and horizon.follows_rows:
            # The newest row is usually recent, and a search among recent rows is far cheaper.
            starts, present = (cursor.moment or moment - LATELY, LONG_AGO), moment
            moment = next(filter(None, (_last_write(session, select, column, each, present) for each in starts)), None)
        if moment:
            moment -= self._overlap if _has_zone(select, column) else self._overlap + WESTMOST
        if moment and (uncommitted := _oldest_uncommitted(session, select, column, cursor.moment, moment)):
            moment, is_held = min(moment, uncommitted), True
        if is_held:
            ctx.warn("cursor_held", HELD_BY_WRITER, quiet=True)
        # Only on a replica can a snapshot be older than the last one. Its keys would then lack rows that the reader
        # has, and those rows must come again. Elsewhere a cursor never has to go back.
        if not (moment and horizon.is_replica):
            moment = max(filter(None, [cursor.moment, moment]), default=None)
        return Cursor(cursor.scope, moment, open_writers, cursor.source)


def _last_write(
    session: Session, select: Select, column: SourceColumn, start: datetime, present: datetime
) -> datetime | None:
    """Return the earliest moment at which the newest row may have been written, of those from `start` to `present`."""
    zone_ahead = timedelta() if _has_zone(select, column) else EASTMOST
    where = (_bound(select, column, "gte", start), _condition(select, column, "lte", present))
    newest = replace(select, columns=(column,), where=where, order=((column, True),), limit=1)
    newest = replace(newest, requested_keys=0, for_csv=False, native_times=False)
    blocks: list[Block] = []
    session.fetch(newest, blocks.append)
    for frame in (block() for block in blocks):
        for value in (*frame.values.to_series(), *frame.misfits.get(column.name, ())):
            with suppress(ValueError):
                return min(present, _moment_of(select, column, str(value))) - zone_ahead
    return None


def _oldest_uncommitted(
    session: Session, select: Select, column: SourceColumn, start: datetime | None, end: datetime
) -> datetime | None:
    """Return the oldest stamp in an open transaction, among those that a move from `start` to `end` would pass."""
    if start and end <= start:
        return None
    passed = (_bound(select, column, "gte", start or LONG_AGO), _bound(select, column, "lt", end))
    stamp = session.oldest_uncommitted(replace(select, where=(*select.where, *passed), order=(), limit=None), column)
    if stamp is None:
        return None
    with suppress(ValueError):
        return _moment_of(select, column, stamp)
    return start or LONG_AGO  # This stamp is no valid time, so the oldest valid one is unknown.


def _moment_of(select: Select, column: SourceColumn, stamp: str) -> datetime:
    """Return the earliest moment that a stamp can mean."""
    moment = datetime.fromisoformat(stamp)
    zone = moment.tzinfo or _zone(select, column)
    return min(moment.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))


def _bound(select: Select, column: SourceColumn, operator: str, moment: datetime) -> Condition:
    """Compare the stamp with a cursor's moment, in whole seconds, since many columns drop the fraction."""
    return _condition(select, column, operator, moment.replace(microsecond=0))


def _condition(select: Select, column: SourceColumn, operator: str, moment: datetime) -> Condition:
    if column.kind is Kind.DATE:
        return Condition(column, operator, Value(moment.date(), date))
    if column.kind is Kind.TIMESTAMP:
        # If the clocks are about to go back, later changes will carry earlier times.
        zone = _zone(select, column)
        moment = moment.astimezone(zone).replace(tzinfo=None) - _clocks_go_back(zone, moment)
    return Condition(column, operator, Value(moment, datetime))


def _clocks_go_back(zone: tzinfo, moment: datetime) -> timedelta:
    """Return by how much the zone's clocks go back soon after this moment."""
    first, later = (each.astimezone(zone).replace(tzinfo=None) for each in (moment, moment + CLOCK_CHANGE))
    return max(timedelta(), CLOCK_CHANGE - (later - first))


def _has_zone(select: Select, column: SourceColumn) -> bool:
    return column.kind is Kind.TIMESTAMPTZ or (column.kind is Kind.TIMESTAMP and select.timezone is not None)


def _zone(select: Select, column: SourceColumn) -> tzinfo:
    return ZoneInfo(select.timezone) if select.timezone and column.kind is Kind.TIMESTAMP else UTC
