import concurrent.futures
import os
import signal
import socket
import sys
import time

import pytest

from exportjobs.store import read
from tests.support.processes import eventually, listening
from tests.support.service import EXPORTJOBS

THREADED = ("--threads", "8")
SLOW = 15  # seconds: far above any deadline here, and far below gunicorn's 30, which a missed stop would use up
UNLUCKY = """
import concurrent.futures, os, signal
from tests.hosts.site import app
make = concurrent.futures.Future.__init__  # an executor calls it while it holds its lock
def interrupted(future):
    if os.path.exists("now"):
        os.remove("now")
        signal.raise_signal(signal.SIGQUIT)
    make(future)
concurrent.futures.Future.__init__ = interrupted
"""


def get_to_the_end(server, path, header="Accept: */*"):
    with socket.create_connection(("127.0.0.1", server.port), 60) as connection:
        connection.sendall(f"GET {path} HTTP/1.0\r\n{header}\r\n\r\n".encode())
        return connection.makefile("rb").read()


@pytest.mark.parametrize(
    ("options", "signum"),
    [
        (THREADED, signal.SIGTERM),
        ((*THREADED, "--preload"), signal.SIGINT),
        ((*THREADED, "--preload", "-c", "python:tests.hosts.hooks"), signal.SIGTERM),
        (THREADED, signal.SIGQUIT),
        (THREADED, signal.SIGKILL),
        ((), signal.SIGTERM),
        (("--preload",), signal.SIGKILL),
    ],
    ids=lambda value: getattr(value, "name", None) or " ".join(value) or "sync",
)
def test_jobs_start_unasked_and_drain_when_the_master_ends(stage, options, signum):
    brief, long = stage.submit("until_closing"), stage.submit("sleep")
    server = stage.gunicorn(*options, shutdown_deadline=0.6)
    assert stage.runner(long) == stage.runner(brief) != server.pid
    assert len(stage.live()) == 1
    assert server.request("GET", "/threads").text == "8" or "--threads" not in options

    with server.request("GET", f"/v1/jobs/{long}/events", stream=True) as stream:
        # The main loop ends this request, and so is not starting a thread, which a QUIT could make it complain of.
        get_to_the_end(server, "/healthz")
        server.popen.send_signal(signum)
        assert b'"running"' in stream.content

    assert server.popen.wait(SLOW) == (-signum if signum is signal.SIGKILL else 0)
    eventually(lambda: not stage.live(), SLOW)
    assert (stage.state(brief), stage.state(long)) == (("succeeded", 1), ("queued", 0))
    assert "Traceback" not in server.output


def test_a_short_deadline_holds_and_jobs_keys_and_files_survive_a_restart(stage):
    def submit(server):
        body = {"task": "write", "params": {"text": "kept"}}
        return server.request("POST", "/v1/jobs", json=body, headers={"Idempotency-Key": "k"})

    command = [*EXPORTJOBS, "serve", "--bind", "127.0.0.1:{port}", "--app", "tests.support.app:app"]
    gate = stage.folder / "gate"
    server = stage.serve(command, shutdown_deadline=0.15, workers=1)
    done = server.reaches(submit(server).json()["id"], "succeeded")
    running, queued = server.submit("until_file", path=str(gate)), server.submit("echo")
    server.reaches(running, "running")
    assert server.stop(timeout=SLOW) == 0
    assert stage.state(running) == stage.state(queued) == ("queued", 0)

    gate.touch()
    server = stage.serve(command)
    stage.reaches(running, "succeeded", attempt=1)
    stage.reaches(queued, "succeeded")
    replay = submit(server)
    assert (replay.status_code, replay.json()["id"]) == (200, done["id"])
    assert server.request("GET", done["result"]).text == "kept"


def test_the_deadline_is_kept_below_the_servers_timeout_even_for_a_job_that_ignores_its_event(stage):
    job = stage.submit("stubborn")
    server = stage.gunicorn(*THREADED, "--graceful-timeout", "2", shutdown_deadline=600)
    stage.reaches(job, "running")
    assert server.stop(timeout=SLOW) == 0
    assert stage.state(job) == ("queued", 0)


def test_on_shutdown_cancel_ends_what_is_unfinished_in_every_process(stage):
    done = stage.submit("echo")
    long = [stage.submit("sleep") for _ in range(4)]
    server = stage.gunicorn(*THREADED, "-w", "2", workers=1, on_shutdown="cancel", shutdown_deadline=0.15)
    eventually(lambda: len(stage.jobs.list(status="running")) == 2 and stage.state(done)[0] == "succeeded")
    assert server.stop(timeout=SLOW) == 0
    assert [stage.state(job)[0] for job in (done, *long)] == ["succeeded", *["canceled"] * 4]


def test_on_shutdown_cancel_leaves_jobs_to_a_process_that_stays(stage):
    job = stage.submit("sleep")
    server = stage.gunicorn(*THREADED, on_shutdown="cancel", shutdown_deadline=0)
    stage.reaches(job, "running")
    other = stage.worker()
    assert server.stop(timeout=SLOW) == 0
    assert stage.runner(job) == other.pid
    assert stage.state(job) == ("running", 1)


@pytest.mark.skipif(sys.platform != "linux", reason="a reload is told from a stop through /proc")
@pytest.mark.parametrize("options", [THREADED, ("--preload",)], ids=" ".join)
def test_a_reload_cancels_nothing_and_costs_no_attempt(stage, options):
    running, queued = stage.submit("sleep"), stage.submit("sleep")
    server = stage.gunicorn(*options, workers=1, on_shutdown="cancel", shutdown_deadline=0)
    old = stage.runner(running)
    server.popen.send_signal(signal.SIGHUP)
    eventually(lambda: (live := stage.live()) and old not in live and stage.jobs.list(status="running"))
    assert sorted(map(stage.state, (running, queued))) == [("queued", 0), ("running", 1)]


def test_recycling_refuses_no_submit_and_loses_no_job(stage):
    options = (*THREADED, "--preload", "-w", "2", "--max-requests", "5")
    server = stage.gunicorn(*options, on_shutdown="cancel", shutdown_deadline=0.2)
    for job in [server.submit("sleep", seconds=0.02) for _ in range(30)]:
        stage.reaches(job, "succeeded", attempt=1)
    assert "Autorestarting" in server.output


def test_a_job_too_long_to_finish_between_recycles_fails_with_the_cure_unless_it_saves_checkpoints(stage):
    endless, stepping = stage.submit("sleep"), stage.submit("steps", count=11)
    server = stage.gunicorn("--preload", "--max-requests", "1", shutdown_deadline=0)
    for step in range(1, 12):
        eventually(lambda step=step: read.payload(stage.jobs.store, stepping).checkpoint == str(step))
        eventually(lambda: stage.state(endless)[0] != "queued")
        server.request("GET", "/healthz")

    assert stage.reaches(stepping, "succeeded", attempt=1).value == 11
    assert "exportjobs worker" in stage.reaches(endless, "failed", error_code="interrupted").error


def test_a_start_and_a_submit_at_import_run_nothing_in_the_master(stage):
    (stage.folder / "eager.py").write_text(
        "import threading\n"
        "from tests.hosts.site import app, jobs\n"
        "jobs.start()\n"
        "jobs.submit('sleep')\n"
        "assert threading.active_count() == 1\n"
    )
    server = stage.gunicorn("--preload", "-w", "2", app="eager:app")
    eventually(lambda: len(stage.live()) == 2)
    (job,) = stage.jobs.list()
    assert server.pid not in {stage.runner(job.id), *stage.live()}


def test_an_app_may_set_signal_handlers_of_its_own(stage):
    (stage.folder / "own.py").write_text(
        "import signal\nsignal.signal(signal.SIGWINCH, print)\nfrom tests.hosts.site import app\n"
    )
    job = stage.submit("echo")
    stage.gunicorn(app="own:app")
    stage.reaches(job, "succeeded")


def test_a_program_that_becomes_the_master_hands_its_manager_to_the_workers(stage):
    program = """if True:
        from gunicorn.app.base import BaseApplication
        from tests.hosts.site import app, jobs
        class Server(BaseApplication):
            def load_config(self):
                for setting in dict(bind="127.0.0.1:{port}", workers=2, control_socket_disable=True).items():
                    self.cfg.set(*setting)
            def load(self):
                return app
        jobs.start()
        Server().run()"""
    job = stage.submit("sleep")
    server = stage.serve([sys.executable, "-c", program])
    eventually(lambda: len(live := stage.live()) == 2 and server.pid not in live)
    assert stage.runner(job) != server.pid
    assert stage.state(job) == ("running", 1)


def test_ctrl_c_which_signals_the_whole_group_still_hands_jobs_back(stage):
    job = stage.submit("sleep")
    server = stage.gunicorn(*THREADED, shutdown_deadline=0.3)
    stage.reaches(job, "running")
    os.killpg(server.pid, signal.SIGINT)
    assert server.popen.wait(SLOW) == 0
    assert stage.state(job) == ("queued", 0)


def test_a_quit_that_comes_while_a_request_is_handed_out_still_hands_jobs_back(stage):
    (stage.folder / "unlucky.py").write_text(UNLUCKY)
    job = stage.submit("sleep")
    server = stage.gunicorn(*THREADED, app="unlucky:app", shutdown_deadline=0)
    old = stage.runner(job)
    (stage.folder / "now").touch()
    assert listening(server.port)
    eventually(lambda: (live := stage.live()) and old not in live, SLOW)
    stage.reaches(job, "running", attempt=1)


def test_200_waiters_on_8_threads_block_neither_requests_nor_the_stop(stage):
    server = stage.gunicorn(*THREADED, shutdown_deadline=0.15)
    job = server.submit("sleep")

    def wait(number):
        path = f"/v1/jobs/{job}/events" if number % 2 else f"/v1/jobs/{job}"
        return get_to_the_end(server, path, "Prefer: wait=30")

    with concurrent.futures.ThreadPoolExecutor(200) as pool:
        try:
            waiters = [pool.submit(wait, number) for number in range(200)]
            eventually(lambda: sum(waiter.done() for waiter in waiters) == 196)
            assert server.reaches(server.submit("echo"))["status"] == "succeeded"
            assert sum(waiter.done() for waiter in waiters) == 196
            assert server.stop(timeout=SLOW) == 0
        finally:
            server.kill()
    assert all(b" 200 OK" in waiter.result() and job.encode() in waiter.result() for waiter in waiters)


def test_the_sync_worker_never_holds_a_request(stage):
    server = stage.gunicorn()
    began = time.monotonic()
    reply = server.request("GET", f"/v1/jobs/{server.submit('sleep')}", headers={"Prefer": "wait=30"})
    assert reply.status_code == 200
    assert "Preference-Applied" not in reply.headers and time.monotonic() - began < SLOW
