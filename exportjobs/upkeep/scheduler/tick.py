"""Going through the items of one tick. An item's job and the note that it was handled share a transaction."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from functools import partial
from typing import NamedTuple, TypeVar

from exportjobs.errors import InvalidRequest, Unavailable
from exportjobs.job import Job
from exportjobs.settings import Settings
from exportjobs.store import Store, Transaction, enqueue, runs, schedules
from exportjobs.store.clock import SECOND
from exportjobs.store.enqueue import NewJob
from exportjobs.store.schedules import ItemRow, ScheduleRow
from exportjobs.tasks.registry import Registry
from exportjobs.tasks.schedule import Item, Schedule
from exportjobs.tasks.values import storable
from exportjobs.upkeep.audit import Actor, acting_as, record_submit
from exportjobs.upkeep.log import DeferredLog
from exportjobs.upkeep.scheduler.calls import Calls

T = TypeVar("T")

RESUME_AFTER = 30 * SECOND
TIMEOUT = 60.0  # seconds for a call of the host's code
_BATCH = 50  # small, so that other writes never wait long

log = logging.getLogger("exportjobs")


class _Trouble(NamedTuple):
    error: str
    is_permanent: bool  # If not, it is tried again in this tick.


_Checked = tuple[Item, NewJob | _Trouble]


class Tick:
    def __init__(
        self,
        schedule: Schedule,
        row: ScheduleRow,
        settings: Settings,
        store: Store,
        registry: Registry,
        audit_log: DeferredLog,
        calls: Calls,
    ) -> None:
        self._schedule, self._row, self._calls = schedule, row, calls
        self._settings, self._store, self._registry, self._audit_log = settings, store, registry, audit_log

    def run(self, is_stopping: Callable[[], bool]) -> None:
        try:
            self._run(is_stopping)
        except Exception as error:
            trace = None if isinstance(error, Unavailable) else error
            log.warning("the schedule %r will go on with its tick later: %s", self._row.name, error, exc_info=trace)

    def _run(self, is_stopping: Callable[[], bool]) -> None:
        items = self._outcome(self._calls.start((self._row.name,), self._list), time.monotonic() + TIMEOUT)
        if isinstance(items, _Trouble):
            error = f"for_each failed: {items.error}"
            self._store.write(lambda tx: schedules.update(tx, self._row, error=error, resume_at=tx.now + RESUME_AFTER))
            return
        is_complete = True
        for batch in self._batches(items):
            is_complete &= all(job.is_permanent for _, job in batch if isinstance(job, _Trouble))
            made = self._store.write(partial(self._submit, batch=batch))
            with acting_as(Actor("schedule", self._row.name)):
                for stored, job in made:
                    record_submit(self._audit_log, stored, job)
            if len(items) > _BATCH and is_stopping():
                self._store.write(lambda tx: schedules.update(tx, self._row, resume_at=tx.now))
                return
        self._store.write(lambda tx: self._end(tx, is_complete))

    def _list(self) -> list[Item]:
        if not callable(self._schedule.for_each):
            return self._schedule.items(self._registry)
        with self._registry.surround(self._schedule.context()):
            return self._schedule.items(self._registry)

    def _check(self, item: Item, since: str | None) -> NewJob:
        with self._registry.surround(self._schedule.context(item)):  # The task's `allow` is the host's own code.
            return self._schedule.new_job(item, self._registry, self._settings, since)

    def _batches(self, items: list[Item]) -> Iterator[list[_Checked]]:
        """Check the items that this tick has not handled. Those whose checks are slow come last."""
        name, slow = self._row.name, []
        for start in range(0, len(items), _BATCH):
            some = {item.key: item for item in items[start : start + _BATCH]}
            handled, histories = (
                schedules.handled(self._store, self._row, some),
                runs.histories(self._store, name, some),
            )
            calls = [
                (
                    item,
                    self._calls.start((name, key), partial(self._check, item, histories[key].cursor(item.fingerprint))),
                )
                for key, item in some.items()
                if key not in handled
            ]
            batch = []
            for item, call in calls:
                if call.done():
                    batch.append((item, self._outcome(call, 0)))
                else:
                    slow.append((item, call))
            yield batch
        deadline = time.monotonic() + TIMEOUT
        while slow:
            wait([call for _, call in slow], max(deadline - time.monotonic(), 0), "FIRST_COMPLETED")
            over = {item.key for item, call in slow if call.done() or time.monotonic() >= deadline}
            yield [(item, self._outcome(call, 0)) for item, call in slow if item.key in over]
            slow = [(item, call) for item, call in slow if item.key not in over]

    def _outcome(self, call: Future[T], deadline: float) -> T | _Trouble:
        if not wait([call], max(deadline - time.monotonic(), 0)).done:
            error: BaseException | None = Unavailable(f"its code did not return within {TIMEOUT:g} seconds")
        elif (error := call.exception()) is None:
            return call.result()
        if isinstance(error, InvalidRequest | Unavailable):
            log.error("the schedule %r could not make a job: %s", self._row.name, error)
            return _Trouble(storable(error).replace("\0", " "), isinstance(error, InvalidRequest))
        log.error("the schedule %r could not make a job, and will try again", self._row.name, exc_info=error)
        return _Trouble("an unexpected error; the service's log has it", False)

    def _submit(self, tx: Transaction, batch: list[_Checked]) -> list[tuple[Job, NewJob]]:
        """An item whose last job is unfinished is skipped. A schedule's jobs need no room in the queue."""
        row, keys = self._row, [item.key for item, _ in batch]
        schedules.lock(tx, row.name)
        handled, histories = schedules.handled(tx, row, keys), runs.histories(tx, row.name, keys)
        to_make, skipped = [], 0
        for item, job in (each for each in batch if each[0].key not in handled):
            error, is_handled = job if isinstance(job, _Trouble) else (None, True)
            schedules.save_item(tx, row.name, ItemRow(item.key, item.owner, row.tick, int(is_handled), error))
            if isinstance(job, _Trouble) or histories[item.key].is_busy:
                skipped += is_handled
            else:
                to_make.append((item, job))
        runs.delete(tx, [job_id for item, _ in to_make for job_id in histories[item.key].needless()])
        made = [(enqueue.insert(tx, job), job) for _, job in to_make]
        for (item, _), (stored, _) in zip(to_make, made, strict=True):
            runs.add(tx, row.name, item.key, row.tick, stored.id, item.fingerprint)
        tx.made_ready += len(made)
        if skipped:
            schedules.count_skipped(tx, row.name, skipped)
        schedules.update(tx, row, resume_at=tx.now + RESUME_AFTER)
        return made

    def _end(self, tx: Transaction, is_complete: bool) -> None:
        schedules.lock(tx, self._row.name)
        resume_at = None if is_complete else tx.now + RESUME_AFTER
        if schedules.update(tx, self._row, listed_tick=self._row.tick, resume_at=resume_at, error=None):
            schedules.forget_unlisted(tx, self._row)
