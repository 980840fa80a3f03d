"""A job's sealed value reaches its attempts and nothing else, and is erased however the job ends."""

import base64
import logging

import pytest

from exportjobs import InvalidRequest, JobError

SECRET = b"\0\xff a cookie"


def stored(jobs):
    return [base64.b64decode(text) for (text,) in jobs.store.run("SELECT sealed FROM exportjobs_jobs") if text]


@pytest.mark.parametrize("ending", ["succeeded", "failed", "canceled"])
def test_each_attempt_reads_it_and_the_end_erases_it(jobs, ending, caplog, monkeypatch):
    monkeypatch.setattr("exportjobs.worker.policy.MAX_BACKOFF", 0.01)
    caplog.set_level(logging.INFO)
    seen = []

    @jobs.task(retry_on=ConnectionError)
    def work(ctx):
        seen.append(ctx.sealed)
        if ctx.attempt == 1:
            raise ConnectionError
        if ending == "canceled":
            jobs.cancel(ctx.job_id)
        if ending == "failed":
            raise JobError("no")

    submitted = jobs.submit(work, sealed=SECRET)
    assert jobs.wait(submitted.id, 30).status == ending
    assert (seen, stored(jobs)) == ([SECRET, SECRET], [])
    assert "cookie" not in repr(submitted) + caplog.text


def test_a_cancel_in_the_queue_erases_it(manager):
    jobs = manager()
    job = jobs.submit("write", sealed=SECRET)
    assert stored(jobs) == [SECRET]
    assert "cookie" not in repr(jobs.record(job.id))
    jobs.cancel(job.id)
    assert stored(jobs) == []


@pytest.mark.parametrize("value", ["text", bytes(5 << 20)], ids=["text", "long"])
def test_a_bad_one_is_refused(manager, value):
    with pytest.raises(InvalidRequest, match="sealed must be bytes"):
        manager().submit("write", sealed=value)
