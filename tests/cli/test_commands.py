"""The commands that look after a store, and the config file."""

import contextlib
import json
import sqlite3

import pytest
from click.testing import CliRunner

from exportjobs.cli import main

CONFIG = """
workers = 3
store = "sqlite:///data/jobs.db"

[datasets.items]
source = "sqlite:///${SHOP}"
query = "select * from items where id >= :least"
params = { least = { type = "int", default = 2 } }
order_by = "id"
"""


def run(*words):
    return CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP", "shop.db")
    with contextlib.closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        database.execute("CREATE TABLE items (id INTEGER, name TEXT)")
    return tmp_path / "site.toml"


def test_jobs_are_listed_shown_canceled_and_retried(manager, store_url):
    jobs = manager()
    job = jobs.submit("echo", {"text": "again"}, owner="a\x1b[2Jb")
    heading, row = run("jobs", "list", "--store", store_url).stdout.splitlines()
    assert (heading.split()[:4], row.split()[:4]) == (
        ["ID", "TASK", "OWNER", "STATUS"],
        [job.id, "echo", "a?[2Jb", "queued"],
    )
    assert (
        json.loads(run("jobs", "cancel", job.id.upper(), "--store", store_url, "--json").stdout)["status"] == "canceled"
    )
    assert ["status", "canceled"] in map(
        str.split, run("jobs", "show", job.id, "--store", store_url).stdout.splitlines()
    )
    again = json.loads(run("jobs", "retry", job.id, "--store", store_url, "--json").stdout)
    listed = json.loads(run("jobs", "list", "--status", "queued", "--store", store_url, "--json").stdout)
    assert listed == [again | {"waiting_for": "no process that can run it is up"}]
    with jobs:
        assert jobs.wait(again["id"]).value == "again"
    missing = run("jobs", "show", "job_1", "--store", store_url)
    assert (missing.exit_code, missing.stderr) == (1, "Error: no such job\n")


def test_a_key_that_makes_a_store_says_so(store_url):
    first, second = (run("keys", "create", "ann", "--store", store_url).stderr for _ in range(2))
    assert (first.startswith("Made a new job store in "), second) == (True, "")


def test_a_key_is_printed_once_and_can_be_revoked_by_its_id(store_url):
    key = run("keys", "create", "ann", "--admin", "--store", store_url).stdout.removesuffix("\n")
    listed = run("keys", "list", "--store", store_url).stdout
    key_id, owner, admin = listed.splitlines()[1].split()[:3]
    assert (key.startswith(key_id), key in listed, owner, admin) == (True, False, "ann", "yes")
    assert run("keys", "revoke", "ej_00000000", "--store", store_url).exit_code == 1
    assert run("keys", "revoke", key_id, "--store", store_url).exit_code == 0
    assert "revoked_at" in json.loads(run("keys", "list", "--store", store_url, "--json").stdout)[0]


@pytest.mark.parametrize("words", [("jobs", "list"), ("jobs", "cancel", "job_1"), ("keys", "list")])
def test_a_command_that_reads_makes_no_store(manager, store_url, words):
    result = run(*words, "--store", store_url)
    assert (result.exit_code, "there is no job store" in result.stderr, manager().store.exists()) == (2, True, False)


@pytest.mark.parametrize("saved", [CONFIG, "\ufeff" + CONFIG.replace("\n", "\r\n")], ids=["clean", "windows"])
def test_check_prints_each_datasets_columns_and_makes_nothing(config, saved):
    config.write_bytes(saved.encode())
    result = run("check", "--config", config)
    assert (result.exit_code, result.stdout.split("dataset items: ok")[1].split()) == (
        0,
        ["id", "integer", "name", "text"],
    )
    assert not (config.parent / "data").exists()


@pytest.mark.parametrize(
    ("old", "new", "code", "message"),
    [
        ("from items", "from itmes", 1, "no such table: itmes"),
        ('order_by = "id"', 'order_by = "idd"', 1, "did you mean 'id'"),
        ("workers", "wokers", 2, "no setting 'wokers'; did you mean 'workers'"),
        ("order_by", "orderby", 2, "[datasets.items] no option 'orderby'; did you mean 'order_by'"),
        ("${SHOP}", "${SHOPP}", 2, "SHOPP is not set"),
        ('"int"', '"integer"', 2, "use str, int"),
        ("= 3", "= three", 2, "line 2"),
    ],
)
def test_check_names_what_is_wrong(config, old, new, code, message):
    config.write_text(CONFIG.replace(old, new))
    result = run("check", "--config", config)
    assert (result.exit_code, message in result.output) == (code, True), result.output


def test_app_must_name_a_manager_or_an_app():
    assert "did you mean 'jobs'" in run("check", "--app", "tests.support.app:job").stderr
    assert "no module 'absent'" in run("check", "--app", "absent:jobs").stderr


def test_a_command_does_not_start_a_manager_that_its_module_starts(tmp_path, monkeypatch):
    (tmp_path / "starts_at_import.py").write_text(
        f"from exportjobs import Manager\njobs = Manager(store='sqlite:///{tmp_path}/jobs.db')\njobs.start()\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert "there is no job store" in run("jobs", "list", "--app", "starts_at_import:jobs").stderr
    assert not (tmp_path / "jobs.db").exists()
