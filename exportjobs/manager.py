"""The manager: a bounded queue, the worker threads that block on it, an event for each running job, and shutdown."""

import contextlib
import logging
import math
import queue
import threading
import time
from collections.abc import Mapping
from typing import Any, Self, TypeVar, Unpack

import msgspec

from exportjobs import hosts, webhooks
from exportjobs.errors import InvalidRequest, OwnerLimit, QueueFull, Unavailable, WrongState
from exportjobs.forks import on_fork
from exportjobs.job import Job, State
from exportjobs.pool import claims, endings
from exportjobs.pool.attempt import Attempt
from exportjobs.pool.catalog import Catalog
from exportjobs.pool.endings import Ending
from exportjobs.pool.files import Files
from exportjobs.pool.gate import Gate
from exportjobs.pool.lease import Lease
from exportjobs.pool.ledger import Ledger
from exportjobs.pool.notices import Notices
from exportjobs.pool.submission import Submission, owner_name
from exportjobs.pool.task import Task
from exportjobs.pool.upkeep import Upkeep, obey
from exportjobs.settings import SettingArguments, Settings
from exportjobs.store import Batch, Record, Store
from exportjobs.store.record import SECOND

GRACE = 0.5  # seconds that jobs get, after the deadline, to notice their events
_LAST_WRITES = 0.4  # seconds that shutdown then waits for the store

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
        self.store.reset()
        self.started = False
        self.closing = threading.Event()
        self.notices = Notices()
        self._queue = Gate(self.settings.queue_size)
        self._workers: list[threading.Thread] = []
        self._running: dict[int, Attempt] = {}  # by thread; each holds its job's cancel event
        self._lease = Lease(self.settings, self.store, self.files, self.tasks)
        self._upkeep = Upkeep(self.settings, self.store, self.files, self._lease, self._queue, self._running)
        self._webhooks = webhooks.Sender(self.store, self._guard)
        self._closer = threading.Thread(target=self._close, name="exportjobs-shutdown", daemon=True)
        self._closed = threading.Event()  # not the thread's end: a join that Ctrl-C interrupts marks it as ended
        self._recycled = False
        self._deadline = math.inf
        self._cancel_rest = self.settings.on_shutdown == "cancel" and self.settings.workers > 0
        self._starting = threading.Lock()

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
        admin: bool = False,
    ) -> Job:
        """Store a job and return it. For a dataset, `params` is the export request."""
        name = task.name if isinstance(task, Task) else task
        submission = Submission(name, params, owner, idempotency_key, webhook_url)
        try:
            submission.validate(self.find(name, submission.owner, admin), self.settings.attempts)
            if webhook_url is not None:
                self._guard.check(webhook_url)
            if self.closing.is_set() and not self._recycled:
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

    def retry(self, job_id: str, *, idempotency_key: str | None = None, admin: bool = False) -> Job:
        """Submit a failed or canceled job's request again, as a new job."""
        job = self.record(job_id)
        if job.status not in (State.FAILED, State.CANCELED):
            raise WrongState(f"only a failed or canceled job can be retried, and this one's status is {job.status}")
        params = msgspec.json.decode(job.request)
        return self.submit(
            job.task, params, owner=job.owner, idempotency_key=idempotency_key, webhook_url=job.webhook_url, admin=admin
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
                self._closed.wait()  # `shutdown` returns in time, even while its last writes wait for the store
            self._reset()
        if hosts.defer_start(self):
            return
        with self._starting:
            if self.started:
                return
            with contextlib.suppress(Unavailable):  # the heartbeat goes on trying
                self._lease.renew()
            self.store.database.keep_open = True
            self._workers = [
                threading.Thread(target=self._work, args=[self._queue], name=f"exportjobs-{number}", daemon=True)
                for number in range(self.settings.workers)
            ]
            self.started = True  # before any job can run, so that a shutdown from now on waits for it
            hosts.shut_down_at_exit(self)
            # Workers last: a signal may end this loop, and a job must not run without the thread that hands it back.
            for thread in (*self._upkeep.tickers, self._webhooks.ticker, self._closer, *self._workers):
                thread.start()

    def _work(self, tickets: Gate) -> None:
        me, running = threading.get_ident(), self._running
        while tickets.get():
            job = self._turn(tickets)
            while job:
                attempt = running[me] = Attempt(job, self.tasks[job.task], self.settings, self.store, self.files)
                if tickets.closed and time.monotonic() >= self._deadline:
                    attempt.stop(endings.SHUTDOWN)
                job = self._turn(tickets, attempt, attempt.run(self.wrappers))
                del running[me]

    def _turn(self, tickets: Gate, attempt: Attempt | None = None, ending: Ending = endings.LOST) -> Record | None:
        """In one commit, record the end of this thread's attempt and claim its next job. It outlasts an outage."""
        me, lease = threading.get_ident(), self._lease

        def change(batch: Batch) -> tuple[Record | None, Record | None]:
            ended = endings.end(batch, attempt.job, ending) if attempt else None
            batch.claims.pop(me, None)
            tickets.claiming.discard(me)
            if tickets.closed:
                return ended, None
            if job := claims.claim(batch, lease.id, self.tasks, self.settings.workers):
                batch.claims[me] = job
            elif batch.queued and not batch.jobs:
                batch.found_nothing = True
                if due := batch.next_due(batch.micros):
                    self._upkeep.next_due = time.monotonic() + (due - batch.micros) / SECOND
            return ended, job

        while True:
            try:
                if not lease.valid and not tickets.closed:
                    lease.renew()
                ended, job = self.store.write(change, last=True)
                break
            except Unavailable:
                pass
            except Exception:
                log.exception("a worker could not write to the store")
                ending = endings.CRASHED
            if tickets.closed and (attempt is None or self._queue is not tickets or self._closed.is_set()):
                return None
            time.sleep(0.2)
        if attempt:
            attempt.discard_unless_published(ended)
        return job

    def _on_commit(self, batch: Batch) -> None:
        with self._queue.mutex:
            if self.store.mirror.stamp != batch.stamp:  # another process has been since
                self._queue.offer(batch.queued)
            else:
                self._queue.level(0 if batch.found_nothing and not batch.jobs else batch.queued)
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
        seconds = self.settings.shutdown_deadline if deadline is None else deadline
        if deadline is not None or not self.closing.is_set():
            self._deadline = min(self._deadline, time.monotonic() + seconds)
        self._lease.leaving = True
        self._recycled |= recycled
        self._cancel_rest &= not recycled
        if not self._cancel_rest:
            self._queue.close()
        self.closing.set()
        self.notices.send()

    def shutdown(self, deadline: float | None = None) -> None:
        """Give running jobs `deadline` seconds, then stop them. It returns in time even if a job or the store hangs."""
        self.begin_shutdown(deadline)
        while self.started and time.monotonic() < self._deadline + GRACE + _LAST_WRITES:
            if self._closed.wait(0.02):  # the deadline may be brought forward meanwhile
                return

    def _close(self) -> None:
        self.closing.wait()
        try:
            self._wind_up()
        finally:
            hosts.forget(self)
            self._closed.set()

    def _wind_up(self) -> None:
        if self._cancel_rest:
            with contextlib.suppress(Unavailable):
                self._work_through_queue()
        self._queue.close()
        self._join_workers(0)
        for attempt in list(self._running.values()):
            attempt.stop(endings.SHUTDOWN)
        self._join_workers(GRACE)
        with contextlib.suppress(Unavailable):  # then rescue will do it
            self._upkeep.finish()
            self._lease.release()
        self._webhooks.finish(self._deadline + GRACE)
        self.store.database.keep_open = False
        self.store.database.close_idle()

    def _work_through_queue(self) -> None:
        """As the last process of a service, run what can be run by the deadline, and cancel the rest."""
        if not self._lease.is_last():
            return
        while time.monotonic() < self._deadline and self.store.newest(None, (State.QUEUED, State.RUNNING), None, 1):
            time.sleep(0.01)
        self._queue.close()
        if self._lease.is_last():  # asked again, since a reload's new process may have come up by now
            self.store.write(endings.cancel_all)

    def _join_workers(self, grace: float) -> None:
        for worker in self._workers:
            while worker.is_alive() and (left := self._deadline + grace - time.monotonic()) > 0:
                worker.join(min(left, 0.05))  # the deadline may be brought forward meanwhile
