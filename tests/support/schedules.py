"""Taking a scheduler's steps by hand, and moving the store's clock between them."""

import time
from concurrent.futures import wait

import pytest

from exportjobs import testing
from exportjobs.tasks.schedule_status import schedule_statuses
from exportjobs.upkeep.log import DeferredLog
from exportjobs.upkeep.scheduler import Scheduler
from tests.support.clock import move_clock

HOUR, DAY = 3600, 86400
NOON = (time.time() // DAY + 1.5) * DAY

# For a test whose statements other tests already run on both stores.
on_sqlite = pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)


class Node:
    """A manager with a schedule, which starts at a noon that lies ahead."""

    def __init__(self, jobs, cron="0 2 * * *", task="echo", params=None, **options):
        self.jobs = jobs
        if cron:
            jobs.schedule("nightly", cron, task, params, **options)
        move_clock(NOON - time.time(), jobs)
        self.log = DeferredLog()
        self.scheduler = Scheduler(jobs.settings, jobs.store, jobs.registry, self.log)

    def after(self, seconds, finish=True):
        move_clock(seconds, self.jobs)
        while not self.scheduler.step():
            wait(self.scheduler.under_way.values() if finish else ())
        return self

    def drain(self):
        return testing.Isolated(self.jobs).drain()

    @property
    def status(self):
        return schedule_statuses(self.jobs.store, self.jobs.registry)[0]
