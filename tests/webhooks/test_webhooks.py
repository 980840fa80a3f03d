import json
import subprocess
import sys
import time
from datetime import timedelta
from types import SimpleNamespace

import pytest
from standardwebhooks import Webhook, WebhookVerificationError
from werkzeug.test import Client

from exportjobs import create_app, open_access
from exportjobs.follow_ups import backlog, runner
from exportjobs.follow_ups.backlog import PER_ROUTE
from exportjobs.job import WEBHOOK, Delivery
from exportjobs.store import follow_ups
from exportjobs.store.clock import SECOND, to_micros
from exportjobs.store.follow_ups import Failure, Owed
from exportjobs.webhooks import post
from exportjobs.webhooks.guard import REFUSED
from tests.support.processes import eventually
from tests.support.receiver import Receiver, drip, hang
from tests.support.service import serve

LOOPBACK = {"webhook_allow": ["127.0.0.1"], "shutdown_deadline": 0}


@pytest.fixture
def jobs(manager):
    with manager(**LOOPBACK, owner_limit=100) as started:
        yield started


def settled(jobs, job):
    return eventually(lambda: (hook := jobs.get(job.id).webhook) and hook.status != "pending" and hook)


def canceled(idle, receiver):
    """A job that has ended in a manager which never starts, so that its webhook is only in the outbox."""
    return idle.cancel(idle.submit("echo", webhook_url=receiver.url).id)


@pytest.mark.parametrize(("task", "status"), [("write", "succeeded"), ("fail", "failed"), ("sleep", "canceled")])
def test_each_ending_is_delivered_and_verifies_with_its_owners_secret_alone(jobs, task, status):
    with Receiver() as receiver:
        job = jobs.submit(task, owner="acme", webhook_url=receiver.url)
        if status == "canceled":
            jobs.cancel(job.id)
        _, headers, body = receiver.next()
        assert settled(jobs, job) == Delivery("delivered", 1)

    message = Webhook(jobs.webhook_secret("acme")).verify(body, headers)
    shown = Client(create_app(jobs, auth=lambda request: "acme")).get(f"/v1/jobs/{job.id}").json
    assert shown.pop("webhook") == {"status": "delivered", "attempts": 1}
    for only_for_a_caller in ("result", "can_retry"):
        shown.pop(only_for_a_caller, None)
    assert message == {"type": f"job.{status}", "timestamp": shown["finished_at"], "data": shown}
    for other in (jobs.webhook_secret("globex"), jobs.webhook_secret(), jobs.webhook_secret("acme", rotate=True)):
        with pytest.raises(WebhookVerificationError):
            Webhook(other).verify(body, headers)


def test_one_arrives_with_the_same_id_after_two_500s_and_a_sigkill(tmp_path):
    options, settings = ("--app", "tests.support.app:app"), {"webhook_allow": "127.0.0.1"}
    with Receiver(500, 500, 204) as receiver:
        with serve(tmp_path, *options, **settings) as service:
            secret = service.request("GET", "/v1/webhook-secret").json()["secret"]
            job = service.request("POST", "/v1/jobs", json={"task": "echo", "webhook_url": receiver.url}).json()
            tries = [receiver.next(), receiver.next()]
        with serve(tmp_path, *options, **settings) as service:
            tries.append(receiver.next())
            eventually(lambda: service.job(job["id"])["webhook"]["status"] == "delivered")

    assert len({(each.headers["webhook-id"], each.body) for each in tries}) == 1
    assert Webhook(secret).verify(tries[2].body, tries[2].headers)["data"]["id"] == job["id"]


def test_processes_share_the_outbox_and_send_each_webhook_once(manager):
    with Receiver() as receiver:
        idle = manager(**LOOPBACK)
        owed = [canceled(idle, receiver) for _ in range(20)]
        with manager(**LOOPBACK) as one, manager(**LOOPBACK, workers=0):
            assert {settled(one, job) for job in owed} == {Delivery("delivered", 1)}
        assert sorted(each.job["id"] for each in receiver.received.queue) == [job.id for job in owed]


@pytest.mark.parametrize("answer", [hang, drip])
def test_a_slow_receivers_backlog_holds_up_neither_jobs_nor_other_receivers(jobs, answer, monkeypatch):
    monkeypatch.setattr(post, "TIMEOUT", 600)
    with Receiver(answer) as slow, Receiver() as quick:
        for job in [jobs.submit("echo", owner="acme", webhook_url=slow.url) for _ in range(80)]:
            assert jobs.wait(job.id, 30).finished
        eventually(lambda: slow.received.qsize() >= PER_ROUTE)
        assert settled(jobs, jobs.submit("echo", owner="acme", webhook_url=quick.url)) == Delivery("delivered", 1)
        assert slow.received.qsize() == PER_ROUTE


def test_a_long_backlog_is_read_in_pages_and_only_its_start_is_held(manager, monkeypatch):
    monkeypatch.setattr(runner, "_PAGE", 3)
    monkeypatch.setattr(backlog, "MOST_HELD", 5)
    with Receiver() as busy, Receiver() as other:
        jobs = manager(**LOOPBACK)
        made = [canceled(jobs, receiver) for receiver in [busy] * 12 + [other]]
        ids = [job.id for job in made]
        jobs.store.run("UPDATE exportjobs_follow_ups SET due = 1 WHERE job_id <= ?", [ids[3]])
        held = []
        for _ in range(4):
            jobs._follow_ups._poll()
            held.append(sorted(owed.job_id for owed in jobs._follow_ups._backlog.items))
        assert held == [ids[:4], ids[:5], ids[:5], [*ids[:5], ids[-1]]]
        with jobs:
            assert {settled(jobs, job) for job in made} == {Delivery("delivered", 1)}


def test_retries_back_off_for_a_day(manager):
    with Receiver() as receiver:
        idle = manager(**LOOPBACK)
        job = canceled(idle, receiver)

    def fail_when_due(tx):
        tx.now = tx.run("SELECT due FROM exportjobs_follow_ups")[0][0]
        follow_ups.report(tx, follow_ups.claim(tx, Owed(job.id, WEBHOOK, ""), "test"), Failure("no"))
        return (tx.now - to_micros(job.finished_at)) / SECOND

    times = []
    while idle.get(job.id).webhook.status == "pending":
        times.append(idle.store.write(fail_when_due))
    assert times[1] <= 1 < times[3] <= 7 and times[-2] < 86400 <= times[-1] and 30 < len(times) < 65
    assert idle.get(job.id).webhook == Delivery("failed", len(times), error="no")


def test_the_job_shows_why_delivery_waits_and_neither_it_nor_the_log_shows_the_url(jobs, caplog):
    with Receiver(b"HTTP/1.1 503 X\r\nRetry-After: 600\r\n\r\n") as receiver:
        job = jobs.submit("echo", webhook_url=receiver.url.replace("//", "//me:hush@") + "?key=hush")
        hook = eventually(lambda: (hook := jobs.get(job.id).webhook) and hook.error and hook)
    assert (hook.status, hook.attempts, hook.error) == ("pending", 1, "the receiver answered 503")
    assert hook.next_attempt_at - job.created_at >= timedelta(seconds=600)
    assert "answered 503" in caplog.text and "hush" not in caplog.text + repr(jobs.get(job.id))


def test_loopback_is_refused_by_default_at_submit_and_at_delivery(manager):
    with Receiver() as receiver, manager(shutdown_deadline=0) as jobs:
        http = Client(create_app(jobs, auth=open_access))
        for url in (receiver.url, receiver.url + "\r\nX: y", receiver.url + "x" * 3000, 7):
            reply = http.post("/v1/jobs", data=json.dumps({"task": "echo", "webhook_url": url}))
            assert (reply.status_code, "webhook_url" in reply.json["title"]) == (422, True)
        assert jobs.list() == []

        assert settled(jobs, canceled(manager(**LOOPBACK), receiver)) == Delivery("failed", 1, error=REFUSED)
        assert receiver.received.empty()


def test_a_shutdown_sends_what_has_just_ended_but_does_not_wait_out_a_slow_receiver(manager, monkeypatch):
    def clock():
        """The runner's, which stands still while the quick receiver's webhook is on its way."""
        return began if jobs.get(ids[0]).webhook.status == "pending" else time.monotonic()

    with Receiver() as quick, Receiver(hang) as slow:
        with manager(**LOOPBACK | {"shutdown_deadline": 60}) as jobs:
            ids = [jobs.wait(jobs.submit("echo", webhook_url=each.url).id).id for each in (quick, slow)]
            began = time.monotonic()
            monkeypatch.setattr(runner, "time", SimpleNamespace(monotonic=clock, sleep=time.sleep))
        assert time.monotonic() - began < 10
        assert [jobs.get(job_id).webhook.status for job_id in ids] == ["delivered", "pending"]


def test_a_service_that_sends_no_webhook_loads_no_http_client(tmp_path):
    script = """if True:
        import sys
        from exportjobs import Manager
        with Manager() as jobs:
            jobs.wait(jobs.submit(jobs.task(lambda ctx: 1)).id)
        print({"http.client", "requests", "urllib3"} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "set()\n"
