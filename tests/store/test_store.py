"""The schema and group commit, on both stores."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from exportjobs import ConfigError, Manager, Unavailable, create_app, open_access
from exportjobs.store import migrations
from tests.support import tasks
from tests.support.processes import eventually


def test_managers_that_start_together_migrate_once_and_keep_what_was_stored(manager, monkeypatch):
    def all_at_once():
        with ThreadPoolExecutor(6) as threads:
            list(threads.map(lambda jobs: jobs.submit("echo"), [manager() for _ in range(6)]))

    all_at_once()
    added = "CREATE TABLE exportjobs_added (n INTEGER);\nINSERT INTO exportjobs_added VALUES (1);\n"
    monkeypatch.setattr(migrations, "VERSIONS", [*migrations.VERSIONS, [added]])
    all_at_once()
    jobs = manager()
    assert (len(jobs.list()), jobs.store.run("SELECT n FROM exportjobs_added")) == (12, [(1,)])


def test_a_newer_schema_is_refused(manager):
    manager().store.run("INSERT INTO exportjobs_schema VALUES (99)")
    for use in (manager().start, manager().list, lambda: create_app(manager(), auth=open_access)):
        with pytest.raises(ConfigError, match=r"schema version 99, newer than .* upgrade exportjobs"):
            use()


def test_one_bad_write_does_not_fail_those_that_share_its_commit(manager):
    jobs, holding, release = manager(), threading.Event(), threading.Event()
    with ThreadPoolExecutor(6) as threads:
        threads.submit(jobs.store.write_submit, lambda tx: (holding.set(), release.wait()))
        holding.wait()
        good = [threads.submit(jobs.submit, "echo") for _ in range(2)]
        bad = threads.submit(jobs.store.write_submit, lambda tx: tx.run("INSERT INTO exportjobs_schema VALUES (1)"))
        good += [threads.submit(jobs.submit, "echo") for _ in range(2)]
        eventually(lambda: len(jobs.store._submit_committer._waiting) == 5)
        release.set()
    assert isinstance(bad.exception(), jobs.store.database.errors)
    assert {job.id for job in jobs.list()} == {future.result().id for future in good}


def test_a_transaction_reads_the_rows_that_it_has_added_however_many(manager):
    def add_and_sum(tx):
        for number in range(20_000):
            tx.insert("counters", name="added", shard=str(number), value=number)
        return tx.run("SELECT CAST(sum(value) AS BIGINT) FROM exportjobs_counters WHERE name = 'added'")

    assert manager().store.write(add_and_sum) == [(sum(range(20_000)),)]


def test_the_schema_refuses_a_state_that_cannot_be(manager):
    jobs = manager()
    jobs.submit("echo")
    for change in ("status = 'running'", "status = 'succeeded'", "status = 'paused'", "expires = 1"):
        with pytest.raises(jobs.store.database.errors, match=r"(?i)check"):
            jobs.store.run(f"UPDATE exportjobs_jobs SET {change}")


def test_a_locked_sqlite_store_refuses_submits_answers_polls_and_recovers(tmp_path, monkeypatch):
    monkeypatch.setattr("exportjobs.store.db.sqlite.LOCK_TIMEOUT", 0.2)
    with tasks.register(Manager(store=f"sqlite:///{tmp_path}/jobs.db", results=tmp_path)) as jobs:
        assert jobs.store.run("PRAGMA journal_mode") + jobs.store.run("PRAGMA synchronous") == [("wal",), (2,)]
        job = eventually(lambda: jobs.submit("until_file", {"path": str(tmp_path / "go")}))
        eventually(lambda: jobs.get(job.id).status == "running")
        with closing(sqlite3.connect(tmp_path / "jobs.db", timeout=30)) as other:
            other.execute("BEGIN IMMEDIATE")
            (tmp_path / "go").touch()
            with pytest.raises(Unavailable, match="locked"):
                jobs.submit("echo")
            assert jobs.get(job.id).status == "running"
        assert (jobs.wait(job.id).status, jobs.get(job.id).attempt, len(jobs.list())) == ("succeeded", 1, 1)


def test_a_file_that_is_no_database_is_named(tmp_path):
    (tmp_path / "jobs.db").write_text("not a database, " * 100)
    with pytest.raises(ConfigError, match="is not a SQLite database"):
        Manager(store=f"sqlite:///{tmp_path}/jobs.db").list()


def test_a_damaged_store_is_named(tmp_path):
    path = tmp_path / "jobs.db"
    Manager(store=f"sqlite:///{path}").list()
    path.write_bytes(path.read_bytes()[:8192])
    with pytest.raises(Unavailable, match="damaged"):
        Manager(store=f"sqlite:///{path}").list()


def test_asking_whether_a_database_is_a_store_does_not_change_it(tmp_path):
    path = tmp_path / "shop.db"
    with closing(sqlite3.connect(path)) as shop:
        shop.execute("CREATE TABLE items (id)")
    before = path.read_bytes()
    assert not Manager(store=f"sqlite:///{path}").store.exists()
    assert path.read_bytes() == before
