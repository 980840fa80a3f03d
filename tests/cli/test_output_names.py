"""A name that cannot hold the export is refused, and where that can be known, before any job is made."""

import contextlib
from pathlib import Path

import pytest
from click.testing import CliRunner

from exportjobs import Manager, RowsDataset, create_app, testing
from exportjobs.cli import config, main
from tests.support.databases import Database
from tests.support.threaded import serving

CONFIG = """
datasets.a = {source = "sqlite:///source.db", query = "select 1 as n"}
datasets.packed = {source = "sqlite:///source.db", query = "select 1 as n", defaults = {compression = "gzip"}}
datasets.all = {datasets = ["a"]}
datasets.book = {datasets = ["a"], defaults = {format = "xlsx"}}
"""


@pytest.mark.parametrize("has_service", [True, False])
def test_a_name_that_does_not_fit_starts_no_job(tmp_path, monkeypatch, has_service):
    monkeypatch.chdir(tmp_path)
    Path("jobs.toml").write_text(CONFIG)
    Path("taken").write_text("mine")
    submits, submit = [], Manager.submit
    monkeypatch.setattr(Manager, "submit", lambda *given, **named: submits.append(given) or submit(*given, **named))
    with Database("sqlite", None, tmp_path), contextlib.ExitStack() as stack:
        place = ["--config", "jobs.toml"]
        if has_service:
            jobs = stack.enter_context(config.load(Path("jobs.toml"))[0])
            place = ["--url", stack.enter_context(serving(create_app(jobs, auth=lambda request: "ann")))]

        def run(words):
            return CliRunner().invoke(main, ["export", *place, *words.split()])

        for words in ["all -o all.csv", "a -o a.zip", "book -o book.zip", "a -o taken --part-mb 1"]:
            result = run(words)
            assert (result.exit_code, words.split()[2] in result.output, submits) == (2, True, []), result.output
        for words in ["all -o all.zip", "book -o book.zip --format csv", "a -o a.csv"]:
            assert run(words).exit_code == 0

        assert (run("packed -o orders.txt").exit_code, Path("orders.txt").read_text()) == (0, "n\n1\n")

        assert [run(words).exit_code for words in ["a -o set --part-mb 1", "a -o set"]] == [0, 2]
        assert sorted(path.name for path in Path("set").iterdir()) == ["_SUCCESS", "_manifest.json", "a-00001.csv"]


def test_a_filename_takes_the_time_and_the_id_of_its_job():
    job = testing.run(RowsDataset("a", lambda ctx: [{"n": 1}], filename="a-{date:%Y%m%dT%H%M%S}-{job_id}")).job
    assert job.file.name == f"a-{job.created_at:%Y%m%dT%H%M%S}-{job.id}.csv"
