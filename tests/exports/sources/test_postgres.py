"""What is special to PostgreSQL: its types, its settings, and a pooler in between."""

import json
from datetime import date, datetime
from decimal import Decimal

import pytest

from exportjobs import InvalidRequest, JobError, SqlDataset, testing
from exportjobs.exports import tables_of
from tests.support.databases import Database, exported, first_column
from tests.support.pgbouncer import PgBouncer
from tests.support.readers import parquet_table

UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
# A type, a literal, and the value in CSV; then the value in JSON Lines, where that is not the same string.
VALUES = [
    ("smallint", "-32768", "-32768", -32768),
    ("integer", "2147483647", "2147483647", 2**31 - 1),
    ("bigint", "-9223372036854775808", "-9223372036854775808", -(2**63)),
    ("oid", "4294967295", "4294967295", 2**32 - 1),
    ("numeric", "1e-40", "0." + "0" * 39 + "1"),
    ("numeric", "-Infinity", "-Infinity"),
    ("numeric(12,2)", "NaN", "NaN"),
    ("numeric(12,2)", "1.5", "1.50"),
    ("numeric(2,-3)", "12345", "12000"),
    ("numeric(2,5)", "0.00012", "0.00012"),
    ("money", "-1234567.89", "-1234567.89"),
    ("real", "0.1", "0.1", Decimal("0.1")),
    ("float8", "0.30000000000000004", "0.30000000000000004", Decimal("0.30000000000000004")),
    ("float8", "-Infinity", "-Infinity"),
    ("boolean", "f", "false", False),
    ("text", "é", "é"),
    ("char(3)", "a", "a  "),
    ("date", "0001-02-03", "0001-02-03"),
    ("date", "-infinity", "-infinity"),
    ("date", "0044-03-15 BC", "0044-03-15 BC"),
    ("date", "10000-01-01", "10000-01-01"),
    ("time", "23:59:59.999999", "23:59:59.999999"),
    ("time", "24:00", "24:00:00"),
    ("timetz", "12:00+02", "12:00:00+02"),
    ("timestamp", "2026-01-31 12:00:00.5", "2026-01-31T12:00:00.5"),
    ("timestamp", "infinity", "infinity"),
    ("timestamp", "0044-03-15 12:00 BC", "0044-03-15 12:00:00 BC"),
    ("timestamptz", "2026-01-31 12:00+02", "2026-01-31T10:00:00+00:00"),
    ("timestamptz", "9999-12-31 23:00-02", "10000-01-01 01:00:00+00"),
    ("interval", "1 year 2 days 3 hours", "1 year 2 days 03:00:00"),
    ("bytea", r"\x00ff", "AP8="),
    ("bytea", "", ""),
    ("uuid", UUID.upper(), UUID),
    ("json", '{"a":\n 1}', '{"a":\n 1}', {"a": 1}),
    ("jsonb", "[1.10, null]", "[1.10, null]", [Decimal("1.10"), None]),
    ("mood", "sad", "sad"),
    ("price", "2.5", "2.50"),
    ("pair", '(1,"a b")', '(1,"a b")'),
    ("int4range", "[1,3]", "[1,4)"),
    ("int[]", "{{1,2},{3,NULL}}", "[[1,2],[3,null]]", [[1, 2], [3, None]]),
    ("text[]", '{"a,b",NULL,"NULL"}', '["a,b",null,"NULL"]', ["a,b", None, "NULL"]),
    ("text[]", "{}", "[]", []),
    ("numeric[]", "{0.10000000000000000001}", "[0.10000000000000000001]", [Decimal("0.10000000000000000001")]),
    ("float8[]", "{NaN}", '["NaN"]', ["NaN"]),
    ("money[]", "{1234.5}", "[1234.50]", [Decimal("1234.50")]),
    ("cash[]", "{1234.5}", "[1234.50]", [Decimal("1234.50")]),
    ("mood[]", "{sad}", '["sad"]', ["sad"]),
    ("timestamptz[]", "{2026-01-31 12:00+02}", '["2026-01-31T10:00:00+00:00"]', ["2026-01-31T10:00:00+00:00"]),
    *(
        (name, text, text)
        for name, text in {
            "varchar(9)": "x",
            '"char"': "c",
            "name": "n",
            "xml": "<a/>",
            "jsonpath": '$."a"',
            "bit(3)": "010",
            "varbit": "0011",
            "inet": "10.0.0.1/8",
            "cidr": "10.0.0.0/8",
            "macaddr": "08:00:2b:01:02:03",
            "macaddr8": "08:00:2b:01:02:03:04:05",
            "point": "(0.30000000000000004,2)",
            "line": "{1,2,3}",
            "lseg": "[(0,0),(1,1)]",
            "box": "(1,1),(0,0)",
            "path": "[(0,0),(1,1)]",
            "polygon": "((0,0),(1,1),(1,0))",
            "circle": "<(0,0),1>",
            "daterange": "[2026-01-31,)",
            "nummultirange": "{[1.5,2)}",
            "tsvector": "'a':1",
            "tsquery": "'a' & 'b'",
            "pg_lsn": "16/B374D848",
            "pg_snapshot": "10:20:14",
            "regclass": "pg_class",
            "tid": "(0,1)",
            "xid8": "7",
        }.items()
    ),
]
ODD_SETTINGS = [
    "DateStyle = 'German, DMY'",
    "TimeZone = 'Asia/Kathmandu'",
    "IntervalStyle = iso_8601",
    "extra_float_digits = -10",
    "bytea_output = escape",
    "client_encoding = LATIN1",
    "standard_conforming_strings = off",
]


@pytest.fixture(scope="module")
def db(postgres):
    """A database in an old encoding and with odd settings, whose table has every type: a value, then NULL."""
    with Database("postgres", postgres, None, "ENCODING LATIN1 TEMPLATE template0") as db:
        db.execute(
            "CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE TYPE pair AS (a int, b text)",
            "CREATE DOMAIN price AS numeric(6, 2); CREATE DOMAIN cash AS money",
            *(f"ALTER DATABASE {db.connection.info.dbname} SET {setting}" for setting in ODD_SETTINGS),
        )
        columns = ", ".join(f"c{index} {value[0]}" for index, value in enumerate(VALUES))
        db.create("every", columns, [[value[1] for value in VALUES], [None] * len(VALUES)])
        yield db


@pytest.fixture
def every(db):
    return SqlDataset("every", source=db.url, table="every")


def column(type_name, literal):
    return f"c{[value[:2] for value in VALUES].index((type_name, literal))}"


def test_every_type_reaches_csv_whatever_the_servers_settings(every):
    assert exported(every)[1:] == [[value[2] for value in VALUES], [None] * len(VALUES)]


def test_every_type_reaches_json_lines(every):
    lines = testing.run(every, {"format": "jsonl"}).content.splitlines()
    rows = [list(json.loads(line, parse_float=Decimal).values()) for line in lines]
    assert rows == [[value[-1] for value in VALUES], [None] * len(VALUES)]


def test_parquet_is_typed_but_for_the_columns_with_misfits(every):
    result = testing.run(every, {"format": "parquet"})
    values, nulls = parquet_table(result.content).to_pylist()
    expected = {
        ("money", "-1234567.89"): Decimal("-1234567.89"),
        ("price", "2.5"): Decimal("2.50"),
        ("numeric(2,-3)", "12345"): Decimal(12000),
        ("numeric(2,5)", "0.00012"): Decimal("0.00012"),
        ("numeric(12,2)", "NaN"): "NaN",
        ("date", "0001-02-03"): date(1, 2, 3),
        ("date", "-infinity"): "-infinity",
        ("time", "24:00"): "24:00:00",
        ("timestamp", "2026-01-31 12:00:00.5"): datetime(2026, 1, 31, 12, 0, 0, 500_000),
        ("bytea", r"\x00ff"): b"\0\xff",
    }
    assert {key: values[column(*key)] for key in expected} == expected
    assert None not in values.values()
    assert set(nulls.values()) == {None}
    assert result.job.warnings


def test_every_type_reaches_a_workbook(every):
    cells = dict(zip(*exported(every, format="xlsx")[:2], strict=True))
    assert None not in cells.values()
    assert cells[column("timestamptz", "2026-01-31 12:00+02")] == datetime(2026, 1, 31, 10)
    assert cells[column("date", "0044-03-15 BC")] == "0044-03-15 BC"


def test_misfits_leave_their_neighbours_alone(db):
    query = "select unnest(array['2026-01-31 12:00', 'infinity', null]::timestamp[])"
    assert first_column(SqlDataset("d", source=db.url, query=query)) == ["2026-01-31T12:00:00", "infinity", None]


@pytest.mark.parametrize(
    ("type_name", "literal", "operand"),
    [
        ("real", "0.1", Decimal("0.1")),
        ("money", "-1234567.89", "-1234567.89"),
        ("uuid", UUID.upper(), UUID),
        ("mood", "sad", "sad"),
        ("inet", "10.0.0.1/8", "10.0.0.1/8"),
        ("bytea", r"\x00ff", "AP8="),
        ("time", "23:59:59.999999", "23:59:59.999999"),
        ("timestamptz", "2026-01-31 12:00+02", "2026-01-31T05:00:00-05:00"),
        ("text", "é", "é"),
    ],
)
def test_a_filter_compares_as_the_columns_own_type(every, type_name, literal, operand):
    assert len(first_column(every, where={column(type_name, literal): {"eq": operand, "in": [operand]}})) == 1


def test_a_time_with_no_offset_is_filtered_in_the_files_zone(every):
    where = {column("timestamptz", "2026-01-31 12:00+02"): {"eq": "2026-01-31T11:00"}}
    assert first_column(every, where=where) == []
    assert len(first_column(every, where=where, options={"timezone": "Europe/Paris"})) == 1


@pytest.mark.parametrize(
    ("type_name", "literal", "error", "message"),
    [
        ("mood", "sad", InvalidRequest, "no value 'gald'; did you mean 'glad'"),
        ("uuid", UUID.upper(), InvalidRequest, "must be a UUID"),
        ("text[]", "{}", InvalidRequest, "takes only null"),
        ("cidr", "10.0.0.0/8", JobError, "does not fit the type"),
    ],
)
def test_an_operand_that_the_type_cannot_hold_is_refused(every, type_name, literal, error, message):
    with pytest.raises(error, match=message):
        testing.run(every, {"where": {column(type_name, literal): {"eq": "gald"}}})


def test_params_have_their_types_even_when_null(db):
    query = """select extract(year from :day)::int, 5-:n, :n::text, 2 = any(:ids), cardinality(:none), :at - :at,
        '\\' || :text"""
    types = {"day": date, "n": int, "ids": list[int], "none": (list[int], None), "at": datetime, "text": str}
    dataset = SqlDataset("d", source=db.url, query=query, params=types)
    assert len(dataset.check()) == 7
    params = {"day": "2026-01-31", "n": -1, "ids": [1, 2], "at": "2026-01-31T12:00Z", "text": "\\'"}
    assert exported(dataset, params=params, format="jsonl")[1] == [2026, 6, "-1", True, None, "00:00:00", "\\\\'"]


def test_a_table_outside_the_search_path_goes_by_its_schema(db):
    db.execute('CREATE SCHEMA "Old"; CREATE TABLE "Old"."a.b" AS SELECT 1')
    offered = {dataset.name: dataset for dataset in tables_of(db.url, allow=["ann"])}
    assert list(offered) == ["Old.a.b", "every"]
    assert first_column(offered["Old.a.b"], "ann") == [1]
    assert first_column(SqlDataset("d", source=db.url, table='Old."a.b"')) == [1]


@pytest.fixture
def pooled(db):
    """The database's URL through PgBouncer, which lends its one connection for a transaction at a time."""
    with PgBouncer(db.server, connections=1) as pooler:
        yield pooler.through(db.url)


def test_a_pooler_gives_the_same_file_and_gets_its_connection_back(every, pooled):
    backend = SqlDataset("d", source=pooled, query="select pg_backend_pid()")
    before = first_column(backend)
    assert exported(SqlDataset("d", source=pooled, table="every")) == exported(every)
    assert first_column(backend) == before


@pytest.mark.parametrize("value", ["'<a/>'::xml", "point(1, 2)", "box '(1,1),(0,0)'", "row(1, 2)"])
def test_a_type_that_cannot_be_compared_takes_only_null(postgres, value):
    opaque = SqlDataset("t", source=postgres.url(), query=f"select {value} as v")
    with pytest.raises(InvalidRequest, match=r"where\.v\.eq cannot be used: .* takes only null"):
        opaque.validate({"where": {"v": {"eq": "x"}}}, None)
    assert len(first_column(opaque, where={"v": {"null": False}})) == 1
