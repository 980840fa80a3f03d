"""How the service scales out when its PostgreSQL store is 5 ms away."""

import contextlib
import statistics
import time

from exportjobs import Manager
from exportjobs.store import counters, workers
from tests.support.backlog import copy_job
from tests.support.processes import Process, eventually
from tests.support.relay import Relay
from tests.support.service import EXPORTJOBS, environment

ROUND_TRIP = 0.005
PROCESSES = (1, 2, 4, 8, 12)
THREADS = 2


def scale_out(bench):
    bench.title(f"Worker processes of {THREADS} threads, with PostgreSQL {1000 * ROUND_TRIP:g} ms away")
    figures = {count: _measure(bench, count) for count in PROCESSES}
    for count, (rate, _) in figures.items():
        bench.compare(
            f"no-op jobs, {count} processes", rate, "1", figures[1][0], 3 if count == 12 else None, "/s", True
        )
    for count, (_, submit) in figures.items():
        target = 1 / 1.5 if count == 12 else None
        bench.compare(f"a submit, {count} reporting progress", submit, "1", figures[1][1], target, "ms")


def _measure(bench, count):
    store, seconds = bench.postgres.create_database(), 1 if bench.smoke else 5
    with contextlib.ExitStack() as stack:
        relay = stack.enter_context(Relay(bench.postgres.port, delay=ROUND_TRIP / 2))
        far = store.replace(f":{bench.postgres.port}/", f":{relay.port}/")
        settings = {"results": bench.folder, "workers": 0, "queue_size": 1_000_000, "owner_limit": 1_000_000}
        near, web = (Manager(store=url, **settings) for url in (store, far))
        for jobs in (near, web):
            for name in ("noop", "report", "unknown"):
                jobs.task(lambda ctx: None, name=name)
        model = near.submit("noop", owner="model")
        copy_job(near, model, 2000 * seconds, owners=1)
        near.store.run("UPDATE exportjobs_jobs SET status = 'delayed', due = due + 3600e6")
        for number in range(count):
            command = [*EXPORTJOBS, "worker", "--app", "scripts.benchmarks.apps.far:jobs", "--workers", str(THREADS)]
            env = environment(store=far, results=bench.folder, shutdown_deadline=0)
            stack.enter_context(Process(command, bench.folder / f"far-{number}.log", cwd=bench.folder, env=env))
        eventually(lambda: len(workers.live(near.store)) == count, 120, every=0.2)

        near.store.run("UPDATE exportjobs_jobs SET status = 'queued', due = created")
        time.sleep(1)
        before, began = _done(near), time.perf_counter()
        time.sleep(seconds)
        rate = (_done(near) - before) / (time.perf_counter() - began)
        assert counters.waiting(near.store), "the workers ran out of jobs"

        for _ in range(count * THREADS):
            # This owner has the backlog too. With two owners, an extra thread would run the backlog meanwhile.
            near.submit("report", owner="owner0", priority=1)
        eventually(
            lambda: sum(job.task == "report" for job in near.list(status="running")) == count * THREADS, every=0.2
        )
        with web:
            return rate, statistics.median(_submit_ms(web) for _ in range(40 * seconds))


def _done(jobs):
    return counters.totals(jobs.store).get("finished succeeded noop", 0)


def _submit_ms(jobs):
    began = time.perf_counter()
    jobs.submit("unknown")
    return 1000 * (time.perf_counter() - began)
