"""What every process of the cluster runs."""

import json
import os
import secrets
from pathlib import Path

from exportjobs import Manager, create_app
from exportjobs.exports.write import checkpoint, parts
from exportjobs.results.s3 import upload
from scripts.faults import followers
from scripts.faults.traffic import ATTEMPTS, EXPORT_ATTEMPTS, content
from tests.support.paced import Paced

# These make a small export do what a large one does: save often, have parts, and share an upload between attempts.
checkpoint.FIRST_SAVE, parts.MB, upload.PART = 0.1, 50_000, 5 << 20
DESTINATIONS = json.loads(os.environ["CHAOS_DESTINATIONS"])


def make_file(ctx, *, size: int, seconds: float):
    """Each run writes other bytes and returns what they were made from, so a file from the wrong run shows."""
    with open("runs", "a") as runs:
        print(ctx.job_id, file=runs)
    run = secrets.token_hex(8)
    data = content(run, size)
    with ctx.output("data.bin") as file:
        file.write(data[:-10])
        ctx.progress(50)
        ctx.sleep(seconds)
        file.write(data[-10:])
    return run


class Delivering(Manager):
    def submit(self, task, params=None, *, owner=None, **options):
        """Only server code names a destination, so this stands in for a host's own view."""
        return super().submit(task, params, owner=owner, deliver_to=owner if owner in DESTINATIONS else None, **options)


jobs = Delivering()
for owner, place in DESTINATIONS.items():
    jobs.destination(owner, **place)
for name, attempts in ATTEMPTS.items():
    jobs.task(make_file, name=name, attempts=attempts, http=True)
jobs.register(Paced("keyed", os.environ["CHAOS_SOURCE"], pace=3000, attempts=EXPORT_ATTEMPTS))
followers.declare(jobs)
app = create_app(jobs, auth=lambda request: request.headers.get("Owner"))
Path(f"{os.getpid()}.pid").touch()
