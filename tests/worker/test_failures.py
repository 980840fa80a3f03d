"""The failure policy, on both stores."""

import contextvars
import ctypes
import sys
import threading

import pytest

from exportjobs import JobError, Unavailable
from exportjobs.worker import policy
from tests.support.processes import eventually


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr(policy, "MAX_BACKOFF", 0.05)


def outcome(jobs, function, **options):
    return jobs.wait(jobs.submit(jobs.task(function, **options)).id)


def test_an_error_fails_the_job_at_once_and_only_the_log_has_its_detail(jobs, caplog):
    job = jobs.wait(jobs.submit("fail").id)
    assert (job.status, job.attempt, job.error_code) == ("failed", 1, "internal_error")
    assert "secret" not in job.error
    assert "a secret detail" in caplog.text


def test_a_job_error_shows_its_message(jobs):
    def refuse(ctx):
        raise JobError("no statements for \0 that month \ud800")

    job = outcome(jobs, refuse)
    assert (job.error, job.error_code) == ("no statements for \0 that month ?", "job_error")


def test_retry_on_runs_it_again_with_its_checkpoint_until_attempts_are_spent(jobs):
    seen = []

    def flaky(ctx):
        seen.append((ctx.attempt, ctx.checkpoint))
        ctx.save_checkpoint({"after": ctx.attempt})
        raise ConnectionResetError

    job = outcome(jobs, flaky, attempts=3, retry_on=ConnectionError)
    assert (job.status, seen) == ("failed", [(1, None), (2, {"after": 1}), (3, {"after": 2})])


@pytest.mark.parametrize(("checkpoint", "percent"), [(None, 10), ("halfway", 60)])
def test_progress_falls_at_a_retry_only_if_it_starts_again_and_no_old_file_stays(jobs, checkpoint, percent):
    def second_time(ctx):
        with ctx.output("out.txt") as file:
            file.write(b"attempt %d" % ctx.attempt)
        if ctx.attempt == 1:
            ctx.save_checkpoint(checkpoint)
            ctx.progress(60)
            eventually(lambda: jobs.get(ctx.job_id).progress_percent == 60)
            raise Unavailable("the source is away")
        ctx.progress(10, rows=1)
        return eventually(lambda: (job := jobs.get(ctx.job_id)).rows_done and job.progress_percent)

    assert outcome(jobs, second_time).value == percent
    eventually(lambda: [path.read_bytes() for path in jobs.files.results.path.glob("[!.]*")] == [b"attempt 2"])


class Unprintable(JobError):
    def __str__(self):
        raise ValueError


@pytest.mark.parametrize("error", [SystemExit(1), KeyboardInterrupt(), GeneratorExit(), Unprintable("")], ids=type)
def test_no_exception_kills_a_worker(manager, error):
    def explode(ctx):
        raise error

    with manager(workers=1) as jobs:
        assert outcome(jobs, explode).status == "failed"
        assert jobs.wait(jobs.submit("echo").id).status == "succeeded"


@pytest.mark.parametrize(
    ("value", "code"),
    [(object(), "bad_value"), (float("nan"), "bad_value"), ("x" * 300_000, "value_too_large")],
    ids=type,
)
def test_a_value_that_cannot_be_kept_whole_fails_the_job(jobs, value, code):
    assert outcome(jobs, lambda ctx: value).error_code == code


def test_a_timeout_fails_the_job_even_if_it_ignores_its_event(jobs):
    release = threading.Event()
    assert outcome(jobs, lambda ctx: ctx.sleep(600), name="polite", timeout=0.05).error_code == "timeout"
    job = outcome(jobs, lambda ctx: release.wait(), name="deaf", timeout=0.05)
    assert (job.status, job.error) == ("failed", "the job ran past its timeout of 0.05 seconds")
    release.set()
    eventually(lambda: not jobs._dispatcher.attempts)
    assert jobs.get(job.id) == job


@pytest.mark.parametrize("way_out", [lambda: "done", sys.exit, lambda: 1 / 0])
def test_once_a_cancel_is_recorded_every_way_out_is_canceled_and_leaves_no_file(jobs, way_out):
    def cancels_itself(ctx):
        with ctx.output("out.txt") as file:
            file.write(b"x")
        jobs.cancel(ctx.job_id)
        return way_out()

    job = outcome(jobs, cancels_itself, retry_on=ZeroDivisionError)
    assert (job.status, job.attempt, job.file) == ("canceled", 1, None)
    eventually(lambda: not list(jobs.files.results.path.glob("[!.]*")))


def interrupt(jobs, job):
    jobs.start()
    eventually(lambda: jobs.get(job.id).status == "running")
    jobs.shutdown(0)
    jobs._shutdown.done.wait()
    return jobs.get(job.id)


def test_a_job_that_may_run_only_once_fails_when_interrupted(manager):
    jobs = manager(attempts=1)
    job = interrupt(jobs, jobs.submit("sleep"))
    assert (job.status, job.error_code) == ("failed", "interrupted")


def test_a_task_that_returns_early_at_shutdown_has_not_succeeded(manager):
    jobs = manager()
    assert interrupt(jobs, jobs.submit(jobs.task(lambda ctx: ctx.canceled.wait()))).status == "queued"


def test_the_tenth_shutdown_with_no_new_checkpoint_fails_the_job_and_names_the_cure(manager):
    jobs = manager()
    job = jobs.submit("sleep")
    assert [interrupt(jobs, job).status for _ in range(10)] == ["queued"] * 9 + ["failed"]
    assert "exportjobs worker" in jobs.get(job.id).error


def test_nothing_of_one_job_is_left_for_the_next_on_its_thread(manager):
    tenant = contextvars.ContextVar("tenant", default=None)

    def leaky(ctx):
        tenant.set("ann")
        ctx.warn("odd", "something")
        raise RuntimeError

    with manager(workers=1) as jobs:
        outcome(jobs, leaky)
        job = outcome(jobs, lambda ctx: [tenant.get(), ctx.checkpoint, ctx.canceled.is_set()])
    assert (job.value, job.warnings) == ([None, None, False], ())


def test_a_nearly_full_disk_refuses_submits_and_writes_until_there_is_room(manager, monkeypatch):
    with manager(attempts=1) as jobs:
        free = [1 << 40]
        monkeypatch.setattr("exportjobs.results.files._free", lambda path: free[0])
        monkeypatch.setattr("exportjobs.results.files._RECHECK", -1)

        def fills(ctx):
            with ctx.output("big") as file:
                free[0] = 1 << 20
                file.write(b"x")

        assert outcome(jobs, fills).error == "the disk is nearly full"
        with pytest.raises(Unavailable, match="disk"):
            jobs.submit("echo")
        free[0] = 1 << 40
        assert jobs.wait(jobs.submit("write").id).status == "succeeded"


def test_a_job_that_holds_the_gil_past_its_lease_goes_on_if_nobody_took_it(manager):
    def hog(ctx):
        ctypes.PyDLL(None).usleep(500_000)
        ctx.sleep(0.3)

    with manager(lease=0.2) as jobs:
        assert outcome(jobs, hog, attempts=1).status == "succeeded"
