"""What is special to the PostgreSQL store. The rest of the suite runs on it too."""

import contextlib
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from exportjobs import ConfigError
from tests.support.pgbouncer import PgBouncer
from tests.support.processes import eventually

OURS = "FROM pg_stat_activity WHERE application_name = 'exportjobs' AND datname = current_database()"


def count(sql, more=""):
    return sql.execute(f"SELECT count(*) {OURS} {more}").fetchone()[0]


def test_a_hint_wakes_an_idle_worker_elsewhere_before_its_next_poll(manager, sql, monkeypatch):
    monkeypatch.setattr("exportjobs.upkeep.watcher.POLL_EVERY", 600)
    worker, web = manager(lease=600), manager(workers=0)
    worker.start()
    eventually(lambda: count(sql, "AND query LIKE 'LISTEN%'"))
    for _ in range(3):  # by the last, the worker has no ticket left from its start
        job = web.submit("echo")
        assert web.wait(job.id, 30).status == "succeeded"


def test_a_process_is_not_woken_by_its_own_commits_and_sends_few_hints(manager, sql):
    jobs = manager(queue_size=1000)
    database = jobs.store.database
    database.keep_open = True
    assert not database.pause(0)
    sql.execute("LISTEN exportjobs")

    began = time.monotonic()
    for _ in range(200):
        jobs.submit("echo")
    seconds = time.monotonic() - began

    assert not database.pause(0.1)
    assert 1 <= len(list(sql.notifies(timeout=0.1))) <= 4 + 40 * seconds
    manager(queue_size=1000).submit("echo")
    assert database.pause(30)
    database.close_idle()


def test_a_connection_that_died_while_idle_costs_no_request(manager, sql):
    jobs = manager()
    jobs.store.database.keep_open = True  # with no thread to meet the dead connection first
    job = jobs.submit("echo")
    for request in (lambda: jobs.submit("echo"), lambda: jobs.list()[-1]):
        assert sql.execute(f"SELECT pg_terminate_backend(pid, 10000) {OURS}").fetchall() == [(True,)]
        assert request().task == job.task

    assert len(jobs.list()) == 2
    jobs.store.database.close_idle()


def test_connections_are_bounded_and_closed_at_shutdown(manager, sql):
    with manager() as jobs, ThreadPoolExecutor(40) as threads:
        list(threads.map(lambda _: jobs.list(), range(400)))
        assert 1 <= count(sql) <= 7
    eventually(lambda: count(sql) == 0)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_makes_its_own_connections(jobs):
    if (child := os.fork()) == 0:
        try:
            jobs.submit("echo", {"text": "from the child"})
        finally:
            os._exit(0)
    os.waitpid(child, 0)

    assert jobs.wait(jobs.list()[0].id, 30).value == "from the child"


def test_nodes_that_start_together_make_one_schema_beside_an_applications_tables(manager, sql):
    sql.execute("CREATE TABLE jobs (id int); CREATE TABLE workers (id int)")
    together = threading.Barrier(8)

    def first_submit(jobs):
        together.wait()
        return jobs.submit("echo").id

    with ThreadPoolExecutor(8) as threads:
        assert len(set(threads.map(first_submit, [manager() for _ in range(8)]))) == 8
    names = sql.execute("SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace").fetchall()
    assert {name for (name,) in names if not name.startswith("exportjobs_")} == {"jobs", "workers"}


def test_the_urls_search_path_puts_the_tables_in_a_schema(manager, sql, store_url):
    sql.execute("CREATE SCHEMA queue")
    manager(store=f"{store_url}?options=-csearch_path%3Dqueue").submit("echo")

    assert sql.execute("SELECT count(*) FROM queue.exportjobs_jobs").fetchone() == (1,)
    assert manager().list() == []


@pytest.mark.parametrize(
    "options",
    [
        "ENCODING 'SQL_ASCII' TEMPLATE template0",
        "standard_conforming_strings = off",
        "default_transaction_isolation = serializable",
    ],
)
def test_any_text_survives_whatever_the_databases_settings(manager, postgres, options):
    url = postgres.create_database("" if "=" in options else options)
    if "=" in options:
        with psycopg.connect(url) as connection:
            connection.execute(f"ALTER DATABASE {connection.info.dbname} SET {options}")
    text = "你好 🙂 '; -- \\' %s ? $1 {\"a\",NULL}"

    with manager(store=url) as jobs:
        jobs.task(jobs.tasks["echo"].function, name=text)
        job = jobs.wait(jobs.submit(text, {"text": text}, owner=text, idempotency_key=text).id, 30)

    assert job.value == text
    assert manager(store=url).list(owner=text) == [job]


def test_an_encoding_that_cannot_hold_all_text_is_refused(manager, postgres):
    with pytest.raises(ConfigError, match=r"LATIN1.*use UTF8"):
        manager(store=postgres.create_database("ENCODING 'LATIN1' TEMPLATE template0")).start()


@pytest.mark.parametrize("password", ["x@hunter2", "hunter2/x", "hunter2%zz"])
def test_a_password_that_breaks_the_url_is_refused_and_not_repeated(manager, store_url, password):
    with pytest.raises(ConfigError, match="percent-encode") as refusal:
        manager(store=store_url.replace("@", f":{password}@"))
    assert "hunter2" not in str(refusal.value) and refusal.value.__context__ is None


def test_a_role_that_may_not_make_tables_is_told_so(manager, sql, store_url):
    sql.execute("CREATE ROLE powerless LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    with pytest.raises(ConfigError, match="permission denied for schema public"):
        manager(store=store_url.replace("postgres@", "powerless@")).start()


def test_it_works_through_pgbouncer_and_leaves_nothing_in_its_sessions(manager, postgres, store_url):
    with PgBouncer(postgres, connections=2) as bouncer, contextlib.ExitStack() as stack:
        url = bouncer.through(store_url)
        web, *workers = [stack.enter_context(manager(store=url, workers=n, queue_size=200)) for n in (0, 2, 2)]
        with ThreadPoolExecutor(8) as threads:
            ids = set(threads.map(lambda n: web.submit("write", idempotency_key=str(n // 2)).id, range(200)))
        assert [(job.status, job.attempt) for job in map(web.wait, ids)] == [("succeeded", 1)] * 100

        slow = web.submit("sleep")
        eventually(lambda: web.get(slow.id).status == "running")
        web.cancel(slow.id)
        assert web.wait(slow.id, 30).status == "canceled"

        for jobs in (web, *workers):
            jobs.shutdown(0)
        for _ in range(2):  # each holds one of the pool's server connections, by its open transaction
            other = stack.enter_context(psycopg.connect(url))
            assert other.execute("SELECT pg_listening_channels()").fetchall() == []
            assert other.execute("SELECT name FROM pg_prepared_statements").fetchall() == []
            assert (
                other.execute("SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()").rowcount
                == 0
            )
            assert other.execute("SHOW enable_seqscan").fetchone() == ("on",)
