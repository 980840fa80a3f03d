import contextlib
import csv
import hashlib
import io
import threading
import zipfile

import pytest

from exportjobs import JobError, testing
from tests.support.processes import eventually


def test_the_file_takes_a_text_wrapper_that_closes_it_and_is_hashed():
    def task(ctx):
        with ctx.output("a.csv") as file, io.TextIOWrapper(file, "utf-8", newline="") as text:
            csv.writer(text).writerows(ctx.track([["é", 1], ["x", 2]]))

    result = testing.run(task)
    file = result.job.file
    assert result.content == "é,1\r\nx,2\r\n".encode()
    assert (file.bytes, file.rows, file.sha256) == (11, 2, hashlib.sha256(result.content).hexdigest())


def test_a_text_wrapper_that_is_never_closed_loses_no_line():
    def task(ctx):
        with ctx.output("a.csv") as file:
            writer = csv.writer(io.TextIOWrapper(file, "utf-8", newline=""))
            writer.writerows([number] for number in range(3000))

    assert testing.run(task).content.split() == [b"%d" % number for number in range(3000)]


def test_the_file_takes_a_zip_archive():
    def task(ctx):
        with ctx.output("a.zip") as file, zipfile.ZipFile(file, "w") as archive:
            archive.writestr("inner", "text")

    assert zipfile.ZipFile(io.BytesIO(testing.run(task).content)).read("inner") == b"text"


def test_a_job_has_one_file_but_may_start_it_again():
    def task(ctx):
        with contextlib.suppress(KeyError), ctx.output("first") as file:
            file.write(b"discarded")
            ctx.warn("odd", "about the first")
            raise KeyError
        with ctx.output("second") as file:
            file.write(b"kept")
            ctx.warn("odd", "about the second", 2)
            ctx.warn("odd", "about the second")
        with pytest.raises(RuntimeError, match="one file"), ctx.output("third"):
            pass

    result = testing.run(task)
    assert (result.content, result.job.file.name) == (b"kept", "second")
    assert [(warning.count, warning.detail) for warning in result.job.warnings] == [(3, "about the second")]


@pytest.mark.parametrize(
    ("name", "kept"), [("../../x", "_.._x"), ("a\r\nb.csv", "a__b.csv"), ("", "result"), ("你好.csv", "你好.csv")]
)
def test_a_file_name_stays_a_name(name, kept):
    def task(ctx):
        with ctx.output(name):
            pass

    assert testing.run(task).job.file.name == kept


def test_now_is_the_time_of_the_jobs_creation_in_every_attempt(jobs):
    seen = []

    @jobs.task(retry_on=(KeyError,))
    def task(ctx):
        seen.append(ctx.now)
        if ctx.attempt == 1:
            raise KeyError

    job = jobs.wait(jobs.submit(task).id)
    assert (job.status, seen) == ("succeeded", [job.created_at] * 2)


def test_a_checkpoint_has_a_size_limit():
    with pytest.raises(JobError, match="at most 64 KiB"):
        testing.run(lambda ctx: ctx.save_checkpoint("x" * 70_000))


def test_progress_shows_while_running_and_never_falls_or_reaches_100(jobs):
    @jobs.task
    def task(ctx):
        for percent in (30, 250, 10, float("nan")):
            ctx.progress(percent, rows=5)
        ctx.sleep(600)

    job = jobs.submit(task)
    assert eventually(lambda: (now := jobs.get(job.id)).progress_percent == 99 and now.rows_done) == 5


def test_cancel_callbacks_run_unless_taken_back_and_at_once_if_late(jobs):
    calls, ready, called = [], threading.Event(), threading.Event()

    @jobs.task
    def task(ctx):
        ctx.on_cancel(lambda: calls.append("taken back"))()
        ctx.on_cancel(lambda: 1 / 0)
        ctx.on_cancel(called.set)
        ready.set()
        called.wait()
        ctx.on_cancel(lambda: calls.append("late"))

    job = jobs.submit(task)
    ready.wait()
    jobs.cancel(job.id)
    assert (jobs.wait(job.id).status, calls) == ("canceled", ["late"])
