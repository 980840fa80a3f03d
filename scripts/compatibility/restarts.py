"""An export of 20 seconds, in a web process that never lives for more than 4."""

import itertools
import os
import tempfile
import time
from pathlib import Path
from unittest import mock

from tests.support import paced
from tests.support.databases import Database
from tests.support.postgres import Postgres
from tests.support.processes import eventually
from tests.support.restarts import FAULTS, Site
from tests.support.s3 import S3, aws_variables

ROWS, SECONDS, EVERY = 400_000, 20, 4

REQUESTS = [{}, {"format": "jsonl", "compression": "zstd"}, {"format": "parquet"}, {"part_mb": 20}]


def restarts():
    """An export of 20 s under a deploy, a recycle or a SIGKILL every 4 s, to a folder and to S3."""
    with (
        tempfile.TemporaryDirectory() as temporary,
        Postgres() as server,
        Database("postgres", server, temporary) as db,
        S3(Path(temporary)) as s3,
        mock.patch.dict(os.environ, aws_variables(s3.port)),
    ):
        paced.fill(db, ROWS, width=120)
        runs = itertools.product(["folder", "s3"], FAULTS)
        counts = [_run(Path(temporary), db, s3, *run, asked) for run, asked in zip(runs, itertools.cycle(REQUESTS))]
    return f"{len(counts)} exports, each after {min(counts)} to {max(counts)} restarts"


def _run(temporary, db, s3, place, fault, asked):
    folder, bucket = Path(tempfile.mkdtemp(dir=temporary)), s3.create_bucket()
    results = f"s3://{bucket}" if place == "s3" else folder / "results"
    with Site(folder, db, ROWS, SECONDS, results=results) as site:
        began, job = time.monotonic(), site.jobs.submit("keyed", asked)
        while not (job := site.jobs.wait(job.id, EVERY)).finished and time.monotonic() < began + 15 * SECONDS:
            fault(site)
        seconds = time.monotonic() - began
        site.verify(job)
        assert job.restarts >= SECONDS // EVERY - 1, job
        site.jobs.erase(job.id)
        eventually(lambda: not (list(folder.glob("results/*")) or s3.objects(bucket) or s3.unfinished(bucket)), 60)
    print(f"  {fault.__name__}, {place}, {asked}: {job.restarts} restarts, {seconds:.0f} s", flush=True)
    return job.restarts
