"""The manager: a bounded queue, the worker threads that block on it, an event for each running job, and shutdown."""

import contextlib
import logging
import queue
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeVar, Unpack

import msgspec

from exportjobs import hosts, webhooks
from exportjobs.errors import InvalidRequest, OwnerLimit, QueueFull, Unavailable, WrongState
from exportjobs.forks import on_fork
from exportjobs.job import Job, State
from exportjobs.results.files import Files
from exportjobs.settings import SettingArguments, Settings
from exportjobs.store import Batch, Record, Store
from exportjobs.tasks.registry import Catalog
from exportjobs.tasks.submission import Submission, owner_name
from exportjobs.tasks.task import Task
from exportjobs.upkeep.lease import Lease
from exportjobs.upkeep.loops import Upkeep, obey
from exportjobs.worker import endings
from exportjobs.worker.attempt import Attempt
from exportjobs.worker.gate import Gate
from exportjobs.worker.ledger import Ledger
from exportjobs.worker.notices import Notices
from exportjobs.worker.shutdown import GRACE, Shutdown
from exportjobs.worker.turns import Turns

T = TypeVar("T", bound=Task)

log = logging.getLogger("exportjobs")


class Manager(Catalog, Ledger):
    """Takes jobs, runs them, and answers for them. Any number of processes may share its store."""

    def __init__(self, **settings: Unpack[SettingArguments]) -> None:
        super().__init__()
        self.settings = Settings.load(settings)
        self.store = Store(self.settings.store, self._on_commit, self._on_change_elsewhere)
        self.files = Files(self.settings, self.store)
        self._guard = webhooks.Guard(self.settings.webhook_allow)
        self._reset()
        on_fork(in_child=self._reset)

    def _reset(self) -> None:
        """Become a manager that has not started, as a new one is and as a forked copy must be."""
        settings, store = self.settings, self.store
        store.reset()
        self._queue = Gate(settings.queue_size)
        self._workers: list[threading.Thread] = []
        self._running: dict[int, Attempt] = {}  # by thread; each holds its job's cancel event
        self._lease = Lease(settings, store, self.files, self.tasks)
        self._shutdown = Shutdown(settings, store, self._lease, self._queue)
        self._turns = Turns(store, self._lease, self._queue, self.tasks, settings.workers, self._shutdown.done)
        self._upkeep = Upkeep(settings, store, self.files, self._lease, self._queue, self._running)
        self._webhooks = webhooks.Sender(store, self._guard)
        self._starting = threading.Lock()
        self.started, self.closing = False, self._shutdown.begun
        self.notices = Notices()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()

    # Taking jobs

    def register(self, task: T) -> T:
        super().register(task)
        if self.started:
            self._queue.offer(1)  # the workers have passed over any stored job of this task
        return task

    def submit(
        self,
        task: str | Task,
        params: Mapping[str, Any] | None = None,
        *,
        owner: str | int | None = None,
        idempotency_key: str | None = None,
        webhook_url: str | None = None,
        context: Mapping[str, Any] | None = None,
        admin: bool = False,
    ) -> Job:
        """Store a job and return it. For a dataset, `params` is the export request."""
        name = task.name if isinstance(task, Task) else task
        submission = Submission(name, params, owner, idempotency_key, webhook_url, context)
        try:
            submission.validate(self.find(name, submission.owner, admin), self.settings.attempts)
            if webhook_url is not None:
                self._guard.check(webhook_url)
            if self.closing.is_set() and not self._shutdown.recycled:
                raise Unavailable("the service is shutting down")
            self.files.check_room()
        except (InvalidRequest, Unavailable) as refusal:
            if earlier := submission.earlier(self.store):
                return earlier.snapshot()
            self._upkeep.count(f"refused {refusal.code}")
            raise
        try:
            return self.store.write(lambda batch: self._admit(batch, submission)).snapshot()
        except (Unavailable, OwnerLimit) as refusal:
            self._upkeep.count(f"refused {refusal.code}")
            raise

    def retry(
        self,
        job_id: str,
        *,
        idempotency_key: str | None = None,
        context: Mapping[str, Any] | None = None,
        admin: bool = False,
    ) -> Job:
        """Submit a failed or canceled job's request again, as a new job."""
        job = self.record(job_id)
        if job.status not in (State.FAILED, State.CANCELED):
            raise WrongState(f"only a failed or canceled job can be retried, and this one's status is {job.status}")
        params = msgspec.json.decode(job.body)
        return self.submit(
            job.task,
            params,
            owner=job.owner,
            idempotency_key=idempotency_key,
            webhook_url=job.webhook_url,
            context=job.context if context is None else context,
            admin=admin,
        )

    def webhook_secret(self, owner: str | int | None = None, *, rotate: bool = False) -> str:
        """The secret that signs an owner's webhooks. `rotate` first replaces it with a new one."""
        return webhooks.secret(self.store, None if owner is None else owner_name(owner), rotate)

    def _admit(self, batch: Batch, submission: Submission) -> Record:
        if earlier := submission.earlier(batch):
            return earlier
        settings, share = self.settings, batch.share(submission.owner)
        # A job that an idle worker here can take counts as running, so a burst is cut at the same place every time.
        room = settings.queue_size + (0 if self._queue.closed else max(len(self._workers) - len(batch.claims), 0))
        if submission.owner and share.queued + share.running >= settings.owner_limit and batch.queued < room:
            raise OwnerLimit(f"you have {settings.owner_limit} unfinished jobs, which is the limit")
        try:
            self._queue.admit(batch.queued, room)
        except queue.Full:
            raise QueueFull("the queue is full") from None
        return batch.add(submission.record(batch))

    # Running them

    def start(self) -> None:
        """Start the workers, and see that they shut down when the process ends. A second call does nothing."""
        if self.closing.is_set():
            if self.started:
                self._shutdown.done.wait()  # `shutdown` returns in time, even while its last writes wait for the store
            self._reset()
        if hosts.defer_start(self):
            return
        with self._starting:
            if self.started:
                return
            with contextlib.suppress(Unavailable):  # the heartbeat goes on trying
                self._lease.renew()
            self.store.open()
            self._workers = [_daemon(str(number), self._work) for number in range(self.settings.workers)]
            closer = _daemon("shutdown", lambda: self._shutdown.run(self._workers, self._running, self._leave))
            self.started = True  # before any job can run, so that a shutdown from now on waits for it
            hosts.shut_down_at_exit(self)
            # Workers last: a signal may end this loop, and a job must not run without the thread that hands it back.
            for thread in (*self._upkeep.tickers, self._webhooks.ticker, closer, *self._workers):
                thread.start()

    def _work(self) -> None:
        # Read once: a thread that outlives a shutdown has no part in the next start.
        tickets, turns, running, shutdown = self._queue, self._turns, self._running, self._shutdown
        me = threading.get_ident()
        while tickets.get():
            job = turns.take()
            while job:
                attempt = running[me] = Attempt(job, self.tasks[job.task], self.settings, self.store, self.files)
                if time.monotonic() >= shutdown.deadline:
                    attempt.stop(endings.SHUTDOWN)
                job = turns.take(attempt, attempt.run(self.surround))
                del running[me]

    def _on_commit(self, batch: Batch) -> None:
        self._turns.on_commit(batch)
        for attempt in list(self._running.values()):
            if (job := batch.jobs.get(attempt.job.id)) and job.cancel_requested:
                obey(attempt, job)
        self.notices.send(batch.jobs)
        self._webhooks.hear(batch.moves)
        if log.isEnabledFor(logging.INFO):
            for job in batch.moves:
                facts = {"event": f"job.{job.status}", "job_id": job.id, "owner": job.owner, "task": job.task}
                line = "%s %s owner=%r task=%r attempt=%d"
                log.info(line, *facts.values(), job.attempt, extra=facts | {"attempt": job.attempt})

    def _on_change_elsewhere(self, queued: int) -> None:
        if queued:
            self._queue.offer(queued)
        self.notices.send()

    # Shutting down

    def begin_shutdown(self, deadline: float | None = None, *, recycled: bool = False) -> None:
        """Refuse new jobs and begin to stop, without waiting.

        A `recycled` process is being replaced, so it still stores new jobs, and never cancels what is left.
        """
        self._shutdown.begin(deadline, recycled)
        self.notices.send()

    def shutdown(self, deadline: float | None = None) -> None:
        """Give running jobs `deadline` seconds, then stop them. It returns in time even if a job or the store hangs."""
        self.begin_shutdown(deadline)
        if self.started:
            self._shutdown.wait()

    def _leave(self) -> None:
        try:
            with contextlib.suppress(Unavailable):  # then rescue will do it
                self._upkeep.finish()
                self._lease.release()
            self._webhooks.finish(self._shutdown.deadline + GRACE)
        finally:
            self.store.close()
            hosts.forget(self)


def _daemon(name: str, work: Callable[[], None]) -> threading.Thread:
    return threading.Thread(target=work, name=f"exportjobs-{name}", daemon=True)
