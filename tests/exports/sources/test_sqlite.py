"""What is particular to SQLite, where any cell may hold any type."""

import base64
import math
import random
import sqlite3
import struct
import threading
from calendar import monthrange
from contextlib import closing
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exportjobs import ConfigError, JobError, SqlDataset, Unavailable, testing
from exportjobs.exports.datasets import demo
from exportjobs.exports.formats import FORMATS
from exportjobs.exports.sources.sqlite import fetch as sqlite_blocks
from exportjobs.exports.sources.sqlite import session as sqlite
from exportjobs.exports.sql.select import Relation, Select
from tests.support.databases import Database, exported, first_column
from tests.support.processes import eventually
from tests.support.readers import parquet_table

EXACT = {"escape_formulas": False}
NOON = datetime(2026, 1, 31, 12, 0, 0, 250000)
DECLARED = ["", "INTEGER", "REAL", "TEXT", "BLOB", "DECIMAL(9, 2)", "BOOLEAN", "DATE", "DATETIME", "TIME", "JSON"]


@pytest.fixture
def db(tmp_path):
    with Database("sqlite", None, tmp_path) as db:
        yield db


@pytest.fixture(params=["table", "query"])
def t(db, request):
    """The table `t`, read in place and by way of a temporary table."""
    return SqlDataset("t", source=db.url, **{request.param: "t" if request.param == "table" else "select * from t"})


def fill(db, declared, values):
    db.execute("BEGIN")
    db.create("t", f"v {declared}", [[value] for value in values])
    db.execute("COMMIT")


def cells(dataset, format, **request):
    return [row[0] for row in exported(dataset, format=format, options=EXACT, **request)[1:]]


def stands_for(text, value):
    """Whether a CSV field is the stored value."""
    match value:
        case bytes():
            return text == base64.b64encode(value).decode()
        case int() | float() if text in ("true", "false"):
            return value == (text == "true")
        case int():
            return Decimal(text) == value
        case float():
            return float(text) == value
    return text == value


@pytest.mark.parametrize(
    ("declared", "stored", "csv", "jsonl", "typed"),
    [
        ("bigint", 2**53 + 1, "9007199254740993", 2**53 + 1, 2**53 + 1),
        ("integer unsigned", 7, "7", 7, 7),
        ("DOUBLE PRECISION", 0.1 + 0.2, "0.30000000000000004", 0.1 + 0.2, 0.1 + 0.2),
        ("NUMERIC(10, 2)", "12.5", "12.50", "12.50", Decimal("12.50")),
        ("DECIMAL(10,2)", "-3", "-3.00", "-3.00", Decimal("-3.00")),
        ("decimal", "51.507351", "51.507351", "51.507351", Decimal("51.507351")),
        ("decimal", 1e-7, "0.0000001", "0.0000001", Decimal("0.0000001")),
        ("decimal", 2**63 - 1, *[str(2**63 - 1)] * 2, Decimal(2**63 - 1)),
        ("bool", 1, "true", True, True),
        ("date", "2024-02-29", "2024-02-29", "2024-02-29", date(2024, 2, 29)),
        ("datetime", str(NOON), *["2026-01-31T12:00:00.25"] * 2, NOON),
        ("TIMESTAMP", "2026-01-31T12:00:10.000000", *["2026-01-31T12:00:10"] * 2, datetime(2026, 1, 31, 12, 0, 10)),
        ("TIME", "23:59:50.000000", "23:59:50", "23:59:50", time(23, 59, 50)),
        ("JSON", '{"a": [1, null]}', '{"a": [1, null]}', {"a": [1, None]}, '{"a": [1, null]}'),
        ("JSON", "5", "5", 5, "5"),
        ("BLOB", b"\0\xff", "AP8=", "AP8=", b"\0\xff"),
        ("BLOB", b"", "", "", b""),
        ("varchar(9)", "a\0b", "a\0b", "a\0b", "a\0b"),
    ],
)
def test_declared_types_are_read_as_django_and_sqlalchemy_write_them(db, declared, stored, csv, jsonl, typed):
    fill(db, declared, [stored, None])
    dataset = SqlDataset("t", source=db.url, query="select v from t")
    assert [cells(dataset, format) for format in ("csv", "jsonl", "parquet")] == [
        [v, None] for v in (csv, jsonl, typed)
    ]


@pytest.mark.parametrize(
    ("declared", "fitting", "misfits"),
    [
        ("INTEGER", 1, {"": "", "n/a": "n/a", 1.5: "1.5", 1e300: "1e+300", b"hi": "aGk="}),
        ("BOOLEAN", 1, {2: "2", "t": "t"}),
        ("DATE", "2026-01-31", {v: str(v) for v in ("2026-02-30", "0000-01-01", "2026-1-5", 2461071.5)}),
        ("DATETIME", "2026-01-31 12:00:00", {v: str(v) for v in ("2026-01-31 12:00:00+02:00", 1769860800)}),
        ("TIME", "12:00:00", {"24:00:00": "24:00:00", "12:00:00.1234567": "12:00:00.1234567"}),
        ("JSON", "[]", {v: v for v in ("{broken", "[1]\0", "", "NaN", "[" * 5000)}),
    ],
)
def test_a_value_that_does_not_fit_is_text_in_every_format(db, declared, fitting, misfits):
    fill(db, declared, [fitting, *misfits])
    for format in FORMATS:
        assert cells(SqlDataset("t", source=db.url, table="t"), format)[1:] == list(misfits.values())


def test_text_with_a_nul_is_whole_on_a_version_that_cannot_join_it(db, t, monkeypatch):
    monkeypatch.setattr(sqlite_blocks, "_cuts_at_nul", lambda: True)
    for values in (["a\0b"], ["a\0b", None, "", "\x1f", "é\0"]):
        fill(db, "TEXT", values)
        assert first_column(t) == values


def test_doubles_come_back_bit_for_bit(db, t):
    draw = random.Random(1)
    doubles = [value for (value,) in struct.iter_unpack("d", draw.randbytes(40_000)) if not math.isnan(value)]
    doubles += [draw.uniform(-1, 1) * 10 ** draw.randint(-5, 17) for _ in range(20_000)]
    doubles += [round(draw.uniform(-1e4, 1e4), draw.randint(0, 6)) for _ in range(20_000)]
    doubles += [math.inf, -math.inf, 5e-324, 2.0**63, -(2.0**63), 2.0**63 / 1e4, 0.001, 1e15]
    powers = [sign * 2.0**power for power in range(-12, 56) for sign in (1, -1)]
    doubles += [math.nextafter(power, power * factor) for power in powers for factor in (0, 1, 2)]
    fill(db, "REAL", doubles)
    assert cells(t, "parquet") == doubles
    assert list(map(float, cells(t, "csv"))) == doubles


@settings(max_examples=25)
@given(
    values=st.lists(
        st.none()
        | st.integers(-(2**63), 2**63 - 1)
        | st.floats(allow_nan=False)
        | st.binary(max_size=4)
        | st.text(st.characters(codec="utf-8") | st.sampled_from("\0\x02\x03\x1f 1.-e"), max_size=5),
        min_size=1,
        max_size=40,
    ),
    encoding=st.sampled_from(["UTF-8", "UTF-16le", "UTF-16be"]),
)
def test_any_value_in_any_column_reads_back_equal(tmp_path_factory, values, encoding):
    path = tmp_path_factory.mktemp("mixed") / "source.db"
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute(f"PRAGMA encoding = '{encoding}'")
        connection.execute(f"CREATE TABLE t({', '.join(f'c{n} {kind}' for n, kind in enumerate(DECLARED))})")
        connection.executemany(
            f"INSERT INTO t VALUES ({', '.join('?' * len(DECLARED))})", [[v] * len(DECLARED) for v in values]
        )
        stored = connection.execute("SELECT * FROM t").fetchall()
    rows = exported(SqlDataset("t", source=f"sqlite:///{path}", table="t"), options=EXACT)[1:]
    for row, expected in zip(rows, stored, strict=True):
        assert all(map(stands_for, row, expected)), (row, expected)


def test_a_byte_that_is_not_utf8_is_spelled_out(db, t):
    fill(db, "TEXT", ["é"])
    db.execute("INSERT INTO t VALUES (CAST(x'636166e9' AS TEXT))")
    assert cells(t, "jsonl") == ["é", r"caf\xe9"]
    assert [(warning.code, warning.count) for warning in testing.run(t).job.warnings] == [("invalid_utf8", 1)]


def test_bad_bytes_are_counted_once_when_parquet_starts_again(db, t):
    fill(db, "INTEGER", [1] * 20_000)
    db.execute("INSERT INTO t VALUES (CAST(x'e9ff' AS TEXT))")
    warnings = testing.run(t, {"format": "parquet"}).job.warnings
    assert {warning.code: warning.count for warning in warnings} == {"invalid_utf8": 2, "columns_widened": 1}


def test_a_computed_column_takes_the_kind_of_its_values(db):
    fill(db, "NUMERIC", [1, 2.5])
    query = "select v + 0 as mixed, count(*) as n, 'a' || v as label, x'00' as raw, null as none from t group by v"
    dataset = SqlDataset("t", source=db.url, query=query)
    table = parquet_table(testing.run(dataset, {"format": "parquet"}).content)
    assert [str(field.type).removeprefix("large_") for field in table.schema] == [
        "double",
        "double",
        "string",
        "binary",
        "string",
    ]
    assert first_column(dataset, where={"mixed": {"gt": 2, "lt": 10}, "label": {"ne": "5"}}) == [2.5]


@pytest.mark.parametrize(("late", "text"), [(0.1, "0.1"), ("word", "word")])
def test_a_column_of_integers_keeps_a_late_real_or_word(db, t, late, text):
    fill(db, "", [None] * 300 + [2**53 + 1] * 20_000 + [late])
    assert cells(t, "csv")[-2:] == cells(t, "parquet")[-2:] == [str(2**53 + 1), text]


def test_a_date_is_a_day_of_the_calendar(db, t):
    days = [(year, 2, 29) for year in range(10_000)] + [(year, 1, 1) for year in range(10_000)]
    days += [(2026, month, day) for month in range(14) for day in range(33)]
    texts = [f"{year:04}-{month:02}-{day:02}" for year, month, day in days]
    fill(db, "DATETIME", [f"{text} 00:00:00" for text in texts])
    fits = [year > 0 and 1 <= month <= 12 and 1 <= day <= monthrange(year, month)[1] for year, month, day in days]
    assert ["T" in cell for cell in cells(t, "csv")] == fits


def test_moments_compare_as_moments_however_they_are_written(db, t):
    fill(
        db,
        "DATETIME",
        ["2026-01-31 12:00:00", "2026-01-31T12:00:00", "2026-01-31 12:00:00.000000", "2026-01-31T11:00:00"],
    )
    assert len(cells(t, "csv", where={"v": {"eq": "2026-01-31T12:00:00"}})) == 3
    assert len(cells(t, "csv", where={"v": {"lt": "2026-01-31T14:00:00+02:00"}})) == 1
    since = SqlDataset("t", source=db.url, query="select :at as at", params={"at": datetime})
    assert first_column(since, params={"at": datetime(2026, 1, 31, tzinfo=UTC)}) == ["2026-01-31 00:00:00"]


@pytest.mark.parametrize(
    "definition",
    [
        "(v INTEGER PRIMARY KEY)",
        "(v INTEGER PRIMARY KEY DESC)",
        "(v INTEGER PRIMARY KEY) WITHOUT ROWID",
        "(v INTEGER UNIQUE, _rowid_ DEFAULT 1, rowid DEFAULT 1)",
        "(v INTEGER, twice AS (v * 2), name TEXT COLLATE NOCASE)",
    ],
)
def test_each_row_comes_once_and_in_order_whatever_the_rowids(db, definition, monkeypatch):
    monkeypatch.setattr(sqlite_blocks, "BLOCK_ROWS", 4)
    keys = [5, 2**63 - 1, -(2**63), *range(-(10**15), 10**15, 10**14)]
    db.execute(f"CREATE TABLE t {definition}", f"INSERT INTO t(v) VALUES {', '.join(f'({key})' for key in keys)}")
    assert first_column(SqlDataset("t", source=db.url, table="t", order_by="v")) == sorted(keys)
    assert first_column(SqlDataset("t", source=db.url, table="t", order_by="v"), rows=7) == sorted(keys)[:7]
    assert first_column(SqlDataset("t", source=db.url, table="t", order_by="v desc")) == sorted(keys)[::-1]


@pytest.mark.parametrize("count", [255, 256, 257, 16_384, 40_000])
def test_no_row_of_a_query_is_lost_between_blocks(db, count):
    assert first_column(SqlDataset("n", source=db.url, query=db.numbers(count))) == list(range(1, count + 1))


def test_a_few_rows_that_would_be_left_over_go_with_the_block_before(db, monkeypatch):
    monkeypatch.setattr(sqlite_blocks, "BLOCK_ROWS", 1024)
    monkeypatch.setattr(sqlite_blocks, "block_bytes", lambda _: 10_000)  # This is 1,000 rows, with their separators.
    query, blocks = f"select 100000000 + n from ({db.numbers(4096)})", []
    with closing(sqlite.SqliteSource(db.url).connect()) as session:
        columns = tuple(session.describe(relation := Relation(query=query)))
        session.fetch(Select(relation, columns, columns), blocks.append)
    assert [block().height for block in blocks][2:4] == [1024, 1024]


def test_a_query_with_no_end_shows_progress_and_can_be_canceled(db, jobs):
    jobs.register(SqlDataset("endless", source=db.url, query=db.numbers(-1)))
    job = jobs.submit("endless")
    eventually(lambda: (jobs.get(job.id).rows_done or 0) > 20_000)
    jobs.cancel(job.id)
    assert jobs.wait(job.id, timeout=30).status == "canceled"


def test_a_timestamp_with_an_offset_is_filtered_as_its_instant(db, t):
    same = ["2026-01-31 00:00:00+00:00", "2026-01-31T00:00:00.000Z", "2026-01-30 19:00-05:00", "2026-01-31T00:00:00"]
    earlier = "2026-01-31 01:59:59.999999+02:00"
    fill(db, "DATETIME", [*same, earlier, None])
    for operator, expected in {"eq": same, "gte": same, "lt": [earlier], "gt": []}.items():
        assert first_column(t, where={"v": {operator: "2026-01-31T00:00:00Z"}}) == expected


@pytest.mark.parametrize("declared", ["", "BLOB"])
def test_a_column_with_no_type_is_filtered_by_what_the_file_shows(db, t, declared):
    fill(db, declared, ["paid", "café", 5, b"\x01\x02", None])
    shown = first_column(t, where={"v": {"null": False}})
    assert shown == ["paid", "café", "5", "AQI="]
    for value in shown:
        assert len(first_column(t, where={"v": {"eq": value, "in": [value, "?"]}})) == 1
        assert len(first_column(t, where={"v": {"ne": value}})) == 3


def test_a_computed_timestamp_is_filtered_as_its_moment(db):
    fill(db, "INTEGER", [36_000, 50_400, None])
    moments = SqlDataset("t", source=db.url, query="select v, datetime(v, 'unixepoch') as at from t")
    for test, expected in [({"gte": "1970-01-01T12:00"}, [50_400]), ({"eq": "1970-01-01T12:00:00+02:00"}, [36_000])]:
        assert first_column(moments, where={"at": test}) == expected


def test_computed_numbers_and_booleans_take_operands_as_people_type_them(db):
    fill(db, "MONEY", [0.25, 500, "", "n/a"])
    computed = SqlDataset("t", source=db.url, query="select v, v = 500 as large from t")
    for where in ({"v": {"gt": ".5"}}, {"v": {"gte": " +100"}}, {"large": {"eq": "True"}}):
        assert first_column(computed, where=where) == [500]
    with pytest.raises(JobError, match=r"where\.v\.lt must be a number"):
        testing.run(computed, {"where": {"v": {"lt": "1,000"}}})


def test_a_table_keeps_its_odd_and_generated_columns_and_not_its_hidden_ones(db):
    db.execute(
        'CREATE TABLE t ("true" INT, rowid TEXT, twice AS ("true" * 2))',
        "INSERT INTO t VALUES (4, 'a')",
        "CREATE VIRTUAL TABLE words USING fts5(body)",
    )
    assert exported(SqlDataset("t", source=db.url, table="t")) == [["true", "rowid", "twice"], ["4", "a", "8"]]
    assert exported(SqlDataset("t", source=db.url, table="words")) == [["body"]]


def test_a_long_integer_among_reals_keeps_its_digits(db, t):
    fill(db, "", [0.5, 2**60])
    assert cells(t, "csv") == ["0.5", str(2**60)]


def test_the_owner_is_exact_in_a_column_that_ignores_case(db):
    fill(db, "TEXT COLLATE NOCASE", ["acme", "ACME"])
    for test in ("v = :owner", ":owner = v", "v in (:owner)"):
        assert first_column(SqlDataset("t", source=db.url, query=f"select v from t where {test}"), "ACME") == ["ACME"]


def test_the_owner_matches_a_computed_integer(db):
    fill(db, "", [7, 8])
    for test in ("v + 0 = :owner", ":owner = abs(v)", "v + 0 in (:owner)", "v + 0 not in (:owner) is false"):
        tenants = SqlDataset("t", source=db.url, query=f"select v from t where {test}")
        assert [first_column(tenants, owner) for owner in ("7", "7abc")] == [[7], []]


@pytest.mark.parametrize(
    "query",
    [
        "select r, name from t union all select n, name from t",
        "with u as (select * from t) select r, name from u union select n, name from u order by r limit :most",
        "select cast(r as real) as r, name from t union all select n, name from t",
    ],
)
def test_a_union_of_reals_and_integers_rounds_none(db, query):
    db.create("t", "r REAL, n BIGINT, name TEXT COLLATE NOCASE", [(1.5, 2**53 + 1, "A")])
    union = SqlDataset("t", source=db.url, query=query, params={"most": (int, 5)} if ":" in query else {})
    for request in ({}, {"rows": 2}, {"columns": ["r"]}, {"where": {"r": {"gt": 1}, "name": {"eq": "a"}}}):
        assert cells(union, "csv", **request) == ["1.5", str(2**53 + 1)]


@pytest.mark.parametrize("tail", ["", "order by 1 limit 5"])
def test_a_querys_column_may_be_named_true(db, tail):
    db.create("t", '"true" INT, column2 INT, "False" INT', [(1, 2, 3)])
    query = SqlDataset("t", source=db.url, query=f"select * from t {tail}")
    assert exported(query, where={"true": {"eq": 1}}) == [["true", "column2", "False"], ["1", "2", "3"]]
    assert exported(SqlDataset("t", source=db.url, query="values (1)")) == [["column1"], ["1"]]


def test_a_date_with_a_time_is_filtered_as_its_day(db, t):
    before, on, after = ["2026-01-30 23:59:59"], ["2026-01-31", "2026-01-31T12:00:00Z"], ["2026-02-01"]
    fill(db, "DATE", [*before, *on, *after, None])
    expected = {"eq": on, "ne": before + after, "lt": before, "lte": before + on, "gt": after, "gte": on + after}
    for operator, days in expected.items():
        assert first_column(t, where={"v": {operator: "2026-01-31"}}) == days
    assert first_column(t, where={"v": {"in": ["2026-02-01", "2026-01-30"]}}) == before + after


@pytest.mark.parametrize("declared", ["DATE", "DATETIME"])
@pytest.mark.parametrize("operator", ["eq", "gte", "lt"])
def test_a_filter_refuses_to_guess_what_moment_a_cell_is(db, t, declared, operator):
    fill(db, declared, ["2026-01-31", None])
    db.execute("CREATE INDEX i ON t(v)")
    texts = ["01/31/2026", "19.01.2026", "20-01-2026", "31 Jan 2026", "Jan 31, 2026", "2026/01/31", "2026-1-31"]
    for unclear in (1769860800, 20260131, 2026, *texts):
        db.execute(f"UPDATE t SET v = {unclear!r} WHERE rowid = 2")
        with pytest.raises(JobError, match=r"where\.v cannot be used: the column holds numbers, or text that is not"):
            testing.run(t, {"where": {"v": {operator: "2026-01-31"}}})


@pytest.mark.parametrize(
    ("declared", "operand", "unclear"),
    [
        ("TIME", "09:00:00", "9:30"),
        ("TIME", "09:00:00", "01:00 PM"),
        ("DATETIME", "2026-01-31", "2026-01-31 9:30:00"),
        ("DATETIME", "2026-01-31", "2026-01-31 01:00:00 PM"),
        ("DATETIME", "2026-01-31", "2026-01-31 01:00:00 +0200 EET"),
    ],
)
def test_a_filter_refuses_to_guess_the_hour(db, t, declared, operand, unclear):
    fill(db, declared, [unclear])
    with pytest.raises(JobError, match="text that is not"):
        testing.run(t, {"where": {"v": {"gte": operand}}})


@pytest.mark.parametrize(
    ("declared", "low", "high"),
    [
        ("INTEGER", 1, 2),
        ("REAL", 1.5, 2.5),
        ("DECIMAL(9, 2)", "1.50", "2.50"),
        ("DATE", "2026-01-30", "2026-01-31"),
        ("DATETIME", "2026-01-31T09:00:00", "2026-01-31T10:00:00"),
        ("TIME", "09:00:00", "10:00:00"),
    ],
)
def test_a_blank_or_a_word_is_neither_more_nor_less_than_a_value(db, t, declared, low, high):
    fill(db, declared, ["", "n/a", low, high])
    expected = {"gt": [high], "gte": [low, high], "lt": [], "lte": [low], "eq": [low], "ne": ["", "n/a", high]}
    for operator, values in expected.items():
        assert first_column(t, where={"v": {operator: low}}) == values


def test_infinite_dates_are_before_and_after_all_others(db, t):
    fill(db, "DATE", ["-infinity", "Infinity"])
    assert [first_column(t, where={"v": {test: "2026-01-31"}}) for test in ("lt", "gt")] == [
        ["-infinity"],
        ["Infinity"],
    ]


def test_a_boolean_that_is_spelled_out_is_filtered_as_what_it_says(db, t):
    fill(db, "BOOLEAN", [1, "TRUE", "t", 0, "False", "f", "", None])
    assert first_column(t, where={"v": {"eq": True}}) == [True, "TRUE", "t"]
    assert first_column(t, where={"v": {"in": [False]}}) == [False, "False", "f"]


@pytest.mark.parametrize(("declared", "operand"), [("BLOB", "AQI="), ("", "5"), ("DATE", "2026-01-31")])
@pytest.mark.parametrize("query", ["select * from t", "select * from t union all select * from t"])
def test_a_filter_uses_its_columns_index(db, monkeypatch, declared, operand, query):
    def impatient(connection, *rest):
        connection.set_progress_handler(lambda: True, 2000)  # stops a statement that takes a step for each row
        sqlite_blocks.spool(connection, *rest)

    db.create("t", f"v {declared} UNIQUE, weight REAL")
    db.execute(f"INSERT INTO t SELECT '1999-' || n, n FROM ({db.numbers(5000)})")
    monkeypatch.setattr(sqlite, "spool", impatient)
    for test in ({"eq": operand}, {"in": [operand, operand]}):
        assert first_column(SqlDataset("t", source=db.url, query=query), where={"v": test}) == []


def test_a_url_with_options_is_refused():
    with pytest.raises(ConfigError, match="takes no options"):
        SqlDataset("t", source="sqlite:///shop.db?mode=ro", table="t")


def test_a_missing_file_is_a_passing_error_and_is_not_created(tmp_path):
    dataset = SqlDataset("t", source=f"sqlite:///{tmp_path}/a b?#%.db", table="t")
    with pytest.raises(Unavailable):
        testing.run(dataset)
    with pytest.raises(ConfigError, match=r"a b\?#%.db: unable to open"):
        dataset.check()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("url", ["sqlite://", "sqlite:///:memory:", "sqlite://shop.db"])
def test_a_url_that_names_no_file_is_refused(url):
    with pytest.raises(ConfigError, match="must name a file"):
        SqlDataset("t", source=url, table="t")


def test_a_file_that_stays_locked_is_a_passing_error(db, t, monkeypatch):
    monkeypatch.setattr(sqlite, "CONNECT_TIMEOUT", 0.05)
    fill(db, "TEXT", [])
    db.execute("PRAGMA journal_mode = DELETE", "BEGIN EXCLUSIVE")
    with pytest.raises(Unavailable):
        testing.run(t)


def test_the_demo_is_made_once_however_many_ask_and_is_always_the_same(tmp_path, monkeypatch):
    made, write = [], demo.write_orders
    monkeypatch.setattr(demo, "write_orders", lambda path, rows: made.append(write(path, 3000)))
    threads = [threading.Thread(target=demo.demo_dataset, args=[tmp_path / "a"]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(made) == 1
    first, second = (testing.run(demo.demo_dataset(tmp_path / name), {"format": "parquet"}).job for name in "ab")
    assert (first.file.rows, first.file.sha256, first.warnings) == (3000, second.file.sha256, ())
