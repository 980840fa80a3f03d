"""How each schedule stands, for the people who watch the service."""

from datetime import datetime

from msgspec import Struct

from exportjobs.store import Reader, read, schedules, workers
from exportjobs.store.clock import to_datetime, to_optional_datetime
from exportjobs.store.schedules import ScheduleRow
from exportjobs.tasks.registry import Registry


class ScheduleStatus(Struct, frozen=True):
    """`next_run` is in the past while a tick is overdue. `error` says why the latest tick could make no job."""

    name: str
    cron: str
    timezone: str
    task: str
    next_run: datetime
    last_run: datetime | None
    last_job: str | None
    last_status: str | None
    last_success: datetime | None
    skipped: int
    error: str | None

    @property
    def is_failing(self) -> bool:
        return self.error is not None or self.last_status in ("failed", "canceled")


def schedule_statuses(reader: Reader, registry: Registry) -> list[ScheduleStatus]:
    """The schedules that this process knows, and those that the service's other processes do."""
    names = {*registry.schedules, *(name for code in workers.current_code(reader) for name in code.schedules)}
    return [_status(reader, row) for row in schedules.read(reader, names)]


def _status(reader: Reader, row: ScheduleRow) -> ScheduleStatus:
    from exportjobs.tasks.cron import Cron

    unfinished = read.job(reader, row.last_job) if row.last_job and not row.last_status else None
    return ScheduleStatus(
        row.name,
        row.cron,
        row.timezone,
        row.task,
        next_run=to_datetime(Cron(row.cron, row.timezone).next_after(row.handled_until)),
        last_run=to_optional_datetime(row.last_run),
        last_job=row.last_job,
        last_status=unfinished.status if unfinished else row.last_status,
        last_success=to_optional_datetime(row.last_success),
        skipped=row.skipped,
        error=row.error,
    )
