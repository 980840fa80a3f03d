"""`changed_by`: reading only the rows that have changed since a cursor, and finding the next cursor.

The next cursor is the source's horizon, less the overlap: a time before which every change is in this export's
snapshot. Wherever that is in doubt the cursor stays further back, since a row may repeat but must never be missed.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

from exportjobs.errors import ConfigError, unknown
from exportjobs.exports.model.columns import Kind, SourceColumn, UntypedColumn, column_named
from exportjobs.exports.read.cursors import Cursor
from exportjobs.exports.sources.base import Block, Horizon, Session, bad_query
from exportjobs.exports.sql.select import SQLITE, AnyOf, Condition, Dialect, Select, Value
from exportjobs.tasks.context import Context

DEFAULT_OVERLAP, MOST_OVERLAP = 300, 366 * 86400
WESTMOST = timedelta(hours=12)  # No zone is further behind UTC.
RECENT = timedelta(minutes=30)  # No zone is behind UTC by less than twice this.
CLOCK_CHANGE = timedelta(hours=2)  # The most by which any zone's clocks go back.
FALLS_BEHIND_UTC = "Atlantic/Azores"  # Its clocks go back from UTC itself.
LONG_AGO = datetime(1971, 1, 1, tzinfo=UTC)  # It is after any zero date.
HELD_BY_ROWS = "next_since has not moved on, since an export that is limited by rows may leave changes out."
HELD_BY_SOURCE = "A transaction was still open in the database, so the next export will repeat some of these rows."


def now() -> datetime:
    return datetime.now(UTC)


class Changes:
    """A dataset's `changed_by` and `overlap`."""

    def __init__(self, dataset: str, changed_by: str, overlap: float | timedelta | None) -> None:
        seconds = overlap.total_seconds() if isinstance(overlap, timedelta) else overlap
        if not (isinstance(changed_by, str) and changed_by):
            raise ConfigError(f"{dataset}: changed_by must be the name of one column")
        if seconds is not None and not (type(seconds) in (int, float) and 0 <= seconds <= MOST_OVERLAP):
            raise ConfigError(f"{dataset}: overlap must be a number of seconds, from 0 to a year")
        self.name, self._overlap = changed_by, timedelta(seconds=DEFAULT_OVERLAP if seconds is None else seconds)

    def column(self, available: Sequence[SourceColumn], dialect: Dialect) -> SourceColumn:
        if not (column := column_named(self.name, available)):
            raise bad_query() from ConfigError(
                f"changed_by: {unknown('column', self.name, (c.name for c in available))}"
            )
        if dialect is SQLITE and (column.kind is Kind.TEXT or isinstance(column, UntypedColumn)):
            # SQLite has no type for times, so many are declared as text.
            return SourceColumn(column.name, Kind.TIMESTAMP)
        if column.kind not in (Kind.TIMESTAMP, Kind.TIMESTAMPTZ, Kind.DATE):
            raise bad_query(f"the dataset's changed_by column {column.name!r} must be a timestamp or a date")
        return column

    def narrow(self, select: Select, dialect: Dialect, since: str | None) -> Select:
        """Keep the rows that may have changed. A row with no time may be new, so it is always kept."""
        column = self.column(select.available, dialect)
        if since is None or (moment := Cursor.parse(since).moment) is None:
            return select
        later = _condition(select, column, "gte", moment.replace(microsecond=0))  # Many columns drop the fraction.
        is_null = Condition(column, "null", Value(True, bool))
        return replace(select, where=(*select.where, AnyOf(column, ((later,), (is_null,)))))

    def start(
        self, ctx: Context, session: Session, dialect: Dialect, cursor: Cursor, is_limited: bool
    ) -> Callable[[Select], None]:
        """Call this before the session takes its snapshot. Call what it returns afterwards, to set `next_since`."""
        horizon = None if is_limited else session.horizon(now(), cursor.open_writers, ctx.sleep)

        def finish(select: Select) -> None:
            if horizon is None:
                ctx.warn("cursor_held", HELD_BY_ROWS)
                ctx.next_since = str(cursor)
                return
            if horizon.open_writers:
                ctx.warn("cursor_held", HELD_BY_SOURCE, quiet=True)
            reached = _reached(session, select, self.column(select.available, dialect), horizon)
            # What held for the earlier snapshot holds for this one too, so a cursor never has to go back.
            moment = max(filter(None, [cursor.moment, reached and reached - self._overlap]), default=None)
            ctx.next_since = str(Cursor(cursor.scope, moment, horizon.open_writers, cursor.query))

        return finish


def _reached(session: Session, select: Select, column: SourceColumn, horizon: Horizon) -> datetime | None:
    """Return a time that the clock which writes the column had passed when the snapshot was taken."""
    if (present := horizon.moment) is None:
        return None
    has_zone = column.kind is Kind.TIMESTAMPTZ or (column.kind is Kind.TIMESTAMP and select.timezone)
    if has_zone and not horizon.may_lag:
        return present
    newest = _newest(session, select, column, present)
    if has_zone:
        return newest
    # The column's times may be in any zone. A recent one shows that they are not behind UTC.
    if newest and newest > present - RECENT and not _clocks_go_back(ZoneInfo(FALLS_BEHIND_UTC), present):
        return newest if horizon.may_lag else present
    bounds = [newest and newest - CLOCK_CHANGE, None if horizon.may_lag else present - WESTMOST]
    return max(filter(None, bounds), default=None)


def _newest(session: Session, select: Select, column: SourceColumn, present: datetime) -> datetime | None:
    """Return the column's latest time that is not in the future."""
    where = (_condition(select, column, "gte", LONG_AGO), _condition(select, column, "lte", present))
    blocks: list[Block] = []
    session.fetch(replace(select, columns=(column,), where=where, order=((column, True),), limit=1), blocks.append)
    for frame in (block() for block in blocks):
        for value in (*frame.values.to_series(), *frame.misfits.get(column.name, ())):
            with suppress(ValueError):
                moment = datetime.fromisoformat(str(value))
                return min(present, moment.replace(tzinfo=moment.tzinfo or _zone(select, column)).astimezone(UTC))
    return None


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


def _zone(select: Select, column: SourceColumn) -> tzinfo:
    return ZoneInfo(select.timezone) if select.timezone and column.kind is Kind.TIMESTAMP else UTC
