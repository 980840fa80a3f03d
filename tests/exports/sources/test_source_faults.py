"""A source that is away, stalled or refusing: what the job is told, and how much it costs the database."""

import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from werkzeug.test import Client

from exportjobs import Caller, JobError, Manager, SqlDataset, Unavailable, create_app, testing
from exportjobs.errors import Outage
from exportjobs.exports import tables_of
from exportjobs.exports.sources import catalog
from tests.support.databases import Database, export_threads, first_column
from tests.support.pgbouncer import PgBouncer
from tests.support.processes import eventually
from tests.support.relay import Relay

on_postgres = pytest.mark.parametrize("db", ["postgres"], indirect=True)


@pytest.fixture(scope="module", params=["postgres", "mariadb"])
def db(request):
    with Database(request.param, request.getfixturevalue(request.param), None) as db:
        db.create("t", "id integer", [(1,)])
        yield db


@pytest.fixture
def relay(db):
    with Relay(db.server.port) as relay:
        relay.url = db.url.replace(f":{db.server.port}/", f":{relay.port}/")
        yield relay


@pytest.fixture
def jobs(tmp_path):
    store = f"sqlite:///{tmp_path}/jobs.db"
    with Manager(store=store, results=tmp_path / "results", attempts=1, shutdown_deadline=0) as manager:
        yield manager


def test_jobs_wait_for_a_source_that_is_away_and_few_connections_probe_it(db, relay, jobs, monkeypatch):
    away = jobs.register(SqlDataset("away", source=relay.url, table="t", attempts=2))
    tries, connect = [], away.source.connect
    monkeypatch.setattr(away.source, "connect", lambda: tries.append(1) or connect())
    relay.stop()
    started = time.monotonic()
    waiting = [jobs.submit(away).id for _ in range(20)]
    eventually(lambda: sum(bool(jobs.get(id).waiting_for) for id in waiting) > jobs.settings.workers)
    assert len(tries) <= jobs.settings.workers + 1 + time.monotonic() - started
    relay.start()
    assert {jobs.wait(id, timeout=60).status for id in waiting} == {"succeeded"}


@on_postgres
def test_a_wrong_login_fails_at_once(db):
    rules = db.server.folder / "data" / "pg_hba.conf"
    name, url = db.create_user("SELECT ON t")
    rules.write_text(f"host all {name} 127.0.0.1/32 scram-sha-256\n{rules.read_text()}")
    db.execute(f"ALTER USER {name} PASSWORD 'right'", "SELECT pg_reload_conf()")
    wrong = SqlDataset("d", source=url.replace("@", ":wrong@"), table="t")

    def is_refused():
        try:
            testing.run(wrong)
        except JobError as error:
            return "refused the connection" in str(error) and "password" in str(error.__cause__)

    eventually(is_refused)
    for source in (url, f"{db.url}_gone", db.url.replace("//", "//no")):
        with pytest.raises(JobError, match="refused the connection"):
            testing.run(SqlDataset("d", source=source, table="t"))
    right = SqlDataset("d", source=url.replace("@", ":right@"), table="t")
    assert first_column(right) == [1]
    db.execute(f"ALTER USER {name} CONNECTION LIMIT 0")
    with pytest.raises(Outage):
        testing.run(right)


@on_postgres
@pytest.mark.parametrize(
    ("settings", "query"),
    [
        ("temp_file_limit = 64; work_mem = 64", "select generate_series(1, 100000) as n order by 1 desc"),
        ("statement_timeout = 300", "select pg_sleep(60)"),
    ],
)
def test_a_limit_of_the_database_is_named_and_not_retried(db, settings, query):
    name, url = db.create_user()
    db.execute(*(f"ALTER USER {name} SET {setting}" for setting in settings.split(";")))
    with pytest.raises(JobError, match=settings.split()[0]):
        testing.run(SqlDataset("d", source=url, query=query))


def test_a_standbys_cancel_is_named_and_retried(replicated):
    standby = replicated.standby
    with Database("postgres", replicated, None) as db, psycopg.connect(standby.url(), autocommit=True) as admin:
        db.create("t", "id integer", [(1,)])
        admin.execute("ALTER SYSTEM SET max_standby_streaming_delay = 0")
        admin.execute("SELECT pg_reload_conf()")
        standby.catch_up()
        url = standby.url_for(db.url)
        sleeping = "select count(*) from pg_stat_activity where wait_event = 'PgSleep'"
        with ThreadPoolExecutor() as threads:
            export = threads.submit(testing.run, SqlDataset("d", source=url, query="select pg_sleep(60) from t"))
            eventually(lambda: admin.execute(sleeping).fetchone()[0])
            db.execute("TRUNCATE t")
            with pytest.raises(Unavailable, match="it is a standby") as error:
                export.result()
        assert not isinstance(error.value, Outage)


def is_freed_by_cancel(jobs, job):
    """The 3 seconds that are promised cannot be held to on a busy test machine, but a stuck thread is never freed."""
    jobs.cancel(job.id)
    eventually(lambda: not export_threads(), timeout=15)
    return jobs.wait(job.id, timeout=15).status == "canceled"


def sleeping_job(db, jobs, url):
    query = db.pick(postgres="select pg_sleep(600)", mariadb="select sleep(600)")
    job = jobs.submit(jobs.register(SqlDataset("d", source=url, query=query)))
    running = db.pick(postgres="COPY", mariadb="sleep")
    return job, eventually(lambda: export_threads() and [id for id, text in db.other_sessions() if running in text])[0]


def test_cancel_frees_the_thread_from_a_network_that_has_stopped(db, relay, jobs):
    job, session = sleeping_job(db, jobs, relay.url)
    relay.flowing.clear()
    assert is_freed_by_cancel(jobs, job)
    assert relay.accepted <= 6
    db.execute(db.pick(postgres=f"select pg_terminate_backend({session})", mariadb=f"kill {session}"))


def test_cancel_frees_the_thread_from_a_connection_that_is_never_answered(db, relay, jobs):
    relay.flowing.clear()
    job = jobs.submit(
        jobs.register(SqlDataset("d", source=relay.url + "?connect_timeout=600" * (db.kind == "postgres"), table="t"))
    )
    eventually(lambda: relay.accepted)
    assert is_freed_by_cancel(jobs, job)


@on_postgres
def test_cancel_frees_the_thread_from_a_frozen_backend(db, relay, jobs):
    job, pid = sleeping_job(db, jobs, relay.url)
    os.kill(pid, signal.SIGSTOP)  # This is a process of the server that the tests started.
    try:
        assert is_freed_by_cancel(jobs, job)
        assert 2 <= relay.accepted <= 7
    finally:
        os.kill(pid, signal.SIGCONT)
    eventually(lambda: not db.other_sessions())


@on_postgres
def test_cancel_frees_the_thread_from_a_full_pooler(db, jobs):
    with PgBouncer(db.server, connections=1) as pooler:
        holder, _ = sleeping_job(db, jobs, pooler.through(db.url))
        threads = set(threading.enumerate())
        job = jobs.submit(jobs.register(SqlDataset("next", source=pooler.through(db.url), table="t")))
        eventually(lambda: (pooler.folder / "log").read_text().count("login attempt") >= 2)
        jobs.cancel(job.id)
        assert jobs.wait(job.id, timeout=15).status == "canceled"
        eventually(lambda: not set(export_threads()) - threads)
        assert is_freed_by_cancel(jobs, holder)


def test_listing_many_tables_takes_two_connections(db, relay, jobs, monkeypatch):
    monkeypatch.setattr(catalog, "LOOKUP_WAIT", 30)
    db.execute(*(f"create table listed_{number} (id integer, day date)" for number in range(40)))
    broken = jobs.register(SqlDataset("broken", source=relay.url, query="select * from nowhere"))
    jobs.register(SqlDataset("queried", source=relay.url, query="select id, day from listed_0"))
    for dataset in tables_of(relay.url):
        jobs.register(dataset)
    listed = Client(create_app(jobs, auth=lambda request: Caller("ann", admin=True))).get("/v1/datasets").json
    columns = {dataset["name"]: dataset.get("columns") for dataset in listed["datasets"]}
    assert (columns.pop(broken.name), columns.pop("t")) == (None, [{"name": "id", "type": "integer"}])
    assert list(columns.values()) == [[{"name": "id", "type": "integer"}, {"name": "day", "type": "date"}]] * 41
    assert relay.accepted == 2
