"""How each schedule stands, for the people who watch the service."""

from datetime import datetime

from msgspec import Struct

from exportjobs.job import UNSUCCESSFUL, State
from exportjobs.store import Store, read, runs, schedules, workers
from exportjobs.store.clock import SECOND, to_datetime, to_optional_datetime
from exportjobs.store.runs import History, Run
from exportjobs.store.schedules import ItemRow, ScheduleRow
from exportjobs.tasks.registry import Registry

_OVERDUE = 60 * SECOND
_MOST_SHOWN = 20
# A schedule shows the first of these that one of its items' last jobs has.
_WORST_FIRST = (State.FAILED, State.CANCELED, State.RUNNING, State.QUEUED, State.SUCCEEDED, None)


class FailingItem(Struct, frozen=True):
    owner: str | None
    error: str
    job: str | None  # the id of its last job


class ScheduleStatus(Struct, frozen=True):
    """`next_run` is in the past while a tick is overdue. `error` says why the schedule is `failing`.

    `items` counts the items of `for_each`, and `failing_items` shows the first 20 that went wrong. `untaken` is how
    many runs the cursor is waiting for, in the item that is furthest behind. `owners_behind` names the owners of the
    20 items that are furthest behind.
    """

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
    failing: bool
    items: int
    failing_items: list[FailingItem]
    untaken: int
    owners_behind: list[str]


def schedule_statuses(store: Store, registry: Registry) -> list[ScheduleStatus]:
    """The schedules that this process knows, and those that the service's other processes do."""
    names = {*registry.schedules, *(name for code in workers.current_code(store) for name in code.schedules)}
    now = store.now()
    return [_status(store, row, now) for row in schedules.read(store, names)]


def _status(store: Store, row: ScheduleRow, now: int) -> ScheduleStatus:
    from exportjobs.tasks.cron import Cron

    items, by_item = schedules.listed_items(store, row), runs.histories(store, row.name)
    histories = [by_item[item.item] for item in items]
    failing = [item for item in items if _is_failing(item, by_item[item.item])]
    shown = [_failing_item(store, item, by_item[item.item].last) for item in failing[:_MOST_SHOWN]]
    behind = sorted(items, key=lambda item: -len(by_item[item.item].untaken))[:_MOST_SHOWN]
    last_runs = [history.last for history in histories if history.last]
    last = min(last_runs, key=lambda run: (_WORST_FIRST.index(run.status), -run.created), default=None)
    successes = [run.finished for history in histories if (run := history.last_success) and run.finished]
    next_run = Cron(row.cron, row.timezone).next_after(row.handled_until)

    error = row.error
    if now - min(next_run, row.resume_at or next_run) > _OVERDUE:
        error = "its tick is overdue: no process that has the schedule is up, or its code hangs"
    elif failing and not failing[0].item:  # It has no `for_each`.
        error, shown = error or shown[0].error, []
    elif failing:
        error = error or f"{len(failing):,} of its {len(items):,} items went wrong"
    return ScheduleStatus(
        row.name,
        *row.definition,
        next_run=to_datetime(next_run),
        last_run=to_optional_datetime(max((run.created for run in last_runs), default=None)),
        last_job=last.job_id if last else None,
        last_status=last.status if last else None,
        last_success=to_optional_datetime(max(successes, default=None)),
        skipped=row.skipped,
        error=error,
        failing=error is not None,
        items=len(items) if row.listed_tick else max(len(items), 1),
        failing_items=shown,
        untaken=max((len(history.untaken) for history in histories), default=0),
        owners_behind=list(dict.fromkeys(item.owner for item in behind if item.owner and by_item[item.item].untaken)),
    )


def _is_failing(item: ItemRow, history: History) -> bool:
    """Its tick made no job, its last job went wrong, or that job has waited in the queue through a later tick."""
    if item.error or not (last := history.last):
        return bool(item.error)
    return last.status in UNSUCCESSFUL or (last.status is State.QUEUED and last.tick < item.tick)


def _failing_item(store: Store, item: ItemRow, last: Run | None) -> FailingItem:
    if item.error or last is None:
        error = item.error or ""
    elif last.status is State.FAILED:
        job = read.job(store, last.job_id)
        error = f"its last job failed: {job.error}" if job else "its last job failed"
    elif last.status is State.CANCELED:
        error = "its last job was canceled"
    else:
        error = "its last job is still in the queue, so its ticks are skipped"
    return FailingItem(item.owner, error, last.job_id if last else None)
