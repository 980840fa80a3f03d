"""An export holds all of a table's rows, though the table is truncated, rewritten or replaced as it starts."""

import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from exportjobs import SqlDataset, Unavailable
from tests.support.databases import Database, first_column
from tests.support.pgbouncer import PgBouncer
from tests.support.processes import eventually

TABLES = """
    DROP SCHEMA public CASCADE; CREATE SCHEMA public;
    CREATE TABLE t (id integer PRIMARY KEY); INSERT INTO t VALUES (1), (2);
    CREATE TABLE spare (id integer); CREATE VIEW v AS SELECT * FROM t;
    CREATE MATERIALIZED VIEW m AS SELECT * FROM t;
    CREATE TABLE p (id integer) PARTITION BY RANGE (id); CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (9);
    INSERT INTO p VALUES (1), (2);
    CREATE FUNCTION f() RETURNS SETOF t STABLE LANGUAGE plpgsql AS 'BEGIN RETURN QUERY SELECT * FROM t; END'
"""
RELOAD = "TRUNCATE t; INSERT INTO t VALUES (3), (4)"
FILL = "INSERT INTO spare VALUES (3), (4)"


@pytest.fixture(scope="module")
def database(postgres):
    with Database("postgres", postgres, None) as db:
        yield db


@pytest.fixture
def db(database):
    database.execute(TABLES)
    return database


def exported_during(db, change, dataset):
    """Start an export while the change is open, and commit it once the export waits for its lock."""
    with ThreadPoolExecutor() as threads, psycopg.connect(db.admin_url) as writer:
        writer.execute(change)
        export = threads.submit(first_column, dataset)
        eventually(lambda: db.execute("select 1 from pg_locks where not granted"))
    return sorted(export.result())


@pytest.mark.parametrize(
    ("relation", "change", "expected"),
    [
        ({"table": "t"}, RELOAD, [3, 4]),
        ({"query": "select id from v where exists (select from t)"}, RELOAD, [3, 4]),
        ({"table": "t"}, f"SAVEPOINT s; {RELOAD}; RELEASE s", [3, 4]),
        ({"table": "t"}, f"{RELOAD}; ROLLBACK; BEGIN; LOCK t", [1, 2]),
        ({"table": "t"}, "DROP VIEW v; DROP MATERIALIZED VIEW m; ALTER TABLE t ALTER id TYPE bigint", [1, 2]),
        ({"table": "t"}, "DROP TABLE t CASCADE; CREATE TYPE e AS ENUM ('x'); CREATE TABLE t AS SELECT 'x'::e", ["x"]),
        ({"table": "t"}, f"{FILL}; ALTER TABLE t RENAME TO old; ALTER TABLE spare RENAME TO t", [3, 4]),
        ({"table": "v"}, f"{FILL}; CREATE OR REPLACE VIEW v AS SELECT * FROM spare", [3, 4]),
        ({"table": "m"}, "INSERT INTO t VALUES (3); REFRESH MATERIALIZED VIEW m", [1, 2, 3]),
        ({"table": "p"}, "TRUNCATE p1; INSERT INTO p1 VALUES (3), (4)", [3, 4]),
        ({"table": "p"}, f"{FILL}; DROP TABLE p1; ALTER TABLE p ATTACH PARTITION spare DEFAULT", [3, 4]),
    ],
)
def test_an_export_that_starts_during_a_change_has_all_the_rows(db, relation, change, expected):
    assert exported_during(db, change, SqlDataset("d", source=db.url, **relation)) == expected


def test_it_needs_only_one_connection_and_a_grant_on_one_column(db, postgres):
    _, url = db.create_user("USAGE ON SCHEMA public", "SELECT (id) ON t")
    assert exported_during(db, RELOAD, SqlDataset("d", source=url, table="t")) == [3, 4]
    with PgBouncer(postgres, connections=1) as pooler:
        assert exported_during(db, RELOAD, SqlDataset("d", source=pooler.through(db.url), table="t")) == [3, 4]


def test_a_table_that_only_a_function_names_makes_the_job_run_again(db):
    hidden = SqlDataset("d", source=db.url, query="select * from f()")
    with pytest.raises(Unavailable, match="truncated, rewritten or replaced"):
        exported_during(db, RELOAD, hidden)
    assert first_column(hidden) == [3, 4]


def test_a_table_that_is_reloaded_without_pause_is_still_read(db):
    def reload():
        with psycopg.connect(db.admin_url, autocommit=True) as writer:
            while not done.is_set():
                writer.execute(f"{RELOAD}; SELECT pg_sleep(0.01)")

    db.execute(RELOAD)
    done = threading.Event()
    with ThreadPoolExecutor() as threads:
        reloading = threads.submit(reload)
        try:
            assert [first_column(SqlDataset("d", source=db.url, table="t")) for _ in range(5)] == [[3, 4]] * 5
        finally:
            done.set()
    reloading.result()
