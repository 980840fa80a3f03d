"""Random submits, cancels, crashes, rescues and shutdowns on a real store, checked against the documented table.

Each process is a manager with no threads, whose workers' steps the machine takes one at a time.
"""

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from exportjobs import QueueFull
from exportjobs.job import TRANSITIONS
from exportjobs.store import counters, enqueue, workers
from exportjobs.store.rows import kind_of
from exportjobs.worker import policy
from exportjobs.worker.policy import Cause, Outcome

QUEUE_SIZE, ATTEMPTS = 3, 2
PROCESS = st.integers(0, 1)
OUTCOMES = [
    Outcome(Cause.RETURNED),
    policy.CRASHED,
    policy.failure(Cause.TRANSIENT_ERROR, "busy", "unavailable"),
    policy.failure(Cause.OUTAGE, "away", "unavailable"),
    policy.SHUTDOWN,
]


class Expected:
    def __init__(self):
        self.status, self.attempt, self.cancel, self.token = "queued", 0, False, None
        self.shutdowns = self.free_retries = 0

    def end(self, cause, had_company=False):
        self.status = "queued"
        if self.cancel:
            self.status = "canceled"
        elif cause is Cause.RETURNED:
            self.status = "succeeded"
        elif cause is Cause.OUTAGE:
            self.attempt -= 1
        elif cause is Cause.INTERRUPTED and self.shutdowns < 9:
            self.attempt, self.shutdowns = self.attempt - 1, self.shutdowns + 1
        elif cause is Cause.WORKER_LOST and self.attempt == ATTEMPTS and had_company and self.free_retries < 2:
            self.attempt, self.free_retries = self.attempt - 1, self.free_retries + 1
        elif cause not in (Cause.TRANSIENT_ERROR, Cause.WORKER_LOST) or self.attempt == ATTEMPTS:
            self.status = "failed"
        self.token = None


def test_every_history_follows_the_transition_table(manager):
    seen_moves = set()

    class Service(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.expected = {}
            self.attempts = []  # each claim that has not reported its end, even if its process counts as lost
            self.lost = []
            self.processes = [self.boot(), self.boot()]

        def boot(self):
            jobs = manager(queue_size=QUEUE_SIZE, attempts=ATTEMPTS, lease=600)
            jobs.store.database.keep_open = True
            self.renew(jobs)
            return jobs

        def teardown(self):
            for table in ("jobs", "counters", "workers"):
                self.processes[0].store.run(f"DELETE FROM exportjobs_{table}")
            for jobs in (*self.processes, *self.lost):
                jobs.store.database.close_idle()

        def holds(self, claim):
            return self.expected[claim.id].token == claim.token

        def end(self, claim, cause, had_company=False):
            if self.holds(claim):
                self.expected[claim.id].end(cause, had_company)

        def renew(self, jobs):
            jobs._upkeep.heartbeat.beat()
            orphans = [(owner, claim) for owner, claim in self.attempts if owner in self.lost and self.holds(claim)]
            for owner, claim in orphans:
                self.end(claim, Cause.WORKER_LOST, sum(other is owner for other, _ in orphans) > 1)

        @rule(at=PROCESS, owner=st.sampled_from(["ann", "bob", None]))
        def submit(self, at, owner):
            has_room = sum(job.status == "queued" for job in self.expected.values()) < QUEUE_SIZE
            try:
                self.expected[self.processes[at].submit("echo", owner=owner).id] = Expected()
                assert has_room
            except QueueFull:
                assert not has_room

        @precondition(lambda self: self.expected)
        @rule(at=PROCESS, pick=st.integers(0))
        def cancel(self, at, pick):
            job_id, job = list(self.expected.items())[pick % len(self.expected)]
            self.processes[at].cancel(job_id)
            job.cancel |= job.status in ("queued", "running")
            job.status = "canceled" if job.status == "queued" else job.status

        @precondition(lambda self: self.attempts)
        @rule(at=PROCESS, outcome=st.sampled_from(OUTCOMES))
        def cancel_as_it_ends(self, at, outcome):
            self.cancel(at, list(self.expected).index(self.attempts[0][1].id))
            self.finish(0, outcome)

        @precondition(lambda self: any(job.status == "queued" for job in self.expected.values()))
        @rule(at=PROCESS)
        def claim(self, at):
            jobs = self.processes[at]

            def take(tx):
                tx.send("UPDATE exportjobs_jobs SET due = 0 WHERE status = 'delayed'")
                enqueue.promote(tx)
                return next(jobs._dispatcher._claimer.claims(tx, jobs._lease.id), None)

            busy = list(jobs._dispatcher._claims.values())
            if found := jobs.store.write(take):
                claim = jobs._dispatcher._claims[found.job.token] = found.job
                job = self.expected[claim.id]
                assert job.status == "queued"
                assert all(kind_of(claim.kind).risk + kind_of(each.kind).risk < 3 for each in busy)
                job.status, job.attempt, job.token = "running", job.attempt + 1, claim.token
                self.attempts.append((jobs, claim))
            assert found or busy

        @precondition(lambda self: self.attempts)
        @rule(pick=st.integers(0), outcome=st.sampled_from(OUTCOMES))
        def finish(self, pick, outcome):
            jobs, claim = self.attempts.pop(pick % len(self.attempts))
            jobs.store.write(lambda tx: policy.record(tx, claim, outcome, jobs.settings))
            del jobs._dispatcher._claims[claim.token]
            self.end(claim, outcome.cause)

        @precondition(lambda self: self.attempts)
        @rule(at=PROCESS)
        def crash(self, at):
            """Its lease ends, and a new process rescues its jobs. Its attempts may still report, as after a freeze."""
            jobs = self.processes[at]
            jobs.store.write(lambda tx: workers.expire(tx, jobs._lease.id))
            self.lost.append(jobs)
            self.processes[at] = self.boot()

        @precondition(lambda self: self.attempts)
        @rule(at=PROCESS)
        def shut_down(self, at):
            jobs = self.processes[at]
            jobs._dispatcher.leave()
            for claim in jobs._dispatcher._claims.values():
                self.end(claim, Cause.INTERRUPTED)
            self.lost.append(jobs)
            self.processes[at] = self.boot()

        @invariant()
        def the_store_agrees(self):
            stored = self.processes[0].list()
            expected = {key: (job.status, job.attempt, job.cancel) for key, job in self.expected.items()}
            assert {job.id: (job.status, job.attempt, job.cancel_requested) for job in stored} == expected
            for job in stored:
                seen_moves.add((getattr(self.expected[job.id], "shown", job.status), job.status))
                self.expected[job.id].shown = job.status

            assert counters.waiting(self.processes[1].store) == sum(job.status == "queued" for job in stored)

    run_state_machine_as_test(Service, settings=settings(max_examples=25, stateful_step_count=40))
    table = {(before, after) for (before, _), after in TRANSITIONS.items()}
    assert {move for move in seen_moves if move[0] != move[1]} == table - {("queued", "failed")}
