"""While the database is away callers get a prompt 503, and afterwards all recovers with no help."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from werkzeug.test import Client

from exportjobs import Unavailable, create_app, open_access
from tests.support.postgres import Postgres
from tests.support.processes import eventually

ECHO = {"task": "echo"}


def test_a_restart_of_the_database_loses_nothing(manager, tmp_path):
    with Postgres() as server, manager(store=server.create_database(), workers=1, lease=120) as jobs:
        http = Client(create_app(jobs, auth=open_access))
        running, waiting = jobs.submit("until_file", {"path": str(tmp_path / "go")}), jobs.submit("echo")
        eventually(lambda: jobs.get(running.id).status == "running")

        server.stop()
        (tmp_path / "go").touch()
        for reply in (http.post("/v1/jobs", json=ECHO), http.get(f"/v1/jobs/{waiting.id}"), http.get("/readyz")):
            assert (reply.status_code, reply.json["title"]) == (503, "the job store cannot be reached")
            assert reply.headers["Retry-After"] == "5"
        assert http.get("/healthz").status_code == 200

        server.start()
        assert http.get("/readyz").status_code == 200
        for job in (running, waiting, jobs.submit("echo")):
            job = jobs.wait(job.id, 30)
            assert (job.status, job.attempt) == ("succeeded", 1)


def test_a_service_that_starts_before_its_database_waits_for_it(manager, relay):
    relay.stop()
    with manager(store=relay.url) as jobs:
        http = Client(create_app(jobs, auth=open_access))
        assert http.get("/readyz").status_code == 503

        relay.start()
        assert jobs.wait(http.post("/v1/jobs", json=ECHO).json["id"], 30).status == "succeeded"


def test_a_silent_database_hangs_no_request(manager, relay):
    with manager(store=relay.url) as jobs, ThreadPoolExecutor(8) as threads:
        http = Client(create_app(jobs, auth=open_access), use_cookies=False)
        requests = [lambda: http.post("/v1/jobs", json=ECHO), lambda: http.get("/v1/jobs")] * 100
        relay.flowing.clear()

        began = time.monotonic()
        statuses = set(threads.map(lambda request: request().status_code, requests))
        assert statuses == {503}
        assert time.monotonic() - began < 30  # if each had waited for the server, it would be 75 seconds or more

        relay.flowing.set()
        eventually(lambda: http.get("/readyz").status_code == 200)
        assert jobs.wait(jobs.submit("echo").id, 30).status == "succeeded"


def test_a_node_that_freezes_with_the_submit_lock_loses_it(manager):
    frozen, other = manager(), manager()
    holding, thaw = threading.Event(), threading.Event()

    with ThreadPoolExecutor(1) as thread:
        write = thread.submit(
            frozen.store.write, lambda tx: (tx.lock("submit"), tx.run("SELECT 1"), holding.set(), thaw.wait())
        )
        holding.wait()
        try:
            assert other.submit("echo").status == "queued"
        finally:
            thaw.set()
        with pytest.raises(Unavailable):
            write.result()


def test_a_worker_that_cannot_renew_its_lease_stops_its_job_and_another_runs_it(manager, relay):
    cut_off, other = manager(store=relay.url, lease=1), manager()
    started, stopped = threading.Event(), threading.Event()

    @cut_off.task(name="long")
    def first_run(ctx):
        with ctx.output("out.txt") as file:
            file.write(b"first")
            started.set()
            ctx.canceled.wait()
            stopped.set()

    @other.task(name="long")
    def second_run(ctx):
        with ctx.output("out.txt") as file:
            file.write(b"second")

    cut_off.start()
    job = cut_off.submit("long")
    assert started.wait(30)
    relay.flowing.clear()
    other.start()

    assert stopped.wait(30)
    finished = other.wait(job.id, 30)
    relay.flowing.set()
    cut_off.shutdown(30)

    assert (finished.status, finished.attempt) == ("succeeded", 2)
    assert other.get(job.id) == finished
    with other.open(job.id) as file:
        assert file.read() == b"second"
