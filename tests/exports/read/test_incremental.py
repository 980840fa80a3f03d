"""`changed_by` and `since`: increments may repeat a row, and never miss one."""

import random
import time
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import psycopg
import pytest

from exportjobs import ConfigError, InvalidRequest, JobError, Manager, RowsDataset, SqlDataset, testing
from exportjobs.exports.read import changes
from exportjobs.exports.read.cursors import Cursor
from exportjobs.exports.sources.postgres import horizon
from exportjobs.store import credentials
from tests.support.databases import Database
from tests.support.processes import eventually
from tests.support.readers import read

OVERLAP = 300


class Clock:
    """The time for both the writers and the service. A cursor follows the earlier of this and the server's."""

    def __init__(self):
        self.now = datetime(2024, 10, 26, 23, 0, 0, 500_000, UTC)  # Two hours later, Europe's clocks go back.

    def advance(self, **time):
        self.now += timedelta(**time)

    def stamp(self, zone="UTC"):
        return f"{self.now.astimezone(ZoneInfo(zone)):%Y-%m-%d %H:%M:%S}"


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(changes, "now", lambda: clock.now)
    return clock


@pytest.fixture(autouse=True)
def short_wait(monkeypatch):
    """The writers in these tests never end while an export waits."""
    monkeypatch.setattr(horizon, "WAIT", 0)


@pytest.fixture(params=["sqlite", "postgres", "mariadb"])
def db(request, tmp_path):
    servers = {"postgres": "replicated", "mariadb": "mariadb"}  # A writer of another test would hold a cursor back.
    server = request.getfixturevalue(servers[request.param]) if request.param in servers else None
    with Database(request.param, server, tmp_path) as db:
        db.naive = db.pick(postgres="timestamp", other="datetime")
        yield db


def only(*kinds):
    return pytest.mark.parametrize("db", kinds, indirect=True)


class Follower:
    """Applies each increment to its own copy of the rows."""

    def __init__(self, url, changed_by="at", **options):
        self.dataset = SqlDataset("t", source=url, table="t", changed_by=changed_by, **options)
        self.copy, self.since = {}, None

    def pull(self, **request):
        result = testing.run(self.dataset, {"since": self.since, "columns": ["id", "v"], **request})
        rows = {int(id): int(v) for id, v in read("csv", result.content)[1:]}
        self.copy, self.since, self.job = self.copy | rows, result.job.next_since, result.job
        return sorted(rows)


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize(
    ("db", "from_standby"),
    [("sqlite", False), ("mariadb", False), ("postgres", False), ("postgres", True)],
    indirect=["db"],
)
def test_the_increments_give_every_live_rows_latest_value(db, clock, seed, from_standby):
    draw, is_postgres = random.Random(seed), db.kind == "postgres"
    db.create("t", f"id integer primary key, v integer, at {db.naive}", [(n, 0, "2020-01-01") for n in range(20)])
    url = db.server.standby.url_for(db.url) if from_standby else db.url
    follower, writers, sent, longest = Follower(url, source_timezone="UTC"), {}, [], 0

    def write(connection, id, stamp, step):
        cursor = connection.cursor()
        if draw.random() < 0.1:
            cursor.execute(f"delete from t where id = {id}")
        else:
            clash = db.pick(mariadb="duplicate key update", other="conflict (id) do update set")
            cursor.execute(f"insert into t values ({id}, {step}, '{stamp}') on {clash} v = {step}, at = '{stamp}'")

    def end(id, verb):
        with closing(writers.pop(id)[0]) as connection:
            connection.cursor().execute(verb)

    with ExitStack() as stack:
        stack.callback(lambda: [end(id, "rollback") for id in list(writers)])
        for step in range(1, 61):
            clock.advance(seconds=draw.uniform(0, 150))
            for id, (_, began) in list(writers.items()):
                age = (clock.now - began).total_seconds()
                if draw.random() < 0.2 or (age > OVERLAP - 1 and not is_postgres):
                    longest = max(longest, age)
                    end(id, draw.choice(["commit", "commit", "commit", "rollback"]))
            if len(writers) < db.pick(sqlite=1, other=3):
                id = draw.choice([id for id in range(30) if id not in writers])
                writers[id] = (connection := db.connect(), clock.now)
                if db.kind == "mariadb":
                    connection.query("set transaction isolation level read committed")  # It locks no gaps.
                connection.cursor().execute("begin")
                write(connection, id, clock.stamp(), step)
                if draw.random() < 0.6:
                    end(id, "commit")
            if step % 4 == 0:
                if from_standby:
                    db.server.standby.catch_up()
                sent.append(len(follower.pull()))
                live = dict(db.execute("select id, v from t"))
                assert {id: follower.copy.get(id) for id in live} == live, step
    assert sum(sent) < 0.6 * len(sent) * len(live)  # They were increments, and not whole copies.
    assert longest > 2 * OVERLAP or not is_postgres


def test_an_increment_holds_the_changed_rows_and_those_with_no_time(db):
    zoned = db.pick(postgres="timestamptz", mariadb="timestamp null", sqlite="text")
    db.create("t", f"id integer, v integer, at {zoned}", [(1, 0, "2020-01-01"), (2, 0, "2020-01-01"), (3, 0, None)])
    follower = Follower(db.url, "AT", columns=["id", "v"])
    assert follower.pull() == [1, 2, 3]
    assert follower.pull() == [3]
    db.execute("update t set v = 1, at = current_timestamp where id = 2")
    assert follower.pull(format="csv") == [2, 3]


@pytest.mark.parametrize("zone", ["America/Los_Angeles", "Atlantic/Azores", "Europe/Paris", "Pacific/Auckland"])
@pytest.mark.parametrize(("type", "is_told"), [("datetime", True), ("datetime", False), ("date", False)])
@only("sqlite")
def test_local_times_in_any_zone_lose_no_row_even_as_the_clocks_go_back(db, clock, zone, type, is_told):
    db.create("t", f"id integer, v integer, at {type}", [(-1, 0, "2024-10-01")])
    follower = Follower(db.url, overlap=0, source_timezone=zone if is_told else None)
    for id in range(6):
        db.execute(f"insert into t values ({id}, 0, '{clock.stamp(zone)[: 10 if type == 'date' else None]}')")
        clock.advance(minutes=17)
        assert id in (ids := follower.pull())
        assert id == 0 or -1 not in ids
        clock.advance(minutes=17)


@only("sqlite")
def test_a_busy_column_with_no_zone_repeats_nothing_if_it_is_not_behind_utc(db, clock):
    db.create("t", "id integer, v integer, at text")
    follower = Follower(db.url, overlap=60)
    clock.advance(days=1)
    for id in range(3):
        db.execute(f"insert into t values ({id}, 0, '{clock.now.isoformat()}')")
        clock.advance(minutes=5)
        assert follower.pull() == [id]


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
    follower, late = Follower(db.url), clock.now + timedelta(minutes=10)
    clock.advance(days=1)
    assert follower.pull() == [0, 1]
    db.execute(f"insert into t values (2, 0, '{late}')")
    assert follower.pull() == [1, 2]


@only("mariadb")
def test_a_mysql_replica_that_lags_past_the_overlap_loses_no_row(db, clock):
    db.create("t", "id integer, v integer, at datetime", [(0, 0, "2020-01-01"), (1, 0, clock.stamp())])
    clock.advance(minutes=10)
    follower, late = Follower(db.url, source_timezone="UTC"), clock.stamp()
    clock.advance(days=1)
    db.execute("set global read_only = 1")
    try:
        assert follower.pull() == [0, 1]
        db.execute(f"insert into t values (2, 0, '{late}')")
        assert follower.pull() == [1, 2]
    finally:
        db.execute("set global read_only = 0")


@only("sqlite")
def test_an_export_that_rows_may_cut_short_does_not_move_the_cursor(db):
    db.create("t", "id integer, v integer, at datetime", [(n, 0, "2020-01-01") for n in range(3)])
    follower = Follower(db.url)
    assert follower.pull(rows=1) == [0]
    assert [warning.code for warning in follower.job.warnings] == ["cursor_held"]
    assert [follower.pull(), follower.pull()] == [[0, 1, 2], []]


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
        ({"changed_by": "v"}, "must be a timestamp or a date"),
        ({"changed_by": ["at"]}, "changed_by must be the name of one column"),
        ({"changed_by": "at", "overlap": -1}, "overlap must be a number of seconds"),
        ({"overlap": 5}, "overlap goes with changed_by"),
    ]:
        with pytest.raises(ConfigError, match=message):
            SqlDataset("t", source=db.url, table="t", **options).check()
    db.execute("insert into t values (1, 0, 1700000000)")
    with pytest.raises(JobError, match="holds numbers"):
        follower = Follower(db.url)
        follower.pull(), follower.pull()
