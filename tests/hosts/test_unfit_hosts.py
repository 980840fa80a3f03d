"""Hosts in which jobs cannot run get an error with the cause and the cure."""

import subprocess
import sys

import pytest

from tests.support.processes import free_port
from tests.support.service import GUNICORN, environment

SUBMITTER = """
from tests.hosts import work
from exportjobs import Manager
jobs = work.register(Manager())
def app(environ, start_response):
    start_response("200 OK", [])
    return [jobs.submit("echo").id.encode()]
"""
WITH_POLARS = """
import polars as pl
from exportjobs import RowsDataset
from tests.hosts.site import app, jobs
jobs.register(RowsDataset("rows", rows=lambda ctx: [{"n": 1}]))
"""


@pytest.mark.parametrize("options", [(), ("--preload",)], ids=" ".join)
def test_the_gevent_worker_is_refused(stage, options):
    server = stage.run([*GUNICORN, "-b", f"127.0.0.1:{free_port()}", "-k", "gevent", *options, "tests.hosts.site:app"])
    assert server.popen.wait(60) != 0
    assert "ConfigError: exportjobs cannot run under gunicorn's gevent worker" in server.output
    assert "AttributeError" not in server.output


def test_an_app_under_the_gevent_worker_can_still_submit(stage):
    (stage.folder / "submitter.py").write_text(SUBMITTER)
    server = stage.gunicorn("-k", "gevent", app="submitter:app")
    assert stage.state(server.request("GET", "/").text) == ("queued", 0)


def test_an_export_fails_with_the_cure_if_polars_ran_before_the_fork(stage):
    (stage.folder / "eager.py").write_text(WITH_POLARS + "pl.DataFrame({'a': [1, 2]}).group_by('a').len()")
    server = stage.gunicorn("--preload", app="eager:app")
    for job in [server.reaches(server.submit("rows")) for _ in range(2)]:
        assert (job["status"], job["error_code"], job["attempt"]) == ("failed", "forked_polars", 1)
        assert "without --preload" in job["error"]
    assert server.reaches(server.submit("echo"))["status"] == "succeeded"
    assert server.stop() == 0


def test_an_export_works_if_polars_was_only_imported_before_the_fork(stage):
    (stage.folder / "lazy.py").write_text(WITH_POLARS)
    server = stage.gunicorn("--preload", app="lazy:app")
    assert server.reaches(server.submit("rows"))["rows_done"] == 1


def test_polars_that_another_thread_is_slow_to_load_is_not_taken_for_a_forked_one(tmp_path):
    script = """if True:
        import sys, threading, time
        from exportjobs.exports.write import polars_fork
        polars_fork._WAITS = 10
        class Slow:
            def find_spec(self, name, *_):
                if name == "polars.lazyframe":
                    time.sleep(1)
        sys.meta_path.insert(0, Slow())
        threading.Thread(target=__import__, args=["polars"]).start()
        while "polars" not in sys.modules:
            time.sleep(0.01)
        polars_fork.require_working_polars()"""
    subprocess.run([sys.executable, "-c", script], env=environment(), check=True, timeout=60)
