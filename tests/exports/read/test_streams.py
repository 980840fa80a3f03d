"""Reading over several connections gives the file that one would, whatever the database is doing."""

import random
import re
import threading
from contextlib import contextmanager

import psycopg
import pytest

from exportjobs import ConfigError, JobError, SqlDataset, Unavailable, testing
from exportjobs.cli import config
from exportjobs.exports.datasets.request_checks import parse_request
from exportjobs.exports.datasets.snapshot import one_snapshot
from exportjobs.exports.read import prefetch as streams
from exportjobs.exports.read import ranges
from exportjobs.exports.sources.postgres import pages
from exportjobs.tasks.context import Context
from tests.support.databases import Database, export_threads, first_column
from tests.support.pgbouncer import PgBouncer
from tests.support.processes import eventually

ROWS = 20_000
IN_LAST_PARTITION = "select v from parted where id = 19000"
every_source = pytest.mark.parametrize("db", ["postgres", "sqlite", "mariadb"], indirect=True)


@pytest.fixture
def db(request, tmp_path):
    kind = getattr(request, "param", "postgres")
    with Database(kind, None if kind == "sqlite" else request.getfixturevalue(kind), tmp_path) as db:
        db.create("t", "id integer primary key, v integer, pad varchar(60)")
        db.execute(f"insert into t select n, n % 7, '{'x' * 50}' from ({db.numbers(ROWS)}) as numbers")
        db.execute(db.pick(mariadb="analyze table t", other="analyze t"))
        yield db


@pytest.fixture(autouse=True)
def readers(monkeypatch):
    """Makes ranges small, and holds the session that read each range."""
    monkeypatch.setattr(pages, "RANGE_BYTES", 64 << 10)
    monkeypatch.setattr(ranges, "FIRST_CELLS", 1500)
    monkeypatch.setattr(ranges, "MOST_ROWS", 700)
    sessions, fetch = [], streams._Reader._fetch
    monkeypatch.setattr(streams._Reader, "_fetch", lambda *given: sessions.append(given[1]) or fetch(*given))
    return sessions


@contextmanager
def reading(dataset, ctx=None, limit=None, sessions=None, **request):
    ctx = ctx or Context("job", None, {}, threading.Event())
    with dataset.read(ctx, parse_request(request, None), limit, None, sessions or {}) as rows:
        yield rows.frames


def pairs(frames):
    return [(int(id), int(v)) for frame in frames for id, v in frame.values.select("id", "v").rows()]


TABLES = {
    "parted|late": """
        create table parted (like t) partition by range (id);
        create table few partition of parted for values from (0) to (10);
        create table none partition of parted for values from (10) to (11);
        create table early (pad varchar(60), v integer, id integer not null);
        alter table parted attach partition early for values from (11) to (5000);
        create table late partition of parted default partition by list (v);
        create table late_1 partition of late for values in (1, 2);
        create table late_2 partition of late default;
        insert into parted table t; create index on parted (id); analyze parted;
        revoke select on few, early, late_1 from {reader}""",
    "hashed": """
        create table hashed (like t) partition by hash (id);
        create table hashed_0 partition of hashed for values with (modulus 2, remainder 0);
        create table hashed_1 partition of hashed for values with (modulus 2, remainder 1);
        insert into hashed table t; analyze hashed""",
    "small": "create table small as select 1 as n",
    "shown": "create view shown as select * from t",
    "api": "create schema api; create view api.t as select * from public.t where v = 1",
    "moment|###": """
        create function moment(integer) returns text stable language plpgsql as 'begin return now(); end';
        create operator ### (function = moment, rightarg = integer)""",
}


def add_tables(db, sql):
    db.execute("select 1", *(add.format(reader=db.reader) for names, add in TABLES.items() if re.search(names, sql)))


@pytest.fixture
def joined(monkeypatch):
    """Waits until that many connections are ready to read ranges."""
    added, add = [], streams._Reader.add_stream
    monkeypatch.setattr(streams._Reader, "add_stream", lambda reader: added.append(event := add(reader)) or event)
    return lambda count: eventually(lambda: len(added) >= count)


@pytest.mark.parametrize(
    ("options", "request_"),
    [
        ({"table": "t"}, {}),
        ({"table": "t"}, {"where": {"v": {"not_in": [3]}}, "columns": ["v", "id"], "format": "jsonl"}),
        ({"table": "t", "max_rows": ROWS}, {"rows": ROWS // 2 + 1}),
        ({"table": "t", "resume_by": "id"}, {"where": {"id": {"gt": 50}, "v": {"ne": 1}}, "columns": ["v"]}),
        ({"query": "select id, v + 1 as v from t where v > 0", "resume_by": "id"}, {}),
        ({"table": "parted"}, {}),
        ({"table": "parted"}, {"where": {"id": {"gt": 3000}}, "rows": ROWS // 2}),
        ({"table": "hashed"}, {}),
        ({"query": "select id, upper(pad) as pad from t where v <> 3 -- a comment"}, {"where": {"id": {"gt": 5}}}),
        ({"query": "with t as (select * from t where v > 1) select o.v, concat(id, 'x') from T as o;"}, {}),
        ({"query": "select * from t where v > (select min(n) from small)"}, {}),
        ({"query": "select * from parted where v > 0"}, {}),
        ({"query": "select * from late"}, {}),
        ({"query": "select * from t where v > current_setting('app.v')::int", "setup": "set local app.v = 1"}, {}),
    ],
)
def test_four_streams_write_the_file_that_one_does(db, readers, options, request_):
    add_tables(db, str(options))
    db.execute("update t set v = v where id % 3 = 0")  # The pages are then not in the order of the key.
    one = testing.run(SqlDataset("t", source=db.url, streams=1, **options), request_)
    assert len(readers) == 1
    four = testing.run(SqlDataset("t", source=db.url, streams=4, **options), request_)
    assert len(readers) > 10
    assert (four.content, four.job.warnings) == (one.content, ())
    eventually(lambda: not export_threads() and not db.other_sessions())


@pytest.mark.parametrize("db", ["sqlite", "mariadb"], indirect=True)
def test_a_source_that_cannot_share_a_snapshot_has_streams_only_on_request_and_says_so(db, readers):
    one = testing.run(SqlDataset("t", source=db.url, table="t", resume_by="id"))
    assert len(readers) == 1
    three = testing.run(SqlDataset("t", source=db.url, table="t", resume_by="id", streams=3))
    assert len(readers) > 10
    assert three.content == one.content
    assert [warning.code for warning in three.job.warnings] == ["several_snapshots"]


@every_source
@pytest.mark.parametrize(("keys", "fault"), [("null", "holds a NULL"), ("9000", "is not unique")])
def test_a_bad_key_loses_no_row_between_ranges(db, keys, fault):
    db.execute(f"create table u as select case when id between 9000 and 11000 then {keys} else id end as id from t")
    db.execute("create index by_id on u(id)", db.pick(mariadb="analyze table u", other="analyze u"))
    with pytest.raises(JobError, match=fault):
        testing.run(SqlDataset("u", source=db.url, table="u", resume_by="id", streams=4))


@pytest.mark.parametrize(
    ("options", "request_"),
    [
        ({"table": "t", "order_by": "v"}, {}),
        ({"table": "t"}, {"where": {"id": {"lt": 100}}}),
        ({"table": "t"}, {"rows": 10}),
        ({"table": "shown"}, {}),
        ({"query": "select id, v, now() from t", "resume_by": "id"}, {}),
        ({"query": "select id, sum(v) over (order by id) from t", "resume_by": "id"}, {}),
        ({"query": "select id + 0 as id, v, pad from t", "resume_by": "id"}, {}),
        ({"query": "select id, moment(v) from t", "resume_by": "id"}, {}),
        ({"query": "select id, ### v from t"}, {}),
        ({"query": "select id, current_date from t"}, {}),
        ({"query": "select id from t where random() < 2"}, {}),
        ({"query": "select * from t order by id"}, {}),
        ({"query": "select * from parted order by id"}, {}),
        ({"query": "select * from t limit 15000"}, {}),
        ({"query": "select distinct v from t"}, {}),
        ({"query": "select * from t where v < (select max(v) from t)"}, {}),
        ({"query": "select * from t where v < (select v from t limit 1)"}, {}),
        ({"query": f"select * from parted where id between 11 and 4999 and v = ({IN_LAST_PARTITION})"}, {}),
        ({"query": "select id from t union all select -id from t"}, {}),
        ({"query": "select id from t union all select n from small"}, {}),
        ({"query": "select id from t union all select 1"}, {}),
        ({"query": "select * from public.t"}, {}),
        ({"query": "select * from t", "setup": "set local search_path = api, public"}, {}),
    ],
)
def test_what_ranges_would_slow_down_or_change_is_read_whole(db, readers, options, request_):
    add_tables(db, str(options))
    assert testing.run(SqlDataset("t", source=db.url, streams=4, **options), request_).job.file.rows
    assert len(readers) == 1


@pytest.fixture
def may_follow(monkeypatch):
    """No stream but the first connects until this event is set."""
    event, follow = threading.Event(), streams._Reader.follow
    monkeypatch.setattr(streams._Reader, "follow", lambda *given: event.wait() and follow(*given))
    yield event
    event.set()


@pytest.mark.parametrize(
    ("value", "setup"),
    [
        ("current_setting('app.began')", "select set_config('app.began', now()::text, true)"),
        ("'now'::timestamptz::text", ()),
    ],
)
def test_a_stream_whose_clock_would_give_other_rows_stays_out(db, readers, may_follow, value, setup):
    dataset = SqlDataset("t", source=db.url, query=f"select id, {value} as v from t", setup=setup, streams=4)
    with reading(dataset) as frames:
        may_follow.set()
        eventually(lambda: len(export_threads()) == 1)
        values = [v for frame in frames for v in frame.values["v"]]
    assert (len(values), len(set(values)), len(set(readers))) == (ROWS, 1, 1)


def test_a_tenants_query_under_row_security_is_split_and_keeps_to_its_rows(db, readers):
    db.execute("create index on t (v); alter table t enable row level security; create policy p on t using (id > 99)")
    dataset = SqlDataset("t", source=db.url, query="select id from t where v = :owner", streams=4)
    found = testing.run(dataset, owner="3").content.split()[1:]
    assert list(map(int, found)) == [id for id in range(100, ROWS + 1) if id % 7 == 3]
    assert len(readers) > 3


@pytest.mark.parametrize("options", [{}, {"resume_by": "id"}])
def test_beside_a_writer_four_streams_give_exactly_the_rows_of_one_snapshot(db, joined, readers, may_follow, options):
    before, draw, found = db.execute("select id, v from t order by id"), random.Random(1), []
    with reading(SqlDataset("t", source=db.url, table="t", streams=4, **options)) as frames:
        db.execute("update t set v = -1 where id % 5 = 0")
        may_follow.set()
        joined(4)
        for count, frame in enumerate(frames):
            found += pairs([frame])
            db.execute(
                f"insert into t values ({ROWS + 1 + count}, 0, ''), ({-count}, 0, '')",
                f"update t set v = v + 1 where id % 97 = {draw.randrange(97)}",
                f"delete from t where id % 101 = {draw.randrange(101)}",
            )
        db.execute("vacuum t")
    assert found == before
    assert len(set(readers)) > 1


@contextmanager
def waiting_alter(db):
    with psycopg.connect(db.admin_url, autocommit=True) as other:
        alter = threading.Thread(target=other.execute, args=["alter table t alter v type bigint"])
        alter.start()
        eventually(lambda: db.execute("select 1 from pg_locks where not granted"))
        yield
        alter.join(30)
        assert not alter.is_alive()


@pytest.mark.parametrize("moment", ["before the followers", "after the followers"])
def test_an_alter_in_the_middle_hangs_no_one(db, joined, readers, may_follow, moment):
    before = db.execute("select id, v from t")
    read = reading(SqlDataset("t", source=db.url, table="t", streams=4))
    frames = read.__enter__()
    if moment == "after the followers":
        may_follow.set()
        joined(4)
    with waiting_alter(db):
        if not may_follow.is_set():
            may_follow.set()
            eventually(lambda: len(db.execute("select 1 from pg_locks where not granted")) > 1)
        assert pairs(frames) == before
        read.__exit__(None, None, None)
    assert (len(set(readers)) == 1) == (moment == "before the followers")
    eventually(lambda: not export_threads() and not db.other_sessions())


def test_an_export_goes_on_with_the_connections_that_it_can_get(db, postgres, readers):
    expected = testing.run(SqlDataset("t", source=db.url, table="t", streams=1)).content
    eventually(lambda: not db.other_sessions())
    db.execute(f"alter role {db.reader} connection limit 1")
    assert testing.run(SqlDataset("t", source=db.url, table="t", streams=4)).content == expected
    with PgBouncer(postgres, connections=1) as pooler:
        assert testing.run(SqlDataset("t", source=pooler.through(db.url), table="t", streams=4)).content == expected
        eventually(lambda: not export_threads())


def test_a_stream_that_is_dropped_fails_the_read_and_leaves_nothing(db, joined):
    with pytest.raises(Unavailable), reading(SqlDataset("t", source=db.url, table="t", streams=2)) as frames:
        joined(2)
        db.execute(f"select pg_terminate_backend({max(pid for pid, _ in db.other_sessions())}, 10000)")
        pairs(frames)
    eventually(lambda: not export_threads() and not db.other_sessions())


@every_source
def test_datasets_on_one_source_can_share_a_snapshot(db):
    ctx, request = Context("job", None, {}, threading.Event()), parse_request({}, None)
    before = db.execute("select id, v from t order by id")
    members = [
        SqlDataset("limited", source=db.url, table="t", resume_by="id", streams=4),
        SqlDataset("query", source=db.url, query="select * from t order by id"),
        SqlDataset("table", source=db.url, table="t", order_by="id"),
    ]
    with one_snapshot(ctx, [(member, request) for member in members]) as sessions:
        for count, (member, limit) in enumerate(zip(members, [ROWS // 2, None, None], strict=True)):
            with reading(member, ctx, limit, sessions) as frames:
                assert pairs(frames) == before[:limit]
            db.execute("update t set v = v + 1 where id % 50 = 0", f"delete from t where id = {count + 1}")
    assert not ctx.warnings


def test_the_toml_file_sets_streams_and_source_timezone(tmp_path):
    dataset = 'source = "sqlite:///shop.db"\ntable = "t"\nstreams = 3\nsource_timezone = "Asia/Tokyo"'
    (tmp_path / "jobs.toml").write_text(f"[datasets.t]\n{dataset}")
    loaded = config.load(tmp_path / "jobs.toml")[0].tasks["t"]
    assert (loaded.streams, loaded.source_timezone) == (3, "Asia/Tokyo")


@pytest.mark.parametrize("count", [0, 17, "4", True])
def test_a_wrong_number_of_streams_is_refused(count):
    with pytest.raises(ConfigError, match="streams must be a whole number from 1 to 16"):
        SqlDataset("t", source="sqlite:///shop.db", table="t", streams=count)


@pytest.mark.parametrize("db", ["mariadb"], indirect=True)
@pytest.mark.parametrize("type", ["char", "varchar"])
def test_a_key_with_a_nopad_collation_gives_every_row_or_is_refused(db, readers, type):
    if "MariaDB" not in db.execute("select version()")[0][0]:
        pytest.skip("only MariaDB has these collations")
    keys = [(f"{n}{ending}",) for n in range(2000) for ending in ("", "\t", "\x01a", "a")]
    db.create("u", f"k {type}(9) character set utf8mb4 collate utf8mb4_nopad_bin primary key", keys)
    db.execute("analyze table u")
    dataset = SqlDataset("u", source=db.url, table="u", resume_by="k", streams=4)
    if type == "char":
        with pytest.raises(JobError, match=r"nopad collation.*make it a varchar"):
            testing.run(dataset)
    else:
        assert first_column(dataset) == sorted(key for (key,) in keys)
        assert len(readers) > 4


@every_source
def test_guessed_ranges_lose_no_row_where_the_spacing_of_the_keys_changes(db, readers):
    keys = "case when id < 5000 then id - 3000 when id < 9000 then id * 3 when id < 15000 then id * 9000"
    db.create("u", "id integer primary key, v integer")
    db.execute(f"insert into u select {keys} else {2**31 - 1} - ({ROWS} - id) end, v from t")
    db.execute(db.pick(mariadb="analyze table u", other="analyze u"))
    with reading(SqlDataset("u", source=db.url, table="u", resume_by="id", streams=4)) as frames:
        assert pairs(frames) == db.execute("select id, v from u order by id")
    assert 10 < len(readers) < 100


@pytest.mark.parametrize(
    "statements",
    [
        "create table u (id integer, v integer, pad text, primary key (id, v)); insert into u values (1, 1), (1, 2)",
        "create table u (id integer, v integer primary key, pad text); insert into u values (1, 1), (1, 2)",
        "create table u (like t including all); create table child () inherits (u);"
        " insert into u values (1); insert into child values (1)",
    ],
)
def test_a_primary_key_that_does_not_make_the_key_unique_is_not_trusted(db, statements):
    db.execute(statements)
    with pytest.raises(JobError, match="is not unique"):
        testing.run(SqlDataset("u", source=db.url, table="u", resume_by="id"))
