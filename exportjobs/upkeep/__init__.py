"""The background loops. Each has a thread of its own, so that a store which hangs one cannot hold up the rest."""

import logging
from collections.abc import Callable

from exportjobs.results.files import Files
from exportjobs.settings import Settings
from exportjobs.store import Store, Transaction
from exportjobs.tasks.registry import Registry
from exportjobs.upkeep.heartbeat import Heartbeat
from exportjobs.upkeep.janitor import Janitor
from exportjobs.upkeep.log import DeferredLog
from exportjobs.upkeep.loop import Loop
from exportjobs.upkeep.reporter import Reporter
from exportjobs.upkeep.scheduler import Scheduler
from exportjobs.upkeep.timeouts import Timeouts
from exportjobs.upkeep.watcher import Watcher
from exportjobs.worker.dispatcher import Dispatcher
from exportjobs.worker.lease import Lease
from exportjobs.worker.waiters import JobWaiters

_STATE_LINE = "%s %s owner=%r task=%r attempt=%d"


class Upkeep:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        files: Files,
        registry: Registry,
        lease: Lease,
        dispatcher: Dispatcher,
        waiters: JobWaiters,
        add_threads: Callable[[], None],
    ) -> None:
        self.log = log = DeferredLog()
        self.heartbeat = Heartbeat(settings, store, lease, dispatcher)
        self.reporter = Reporter(store, dispatcher)
        self._janitor = Janitor(store, files)
        watcher = Watcher(store, dispatcher, waiters)
        timeouts = Timeouts(settings, store, lease, dispatcher, watcher)

        def report() -> None:
            self.reporter.report()
            timeouts.abandon_stuck()
            add_threads()

        def tidy() -> float | None:
            lease.results = files.identity()  # The folder may have been emptied, and its marker with it.
            return self._janitor.tidy()

        scheduler = Scheduler(settings, store, registry, log, is_stopping=lambda: lease.leaving)
        self.scheduler = Loop("scheduler", 1, scheduler.step, log)
        self._sweeper = Loop("sweeper", 60, self._janitor.sweep, log)
        self._loops = [
            Loop("watcher", 0, watcher.step, log),
            Loop("timeouts", 0.1, timeouts.stop_overdue, log),
            Loop("reporter", 0.2, report, log),
            Loop("heartbeat", min(0.5, settings.lease / 8), self.heartbeat.step, log),
            Loop("janitor", min(60, settings.retention / 4), tidy, log),
            self._sweeper,
            self.scheduler,
        ]
        self.threads = [log.thread, *self._loops]
        self._has_trash = False

    def on_commit(self, tx: Transaction) -> None:
        if tx.added_trash:
            self._has_trash = True
            self._sweeper.wake()
        if self.log.takes(logging.INFO):
            for job_id, owner, task, status, attempt in tx.state_changes:
                facts = {"event": f"job.{status}", "job_id": job_id, "owner": owner, "task": task, "attempt": attempt}
                self.log.add(logging.INFO, _STATE_LINE, *facts.values(), extra=facts)

    def finish(self, leave: Callable[[], None]) -> None:
        """End the loops, make a last report, and delete what the jobs that `leave` hands back had written."""
        for loop in self._loops:
            loop.end()
        for loop in self._loops:
            loop.join(0.05)
        self.reporter.report()
        leave()
        if self._has_trash:
            self._janitor.sweep()
