"""A resumable export outlives the processes that run it. scripts/compat does the same at full size."""

import os

import pytest

from tests.support import paced
from tests.support.databases import Database
from tests.support.processes import eventually
from tests.support.restarts import Site


@pytest.mark.parametrize(
    ("fault", "times", "asked"),
    [
        (Site.deploy, 1, {"compression": "gzip"}),
        (Site.recycle, 1, {"format": "jsonl"}),
        (Site.kill, 2, {"format": "parquet"}),
    ],
    ids=["deploy", "max-requests", "sigkill"],
)
def test_an_export_goes_on_in_the_next_process(tmp_path, fault, times, asked):
    """The job has two attempts, so it outlives two kills only if one that follows a new checkpoint costs none."""
    rows = 1200 * times + 600
    with Database("sqlite", None, tmp_path) as db:
        paced.fill(db, rows)
        with Site(tmp_path, db, rows, seconds=rows / 4000, stall_after=1400, attempts=2) as site:
            job_id = site.jobs.submit("keyed", asked).id
            for least in (1300, 2300)[:times]:
                eventually(lambda: (site.jobs.get(job_id).rows_done or 0) > least, 60)  # noqa: B023
                fault(site)
            job = site.jobs.wait(job_id, 60)

            site.verify(job)
            assert job.restarts == times
            assert [(each.code, each.count) for each in job.warnings] == [("several_snapshots", times + 1)]
            eventually(lambda: len(os.listdir(tmp_path / "results")) == 1)
