"""Stopping the attempts that have run too long, and giving up on those that do not stop."""

import time

from msgspec.structs import replace

from exportjobs.settings import Settings
from exportjobs.store import Store
from exportjobs.upkeep.watcher import Watcher
from exportjobs.worker import policy
from exportjobs.worker.attempt import Attempt
from exportjobs.worker.dispatcher import Dispatcher
from exportjobs.worker.lease import Lease

_GRACE = 1  # seconds that a stopped task has to end, before its job goes on without it


class Timeouts:
    def __init__(
        self, settings: Settings, store: Store, lease: Lease, dispatcher: Dispatcher, watcher: Watcher
    ) -> None:
        self._settings, self._store, self._lease = settings, store, lease
        self._dispatcher, self._watcher = dispatcher, watcher

    def stop_overdue(self) -> None:
        """This never waits for the store, so it keeps time through an outage."""
        for attempt in self._dispatcher.running():
            # While the store can be read, it tells whether the job was taken, even if the lease has run out.
            if self._watcher.cut_off and not self._lease.valid:
                attempt.stop(policy.CUT_OFF)
            elif time.monotonic() > attempt.started + self._timeout(attempt):
                attempt.stop(self._timed_out(attempt))

    def abandon_stuck(self) -> None:
        for attempt in self._dispatcher.running():
            due = min(attempt.started + self._timeout(attempt), attempt.revoked_at) + _GRACE
            if time.monotonic() > due and not (attempt.abandoned or attempt.outcome):
                self._abandon(attempt)

    def _abandon(self, attempt: Attempt) -> None:
        outcome = replace(self._timed_out(attempt), abandoned=True)
        self._store.write(lambda tx: policy.record(tx, attempt.job, outcome, self._settings))
        attempt.abandoned = True

    def _timeout(self, attempt: Attempt) -> float:
        return attempt.task.timeout or self._settings.timeout

    def _timed_out(self, attempt: Attempt) -> policy.Outcome:
        message = f"the job ran past its timeout of {self._timeout(attempt):g} seconds"
        return policy.failure(policy.Cause.ERROR, message, "timeout")
