import signal
import sys
import time

import pytest

from exportjobs import hosts
from tests.support.processes import eventually

SLOW = 15
WAITRESS = [sys.executable, "-m", "waitress", "--threads", "6", "--listen", "127.0.0.1:{port}", "tests.hosts.site:app"]
RUN_SIMPLE = """if True:
    from werkzeug import run_simple
    from tests.hosts.site import app
    run_simple("127.0.0.1", {port}, app, threaded=True, %s)"""


@pytest.mark.parametrize(
    ("command", "threads", "signum"),
    [
        pytest.param(WAITRESS, 6, signal.SIGTERM, id="waitress-TERM"),
        pytest.param(WAITRESS, 6, signal.SIGINT, id="waitress-INT"),
        pytest.param([sys.executable, "-c", RUN_SIMPLE % ""], 512, signal.SIGTERM, id="werkzeug-TERM"),
        pytest.param([sys.executable, "-c", RUN_SIMPLE % ""], 512, signal.SIGINT, id="werkzeug-INT"),
    ],
)
def test_a_signal_ends_streams_and_drains_jobs(stage, command, threads, signum):
    server = stage.serve(command, shutdown_deadline=0.6)
    brief, long = server.submit("until_closing"), server.submit("sleep")
    assert stage.runner(brief) == stage.runner(long) == server.pid
    assert server.request("GET", "/threads").text == str(threads)
    with server.request("GET", f"/v1/jobs/{long}/events", stream=True):
        server.stop(signum, SLOW)
    assert (stage.state(brief), stage.state(long)) == (("succeeded", 1), ("queued", 0))
    assert "Traceback" not in server.output and "still running" not in server.output


def test_waitress_resumes_jobs_without_a_request(stage):
    job = stage.submit("echo")
    stage.serve(WAITRESS)
    stage.reaches(job, "succeeded")


def test_flask_run_resumes_jobs_without_a_request(stage):
    (stage.folder / "shop.py").write_text("import flask, tests.hosts.site\napp = flask.Flask(__name__)\n")
    job = stage.submit("echo")
    stage.serve([sys.executable, "-m", "flask", "--app", "shop", "run", "--port", "{port}"])
    stage.reaches(job, "succeeded")


def test_only_the_reloaders_child_runs_jobs_and_a_reload_costs_no_attempt(stage):
    script, watched = stage.folder / "develop.py", stage.folder / "watched"
    watched.touch()
    options = f"use_reloader=True, reloader_type='stat', reloader_interval=0.1, extra_files=[{str(watched)!r}]"
    script.write_text("import sys\n" + RUN_SIMPLE.replace("{port}", "int(sys.argv[1])") % options)
    job = stage.submit("sleep")
    server = stage.serve([sys.executable, script, "{port}"], on_shutdown="cancel", shutdown_deadline=0)
    first = stage.runner(job)
    assert stage.live() == {first} != {server.pid}

    time.sleep(0.02)  # so that the file's time differs
    watched.touch()
    eventually(lambda: stage.live() - {first})
    assert stage.runner(job) not in (first, server.pid)
    assert stage.state(job) == ("running", 1)


def test_an_unknown_server_is_taken_to_have_the_fewest_threads():
    assert hosts.request_threads({"wsgi.multithread": True}) == 2
