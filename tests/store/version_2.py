"""A program for exportjobs 2.0.0. It fills a store, prints what it made, and stays, with one job still running."""

import json
import sys
import threading
import time

import msgspec

from exportjobs import Manager, SqlDataset
from exportjobs.store import schedules

source, webhook_url = sys.argv[1:]
migrated = threading.Event()
jobs = Manager(workers=1, lease=1, webhook_allow=["127.0.0.1"], min_free_mb=0)
jobs.register(SqlDataset("orders", source=source, table="orders", changed_by="at"))
for name in ("taken", "owing", "waiting"):
    jobs.schedule(name, "0 2 * * *", "orders", owner=name, incremental=True)


@jobs.task
def write(ctx, *, text: str = "hello", name: str = "out.txt"):
    with ctx.output(name) as file:
        file.write(text.encode())


@jobs.task
def steps(ctx):
    ctx.save_checkpoint({"step": 7})
    ctx.progress(40)
    migrated.wait()


@jobs.on_finish
def load(job):
    if job.owner == "owing":
        raise ConnectionError


def until(test):
    while not test():
        time.sleep(0.01)


def row(name):
    return next(iter(schedules.read(jobs.store, [name])), None)


def tick(*names):
    """The scheduler reads its rows as it starts."""
    jobs.shutdown()
    for name in names:
        jobs.store.run("UPDATE exportjobs_schedules SET handled_until = 0 WHERE name = ?", [name])
    jobs.start()
    until(lambda: all(row(name).handled_until for name in names))


jobs.start()
until(lambda: row("waiting"))
tick("taken", "owing", "waiting")
until(lambda: len(jobs.list(status="succeeded")) == 3)
made = {name: jobs.get(row(name).last_job) for name in ("taken", "owing", "waiting")}
made["webhook"] = jobs.submit("write", owner="acme", webhook_url=webhook_url, idempotency_key="once")
until(lambda: (webhook := jobs.get(made["webhook"].id).webhook) and webhook.error)
until(lambda: len(jobs.store.run("SELECT 1 FROM exportjobs_deliveries WHERE status = 'delivered'")) == 3)
jobs.shutdown()
jobs._reset()  # It takes jobs again, but does not run them yet.
made["running"] = jobs.submit("steps", priority=1)
made["queued"] = jobs.submit("write", {"text": "later"})
tick("waiting")
until(lambda: jobs.get(made["running"].id).progress_percent == 40)
made["queued tick"] = jobs.get(row("waiting").last_job)
print(json.dumps({"jobs": {name: msgspec.to_builtins(jobs.get(job.id)) for name, job in made.items()}}), flush=True)

# The test now upgrades the store. This process must then be unable to work on it.
sys.stdin.readline()
migrated.set()
refused = 0
for attempt in (jobs._lease.renew, lambda: jobs.cancel(made["queued"].id), lambda: row("taken")):
    try:
        attempt()
    except Exception:
        refused += 1
print(refused == 3, flush=True)
time.sleep(3600)
