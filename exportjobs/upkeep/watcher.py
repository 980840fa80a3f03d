"""Polling the store for what other processes have done: new jobs, cancels, and changes that a caller waits for."""

import math

from exportjobs.errors import Unavailable
from exportjobs.store import Store, enqueue, poll
from exportjobs.store.clock import SECOND
from exportjobs.worker import policy
from exportjobs.worker.attempt import Attempt
from exportjobs.worker.dispatcher import Dispatcher
from exportjobs.worker.waiters import JobWaiters

POLL_EVERY = 0.04


class Watcher:
    def __init__(self, store: Store, dispatcher: Dispatcher, waiters: JobWaiters) -> None:
        self.cut_off = False  # whether the store is away
        self._store, self._dispatcher, self._waiters = store, dispatcher, waiters
        self._seen: dict[str, poll.Glance] = {}

    def step(self) -> None:
        try:
            due_in = self._poll()
        except Unavailable:
            self.cut_off = True
            raise
        self.cut_off = False
        self._store.database.pause(POLL_EVERY, at_most=max(due_in, 0.001))

    def _poll(self) -> float:
        """Return the seconds until the next job falls due."""
        attempts = self._dispatcher.running()
        jobs = poll.jobs(self._store, self._waiters.job_ids() | {attempt.job.id for attempt in attempts})
        for attempt in attempts:
            stop_if_revoked(attempt, jobs.get(attempt.job.id))
        if changed := {job_id for job_id in jobs.keys() | self._seen if jobs.get(job_id) != self._seen.get(job_id)}:
            with self._store.cache.changing(changed):
                self._waiters.wake(changed)
        self._seen = jobs
        has_ready, due_in = poll.queue(self._store)
        if due_in is not None and due_in <= 0:
            self._store.write(enqueue.promote)
        if has_ready:
            self._dispatcher.look_for_work()
        return math.inf if due_in is None else due_in / SECOND


def stop_if_revoked(attempt: Attempt, job: poll.Glance | None) -> None:
    """Set an attempt's event if the store says that its job is canceled, or is no longer its to run."""
    if attempt.outcome:
        return
    if job is None or (job.status, job.token) != ("running", attempt.job.token):
        attempt.revoke()
    elif job.canceled_by:
        attempt.stop(policy.CANCELED)
