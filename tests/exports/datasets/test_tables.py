"""A bundle of all of a database's tables, in Python, in the TOML file and from the command."""

import io
import zipfile

import pytest
from click.testing import CliRunner

from exportjobs import ConfigError, JobError, TablesBundle, testing
from exportjobs.cli import config
from exportjobs.cli.export import export
from tests.support.databases import Database


@pytest.fixture(params=["sqlite", "postgres", "mariadb"])
def db(request, tmp_path):
    server = None if request.param == "sqlite" else request.getfixturevalue(request.param)
    with Database(request.param, server, tmp_path) as db:
        for table in ("orders", "secrets", "exportjobs_jobs"):
            db.create(table, "id integer", [[1], [2]])
        yield db


def files(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name).split() for name in archive.namelist() if name != "manifest.json"}


def test_each_job_has_the_tables_of_its_day(db):
    bundle = TablesBundle("shop", source=db.url, exclude=["secrets"], allow=["ann"])
    assert files(testing.run(bundle, owner="ann").content) == {"orders.csv": [b"id", b"1", b"2"]}
    db.create("later", "n integer")
    assert files(testing.run(bundle, {"rows": 1}, owner="ann").content) == {
        "later.csv": [b"n"],
        "orders.csv": [b"id", b"1"],
    }


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
def test_a_misspelled_exclusion_fails_and_lets_nothing_out(db):
    bundle = TablesBundle("shop", source=db.url, exclude=["secret"], allow=["ann"])
    with pytest.raises(ConfigError, match="did you mean 'secrets'"):
        bundle.check()
    with pytest.raises(JobError):
        testing.run(bundle, owner="ann")


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
def test_the_toml_file_offers_it_only_to_admins_by_default(db, tmp_path):
    path = tmp_path / "jobs.toml"
    path.write_text('[datasets.shop]\nsource = "sqlite:///source.db"\nall_tables = true\nexclude = ["secrets"]')
    bundle = config.load(path)[0].tasks["shop"]
    assert [bundle.allows(None), bundle.allows("ann"), bundle.allows("ops", admin=True)] == [False, False, True]
    result = CliRunner().invoke(export, ["--config", str(path), "-o", str(tmp_path / "shop.zip")])
    assert result.exit_code == 0, result.output
    assert [*files((tmp_path / "shop.zip").read_bytes())] == ["orders.csv"]


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
def test_the_command_exports_all_tables(db, tmp_path):
    def run(name):
        return CliRunner().invoke(export, ["--source", db.url, "--all-tables", "-o", str(tmp_path / name)])

    assert run("shop.zip").exit_code == 0
    assert [*files((tmp_path / "shop.zip").read_bytes())] == ["orders.csv", "secrets.csv"]
    assert "does not fit the name shop.csv" in run("shop.csv").output
