"""Making one job for each tick of each schedule, however many processes run.

Every process that knows a schedule sleeps until its next tick. The one whose guarded update of the schedule's row gets
in first makes the job, in the same transaction.
"""

import heapq
import logging

from exportjobs.errors import ConfigError, InvalidRequest
from exportjobs.job import Job
from exportjobs.settings import Settings
from exportjobs.store import Store, Transaction, enqueue, schedules
from exportjobs.store.clock import SECOND
from exportjobs.store.enqueue import NewJob
from exportjobs.store.schedules import ScheduleRow
from exportjobs.tasks.registry import Registry
from exportjobs.tasks.schedule import Schedule
from exportjobs.upkeep.audit import Actor, acting_as, record_submit
from exportjobs.upkeep.log import DeferredLog

_RETRY_AFTER = 30
_UNEXPECTED = "an unexpected error; the service's log has it"
_LONGEST_SLEEP = 30  # The store's clock may be set, or this machine suspended.

log = logging.getLogger("exportjobs")


class Scheduler:
    def __init__(self, settings: Settings, store: Store, registry: Registry, audit_log: DeferredLog) -> None:
        self._settings, self._store, self._registry, self._audit_log = settings, store, registry, audit_log
        self._ticks: list[tuple[int, str]] = []  # a heap of each schedule's next tick and its name

    def step(self) -> float:
        """Handle the ticks that are due, and return the seconds until the next."""
        known = self._registry.schedules.copy()
        if len(known) > len(self._ticks):
            self._enroll([known[name] for name in known.keys() - {name for _, name in self._ticks}])
        if not self._ticks:
            return _LONGEST_SLEEP
        tick, name = self._ticks[0]
        if (left := tick - self._store.now()) > 0:
            return min(left / SECOND, _LONGEST_SLEEP)
        heapq.heapreplace(self._ticks, (self._tick(known[name]), name))
        return 0

    def _enroll(self, new: list[Schedule]) -> None:
        by_name = {schedule.name: schedule for schedule in sorted(new, key=lambda schedule: schedule.name)}

        def write(tx: Transaction) -> list[ScheduleRow]:
            for schedule in by_name.values():
                schedules.add(tx, schedule.name, schedule.cron.line, schedule.cron.timezone, schedule.task, tx.now)
            for row in schedules.read(tx, by_name):
                _adopt(tx, row, by_name[row.name])
            return schedules.read(tx, by_name)

        for row in self._store.write(write):
            heapq.heappush(self._ticks, (by_name[row.name].cron.next_after(row.handled_until), row.name))

    def _tick(self, schedule: Schedule) -> int:
        """Handle a schedule's tick unless another process has, and return when to look at the schedule again."""
        rows, now = schedules.read(self._store, [schedule.name]), self._store.now()
        if not rows:  # It was deleted by hand.
            cron = schedule.cron
            self._store.write(lambda tx: schedules.add(tx, schedule.name, cron.line, cron.timezone, schedule.task, now))
            return now
        if (tick := schedule.cron.next_after(rows[0].handled_until)) > now:
            return tick
        since = rows[0].since if rows[0].fingerprint == schedule.fingerprint else None
        job: NewJob | str
        try:
            with self._registry.surround(schedule.context()):  # The task's `allow` is the host's own code.
                job = schedule.new_job(self._registry, self._settings, since)
        except InvalidRequest as refusal:
            log.error("the schedule %r could not make its job: %s", schedule.name, refusal)
            job = str(refusal)
        except Exception:
            log.exception("the schedule %r could not make its job, and will try again", schedule.name)
            self._store.write(lambda tx: schedules.update(tx, rows[0], error=_UNEXPECTED))
            return now + _RETRY_AFTER * SECOND
        stored = self._store.write(lambda tx: _fire(tx, rows[0], job, schedule.fingerprint, since))
        if stored and not isinstance(job, str):
            with acting_as(Actor("schedule", schedule.name)):
                record_submit(self._audit_log, stored, job)
        return now


def _adopt(tx: Transaction, row: ScheduleRow, schedule: Schedule) -> None:
    """A new cron line owes no tick from before it was deployed, unless the old line had missed one."""
    cron = schedule.cron
    if (row.cron, row.timezone, row.task) != (cron.line, cron.timezone, schedule.task):
        try:
            missed = type(cron)(row.cron, row.timezone).next_after(row.handled_until) <= tx.now
        except ConfigError:
            missed = False
        until = row.handled_until if missed else max(tx.now, row.handled_until)
        schedules.update(tx, row, cron=cron.line, timezone=cron.timezone, task=schedule.task, handled_until=until)


def _fire(tx: Transaction, row: ScheduleRow, job: NewJob | str, fingerprint: str, since: str | None) -> Job | None:
    """Handle the tick, and return its job if this process has made one."""
    if not schedules.update(tx, row, handled_until=tx.now):
        return None
    stored = None
    changes: dict[str, object] = {"error": job if isinstance(job, str) else None}
    if isinstance(job, str) or schedules.is_busy(tx, row):
        changes["skipped"] = row.skipped + 1
    else:
        stored = enqueue.insert(tx, job)
        changes |= {"last_job": stored.id, "last_status": None, "last_run": tx.now}
        changes |= {"fingerprint": fingerprint, "since": since}
        tx.made_ready += 1
    tx.send_update("schedules", {"name": row.name}, **changes)
    return stored
