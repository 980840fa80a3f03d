"""The methods of `Manager` that check a request and store its job."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from exportjobs import webhooks
from exportjobs.access import JobAccess
from exportjobs.errors import InvalidRequest, OwnerLimit, Unavailable, WrongState
from exportjobs.job import DELIVERY, UNSUCCESSFUL, Job
from exportjobs.store import Transaction, read
from exportjobs.store.enqueue import NewJob
from exportjobs.store.rows import Planned
from exportjobs.tasks import django
from exportjobs.tasks.registry import Registry
from exportjobs.tasks.submission import Submission, deliveries
from exportjobs.tasks.task import Task
from exportjobs.upkeep.audit import record_submit
from exportjobs.worker import admission
from exportjobs.worker.shutdown import Shutdown


class Submitting(JobAccess, ABC):
    registry: Registry
    closing: threading.Event
    _guard: webhooks.Guard
    _shutdown: Shutdown

    def submit(
        self,
        task: str | Task,
        params: Mapping[str, Any] | None = None,
        *,
        owner: str | int | None = None,
        idempotency_key: str | None = None,
        webhook_url: str | None = None,
        context: Mapping[str, Any] | None = None,
        priority: int | None = None,
        run_at: datetime | timedelta | None = None,
        bounded: bool = True,
        connection: Any = None,
        admin: bool = False,
        deliver_to: str | Sequence[str] | None = None,
        sealed: bytes | None = None,
        planned: Sequence[Planned] = (),
    ) -> Job:
        """Store a job and return it. For a dataset, `params` is the export request.

        `sealed` is a secret, already encrypted, that only the job's attempts can read. It is erased when the job ends.
        `planned` adds follow-ups to those that the other arguments and the hooks give it.
        """
        asked = Submission(
            task,
            params,
            owner,
            context,
            key=idempotency_key,
            webhook_url=webhook_url,
            priority=priority,
            run_at=run_at,
            sealed=sealed,
            planned=[*deliveries(deliver_to, self.registry.handlers), *planned],
        )
        return self._accept(asked, admin, bounded, connection)

    def _accept(self, asked: Submission, admin: bool, bounded: bool = True, connection: Any = None) -> Job:
        self.test_store.use_if_testing()
        asked.owner, asked.context = django.with_caller(asked.owner, asked.context)
        try:
            job = asked.new_job(self.registry, self.settings, admin)
            if asked.webhook_url is not None:
                self._guard.check(asked.webhook_url)
            if self.closing.is_set() and not self._shutdown.recycled:
                raise Unavailable("the service is shutting down")
            self.files.check_room(job.owner)
        except (InvalidRequest, Unavailable, OwnerLimit) as refusal:
            if earlier := admission.replay(self.store, asked.owner, asked.key, asked.fingerprint):
                return earlier
            self._upkeep.reporter.count(f"refused {refusal.code}")
            raise
        try:
            # A test's throwaway store is in no database of the host's.
            if connection is not None and not (self.test_store.in_use and self.store.database.path):
                stored = self.store.write_with(connection, lambda tx: self._admit(tx, job, bounded))
            else:
                stored = self.store.write_submit(lambda tx: self._admit(tx, job, bounded))
        except (Unavailable, OwnerLimit) as refusal:
            self._upkeep.reporter.count(f"refused {refusal.code}")
            raise
        finally:
            self._upkeep.log.flush_if_no_thread()
        if not stored.replayed:
            record_submit(self._upkeep.log, stored, job)
            self._upkeep.log.flush_if_no_thread()
        return stored

    def retry(
        self,
        job_id: str,
        *,
        idempotency_key: str | None = None,
        context: Mapping[str, Any] | None = None,
        admin: bool = False,
    ) -> Job:
        """Submit a failed or canceled job's request again, as a new job. `context` replaces the one that it had."""
        job = self.record(job_id)
        if job.status not in UNSUCCESSFUL:
            raise WrongState(f"only a failed or canceled job can be retried, and this one's status is {job.status}")
        params, stored_context = read.request(self.store, job_id)
        asked = Submission(
            job.task,
            params,
            job.owner,
            stored_context if context is None else context,
            key=idempotency_key,
            webhook_url=job.webhook_url,
            priority=job.priority,
            planned=[each for each in job.planned if each.kind == DELIVERY],
            retry_of=job.id,
        )
        return self._accept(asked, admin)

    @abstractmethod
    def _admit(self, tx: Transaction, job: NewJob, bounded: bool) -> Job:
        """Put the job in the queue, within the transaction that stores it."""
