"""What an export from SQLite says of its progress, and how long it keeps the file's writers waiting."""

import io
import sqlite3
import zipfile
from contextlib import closing

import pytest

from exportjobs import Bundle, RowsDataset, SqlDataset, testing
from exportjobs.exports.read.prefetch import fetched
from exportjobs.exports.sources import open_source
from exportjobs.exports.sources.sqlite import fetch, read_ahead
from exportjobs.exports.sql.select import Relation, Select
from tests.support.databases import Database, export_threads

ROWS = 20_000
TABLE, QUERY = Relation(("t",)), Relation(query="select * from t where id > 0")


@pytest.fixture
def db(tmp_path):
    with Database("sqlite", None, tmp_path) as db:
        db.execute("PRAGMA journal_mode = DELETE", "PRAGMA busy_timeout = 20000")
        db.create("t", "id integer primary key, note text")
        db.execute(f"insert into t select n, 'note ' || n from ({db.numbers(ROWS)})")
        yield db


def whole(session, relation):
    columns = tuple(session.describe(relation))
    return Select(relation, columns, columns)


@pytest.mark.parametrize("relation", [TABLE, QUERY])
def test_writers_are_let_in_while_the_rows_wait_for_a_slow_export(db, relation, monkeypatch):
    monkeypatch.setattr(fetch, "BLOCK_ROWS", 512)
    monkeypatch.setattr(read_ahead, "MEMORY_BYTES", 20_000)
    with closing(open_source(db.url).connect()) as session, fetched(session, whole(session, relation)) as frames:
        first = next(frames)
        db.execute("delete from t")
        notes = [note for frame in (first, *frames) for note in frame.values["note"]]
    assert notes == [f"note {n}" for n in range(1, ROWS + 1)]


def test_an_export_that_stops_early_leaves_no_thread(db, monkeypatch):
    monkeypatch.setattr(fetch, "BLOCK_ROWS", 512)
    with closing(open_source(db.url).connect()) as session, fetched(session, whole(session, QUERY)) as frames:
        next(frames)
    assert not export_threads()


def test_a_bundle_reads_one_snapshot_and_lets_writers_in(db):
    def empty_the_table(ctx):
        with closing(sqlite3.connect(db.url.removeprefix("sqlite:///"), timeout=0)) as connection, connection:
            return [{"deleted": connection.execute("delete from t").rowcount}]

    before, after = (SqlDataset(name, source=db.url, table="t") for name in ("before", "after"))
    result = testing.run(Bundle("all", [before, RowsDataset("writer", empty_the_table), after]))
    with zipfile.ZipFile(io.BytesIO(result.content)) as archive:
        assert archive.read("writer.csv").split() == [b"deleted", b"%d" % ROWS]
        assert archive.read("after.csv").count(b"\n") == ROWS + 1


@pytest.mark.parametrize(
    "change", ["select 1", "insert into t values (1e15, 'far')", "delete from t where id > 5000 and id % 10"]
)
def test_only_a_whole_table_has_an_estimate_and_it_is_near_the_truth(db, change):
    [(rows,)] = db.execute(change, "select count(*) from t")
    with closing(open_source(db.url).connect()) as session:
        assert session.estimate(whole(session, TABLE)) == pytest.approx(rows, rel=0.05)
        assert session.estimate(whole(session, Relation(query="select * from t where id % 2"))) is None
