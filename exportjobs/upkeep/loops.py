"""The chores beside the workers. Each has its own thread, so that a store which hangs one cannot hold up the rest."""

import collections
import threading
import time
from collections.abc import Mapping

from exportjobs.errors import Unavailable
from exportjobs.results.files import Files
from exportjobs.settings import Settings
from exportjobs.store import Batch, Record, Store
from exportjobs.upkeep.janitor import Janitor
from exportjobs.upkeep.lease import Lease
from exportjobs.upkeep.ticker import Ticker
from exportjobs.worker import endings
from exportjobs.worker.attempt import Attempt
from exportjobs.worker.endings import Cause, Ending
from exportjobs.worker.gate import Gate

_WATCH_EVERY = 0.04
_TIMEOUT_GRACE = 1  # seconds after which a job that ignores its timeout is failed without it


class Upkeep:
    def __init__(
        self, settings: Settings, store: Store, files: Files, lease: Lease, gate: Gate, running: Mapping[int, Attempt]
    ) -> None:
        self._store, self._lease, self._gate, self._running = store, lease, gate, running
        self._cut_off = False
        self._counts: collections.Counter[str] = collections.Counter()
        self._counting = threading.Lock()
        janitor = Janitor(store, files, settings.retention)
        self.tickers = [
            Ticker("watcher", 0, self._watch),
            Ticker("clock", 0.1, self._keep_time),
            Ticker("reporter", 0.1, self._report),
            Ticker("heartbeat", min(0.5, settings.lease / 8), lease.keep),
            Ticker("janitor", min(60, settings.retention / 4), janitor.tidy),
        ]

    def count(self, name: str) -> None:
        """Raise a counter soon, for an event that has no transaction of its own."""
        with self._counting:
            self._counts[name] += 1

    def finish(self) -> None:
        """End the chores, after a last report."""
        for ticker in self.tickers:
            ticker.end()
        for ticker in self.tickers:
            ticker.join(0.1)
        self._report()

    def _watch(self) -> None:
        if self._store.database.pause(_WATCH_EVERY) or self._store.mirror.age() > _WATCH_EVERY / 2:
            try:
                self._store.look()
            except Unavailable:
                self._cut_off = True
                raise
        self._cut_off = False
        for attempt in list(self._running.values()):
            obey(attempt, self._store.get(attempt.job.id))

    def _keep_time(self) -> None:
        now = time.monotonic()
        for attempt in list(self._running.values()):
            if self._cut_off and not self._lease.valid:  # a store that can be read tells whether the job was taken
                attempt.stop(endings.LOST)
            elif now > attempt.started + attempt.timeout:
                attempt.stop(_timed_out(attempt))
        self._gate.offer_if_due(now)

    def _report(self) -> None:
        attempts = [attempt for attempt in list(self._running.values()) if not attempt.given_up]
        overdue = [each for each in attempts if time.monotonic() > each.started + each.timeout + _TIMEOUT_GRACE]
        moved = {each: now for each in attempts if (now := (each.context.percent, each.context.rows)) != each.reported}
        with self._counting:
            counts = self._counts.copy()

        def write(batch: Batch) -> None:
            for attempt, (percent, rows) in moved.items():
                if job := endings.held(batch, attempt.job):
                    batch.update(job, progress_percent=percent, rows_done=rows)
            for attempt in overdue:
                endings.end(batch, attempt.job, _timed_out(attempt))
            for name, amount in counts.items():
                batch.count(name, amount)

        if moved or overdue or counts:
            self._store.write(write)
            for attempt, progress in moved.items():
                attempt.reported = progress
            for attempt in overdue:
                attempt.given_up = True
            with self._counting:
                self._counts -= counts


def obey(attempt: Attempt, job: Record | None) -> None:
    """Set an attempt's event if the store says that its job is canceled, or no longer its to run."""
    # The cause matters little: a recorded cancel wins over it, and a claim that has lost the job changes nothing.
    if job is None or job.cancel_requested or job.token != attempt.job.token or job.worker is None:
        attempt.stop(endings.LOST)


def _timed_out(attempt: Attempt) -> Ending:
    return Ending(Cause.ERROR, f"the job ran past its timeout of {attempt.timeout:g} seconds", "timeout")
