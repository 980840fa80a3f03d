"""`exportjobs export` with no server."""

import gzip
import json
import os
import signal
import sqlite3
import subprocess
from contextlib import closing

import polars as pl
import pytest
from click.testing import CliRunner

from exportjobs.cli import main
from tests.support.databases import Database
from tests.support.processes import Process, free_port
from tests.support.service import EXPORTJOBS, environment

SOURCE = ("--source", "sqlite:///../shop.db")
ENDLESS = "with recursive s(n) as (select 1 union all select n + 1 from s) select n from s where n < 0"
CONFIG = """
store = "sqlite:///real/jobs.db"
[datasets.mine]
source = "sqlite:///shop.db"
query = "select id from items where name = :owner and id >= :least"
params = { least = "int" }
[datasets.capped]
source = "sqlite:///shop.db"
table = "items"
max_rows = 1
"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    """The current folder, which is empty. The folder above it has a database and a TOML file."""
    with closing(sqlite3.connect(tmp_path / "shop.db")) as database, database:
        database.execute("create table items (id integer primary key, name text)")
        database.execute("insert into items values (1, 'pen'), (2, '=ink'), (3, 'pen')")
    (tmp_path / "site.toml").write_text(CONFIG)
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    return tmp_path / "here"


def run(*words):
    return CliRunner().invoke(main, ["export", *words], catch_exceptions=False)


def test_a_table_is_dumped_with_the_usual_options_and_nothing_else_is_left(here, tmp_path):
    (tmp_path / "temp").mkdir()
    variables = environment(url="http://127.0.0.1:1", results=tmp_path / "no") | {"TMPDIR": str(tmp_path / "temp")}
    words = ["export", "items", *SOURCE, "--where", "id>1", "--columns", "name", "--progress", "-o", "o.csv.gz"]
    result = subprocess.run([*EXPORTJOBS, *words], env=variables, umask=0o027, capture_output=True, text=True)
    assert (result.returncode, result.stdout.partition(", ")[0]) == (0, f"Saved {here}/o.csv.gz (2 rows"), result.stderr
    assert "items succeeded: 100%" in result.stderr and "formulas_escaped" in result.stderr
    assert gzip.decompress((here / "o.csv.gz").read_bytes()).split() == [b"name", b"'=ink", b"pen"]
    assert (here / "o.csv.gz").stat().st_mode & 0o777 == 0o640
    left = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if not path.is_dir() or path.parent == here}
    assert (left, os.listdir(tmp_path / "temp")) == ({"shop.db", "site.toml", "here/o.csv.gz"}, [])


def test_a_query_on_postgresql_goes_to_a_folder(here, postgres):
    with Database("postgres", postgres, here) as database:
        result = run("--source", database.url, "--query", database.numbers(3), "--format", "parquet", "--json")
    assert json.loads(result.stdout)["path"] == str(here / "query.parquet")
    assert pl.read_parquet(here / "query.parquet")["n"].to_list() == [1, 2, 3]


def test_a_dataset_of_a_toml_file_takes_params_and_an_owner_and_leaves_its_store_alone(here, tmp_path):
    (here / "o.csv").touch(0o600)
    assert run("mine", "--config", "../site.toml", "--owner", "pen", "-p", "least=2", "-o", "o.csv").exit_code == 0
    assert ((here / "o.csv").read_text().split(), (here / "o.csv").stat().st_mode & 0o777) == (["id", "3"], 0o600)
    assert not (tmp_path / "real").exists()


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        (["itmes", *SOURCE], 2, "itmes"),
        ([*SOURCE], 2, "name the table"),
        ([*SOURCE, "--query", "selec 1"], 2, "syntax error"),
        (["items", *SOURCE, "--columns", "nme"], 2, "did you mean 'name'"),
        (["items", *SOURCE, "-p", "a=1"], 2, "--param"),
        (["items", *SOURCE, "--webhook-url", "http://127.0.0.1:1"], 2, "--webhook-url"),
        (["items", *SOURCE, "--url", "http://127.0.0.1:1"], 2, "--url and --source cannot"),
        (["--query", "select 1"], 2, "--query goes with --source"),
        (["items"], 2, "--url, --source or --config"),
        (["--config", "../site.toml"], 2, "choose from 'mine', 'capped'"),
        (["capped", "--config", "../site.toml"], 3, "limit of 1 rows"),
        ([*SOURCE, "--query", "select abs(-9223372036854775807 - id) from items where id = 1"], 3, "integer overflow"),
        ([*SOURCE, "--query", ENDLESS, "--timeout", "0.3"], 5, "did not finish in time"),
        (["items", "--source", "postgresql://127.0.0.1:{port}/shop"], 1, "refused"),
    ],
)
def test_a_failure_has_its_exit_code_and_leaves_the_old_file(here, words, code, message):
    (here / "o.csv").write_text("old")
    result = run(*(word.replace("{port}", str(free_port())) for word in words), "-o", "o.csv")
    assert (result.exit_code, message in result.stderr) == (code, True), result.stderr
    assert {path.name: path.read_text() for path in here.iterdir()} == {"o.csv": "old"}


@pytest.mark.parametrize(("signum", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_stops_the_query_and_leaves_nothing(here, signum, code):
    command = [*EXPORTJOBS, "export", *SOURCE, "--query", ENDLESS, "--progress", "-o", "o.csv"]
    with Process(command, "../log", env=environment()) as process:
        process.until(lambda: "query running" in process.output)
        assert process.stop(signum) == code
        assert "Traceback" not in process.output
    assert list(here.iterdir()) == []
