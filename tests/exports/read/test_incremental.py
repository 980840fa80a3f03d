"""`changed_by` and `since`: increments may repeat a row, and never miss one."""

import subprocess
import sys
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

import psycopg
import pytest

from exportjobs import ConfigError, InvalidRequest, JobError, Manager, RowsDataset, SqlDataset, testing
from exportjobs.exports.read.cursors import Cursor
from exportjobs.exports.sources.postgres import horizon
from exportjobs.store import credentials
from tests.support import released
from tests.support.databases import Database
from tests.support.increments import OVERLAP, Follower
from tests.support.processes import eventually


def only(*kinds):
    return pytest.mark.parametrize("db", kinds, indirect=True)


def test_an_increment_holds_the_changed_rows_and_those_with_no_time(db):
    zoned = db.pick(postgres="timestamptz", mariadb="timestamp null", sqlite="text")
    db.create("t", f"id integer, v integer, at {zoned}", [(1, 0, "2020-01-01"), (2, 0, "2020-01-01"), (3, 0, None)])
    follower = Follower(db.url, "AT", columns=["id", "v"])
    assert follower.pull() == [1, 2, 3]
    assert follower.pull() == db.pick(sqlite=[1, 2, 3], other=[3])  # SQLite's cursor stays behind the newest row.
    db.execute("update t set v = 1, at = current_timestamp where id = 2")
    assert follower.pull(format="csv") == db.pick(sqlite=[1, 2, 3], other=[2, 3])
    assert follower.pull() == [2, 3]


@pytest.mark.parametrize("zone", ["America/Los_Angeles", "Atlantic/Azores", "Europe/Paris", "Pacific/Auckland"])
@pytest.mark.parametrize(("type", "is_told"), [("datetime", True), ("datetime", False), ("date", False)])
@only("sqlite")
def test_local_times_in_any_zone_lose_no_row_even_as_the_clocks_go_back(db, clock, zone, type, is_told):
    db.create("t", f"id integer, v integer, at {type}", [(-2, 0, "2024-10-01"), (-1, 0, "2024-10-10")])
    follower = Follower(db.url, overlap=0, source_timezone=zone if is_told else None)
    for id in range(6):
        db.execute(f"insert into t values ({id}, 0, '{clock.stamp(zone)[: 10 if type == 'date' else None]}')")
        clock.advance(minutes=17)
        assert id in (ids := follower.pull())
        assert id == 0 or -2 not in ids
        clock.advance(minutes=17)


def test_a_row_in_utc_says_nothing_about_the_zone_of_the_others(db, clock):
    db.create("t", f"id integer, v integer, at {db.naive}", [(0, 0, "2020-01-01"), (1, 0, clock.stamp())])
    follower = Follower(db.url)
    follower.pull()
    clock.advance(minutes=10)
    db.execute(f"insert into t values (2, 0, '{clock.stamp('Etc/GMT+12')}')")
    assert follower.pull() == [1, 2]


@only("sqlite")
def test_a_row_from_the_east_does_not_move_the_cursor_past_an_open_writer_in_the_west(db, clock):
    db.create("t", "id integer, v integer, at datetime", [(0, 0, clock.stamp("Pacific/Kiritimati"))])
    follower = Follower(db.url)
    with closing(db.connect()) as writer:
        writer.execute("begin")
        writer.execute(f"insert into t values (1, 0, '{clock.stamp('Etc/GMT+12')}')")
        clock.advance(days=1)
        assert follower.pull() == [0]
        writer.execute("commit")
    assert follower.pull() == [0, 1]


def test_a_column_of_whole_seconds_loses_no_row_to_the_cursors_fraction(db, clock):
    db.create("t", f"id integer, v integer, at {db.naive}", [(0, 0, "2020-01-01")])
    follower = Follower(db.url, overlap=0.25, source_timezone="UTC")
    db.execute(f"insert into t values (1, 0, '{clock.stamp()}{db.pick(sqlite='.4', other='')}')")
    follower.pull()
    db.execute(f"insert into t values (2, 0, '{clock.stamp()}')")
    assert follower.pull() == [1, 2]


@pytest.mark.parametrize("change", ["insert into t values (9, 1, '{}')", "update t set v = 1, at = '{}' where id = 1"])
def test_a_row_that_commits_days_late_is_in_the_next_export(db, clock, change):
    """The update leaves the stamp as it was, so only the row's values show it."""
    db.create("t", f"id integer primary key, v integer, at {db.naive}", [(0, 0, "2020-01-01"), (1, 0, clock.stamp())])
    follower = Follower(db.url, source_timezone="UTC")
    follower.pull()
    with closing(db.connect()) as writer:
        writer.cursor().execute("begin")
        writer.cursor().execute(change.format(clock.stamp()))
        for _ in range(3):
            clock.advance(days=1)
            follower.pull()
        writer.cursor().execute("commit")
    assert 0 not in follower.pull()
    assert follower.copy == dict(db.execute("select id, v from t"))


@only("mariadb")
def test_a_transaction_with_too_many_rows_to_compare_loses_none(db, clock, monkeypatch):
    monkeypatch.setattr("exportjobs.exports.sources.mysql.horizon.MOST_ROWS", 2)
    monkeypatch.setattr("exportjobs.exports.sources.mysql.horizon.BUCKETS", 1)
    db.create("t", "id integer primary key, v integer, at datetime", [(n, 0, f"2020-01-0{n}") for n in range(1, 6)])
    follower = Follower(db.url, source_timezone="UTC")
    with closing(db.connect()) as writer:
        writer.begin()
        writer.query(f"insert into t values (9, 0, '{clock.stamp()}')")
        clock.advance(days=1)
        follower.pull()
        writer.commit()
    assert [follower.pull(), follower.pull()] == [[2, 3, 4, 5, 9], []]


@only("postgres")
@pytest.mark.parametrize("is_own_role", [False, True])
def test_a_transaction_that_reads_for_long_and_then_writes_now_loses_no_row(db, is_own_role):
    db.create("t", "id integer, v integer, at timestamptz", [(0, 0, "2020-01-01")])
    follower = Follower(db.admin_url if is_own_role else db.url, overlap=0)
    follower.pull()
    with psycopg.connect(db.admin_url) as writer:
        writer.execute("select 1")
        time.sleep(1.1)  # A cursor counts in whole seconds.
        assert follower.pull() == []
        writer.execute("insert into t values (1, 0, now())")
    assert follower.pull() == [1]


@only("postgres")
def test_a_transaction_in_another_database_holds_no_cursor(db):
    db.create("t", "id integer, v integer, at timestamptz", [(0, 0, "2020-01-01")])
    with psycopg.connect(db.server.create_database()) as other:
        other.execute("select txid_current()")
        follower = Follower(db.url)
        assert [follower.pull(), follower.pull(), follower.warnings] == [[0], [], []]


@pytest.mark.parametrize(
    ("db", "type", "stamps"),
    [
        ("sqlite", "datetime", ["", "n/a", "0000-00-00 00:00:00", "2020-02-30", "2020-01-01 25:00", "1/2/20", "0"]),
        ("sqlite", "date", ["", "0000-00-00"]),
        ("mariadb", "datetime", ["0000-00-00", "2020-00-00", "2020-05-00", "2020-02-30"]),
        ("mariadb", "date", ["0000-00-00"]),
        ("mariadb", "timestamp null", ["0000-00-00"]),
        ("postgres", "timestamptz", ["-infinity", "infinity"]),
        ("postgres", "date", ["-infinity"]),
    ],
    indirect=["db"],
)
def test_a_stamp_that_is_no_time_counts_as_null_does(db, type, stamps):
    if db.kind == "mariadb":
        db.execute("set sql_mode = 'ALLOW_INVALID_DATES'")
    db.create("t", f"id integer, v integer, at {type}", [(-2, 0, "2020-06-01"), (-1, 0, "2021-01-01")])
    follower = Follower(db.url)
    follower.pull()
    db.execute(*(f"insert into t values ({id}, 0, '{stamp}')" for id, stamp in enumerate(stamps)))
    assert [id for id in follower.pull() if id != -1] == list(range(len(stamps)))


@only("postgres")
@pytest.mark.parametrize("how", ["", "concurrently"])
def test_an_old_row_that_a_refresh_brings_into_a_materialized_view_is_in_the_next_export(db, how):
    db.create("base", "id integer, v integer, at timestamptz", [(0, 0, "2020-01-01")])
    db.execute("create materialized view m as table base; create unique index on m (id); create view t as table m")
    db.execute("insert into base values (1, 0, now() - interval '30 minutes')")
    follower = Follower(db.url)
    assert [follower.pull(), follower.pull()] == [[0], []]
    db.execute(f"refresh materialized view {how} m")
    assert [follower.pull(), follower.warnings, follower.pull()] == [[0, 1], ["cursor_reset"], []]


def filled(db, table="t"):
    db.create(table, f"id integer, v integer, at {db.naive}", [(1, 1, "2020-01-01"), (2, 2, "2021-01-01")])


def is_reset(follower):
    """Whether the next export holds every row and says so. The one after it must be an increment again."""
    found = (1 in follower.pull(), "cursor_reset" in follower.warnings)
    assert found in [(True, True), (False, False)]
    assert 1 not in follower.pull()
    return found[0]


def test_a_change_of_columns_or_of_a_view_exports_every_row(db):
    filled(db, "base")
    db.execute("create view inner_view as select * from base", "create view t as select * from inner_view")
    if db.kind == "mariadb":
        db.execute(f"grant show view on {db.name}.* to {db.reader}")
    follower = Follower(db.url)
    follower.pull()
    db.execute("create table other (id integer)", "create index by_time on base (at)")
    assert not is_reset(follower)
    redefine = db.pick(sqlite=["drop view inner_view", "create view"], other=["select 1", "create or replace view"])
    db.execute(redefine[0], f"{redefine[1]} inner_view as select * from base where v > 0")
    assert is_reset(follower)
    follower = Follower(db.url, table="base")
    follower.pull()
    db.execute("drop view t", "drop view inner_view", "alter table base add currency varchar(3) default 'EUR'")
    assert is_reset(follower)
    changes = db.pick(sqlite=[], mariadb=["modify v bigint"], postgres=["alter v type bigint using v * 100"] * 2)
    for change in changes:
        db.execute(f"alter table base {change}")
        assert is_reset(follower)


@only("mariadb")
def test_a_view_whose_definition_is_hidden_exports_every_row_and_names_the_cure(db):
    filled(db, "base")
    db.execute("create view t as select * from base")
    follower = Follower(db.url)
    assert [follower.pull(), follower.pull()] == [[1, 2], [1, 2]]
    assert "Grant SHOW VIEW" in follower.job.warnings[0].detail


def test_another_database_or_role_exports_every_row_and_a_new_password_does_not(db, tmp_path):
    def moved_to(url):
        follower = Follower(url)
        follower.since = first.since
        return is_reset(follower)

    filled(db)
    first = Follower(db.url)
    first.pull()
    (tmp_path / "other").mkdir()
    with Database(db.kind, db.server, tmp_path / "other") as other:
        other.naive = db.naive
        filled(other)
        if db.server:
            other.execute(f"grant select on t to {db.reader}")
        assert moved_to(db.url.replace(db.name, other.name) if db.server else other.url)
    if db.server:
        assert moved_to(db.create_user("select on t")[1])
        db.execute(f"alter user {db.reader} {db.pick(postgres='password', mariadb='identified by')} 'new'")
        assert not moved_to(db.url.replace("@", ":new@"))
    if db.kind == "postgres":
        db.execute("create schema other", "create table other.t as table t")
        assert moved_to(f"{db.url}?options=-csearch_path%3Dother")


@only("postgres")
def test_a_new_partition_is_no_change_of_source(db):
    db.execute("create table t (id integer, v integer, at timestamptz) partition by list (id)")
    db.execute("create table t1 partition of t for values in (1)", "insert into t values (1, 0, '2020-01-01')")
    follower = Follower(db.url)
    follower.pull()
    db.execute("create table t2 partition of t for values in (2)")
    assert not is_reset(follower)


@only("sqlite")
def test_a_cursor_that_version_2_wrote_exports_every_row_and_says_so(db, tmp_path):
    filled(db)
    options = {"source": db.url, "query": "select * from t where v > :v", "params": {"v": "int"}, "changed_by": "at"}
    request = {"params": {"v": 0}, "where": {"id": {"gt": 0, "not_in": [7]}}}
    script = (
        "from exportjobs import SqlDataset, testing;"
        f"print(testing.run(SqlDataset('t', **{options}), {request}, owner='ann').job.next_since)"
    )
    folder = released.unpack(released.VERSION_2, tmp_path / "old")
    since = subprocess.check_output([sys.executable, "-c", script], cwd=folder, text=True).strip()
    for rows, warnings in [(2, ["cursor_reset"]), (1, [])]:
        job = testing.run(SqlDataset("t", **options), {**request, "since": since}, owner="ann").job
        assert (job.file.rows, [warning.code for warning in job.warnings]) == (rows, warnings)
        since = job.next_since


@only("postgres")
def test_a_replica_moves_its_cursor_only_if_the_overlap_is_declared(db):
    filled(db)
    db.server.standby.catch_up()
    url = db.server.standby.url_for(db.url)
    follower, declared = Follower(url), Follower(url, overlap=OVERLAP)
    assert [follower.pull(), follower.pull(), declared.pull(), declared.pull()] == [[1, 2], [1, 2], [1, 2], []]
    assert "set the dataset's overlap" in follower.job.warnings[0].detail


@only("postgres")
def test_a_reader_that_cannot_tell_its_last_commit_as_on_aurora_follows_its_newest_row(db):
    filled(db)
    db.execute("revoke execute on function pg_last_xact_replay_timestamp, pg_control_system from public")
    db.server.standby.catch_up()
    follower = Follower(db.server.standby.url_for(db.url), overlap=OVERLAP)
    assert follower.pull() == [1, 2]
    db.execute("insert into t values (3, 0, '2021-01-02')")
    db.server.standby.catch_up()
    assert follower.pull() == [2, 3]


@only("postgres")
def test_a_cursor_moves_on_although_some_writer_is_always_open(db, clock):
    db.create("t", "id integer, v integer, at timestamptz")
    follower, writers, found = Follower(db.url, overlap=0), [], []
    for id in range(5):
        writers.append(psycopg.connect(db.admin_url))
        writers[-1].execute("insert into t values (%s, 0, %s)", [id, clock.now])
        if id:
            writers[-2].commit()
        clock.advance(hours=1)
        found.append(follower.pull())
        clock.advance(hours=1)
    for writer in writers:
        writer.close()
    assert found == [[], [0], [1], [2], [3]]
    assert [warning.code for warning in follower.job.warnings] == ["cursor_held"]


@only("postgres")
def test_an_export_waits_for_a_writer_that_soon_ends(db, monkeypatch):
    db.create("t", "id integer, v integer, at timestamptz")
    monkeypatch.setattr(horizon, "WAIT", 60)
    with psycopg.connect(db.admin_url) as writer:
        writer.execute("insert into t values (1, 0, now())")
        monkeypatch.setattr("exportjobs.Context.sleep", lambda *_: writer.commit())
        follower = Follower(db.url)
        assert follower.pull() == [1]
    assert not follower.job.warnings


@only("postgres")
def test_a_standby_that_lags_past_the_overlap_loses_no_row(db):
    db.create("t", "id integer, v integer, at timestamptz", [(1, 0, "2020-01-01")])
    standby = db.server.standby
    follower = Follower(standby.url_for(db.url), overlap=0)
    standby.catch_up()
    with psycopg.connect(standby.url(), autocommit=True) as replay:
        replay.execute("select pg_wal_replay_pause()")
        eventually(lambda: replay.execute("select pg_get_wal_replay_pause_state()").fetchone() == ("paused",))
        db.execute("insert into t values (2, 0, now())")
        time.sleep(1.1)  # A cursor counts in whole seconds.
        found = follower.pull()
        replay.execute("select pg_wal_replay_resume()")
    standby.catch_up()
    assert [found, follower.pull()] == [[1], [2]]


@only("postgres")
def test_a_subscriber_that_lags_past_the_overlap_loses_no_row(db, clock):
    db.create("t", "id integer, v integer, at timestamptz", [(0, 0, "2020-01-01"), (1, 0, clock.now)])
    db.execute(f"create subscription s connection '{db.server.url()}' publication p with (connect = false)")
    follower, late = Follower(db.url, overlap=OVERLAP), clock.now + timedelta(minutes=10)
    clock.advance(days=1)
    assert follower.pull() == [0, 1]
    db.execute(f"insert into t values (2, 0, '{late}')")
    assert follower.pull() == [1, 2]


@only("mariadb")
def test_a_mysql_replica_that_lags_past_the_overlap_loses_no_row(db, clock):
    db.create("t", "id integer, v integer, at datetime", [(0, 0, "2020-01-01"), (1, 0, clock.stamp())])
    clock.advance(minutes=10)
    follower, late = Follower(db.url, source_timezone="UTC", overlap=OVERLAP), clock.stamp()
    clock.advance(days=1)
    db.execute("set global read_only = 1")
    try:
        assert follower.pull() == [0, 1]
        db.execute(f"insert into t values (2, 0, '{late}')")
        assert follower.pull() == [1, 2]
    finally:
        db.execute("set global read_only = 0")


@only("mariadb")
def test_a_row_that_is_missing_from_the_keys_of_a_replica_that_is_behind_comes_again(db):
    late = [(3, 0, "2022-01-01"), (4, 0, "2023-01-01")]
    db.create("t", "id integer primary key, v integer, at datetime", [(1, 0, "2020-01-01"), *late])
    follower = Follower(db.url, source_timezone="UTC", overlap=OVERLAP)
    db.execute("set global read_only = 1")
    try:
        follower.pull()
        db.execute("delete from t where id > 1")  # The next export reads another replica, which is far behind.
        follower.pull(with_keys=True)
        db.execute(*(f"insert into t values {row}" for row in late))
        assert follower.pull() == [1, 3, 4]
    finally:
        db.execute("set global read_only = 0")


@only("sqlite")
def test_an_export_that_rows_may_cut_short_does_not_move_the_cursor(db):
    db.create("t", "id integer, v integer, at datetime", [(n, 0, f"202{n}-01-01") for n in range(3)])
    follower = Follower(db.url)
    assert follower.pull(rows=1) == [0]
    assert [warning.code for warning in follower.job.warnings] == ["cursor_held"]
    assert [follower.pull(), follower.pull()] == [[0, 1, 2], [2]]


@only("sqlite")
def test_a_cursor_is_refused_for_any_other_rows(db):
    db.create("t", "id integer, v integer, at datetime, since_then datetime")

    def dataset(name="t", changed_by="at", query="select * from t where v >= :v", **options):
        return SqlDataset(name, source=db.url, query=query, params={"v": (int, 0)}, changed_by=changed_by, **options)

    context, where = {"tenant": 1, "language": "en"}, {"id": {"gt": 1, "lt": 9}, "v": {"null": False}}
    since = testing.run(dataset(), {"where": where}, owner="ann", context=context).job.next_since
    same = {"since": since, "where": dict(reversed(where.items())), "params": {"v": "0"}, "format": "xlsx"}
    assert testing.run(dataset(), same, owner="ann", context={"language": "fr", "tenant": 1}).job.next_since
    for other, change, owner, trusted in [
        (dataset("u"), {}, "ann", context),
        (dataset(changed_by="since_then"), {}, "ann", context),
        (dataset(query="select * from t where v >= :v or v is null"), {}, "ann", context),
        (dataset(setup="pragma case_sensitive_like = 1"), {}, "ann", context),
        (dataset(source_timezone="Asia/Tokyo"), {}, "ann", context),
        (dataset(), {}, "bob", context),
        (dataset(), {}, "ann", {"tenant": 2}),
        (dataset(), {"where": {"id": {"gt": 0}}}, "ann", context),
        (dataset(), {"params": {"v": -1}}, "ann", context),
        (dataset(), {"options": {"timezone": "Asia/Tokyo"}}, "ann", context),
    ]:
        with pytest.raises(InvalidRequest, match="since comes from another dataset, owner") as error:
            other.validate(same | change, owner, trusted)
        assert error.value.field == "since"


@only("sqlite")
def test_a_cursor_is_for_one_language_if_the_language_chooses_the_rows(db):
    db.create("t", "language text, at datetime")
    query = "select * from t where language = :language"
    dataset = SqlDataset("t", source=db.url, query=query, context={"language": str}, changed_by="at")
    request = {"since": testing.run(dataset, context={"language": "en"}).job.next_since}
    assert testing.run(dataset, request, context={"language": "en"}).job.next_since
    with pytest.raises(InvalidRequest, match="since comes from another"):
        testing.run(dataset, request, context={"language": "fr"})


@only("sqlite")
def test_a_caller_cannot_test_a_guess_at_the_context_against_a_cursor(db, tmp_path):
    db.create("t", "id integer, at datetime")
    dataset = SqlDataset("t", source=db.url, table="t", changed_by="at")
    ours, theirs = (Manager(store=f"sqlite:///{tmp_path}/{name}.db", results=tmp_path / name) for name in "ab")

    def cursor(jobs, since=None, **context):
        return jobs.wait(jobs.submit("t", {"since": since}, context=context).id).next_since

    for jobs in (ours, theirs):
        jobs.register(dataset)
    with ours, theirs:
        since = cursor(ours, tenant=7)
        for guessed in (cursor(theirs, tenant=7), testing.run(dataset, context={"tenant": 7}).job.next_since):
            assert Cursor.parse(guessed).scope != Cursor.parse(since).scope
            with pytest.raises(InvalidRequest, match="since comes from another"):
                cursor(ours, guessed, tenant=7)
        credentials.revoke_all(ours.store)
        assert cursor(ours, since, tenant=7)
        assert cursor(theirs, cursor(ours))  # With no context, there is nothing to hide.


@pytest.mark.parametrize(
    "since",
    [
        "",
        "2026-01-01T00:00:00Z",
        "é",
        "A" * 5000,
        7,
        str(Cursor(b"x", datetime.max.replace(tzinfo=UTC))),
        str(Cursor(b"x", datetime(2026, 1, 1))),
    ],
    ids=range(7),
)
def test_anything_but_a_cursor_is_refused(since):
    with pytest.raises(InvalidRequest, match=r"since must be (the next_since of an earlier export|text)"):
        SqlDataset("t", source="sqlite:///none.db", table="t", changed_by="at").validate({"since": since}, None)


@only("sqlite")
def test_mistakes_about_the_options_are_named(db):
    db.create("t", "id integer, v integer, at datetime")
    for plain in (SqlDataset("t", source=db.url, table="t"), RowsDataset("t", rows=lambda ctx: [])):
        with pytest.raises(InvalidRequest, match="since needs a dataset with changed_by"):
            plain.validate({"since": "x"}, None)
    for options, message in [
        ({"changed_by": "att"}, "changed_by: no column 'att'; did you mean 'at'"),
        ({"changed_by": "v"}, "must be a timestamp or a date; .*unixepoch"),
        ({"changed_by": ["at"]}, "changed_by must be the name of one column"),
        ({"changed_by": "at", "overlap": -1}, "overlap must be a number of seconds"),
        ({"overlap": 5}, "overlap goes with changed_by"),
    ]:
        with pytest.raises(ConfigError, match=message):
            SqlDataset("t", source=db.url, table="t", **options).check()
    db.execute("insert into t values (1, 0, 1700000000000)")
    with pytest.raises(JobError, match=r"changed_by holds numbers, .*unixepoch"):
        Follower(db.url).pull()
