"""What holds for a `SqlDataset` on every database."""

import base64
import collections
import logging
import threading
from contextlib import contextmanager
from datetime import date, datetime, time
from decimal import Decimal
from uuid import UUID

import psycopg
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exportjobs import ConfigError, InvalidRequest, JobError, Manager, SqlDataset, Unavailable, testing
from exportjobs.exports import formats, tables_of
from exportjobs.exports.formats.csv.writer import CsvWriter
from exportjobs.exports.read.prefetch import fetched
from exportjobs.exports.sources.interruptible import connected
from exportjobs.exports.sql.select import Relation, Select
from exportjobs.exports.write.frame_reader import FrameReader
from tests.support.databases import Database, export_threads, exported, first_column
from tests.support.mariadb import MYSQLD
from tests.support.processes import eventually, free_port
from tests.support.readers import parquet_table

FORMATS = list(formats.FORMATS)
EXACT = {"escape_formulas": False}
HOSTILE = ["' or 1=1 --", "\\' or 1=1 -- ", '"; drop table t; --', "a\r\nb", "%s %(x)s ? :owner $1", "\\", "../😀"]


@pytest.fixture(scope="module", params=["sqlite", "postgres", "mariadb"])
def db(request, tmp_path_factory):
    server = None if request.param == "sqlite" else request.getfixturevalue(request.param)
    with Database(request.param, server, tmp_path_factory.mktemp("source")) as db:
        db.create(
            "orders",
            "id integer primary key, status varchar(10), total decimal(8, 2), placed date, weight double precision",
            [
                (1, "paid", "10.50", "2026-01-03", 0.1),
                (2, "open", "200.25", "2026-01-01", 1.5),
                (3, None, None, None, None),
                (4, "paid", "99.99", "2026-01-02", 2.5),
            ],
        )
        yield db


@pytest.fixture
def jobs(tmp_path):
    store = f"sqlite:///{tmp_path}/jobs.db"
    with Manager(store=store, results=tmp_path / "results", attempts=1, shutdown_deadline=0) as manager:
        yield manager


@pytest.fixture
def at_frame(monkeypatch):
    """`at_frame(n, action)` runs the action as an export's format takes its nth frame."""
    take = FrameReader.take

    def arrange(number, action):
        counts = collections.Counter()

        def watched(feed, rows):
            counts[feed] += 1
            if counts[feed] == number:
                action()
            return take(feed, rows)

        monkeypatch.setattr(FrameReader, "take", watched)

    return arrange


def dataset(db, query=None, **options):
    return SqlDataset("d", source=db.url, query=query, **options)


def padded(db, count):
    """A query for `count` numbered rows of a kilobyte each."""
    return f"select n, '{'x' * 1000}' as pad from ({db.numbers(count)}) as numbers"


def leaves_nothing(db):
    return eventually(lambda: not export_threads() and not db.other_sessions())


# Choosing rows


@pytest.mark.parametrize(
    ("where", "ids"),
    [
        ({"status": {"eq": "paid"}}, [1, 4]),
        ({"status": {"ne": "paid"}}, [2]),
        ({"status": {"in": ["open", "lost"]}}, [2]),
        ({"status": {"in": []}}, []),
        ({"status": {"null": True}}, [3]),
        ({"status": {"null": False}, "total": {"gte": Decimal("99.99")}}, [2, 4]),
        ({"total": {"gt": "10.5", "lt": 200}}, [4]),
        ({"placed": {"lte": "2026-01-02"}}, [2, 4]),
        ({"weight": {"eq": Decimal("0.1")}}, [1]),
        ({"id": {"lt": 10**30, "gt": -1}}, [1, 2, 3, 4]),
        ({"id": {"in": list(range(3, 10_003))}}, [3, 4]),
    ],
)
def test_where_filters_a_table_and_a_query_alike(db, where, ids):
    for relation in ({"table": "orders"}, {"query": "select * from orders"}):
        assert first_column(dataset(db, order_by="id", **relation), where=where) == ids


@pytest.mark.parametrize(
    "relation",
    [
        {"table": "orders", "order_by": "total DESC, id"},
        {"query": "select * from orders", "order_by": ["Total desc"]},
        {"query": "select * from orders order by total desc"},
        {"query": "with o as (select * from orders) select * from o order by total desc limit 9; -- all"},
    ],
)
def test_the_order_holds_after_filtering_and_choosing(db, relation):
    ordered = dataset(db, **relation)
    assert [id for id in first_column(ordered) if id != 3] == [2, 4, 1]
    assert first_column(ordered, columns=["id"], where={"status": {"null": False}}) == [2, 4, 1]
    assert first_column(ordered, columns=["id"], where={"status": {"eq": "paid"}}, rows=1) == [4]


def test_repeated_names_get_a_suffix_and_can_be_chosen(db):
    joined = dataset(db, "select a.id, b.id, 7 as id_2 from orders a join orders b on b.id = a.id + 1 order by 1")
    assert exported(joined, rows=1) == [["id", "id_3", "id_2"], ["1", "2", "7"]]
    assert exported(joined, columns=["id_3"], where={"id_3": {"gt": 3}}) == [["id_3"], ["4"]]


@pytest.mark.parametrize("format", FORMATS)
def test_a_filter_that_matches_nothing_gives_a_real_file(db, format):
    table = exported(dataset(db, table="orders"), format=format, columns=["total", "id"], where={"id": {"lt": 0}})
    assert table == ([] if format == "jsonl" else [["total", "id"]])


def test_a_computed_column_can_be_filtered(db):
    counts = dataset(db, "select status, count(*) as n from orders group by status")
    assert first_column(counts, where={"n": {"gte": 2, "lt": 10}}) == ["paid"]


@pytest.mark.parametrize("db", ["sqlite", "mariadb"], indirect=True)
def test_a_uuid_matches_its_bare_digits_in_a_column_too_short_for_hyphens(db):
    key = UUID(int=10)
    db.create("bare", "id integer, v char(32)", enumerate([key.hex, "x-y", db.pick(sqlite=str(key), other=key.hex)]))
    bare = dataset(db, table="bare", order_by="id")
    assert first_column(bare, where={"v": {"eq": str(key)}}) == [0, 2]
    assert first_column(bare, where={"v": {"ne": str(key), "in": ["x-y", str(key)]}}) == [1]


def test_a_param_may_be_the_querys_limit(db):
    top = dataset(db, "select id from orders order by id desc limit :top", params={"top": int})
    assert [column.name for column in top.check()] == ["id"]
    assert first_column(top, params={"top": 3}, rows=2) == [4, 3]


def test_mistakes_about_columns_are_refused_at_submit(db):
    orders = dataset(db, table="orders")
    assert [(column.name, column.type) for column in orders.describe().columns[::3]] == [
        ("id", "integer"),
        ("placed", "date"),
    ]
    with pytest.raises(InvalidRequest, match=r"no column 'totl'; did you mean 'total'\?"):
        orders.validate({"columns": ["totl"]}, None)
    with pytest.raises(InvalidRequest, match=r"where\.placed\.gt must be a date"):
        orders.validate({"where": {"placed": {"gt": "soon"}}}, None)


def test_what_could_not_be_checked_at_submit_is_checked_at_run(db):
    later = dataset(db, table="later")
    assert later.describe().columns is None
    db.create("later", "total integer")
    with pytest.raises(JobError, match=r"no column 'totl'; did you mean 'total'\?"):
        testing.run(later, {"columns": ["totl"]})


def test_max_rows_fails_a_larger_result(db):
    assert len(first_column(dataset(db, table="orders", max_rows=4))) == 4
    with pytest.raises(JobError, match="limit of 3 rows"):
        testing.run(dataset(db, table="orders", max_rows=3))


# Queries and params


def test_a_query_runs_as_typed(db):
    one = db.pick(postgres="id::int", other="id")
    query = f"\ufeff-- it's :y\r\nselect {one} as id, ':x' as x /* :z */ from orders where status like 'op%' ; -- end"
    assert exported(dataset(db, query)) == [["id", "x"], ["2", ":x"]]


def test_params_are_typed_and_may_have_defaults(db):
    query = "select id from orders where placed >= :since and total < :most and (:status is null or status = :status)"
    params = {"since": (date, date(2026, 1, 2)), "most": Decimal, "status": (str, None)}
    orders = dataset(db, query, params=params, order_by="id")
    assert first_column(orders, params={"most": 1000}) == [1, 4]
    assert first_column(orders, params={"most": "99.99", "since": "2026-01-01"}) == [1]
    assert first_column(orders, params={"most": 1000, "since": "2026-01-01", "status": "open"}) == [2]


@pytest.mark.parametrize(("ids", "inside", "outside"), [([4, 1], [1, 4], [2, 3]), ([], [], [1, 2, 3, 4])])
def test_a_list_param_follows_in(db, ids, inside, outside):
    for test, expected in {"in (:ids)": inside, "in :ids": inside, "not in (:ids)": outside}.items():
        orders = dataset(db, f"select id from orders where id {test} order by id", params={"ids": list[int]})
        assert first_column(orders, params={"ids": ids}) == expected


@pytest.mark.parametrize("kind", ["text", "integer", "uuid"])
def test_an_owner_gets_its_own_rows_and_no_lookalike_does(db, kind):
    mine, theirs, lookalikes = {
        "text": ("acme", "other", ["ACME", "acme ", "ácme", "0", *HOSTILE[:2]]),
        "integer": (2**53 + 1, 2**53, [f"{2**53 + 1}abc", f"{2**53 + 1} or 1=1"]),
        "uuid": (str(UUID(int=10)), str(UUID(int=11)), ["0", str(UUID(int=10)) + "x"]),
    }[kind]
    uuid = db.pick(sqlite="text", postgres="uuid", mariadb="char(36)" if MYSQLD else "uuid")
    column = {"text": "varchar(40)", "integer": "bigint", "uuid": uuid}[kind]
    db.create("tenants", f"id integer, tenant {column}", [(1, mine), (2, theirs)])
    tenants = dataset(db, "select id, tenant from tenants where tenant = :owner or id < 0")
    assert first_column(tenants, mine) == [1]
    assert first_column(tenants, mine, where={"id": {"eq": 2}}) == []
    for owner in lookalikes:
        try:
            assert first_column(tenants, owner) == []
        except JobError as error:
            assert kind != "text", error


def test_hostile_text_stays_text_in_params_filters_owners_and_names(db):
    name = "a\"`'; -- %s :x"
    db.create(db.quote(name), f"id integer, {db.quote(name)} varchar(40)", enumerate(HOSTILE))
    query = f"select * from {db.quote(name)} where {db.quote(name)} = :p and {db.quote(name)} = :owner"
    for index, text in enumerate(HOSTILE):
        chosen = {"where": {name: {"eq": text, "in": [text]}}, "columns": [name, "id"], "options": EXACT}
        expected = [[name, "id"], [text, str(index)]]
        assert exported(dataset(db, table=(name,)), **chosen) == expected
        assert exported(dataset(db, query, params={"p": str}), text, params={"p": text}, **chosen) == expected


def test_a_databases_tables_are_offered_but_never_our_own(db):
    db.create("exportjobs_keys", "secret integer")
    db.execute("create view paid as select id from orders where status = 'paid'")
    offered = {dataset.name: dataset for dataset in tables_of(db.url, allow=["ann"])}
    assert "orders" in offered
    assert "exportjobs_keys" not in offered
    assert sorted(first_column(offered["paid"], "ann")) == [1, 4]
    callers = [("ann", False), ("bob", False), ("bob", True)]
    assert [offered["paid"].allows(*caller) for caller in callers] == [True, False, True]
    assert not tables_of(db.url)[0].allows("ann")


# Values


@pytest.mark.parametrize("format", FORMATS)
def test_null_and_empty_text_stay_apart_as_the_only_column(db, format):
    db.create("lone", "id integer, v text", enumerate([None, "", None, "x^", "\ufeffa", "\\.", None]))
    lone = dataset(db, table="lone", order_by="id")
    assert exported(lone, format=format, columns=["v"])[1:] == [
        [None],
        [""],
        [None],
        ["x^"],
        ["\ufeffa"],
        ["\\."],
        [None],
    ]


@pytest.mark.parametrize("text", ["x^", "x\x01", "\ufeffa", "\x1f\x8b", "a\r", '"'])
def test_the_first_bytes_of_a_result_are_never_taken_for_a_signature(db, text):
    db.create("first", "v text", [(text,)])
    assert first_column(dataset(db, table="first")) == [text]
    repeated = dataset(db, f"select v from first, ({db.numbers(200_000)}) as numbers")
    assert parquet_table(testing.run(repeated, {"format": "parquet"}).content)["v"].unique().to_pylist() == [text]


def test_only_text_is_guarded_against_formulas(db):
    db.create("guarded", "n integer, phone text, formula text", [(-42, "+380 99", "=1+1")])
    result = testing.run(dataset(db, table="guarded"))
    assert result.content.splitlines()[1] == b"-42,+380 99,'=1+1"
    assert [(warning.code, warning.count) for warning in result.job.warnings] == [("formulas_escaped", 1)]


def test_a_workbook_keeps_long_numbers_and_early_dates_as_text(db):
    db.create("cells", "id bigint, born date, note text", [(1100108628127863, "1899-12-29", "a\x0bb_x000B_")])
    assert exported(dataset(db, table="cells"), format="xlsx")[1] == ["1100108628127863", "1899-12-29", "a\x0bb_x000B_"]


@pytest.mark.parametrize("format", ["csv", "jsonl", "parquet"])
def test_a_value_after_a_hundred_thousand_nulls_is_kept(db, format):
    late = dataset(db, f"select case when n > 100000 then 'late' end as v from ({db.numbers(100_001)}) as numbers")
    assert exported(late, format=format)[1:] == [[None]] * 100_000 + [["late"]]


def test_blocks_are_bounded_in_bytes(db, monkeypatch):
    cell = db.pick(sqlite="hex(zeroblob(500000))", other="repeat('x', 1000000)")
    query = f"select case when n > 1000 then {cell} else '' end as v from ({db.numbers(1064)}) as numbers"
    sizes = []
    monkeypatch.setattr(CsvWriter, "write", lambda _, frame: sizes.append(frame.values["v"].str.len_bytes().sum()))
    testing.run(dataset(db, query))
    assert sum(sizes) == 64_000_000
    assert max(sizes) < 32_000_000


TEXT = st.text(st.sampled_from('",\r\n\t\\N. =') | st.characters(codec="utf-8", exclude_characters="\0"), max_size=8)
# For each column: its values, and how to read one from a file's text.
ROUND_TRIP = {
    "i bigint": (st.integers(-(2**63), 2**63 - 1), int),
    "f double precision": (st.floats(allow_nan=False, allow_infinity=False), float),
    "m decimal(14, 4)": (st.decimals(-(10**9), 10**9, places=4), lambda value: Decimal(str(value))),
    "t text": (TEXT, str),
    "d date": (st.dates(), date.fromisoformat),
    "c time(6)": (st.times(), time.fromisoformat),
    "s {timestamp}": (st.datetimes(), datetime.fromisoformat),
    "b {bytes}": (st.binary(max_size=8), base64.b64decode),
}


def read_back(cell, parse):
    if isinstance(cell, datetime) and parse == date.fromisoformat:  # a workbook has one kind of cell for both
        return cell.date()
    return parse(cell) if isinstance(cell, str | int | float) else cell


@settings(max_examples=5)
@given(st.lists(st.tuples(*(st.none() | values for values, _ in ROUND_TRIP.values())), min_size=8, max_size=30))
def test_random_rows_read_back_equal_from_every_format(db, postgres, rows):
    def declared(timestamp, bytes):
        return "id integer, " + ", ".join(ROUND_TRIP).format(timestamp=timestamp, bytes=bytes)

    rows = [(index, *row) for index, row in enumerate(rows)]
    stored = [[str(value) if isinstance(value, Decimal | date | time) else value for value in row] for row in rows]
    db.create("trip", declared(*db.pick(postgres=("timestamp", "bytea"), other=("datetime(6)", "blob"))), stored)
    trip, parsers = dataset(db, table="trip", order_by="id"), [int, *(parse for _, parse in ROUND_TRIP.values())]
    for format in FORMATS:
        found = [tuple(map(read_back, row, parsers)) for row in exported(trip, format=format, options=EXACT)[1:]]
        if format == "xlsx":  # openpyxl rounds a time to milliseconds
            assert [(*row[:6], row[8]) for row in found] == [(*row[:6], row[8]) for row in rows]
        else:
            assert found == rows
    with copied(postgres, declared("timestamp", "text"), testing.run(trip, {"options": EXACT}).content) as found:
        assert [tuple(map(read_back, row, parsers)) for row in found] == rows


@contextmanager
def copied(postgres, columns, content):
    """The rows that PostgreSQL's COPY FROM reads in a CSV file."""
    with psycopg.connect(postgres.url()) as connection, connection.cursor() as cursor:
        cursor.execute(f"CREATE TEMPORARY TABLE copied ({columns})")
        with cursor.copy("COPY copied FROM STDIN (FORMAT csv, HEADER)") as copy:
            copy.write(content)
        yield cursor.execute("SELECT * FROM copied ORDER BY id").fetchall()


# Snapshots, faults and cancel


def test_rows_that_tie_come_once_each_from_one_snapshot(db, at_frame):
    db.create("ties", "n integer, pad text")
    db.execute(f"insert into ties {padded(db, 20_000)}")
    for order in ({}, {"order_by": "pad"}):
        [(low, high)] = db.execute("select min(n), max(n) from ties")
        at_frame(1, lambda: db.execute("update ties set n = n + 1000000"))
        assert sorted(first_column(dataset(db, table="ties", **order))) == [*range(low, high + 1)]


def test_a_source_cannot_be_written_to(db):
    queries = ["delete from orders returning id", "select 1; delete from orders", "select 1) q; delete from orders; --"]
    if db.kind == "mariadb" and MYSQLD:  # MySQL has no sequences.
        db.execute("create function empty_orders() returns int begin delete from orders; return 1; end")
        queries.append("select empty_orders()")
    elif db.server:
        db.execute("create sequence tickets")
        queries.append(db.pick(postgres="select nextval('tickets')", mariadb="select nextval(tickets)"))
    for query in queries:
        with pytest.raises(JobError):
            testing.run(SqlDataset("d", source=db.admin_url, query=query))
    assert db.execute("select count(*) from orders") == [(4,)]


@pytest.mark.parametrize(
    "relation", [{"query": "select secret from orders"}, {"table": "orders", "order_by": "secret"}]
)
def test_bad_sql_fails_at_once_and_only_the_operator_learns_why(db, jobs, caplog, relation):
    broken = jobs.register(dataset(db, attempts=3, **relation))
    with caplog.at_level(logging.INFO):
        job = jobs.wait(jobs.submit(broken).id)
    assert (job.status, job.attempt, job.error_code) == ("failed", 1, "source_error")
    assert "secret" not in job.error
    assert "secret" in caplog.text
    with pytest.raises(ConfigError, match="secret"):
        broken.check()


def test_a_query_that_fails_after_many_rows_gives_no_file(db, jobs):
    fault = db.pick(sqlite="abs(-9223372036854775807 - n / n)", postgres="1 / (n - n)", mariadb="exp(n)")
    jobs.register(dataset(db, f"select case when n = 30000 then {fault} end, pad from ({padded(db, 30_000)}) as p"))
    job = jobs.wait(jobs.submit("d").id)
    assert (job.status, job.error_code, job.file) == ("failed", "source_error", None)
    assert leaves_nothing(db)


def test_a_source_that_is_down_accepts_the_job_and_is_a_passing_error(db):
    url = db.url.replace(f":{db.server.port}/", f":{free_port()}/") if db.server else db.url + ".gone"
    with pytest.raises(Unavailable, match="the dataset's database is not available"):
        testing.run(SqlDataset("d", source=url, table="orders"), {"columns": ["id"]})


@pytest.mark.parametrize("db", ["postgres", "mariadb"], indirect=True)
def test_a_connection_that_drops_in_mid_export_is_a_passing_error(db, at_frame):
    kill = db.pick(postgres="select pg_terminate_backend({})", mariadb="kill {}")
    leaves_nothing(db)
    at_frame(3, lambda: db.execute(*(kill.format(session) for session, _ in db.other_sessions())))
    with pytest.raises(Unavailable):
        testing.run(dataset(db, padded(db, 1_000_000)))
    assert leaves_nothing(db)


def test_a_writer_that_fails_ends_the_statement(db, at_frame):
    at_frame(2, lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        testing.run(dataset(db, padded(db, 10**9 if db.server else 50_000)))  # SQLite spools a query's rows to disk
    assert not export_threads()
    assert leaves_nothing(db)


def blocked(db):
    endless = f"select count(*) as n from ({db.numbers(10**15)})"
    return db.pick(sqlite=endless, postgres="select pg_sleep(600)", mariadb="select sleep(600)")


def test_cancel_stops_a_blocked_statement_and_leaves_nothing(db, jobs, tmp_path):
    def is_blocked():
        if not db.server:
            return jobs.get(job.id).status == "running"
        return export_threads() and any("sleep" in statement for _, statement in db.other_sessions())

    job = jobs.submit(jobs.register(dataset(db, blocked(db))))
    eventually(is_blocked)
    jobs.cancel(job.id)
    assert jobs.wait(job.id, timeout=30).status == "canceled"
    assert leaves_nothing(db)
    assert not [path for path in (tmp_path / "results").rglob("*") if path.is_file()]


def test_a_cancel_just_before_the_statement_stops_it(db):
    stops, relation = [], Relation(query=blocked(db))
    with connected(dataset(db, blocked(db)).source, lambda stop: stops.append(stop) or list) as session:
        columns = tuple(session.describe(relation))
        interrupt, missed = session.interrupt, threading.Event()
        session.interrupt = lambda: (interrupt(), missed.set())
        stops[-1]()
        missed.wait()
        with pytest.raises((JobError, Unavailable)), fetched(session, Select(relation, columns, columns)) as frames:
            list(frames)
    assert leaves_nothing(db)
