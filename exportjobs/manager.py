"""The manager: a bounded queue, the worker threads that block on it, an event for each running job, and shutdown."""

import atexit
import builtins
import contextlib
import os
import queue
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Self, Unpack

from exportjobs import follow_ups, hosts, webhooks
from exportjobs.access import JobAccess
from exportjobs.declarations import Declarations
from exportjobs.deliveries.notify import NotifyHandler
from exportjobs.errors import ConfigError, InvalidRequest, OwnerLimit, QueueFull, Unavailable, WrongState
from exportjobs.forks import on_fork
from exportjobs.job import DELIVERY, UNSUCCESSFUL, Job
from exportjobs.results.files import Files
from exportjobs.settings import SettingArguments, Settings
from exportjobs.store import Store, Transaction, credentials, enqueue, read
from exportjobs.store.enqueue import NewJob
from exportjobs.store.rows import Planned
from exportjobs.tasks import django, host_tests
from exportjobs.tasks.registry import Registry
from exportjobs.tasks.submission import Submission, deliveries
from exportjobs.tasks.task import Task
from exportjobs.upkeep import Upkeep
from exportjobs.upkeep.audit import record_submit
from exportjobs.worker import admission, policy
from exportjobs.worker.attempt import Attempt
from exportjobs.worker.dispatcher import Dispatcher
from exportjobs.worker.lease import Lease
from exportjobs.worker.shutdown import GRACE, Shutdown
from exportjobs.worker.tickets import TicketQueue
from exportjobs.worker.waiters import JobWaiters

_SPARE_THREADS = 8  # the most threads that are started in place of stuck ones


class Manager(Declarations, JobAccess):
    """Accepts jobs, runs them, and reports on them. Any number of processes may share its store."""

    closing: threading.Event  # It is set once a shutdown has begun.

    def __init__(self, **settings: Unpack[SettingArguments]) -> None:
        self.settings = Settings.load(settings)
        self.registry = Registry(self.settings.lanes, lambda: credentials.secret(self.store, credentials.CONTEXTS))
        self.tasks, self.wrappers = self.registry.tasks, self.registry.wrappers
        self.may_start = True  # `testing.isolated` clears it, to run jobs on the test's own thread.
        self.started = False
        self._guard = webhooks.Guard(self.settings.webhook_allow)
        self.registry.add_handler(webhooks.WebhookHandler(self._guard, self.webhook_secret))
        self.registry.add_handler(NotifyHandler(self.settings))
        self.test_store = host_tests.TestStore(self)
        self.relocate(self.settings.store, self.settings.results)
        on_fork(in_child=self._reset)

    def relocate(self, store: str, results: str | os.PathLike[str]) -> None:
        """Use another store and another place for results. This is for tests, and for a manager that is not running."""
        if self.started and not self.closing.is_set():
            raise ConfigError("a manager that is running cannot move to another store; shut it down first")
        self.settings = self.settings.with_places(store, results)
        self.store = Store(self.settings, self.registry.hooks, self._on_commit)
        self.files = Files(self.settings, self.store)
        self._reset()

    def _reset(self) -> None:
        """Become a manager that has not started, as a new one is and as a forked copy must be."""
        settings, store, registry = self.settings, self.store, self.registry
        store.reset()
        self._queue = TicketQueue(maxsize=settings.queue_size, workers=settings.workers)
        self._workers: builtins.list[threading.Thread] = []
        self._lease = Lease(settings, store, registry)
        self._dispatcher = Dispatcher(settings, store, registry, self._lease, self._queue)
        self._shutdown = Shutdown(settings, store, self._lease, self._queue, self._dispatcher)
        self.waiters = JobWaiters()
        self._upkeep = Upkeep(
            settings, store, self.files, registry, self._lease, self._dispatcher, self.waiters, self._replace_stuck
        )
        self._follow_ups = follow_ups.Runner(settings, store, registry, self._lease, self._dispatcher, self._upkeep.log)
        self._starting = threading.Lock()
        self.started, self.closing = False, self._shutdown.begun

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()

    # Taking jobs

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

    def _admit(self, tx: Transaction, job: NewJob, bounded: bool) -> Job:
        is_due = job.is_due(tx.now)
        admission.lock(tx, job, checks_limits=bounded and is_due)
        if earlier := admission.replay(tx, job.owner, job.key, job.fingerprint):
            return earlier
        if bounded and is_due:
            threads = 0 if self._queue.closed or not self.started else self._lease.threads
            with self._queue.as_long_as(admission.queue_length(tx, job, self.settings, self._lease, threads)):
                try:
                    self._queue.put_nowait(tx.visible)
                except queue.Full:
                    raise QueueFull("the queue is full") from None
            admission.check_owner(tx, job, self.settings.owner_limit)
        else:
            tx.made_ready += is_due
        return enqueue.insert(tx, job)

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

    # Running jobs

    def start(self) -> None:
        """Start the workers, and see that they shut down when the process ends. A second call does nothing."""
        self.test_store.use_if_testing()
        if self.closing.is_set():
            if self.started:
                self._shutdown.done.wait()  # `shutdown` returns in time, even while its last writes wait for the store.
            self._reset()
        if not self.may_start or hosts.defer_start(self):
            return
        with self._starting:
            if self.started:
                return
            with contextlib.suppress(Unavailable):  # The heartbeat goes on trying.
                self._upkeep.heartbeat.beat()
            self.store.open()
            self._workers = [_daemon(str(number), self._work) for number in range(self.settings.workers)]
            closer = _daemon("shutdown", lambda: self._shutdown.run(self._workers, self._leave))
            self.started = True  # This is set before any job can run, so that a shutdown from now on waits for it.
            self._shut_down_with_the_process()
            # The workers start last: a signal may end this loop, and a job needs the thread that hands it back.
            for thread in (*self._upkeep.threads, self._follow_ups.loop, closer, *self._workers):
                thread.start()

    def _work(self) -> None:
        """A worker thread. Each claim spends a ticket, and shares its commit with the end of the attempt before."""
        # These are read once, so that a thread which outlives a shutdown has no part in the next start.
        tickets, dispatcher, shutdown, store = self._queue, self._dispatcher, self._shutdown, self.store
        while ticket := tickets.get():
            claim = dispatcher.finish_and_claim(None, ticket)
            while claim:
                canceled = threading.Event()
                attempt = Attempt(claim, self.tasks[claim.task], canceled, store, self.files)
                dispatcher.attempts[threading.get_ident()] = attempt
                if time.monotonic() >= shutdown.deadline:
                    attempt.stop(policy.SHUTDOWN)
                attempt.run(self.registry.enter)
                if not attempt.keeps_thread():
                    dispatcher.finish_and_claim(attempt, None)
                    return
                if claim.job.lane or self.settings.owner_workers:
                    tickets.offer()  # Its end makes room for a job that claims have been passing over.
                claim = dispatcher.finish_and_claim(attempt, tickets.get_if_any())

    def _replace_stuck(self) -> None:
        """Start a thread in place of each that a task has not given back, up to a bound."""
        stuck = [attempt for attempt in self._dispatcher.running() if attempt.abandoned]
        for attempt in stuck:
            if (
                sum(each.replaced for each in stuck) < _SPARE_THREADS
                and not self._queue.closed
                and attempt.give_up_thread()
            ):
                self._workers[:] = [*filter(threading.Thread.is_alive, self._workers), _daemon("spare", self._work)]
                self._workers[-1].start()
        self._lease.note_threads(self.settings.workers - sum(not each.replaced for each in stuck), len(stuck))

    def check_ready(self) -> None:
        """Raise `Unavailable` unless this process can take jobs and run them."""
        if self.closing.is_set():
            raise Unavailable("the service is shutting down")
        if self._lease.threads < self.settings.workers:
            raise Unavailable("tasks that ignore their timeout hold too many threads; restart this process")
        self.store.check_writable()

    def _on_commit(self, tx: Transaction) -> None:
        self._queue.offer(tx.made_ready)
        for attempt in self._dispatcher.running() if tx.canceled else ():
            if attempt.job.id in tx.canceled:
                attempt.stop(policy.CANCELED)
        self.waiters.wake(tx.changed)
        if tx.added_follow_ups:
            self._follow_ups.wake()
        self._upkeep.on_commit(tx)

    # Shutting down

    def _shut_down_with_the_process(self) -> None:
        """Begin to stop as soon as the process is told to end, and hold its exit until that is done."""
        host = hosts.enroll(self)
        host.watch_for_stop()  # This handles the signals, in the way that the WSGI server allows.
        atexit.unregister(host.finish)  # An earlier start may have registered it.
        atexit.register(host.finish)
        host.hook_early_exit()

    def begin_shutdown(self, deadline: float | None = None, *, recycled: bool = False) -> None:
        """Refuse new jobs and begin to stop, without waiting.

        A `recycled` process is being replaced, so it still stores new jobs, and never cancels what is left.
        """
        self._shutdown.begin(deadline, recycled)
        self.waiters.wake()

    def shutdown(self, deadline: float | None = None) -> None:
        """Give running jobs `deadline` seconds, then stop them. It returns in time even if a job or the store hangs."""
        self.begin_shutdown(deadline)
        if self.started:
            self._shutdown.wait()

    def _leave(self) -> None:
        try:
            self._follow_ups.finish(self._shutdown.deadline + GRACE)
            with contextlib.suppress(Unavailable):  # Another process will then rescue the jobs.
                self._upkeep.finish(self._dispatcher.leave)
        finally:
            self._upkeep.log.end(0.2)
            self.store.close()
            hosts.forget(self)


def _daemon(name: str, work: Callable[[], None]) -> threading.Thread:
    return threading.Thread(target=work, name=f"exportjobs-{name}", daemon=True)
