"""`exportjobs export --incremental`, against a real service and with none."""

import os
from pathlib import Path

import pytest
import requests
from click.testing import CliRunner

from exportjobs import create_app
from exportjobs.cli import config, main
from exportjobs.client import Client, CorruptFile, RemoteJob
from exportjobs.client.files import held_beside
from tests.support.databases import Database
from tests.support.threaded import serving

CONFIG = """
[datasets.changes]
source = "sqlite:///source.db"
table = "t"
columns = ["id"]
changed_by = "at"
overlap = 60

[datasets.plain]
source = "sqlite:///source.db"
table = "t"
"""


@pytest.fixture
def db(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("jobs.toml").write_text(CONFIG)
    with Database("sqlite", None, tmp_path) as db:
        db.create("t", "id integer, at datetime", [(1, "2020-01-01"), (2, "2020-01-01")])
        yield db


@pytest.fixture
def url(db):
    with config.load(Path("jobs.toml"))[0] as jobs, serving(create_app(jobs, auth=lambda request: "ann")) as url:
        yield url


def run(*words, dataset="changes", state="state"):
    return CliRunner().invoke(main, ["export", dataset, "--incremental", state, "-o", "out.csv", *words])


def ids(*words):
    assert (result := run(*words)).exit_code == 0, result.output
    return Path("out.csv").read_text().split()[1:]


@pytest.mark.parametrize("has_service", [True, False])
def test_each_run_saves_what_has_changed(db, request, has_service):
    place = ["--url", request.getfixturevalue("url")] if has_service else ["--config", "jobs.toml"]
    assert [ids(*place), ids(*place)] == [["1", "2"], []]
    db.execute("update t set at = current_timestamp where id = 2")
    assert ids(*place) == ["2"]
    assert not [name for name in os.listdir() if name.startswith(".")]
    refused = run(*place, "--where", "id>0")
    assert (refused.exit_code, "another dataset, owner, context, params or filter" in refused.output) == (2, True)


def test_the_cursor_stays_unless_the_file_is_verified_and_saved(db, url, monkeypatch):
    def corrupt(*_, **__):
        raise CorruptFile("the SHA-256 differs")

    with monkeypatch.context() as patched:
        patched.setattr(RemoteJob, "save", corrupt)
        assert run("--url", url).exit_code == 1
    assert not Path("state").exists()
    assert ids("--url", url) == ["1", "2"]


def test_a_state_file_that_a_windows_editor_has_saved_is_read(db):
    assert ids("--config", "jobs.toml") == ["1", "2"]
    Path("state").write_text(Path("state").read_text(), encoding="utf-8-sig", newline="\r\n")
    assert ids("--config", "jobs.toml") == []


def test_misuse_is_refused_and_no_file_is_harmed(db, url):
    for words, options, message in [
        (["--rows", "5"], {}, "does not go with --incremental"),
        ([], {"state": "jobs.toml"}, "holds no cursor"),
        ([], {"state": "out.csv"}, "a file of its own"),
        ([], {"state": "missing/state"}, "there is no folder"),
        ([], {"dataset": "plain"}, "has no changed_by"),
    ]:
        result = run("--url", url, *words, **options)
        assert (result.exit_code, message in result.output) == (2, True), result.output
    assert Path("jobs.toml").read_text() == CONFIG
    with held_beside(Path("state").absolute(), "lock", 0o600):
        assert "another run" in run("--url", url).output
    assert not Path("state").exists()


def test_the_client_and_openapi_have_since(db, url):
    with Client(url) as client:
        first = client.export("changes").wait()
        later = client.export("changes", since=first.next_since).wait()
        assert (first.file.rows, later.file.rows) == (2, 0)
    schemas = requests.get(f"{url}/openapi.json", timeout=60).json()["components"]["schemas"]
    assert "since" in schemas["DatasetRequest"]["properties"]
    assert "next_since" in schemas["Job"]["properties"]
