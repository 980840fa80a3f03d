"""The rows of an incremental schedule, their consumer, and the account of them and of every hook call."""

import collections
import contextlib
import threading
import time

import psycopg

from exportjobs import Manager
from exportjobs.store import handlers
from exportjobs.store.cache import LAG
from scripts.faults.followers import TENANTS
from tests.support.processes import eventually

_STILL_LISTED = "SELECT 1 FROM exportjobs_schedule_items WHERE tick >= (SELECT listed_tick FROM exportjobs_schedules)"


class Feed:
    rest = 4

    def __init__(self, folder, source_url, settings):
        self._folder, self._url, self._jobs = folder, source_url, Manager(**settings)
        self._written, self._enough = 0, threading.Event()
        self._writer = threading.Thread(target=self._write, daemon=True)
        self.faults = [self.consumer_away]
        with psycopg.connect(source_url) as source:
            source.execute("CREATE TABLE feed (id integer PRIMARY KEY, tenant text, at timestamptz DEFAULT now())")

    def start(self):
        """The older node starts first, and a job that ends before any process has had a hook does not owe it."""
        eventually(lambda: handlers.hook_names(self._jobs.store), 60)
        time.sleep(LAG)
        self._before_hooks = {job.id for job in self._jobs.list()}
        self._writer.start()

    def consumer_away(self, chance):
        (self._folder / "away").touch()
        time.sleep(chance * 8)
        (self._folder / "away").unlink()

    def audit(self):
        """Stop the rows and then the schedule, and yield what is wrong once all has had time to arrive."""
        (self._folder / "calm").touch()
        self._enough.set()
        self._writer.join()
        if rows := _what_stays(lambda: {str(number) for number in range(self._written)} - set(self._noted("loaded"))):
            yield f"{len(rows)} of the schedule's {self._written} rows never arrived"
        (self._folder / "over").touch()
        _what_stays(lambda: self._jobs.store.run(_STILL_LISTED))
        for job_id in _what_stays(self._uncalled):
            yield f"{job_id} had no call of its hook: {self._jobs.record(job_id).all_follow_ups}"

    def summary(self):
        faults, runs = collections.Counter(self._noted("hook_faults")), len(self._runs())
        return (
            f"{len(self._noted('hook_calls')):,} hook calls, besides {faults['crash']} that crashed and"
            f" {faults['hang']} that hung; {self._written:,} rows in {runs:,} scheduled runs"
        )

    def file_count(self):
        return sum(job.file is not None for job in self._runs())

    def _uncalled(self):
        return {job.id for job in self._jobs.list()} - self._before_hooks - set(self._noted("hook_calls"))

    def _runs(self):
        return [job for tenant in TENANTS for job in self._jobs.list(owner=tenant)]

    def _noted(self, name):
        return [line for path in self._folder.glob(f"node*/{name}") for line in path.read_text().split()]

    def _write(self):
        with psycopg.connect(self._url, autocommit=True) as source:
            while not self._enough.wait(0.1):
                source.execute("INSERT INTO feed VALUES (%s, %s)", [self._written, TENANTS[self._written % 2]])
                self._written += 1


def _what_stays(missing):
    with contextlib.suppress(AssertionError):
        eventually(lambda: not missing(), 120, every=0.2)
    return missing()
