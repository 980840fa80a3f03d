"""Submitting, canceling and shutting down, through the library, on both stores."""

import logging
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from exportjobs import (
    FileGone,
    InvalidRequest,
    JobNotFound,
    KeyConflict,
    OwnerLimit,
    QueueFull,
    Unavailable,
    WrongState,
)
from tests.support.processes import eventually


def running(jobs, task="sleep", **options):
    job = jobs.submit(task, **options)
    eventually(lambda: jobs.get(job.id).status == "running")
    return job


def burst(jobs, count):
    accepted = []
    for _ in range(count):
        try:
            accepted.append(jobs.submit("sleep"))
        except QueueFull:
            accepted.append(None)
    return accepted


def test_a_job_runs_and_its_file_opens(jobs):
    job = jobs.wait(jobs.submit("write", {"text": "héllo"}, owner=7).id)
    assert (job.status, job.progress_percent, job.attempt, job.owner) == ("succeeded", 100, 1, "7")
    assert job.created_at <= job.started_at <= job.finished_at < job.file.expires_at
    with jobs.open(job.id) as file:
        assert file.read() == "héllo".encode()
    jobs.erase(job.id)
    with pytest.raises(FileGone):
        jobs.open(job.id)
    assert list(jobs.files.results.path.glob("[!.]*")) == []


@pytest.mark.parametrize("job_id", ["job_" + "0" * 32, "", "x\0", "\ud800", None])
def test_a_bad_id_is_not_found(jobs, job_id):
    for method in (jobs.get, jobs.cancel, jobs.retry, jobs.open, jobs.wait):
        with pytest.raises(JobNotFound):
            method(job_id)


def test_wait_returns_an_unfinished_job_at_its_timeout(jobs):
    assert not jobs.wait(jobs.submit("sleep").id, timeout=0.01).finished


def test_two_workers_and_a_queue_of_two_take_exactly_four_every_time(manager):
    with manager(workers=2, queue_size=2) as jobs:
        for _ in range(30):
            accepted = burst(jobs, 8)
            assert [job is not None for job in accepted] == [True] * 4 + [False] * 4
            for job in accepted[:4]:
                jobs.cancel(job.id)
            assert {jobs.wait(job.id).status for job in accepted[:4]} == {"canceled"}


def test_the_bound_is_shared_by_concurrent_submitters_on_several_managers(manager):
    managers = [manager(workers=0, queue_size=10) for _ in range(3)]
    with ThreadPoolExecutor(9) as threads:
        bursts = threads.map(lambda jobs: burst(jobs, 4), managers * 3)
        assert sum(job is not None for accepted in bursts for job in accepted) == 10


def test_a_canceled_queued_job_frees_its_place_and_never_starts(manager):
    with manager(workers=1, queue_size=1) as jobs:
        first, second = running(jobs), jobs.submit("echo")
        assert jobs.cancel(second.id).status == "canceled"
        third = jobs.submit("echo")
        assert jobs.cancel(first.id).cancel_requested
        done = jobs.wait(third.id)
        assert (jobs.get(first.id).status, jobs.get(second.id).started_at) == ("canceled", None)
        assert jobs.cancel(third.id) == done


def test_another_manager_answers_cancels_and_takes_work(manager):
    with manager(workers=0) as web, manager(workers=1):
        job = running(web)
        web.cancel(job.id)
        assert web.wait(job.id).status == "canceled"
        assert web.wait(web.submit("echo", {"text": "x"}).id).value == "x"


def test_a_process_claims_only_tasks_that_it_knows(manager):
    newer = manager(workers=1)
    newer.task(lambda ctx: "new", name="added")
    with manager() as older:
        job = newer.submit("added")
        assert older.wait(older.submit("echo").id).status == "succeeded"
        assert older.get(job.id).status == "queued"
        with newer:
            assert older.wait(job.id).value == "new"


def test_a_key_replays_its_job_even_when_full_or_shutting_down(manager):
    jobs = manager(workers=0, queue_size=1)
    first = jobs.submit("write", {"text": "a", "name": "b"}, idempotency_key="k")
    again = jobs.submit("write", {"name": "b", "text": "a"}, idempotency_key="k")
    assert (first.replayed, again.replayed, again.id) == (False, True, first.id)
    with pytest.raises(KeyConflict):
        jobs.submit("write", {"text": "other"}, idempotency_key="k")
    jobs.shutdown()
    assert jobs.submit("write", {"text": "a", "name": "b"}, idempotency_key="k").id == first.id
    with pytest.raises(Unavailable, match="shutting down"):
        jobs.submit("echo")


def test_a_key_is_its_owners_and_makes_one_job_however_many_send_it_at_once(manager):
    managers = [manager(workers=0) for _ in range(2)]
    calls = [(jobs, owner) for jobs in managers for owner in ("ann", "bob")] * 3
    with ThreadPoolExecutor(len(calls)) as threads:
        made = list(threads.map(lambda call: call[0].submit("echo", owner=call[1], idempotency_key="k"), calls))
    assert len({job.id for job in made}) == 2
    assert sorted(job.owner for job in made if not job.replayed) == ["ann", "bob"]


def test_an_owner_at_its_limit_is_refused_until_a_job_ends(manager):
    jobs = manager(workers=0, owner_limit=2)
    first, _ = (jobs.submit("echo", owner="ann") for _ in range(2))
    with pytest.raises(OwnerLimit):
        jobs.submit("echo", owner="ann")
    assert [jobs.submit("echo", owner=owner).status for owner in ("bob", None, None, None)] == ["queued"] * 4
    jobs.cancel(first.id)
    assert jobs.submit("echo", owner="ann").status == "queued"


def test_owners_take_turns_and_each_ones_jobs_keep_their_order(manager):
    jobs, order = manager(workers=1), []

    @jobs.task
    def note(ctx, *, number: int):
        order.append(f"{ctx.owner}{number}")

    for owner, count in (("a", 4), ("b", 2), ("c", 1)):
        for number in range(count):
            jobs.submit(note, {"number": number}, owner=owner)
    with jobs:
        eventually(lambda: len(order) == 7)
    assert order == ["a0", "b0", "c0", "a1", "b1", "a2", "a3"]


def test_list_is_newest_first_and_filters(manager, monkeypatch):
    monkeypatch.setattr("exportjobs.access._PAGE", 2)
    jobs = manager(workers=0)
    ids = [jobs.submit("echo", owner=owner).id for owner in ("ann", "bob", "ann", None, "ann")]
    jobs.cancel(ids[2])
    assert [job.id for job in jobs.list()] == ids[::-1]
    assert [job.id for job in jobs.list(owner="ann")] == ids[::-2]
    assert [job.id for job in jobs.list(status="Canceled")] == [ids[2]]
    assert [job.id for job in jobs.list(limit=3)] == ids[:1:-1]
    with pytest.raises(InvalidRequest, match="did you mean 'canceled'"):
        jobs.list(status="cancelled")


def test_retry_makes_a_new_job_of_a_failed_or_canceled_one_only(manager):
    jobs = manager()
    first = jobs.submit("echo", {"text": "again"}, owner="ann")
    with pytest.raises(WrongState):
        jobs.retry(first.id)
    jobs.cancel(first.id)
    with jobs:
        second = jobs.wait(jobs.retry(first.id).id)
    assert (second.value, second.owner, jobs.get(first.id).status) == ("again", "ann", "canceled")


def test_shutdown_waits_for_work_that_ends_in_time_and_starts_no_other(manager, tmp_path):
    with manager(workers=1, shutdown_deadline=60) as jobs:
        first = running(jobs, "until_file", params={"path": str(tmp_path / "go")})
        second = jobs.submit("echo")
        jobs.begin_shutdown()
        (tmp_path / "go").touch()
    assert [jobs.get(job.id).status for job in (first, second)] == ["succeeded", "queued"]


def test_shutdown_requeues_even_a_job_that_ignores_its_event_at_no_cost_in_attempts(manager):
    jobs, release, attempts = manager(), threading.Event(), []

    @jobs.task
    def deaf(ctx):
        attempts.append(ctx.attempt)
        release.wait()

    jobs.start()
    job = running(jobs, deaf)
    jobs.shutdown(0.15)
    jobs.shutdown()
    eventually(lambda: jobs.get(job.id).status == "queued" and jobs._shutdown.done.is_set())
    release.set()
    with jobs:
        assert jobs.wait(job.id).status == "succeeded"
    assert attempts == [1, 1]


def test_a_start_waits_for_a_shutdown_that_is_under_way(manager):
    jobs = manager(workers=1)
    jobs.task(lambda ctx: jobs.closing.wait() and time.sleep(0.3), name="lingering")
    jobs.start()
    running(jobs, "lingering")
    jobs.begin_shutdown(30)
    with jobs:
        assert jobs.wait(jobs.submit("echo").id).status == "succeeded"


def test_a_recycled_process_stores_jobs_up_to_the_same_bound(manager):
    with manager(queue_size=1) as jobs:
        jobs.begin_shutdown(recycled=True)
        assert [job is not None for job in burst(jobs, 2)] == [True, False]


def test_shutdown_in_cancel_mode_cancels_what_is_left(manager):
    with manager(workers=1, on_shutdown="cancel", shutdown_deadline=0.15) as jobs:
        made = [jobs.wait(jobs.submit("echo").id), running(jobs), jobs.submit("sleep")]
    assert [jobs.wait(job.id, 30).status for job in made] == ["succeeded", "canceled", "canceled"]


def test_shutdown_leaves_no_thread(manager):
    before = set(threading.enumerate())
    with manager() as jobs:
        jobs.wait(jobs.submit("write").id)
    eventually(lambda: not [each for each in set(threading.enumerate()) - before if each.name != "exportjobs-host"])


def test_a_log_filter_that_raises_repeats_no_job_and_ends_no_worker(manager, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("exportjobs"), "filters", [lambda line: line.request_id])
    with caplog.at_level(logging.INFO, "exportjobs"), manager(workers=1) as jobs, ThreadPoolExecutor(4) as threads:
        made = list(threads.map(jobs.submit, ["fail", "echo"] * 4))
        assert [jobs.wait(job.id, 30).status for job in made] == ["failed", "succeeded"] * 4
        assert len(jobs.list()) == 8


def test_each_change_of_state_is_one_log_line(jobs, caplog):
    with caplog.at_level(logging.INFO, "exportjobs"):
        job = jobs.wait(jobs.submit("echo", owner="a\nb").id)
        eventually(lambda: len(caplog.records) >= 4)
    changes = [line for line in caplog.records if line.name != "exportjobs.audit"]
    lines = [(line.event, line.job_id, line.owner, line.task, line.attempt) for line in changes]
    states = [("queued", 0), ("running", 1), ("succeeded", 1)]
    assert lines == [(f"job.{state}", job.id, "a\nb", "echo", attempt) for state, attempt in states]
    assert caplog.text.count("\n") == 4  # The audit trail has one for the submit.


def test_a_job_that_another_process_has_canceled_is_not_run_from_memory(manager, tmp_path):
    other = manager()
    with manager(workers=1) as jobs:
        running(jobs, "until_file", params={"path": str(tmp_path / "go")})
        gone = jobs.submit("echo")
        other.cancel(gone.id)
        instead = other.submit("echo")
        (tmp_path / "go").touch()
        assert (jobs.wait(instead.id).status, other.get(gone.id).started_at) == ("succeeded", None)
