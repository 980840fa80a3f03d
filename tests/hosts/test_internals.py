"""The private names of gunicorn and of Python that we use. These tests fail if one of them moves."""

import concurrent.futures
import signal
import threading

import pytest
from gunicorn.arbiter import Arbiter
from gunicorn.config import Config
from gunicorn.workers.gthread import ThreadWorker

from exportjobs import ConfigError, hosts
from exportjobs.hosts import gunicorn, gunicorn_timeouts

NO_THREADING_HOOK = """
import concurrent.futures.thread, threading
from tests.hosts.site import jobs
del threading._register_atexit
jobs.start()
job = jobs.submit("until_closing")
while jobs.get(job.id).status != "running":
    pass
"""


@pytest.fixture
def worker():
    worker = ThreadWorker(1, 1, [], None, 15, Config(), None)
    yield worker
    worker.tmp.close()


def test_gunicorns_worker_has_what_we_use(worker):
    for name in (*gunicorn.WORKER_ATTRIBUTES, "tpool", "handle", "handle_request", "notify"):
        assert hasattr(worker, name), name
    assert gunicorn.APP_LOAD_ERROR == Arbiter.APP_LOAD_ERROR


def test_python_has_what_we_use():
    assert callable(threading._register_atexit)
    assert hasattr(concurrent.futures.ThreadPoolExecutor(), "_shutdown_lock")


@pytest.mark.parametrize("options", [("--threads", "3"), ("--threads", "3", "--preload")], ids=" ".join)
def test_the_worker_is_found_and_drains_its_jobs_at_a_stop(stage, options):
    job = stage.submit("until_closing")
    server = stage.gunicorn(*options)
    assert stage.runner(job) != server.pid
    assert server.request("GET", "/threads").text == "3"
    assert server.stop(signal.SIGTERM) == 0
    assert stage.state(job) == ("succeeded", 1)


def test_a_gunicorn_that_has_changed_is_named_with_the_cure(worker):
    del worker.booted
    with pytest.raises(ConfigError, match=r"whose worker has no 'booted'.*pip install"):
        hosts.post_worker_init(worker)
    with pytest.raises(ConfigError, match="whose worker has no 'handle'"):
        gunicorn_timeouts.ClientTimeouts()


def test_jobs_drain_at_exit_without_threadings_private_hook(stage):
    script = stage.script(NO_THREADING_HOOK)
    assert script.popen.wait(60) == 0, script.output
    assert [job.status for job in stage.jobs.list()] == ["succeeded"]
