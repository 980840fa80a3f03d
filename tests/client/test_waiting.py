"""Long polls, back-off and deadlines."""

import time
from email.utils import formatdate
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from exportjobs import FileGone, JobNotFound
from exportjobs.client import JobCanceled, JobFailed, TimedOut, pace
from tests.support.unruly import answer, cut_after, hang, problem, trickle

ODD = {"81,120": 120, "0.9": 0.9, "-1": 0, "Wed, 21 Oct 2015 07:28:00 GMT": 0, str(10**20): 300, "nan": 0, "": 0}


@pytest.mark.parametrize(("header", "seconds"), ODD.items())
def test_retry_after_is_read_within_reason(header, seconds):
    assert pace.retry_after(header) == seconds


def test_retry_after_may_be_a_date():
    assert 100 < pace.retry_after(formatdate(time.time() + 200, usegmt=True)) <= 200


@given(st.text() | st.from_regex(r"Wed, \d{1,3} Oct \d{1,25} \d{1,25}:\d\d:\d\d [+-]\d{1,25}", fullmatch=True))
def test_no_retry_after_can_crash_or_stall_the_client(header):
    assert 0 <= pace.retry_after(header) <= pace.LONGEST_RETRY_AFTER


@pytest.mark.parametrize("header", ODD)
@pytest.mark.parametrize("status", [200, 503])
def test_an_odd_retry_after_makes_no_spin_and_the_deadline_holds(unruly, client, monkeypatch, header, status):
    monkeypatch.setattr(pace, "FIRST_PAUSE", 0.1)
    unruly.always["poll"] = answer(status, unruly.describe("job_1", status="running"), Retry_After=header)
    job = client.export()
    with pytest.raises(TimedOut):
        job.wait(timeout=0.2)
    assert len(unruly.seen["poll"]) <= (1 if ODD[header] else 3)


def test_retry_after_is_honoured_by_polls_and_by_retries(unruly, client):
    running = unruly.describe("job_1", status="running")
    unruly.once["poll"] += [answer(200, running, Retry_After="0.2"), problem(429, "busy", Retry_After="0.2")]
    assert client.export().wait().status == "succeeded"
    assert [later.at - earlier.at >= 0.2 for earlier, later in pairwise(unruly.seen["poll"])] == [True, True]


def test_after_a_real_long_poll_retry_after_is_not_waited_out(unruly, client):
    running = unruly.describe("job_1", status="running")
    unruly.once["poll"].append(answer(200, running, Retry_After="300", Preference_Applied="wait=25"))
    assert client.export().wait(timeout=60).status == "succeeded"
    assert [request.headers["Prefer"] for request in unruly.seen["poll"]] == ["wait=25"] * 2


def test_a_service_that_only_claims_to_wait_makes_no_spin(unruly, client):
    unruly.fields, unruly.poll_headers = {"status": "running"}, {"Preference-Applied": "wait=25"}
    with pytest.raises(TimedOut):
        client.export().wait(timeout=0.4)
    assert len(unruly.seen["poll"]) <= 2


def test_progress_is_told_of_each_short_poll(unruly, client):
    unruly.once["poll"].append(answer(200, unruly.describe("job_1", status="running")))
    told = []
    client.export().wait(progress=lambda job: told.append(job.progress_percent))
    assert told == [40, 100]
    assert unruly.seen["poll"][0].headers["Prefer"] == "wait=0.25"


def test_a_proxy_that_cuts_every_long_poll_does_not_hide_the_end(unruly, client):
    unruly.always["poll"] = lambda exchange: (answer(504) if exchange.headers["Prefer"] else unruly.poll)(exchange)
    assert client.export().wait(timeout=60).status == "succeeded"


@pytest.mark.parametrize(
    ("kind", "fault"), [("poll", hang), ("poll", trickle), ("file", trickle), ("file", cut_after(1000, then=hang))]
)
def test_the_deadline_holds_against_silence_and_a_trickle(unruly, client, tmp_path, kind, fault):
    unruly.always[kind] = fault
    started = time.monotonic()
    with pytest.raises(TimedOut):
        client.export().save(tmp_path / "out.csv", timeout=0.3)
    assert time.monotonic() - started < 30  # a socket's own timeout is twice that
    assert not (tmp_path / "out.csv").exists()


def test_an_unknown_or_expired_job_ends_the_wait_with_the_reason(unruly, client):
    unruly.always["poll"] = problem(404, "not_found", "no such job")
    with pytest.raises(JobNotFound, match="no such job"):
        client.export().wait()
    assert len(unruly.seen["poll"]) == 1


@pytest.mark.parametrize(
    ("fields", "error", "words"),
    [
        ({"status": "failed", "error": "the source is gone"}, JobFailed, "job_1 failed: the source is gone"),
        ({"status": "canceled"}, JobCanceled, "job_1 was canceled"),
        ({"status": "succeeded", "file": None}, FileGone, "job_1 has no file"),
    ],
)
def test_wait_returns_any_end_but_save_needs_a_file(unruly, client, tmp_path, fields, error, words):
    unruly.fields = fields
    job = client.export().wait()
    assert job.status == fields["status"]
    with pytest.raises(error, match=words):
        job.save(tmp_path)
    assert not list(tmp_path.iterdir())
