"""What follows a job is owed, visible, fair and safe from crashes, whatever its kind."""

import json
import sys
import threading
import time

import pytest
from click.testing import CliRunner
from werkzeug.test import Client

from exportjobs import Caller, InvalidRequest, WrongState, create_app
from exportjobs.cli import main
from exportjobs.follow_ups.backlog import PER_ROUTE
from exportjobs.job import EMAIL, HOOK
from exportjobs.store import follow_ups, workers
from exportjobs.store.rows import Planned
from exportjobs.tasks.follow_up import FollowUpError
from tests.support.clock import move_clock
from tests.support.destinations import FunctionDestination
from tests.support.processes import Process, eventually
from tests.support.service import environment

KILLER = """
import os, signal, time
from exportjobs import Manager
from exportjobs.store import follow_ups
from tests.support import tasks
follow_ups.backoff = lambda *_: 0
jobs = tasks.register(Manager(lease=1))
@jobs.on_finish
def killer(job):
    if job.task == "echo":
        time.sleep(0.1)
        os.kill(os.getpid(), signal.SIGKILL)
jobs.start()
while follow_ups.pending(jobs.store) or not all(job.finished for job in jobs.list()):
    time.sleep(0.02)
"""


def owed(jobs, job):
    return {each.name or each.kind: each for each in jobs.record(job.id).snapshot(admin=True).follow_ups}


def api(jobs, admin):
    return Client(create_app(jobs, auth=lambda request: Caller("acme", admin=admin)))


@pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)
def test_a_hook_that_kills_its_process_gives_up_and_fails_no_neighbour(manager, store_url, tmp_path):
    jobs, env = manager(), environment(store=store_url, results=tmp_path / "results")
    job, neighbour = jobs.submit("echo"), jobs.submit("sleep", {"seconds": 1})
    codes = []
    while 0 not in codes and len(codes) < 10:
        with Process([sys.executable, "-c", KILLER], tmp_path / f"{len(codes)}.log", env=env) as process:
            codes.append(process.popen.wait(60))
    assert codes == [-9] * follow_ups.MAX_LOSSES + [0]
    call = owed(jobs, job)["killer"]
    assert (call.status, call.error) == ("failed", "the process that ran it was lost")
    assert jobs.get(neighbour.id).status == "succeeded"


def test_lost_attempts_back_off_and_a_late_report_is_void(manager):
    jobs, pauses = manager(), []
    jobs.on_finish(print)
    job = jobs.cancel(jobs.submit("echo").id)
    while due := follow_ups.due(jobs.store, [(HOOK, "print")]):
        claimed = jobs.store.write(lambda tx: follow_ups.claim(tx, *due, "a dead process"))
        jobs._upkeep.heartbeat.beat()
        jobs.store.write(lambda tx: follow_ups.report(tx, claimed, None))  # noqa: B023
        [(left,)] = jobs.store.run(f"SELECT due - {jobs.store.database.clock} FROM exportjobs_follow_ups")
        pauses.append(left and left / 1e6)
        move_clock(60, jobs)
        jobs._reset()
    assert pauses[0] < 1 < 4 < pauses[1] < 19 < pauses[3] and pauses[4:] == [None]
    assert owed(jobs, job)["print"].status == "failed"


@pytest.mark.parametrize("worker_has_another", [False, True])
def test_a_hook_is_owed_while_its_only_process_restarts(manager, worker_has_another):
    called, worker = [], manager()

    def web():
        jobs = manager(workers=0)
        jobs.on_finish(called.append)
        return jobs

    if worker_has_another:
        worker.on_finish(lambda job: None)
    with web():
        pass
    with worker:
        job = worker.wait(worker.submit("echo").id, 30)
        assert owed(worker, job)["append"].status == "pending"
        with web():
            assert [each.id for each in eventually(lambda: called)] == [job.id]


def test_a_hook_is_owed_from_the_submit_even_if_its_process_has_never_started(manager):
    script = manager()
    script.on_finish(print)
    job = script.submit("echo")
    assert (owed(script, job)["print"].status, script.get(job.id).follow_ups) == ("pending", ())
    with manager() as worker:
        worker.wait(job.id, 30)
    script.store.run("UPDATE exportjobs_follow_ups SET due = due - 60000000")
    assert owed(manager(), job)["print"].error == "no process that can run it is up"


def test_admins_see_why_a_hook_fails_and_run_it_again(manager, store_url, monkeypatch):
    monkeypatch.setattr(follow_ups, "GIVE_UP_AFTER", 0)
    jobs, calls = manager(), []

    @jobs.on_finish
    def mail(job):
        calls.append(job.id)
        if len(calls) < 3:
            raise ConnectionError("no route to smtp")

    jobs.start()
    admin, owner = api(jobs, True), api(jobs, False)
    job = jobs.submit("echo", owner="acme")
    path = f"/v1/jobs/{job.id}"
    eventually(lambda: owed(jobs, job)["mail"].status == "failed")
    [shown] = admin.get(path).json["follow_ups"]
    assert (shown["name"], shown["error_detail"]) == ("mail", "ConnectionError: no route to smtp")
    assert "smtp" not in owner.get(path).text and "follow_ups" not in owner.get(path).json
    assert [each["job_id"] for each in admin.get("/v1/service").json["failing_follow_ups"]] == [job.id]
    assert 'exportjobs_follow_ups_failed_total{kind="hook"} 1.0' in admin.get("/metrics").text
    assert "no route to smtp" in CliRunner().invoke(main, ["jobs", "show", job.id, "--store", store_url]).stdout

    assert owner.post(f"{path}/follow-ups/retry").status_code == 403
    assert admin.post(f"{path}/follow-ups/retry").status_code == 202
    eventually(lambda: len(calls) == 2 and owed(jobs, job)["mail"].status == "failed")
    again = CliRunner().invoke(main, ["jobs", "retry-follow-ups", job.id, "--store", store_url, "--json"])
    assert json.loads(again.stdout)["id"] == job.id
    eventually(lambda: owed(jobs, job)["mail"].status == "delivered")
    assert admin.get("/v1/service").json["failing_follow_ups"] == []

    for body, status in (({}, 409), ({"name": "nope"}, 409), ({"nmae": "mail"}, 422), ({"name": "mail"}, 202)):
        assert admin.post(f"{path}/follow-ups/retry", json=body).status_code == status
    eventually(lambda: len(calls) == 4)


def test_calls_that_hang_for_one_owner_hold_up_no_other(manager):
    jobs, release, called = manager(), threading.Event(), []
    jobs.on_finish(lambda job: (called.append(job.owner), job.owner == "slow" and release.wait()))
    for _ in range(2 * PER_ROUTE):
        jobs.cancel(jobs.submit("echo", owner="slow").id)
    with jobs:
        eventually(lambda: len(called) == PER_ROUTE)
        jobs.submit("echo", owner="other")
        eventually(lambda: "other" in called)
        assert called.count("slow") == PER_ROUTE
        release.set()


def test_a_delivery_is_owed_only_with_a_file_and_a_retry_keeps_it(manager):
    jobs, sent = manager(), []
    FunctionDestination(jobs, "drop", lambda attempt: sent.append((attempt.job.id, attempt.ctx.context)))
    with pytest.raises(InvalidRequest, match="did you mean 'drop'"):
        jobs.submit("write", deliver_to="dorp")
    first = jobs.submit("write", deliver_to="drop", context={"tenant": 7})
    assert [(each.to, each.status) for each in first.deliveries] == [("drop", "pending")]
    with pytest.raises(WrongState, match="until it has ended"):
        jobs.retry_follow_ups(first.id)
    assert jobs.cancel(first.id).deliveries == ()
    second = manager().retry(first.id)
    with jobs:
        eventually(lambda: jobs.get(second.id).deliveries[0].status == "delivered")
    assert (sent, manager().get(first.id).retried_as) == ([(second.id, {"tenant": 7})], second.id)


def test_a_long_transfer_is_no_hang_while_it_makes_progress(manager):
    jobs = manager(lease=1)

    def transfer(attempt):
        for _ in range(30):
            time.sleep(0.04)
            attempt.progress()

    def stall(attempt):
        if attempt.ctx.attempt == 1:
            attempt.ctx.sleep(600)
        raise FollowUpError("the bucket refuses our keys", final=True) from PermissionError("AKIA")

    FunctionDestination(jobs, "long", transfer, timeout=0.8)
    FunctionDestination(jobs, "stalls", stall, timeout=0.2)
    with jobs:
        job = jobs.submit("write", deliver_to=["long", "stalls"])
        eventually(lambda: jobs.get(job.id).finished and not follow_ups.pending(jobs.store))
    assert [(each.status, each.attempts, each.error) for each in jobs.get(job.id).deliveries] == [
        ("delivered", 1, None),
        ("failed", 2, "the bucket refuses our keys"),
    ]


@pytest.mark.parametrize("how", ["shutdown", "takeover"])
def test_a_transfer_is_stopped_when_it_is_no_longer_its_processes(manager, how):
    jobs, attempts = manager(shutdown_deadline=0), []
    FunctionDestination(jobs, "far", lambda attempt: (attempts.append(attempt), attempt.ctx.sleep(600)))
    with jobs:
        jobs.submit("write", deliver_to="far")
        eventually(lambda: attempts)
        if how == "takeover":

            def take_for_lost(tx):
                workers.expire(tx, jobs._lease.id)
                follow_ups.record_loss(tx, *follow_ups.orphans(tx))

            jobs.store.write(take_for_lost)
            assert attempts[0].ctx.canceled.wait(30)
    assert attempts[0].ctx.canceled.is_set()
    assert jobs.store.run("SELECT worker, losses FROM exportjobs_follow_ups") == [(None, how == "takeover")]


@pytest.mark.parametrize("when", ["queued", "running", "finished"])
def test_one_that_is_added_after_the_submit_runs_once(manager, tmp_path, when):
    jobs, sent = manager(), []
    mail = type("Mail", (FunctionDestination,), {"kind": EMAIL})
    mail(jobs, "note", lambda attempt: sent.append(attempt.target))
    job = jobs.submit("until_file", {"path": str(tmp_path / "go")})
    steps = {
        "queued": lambda: None,
        "running": lambda: (jobs.start(), eventually(lambda: jobs.get(job.id).status == "running")),
        "finished": lambda: ((tmp_path / "go").touch(), jobs.wait(job.id, 30)),
    }
    for state, step in steps.items():
        step()
        for _ in range(2 * (state == when)):
            assert jobs.add_follow_up(job.id, Planned(EMAIL, "note", target="ann@example.com")).notify
    eventually(lambda: owed(jobs, job)["note"].status == "delivered")
    assert sent == ["ann@example.com"] and "ann@" not in api(jobs, True).get(f"/v1/jobs/{job.id}").text
