"""The service never looks healthy while it is stuck, and one owner does not take everyone's room."""

import shutil
import threading
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from werkzeug.test import Client

from exportjobs import Caller, FileGone, OwnerLimit, QueueFull, api_keys, create_app, open_access
from exportjobs.cli import main
from exportjobs.store import counters, credentials
from tests.support.processes import eventually

MB = 1 << 20


def test_stuck_threads_are_replaced_and_counted_up_to_a_bound_past_which_the_probe_fails(manager, monkeypatch):
    monkeypatch.setattr("exportjobs.manager._SPARE_THREADS", 2)
    monkeypatch.setattr("exportjobs.upkeep.timeouts._GRACE", 0.05)
    jobs, release = manager(workers=1), threading.Event()
    jobs.task(lambda ctx: release.wait(), name="deaf", timeout=0.01)
    http = Client(create_app(jobs, auth=open_access))

    def threads():
        [process] = http.get("/v1/service").json["processes"]
        return process["threads"], process["stuck"]

    try:
        jobs.start()
        for stuck in (1, 2):
            assert jobs.wait(jobs.submit("deaf").id, 30).error_code == "timeout"
            assert jobs.wait(jobs.submit("echo").id, 30).status == "succeeded"
            eventually(lambda stuck=stuck: threads() == (1, stuck))
        assert http.get("/readyz").status_code == 200

        jobs.wait(jobs.submit("deaf").id, 30)
        eventually(lambda: threads() == (0, 3))
        assert "hold too many threads" in http.get("/readyz").json["title"]
        assert "exportjobs_stuck_threads 3.0" in http.get("/metrics").text
    finally:
        release.set()
    eventually(lambda: threads() == (1, 0))
    assert jobs.wait(jobs.submit("echo").id, 30).status == "succeeded"
    eventually(lambda: sum(thread.is_alive() for thread in jobs._workers) == 1)


def test_a_stuck_job_that_ran_alone_holds_no_other_back(manager, monkeypatch):
    monkeypatch.setattr("exportjobs.upkeep.timeouts._GRACE", 0.05)
    jobs, release = manager(), threading.Event()
    jobs.task(lambda ctx: release.wait(), name="deaf", timeout=0.01)
    job = jobs.submit("deaf")
    jobs.store.write(lambda tx: tx.send_update("jobs", {"id": job.id}, kind='["deaf",[],1,3]'))
    with jobs:
        try:
            assert jobs.wait(jobs.submit("echo").id, 30).status == "succeeded"
        finally:
            release.set()


def test_the_count_heals_when_queued_rows_are_deleted_by_hand(manager):
    jobs = manager(workers=0, queue_size=2)
    for _ in range(2):
        jobs.submit("echo")
    jobs.store.write(lambda tx: tx.send("DELETE FROM exportjobs_jobs"))
    assert [jobs.submit("echo").status for _ in range(2)] == ["queued"] * 2
    with pytest.raises(QueueFull):
        jobs.submit("echo")
    with jobs:
        eventually(lambda: counters.waiting(jobs.store) == 2)


def test_the_counters_of_processes_that_have_gone_are_merged(manager):
    for _ in range(4):
        (jobs := manager()).cancel(jobs.submit("echo").id)
    before = counters.totals(jobs.store)
    jobs.store.write(counters.tidy)
    assert counters.totals(jobs.store)["finished canceled echo"] == before["finished canceled echo"] == 4
    assert jobs.store.run("SELECT count(*) FROM exportjobs_counters WHERE name LIKE 'finished%'") == [(1,)]


@pytest.fixture
def small_disk(tmp_path, monkeypatch):
    """The results folder seems to be on a disk of 11 MB."""

    def usage(path):
        used = sum(file.stat().st_size for file in (tmp_path / "results").glob("[!.]*"))
        return SimpleNamespace(used=used + MB, free=10 * MB - used)

    monkeypatch.setattr("exportjobs.results.files.shutil", SimpleNamespace(disk_usage=usage, rmtree=shutil.rmtree))
    monkeypatch.setattr("exportjobs.results.files._RECHECK", -1)
    monkeypatch.setattr("exportjobs.store.cache.LAG", 0)


def test_an_owner_who_fills_the_disk_gets_a_429_while_others_have_room_and_an_admin_can_erase(
    manager, small_disk, store_url, tmp_path, monkeypatch
):
    def fill(ctx, *, kb: int):
        with ctx.output("big") as file:
            for _ in range(kb // 256):
                file.write(bytes(256 << 10))
                file.flush()

    jobs = manager(workers=1, min_free_mb=0)
    jobs.task(fill, http=True)
    made = [jobs.submit("fill", {"kb": 2048}, owner="greedy") for _ in range(6)]
    with jobs:
        ended = [jobs.wait(job.id, 30) for job in made]
        assert [job.error_code for job in ended] == [None] * 4 + ["owner_limit"] * 2
        assert jobs.wait(jobs.submit("fill", {"kb": 1024}, owner="modest").id, 30).status == "succeeded"
        refusal = Client(create_app(jobs, auth=lambda request: "greedy")).post("/v1/jobs", json={"task": "echo"})
        assert (refusal.status_code, "share of the service's disk" in refusal.json["title"]) == (429, True)
        with pytest.raises(OwnerLimit):
            jobs.submit("echo", owner="greedy")

        admin = Client(create_app(jobs, auth=lambda request: Caller("ops", admin=True)))
        assert admin.delete(f"/v1/jobs/{made[0].id}/file").status_code == 204
        assert jobs.submit("echo", owner="greedy").status == "queued"
        assert jobs.get(made[0].id).erased_by == "admin"

    monkeypatch.setenv("EXPORTJOBS_RESULTS", str(tmp_path / "results"))
    assert "3 jobs" in CliRunner().invoke(main, ["jobs", "erase", "--owner", "greedy", "--store", store_url]).output
    assert len(list((tmp_path / "results").glob("[!.]*"))) == 1 and jobs.get(made[1].id).file_erased
    with pytest.raises(FileGone):
        jobs.open(made[1].id)


def test_jobs_with_no_owner_share_the_disk_as_one_owner(manager, small_disk):
    jobs = manager(workers=1, min_free_mb=0)
    with jobs:
        with pytest.raises(OwnerLimit):
            for _ in range(10):
                jobs.wait(jobs.submit("write", {"text": "x" * MB}).id, 30)
        assert jobs.wait(jobs.submit("write", owner="modest").id, 30).status == "succeeded"
        assert jobs.files.troubles() == []


def test_the_step_after_a_restore_ends_every_earlier_key_and_link_and_keeps_the_files(jobs, store_url):
    key, secret = credentials.create_key(jobs.store, "acme"), jobs.webhook_secret("acme")
    http, headers = Client(create_app(jobs, auth=api_keys(jobs))), {"Authorization": f"Bearer {key}"}
    job = jobs.wait(jobs.submit("write", owner="acme").id)
    link = http.get(f"/v1/jobs/{job.id}", headers=headers).json["result"]

    assert CliRunner().invoke(main, ["keys", "revoke-all", "--store", store_url]).exit_code == 0

    assert (http.get("/v1/jobs", headers=headers).status_code, http.get(link).status_code) == (401, 403)
    assert jobs.webhook_secret("acme") != secret
    with jobs.open(job.id) as file:
        assert file.read() == b"hello"
