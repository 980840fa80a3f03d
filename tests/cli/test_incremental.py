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
filename = "a-{date}"

[datasets.keyed]
source = "sqlite:///source.db"
table = "t"
changed_by = "at"
resume_by = ["id", "name"]

[datasets.plain]
source = "sqlite:///source.db"
table = "t"
"""


@pytest.fixture
def db(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("jobs.toml").write_text(CONFIG)
    with Database("sqlite", None, tmp_path) as db:
        db.create("t", "id integer, at datetime", [(1, "2020-01-01"), (2, "2021-01-01")])
        yield db


@pytest.fixture
def url(db):
    with config.load(Path("jobs.toml"))[0] as jobs, serving(create_app(jobs, auth=lambda request: "ann")) as url:
        yield url


def run(*words, dataset="changes", state="state"):
    return CliRunner().invoke(main, ["export", dataset, "--incremental", state, "-o", "out.csv", *words])


def ids(*words):
    assert (result := run(*words)).exit_code == 0, result.output
    return Path("out.csv").replace("loaded.csv").read_text().split()[1:]


@pytest.mark.parametrize("has_service", [True, False])
def test_each_run_saves_what_has_changed(db, request, has_service):
    place = ["--url", request.getfixturevalue("url")] if has_service else ["--config", "jobs.toml"]
    assert [ids(*place), ids(*place)] == [["1", "2"], ["2"]]
    db.execute("update t set at = current_timestamp where id = 1")
    assert [ids(*place), ids(*place)] == [["1", "2"], ["1"]]
    assert not [name for name in os.listdir() if name.startswith(".")]
    refused = run(*place, "--where", "id>0")
    assert (refused.exit_code, "another dataset, owner, context, params or filter" in refused.output) == (2, True)


@pytest.mark.parametrize("has_service", [True, False])
def test_no_increment_is_replaced(db, request, has_service):
    place = ["--url", request.getfixturevalue("url")] if has_service else ["--config", "jobs.toml"]
    assert run(*place).exit_code == 0
    before = Path("out.csv").read_text(), Path("state").read_text()
    refused = run(*place)
    assert (refused.exit_code, "may hold an earlier increment" in refused.output) == (2, True)
    assert (Path("out.csv").read_text(), Path("state").read_text()) == before
    for folder, more in [("files", []), ("parts", ["--part-mb", "1"])]:
        Path(folder).mkdir()
        assert [run(*place, "-o", folder, *more, state=f"{folder}.cur").exit_code for _ in range(3)] == [0, 0, 0]
        saved = sorted(Path(folder).rglob("*.csv"))
        assert [path.read_text().split() for path in saved] == [["id", "1", "2"], ["id", "2"], ["id", "2"]]


def test_an_increment_sorts_after_those_that_a_loader_has_not_removed_yet(db):
    Path("files").mkdir()
    for has_loader_run in (False, False, True):
        before = sorted(Path("files").iterdir())
        if has_loader_run:
            before.pop(0).unlink()
        assert run("--config", "jobs.toml", "-o", "files").exit_code == 0
        assert sorted(Path("files").iterdir())[:-1] == before


@pytest.mark.parametrize("has_service", [True, False])
def test_the_keys_are_saved_beside_the_file_or_the_folder_of_parts(db, request, has_service):
    db.execute("alter table t add name text default 'a'")
    place = ["--url", request.getfixturevalue("url")] if has_service else ["--config", "jobs.toml"]
    assert "2 rows, 2 keys" in run(*place, "--with-keys", dataset="keyed").output
    db.execute("delete from t where id = 1")
    result = run(*place, "--with-keys", "--part-mb", "1", "-o", "parts", "--json", dataset="keyed")
    assert (result.exit_code, "/v1/" in result.output) == (0, False), result.output
    assert Path("out.keys.csv").read_text().split() == ["id,name", "1,a", "2,a"]
    assert Path("parts.keys.csv").read_text().split() == ["id,name", "2,a"]
    assert '"../parts.keys.csv"' in Path("parts/_manifest.json").read_text()


def test_a_column_of_epoch_milliseconds_gets_a_message_with_the_cure(db):
    db.execute("update t set at = 1700000000000")
    result = run("--config", "jobs.toml")
    assert (result.exit_code, "unixepoch" in result.output, "Traceback" in result.output) == (3, True, False)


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
    assert ids("--config", "jobs.toml") == ["2"]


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
    Path("out.csv").unlink()
    with held_beside(Path("state").absolute(), "lock", 0o600):
        assert "another run" in run("--url", url).output
    assert not Path("state").exists()


def test_the_client_and_openapi_have_since(db, url):
    with Client(url) as client:
        first = client.export("changes").wait()
        later = client.export("changes", since=first.next_since).wait()
        assert (first.file.rows, later.file.rows) == (2, 1)
    schemas = requests.get(f"{url}/openapi.json", timeout=60).json()["components"]["schemas"]
    assert "since" in schemas["DatasetRequest"]["properties"]
    assert "next_since" in schemas["Job"]["properties"]
