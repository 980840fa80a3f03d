"""A worker thread's writes: in one commit, it records the end of its attempt and claims its next job."""

import logging
import threading
import time
from functools import lru_cache, partial

from msgspec import Struct
from msgspec.structs import replace

from exportjobs.errors import Unavailable
from exportjobs.settings import Settings
from exportjobs.store import Store, Transaction, follow_ups, workers
from exportjobs.store.claim import Claim, Claimer, Lanes
from exportjobs.store.rows import JobRow, kind_of
from exportjobs.tasks.registry import Registry
from exportjobs.worker import policy
from exportjobs.worker.attempt import Attempt
from exportjobs.worker.lease import Lease
from exportjobs.worker.policy import Outcome, Risk
from exportjobs.worker.tickets import Ticket, TicketQueue

GUEST_AFTER = 1.0  # seconds

log = logging.getLogger("exportjobs")


class _Turn(Struct):
    """What one thread has to write."""

    thread: int
    ended: Attempt | None
    outcome: Outcome | None
    has_ticket: bool
    claimer: Claimer | None = None  # the guest thread's own


class Dispatcher:
    def __init__(
        self, settings: Settings, store: Store, registry: Registry, lease: Lease, tickets: TicketQueue
    ) -> None:
        self.attempts: dict[int, Attempt] = {}  # by thread, until its end is in the store
        self.gave_up = threading.Event()  # A shutdown sets this, and a thread then stops waiting for the store.
        self.follow_up_risks: list[int] = []  # of the follow-ups that are under way in this process
        self._claims: dict[int, JobRow] = {}  # each thread's latest claim, from before it commits
        self._settings, self._store = settings, store
        self._lease, self._tickets = lease, tickets
        self._claimer = Claimer(settings, registry, self._safe_to_start)
        self._guest_claimer = lru_cache(1)(partial(Claimer, settings, registry, self._safe_to_start))
        self.guest: threading.Thread | None = None  # the extra thread that runs while one owner has all the others

    def running(self) -> list[Attempt]:
        return list(self.attempts.values())

    def on_workers(self) -> list[Attempt]:
        """The running attempts, apart from the guest thread's."""
        guest = self.guest and self.guest.ident
        return [attempt for thread, attempt in self.attempts.copy().items() if thread != guest]

    def owns_claim(self, job: JobRow) -> bool:
        """Whether a thread of this process is running that job, or is about to."""
        ours = [*self._claims.copy().values(), *(attempt.job for attempt in self.running())]
        return any((claim.id, claim.token) == (job.id, job.token) for claim in ours)

    def look_for_work(self) -> None:
        """Offer a ticket if a thread is idle and the store has a job that it could take."""
        busy = len(self._claims.copy().keys() - {self.guest and self.guest.ident})
        if busy < self._lease.threads + self._lease.stuck and self._claimer.sees_work(self._store):
            self._tickets.offer()

    def guest_claimer(self) -> Claimer | None:
        """Return a claimer for other owners' jobs if one owner has held all of several workers for a while, or else
        None.

        An operator who sets `owner_workers` has chosen each owner's share, so there is then no guest thread.
        """
        held, began_before = [each for each in self.on_workers() if not each.replaced], time.monotonic() - GUEST_AFTER
        owners = {each.job.owner for each in held}
        if self._settings.owner_workers or len(held) < max(self._settings.workers, 2) or len(owners) > 1:
            return None
        return self._guest_claimer(owners.pop()) if all(each.started < began_before for each in held) else None

    def finish_and_claim(
        self, ended: Attempt | None, ticket: Ticket | None, claimer: Claimer | None = None
    ) -> Claim | None:
        """Record how an attempt ended and, with a ticket, claim the next job. This waits out an outage of the store."""
        thread, outcome = threading.get_ident(), ended.outcome if ended else None
        if ticket:
            ticket.wait()
        while True:
            try:
                if ticket and not self._lease.valid and not self._tickets.closed:
                    self._lease.renew()
                claim = self._store.write_together(self._write, _Turn(thread, ended, outcome, bool(ticket), claimer))
                break
            except Unavailable:
                pause = 0.2
            except Exception:
                log.exception("a worker could not write to the store")
                # The fault may be the claim's, so the job is failed only if its outcome cannot be written alone.
                if outcome and not ticket:
                    outcome = replace(policy.CRASHED, wrote=outcome.wrote)
                pause, ticket = 1, None
            self._claims.pop(thread, None)
            if (self._tickets.closed and ended is None) or self.gave_up.wait(pause):
                claim = None
                break
        self.attempts.pop(thread, None)
        if claim and claim.more:
            self._tickets.offer()
        return claim

    def leave(self) -> None:
        """Give up the lease, and put back the jobs and follow-ups whose threads have not stopped."""

        def verb(tx: Transaction) -> None:
            workers.expire(tx, self._lease.id)
            follow_ups.release(tx, follow_ups.held_by(tx, self._lease.id))
            for attempt in self.running():
                if attempt.outcome:
                    policy.record(tx, attempt.job, attempt.outcome, self._settings)
            for job in self._claims.copy().values():
                policy.record(tx, job, replace(policy.SHUTDOWN, abandoned=True), self._settings)

        self._store.write(verb)
        self._lease.lock_files.remove(self._lease.id)

    def _write(self, tx: Transaction, turns: list[_Turn]) -> list[Claim | None]:
        free: dict[Claimer, list[int]] = {}  # the threads that want a job
        for turn in turns:
            self._claims.pop(turn.thread, None)
            if turn.ended and turn.outcome:
                policy.record(tx, turn.ended.job, turn.outcome, self._settings)
            if turn.has_ticket:
                free.setdefault(turn.claimer or self._claimer, []).append(turn.thread)
        claims = {}
        for claimer, threads in () if self._tickets.closed else free.items():
            for thread, claim in zip(threads, claimer.claims(tx, self._lease.id, len(threads)), strict=False):
                claims[thread], self._claims[thread] = claim, claim.job
        return [claims.get(turn.thread) for turn in turns]

    def job_risks(self) -> list[int]:
        """How strongly each job that this process has now is suspected of killing a process."""
        return _risks(self._active_jobs())

    def _active_jobs(self) -> list[JobRow]:
        abandoned = [attempt.job for attempt in self.running() if attempt.abandoned]
        return [job for job in self._claims.copy().values() if job not in abandoned]

    def _safe_to_start(self, lanes: Lanes) -> Lanes:
        """Return the kinds of job that may start beside this process's running jobs and follow-ups."""
        beside = self._active_jobs()
        # Only suspected follow-ups count, or a steady stream of webhooks would keep a job from ever running alone.
        risks = [*_risks(beside), *filter(None, self.follow_up_risks)]
        for each in lanes if beside else ():
            # Once a job that must run alone has waited since before all of these began, no other may start.
            if each.kind and each.kind.risk == Risk.ALONE and each.due <= min(job.token for job in beside):
                return {}
        return {each: lane for each, lane in lanes.items() if each.kind and policy.can_share(each.kind.risk, risks)}


def _risks(jobs: list[JobRow]) -> list[int]:
    return [kind.risk for job in jobs if (kind := kind_of(job.kind))]
