"""`source_timezone`: giving a zone to the timestamps that a source stores with none."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from exportjobs.errors import ConfigError, InvalidRequest
from exportjobs.exports.model.columns import Kind, SourceColumn
from exportjobs.exports.model.request import ExportRequest
from exportjobs.exports.model.rows import Rows
from exportjobs.exports.model.zones import check_zone
from exportjobs.tasks.context import Context

if TYPE_CHECKING:
    from exportjobs.exports.model.frames import Frame

NOT_MOVED = (
    "Timestamps with no zone were not moved to {}, since nothing says what zone they are in. "
    "The dataset's source_timezone would."
)
REPEATED = "Times in the hour that {} repeats when its clocks go back were read as the earlier of the two."
SKIPPED = "Times in the hour that {} skips when its clocks go forward were written as they are stored, with no zone."


def checked_timezone(dataset: str, source_timezone: str | None) -> str | None:
    """Return the option, or raise `ConfigError` if it is not the name of a zone."""
    try:
        if source_timezone is not None:
            check_zone(str(source_timezone), "source_timezone")
    except InvalidRequest as error:
        raise ConfigError(f"{dataset}: source_timezone: {error}") from None
    return source_timezone and str(source_timezone)


def zoned_columns(columns: Sequence[SourceColumn], source_timezone: str | None) -> tuple[SourceColumn, ...]:
    """Return the columns as the file has them."""
    return tuple(
        replace(column, kind=Kind.TIMESTAMPTZ) if source_timezone and column.kind is Kind.TIMESTAMP else column
        for column in columns
    )


def zoned_rows(ctx: Context, rows: Rows, source_timezone: str | None, request: ExportRequest) -> Rows:
    """Make the rows' timestamps zoned. With no `source_timezone`, warn of those that `timezone` cannot move."""
    timezone = request.options.timezone
    if request.dialect:  # A loader gets zoned times in UTC, and a time with no zone must keep its clock.
        timezone, source_timezone = "UTC", "UTC" if source_timezone == "UTC" else None

    def frames() -> Iterator["Frame"]:
        for frame in rows.frames:
            names = [column.name for column in frame.columns if column.kind is Kind.TIMESTAMP]
            if names and source_timezone:
                frame = _zoned(ctx, frame, names, source_timezone)
            elif names:
                stamps = frame.only([at for at, column in enumerate(frame.columns) if column.name in names])
                count = sum(series.count() for series in stamps.values)
                ctx.warn("timezone_not_applied", NOT_MOVED.format(timezone), count)
            yield frame

    if not source_timezone and timezone == "UTC":
        return rows
    return rows._replace(columns=zoned_columns(rows.columns, source_timezone), frames=frames())


def _zoned(ctx: Context, frame: "Frame", names: list[str], zone: str) -> "Frame":
    import polars as pl

    from exportjobs.exports.model.fields import UTC_SUFFIX, Field, calendar_shift

    values, misfits = frame.values, dict(frame.misfits)
    for name in names:
        stored = values[name].to_frame("stored")
        field = Field("stored", SourceColumn(name, Kind.TIMESTAMP), values[name].dtype != pl.String, True, False)
        if zone == "UTC" and not field.is_native:
            values = values.with_columns((values[name] + UTC_SUFFIX).alias(name))
            continue
        local = stored.select(field.native()).to_series()
        shift = local.to_frame().select(calendar_shift(pl.first())).to_series()
        alike = (local - shift).dt
        earlier, later = (
            alike.replace_time_zone(zone, ambiguous=choice, non_existent="null").dt.convert_time_zone("UTC") + shift
            for choice in ("earliest", "latest")
        )
        ctx.warn("ambiguous_times", REPEATED.format(zone), int((earlier != later).sum()))
        ctx.warn("skipped_times", SKIPPED.format(zone), earlier.null_count() - local.null_count())
        instants = earlier.set(~earlier.dt.year().is_between(1, 9999).fill_null(True), None)
        if instants.null_count() > local.null_count():
            unmoved = stored.select(field.text("UTC")).to_series().set(instants.is_not_null(), None)
            misfits[name] = unmoved.fill_null(misfits[name]) if name in misfits else unmoved
        values = values.with_columns(instants.alias(name))
    return replace(frame, columns=zoned_columns(frame.columns, zone), values=values, misfits=misfits)
