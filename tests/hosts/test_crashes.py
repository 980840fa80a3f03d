"""Processes that die, freeze, run out of disk and race each other."""

import concurrent.futures
import hashlib
import os
import signal
import sqlite3
import subprocess
import threading

import psycopg
import pytest

from exportjobs.store import read
from tests.support.processes import MissingProgram, eventually
from tests.support.service import EXPORTJOBS

WORKER = [*EXPORTJOBS, "worker", "--app", "tests.hosts.site:jobs"]
HALTING = """
import time
from exportjobs.results.upload_writer import UploadWriter
from tests.hosts.site import jobs
write = UploadWriter.write
UploadWriter.write = lambda self, data: time.sleep(600) if self.size > 1 << 20 else write(self, data)
"""


def runs(path):
    """The attempts that a task has noted."""
    return [int(line.split()[0]) for line in path.read_text().splitlines()] if path.exists() else []


def content(stage, job_id):
    with stage.jobs.open(job_id) as file:
        return file.read()


def test_an_export_killed_half_way_runs_again_and_leaves_one_whole_file(stage, monkeypatch, new_stage):
    sqlite3.connect(stage.folder / "source.db").execute("CREATE TABLE one (n)").connection.close()
    monkeypatch.setenv("SITE_SOURCE", f"sqlite:///{stage.folder}/source.db")
    counting = "WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < 600000) SELECT n FROM up"
    monkeypatch.setenv("SITE_QUERY", counting)
    job = new_stage(stage.folder).jobs.submit("rows").id
    (stage.folder / "halting.py").write_text(HALTING)
    first = stage.run([*EXPORTJOBS, "worker", "--app", "halting:jobs"])
    results = stage.folder / "results"
    first.until(lambda: any(path.stat().st_size for path in results.glob("*.part")))
    first.kill()
    assert stage.state(job) == ("running", 1)

    stage.run(WORKER)
    file = stage.reaches(job, "succeeded", attempt=2).file
    data = content(stage, job)
    assert data.split() == [b"n", *(b"%d" % n for n in range(1, 600001))]
    assert (file.rows, file.sha256) == (600000, hashlib.sha256(data).hexdigest())
    assert len(stage.files()) == 1


@pytest.mark.parametrize(("reserve", "error"), [(0, "the disk is full"), (2, "the disk is nearly full")])
def test_a_full_disk_fails_the_job_clearly_and_the_next_one_has_the_room_back(stage, reserve, error):
    # The small disk is mounted in a namespace of the worker's own, and goes with it.
    results = stage.folder / "results"
    results.mkdir()
    mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=4m tmpfs "$0" && exec "$@"', results]
    if subprocess.run(["env", *mounted, "true"], capture_output=True).returncode:
        raise MissingProgram("this system does not let a process mount a small disk for itself")
    program = """if True:
        import os
        from tests.hosts.site import jobs
        import exportjobs.results.files
        exportjobs.results.files._RECHECK = 0
        jobs.files.check_room = lambda *_: jobs.files.check_reserve()  # The owner's share would run out first.
        with jobs:
            print(jobs.wait(jobs.submit("fill", {"megabytes": 8}).id).error, os.listdir("results"))
            print(jobs.wait(jobs.submit("fill", {"megabytes": 1}).id).status)"""
    process = stage.run([*mounted, WORKER[0], "-c", program], min_free_mb=reserve, attempts=1)
    assert process.popen.wait(60) == 0
    assert process.output.splitlines()[-2:] == [f"{error} []", "succeeded"]


def test_a_poison_job_fails_after_its_attempts_and_its_neighbours_succeed(stage):
    neighbours = [stage.submit("sleep", seconds=0.8) for _ in range(2)]
    poison = stage.submit("poison")
    stage.gunicorn("--preload", workers=3)
    stage.reaches(poison, "failed", attempt=3, error_code="worker_lost")
    for job in neighbours:
        stage.reaches(job, "succeeded")


def test_one_blocking_call_of_three_leases_is_one_run(stage):
    noted = stage.folder / "runs"
    stage.gunicorn("--preload", "-w", "2", lease=3)
    eventually(lambda: len(stage.live()) == 2)
    stage.reaches(stage.submit("blocking", runs=str(noted), seconds=9), "succeeded", attempt=1)
    assert runs(noted) == [1]


def freeze(stage, process):
    """Stop a process outside a write, since one frozen inside it holds SQLite's lock."""
    stage.jobs.store.write(lambda tx: os.kill(process.pid, signal.SIGSTOP) or os.waitpid(process.pid, os.WUNTRACED))


def test_a_frozen_worker_that_wakes_changes_neither_state_nor_file(either_stage):
    stage, noted = either_stage, either_stage.folder / "runs"
    job = stage.submit("gated", runs=str(noted), gate=str(stage.folder / "gate"))
    frozen = stage.run(WORKER, lease=1)
    frozen.until(lambda: runs(noted))
    freeze(stage, frozen)
    for attempt in "12":
        (stage.folder / f"gate{attempt}").touch()
    other = stage.run(WORKER)
    done = stage.reaches(job, "succeeded", attempt=2)
    other.stop()

    frozen.popen.send_signal(signal.SIGCONT)
    assert stage.reaches(stage.submit("until_file", path=str(noted)), "succeeded").value == frozen.pid
    assert frozen.stop() == 0
    assert read.job(stage.jobs.store, job).snapshot() == done
    assert (content(stage, job), len(stage.files())) == (b"attempt 2", 1)


def test_a_cancel_from_another_process_stops_a_blocked_query(stage, postgres, monkeypatch, new_stage):
    url = postgres.create_database()
    monkeypatch.setenv("SITE_SOURCE", url)
    monkeypatch.setenv("SITE_QUERY", "SELECT pg_sleep(600)::text AS slept")
    jobs = new_stage(stage.folder).jobs
    stage.worker()
    with psycopg.connect(url, autocommit=True) as observer:

        def sleeping():
            statement = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'"
            return observer.execute(statement).fetchall()

        for just_before in (False, True, True, True):
            job = jobs.submit("rows").id
            eventually(lambda job=job: stage.state(job)[0] == "running", every=0.001)
            eventually(lambda just_before=just_before: just_before or sleeping())
            jobs.cancel(job)
            stage.reaches(job, "canceled")
            eventually(lambda: not sleeping())


def test_a_job_whose_process_is_killed_after_a_cancel_does_not_run_again(stage):
    noted = stage.folder / "runs"
    job = stage.submit("gated", runs=str(noted), gate=str(stage.folder / "gate"))
    stage.gunicorn("--preload")
    eventually(lambda: runs(noted))
    stage.jobs.cancel(job)
    os.kill(stage.runner(job), signal.SIGKILL)
    stage.reaches(job, "canceled", attempt=1)
    eventually(lambda: not stage.files())
    assert runs(noted) == [1]


def test_a_job_that_may_run_only_once_fails_when_its_process_is_killed(stage, new_stage, monkeypatch):
    monkeypatch.setenv("EXPORTJOBS_ATTEMPTS", "1")
    job = new_stage(stage.folder).submit("sleep")
    stage.gunicorn("--preload")
    os.kill(stage.runner(job), signal.SIGKILL)
    stage.reaches(job, "failed", attempt=1, error_code="worker_lost")


def test_one_key_sent_to_two_processes_at_once_makes_one_job_and_replays_when_full(either_stage):
    rounds, together = 20, threading.Barrier(2)
    servers = [either_stage.gunicorn("--threads", "2", workers=0, queue_size=rounds) for _ in range(2)]

    def send(server, key):
        together.wait(60)
        reply = server.request("POST", "/v1/jobs", json={"task": "echo"}, headers={"Idempotency-Key": key})
        return reply.status_code, reply.json().get("id")

    with concurrent.futures.ThreadPoolExecutor(2) as pool:

        def race(key):
            return sorted(pool.map(send, servers, [key, key]))

        made = {}
        for key in map(str, range(rounds)):
            (_, made[key]), _ = replies = race(key)
            assert replies == [(200, made[key]), (202, made[key])]
        assert race("one too many") == [(503, None)] * 2
        assert race("0") == [(200, made["0"])] * 2
    assert len(either_stage.jobs.list()) == rounds
