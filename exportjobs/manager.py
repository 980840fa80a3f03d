"""The manager: a bounded queue, the worker threads that block on it, an event for each running job, and shutdown."""

import atexit
import builtins
import contextlib
import queue
import threading
import time
from collections.abc import Callable
from typing import Self, Unpack

from exportjobs import follow_ups, hosts, webhooks
from exportjobs.declarations import Declarations
from exportjobs.deliveries.notify import NotifyHandler
from exportjobs.errors import QueueFull, Unavailable
from exportjobs.forks import on_fork
from exportjobs.job import Job
from exportjobs.results.files import Files
from exportjobs.settings import SettingArguments, Settings
from exportjobs.store import Store, Transaction, credentials, enqueue
from exportjobs.store.claim import Claim
from exportjobs.store.enqueue import NewJob
from exportjobs.submitting import Submitting
from exportjobs.tasks import host_tests
from exportjobs.tasks.host_tests import Relocating
from exportjobs.tasks.registry import Registry
from exportjobs.upkeep import Upkeep
from exportjobs.worker import admission, policy
from exportjobs.worker.attempt import Attempt
from exportjobs.worker.dispatcher import Dispatcher
from exportjobs.worker.lease import Lease
from exportjobs.worker.shutdown import GRACE, Shutdown
from exportjobs.worker.tickets import READY, TicketQueue
from exportjobs.worker.waiters import JobWaiters

_SPARE_THREADS = 8  # the most threads that are started in place of stuck ones


class Manager(Declarations, Submitting, Relocating):
    """Accepts jobs, runs them, and reports on them. Any number of processes may share its store."""

    closing: threading.Event  # It is set once a shutdown has begun.

    def __init__(self, **settings: Unpack[SettingArguments]) -> None:
        self.settings = Settings.load(settings)
        # The secret is the key for digests of trusted contexts. It is read from the store when it is first needed.
        self.registry = Registry(self.settings.lanes, lambda: credentials.secret(self.store, credentials.CONTEXTS))
        self.tasks, self.wrappers = self.registry.tasks, self.registry.wrappers
        self.may_start = True  # `testing.isolated` clears it, to run jobs on the test's own thread.
        self.started = False
        # The guard decides which addresses a webhook may be sent to.
        self._guard = webhooks.Guard(self.settings.webhook_allow)
        self.registry.add_handler(webhooks.WebhookHandler(self._guard, self.webhook_secret))
        self.registry.add_handler(NotifyHandler(self.settings))
        # Under a host's test runner, this moves the manager to a throwaway store.
        self.test_store = host_tests.TestStore(self)
        self._attach()
        on_fork(in_child=self._reset)

    def _attach(self) -> None:
        """Use the store and the results that the settings name. Nothing is opened until it is needed."""
        self.store = Store(self.settings, self.registry.hooks, self._on_commit)
        self.files = Files(self.settings, self.store)
        self._reset()

    def _reset(self) -> None:
        """Make the queue and all that belongs to one run of the manager.

        This is done for a new manager, in a forked child, and for a start after a shutdown.
        """
        settings, store, registry = self.settings, self.store, self.registry
        store.reset()
        self._queue = TicketQueue(
            maxsize=settings.queue_size, workers=settings.workers, store_length=self._store_length
        )
        self._workers: builtins.list[threading.Thread] = []
        self._lease = Lease(settings, store, registry)
        self._dispatcher = Dispatcher(settings, store, registry, self._lease, self._queue)
        self._shutdown = Shutdown(settings, store, self._lease, self._queue, self._dispatcher)
        self.waiters = JobWaiters()
        self._upkeep = Upkeep(
            settings, store, self.files, registry, self._lease, self._dispatcher, self.waiters, self._add_threads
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

    def _admit(self, tx: Transaction, job: NewJob, bounded: bool) -> Job:
        """Store a job in this transaction, or return the earlier job that has its idempotency key.

        If it is `bounded` and due now, it is refused when `queue_size` jobs are waiting, or its owner is at
        `owner_limit`.
        """
        is_due = job.is_due(tx.now)
        admission.lock(tx, job, checks_limits=bounded and is_due)
        if earlier := admission.replay(tx, job.owner, job.key, job.fingerprint):
            return earlier
        if bounded and is_due:
            waiting = admission.queue_length(tx, job, self.settings, self._lease, self._usable_threads())
            with self._queue.with_store_length(waiting):
                try:
                    # The ticket is an event, which tells the worker that takes it when the job has been committed.
                    self._queue.put_nowait(tx.visible)
                except queue.Full:
                    raise QueueFull("the queue is full") from None
            admission.check_owner(tx, job, self.settings.owner_limit)
        else:
            # `_on_commit` adds a ticket for it, which needs no room in the queue.
            tx.made_ready += is_due
        return enqueue.insert(tx, job)

    def _store_length(self) -> int:
        """Return how many jobs are waiting in the store, apart from those that an idle thread here is about to take."""
        return admission.counted_length(self.store, self.settings, self._lease, self._usable_threads())

    def _usable_threads(self) -> int:
        return self._lease.threads if self.started and not self._queue.closed else 0

    # Running jobs

    def start(self) -> None:
        """Start the workers, and see that they shut down when the process ends. A second call does nothing."""
        self.test_store.use_if_testing()
        if self.closing.is_set():
            if self.started:
                self._shutdown.done.wait()  # `shutdown` may have returned before its last writes ended.
            self._reset()
        if not self.may_start or hosts.defer_start(self):
            return
        with self._starting:
            if self.started:
                return
            self._lease.results = self.files.identity()
            with contextlib.suppress(Unavailable):  # The heartbeat goes on trying.
                self._upkeep.heartbeat.beat()
            self.store.open()
            self._workers = [_daemon(str(number), self._work) for number in range(self.settings.workers)]
            shutdown_thread = _daemon("shutdown", lambda: self._shutdown.run(self._workers, self._leave))
            self.started = True  # This is set before any job can run, so that a shutdown from now on waits for it.
            self._shut_down_with_the_process()
            # The workers start last. A signal may interrupt this loop, and no job may run without the shutdown thread,
            # which would put it back in the queue.
            for thread in (*self._upkeep.threads, self._follow_ups.loop, shutdown_thread, *self._workers):
                thread.start()

    def _work(self) -> None:
        """A worker thread. It blocks on the queue, and one transaction finishes its last job and claims the next."""
        # These are read once, so that a thread which outlives a shutdown has no part in the next start.
        tickets, dispatcher, shutdown, store = self._queue, self._dispatcher, self._shutdown, self.store
        while ticket := tickets.get():
            claim = dispatcher.finish_and_claim(None, ticket)
            while claim:
                attempt = self._run(claim, dispatcher, shutdown, store)
                # This thread was stuck and has been replaced, so it records the end of its job and exits.
                if not attempt.keeps_thread():
                    dispatcher.finish_and_claim(attempt, None)
                    return
                if claim.job.lane or self.settings.owner_workers:
                    tickets.offer()  # Another job may have been waiting for this lane or owner.
                claim = dispatcher.finish_and_claim(attempt, tickets.get_if_any())

    def _work_as_guest(self) -> None:
        """The extra thread that runs other owners' jobs for as long as one owner has all the workers."""
        dispatcher, shutdown, store, attempt = self._dispatcher, self._shutdown, self.store, None
        while True:
            claimer = dispatcher.guest_claimer() if attempt is None or attempt.keeps_thread() else None
            if not (claim := dispatcher.finish_and_claim(attempt, READY if claimer else None, claimer)):
                return
            attempt = self._run(claim, dispatcher, shutdown, store)

    def _run(self, claim: Claim, dispatcher: Dispatcher, shutdown: Shutdown, store: Store) -> Attempt:
        """Run a job on this thread. A cancel, a timeout or a shutdown sets its event."""
        canceled = threading.Event()
        attempt = Attempt(claim, self.tasks[claim.task], canceled, store, self.files)
        dispatcher.attempts[threading.get_ident()] = attempt
        if time.monotonic() >= shutdown.deadline:
            attempt.stop(policy.SHUTDOWN)
        if not attempt.task.needs_new_thread:
            attempt.run(self.registry.enter)
            return attempt
        thread = _daemon("request", lambda: attempt.run(self.registry.enter))
        try:
            thread.start()
        except RuntimeError:  # The process is exiting, or can have no more threads, so the job goes back to the queue.
            attempt.outcome = policy.SHUTDOWN
        else:
            thread.join()
        return attempt

    def _add_threads(self) -> None:
        """Replace stuck threads, and start the guest thread if other owners' jobs need it. Upkeep calls this often."""
        self._replace_stuck()
        dispatcher = self._dispatcher
        if self._queue.closed or (dispatcher.guest and dispatcher.guest.is_alive()):
            return
        dispatcher.guest = None
        if (claimer := dispatcher.guest_claimer()) and claimer.sees_work(self.store):
            dispatcher.guest = _daemon("guest", self._work_as_guest)
            self._start_worker(dispatcher.guest)

    def _start_worker(self, thread: threading.Thread) -> None:
        self._workers[:] = [*filter(threading.Thread.is_alive, self._workers), thread]
        thread.start()

    def _replace_stuck(self) -> None:
        """Start a thread in place of each whose task ignores being stopped, up to `_SPARE_THREADS`."""
        stuck = [attempt for attempt in self._dispatcher.running() if attempt.abandoned]
        for attempt in stuck:
            if (
                sum(each.replaced for each in stuck) < _SPARE_THREADS
                and not self._queue.closed
                and attempt.give_up_thread()
            ):
                if attempt in self._dispatcher.on_workers():
                    self._start_worker(_daemon("spare", self._work))
                else:
                    self._dispatcher.guest = None
        self._lease.note_threads(self.settings.workers - sum(not each.replaced for each in stuck), len(stuck))

    def check_ready(self) -> None:
        """Raise `Unavailable` unless this process can take jobs and run them."""
        if self.closing.is_set():
            raise Unavailable("the service is shutting down")
        if self._lease.refusal:
            raise Unavailable("this process does not share the service's results; its log has the cure")
        if self._lease.threads < self.settings.workers:
            raise Unavailable("tasks that ignore their timeout hold too many threads; restart this process")
        self.store.check_writable()

    def _on_commit(self, tx: Transaction) -> None:
        """Act on a commit of this process: wake workers and waiting callers, and stop the jobs that it canceled."""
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
        # This calls `finish` when the main thread ends, while executors still accept the jobs' work.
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
        """End a shutdown: put unfinished jobs back in the queue, give up the lease, and close the store."""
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
