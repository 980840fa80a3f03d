"""A process that may have been taken for lost starts nothing, and changes nothing."""

import pytest

from exportjobs.store import progress, rows, workers
from exportjobs.store.rows import JobResult
from exportjobs.worker import policy
from exportjobs.worker.tickets import READY
from tests.support.clock import move_clock


def claim(jobs):
    return jobs._dispatcher.finish_and_claim(None, READY).job


def test_a_worker_whose_lease_has_lapsed_renews_it_before_it_claims(manager):
    jobs = manager(lease=60)
    jobs.submit("echo")
    jobs._lease.renew()
    jobs._lease._renewed_at -= 61
    move_clock(61, jobs)
    assert workers.live(jobs.store) == []
    assert [claim(jobs).worker] == [each.id for each in workers.live(jobs.store)]
    assert workers.orphans(jobs.store) == []


@pytest.mark.parametrize(
    "outcome", [policy.Outcome(policy.Cause.RETURNED, JobResult("stale")), policy.CRASHED, policy.SHUTDOWN]
)
def test_an_earlier_claim_cannot_write_though_its_job_is_running_again_in_the_same_process(manager, outcome):
    jobs = manager()
    job, stale = jobs.submit("echo"), claim(jobs)
    jobs.store.write(lambda tx: policy.record(tx, stale, policy.SHUTDOWN, jobs.settings))
    current = claim(jobs)
    assert (current.id, current.status, current.worker) == (stale.id, stale.status, stale.worker)

    assert not jobs.store.write(lambda tx: progress.save_checkpoint(tx, stale, "stale", None))
    jobs.store.write(lambda tx: policy.record(tx, stale, outcome, jobs.settings))

    assert rows.select(jobs.store, "id = ?", [job.id]) == [current]
    assert jobs.store.run("SELECT checkpoint, result FROM exportjobs_jobs") == [(None, None)]


def test_a_process_whose_lease_has_lapsed_starts_no_follow_up_until_it_has_renewed(manager):
    jobs = manager(lease=60)
    jobs.on_finish(print)
    job = jobs.cancel(jobs.submit("echo").id)
    for age, attempts in ((61, 0), (0, 1)):
        jobs._lease.renew()
        jobs._lease._renewed_at -= age
        jobs._follow_ups.wake()
        jobs._follow_ups._step()
        assert [each.attempts for each in jobs.record(job.id).all_follow_ups] == [attempts]
