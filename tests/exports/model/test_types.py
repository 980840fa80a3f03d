"""A dataset gives one schema, whatever its rows hold on the day."""

from decimal import Decimal

import duckdb
import pytest

from exportjobs import Bundle, Column, ConfigError, JobError, RowsDataset, SqlDataset, testing
from exportjobs.cli import config
from tests.support.databases import Database, exported
from tests.support.readers import parquet_table


@pytest.fixture
def database(request, tmp_path):
    server = None if request.param == "sqlite" else request.getfixturevalue(request.param)
    with Database(request.param, server, tmp_path) as db:
        yield db


def parquet(dataset, **request):
    """Return the first column's type, the codes of the warnings, and the file."""
    result = testing.run(dataset, {"format": "parquet", **request})
    return str(parquet_table(result.content).schema.types[0]), [w.code for w in result.job.warnings], result.content


@pytest.mark.parametrize(
    ("database", "declared", "query", "second", "expected"),
    [
        ("postgres", "numeric", "select x from t", "19.99", "decimal128(38, 18)"),
        ("postgres", "numeric(8, 2)", "select sum(x) from t having count(*) > 0", "19.99", "decimal128(38, 18)"),
        ("sqlite", "numeric", "select x from t", "19.99", "decimal128(38, 18)"),
        ("mariadb", "tinyint(1)", "select x from t", "3", "int64"),
    ],
    indirect=["database"],
)
def test_every_night_has_the_same_type(database, declared, query, second, expected, tmp_path):
    for night, rows in enumerate([[], [["1"]], [[second]]]):
        database.create("t", f"x {declared}", rows)
        type, warnings, content = parquet(SqlDataset("d", source=database.url, query=query))
        assert (type, warnings) == (expected, [])
        (tmp_path / f"{night}.parquet").write_bytes(content)
    assert sorted(duckdb.sql(f"select * from '{tmp_path}/*.parquet'").fetchall()) == [(1,), (Decimal(second),)]


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_a_number_that_sqlite_computes_is_a_double_in_parquet_unless_it_is_declared(database):
    options = {"source": database.url, "query": "select sum(x) as total from t"}
    for value in (19.99, 10):
        database.create("t", "x decimal(8, 2)", [[value]])
        assert parquet(SqlDataset("d", **options))[:2] == ("double", [])
        assert exported(SqlDataset("d", **options))[1] == [str(value)]
    assert parquet(SqlDataset("d", **options, types={"total": "integer"}))[0] == "int64"


@pytest.mark.parametrize(
    ("value", "expected", "warnings"),
    [
        ("10", "decimal128(38, 18)", []),
        ("19.99", "decimal128(38, 18)", []),
        ("0." + "3" * 20, "decimal128(38, 20)", ["columns_widened"]),
        ("9" * 25, "decimal128(38, 13)", ["columns_widened"]),
        ("NaN", "string", ["columns_widened"]),
    ],
)
def test_only_a_value_that_does_not_fit_changes_a_decimal_and_the_job_warns(value, expected, warnings):
    *found, content = parquet(RowsDataset("d", lambda ctx: [{"x": Decimal(value)}]))
    assert found == [expected, warnings]
    assert parquet_table(content)["x"].to_pylist() == [value if expected == "string" else Decimal(value)]


@pytest.mark.parametrize("database", ["sqlite", "postgres", "mariadb"], indirect=True)
def test_types_declares_some_columns_and_keeps_the_others(database, tmp_path):
    flag = database.pick(mariadb="tinyint(1)", other="integer")
    database.create("t", f"total decimal(9, 3), gift {flag}, id integer", [("1.5", 1, 7)])
    (tmp_path / "jobs.toml").write_text(
        f'[datasets.t]\nsource = "{database.url}"\ntable = "t"\ntypes = {{ total = "decimal(18,2)", gift = "boolean" }}'
    )
    dataset = config.load(tmp_path / "jobs.toml")[0].tasks["t"]
    assert exported(dataset) == [["total", "gift", "id"], ["1.50", "true", "7"]]
    assert exported(dataset, columns=["id"]) == [["id"], ["7"]]
    assert parquet(dataset, where={"id": {"eq": 0}})[0] == "decimal128(18, 2)"
    assert [column.type for column in dataset.describe().columns] == ["decimal", "boolean", "integer"]
    with pytest.raises(ConfigError, match="types: no column 'totl'; did you mean 'total'"):
        SqlDataset("t", source=database.url, table="t", types={"totl": "float"}).check()


def test_types_holds_for_python_rows():
    assert parquet(RowsDataset("d", lambda ctx: [{"x": None}], types={"x": "float"}))[0] == "double"
    with pytest.raises(JobError, match="no row has the dataset's column 'y'"):
        testing.run(RowsDataset("d", lambda ctx: [{"x": 1}], types={"y": "float"}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"types": ["x"]}, "types must map"),
        ({"types": {"x": int}}, "types must map"),
        ({"types": {"x": "flaot"}}, "did you mean 'float'"),
        ({"types": {"y": "float"}, "columns": ["x"]}, "types: no column 'y'"),
        ({"types": {"x": "float"}, "columns": [Column("x", type="text")]}, "both in columns and in types"),
        ({"preview": "yes"}, "preview must be true or false"),
    ],
)
def test_a_mistake_in_the_options_is_refused_at_once(options, message):
    with pytest.raises(ConfigError, match=message):
        RowsDataset("d", lambda ctx: [], **options)


def test_a_bundle_takes_no_types():
    with pytest.raises(ConfigError, match="declare them on its members"):
        Bundle("b", [RowsDataset("d", lambda ctx: [])], types={"x": "text"})
