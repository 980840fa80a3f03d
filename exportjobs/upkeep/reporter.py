"""Writing the running jobs' progress, and the counts of events that have no transaction of their own."""

import collections
import threading

from exportjobs.store import Store, Transaction, progress
from exportjobs.worker.dispatcher import Dispatcher


class Reporter:
    def __init__(self, store: Store, dispatcher: Dispatcher) -> None:
        self._store, self._dispatcher = store, dispatcher
        self._counts: collections.Counter[str] = collections.Counter()
        self._counting = threading.Lock()

    def count(self, name: str) -> None:
        with self._counting:
            self._counts[name] += 1

    def report(self) -> None:
        latest = {each: (each.context.percent, each.context.rows) for each in self._dispatcher.running()}
        moved = {each: now for each, now in latest.items() if now != each.reported and not each.abandoned}
        with self._counting:
            counts = self._counts.copy()

        def write(tx: Transaction) -> None:
            for attempt, (percent, rows) in moved.items():
                # An attempt with no checkpoint starts again, so what an earlier one had done no longer counts.
                done_before = 0 if attempt.context.checkpoint is None else attempt.job.percent
                progress.report(tx, attempt.job, max(percent, done_before), rows)
            for name, amount in counts.items():
                tx.counts[name] += amount

        if moved or counts:
            self._store.write(write)
            for attempt, now in moved.items():
                attempt.reported = now
            with self._counting:
                self._counts -= counts
