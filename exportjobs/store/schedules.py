"""Each schedule's row: how far its ticks have been handled, and how its last job went."""

from collections.abc import Collection

from msgspec import Struct

from exportjobs.job import State
from exportjobs.store.rows import JobRow
from exportjobs.store.transaction import Reader, Transaction


class ScheduleRow(Struct, frozen=True):
    name: str
    cron: str
    timezone: str
    task: str
    handled_until: int
    skipped: int
    last_job: str | None
    last_status: str | None
    last_run: int | None
    last_success: int | None
    error: str | None
    fingerprint: str | None
    since: str | None


def read(reader: Reader, names: Collection[str]) -> list[ScheduleRow]:
    columns, database = ", ".join(ScheduleRow.__struct_fields__), reader.database
    statement = f"SELECT {columns} FROM exportjobs_schedules WHERE name {database.among} ORDER BY name"
    return [ScheduleRow(*row) for row in reader.run(statement, [database.many(names)])]


def add(tx: Transaction, name: str, cron: str, timezone: str, task: str, since: int) -> None:
    """A new schedule owes no tick from before `since`."""
    tx.send(
        """INSERT INTO exportjobs_schedules (name, cron, timezone, task, handled_until) VALUES (?, ?, ?, ?, ?)
        ON CONFLICT (name) DO NOTHING""",
        [name, cron, timezone, task, since],
    )


def update(tx: Transaction, seen: ScheduleRow, **changes: object) -> bool:
    """Change the row unless another process has handled a tick since it was read, and say whether that held."""
    return tx.update("schedules", {"name": seen.name, "handled_until": seen.handled_until}, **changes)


def is_busy(tx: Transaction, schedule: ScheduleRow) -> bool:
    """Whether the schedule's last job is unfinished."""
    return bool(tx.run("SELECT 1 FROM exportjobs_jobs WHERE id = ? AND finished IS NULL", [schedule.last_job]))


def record_end(tx: Transaction, job: JobRow, state: State, next_since: str | None) -> None:
    """The job's own row will be pruned, perhaps before the next tick."""
    changes: dict[str, object] = {"last_success": tx.now, "since": next_since} if state is State.SUCCEEDED else {}
    tx.send_update("schedules", {"name": job.schedule, "last_job": job.id}, last_status=str(state), **changes)
