"""Renewing this process's lease, and rescuing the jobs and follow-ups of processes that have none."""

from collections import Counter

from msgspec.structs import replace

from exportjobs.settings import Settings
from exportjobs.store import Store, Transaction, follow_ups, workers
from exportjobs.worker import policy
from exportjobs.worker.dispatcher import Dispatcher
from exportjobs.worker.lease import Lease


class Heartbeat:
    def __init__(self, settings: Settings, store: Store, lease: Lease, dispatcher: Dispatcher) -> None:
        self._settings, self._store, self._lease, self._dispatcher = settings, store, lease, dispatcher

    def step(self) -> None:
        """Beat when it is due, or as soon as some process seems lost."""
        lease, store = self._lease, self._store
        is_due = lease.age() > self._settings.lease / 4
        if is_due or lease.lock_files.dead() or workers.orphans(store) or follow_ups.orphans(store):
            self.beat()

    def beat(self) -> None:
        self._lease.renew()
        self._store.write(self._rescue)

    def _rescue(self, tx: Transaction) -> None:
        lease = self._lease
        dead = lease.lock_files.dead()
        for worker in dead:
            workers.expire(tx, worker)
            lease.lock_files.remove(worker)
        jobs = workers.orphans(tx, [lease.id], tx.database.skip_locked)
        claims = follow_ups.orphans(tx, tx.database.skip_locked)
        work_on = Counter([*(job.worker for job in jobs), *(claimed.worker for claimed in claims)])
        for claimed in claims:
            if lease.may_rescue_expired_jobs or claimed.worker in dead:
                follow_ups.record_loss(tx, claimed)
        for job in jobs:
            if job.worker == lease.id:
                if not self._dispatcher.owns_claim(job):
                    policy.record(tx, job, policy.Outcome(policy.Cause.NEVER_STARTED), self._settings)
            elif lease.may_rescue_expired_jobs or job.worker in dead:
                # If this store is a copy, the original may still publish the attempt's file, so it is not deleted.
                is_ours = job.worker not in tx.once(workers.of_another_store)
                outcome = replace(policy.LOST, abandoned=is_ours, had_company=work_on[job.worker] > 1)
                policy.record(tx, job, outcome, self._settings)
