"""What jobs that wait, and schedules, cost the jobs that do not; and how punctually a job starts."""

import contextlib
import itertools
import statistics
import time
from datetime import timedelta

import psycopg

from exportjobs import Manager
from tests.support import tasks
from tests.support.backlog import copy_job
from tests.support.processes import eventually

_numbers = itertools.count()


def _manager(bench, name):
    store = (
        f"sqlite:///{bench.folder}/waiting-{next(_numbers)}.db"
        if name == "SQLite"
        else bench.postgres.create_database()
    )
    jobs = Manager(
        store=store, results=bench.folder, workers=3, queue_size=10**6, lanes={"full": 1}, shutdown_deadline=0
    )
    jobs.task(tasks.sleep, lane="full")
    jobs.task(lambda ctx: time.time(), name="clock")
    return jobs


def _in_a_full_lane(jobs, count):
    copy_job(jobs, jobs.submit("sleep", owner="model"), count, days_ago=0.01)


def _not_yet_due(jobs, count):
    copy_job(jobs, jobs.submit("clock", owner="model", run_at=timedelta(days=1)), count, days_ago=0.01)


def _of_an_unknown_task(jobs, count):
    other = Manager(store=jobs.settings.store)
    copy_job(jobs, other.submit(other.task(tasks.echo), owner="model"), count, days_ago=0.01)


def _future_jobs_and_schedules(jobs, count):
    _not_yet_due(jobs, count)
    for number in range(count // 100):
        jobs.schedule(f"yearly {number}", f"{number % 60} {number % 24} 29 2 *", "clock")


@contextlib.contextmanager
def _running(bench, name, fill=None, count=0):
    jobs = _manager(bench, name)
    if fill:
        fill(jobs, count)
    if name == "PostgreSQL":
        jobs.list()
        with psycopg.connect(jobs.settings.store, autocommit=True) as connection:
            connection.execute("VACUUM ANALYZE")  # Otherwise autovacuum does it in the middle of the timing.
    with jobs:
        schedules = len(jobs.registry.schedules)
        eventually(lambda: jobs.store.run("SELECT count(*) FROM exportjobs_schedules") == [(schedules,)], every=0.1)
        time.sleep(1)
        yield jobs


def _job_ms(jobs):
    began = time.perf_counter()
    jobs.wait(jobs.submit("clock", owner="someone").id)
    return 1000 * (time.perf_counter() - began)


def _side_by_side(bench, empty, full):
    """The median time from submit to done on each, taken in turns."""
    rounds = [(_job_ms(empty), _job_ms(full)) for _ in range(100 * bench.runs)]
    return [statistics.median(side) for side in zip(*rounds, strict=True)]


def _idle_percent(bench, name, *filling):
    """Of this process. What a poll costs PostgreSQL is not in it."""
    with _running(bench, name, *filling):
        before, seconds = time.process_time(), 2 * bench.runs
        time.sleep(seconds)
        return 100 * (time.process_time() - before) / seconds


def untakeable(bench):
    count = bench.rows // 20
    bench.title(f"From submit to done, beside {count:,} jobs that no worker can take")
    for name, fill in itertools.product(("SQLite", "PostgreSQL"), (_in_a_full_lane, _not_yet_due, _of_an_unknown_task)):
        with _running(bench, name) as empty, _running(bench, name, fill, count) as full:
            none, many = _side_by_side(bench, empty, full)
        bench.compare(f"{name},{fill.__name__.replace('_', ' ')}", many, "none", none, 0.5, "ms")


def on_time(bench):
    count, rounds = bench.rows // 10, 10 * bench.runs
    bench.title(f"Starting on time, and the cost of {count:,} future jobs and {count // 100:,} schedules")
    for name in ("SQLite", "PostgreSQL"):
        with _running(bench, name) as empty, _running(bench, name, _future_jobs_and_schedules, count) as full:
            none, many = _side_by_side(bench, empty, full)
            bench.compare(f"{name}, submit to done", many, "an empty store", none, 1 / 1.2, "ms")
            bench.bound(f"{name}, the latest delayed job", max(_late_ms(full, n) for n in range(rounds)), "ms", 100)
            if name == "PostgreSQL":
                bench.bound(f"{name}, the slowest start after a commit", max(_after_commit(full, rounds)), "ms", 100)
        turns = [
            [_idle_percent(bench, name, *filling) for filling in ((), (_future_jobs_and_schedules, count))]
            for _ in range(bench.runs)
        ]
        none, many = (statistics.median(side) for side in zip(*turns, strict=True))
        bench.compare(f"{name}, idle CPU", many, "an empty store", none, 1 / 1.2, "%")


def _late_ms(jobs, number):
    job = jobs.wait(jobs.submit("clock", run_at=timedelta(seconds=0.1 + 0.007 * number)).id)
    return 1000 * (job.value - job.run_at.timestamp())


def _after_commit(jobs, rounds):
    with psycopg.connect(jobs.settings.store) as connection:
        for number in range(rounds):
            job = jobs.submit("clock", connection=connection)
            time.sleep(0.05 + 0.003 * number)
            began = time.time()
            connection.commit()
            yield 1000 * (jobs.wait(job.id).value - began)
