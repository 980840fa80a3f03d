import threading
from datetime import date

import pytest

from exportjobs import ConfigError, InvalidRequest, RowsDataset, testing


def test_it_runs_a_task_on_this_thread_and_gives_its_file_and_value():
    def report(ctx, *, month: date):
        with ctx.output("report.txt") as file:
            file.write(f"{ctx.owner} {month:%B} {ctx.checkpoint}".encode())
        return threading.get_ident()

    result = testing.run(report, {"month": "2026-03-01"}, owner="ann", checkpoint=4)
    assert (result.content, result.value, result.job.status) == (b"ann March 4", threading.get_ident(), "succeeded")
    with pytest.raises(InvalidRequest, match="month is required"):
        testing.run(report)


def test_it_raises_the_tasks_own_error():
    with pytest.raises(ZeroDivisionError):
        testing.run(lambda ctx: 1 / 0)


def test_it_runs_a_dataset():
    result = testing.run(RowsDataset("numbers", rows=lambda ctx: [{"n": 1}, {"n": 2}]), {"format": "jsonl"})
    assert (result.content, result.job.file.rows) == (b'{"n":1}\n{"n":2}\n', 2)


def test_a_task_that_a_call_would_not_run_is_refused():
    with pytest.raises(ConfigError, match="plain function"):
        testing.run(lambda ctx: (yield))
