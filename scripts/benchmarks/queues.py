"""How many requests and no-op jobs a second the service takes, beside Flask with a task queue."""

import http.client
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from scripts.benchmarks import data
from scripts.benchmarks.contenders import CONTENDERS, started
from scripts.benchmarks.exporter import serving_orders

SUBMITS, DONE, FINISHED, RUNNING = "submits", "jobs done", "polls of finished jobs", "polls of running jobs"
START, MEMORY = "POST to start, idle", "memory"
UNITS = {START: "ms", MEMORY: "MB"}
CONTESTS = [
    ("exportjobs", "huey on SQLite", {SUBMITS: 1.6, DONE: 1.6, FINISHED: 1.3, RUNNING: 1.3, MEMORY: 1 / 0.7}),
    ("exportjobs", "huey on Redis", {}),
    ("exportjobs", "Celery on Redis", {}),
    ("exportjobs", "bare Werkzeug", {}),
    ("exportjobs, with API and idempotency keys", "huey on SQLite", {}),
    ("exportjobs on PostgreSQL", "procrastinate", {DONE: 2}),
]


def requests(bench):
    rounds = [{name: _measure(bench, name) for name in CONTENDERS} for _ in range(bench.runs)]
    for ours, peer, targets in CONTESTS:
        bench.title(f"Requests: {ours}, on 1 process of 8 threads with 4 workers, from 16 connections")
        for measure in rounds[0][peer]:
            mine, theirs = (statistics.median(each[name][measure] for each in rounds) for name in (ours, peer))
            unit = UNITS.get(measure, "/s")
            bench.compare(measure, mine, peer, theirs, targets.get(measure), unit, more_is_better=unit == "/s")


def _measure(bench, name):
    seconds, figures = 1 if bench.smoke else 3, {}
    with started(name, bench.postgres) as contender:
        finished = [contender.web.submit("noop") for _ in range(200)]
        if contender.finish_one()["value"]:
            figures[START] = statistics.median(_start_ms(contender) for _ in range(15))
        began = time.perf_counter()
        count, elapsed = contender.submits(seconds)
        contender.finish_one()
        figures |= {SUBMITS: count / elapsed, DONE: count / (time.perf_counter() - began)}
        running = [contender.web.submit("hold") for _ in range(4)]
        for measure, ids in ((FINISHED, finished), (RUNNING, running)):
            count, elapsed = contender.polls(ids, max(seconds - 1, 1))
            figures[measure] = count / elapsed
        return figures | {MEMORY: contender.megabytes()}


def _start_ms(contender):
    """From before the client builds its request."""
    time.sleep(0.023)
    sent = time.time()
    return 1000 * (contender.finish_one()["value"] - sent)


def backlog(bench):
    waiting = bench.rows // 20
    bench.title(f"Submits with every worker busy: {waiting:,} jobs waiting, beside none")
    for name in ("exportjobs", "exportjobs on PostgreSQL"):
        empty, full = [], []
        for _ in range(bench.runs):
            with started(name, bench.postgres) as contender:
                for job_id in [contender.web.submit("hold") for _ in range(4)]:
                    contender.web.reaches(job_id, "running")
                rounds = [contender.submits(1)]
                while sum(count for count, _ in rounds[:-1]) < waiting:
                    rounds.append(contender.submits(1))
            empty.append(rounds[0][0] / rounds[0][1])
            full.append(rounds[-1][0] / rounds[-1][1])
        bench.compare(name, statistics.median(full), "empty", statistics.median(empty), 1 / 1.2, "/s", True)


def polls_during_export(bench):
    rows = data.load(bench, "orders")
    bench.title(f"An export of {rows:,} rows to CSV under 200 polls a second")
    for source, db in bench.sources.items():
        with serving_orders(bench, db) as exporter:
            alone, polled = zip(*((_export(exporter, 0), _export(exporter, 4)) for _ in range(bench.runs)), strict=True)
        latencies = [latency for _, some in polled for latency in some]
        bench.bound(f"{source}, poll p99", 1000 * statistics.quantiles(latencies, n=100)[-1], "ms", 25)
        seconds = [statistics.median(seconds for seconds, _ in runs) for runs in (polled, alone)]
        bench.compare(f"{source}, export", seconds[0], "with no polls", seconds[1], 0.6)


def _export(exporter, pollers):
    """Its seconds, and those of each poll. A poll is timed from when it was due, so that a stall counts in full."""
    ended, began = threading.Event(), time.perf_counter()
    link = exporter.submit("orders")

    def poll(number):
        latencies, due = [], time.perf_counter() + number / 200
        connection = http.client.HTTPConnection("127.0.0.1", exporter.service.port)
        while not ended.wait(max(due - time.perf_counter(), 0)):
            connection.request("GET", link)
            assert connection.getresponse().read().startswith(b'{"id"')
            latencies.append(time.perf_counter() - due)
            due += pollers / 200
        connection.close()
        return latencies

    with ThreadPoolExecutor() as threads:
        polls = threads.map(poll, range(pollers))
        try:
            exporter.wait(link)
        finally:
            ended.set()
        seconds = time.perf_counter() - began
    exporter.service.request("DELETE", f"{link}/file")
    return seconds, [latency for some in polls for latency in some]
