"""Whether many small things cost more than their number: a tick's customers, and jobs' sets of param names."""

import sqlite3
import statistics
import time
from contextlib import closing

from exportjobs import Manager, SqlDataset
from exportjobs.store.claim import Claimer
from exportjobs.upkeep.janitor import Janitor
from tests.support import tasks


def _managers(bench, label, **settings):
    stores = {"SQLite": f"sqlite:///{bench.folder}/{label}.db", "PostgreSQL": bench.postgres.create_database()}
    return {name: Manager(store=store, results=bench.folder / label, **settings) for name, store in stores.items()}


def customers(bench):
    bench.title("A tick of 1,000 small customers, beside one of 100, while another caller submits")
    with closing(sqlite3.connect(bench.folder / "customers.db")) as source, source:
        source.executescript("CREATE TABLE orders (id INTEGER, tenant TEXT); CREATE INDEX owned ON orders (tenant)")
        source.executemany("INSERT INTO orders VALUES (?, ?)", [(n, f"c{n % 1000}") for n in range(10_000)])
    few, many = _managers(bench, "few"), _managers(bench, "many")
    for name in few:
        (small, _), (large, wait) = _tick(bench, few[name], 100), _tick(bench, many[name], 1000)
        bench.compare(f"{name}, for each customer", large, "of 100", small, 1 / 1.2, "ms")
        bench.bound(f"{name}, the other's longest wait", wait, "s", 1)


def _tick(bench, jobs, count):
    """The milliseconds for each customer, and the most seconds from another caller's submit to its job's end."""
    query, waits = "SELECT id FROM orders WHERE tenant = :owner", []
    jobs.register(SqlDataset("orders", source=f"sqlite:///{bench.folder}/customers.db", query=query))
    ticks = [[{"owner": f"c{number}"} for number in range(count)]]
    with tasks.register(jobs):
        jobs.wait(jobs.submit("orders", owner="warm").id)
        jobs.schedule("once", "* * * * * *", "orders", for_each=lambda: ticks.pop() if ticks else [])
        while ticks:
            time.sleep(0.001)
        began = time.perf_counter()
        while jobs.store.run("SELECT count(finished) FROM exportjobs_schedule_runs") != [(count,)]:
            asked = time.perf_counter()
            jobs.wait(jobs.submit("echo", owner="other").id)
            waits.append(time.perf_counter() - asked)
            time.sleep(0.05)
        seconds = time.perf_counter() - began
        assert len(jobs.list(status="succeeded")) == count + len(waits) + 1
    return 1000 * seconds / count, max(waits)


def param_sets(bench):
    bench.title("1,000 waiting jobs with different sets of param names, beside 100")
    few, many = (_managers(bench, label, queue_size=2000) for label in ("few sets", "many sets"))
    for name in few:
        costs = zip(("claim", "sweep"), _costs(few[name], 100), _costs(many[name], 1000), strict=True)
        for operation, small, large in costs:
            bench.compare(f"{name}, {operation}", large, "of 100", small, 1 / 1.2, "ms")


def _costs(jobs, count):
    names, janitor = "abcdefghij", Janitor(jobs.store, jobs.files)
    params, query = dict.fromkeys(names, (int, 0)), f"SELECT :{', :'.join(names)}"
    jobs.register(SqlDataset("report", source="sqlite:///unused.db", query=query, params=params))
    jobs.store.database.keep_open = True
    for number in range(count):
        jobs.submit("report", {"params": {name: 1 for bit, name in enumerate(names) if number >> bit & 1}})

    def claim():
        jobs.store.write(lambda tx: next(Claimer(jobs.settings, jobs.registry).claims(tx, "worker")))

    def milliseconds(*steps):
        began = time.perf_counter()
        for step in steps:
            step()
        return 1000 * (time.perf_counter() - began)

    with closing(jobs.store):
        rounds = [(milliseconds(claim), milliseconds(janitor.prune, janitor.fail_unknown)) for _ in range(60)]
    return map(statistics.median, zip(*rounds, strict=True))
