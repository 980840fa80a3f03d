"""A program for exportjobs 1.0.0. It fills a store, prints what it made, and stays, with one job still running."""

import json
import sys
import threading
import time

import msgspec
from exportjobs.pool.janitor import Janitor
from werkzeug.test import Client

from exportjobs import JobError, Manager, RowsDataset, api_keys, create_app
from exportjobs.store import credentials

TEXT = 'naïve \0 "text" 🙂'
migrated = threading.Event()
jobs = Manager(workers=1, lease=1, retention=30 * 86400, webhook_allow=["127.0.0.1"], min_free_mb=0)
jobs.register(RowsDataset("people", lambda ctx: [{"name": "=1+1"}]))


@jobs.task
def write(ctx, *, text: str = "hello"):
    with ctx.output("out.txt") as file:
        file.write(text.encode())
    return {"text": TEXT, "long": 2**70}


@jobs.task
def refuse(ctx):
    raise JobError(TEXT, code="refused")


@jobs.task
def steps(ctx):
    with ctx.output("steps.txt") as file:
        file.write(b"from 1.0.0")
        ctx.save_checkpoint({"step": 7})
        ctx.progress(40)
        migrated.wait()


http = Client(create_app(jobs, auth=api_keys(jobs)))
key = credentials.create_key(jobs.store, "acme")
revoked = credentials.create_key(jobs.store, "acme")
credentials.revoke_key(jobs.store, revoked[:11])
jobs.start()
made = {
    "succeeded": jobs.submit("write", {"text": "kept"}, owner="acme", idempotency_key="once"),
    "export": jobs.submit("people", {"format": "csv"}, owner="acme"),
    "erased": jobs.submit("write", owner="acme"),
    "failed": jobs.submit("refuse"),
    "owing": jobs.submit("write", owner="acme", webhook_url=sys.argv[1]),
    "running": jobs.submit("steps", owner="acme"),
}
while jobs.get(made["running"].id).progress_percent < 40 or not jobs.get(made["owing"].id).webhook.error:
    time.sleep(0.01)
jobs.erase(made["erased"].id)
made["queued"] = jobs.submit("write", {"text": "later"}, owner="acme")
made["queued export"] = jobs.submit("people", {"format": "jsonl", "rows": 5}, owner="acme")
made["canceled"] = jobs.cancel(jobs.submit("write").id)
headers = {"Authorization": f"Bearer {key}"}
facts = {
    "jobs": {name: msgspec.to_builtins(jobs.get(job.id)) for name, job in made.items()},
    "key": key,
    "revoked": revoked,
    "link": http.get(f"/v1/jobs/{made['succeeded'].id}", headers=headers).json["result"],
    "secret": jobs.webhook_secret("acme"),
    "counters": dict(jobs.store.run("SELECT name, value FROM exportjobs_counters WHERE name <> 'stamp'")),
}
print(json.dumps(facts), flush=True)

# The test now upgrades the store. This process then tries each kind of write that it knows.
sys.stdin.readline()
migrated.set()
janitor = Janitor(jobs.store, jobs.files, retention=0)
writes = [
    lambda: jobs.submit("write"),
    lambda: jobs.cancel(made["queued"].id),
    lambda: jobs.erase(made["succeeded"].id),
    janitor.prune,
    janitor.sweep,
    janitor.tidy,
]
refused = 0
for attempt in writes:
    try:
        attempt()
    except Exception:
        refused += 1
print(refused == len(writes), flush=True)
time.sleep(3600)
