"""Random submits, cancels, crashes, rescues and shutdowns on a real store, checked against the documented table.

Each process is a manager with no threads, whose workers' steps the machine takes one at a time.
"""

from collections import Counter

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from exportjobs import QueueFull
from exportjobs.job import TRANSITIONS
from exportjobs.store import workers
from exportjobs.worker import endings
from exportjobs.worker.claims import Claims
from exportjobs.worker.endings import Cause, Ending

QUEUE_SIZE, ATTEMPTS = 3, 2
PROCESS = st.integers(0, 1)
ENDINGS = [
    Ending(Cause.RETURNED),
    endings.CRASHED,
    Ending(Cause.PASSING_ERROR, "away", "unavailable"),
    endings.SHUTDOWN,
]


class Expected:
    def __init__(self):
        self.status, self.attempt, self.cancel, self.token, self.shutdowns = "queued", 0, False, None, 0

    def end(self, cause):
        if self.cancel:
            self.status = "canceled"
        elif cause is Cause.RETURNED:
            self.status = "succeeded"
        elif cause is Cause.SHUTDOWN and self.shutdowns < 9:
            self.status, self.attempt, self.shutdowns = "queued", self.attempt - 1, self.shutdowns + 1
        elif cause in (Cause.PASSING_ERROR, Cause.WORKER_LOST) and self.attempt < ATTEMPTS:
            self.status = "queued"
        else:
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
            for table in ("jobs", "owners", "workers"):
                self.processes[0].store.run(f"DELETE FROM exportjobs_{table}")
            self.processes[0].store.run("UPDATE exportjobs_counters SET value = 0 WHERE name = 'queued'")
            for jobs in (*self.processes, *self.lost):
                jobs.store.database.close_idle()

        def end(self, claim, cause):
            if self.expected[claim.id].token == claim.token:
                self.expected[claim.id].end(cause)

        def renew(self, jobs):
            jobs._lease.renew()
            for owner, claim in self.attempts:
                if owner in self.lost:
                    self.end(claim, Cause.WORKER_LOST)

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

        @precondition(lambda self: any(job.status == "queued" for job in self.expected.values()))
        @rule(at=PROCESS)
        def claim(self, at):
            jobs = self.processes[at]

            def take(batch):
                if claim := Claims(jobs.tasks, 2).next(batch, jobs._lease.id):
                    batch.claims[claim.token] = claim
                return claim

            jobs.store.write(lambda batch: [batch.update(job, due=0) for job in batch.oldest("queued")])
            busy = list(jobs.store.claims.values())
            if claim := jobs.store.write(take):
                job = self.expected[claim.id]
                assert job.status == "queued"
                assert not busy or not any(each.alone for each in (claim, *busy))
                job.status, job.attempt, job.token = "running", job.attempt + 1, claim.token
                self.attempts.append((jobs, claim))
            assert claim or busy

        @precondition(lambda self: self.attempts)
        @rule(pick=st.integers(0), ending=st.sampled_from(ENDINGS))
        def finish(self, pick, ending):
            jobs, claim = self.attempts.pop(pick % len(self.attempts))
            jobs.store.write(lambda batch: (endings.end(batch, claim, ending), batch.claims.pop(claim.token)))
            self.end(claim, ending.cause)

        @precondition(lambda self: self.attempts)
        @rule(at=PROCESS)
        def crash(self, at):
            """Its lease ends, and a new process rescues its jobs. Its attempts may still report, as after a freeze."""
            jobs = self.processes[at]
            jobs.store.write(lambda batch: workers.expire(batch, jobs._lease.id))
            self.lost.append(jobs)
            self.processes[at] = self.boot()

        @precondition(lambda self: self.attempts)
        @rule(at=PROCESS)
        def shut_down(self, at):
            jobs = self.processes[at]
            jobs._lease.release()
            for claim in jobs.store.claims.values():
                self.end(claim, Cause.SHUTDOWN)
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

            counts = Counter((job.owner or "", job.status) for job in stored)
            store = self.processes[1].store
            assert store.state()[2] == sum(job.status == "queued" for job in stored)
            for owner, queued, running in store.run("SELECT owner, queued, running FROM exportjobs_owners"):
                assert (queued, running) == (counts[owner, "queued"], counts[owner, "running"])

    run_state_machine_as_test(Service, settings=settings(max_examples=25, stateful_step_count=40))
    table = {(before, after) for (before, _), after in TRANSITIONS.items()}
    assert {move for move in seen_moves if move[0] != move[1]} == table - {("queued", "failed")}
