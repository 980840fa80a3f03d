"""Whether a store slows as it fills: each operation with a million finished jobs in it, against the same with none."""

import contextlib
import itertools
import statistics
import time

import psycopg

from exportjobs import Manager
from exportjobs.store.claim import Claimer
from exportjobs.worker import policy
from tests.support import tasks
from tests.support.backlog import copy_job

ROUNDS = 300
OWNERS = 10  # each of whom has a tenth of the finished jobs


class Subject:
    """A store with no thread beside it, so that each call is timed alone and none is answered from memory."""

    def __init__(self, store, folder, finished):
        self.jobs = tasks.register(Manager(store=store, results=folder))
        self._numbers = itertools.count()
        self.submit()
        copy_job(self.jobs, self.claim(), finished, OWNERS)
        if not self.jobs.store.database.path:
            with psycopg.connect(store, autocommit=True) as connection:
                connection.execute("VACUUM ANALYZE")  # or autovacuum does it in the middle of the timing
                connection.execute("CHECKPOINT")
        self.jobs.store.database.keep_open = True
        for _ in range(50 * OWNERS):  # so that a page is full in both stores
            self.submit()
            self.claim()

    def submit(self):
        number = next(self._numbers)
        self._latest = self.jobs.submit("echo", owner=f"owner{number % OWNERS}", idempotency_key=f"new{number}")

    def poll(self):
        assert self.jobs.get(self._latest.id).status == "queued"

    def claim(self):
        """A worker's commit: it claims a job and records an end."""

        def change(tx):
            job = next(Claimer(self.jobs.settings, self.jobs.registry).claims(tx, "worker")).job
            policy.record(tx, job, policy.Outcome(policy.Cause.RETURNED), self.jobs.settings)
            return job

        return self.jobs.store.write(change)

    def list(self):
        assert len(self.jobs.list(owner=self._latest.owner, limit=50)) == 50

    def close(self):
        self.jobs.store.database.close_idle()


def finished_jobs(bench):
    bench.title(f"One call at a time: {bench.rows:,} finished jobs in the store, beside 500")
    for name in ("SQLite", "PostgreSQL"):
        times = {operation: ([], []) for operation in ("submit", "poll", "claim", "list")}
        with contextlib.ExitStack() as stack:
            subjects = []
            for count in (1, bench.rows):
                store = f"sqlite:///{bench.folder}/{count}.db" if name == "SQLite" else bench.postgres.create_database()
                subjects.append(stack.enter_context(contextlib.closing(Subject(store, bench.folder, count))))
            for number in range(ROUNDS * bench.runs):
                for side in (number % 2, 1 - number % 2):
                    for operation, samples in times.items():
                        began = time.perf_counter()
                        getattr(subjects[side], operation)()
                        samples[side].append(1000 * (time.perf_counter() - began))
        for operation, samples in times.items():
            empty, full = map(statistics.median, samples)
            bench.compare(f"{name}, {operation}", full, "empty", empty, 1 / 1.2, "ms")
