"""A job that exists only if the host's own transaction commits."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import psycopg
import pytest
from psycopg.rows import dict_row

from exportjobs import ConfigError, InvalidRequest, JobNotFound, OwnerLimit, QueueFull, Unavailable
from tests.support.pgbouncer import PgBouncer
from tests.support.service import environment

UNDER_DJANGO = """
import sys, django, psycopg.conninfo
from django.conf import settings
url = psycopg.conninfo.conninfo_to_dict(sys.argv[1])
database = {"NAME": url["dbname"], "HOST": url["host"], "PORT": url["port"], "USER": url["user"]}
settings.configure(DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", **database}})
django.setup()
from django.db import connection, transaction
from exportjobs import Manager
from tests.support import tasks
jobs = tasks.register(Manager(store=sys.argv[1]))
for text in ("100% kept", "rolled back"):
    with transaction.atomic():
        jobs.submit("echo", {"text": text}, connection=connection)
        transaction.set_rollback(text == "rolled back")
"""


@pytest.fixture
def store_url(postgres):
    return postgres.create_database()


@pytest.fixture
def host(store_url):
    """A connection with habits of its own."""
    with psycopg.connect(store_url, row_factory=dict_row, options="-c search_path=elsewhere") as connection:
        yield connection


def test_it_is_gone_after_a_rollback_and_runs_after_a_commit(jobs, host):
    gone = jobs.submit("echo", connection=host)
    host.rollback()
    kept = jobs.submit("echo", {"text": "50% ?"}, owner="acme", connection=host)
    with pytest.raises(JobNotFound):
        jobs.get(kept.id)
    host.commit()
    assert jobs.wait(kept.id, 30).value == "50% ?"
    assert gone.id not in [job.id for job in jobs.list()]


def test_a_transaction_that_stays_open_delays_no_other_submit_or_claim(jobs, host):
    held = jobs.submit("echo", owner="acme", idempotency_key="held", connection=host)
    assert jobs.submit("echo", owner="acme", idempotency_key="held", connection=host).id == held.id
    for key in (None, "other"):
        assert jobs.wait(jobs.submit("echo", owner="acme", idempotency_key=key).id, 30).status == "succeeded"
    with pytest.raises(Unavailable, match="has not yet committed"):
        jobs.submit("echo", owner="acme", idempotency_key="held")
    host.commit()
    assert jobs.submit("echo", owner="acme", idempotency_key="held").id == held.id


def test_a_key_never_blocks_or_aborts_a_hosts_transaction(jobs, host, store_url, monkeypatch):
    monkeypatch.setattr("exportjobs.worker.admission.MAX_KEYS_IN_TRANSACTION", 3)
    with psycopg.connect(store_url) as other:
        other.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        first = jobs.submit("echo", idempotency_key="k", connection=host)
        with pytest.raises(Unavailable, match="has not yet committed"):
            jobs.submit("echo", idempotency_key="k", connection=other)
        host.commit()
        assert jobs.submit("echo", idempotency_key="k", connection=other).id == first.id
        with pytest.raises(InvalidRequest, match="at most 3 jobs with idempotency keys"):
            for key in "abc":
                jobs.submit("echo", idempotency_key=key, connection=other)


def test_a_transactions_own_jobs_count_against_the_limits(manager, host):
    jobs = manager(queue_size=3, owner_limit=2)
    for error, owner in ((OwnerLimit, "ann"), (QueueFull, None)):
        with pytest.raises(error):
            for _ in range(9):
                jobs.submit("echo", owner=owner, connection=host)
    host.commit()
    assert [job.owner for job in jobs.list()] == [None, "ann", "ann"]


def test_a_refusal_leaves_the_hosts_transaction_usable(manager, host):
    jobs = manager(queue_size=1)
    jobs.submit("echo")
    with pytest.raises(QueueFull):
        jobs.submit("echo", connection=host)
    jobs.submit("echo", connection=host, bounded=False)
    host.commit()
    assert len(jobs.list()) == 2


def test_it_works_through_pgbouncer(manager, postgres, store_url):
    with PgBouncer(postgres, connections=3) as bouncer, manager(store=bouncer.through(store_url)) as jobs:
        with psycopg.connect(bouncer.through(store_url), prepare_threshold=None) as host:
            job = jobs.submit("echo", connection=host)
        assert jobs.wait(job.id, 30).status == "succeeded"


def test_it_works_with_djangos_connection(jobs, store_url, tmp_path):
    subprocess.run([sys.executable, "-c", UNDER_DJANGO, store_url], env=environment(), cwd=tmp_path, check=True)
    assert [jobs.wait(job.id, 30).value for job in jobs.list()] == ["100% kept"]


def test_another_database_or_a_sqlite_store_is_refused_with_the_cure(manager, postgres, host, tmp_path):
    with psycopg.connect(postgres.url()) as other, closing(sqlite3.connect(":memory:")) as sqlite:
        for jobs, connection, cause in (
            (manager(), other, "another database"),
            (manager(), sqlite, "no psycopg or Django connection"),
            (manager(store=f"sqlite:///{tmp_path}/jobs.db"), host, "the store is SQLite"),
        ):
            with pytest.raises(ConfigError, match=f"{cause}.*on_commit"):
                jobs.submit("echo", connection=connection)
            assert jobs.list() == []
        assert other.execute("SELECT 1").fetchone() == (1,)
