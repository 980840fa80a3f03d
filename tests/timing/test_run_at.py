"""Jobs that start later, and jobs that pass the bound."""

from datetime import UTC, datetime, timedelta

import pytest

from exportjobs import InvalidRequest, OwnerLimit, QueueFull
from exportjobs.store import counters
from tests.support.clock import move_clock
from tests.support.processes import eventually


def test_a_job_starts_no_sooner_than_its_time(jobs):
    soon = datetime.now(UTC) + timedelta(seconds=0.3)
    for run_at in (soon, timedelta(seconds=0.1), timedelta(days=-1)):
        job = jobs.wait(jobs.submit("echo", run_at=run_at).id, 30)
        assert job.status == "succeeded" and job.started_at >= job.run_at
        assert job.run_at == (soon if run_at is soon else job.created_at + run_at)


def test_a_future_job_counts_against_no_limit_until_it_is_due(manager):
    jobs = manager(workers=0, queue_size=2, owner_limit=1)
    later = [jobs.submit("echo", owner="ann", run_at=timedelta(hours=1)) for _ in range(5)]
    assert jobs.get(later[0].id) == later[0]
    assert (later[0].status, later[0].waiting_for) == ("queued", "its start time has not come")
    assert jobs.cancel(later[0].id).status == "canceled"
    assert len(jobs.list(status="queued", owner="ann")) == 4
    jobs.submit("echo", owner="ann")
    with pytest.raises(OwnerLimit):
        jobs.submit("echo", owner="ann")

    move_clock(3600, jobs)
    with jobs:
        eventually(lambda: counters.waiting(jobs.store) == 5)
        with pytest.raises(QueueFull):
            jobs.submit("echo")


def test_a_shutdown_that_cancels_leaves_future_jobs(manager):
    with manager(on_shutdown="cancel", shutdown_deadline=30) as jobs:
        job = jobs.submit("echo", run_at=timedelta(hours=1))
    assert jobs.get(job.id).status == "queued"


def test_an_unbounded_job_passes_the_queue_and_the_owners_limit(manager):
    jobs = manager(queue_size=1, owner_limit=1)
    made = [jobs.submit("echo", owner="ann", bounded=False) for _ in range(10)]
    with jobs:
        made += [jobs.submit("echo", owner="ann", bounded=False) for _ in range(10)]
        assert {jobs.wait(job.id, 30).status for job in made} == {"succeeded"}


@pytest.mark.parametrize("run_at", [datetime(2030, 1, 1), 60, "2030-01-01T00:00:00Z", timedelta.max])
def test_a_time_with_no_zone_or_of_another_type_is_refused(manager, run_at):
    with pytest.raises(InvalidRequest, match="run_at must be"):
        manager().submit("echo", run_at=run_at)
