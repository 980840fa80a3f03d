"""A plain Python process."""

import gc
import signal
import textwrap
import weakref

import pytest

from exportjobs import Manager
from tests.support.processes import eventually

SLOW = 15
PRELUDE = """
import os, signal, sys, threading, time
from exportjobs import Manager
from tests.hosts import work
jobs = work.register(Manager())
def run(task, manager=jobs, **params):
    job = manager.submit(task, params)
    while manager.get(job.id).status == "queued":
        time.sleep(0.005)
    return job.id
def idle(message):
    print(message)
    while True:  # Python misses a signal that comes just as a sleep begins, until that sleep ends
        time.sleep(0.05)
"""


@pytest.fixture
def script(stage):
    def start(text, **settings):
        """Run the text, and wait until it prints "ready" if it is going to."""
        process = stage.script(PRELUDE + textwrap.dedent(text), **{"shutdown_deadline": 0.6} | settings)
        if '"ready"' in text:
            process.until(lambda: "ready" in process.output)
        return process

    return start


def states(stage):
    return {job.task: stage.state(job.id) for job in stage.jobs.list()}


DRAINED = {"until_closing": ("succeeded", 1), "sleep": ("queued", 0)}


def test_the_end_of_a_script_drains_its_jobs(stage, script):
    assert script('jobs.start(); run("until_closing"); run("sleep")').popen.wait(SLOW) == 0
    assert states(stage) == DRAINED


@pytest.mark.parametrize(("signum", "code"), [(signal.SIGTERM, 143), (signal.SIGINT, -signal.SIGINT)])
@pytest.mark.parametrize("opening", ["with jobs:", "if not jobs.start():"])
def test_a_signal_drains_jobs_and_the_exit_code_tells_of_it(stage, script, opening, signum, code):
    process = script(f'{opening} run("until_closing"); run("sleep"); idle("ready")')
    assert process.stop(signum, SLOW) == code
    assert states(stage) == DRAINED


def test_another_ctrl_c_brings_the_deadline_forward(stage, script):
    text = """
        jobs.start(); run("sleep")
        threading.Thread(target=lambda: jobs.closing.wait() and print("ready"), daemon=True).start()"""
    script(text, shutdown_deadline=600).stop(signal.SIGINT, SLOW)
    assert states(stage) == {"sleep": ("queued", 0)}


def test_the_programs_own_handler_still_runs_and_decides(stage, script):
    text = """
        told = []
        signal.signal(signal.SIGTERM, lambda *_: told.append(True))
        jobs.start(); run("until_closing"); run("sleep"); print("ready")
        while not jobs.closing.wait(0.05): pass
        sys.exit(7 * len(told))"""
    assert script(text).stop(timeout=SLOW) == 7
    assert states(stage) == DRAINED


def test_an_ignored_signal_stays_ignored(script):
    text = """
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        jobs.start()
        sys.exit(signal.getsignal(signal.SIGTERM) is not signal.SIG_IGN)"""
    assert script(text).popen.wait(SLOW) == 0


def test_term_still_ends_a_program_that_swallows_system_exit(stage, script):
    text = """
        import exportjobs.hosts.script
        exportjobs.hosts.script._UNWINDING = 0
        jobs.start(); run("sleep")
        while True:
            try:
                idle("ready")
            except BaseException:
                pass"""
    assert script(text, shutdown_deadline=0).stop(timeout=SLOW) == 143
    assert states(stage) == {"sleep": ("queued", 0)}


def test_an_app_that_serves_nothing_starts_no_thread_and_dies_of_term_as_before(script):
    text = 'import tests.hosts.site; assert threading.active_count() == 1; idle("ready")'
    assert script(text).stop(timeout=SLOW) == -signal.SIGTERM


def test_several_managers_drain_side_by_side(stage, script):
    text = """
        managers = [Manager(workers=1, shutdown_deadline=600) for _ in range(3)]
        together = threading.Barrier(3)
        def meet(manager):
            return lambda ctx: manager.closing.wait() and together.wait()
        for number, each in enumerate(managers):
            each.task(meet(each), name=str(number))
            each.start(); run(str(number), each)"""
    assert script(text).popen.wait(SLOW) == 0
    assert states(stage) == dict.fromkeys("012", ("succeeded", 1))


def test_a_job_that_drains_at_exit_can_still_use_an_executor(stage, script):
    text = """
        @jobs.task
        def pooled(ctx):
            from concurrent.futures import ThreadPoolExecutor
            with ThreadPoolExecutor() as pool:
                jobs.closing.wait()
                return pool.submit(int).result()
        jobs.start(); run("pooled")"""
    assert script(text, shutdown_deadline=600).popen.wait(SLOW) == 0
    assert states(stage) == {"pooled": ("succeeded", 1)}


def test_a_program_that_lives_on_in_another_thread_keeps_its_manager(stage, script):
    text = """
        def later():
            threading.main_thread().join()
            jobs.start(); jobs.wait(run("echo")); run("until_closing")
        jobs.start()
        threading.Thread(target=later).start()"""
    assert script(text, shutdown_deadline=600).popen.wait(SLOW) == 0
    assert states(stage) == {"echo": ("succeeded", 1), "until_closing": ("succeeded", 1)}


def test_a_forked_child_can_submit_run_and_exit_without_touching_its_parents_jobs(either_stage):
    text = """
        jobs.start(); parents = run("until_file", path="gate")
        if not os.fork():
            assert not jobs.started and threading.active_count() == 1
            with jobs:
                assert jobs.wait(run("echo", text="child")).value == "child"
            sys.exit()
        assert os.wait()[1] == 0
        open("gate", "w").close()
        assert jobs.wait(parents).value == os.getpid()"""
    assert either_stage.script(PRELUDE + textwrap.dedent(text), workers=1).popen.wait(60) == 0
    assert states(either_stage) == {"until_file": ("succeeded", 1), "echo": ("succeeded", 1)}


@pytest.mark.parametrize("signum", [signal.SIGTERM, signal.SIGINT])
def test_the_worker_command_drains_and_exits_0(stage, signum):
    jobs = stage.submit("until_closing"), stage.submit("sleep")
    process = stage.worker(shutdown_deadline=0.6)
    assert {stage.runner(job) for job in jobs} == {process.pid}
    assert process.stop(signum, SLOW) == 0
    assert states(stage) == DRAINED
    assert "Traceback" not in process.output


def test_a_task_registered_after_the_start_gets_its_stored_jobs(stage):
    job = stage.submit("echo")
    with Manager(**stage.settings) as late:
        late.task(lambda ctx: None, name="other")
        late.wait(late.submit("other").id)
        late.task(lambda ctx: None, name="echo")
        stage.reaches(job, "succeeded")


def test_a_manager_that_has_shut_down_is_not_kept_alive(stage):
    with Manager(**stage.settings) as jobs:
        reference = weakref.ref(jobs)
    del jobs
    eventually(lambda: gc.collect() is not None and reference() is None, every=0.1)
