"""What is particular to MySQL and MariaDB."""

import base64
import random
import struct
from contextlib import closing
from datetime import UTC, date, datetime, time
from decimal import Decimal
from urllib.parse import quote

import pymysql
import pytest

from exportjobs import ConfigError, InvalidRequest, JobError, SqlDataset, testing
from exportjobs.exports import tables_of
from exportjobs.exports.formats import FORMATS
from exportjobs.exports.sources import open_source
from exportjobs.exports.sources.mysql.connect import log_in, parse_url
from exportjobs.exports.sql.select import Relation
from tests.support.databases import Database, exported, first_column
from tests.support.mariadb import MYSQLD, MariaDB, only_mariadb

HOSTILE_MODES = "ANSI,NO_BACKSLASH_ESCAPES,PAD_CHAR_TO_FULL_LENGTH,TRADITIONAL" + (
    "" if MYSQLD else ",EMPTY_STRING_IS_NULL"
)
NOON = datetime(2026, 1, 31, 12, 0, 0, 250000)

# The type, its value in SQL, and what CSV, JSON Lines and Parquet hold.
VALUES = [
    ("bigint unsigned", 2**64 - 1, str(2**64 - 1), 2**64 - 1, 2**64 - 1),
    ("bigint", -(2**63), str(-(2**63)), -(2**63), -(2**63)),
    ("int(6) zerofill", 42, "42", 42, 42),
    ("year", 0, "0", 0, 0),
    ("boolean", "true", "1", 1, 1),
    ("bit(1)", 0, "false", False, False),
    ("bit(10)", "b'1000000001'", "513", 513, 513),
    ("bit(64)", 2**64 - 1, str(2**64 - 1), 2**64 - 1, 2**64 - 1),
    ("decimal(5, 2)", "-999.5", "-999.50", "-999.50", Decimal("-999.50")),
    ("decimal(5, 2) zerofill", "1.5", "1.50", "1.50", Decimal("1.50")),
    ("decimal(38) unsigned", "9" * 38, "9" * 38, "9" * 38, Decimal("9" * 38)),
    ("decimal(65, 30)", "0.1", *["0.1".ljust(32, "0")] * 2, Decimal("0.1")),
    ("float", "0.1", "0.1", 0.1, 0.1),
    ("float", 16777215, "16777215.0", 16777215.0, 16777215.0),
    ("double", "0.30000000000000004e0", "0.30000000000000004", 0.1 + 0.2, 0.1 + 0.2),
    ("double(8, 3) zerofill", "1.5", "1.5", 1.5, 1.5),
    ("date", "'1000-01-01'", "1000-01-01", "1000-01-01", date(1000, 1, 1)),
    ("time(3)", "'23:59:50'", "23:59:50", "23:59:50", time(23, 59, 50)),
    ("datetime(6)", f"'{NOON}'", *["2026-01-31T12:00:00.25"] * 2, NOON),
    ("timestamp(6) null", f"'{NOON}'", *["2026-01-31T12:00:00.25+00:00"] * 2, NOON.replace(tzinfo=UTC)),
    ("json", """'{"a": [1]}'""", '{"a": [1]}', {"a": [1]}, '{"a": [1]}'),
    ("char(5)", "'a'", "a", "a", "a"),
    ("varchar(5)", "''", "", "", ""),
    ("varchar(5) charset latin1", "'é€'", "é€", "é€", "é€"),
    ("text charset utf16", "'😀'", "😀", "😀", "😀"),
    ("varchar(5) collate utf8mb4_bin", "'a\\0b'", "a\0b", "a\0b", "a\0b"),
    ("enum('x', 'y')", "'y'", "y", "y", "y"),
    ("set('x', 'y')", "'y,x'", "x,y", "x,y", "x,y"),
    ("varchar(39)" if MYSQLD else "inet6", "'::1'", "::1", "::1", "::1"),
    ("binary(2)", "x'fb'", "+wA=", "+wA=", b"\xfb\0"),
    ("blob", "x''", "", "", b""),
]


@pytest.fixture(scope="module")
def db():
    """On a server whose defaults would change values, if a session kept them."""
    defaults = ["--default-time-zone=+05:45", f"--sql-mode={HOSTILE_MODES}", "--init-connect=SET NAMES latin1"]
    with MariaDB(*defaults, "--max-allowed-packet=40M") as server, Database("mariadb", server, None) as db:
        db.execute("SET sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+00:00'", "SET GLOBAL sql_select_limit = 1")
        db.execute(f"ALTER USER {db.reader} IDENTIFIED BY 'p@ss/é'")
        db.url = db.url.replace("@", f":{quote('p@ss/é', safe='')}@")
        for count in (2, 3, 9, 20_000) if MYSQLD else ():  # MariaDB has these tables built in.
            db.execute(f"CREATE TABLE seq_1_to_{count} AS SELECT n AS seq FROM ({db.numbers(count)}) AS numbers")
        yield db


def dataset(db, query=None, **options):
    return SqlDataset("t", source=db.url, **({"query": query} if query else {"table": "t"}), **options)


def cells(dataset, format="csv", **request):
    return [row[0] for row in exported(dataset, format=format, options={"escape_formulas": False}, **request)[1:]]


@pytest.mark.parametrize("query", [None, "select * from t"])
def test_every_type_is_exact_whatever_the_servers_defaults(db, query):
    db.create("t", ", ".join(f"c{n} {row[0]}" for n, row in enumerate(VALUES)))
    db.execute(f"INSERT INTO t VALUES ({', '.join(str(row[1]) for row in VALUES)})", "INSERT INTO t VALUES ()")
    for position, format in enumerate(["csv", "jsonl", "parquet"], 2):
        rows = exported(dataset(db, query), format=format)[1:]
        assert rows == [[row[position] for row in VALUES], [None] * len(VALUES)]
    assert exported(dataset(db, query), format="xlsx")[1][:7] == [
        str(2**64 - 1),
        str(-(2**63)),
        42,
        0,
        True,
        False,
        513,
    ]


@pytest.mark.parametrize(
    ("type", "misfits"),
    [
        ("date", ["0000-00-00", "2026-00-05", "2026-02-30", "0000-01-01"]),
        ("datetime", ["0000-00-00 00:00:00"]),
        ("timestamp null", ["0000-00-00 00:00:00"]),
        ("time", ["838:59:59", "-00:00:01", "24:00:00"]),
    ],
)
def test_a_value_that_does_not_fit_is_text_in_every_format(db, type, misfits):
    db.create("t", f"v {type}", [[value] for value in misfits])
    for format in FORMATS:
        assert cells(dataset(db), format) == misfits


def test_floats_read_back_equal_and_can_be_filtered(db):
    draw = random.Random(1)
    rows = [row for row in struct.iter_unpack("<fd", draw.randbytes(12 * 3000)) if all(abs(v) < 1e308 for v in row)]
    db.create("t", "single float, wide double", [*rows, (0.1, 0.1)])
    read = exported(dataset(db), format="parquet")[1:-1]
    assert [struct.pack("<fd", *row) for row in read] == [struct.pack("<fd", *row) for row in rows]
    assert cells(dataset(db), where={"single": {"eq": 0.1, "in": [0.1, 1e300], "lt": 1e300}}) == ["0.1"]


def test_cells_of_every_length_are_cut_apart_rightly(db):
    draw = random.Random(2)
    lengths = [0, 1, 250, 251, 252, 255, 256, 65_535, 65_536, 300_000, 2**24 - 10, 2**24, 3]
    rows = [(draw.randbytes(length), draw.choice([None, "x" * 251, "é"])) for length in lengths]
    db.create("t", "raw longblob, words text")
    for raw, words in rows:
        db.connection.cursor().execute(
            "INSERT INTO t VALUES (from_base64(%s), %s)", [base64.b64encode(raw).decode(), words]
        )
    assert exported(dataset(db), format="parquet")[1:] == list(map(list, rows))


def test_a_value_that_the_server_drops_with_a_warning_fails_the_job(db):
    with pytest.raises(JobError, match="query failed"):
        testing.run(dataset(db, "select repeat('x', 50000000 + seq) from seq_1_to_2"))


def test_a_query_means_what_the_servers_mode_says_and_lists_are_not_cut(db):
    listed = "select length(group_concat(repeat('x', 99))) from seq_1_to_20000"
    query = f"""select "seq" || '', ({listed}) from seq_1_to_2"""
    assert exported(dataset(db, query))[1:] == [["1", "1999999"], ["2", "1999999"]]


@pytest.mark.parametrize(("tail", "rows", "expected"), [("", 2, [9, 8]), ("limit 3", 2, [9, 8]), ("limit 1", 2, [9])])
def test_rows_limits_a_query_with_or_without_a_limit_of_its_own(db, tail, rows, expected):
    assert first_column(dataset(db, f"select seq from seq_1_to_9 order by seq desc {tail}"), rows=rows) == expected


def test_rows_limits_a_query_in_parentheses(db):
    dataset = SqlDataset("t", source=db.url, query="(select seq from seq_1_to_9 order by seq desc limit 3)")
    assert first_column(dataset, rows=1) == [9]


@only_mariadb
def test_a_filter_on_two_indexed_columns_is_estimated(db):
    db.create("t", "id int primary key, a int, b int, pad char(50), key(a), key(b)")
    db.execute("insert into t select seq, seq % 20, seq % 997, '' from seq_1_to_20000", "analyze table t")
    assert "rowid filter" in str(db.execute("explain select * from t where a = 3 and b < 30"))
    found = first_column(SqlDataset("t", source=db.url, table="t"), where={"a": {"eq": 3}, "b": {"lt": 30}})
    assert sorted(found) == [n for n in range(1, 20001) if n % 20 == 3 and n % 997 < 30]


@pytest.mark.parametrize("name", ["id", "c1", "`Net total`"])
def test_a_union_keeps_its_order_by_name_when_filtered(db, name):
    query = f"select 1 as {name}, 9 as n, 0 as N, 'x ', '' union select 2, 8, 0, '', '' order by {name} desc"
    assert first_column(SqlDataset("t", source=db.url, query=query), where={"n": {"gt": 0}}) == [2, 1]


@pytest.mark.parametrize(
    "query",
    [
        "(select seq from seq_1_to_3 order by seq desc)",
        "/* a */ ((select seq from seq_1_to_3 order by seq desc) -- b\n);",
        "(select 1 as seq) union (select 3) union (select 2) order by seq desc",
        "select distinct SQL_NO_CACHE high_priority seq from seq_1_to_3 order by seq desc",
        "select /*!40001 SQL_NO_CACHE */ seq, 1 as sql_cache from seq_1_to_3 order by seq desc",
    ],
)
def test_parentheses_and_hints_change_nothing_in_a_filtered_query(db, query):
    assert first_column(dataset(db, query), where={"seq": {"gt": 1}}) == [3, 2]


@only_mariadb
def test_a_malformed_uuid_is_refused(db):
    db.create("t", "id uuid, code char(36), address inet6", [["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "x", "::1"]])
    for relation in (dataset(db), dataset(db, "select a.id, code from t as a")):
        with pytest.raises(InvalidRequest, match=r"where\.id\.ne must be a UUID"):
            relation.validate({"where": {"id": {"ne": "x"}}}, None)
        assert cells(relation, where={"id": {"eq": "A0EEBC999C0B4EF8BB6D6BB9BD380A11"}, "code": {"eq": "x"}})
    for query, name in [("select coalesce(id) as id from t", "id"), (None, "address")]:
        with pytest.raises(JobError, match="does not fit the type"):
            testing.run(dataset(db, query), {"where": {name: {"ne": "x"}}})


@pytest.mark.parametrize("test", [{"eq": "😀"}, {"in": ["b", "Ж"]}, {"in": ["a", "b", "Ж"]}])
def test_an_operand_outside_the_columns_character_set_is_the_callers_mistake(db, test):
    db.create("t", "v varchar(9) charset latin1", [["é"]])
    assert cells(dataset(db), where={"v": {"eq": "é"}}) == ["é"]
    with pytest.raises(JobError, match="character set lacks") as error:
        testing.run(dataset(db), {"where": {"v": test}})
    assert error.value.code == "invalid_request"


def test_a_statement_that_is_no_select_is_never_run(db):
    db.create("t", "v int", [[1]])
    with pytest.raises(ConfigError, match="must be a SELECT"):
        SqlDataset("t", source=db.admin_url, query="drop table t").check()
    assert db.execute("SELECT v FROM t") == [(1,)]


@pytest.mark.parametrize("key", ["", ", key (v)", ", primary key (v)"])
@pytest.mark.parametrize(
    ("type", "stored", "matching", "others"),
    [
        ("year", "2026", [{"eq": 2026}, {"lte": 9999}], [{"eq": 26}]),
        ("decimal(10, 2)", "19.99", [{"eq": "19.990"}], [{"eq": "19.991"}, {"in": ["19.991"]}, {"in": ["19.991", 3]}]),
        ("datetime", "2026-01-31 10:00:00", [{"eq": "2026-01-31T10:00"}], [{"eq": "2026-01-31T10:00:00.5"}]),
        ("time", "10:00:00", [{"in": ["10:00"]}], [{"in": ["10:00:00.5"]}]),
        ("date not null", "0000-00-00", [{"null": False}], [{"null": True}]),
    ],
)
def test_an_operand_is_not_bent_to_fit_its_column_or_index(db, key, type, stored, matching, others):
    db.execute("set sql_mode = ''")
    db.create("t", f"id int, v {type}{key}", [[1, stored]])
    for test in matching + others:
        assert first_column(dataset(db), where={"v": test}) == [1] * (test in matching), test


@pytest.mark.parametrize(("test", "text"), [("day >= :x", "01/02/2026"), ("id in :x", "1,2"), ("id = :x", "abc")])
def test_a_text_param_that_the_server_misreads_fails_the_job(db, test, text):
    db.create("t", "id int, day date", [(0, "2025-01-01"), (1, "2026-03-01")])
    with pytest.raises(JobError, match="does not fit the type"):
        testing.run(
            SqlDataset("t", source=db.url, query=f"select * from t where {test}", params={"x": str}),
            {"params": {"x": text}},
        )


def test_a_blank_cell_that_the_query_takes_for_a_number_is_not_the_callers_mistake(db):
    db.create("t", "name text, amount text", [("é", "")])
    assert first_column(dataset(db, "select name, amount + 0 from t"), where={"name": {"eq": "é"}}) == ["é"]


@pytest.mark.parametrize("query", [None, "select * from t", "select * from (select * from t) as inner_rows"])
def test_a_tinyint_1_is_an_integer_that_takes_true_and_false_in_filters(db, query):
    db.create("t", "level tinyint(1), flag boolean", [(0, 0), (1, 1), (2, None), (5, 1), (-1, 0)])
    for format in ("jsonl", "parquet", "xlsx"):
        assert repr(exported(dataset(db, query), format=format)[1:3]) == "[[0, 0], [1, 1]]"
    assert cells(dataset(db, query)) == ["0", "1", "2", "5", "-1"]
    assert cells(dataset(db, query), where={"level": {"gte": 2}}) == ["2", "5"]
    assert cells(dataset(db, query), where={"level": {"in": [True, 5]}, "flag": {"eq": True, "lt": 2}}) == ["1", "5"]


def test_a_table_has_its_invisible_columns(db):
    db.create("t", "id int invisible default 7, name text")
    db.execute("insert into t values ('a')")
    assert exported(dataset(db)) == [["id", "name"], ["7", "a"]]
    assert exported(dataset(db), columns=["id"], where={"id": {"eq": 7}}) == [["id"], ["7"]]


def test_a_user_gets_the_columns_that_they_may_select(db):
    db.create("t", "id int, flag boolean, secret text, note text", [(1, True, "s", "n")])
    _, url = db.create_user("SELECT (id, flag), UPDATE (note) ON t")
    [offered] = tables_of(url, allow=["ann"])
    assert [column.name for column in offered.check()] == ["id", "flag"]
    assert exported(offered, "ann") == [["id", "flag"], ["1", "1"]]
    assert exported(offered, "ann", columns=["id"], where={"flag": {"eq": True}}) == [["id"], ["1"]]


def test_a_user_who_may_select_only_a_view_can_export_it(db):
    db.create("t", "id int, flag tinyint(1), body text, code char(36)", [(1, 1, "b", "c"), (2, 3, "b", "c")])
    db.execute("create or replace view shown as select * from t")
    _, url = db.create_user("SELECT ON shown")
    for relation in ({"table": "shown"}, {"query": "select * from shown"}):
        view = SqlDataset("v", source=url, **relation)
        assert len(view.check()) == 4
        assert exported(view, where={"id": {"lt": 9}})[1:] == [["1", "1", "b", "c"], ["2", "3", "b", "c"]]


@pytest.mark.parametrize("relation", [Relation(("t",)), Relation(query="select v from t order by v")])
def test_a_table_cannot_be_swapped_or_emptied_under_a_snapshot(db, relation):
    db.create("t", "v int", [[1]])
    db.create("fresh", "v int", [[2]])
    with closing(open_source(db.url).connect()) as session, db.server.connect(db.url) as other:
        session.begin([relation])
        other.query("set lock_wait_timeout = 1" if MYSQLD else "set lock_wait_timeout = 0")
        for change in ("truncate t", "rename table t to stale, fresh to t"):
            with pytest.raises(pymysql.OperationalError, match="Lock wait timeout"):
                other.query(change)


def test_a_statement_longer_than_a_packet_arrives_whole(db):
    with closing(log_in(parse_url(db.url))) as wire:
        for size in (2**24 - 24, 2**24):  # The first fills one packet exactly.
            assert wire.run(f"select length('{'x' * size}') as n") == [{"n": str(size)}]


@pytest.mark.parametrize("type", ["longtext", "varchar(9000)", "mediumblob"])
def test_order_by_sorts_long_values_by_all_of_their_length(db, type):
    db.create("essays", f"id int, body {type}", [(id, "é" * 8000 + end) for id, end in enumerate("cadb")] + [(4, None)])
    essays = SqlDataset("d", source=db.url, table="essays", order_by="body")
    assert first_column(essays) == [4, 1, 3, 0, 2]
    assert first_column(essays, rows=2) == [4, 1]
    assert first_column(essays, where={"id": {"eq": 9}}) == []
    for order, ids in [("e.`body`", [4, 1, 3, 0, 2]), ("2 desc limit 2;", [2, 0])]:
        assert first_column(SqlDataset("d", source=db.url, query=f"select * from essays e order by {order}")) == ids
    if type == "longtext":
        db.execute("insert into essays values (5, repeat('a', 1100000))")
        with pytest.raises(JobError, match="too long for the database to sort"):
            first_column(essays)
