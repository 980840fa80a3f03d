"""How soon a service that is otherwise idle reacts, and what it costs while it waits."""

import contextlib
import random
import statistics
import time
from datetime import datetime
from pathlib import Path

import psutil

from exportjobs import Client, Manager
from exportjobs.exports.datasets.demo import write_orders
from tests.support.service import serve

APP = "scripts.benchmarks.apps.clocked:app"


def latencies(bench):
    rounds = 10 * bench.runs
    for name in ("SQLite", "PostgreSQL"):
        folder = bench.folder / f"latencies-{name}"
        folder.mkdir()
        write_orders(folder / "orders.db", 1000)
        store = f"sqlite:///{folder}/jobs.db" if name == "SQLite" else bench.postgres.create_database()
        settings = {"store": store, "results": folder / "results"}

        bench.title(f"Latencies with the store in {name}: the median, and in brackets the slowest")
        _show(bench, "submit to start", _starts(settings, 10 * rounds), 2)
        with _serving(folder, settings) as runner:
            bench.bound("idle CPU, of one core", _idle_percent(runner, 2 * bench.runs), "%", 1)
            _show(bench, "1,000 rows, call to file", _exports(runner, folder, rounds), 50)
            _show(bench, "waiter, same process", [_waiter(runner) for _ in range(rounds)], 10)
            with _serving(folder, settings | {"workers": 0}) as other:
                _show(bench, "waiter, another process", [_waiter(other) for _ in range(rounds)], 100)
                _show(bench, "cancel, another process", [_cancel(other) for _ in range(rounds)], 100)
        if name == "SQLite":  # on PostgreSQL it is the lease that decides
            _show(bench, "SIGKILL to running again", _rescues(folder, settings, 2 * bench.runs), 2000)


def _show(bench, label, seconds, most):
    bench.bound(f"{label} ({1000 * max(seconds):.1f})", 1000 * statistics.median(seconds), "ms", most)


def _pause():
    """Long enough to be idle again, and out of step with every poll."""
    return random.uniform(0.02, 0.06)


@contextlib.contextmanager
def _serving(folder, settings):
    with serve(folder, "--app", APP, **settings) as service:
        service.http.headers["Connection"] = "keep-alive"
        service.reaches(service.submit("clock"))
        yield service


def _starts(settings, rounds):
    """From calling `submit` to the task's first line, with the synced commit that lies between."""
    seconds = []
    with Manager(**settings) as jobs:
        task = jobs.task(lambda ctx: time.perf_counter(), name="start")
        for _ in range(rounds):
            time.sleep(_pause() / 4)
            began = time.perf_counter()
            seconds.append(jobs.wait(jobs.submit(task).id).value - began)
    return seconds


def _idle_percent(service, seconds):
    master = psutil.Process(service.pid)

    def used():
        """From the scheduler, since the usual clock ticks are too coarse."""
        files = [
            file for each in (master, *master.children()) for file in Path(f"/proc/{each.pid}").glob("task/*/schedstat")
        ]
        return sum(int(file.read_text().split()[0]) for file in files) / 1e9

    time.sleep(0.5)
    before = used()
    time.sleep(seconds)
    return 100 * (used() - before) / seconds


def _exports(service, folder, rounds):
    client, seconds = Client(service.url), []
    for _ in range(1 + rounds):
        time.sleep(_pause())
        began = time.perf_counter()
        path = client.export("orders").save(folder / "orders.csv")
        seconds.append(time.perf_counter() - began)
        assert path.read_bytes().count(b"\n") > 1000
    return seconds[1:]  # the first loads the libraries


def _waiter(service):
    """From the task's return to a long poll's answer."""
    job_id = service.submit("clock", after=_pause())
    job = service.request("GET", f"/v1/jobs/{job_id}", headers={"Prefer": "wait=30"}).json()
    return time.time() - job["value"]


def _cancel(service):
    """From sending DELETE until the task, which waits on its event, has stopped."""
    job_id = service.submit("clock", after=3600)
    service.reaches(job_id, "running")
    time.sleep(_pause())
    began = time.time()
    service.request("DELETE", f"/v1/jobs/{job_id}")
    return datetime.fromisoformat(service.reaches(job_id, "canceled")["finished_at"]).timestamp() - began


def _rescues(folder, settings, rounds):
    """The only worker process is killed, so this includes the time that its successor takes to boot."""
    seconds = []
    with _serving(folder, settings) as service:
        for _ in range(rounds):
            job_id = service.submit("rerun")
            service.reaches(job_id, "running")
            service.http.close()
            [worker] = psutil.Process(service.pid).children()
            began = time.time()
            worker.kill()
            worker.wait()
            seconds.append(service.reaches(job_id, "succeeded")["value"] - began)
    return seconds
