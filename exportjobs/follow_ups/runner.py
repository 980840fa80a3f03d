"""The runner of follow-ups. One thread deals with the store, and each attempt has a thread of its own."""

import contextlib
import logging
import time

from exportjobs.errors import Unavailable
from exportjobs.follow_ups.attempt import Attempt, title
from exportjobs.follow_ups.backlog import Backlog, Route
from exportjobs.settings import Settings
from exportjobs.store import Store, Transaction, follow_ups
from exportjobs.store.follow_ups import Claimed, Failure, Owed
from exportjobs.tasks.registry import Registry
from exportjobs.upkeep.log import DeferredLog
from exportjobs.upkeep.loop import Loop
from exportjobs.worker import policy
from exportjobs.worker.dispatcher import Dispatcher
from exportjobs.worker.lease import Lease

_POLL_EVERY = 0.5  # seconds between polls for retries, and for what other processes have left
_SHUTDOWN_WAIT = 1  # seconds that a shutdown waits for the attempts under way
_PAGE = 2000  # follow-ups that are read in one step
_SPARE_THREADS = 64  # Past this many, a thread that hangs keeps its place in its route's share.


class Runner:
    def __init__(
        self,
        settings: Settings,
        store: Store,
        registry: Registry,
        lease: Lease,
        dispatcher: Dispatcher,
        log: DeferredLog,
    ) -> None:
        self.loop = Loop("follow-ups", _POLL_EVERY, self._step, log)
        self._has_workers = settings.workers > 0
        self._store, self._registry, self._lease, self._dispatcher, self._log = store, registry, lease, dispatcher, log
        self._backlog = Backlog()
        self._attempts: dict[Attempt, Route] = {}  # until their ends are in the store
        self._hanging: dict[Attempt, Route] = {}  # those that were given up on, until their threads end
        self._has_new = False
        self._next_poll = self._next_pass = self._next_check = 0.0
        self._is_in_pass = False  # whether it is reading through all that is due
        self._read_until = -1

    def wake(self) -> None:
        """A commit of this process has added follow-ups, which should start at once."""
        self._has_new = True
        self.loop.wake()

    def finish(self, deadline: float) -> None:
        """Stop, after a short wait for what is under way. The rest stays in the store."""
        deadline = min(deadline, time.monotonic() + _SHUTDOWN_WAIT)
        self.loop.end()
        self.loop.join(deadline - time.monotonic())
        self._next_pass = 0
        with contextlib.suppress(Unavailable, RuntimeError):  # An interpreter that is exiting starts no thread.
            while (self._has_new or self._backlog.items or self._attempts) and time.monotonic() < deadline:
                self._step()
                time.sleep(0.01)
        for attempt in list(self._attempts):
            attempt.context.stop()

    def _step(self) -> float | None:
        """In one commit, record the attempts that have ended and claim the next."""
        self._poll()
        self._compare_with_store()
        results = self._results()
        under_way = {attempt: route for attempt, route in self._attempts.items() if attempt not in results}
        self._hanging = {attempt: route for attempt, route in self._hanging.items() if not attempt.ended}
        occupied = [*under_way.values(), *list(self._hanging.values())[_SPARE_THREADS:]]
        wanted = self._backlog.take(occupied) if self._lease.valid else []

        def write(tx: Transaction) -> list[Claimed]:
            for attempt, failure in results.items():
                follow_ups.report(tx, attempt.claimed, failure)
            return self._claim(tx, wanted, [attempt.claimed for attempt in under_way])

        claims = self._store.write(write) if results or wanted else []
        self._attempts = under_way
        for claimed in claims:
            attempt = Attempt(claimed, self._store, self._registry)
            attempt.start(self.loop.wake)
            self._attempts[attempt] = self._route(claimed.owed)
        self._dispatcher.follow_up_risks = [_risk(attempt.claimed.owed) for attempt in self._attempts]
        return 0 if len(claims) < len(wanted) or self._has_new else None

    def _claim(self, tx: Transaction, wanted: list[Owed], under_way: list[Claimed]) -> list[Claimed]:
        """A follow-up that may have killed a process keeps away from the jobs and follow-ups that another loss would
        fail. This runs on the thread that also claims jobs, so each sees the other's claims."""
        risks = self._dispatcher.follow_up_risks = [_risk(claimed.owed) for claimed in under_way]
        of_jobs, claims = self._dispatcher.job_risks(), []
        for owed in wanted:
            if policy.can_share(_risk(owed), of_jobs + risks) and (claim := follow_ups.claim(tx, owed, self._lease.id)):
                claims.append(claim)
                risks.append(_risk(owed))
        return claims

    def _results(self) -> dict[Attempt, Failure | None]:
        """How each attempt that is over went. One that hangs has failed, though its thread cannot be stopped."""
        results: dict[Attempt, Failure | None] = {}
        for attempt, route in self._attempts.items():
            if attempt.is_hanging or attempt in self._hanging:
                error = f"it hung for {attempt.handler.timeout:g} seconds"
                self._log.add(logging.ERROR, "%s failed: %s", title(attempt.claimed.owed), error)
                results[attempt], self._hanging[attempt] = Failure(error), route
                attempt.context.stop()
            elif attempt.ended:
                results[attempt] = attempt.failure
        return results

    def _compare_with_store(self) -> None:
        """Stop the attempts that another process has taken over, and release the claims that no thread here runs.

        A claim has no thread if its commit went through and the answer was lost.
        """
        if time.monotonic() < self._next_check:
            return
        self._next_check = time.monotonic() + _POLL_EVERY
        stored = set(follow_ups.held_by(self._store, self._lease.id))
        for attempt in self._attempts:
            if attempt.claimed not in stored:
                attempt.context.stop()
        if unknown := stored - {attempt.claimed for attempt in self._attempts}:
            self._store.write(lambda tx: follow_ups.release(tx, unknown))

    def _route(self, owed: Owed) -> Route:
        handler = self._registry.handlers[owed.kind, owed.name]
        return Route(owed.kind, handler.at_once, owed.owner, handler.receiver(owed))

    def _poll(self) -> None:
        """Read the next page of due follow-ups. Reading them all again is slow, so it gets a tenth of the time."""
        began = time.monotonic()
        if not self._has_new and began < self._next_poll:
            return
        if not self._is_in_pass and began >= self._next_pass:
            self._is_in_pass, self._read_until, self._next_pass = True, -1, began
        self._has_new = False
        known = [
            key for key, each in self._registry.handlers.copy().items() if self._has_workers or not each.needs_worker
        ]
        page = follow_ups.due(self._store, known, self._read_until, _PAGE)
        for owed in page:
            if owed not in self._backlog.items:
                self._backlog.add(owed, self._route(owed))
        self._read_until = max(page.values(), default=self._read_until)
        self._next_poll = began + _POLL_EVERY
        if self._is_in_pass:
            self._next_pass += 10 * (time.monotonic() - began)
        if len(page) >= _PAGE:
            self._has_new = True
        else:
            self._is_in_pass = False


def _risk(owed: Owed) -> int:
    return min(owed.losses, policy.Risk.LAST_ATTEMPT)
