"""`on_finish` hooks."""

import contextlib
import sys
import threading

import flask
import pytest

from exportjobs import ConfigError, Manager, testing
from exportjobs.contrib.flask import blueprint
from exportjobs.follow_ups import runner
from exportjobs.follow_ups.backlog import PER_ROUTE
from exportjobs.store import follow_ups
from exportjobs.tasks.follow_up import HookHandler
from exportjobs.upkeep.janitor import Janitor
from tests.support import tasks
from tests.support.clock import move_clock
from tests.support.processes import Process, eventually
from tests.support.service import environment

KILLED_BEFORE_THE_CALL = """
import os, signal, time
from exportjobs import Manager, follow_ups
from tests.support import tasks
follow_ups.Runner._poll = lambda self: self._has_new and os.kill(os.getpid(), signal.SIGKILL)
jobs = tasks.register(Manager())
@jobs.on_finish
def mail(job):
    print("called")
jobs.start()
jobs.submit("echo")
time.sleep(600)
"""


def test_a_hook_is_called_once_for_each_way_that_a_job_ends_inside_what_tasks_get(manager):
    jobs, calls, tenant = manager(), [], threading.local()
    app = flask.Flask("host")
    app.register_blueprint(blueprint(jobs, owner=lambda: None))

    @jobs.around
    @contextlib.contextmanager
    def in_tenant(ctx):
        tenant.id = ctx.context["tenant"]
        yield

    @jobs.on_finish
    def mail(job):
        calls.append((job.status, job.owner, flask.current_app.name, tenant.id))

    jobs.cancel(jobs.submit("echo", owner="acme", context={"tenant": 7}).id)
    with jobs:
        for task in ("write", "fail"):
            jobs.submit(task, owner="acme", context={"tenant": 7})
        eventually(lambda: len(calls) >= 3 and not follow_ups.pending(jobs.store))
    assert sorted(calls) == [(status, "acme", "host", 7) for status in ("canceled", "failed", "succeeded")]


def test_a_slow_or_failing_hook_holds_up_no_job_and_no_other_hook(manager, caplog):
    jobs, release, quick, tries = manager(workers=1), threading.Event(), set(), []

    @jobs.on_finish
    def slow(job):
        release.wait()

    @jobs.on_finish
    def failing(job):
        tries.append(job.id)
        if tries.count(job.id) == 1:
            sys.exit("the mail server is away")

    jobs.on_finish(lambda job: quick.add(job.id))
    with jobs:
        try:
            made = {jobs.wait(jobs.submit("echo").id, 30).id for _ in range(20)}
            eventually(lambda: quick == made and len(tries) == 40)
        finally:
            release.set()
        eventually(lambda: not follow_ups.pending(jobs.store))
    assert "the hook failing of" in caplog.text and "the mail server is away" in caplog.text


def test_calls_that_hang_are_made_again_and_hold_up_no_later_call(manager, monkeypatch, caplog):
    monkeypatch.setattr(HookHandler, "timeout", 0.1)
    jobs, release, places, mailed = manager(), threading.Event(), threading.Semaphore(PER_ROUTE), set()
    jobs.on_finish(lambda job: release.wait() if places.acquire(blocking=False) else mailed.add(job.id))
    made = {jobs.cancel(jobs.submit("echo").id).id for _ in range(PER_ROUTE + 1)}
    with jobs:
        try:
            eventually(lambda: mailed == made and "hung for 0.1 seconds" in caplog.text)
        finally:
            release.set()


def test_a_hook_that_always_hangs_takes_only_so_many_threads(manager, monkeypatch):
    monkeypatch.setattr(HookHandler, "timeout", 0)
    monkeypatch.setattr(runner, "_SPARE_THREADS", 3)
    jobs, release = manager(), threading.Event()
    jobs.on_finish(lambda job: release.wait())
    for _ in range(20):
        jobs.cancel(jobs.submit("echo").id)
    jobs._lease.renew()
    try:
        for _ in range(5):
            jobs._follow_ups._step()
        assert jobs.store.run("SELECT sum(attempts) FROM exportjobs_follow_ups") == [(PER_ROUTE + 3,)]
    finally:
        release.set()
        eventually(lambda: all(attempt.ended for attempt in jobs._follow_ups._hanging))


def test_a_hook_is_called_after_a_sigkill_between_the_jobs_end_and_the_call(manager, store_url, tmp_path):
    env = environment(store=store_url, results=tmp_path / "results")
    with Process([sys.executable, "-c", KILLED_BEFORE_THE_CALL], tmp_path / "log", env=env) as killed:
        assert (killed.popen.wait(60), killed.output) == (-9, "")
    jobs, called = manager(), []

    @jobs.on_finish
    def mail(job):
        called.append(job.status)

    with jobs:
        assert eventually(lambda: called) == ["succeeded"]


def test_a_job_that_a_command_cancels_owes_the_services_hooks(manager):
    service, called = manager(workers=0), []
    service.on_finish(called.append)
    with service, manager(workers=0) as command:
        job = command.cancel(command.submit("echo").id)
        assert eventually(lambda: called) == [job]


def test_a_job_is_kept_while_it_owes_a_call_and_goes_once_the_hook_has_left_the_code(manager):
    before, after = manager(retention=1), manager()
    before.on_finish(print)
    before.cancel(before.submit("echo").id)
    janitor = Janitor(after.store, after.files)
    for seconds, left in ((10, 1), (86400, 0)):
        move_clock(seconds, after)
        janitor.fail_unknown()
        janitor.prune()
        assert len(after.list()) == left


def test_two_hooks_with_one_name_and_a_coroutine_are_refused():
    jobs = Manager()
    jobs.on_finish(lambda job: 1)
    with pytest.raises(ConfigError, match="already registered"):
        jobs.on_finish(lambda job: 2)
    with pytest.raises(ConfigError, match="plain function"):
        jobs.on_finish(lambda job: (yield))


def test_an_isolated_manager_runs_jobs_and_hooks_on_this_thread_and_leaves_the_real_store_alone(tmp_path):
    jobs = tasks.register(Manager(store=f"sqlite:///{tmp_path}/real.db", results=tmp_path / "real"))
    jobs.task(lambda ctx: threading.get_ident(), name="thread")
    jobs.on_finish(lambda job: job.task == "write" and jobs.submit("thread"))
    with testing.isolated(jobs) as sandbox:
        jobs.start()
        first, _ = jobs.submit("write"), jobs.submit("fail")
        ran = sandbox.drain()
        assert [(job.status, job.value) for job in ran] == [
            ("succeeded", None),
            ("failed", None),
            ("succeeded", threading.get_ident()),
        ]
        with jobs.open(first.id) as file:
            assert file.read() == b"hello"
        assert sandbox.drain() == []
    assert (list(tmp_path.iterdir()), jobs.store.database.path) == ([], tmp_path / "real.db")
