"""Forking a process whose manager is at work, as a task that uses multiprocessing does."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from exportjobs import Manager
from exportjobs.store import credentials
from tests.support.service import environment

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")

TWO_FORKS = """
import concurrent.futures.thread  # first, or its own fork hook would put the forks in turn
import os, threading, time
from exportjobs import Manager
from exportjobs.store.db import database
database.LOCK_TIMEOUT = 600
store = Manager().store
for turn in range(2, 7):
    threading.Thread(target=store.database.use, args=[lambda _, turn=turn: time.sleep(turn / 20)]).start()
for _ in range(2):
    threading.Thread(target=lambda: os.fork() or os._exit(0)).start()
for thread in threading.enumerate()[1:]:
    thread.join()
"""


def in_child(work):
    """Whether a forked child gets through `work`."""
    if not (pid := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(20)
        try:
            work()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(pid, 0)[1] == 0


def test_threads_that_fork_at_once_do_not_wait_for_each_other(tmp_path):
    subprocess.run([sys.executable, "-c", TWO_FORKS], cwd=tmp_path, env=environment(), check=True, timeout=60)


def test_a_child_forked_while_a_thread_reads_the_store_can_name_its_files(tmp_path, monkeypatch):
    jobs = Manager(store=f"sqlite:///{tmp_path}/jobs.db", results=tmp_path / "results")
    reading, forked, parent, secret = threading.Event(), threading.Event(), os.getpid(), credentials.secret

    claim = SimpleNamespace(id="job_1", token=1)

    def slow_secret(store, name):
        if os.getpid() == parent:
            reading.set()
            forked.wait()
        return secret(store, name)

    monkeypatch.setattr(credentials, "secret", slow_secret)
    with ThreadPoolExecutor(1) as threads:
        threads.submit(jobs.files.key, claim)
        reading.wait()
        try:
            assert in_child(lambda: jobs.files.key(claim))
        finally:
            forked.set()
