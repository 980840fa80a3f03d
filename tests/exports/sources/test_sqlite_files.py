"""SQLite files that other programs and other users made, and older versions of the library."""

import os
import random
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from datetime import datetime
from pathlib import Path

import pytest

from exportjobs import JobError, SqlDataset, testing
from exportjobs.exports.datasets import demo
from exportjobs.exports.sources.sqlite import fetch as blocks
from tests.support.databases import Database, exported, first_column


@pytest.fixture
def db(tmp_path):
    with Database("sqlite", None, tmp_path) as db:
        yield db


@pytest.mark.parametrize("shape", ["", "WITHOUT ROWID"])
def test_a_collation_that_we_lack_matters_only_to_a_comparison(db, shape):
    db.connection.create_collation("LOCALIZED", lambda a, b: (a.lower() > b.lower()) - (a.lower() < b.lower()))
    db.execute(
        f"CREATE TABLE t (id INTEGER PRIMARY KEY, name TEXT COLLATE LOCALIZED, other COLLATE LOCALIZED) {shape}",
        "CREATE INDEX i ON t(name)",
        "INSERT INTO t VALUES (1, 'a', 1), (2, 'B', 'x')",
    )
    for relation in ({"table": "t"}, {"query": "select * from t"}):
        android = SqlDataset("t", source=db.url, **relation)
        assert exported(android)[1:] == [["1", "a", "1"], ["2", "B", "x"]]
        assert first_column(android, where={"id": {"gt": 1}}) == [2]
        with pytest.raises(JobError, match="needs the collation LOCALIZED"):
            testing.run(android, {"where": {"name": {"eq": "b"}}})


def test_ten_thousand_values_pass_the_limit_of_older_versions(db, monkeypatch):
    def connect(*arguments, connect=sqlite3.connect, **options):
        connection = connect(*arguments, **options)
        connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
        return connection

    db.create("t", "id integer primary key, v", [(1, "a"), (2, 0.1), (20_000, b"b")])
    monkeypatch.setattr(sqlite3, "connect", connect)
    listed = SqlDataset("t", source=db.url, query="select * from t where id in :ids", params={"ids": list[int]})
    where = {"v": {"in": ["0.1", "Yg==", *map(str, range(9_998))]}}
    assert first_column(listed, params={"ids": list(range(10_000))}, where=where) == [2]


SPELLINGS = [
    "2026-01-31 12:00",
    "2026-01-31T12:00:00.0000000",
    "2026-01-31 12:00:00 ",
    "2026-01-31  12:00:00",
    "2026-01-31 T12:00:00",
    "2026-01-31 12:00:00z",
    "2026-01-31 14:00:00 +02:00",
    "2026-01-31  14:00 +02:00",
    "2026-01-30 24:00:00-12:00",
    2461072.0,
]


def test_a_timestamp_is_filtered_and_sorted_in_any_spelling_that_sqlite_reads(db):
    later, earlier = "2026-01-31 12:00:00.000001", "2026-01-31T13:00+02:00"
    db.create("t", "id integer, at datetime", enumerate([later, *SPELLINGS, earlier]))
    noon = [id for (id,) in db.execute("select id from t where id > 0 and datetime(at) = '2026-01-31 12:00:00'")]
    assert len(noon) == len(SPELLINGS)
    table = SqlDataset("t", source=db.url, table="t", order_by="at, id")
    assert first_column(table, where={"at": {"eq": "2026-01-31T12:00"}}) == noon
    assert first_column(table) == [len(noon) + 1, *noon, 0]
    queried = SqlDataset("t", source=db.url, query="select id from t where at = :at", params={"at": datetime})
    assert first_column(queried, params={"at": "2026-01-31T12:00"}) == noon


def test_dates_and_times_are_filtered_in_the_spellings_that_sqlite_reads(db):
    db.create("t", "id integer, day date, clock time", [(1, 2461072.0, "14:00+02:00"), (2, "2026-01-31", "12:00:00Z")])
    where = {"day": {"eq": "2026-01-31"}, "clock": {"eq": "12:00"}}
    assert first_column(SqlDataset("t", source=db.url, table="t"), where=where) == [1, 2]


def test_a_date_is_a_whole_day_in_a_computed_timestamp(db):
    db.create("t", "v integer", [(36_000,), (86_400,)])
    moments = SqlDataset("t", source=db.url, query="select v, datetime(v, 'unixepoch') as at from t")
    assert first_column(moments, where={"at": {"lte": "1970-01-01", "in": ["1970-01-01"]}}) == [36_000]


def test_a_datetime_param_still_uses_its_columns_index(db, monkeypatch):
    def impatient(connection, *rest):
        connection.set_progress_handler(lambda: True, 2000)  # This stops a statement that takes a step for each row.
        blocks.spool(connection, *rest)

    db.create("t", "id integer, at datetime unique")
    db.execute(f"INSERT INTO t SELECT n, datetime('2010-01-01', n || ' days') FROM ({db.numbers(5000)})")
    monkeypatch.setattr("exportjobs.exports.sources.sqlite.session.spool", impatient)
    recent = SqlDataset("t", source=db.url, query="select id from t where at >= :at", params={"at": datetime})
    assert first_column(recent, params={"at": "2023-09-09T00:00"}) == [4999, 5000]


def test_the_owner_matches_an_integer_in_a_column_with_no_type(db):
    db.create("t", "id integer, tenant", [(1, 7), (2, "7"), (3, 8), (4, 1), (5, "07")])
    tenants = SqlDataset("t", source=db.url, query="select id from t where tenant = :owner")
    assert [first_column(tenants, owner) for owner in ("7", "07", "7.0", "true")] == [[1, 2], [5], [], []]


def test_the_demos_times_move(tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "ROWS", 1)
    [utc], [paris] = (
        first_column(demo.demo_dataset(tmp_path), columns=["placed_at"], options={"timezone": zone})
        for zone in ("UTC", "Europe/Paris")
    )
    assert (utc, paris) == ("2024-01-01T00:01:45+00:00", "2024-01-01T01:01:45+01:00")


MATERIALIZED = "materialized" if sqlite3.sqlite_version_info >= (3, 35) else ""
QUERIES = [
    "select * from t",
    "select * from t where a % 3 <> 0",
    "select * from t order by b desc, id",
    "select distinct a, b from t",
    "select a, count(*), max(b) from t group by a",
    "select t.id, u.b from t join t as u on u.a = t.id order by 1, u.id",
    "select id, (select b from t as u where u.id = t.a) from t",
    "select id, b from t union all select a, b from t",
    "select a from t union select id from t",
    "select id, sum(a) over (order by id) from t",
    f"with u as {MATERIALIZED} (select * from t) select u.* from u where id in (select a from u)",
    "select * from t order by a, id limit 700 offset 3",
]


@pytest.mark.parametrize("seed", range(4))
def test_the_spool_gives_the_rows_of_a_plain_cursor(db, monkeypatch, seed):
    """The spool is emptied while its INSERT runs: here after every 256 or 512 rows, and at long cells."""
    draw = random.Random(seed)
    monkeypatch.setattr(blocks, "BLOCK_ROWS", draw.choice([256, 512]))
    count = [512, 1025, draw.randrange(600, 2000), draw.randrange(600, 2000)][seed]

    def text():
        return draw.choice([None, "", "\x1f", "é", *[f"w{draw.random()}"] * 9]) if draw.random() < 0.9 else "x" * 8001

    rows = [(id, draw.choice([None, draw.randrange(count), draw.randrange(count)]), text()) for id in range(count)]
    db.execute("BEGIN")
    db.create("t", "id integer primary key, a integer, b text", rows)
    db.execute("COMMIT", "CREATE INDEX i ON t(a)" if seed % 2 else "SELECT 1")
    for query in QUERIES:
        found = exported(SqlDataset("t", source=db.url, query=query), format="parquet")[1:]
        assert list(map(tuple, found)) == db.execute(query), query


OWNER, READER = 61_001, 61_002
READ = f"""
import os, sys
from exportjobs.errors import ExportJobsError
from exportjobs.exports.sources import open_source
from exportjobs.exports.sql.select import Relation, Select
source = open_source("sqlite:///" + sys.argv[1])
os.setgroups([]), os.setgid({READER}), os.setuid({READER})
while input():
    try:
        session, relation, blocks = source.connect(), Relation(("t",)), []
        columns = tuple(session.describe(relation))
        print("open", flush=True), input()
        session.fetch(Select(relation, columns, columns), blocks.append)
        print(b" ".join(block.decode.__self__.data[0] for block in blocks).decode().replace("\\x1f", " "), flush=True)
        session.close()
    except ExportJobsError as error:
        print(error, flush=True)
"""
WRITE = f"""
import os, sqlite3, sys
os.setgroups([]), os.setgid({OWNER}), os.setuid({OWNER})
connection = sqlite3.connect(sys.argv[1])
connection.executescript("PRAGMA journal_mode = WAL; CREATE TABLE IF NOT EXISTS t (v INTEGER PRIMARY KEY);")
connection.executescript("INSERT INTO t VALUES (NULL)")
connection.close()
"""


@pytest.fixture
def foreign():
    """Yields another user's file, a function that makes its owner add a row, and one that takes a step of a read."""
    if os.geteuid() != 0:
        pytest.skip("only root can act as two other users")
    folder = Path(tempfile.mkdtemp())
    folder.chmod(0o777)
    path = folder / "shop.db"

    def write():
        subprocess.run([sys.executable, "-c", WRITE, path], check=True, umask=0o022)

    def step():
        print("go", file=reader.stdin, flush=True)
        return reader.stdout.readline().strip()

    write()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", READ, path], **pipes) as reader:
        yield path, write, step
        reader.kill()
    shutil.rmtree(folder)


def test_reading_another_users_file_never_locks_its_owner_out(foreign):
    path, write, step = foreign
    assert [step(), step()] == ["open", "1"]
    assert os.listdir(path.parent) == ["shop.db"]

    assert step() == "open"
    write()
    assert "the SQLite file was changed while it was read" in step()

    with closing(sqlite3.connect(path, isolation_level=None)) as owner:  # As root, it gives its files to the owner.
        owner.execute("INSERT INTO t VALUES (3)")
        assert [step(), step()] == ["open", "1 2 3"]
    write()

    path.parent.chmod(0o755)
    assert [step(), step()] == ["open", "1 2 3 4"]
    path.chmod(0o600)
    assert "lacks the permission to read" in step()
