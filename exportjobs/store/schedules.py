"""How far each schedule's ticks have been handled, as a whole and for each of its items."""

from collections.abc import Collection

from msgspec import Struct

from exportjobs.store.transaction import Reader, Transaction


class ScheduleRow(Struct, frozen=True):
    """The schema says what each field means."""

    name: str
    cron: str
    timezone: str
    task: str
    handled_until: int
    tick: int
    listed_tick: int
    resume_at: int | None
    skipped: int
    error: str | None

    @property
    def definition(self) -> tuple[str, str, str]:
        return self.cron, self.timezone, self.task


class ItemRow(Struct, frozen=True):
    item: str
    owner: str | None
    tick: int
    is_handled: int
    error: str | None


_ITEMS = f"SELECT {', '.join(ItemRow.__struct_fields__)} FROM exportjobs_schedule_items WHERE schedule = ?"


def read(reader: Reader, names: Collection[str]) -> list[ScheduleRow]:
    columns, database = ", ".join(ScheduleRow.__struct_fields__), reader.database
    statement = f"SELECT {columns} FROM exportjobs_schedules WHERE name {database.among} ORDER BY name"
    return [ScheduleRow(*row) for row in reader.run(statement, [database.many(names)])]


def add(tx: Transaction, name: str, definition: tuple[str, str, str]) -> None:
    """A new schedule owes no tick from before now. If its row was deleted by hand, its ticks' numbers go on."""
    last = "(SELECT coalesce(max(tick), 0) FROM exportjobs_schedule_items WHERE schedule = ?)"
    tx.send(
        f"""INSERT INTO exportjobs_schedules (name, cron, timezone, task, handled_until, tick)
        VALUES (?, ?, ?, ?, ?, {last}) ON CONFLICT (name) DO NOTHING""",
        [name, *definition, tx.now, name],
    )


def update(tx: Transaction, seen: ScheduleRow, **changes: object) -> bool:
    """Change the row unless a tick has begun or its line has changed since it was read, and say whether that held."""
    guard = {"name": seen.name, "tick": seen.tick, "cron": seen.cron, "timezone": seen.timezone}
    return tx.update("schedules", guard, **changes)


def lock(tx: Transaction, name: str) -> None:
    """Only the holder of this lock may write the schedule's items or add to its runs."""
    tx.lock("schedule", name)


def count_skipped(tx: Transaction, name: str, count: int) -> None:
    tx.send("UPDATE exportjobs_schedules SET skipped = skipped + ? WHERE name = ?", [count, name])


def handled(reader: Reader, schedule: ScheduleRow, keys: Collection[str]) -> set[str]:
    """Which of those items need nothing more in this tick."""
    rows = reader.run(f"{_ITEMS} AND item {reader.database.among}", [schedule.name, reader.database.many(keys)])
    items = [ItemRow(*row) for row in rows]
    return {each.item for each in items if (each.tick, each.is_handled) >= (schedule.tick, 1)}


def listed_items(reader: Reader, schedule: ScheduleRow) -> list[ItemRow]:
    """The items of the last tick that was gone through, and of any tick since."""
    return [ItemRow(*row) for row in reader.run(f"{_ITEMS} AND tick >= ?", [schedule.name, schedule.listed_tick])]


def save_item(tx: Transaction, name: str, item: ItemRow) -> None:
    tx.send(
        """INSERT INTO exportjobs_schedule_items (schedule, item, owner, tick, is_handled, error, listed)
        VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (schedule, item) DO UPDATE SET owner = excluded.owner,
            tick = excluded.tick, is_handled = excluded.is_handled, error = excluded.error, listed = excluded.listed""",
        [name, item.item, item.owner, item.tick, item.is_handled, item.error, tx.now],
    )


def forget_unlisted(tx: Transaction, schedule: ScheduleRow) -> None:
    """An item that has left the list keeps its cursor for `retention`, in case it comes back."""
    gone = "FROM exportjobs_schedule_items WHERE schedule = ? AND tick < ? AND listed < ?"
    params = [schedule.name, schedule.tick, tx.now - tx.store.retention]
    if keys := [key for (key,) in tx.run(f"SELECT item {gone}", params)]:
        for table in ("schedule_runs", "schedule_items"):
            statement = f"DELETE FROM exportjobs_{table} WHERE schedule = ? AND item {tx.database.among}"
            tx.send(statement, [schedule.name, tx.database.many(keys)])
