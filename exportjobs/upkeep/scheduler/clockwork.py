"""Deciding when a tick begins.

Every process that knows a schedule sleeps until its next tick. The one whose guarded update of the schedule's row gets
in first goes through the items. If it does not get to the end, any process takes the tick up again at `resume_at`.
"""

import heapq
import logging
import math
from collections.abc import Callable
from concurrent.futures import Future

from msgspec.structs import replace

from exportjobs.errors import ConfigError, Unavailable
from exportjobs.settings import Settings
from exportjobs.store import Store, Transaction, schedules, workers
from exportjobs.store.clock import SECOND
from exportjobs.store.schedules import ScheduleRow
from exportjobs.tasks.registry import Registry
from exportjobs.tasks.schedule import Schedule
from exportjobs.upkeep.log import DeferredLog
from exportjobs.upkeep.scheduler.calls import Calls
from exportjobs.upkeep.scheduler.tick import RESUME_AFTER, Tick

_LONGEST_SLEEP = 30  # The store's clock may be set, or this machine suspended.
_CLOCK_SLACK = 60 * SECOND  # If the clock goes back by more than this, it was wrong before.

log = logging.getLogger("exportjobs")


class Scheduler:
    """`is_stopping` tells a tick to leave its remaining items to another process."""

    def __init__(
        self,
        settings: Settings,
        store: Store,
        registry: Registry,
        audit_log: DeferredLog,
        is_stopping: Callable[[], bool] = bool,
    ) -> None:
        self.under_way: dict[str, Future[None]] = {}  # each schedule's latest tick in this process
        self._settings, self._store, self._registry, self._audit_log = settings, store, registry, audit_log
        self._is_stopping, self._calls = is_stopping, Calls()
        self._looks: list[tuple[int, str]] = []  # a heap of when to look at each schedule next, and its name
        self._last_step = 0

    def step(self) -> float:
        """Look at one schedule if it is time to, and return the seconds until the next look."""
        if not (known := self._registry.schedules.copy()):
            return _LONGEST_SLEEP
        now = self._store.now()
        if len(known) > len(self._looks) or now < self._last_step - _CLOCK_SLACK:
            self._looks = [(0, name) for name in sorted(known)]
        self._last_step = now
        due, name = self._looks[0]
        if due > now:
            return min((due - now) / SECOND, _LONGEST_SLEEP)
        try:
            due = self._look(known[name], now)
        except Unavailable:
            raise
        except Exception:
            log.exception("the schedule %r could not tick, and will try again", name)
            due = now + RESUME_AFTER
        heapq.heapreplace(self._looks, (due, name))
        return 0

    def _look(self, schedule: Schedule, now: int) -> int:
        """Take the one step that the schedule's row needs, if any, and return when to look again."""
        store = self._store
        if not (rows := schedules.read(store, [schedule.name])):
            store.write(lambda tx: schedules.add(tx, schedule.name, schedule.definition))
            return now
        row = rows[0]
        if row.definition != schedule.definition:
            if _is_superseded(store, schedule, row):
                return now + RESUME_AFTER
            store.write(lambda tx: _adopt(tx, row, schedule))
            return now
        if row.handled_until > now + _CLOCK_SLACK:
            store.write(lambda tx: schedules.update(tx, row, handled_until=tx.now, resume_at=row.resume_at and tx.now))
            return now
        next_tick = schedule.cron.next_after(row.handled_until)
        if (due := min(next_tick, row.resume_at or next_tick)) > now:
            return due
        if (earlier := self.under_way.get(schedule.name)) and not earlier.done():
            return now + SECOND
        if begun := store.write(lambda tx: _begin(tx, row, is_new=next_tick <= now)):
            tick = Tick(schedule, begun, self._settings, store, self._registry, self._audit_log, self._calls)
            self.under_way[schedule.name] = self._calls.start(schedule.name, lambda: tick.run(self._is_stopping))
        return now


def _begin(tx: Transaction, row: ScheduleRow, is_new: bool) -> ScheduleRow | None:
    """Begin the next tick, or take up the last one again, unless another process has just done so."""
    schedules.lock(tx, row.name)
    if schedules.read(tx, [row.name]) != [row]:
        return None
    changes = {"tick": row.tick + 1, "handled_until": tx.now} if is_new else {}
    return replace(row, **changes) if schedules.update(tx, row, resume_at=tx.now + RESUME_AFTER, **changes) else None


def _is_superseded(store: Store, schedule: Schedule, row: ScheduleRow) -> bool:
    """Whether a live process has the stored definition, and that one was deployed after this process's own."""
    deployed = workers.deployments(store)
    ours = [each for each in deployed if each.code.definitions.get(row.name) == schedule.definition]
    theirs = [each for each in deployed if each.code.definitions.get(row.name) == row.definition]
    ours_began = min((each.first_started for each in ours), default=math.inf)
    return any(each.is_live for each in theirs) and min(each.first_started for each in theirs) > ours_began


def _adopt(tx: Transaction, row: ScheduleRow, schedule: Schedule) -> None:
    """A new cron line owes no tick from before it was deployed, unless the old line had missed one."""
    cron = schedule.cron
    try:
        missed = type(cron)(row.cron, row.timezone).next_after(row.handled_until) <= tx.now
    except ConfigError:
        missed = False
    until = row.handled_until if missed else max(tx.now, row.handled_until)
    schedules.update(tx, row, cron=cron.line, timezone=cron.timezone, task=schedule.task, handled_until=until)
