"""A queue's statistics are always stale. However wrong they are, no statement may read more than it needs."""

import itertools

import pytest

from exportjobs.store.claim import OWNERS_AT_ONCE
from exportjobs.upkeep.janitor import Janitor
from tests.support.backlog import copy_job
from tests.support.processes import eventually

MANY = 20_000
OTHERS = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
ROWS_READ = """
    SELECT seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes AS i WHERE i.relid = t.relid)
    FROM pg_stat_user_tables AS t WHERE relname = 'exportjobs_jobs'"""


def rows_read(sql):
    eventually(lambda: not sql.execute(OTHERS).fetchall())  # a session reports its counts as it ends
    return sql.execute(ROWS_READ).fetchone()[0]


@pytest.mark.parametrize("owners", [1, 1000])
@pytest.mark.parametrize("analyzed", ["never", "nearly empty", "all finished", "all waiting", "lately"])
def test_no_statement_reads_through_the_backlog(manager, sql, analyzed, owners, monkeypatch):
    def analyze_if(moment):
        if analyzed == moment:
            sql.execute("ANALYZE")

    with manager() as jobs:
        finished = jobs.wait(jobs.submit("echo", owner="model").id)
        sql.execute("ALTER TABLE exportjobs_jobs SET (autovacuum_enabled = off)")
    jobs = manager(workers=1, queue_size=2 * MANY, owner_limit=2 * MANY)
    runs = itertools.count(1)

    @jobs.task
    def one_of_ten(ctx):
        if next(runs) == 10:
            jobs.begin_shutdown()

    waiting = jobs.submit(one_of_ten, owner="model")
    analyze_if("nearly empty")
    backlogs = [(finished, "all finished", 0.2), (waiting, "all waiting", 0.1)]
    for model, moment, days_ago in backlogs[:: -1 if analyzed == "all waiting" else 1]:
        copy_job(jobs, model, MANY, owners, days_ago)
        analyze_if(moment)
    analyze_if("lately")
    before = rows_read(sql)
    monkeypatch.setattr("exportjobs.store.counters._LONG_QUEUE", 10)

    jobs.store.database.keep_open = True
    for owner in ("owner0", "newcomer"):
        jobs.cancel(jobs.submit("echo", owner=owner, idempotency_key="new").id)
    for owner in (None, "owner0", "newcomer"):
        for status in (None, "queued", "failed"):
            jobs.list(owner=owner, status=status, limit=10)
    janitor = Janitor(jobs.store, jobs.files)
    janitor.prune()
    janitor.fail_unknown()
    with jobs:
        jobs.closing.wait()

    compared = 10 * 2 * min(owners, OWNERS_AT_ONCE)  # Each claim reads two rows for each owner that it compares.
    assert rows_read(sql) - before < MANY / 10 + compared


def test_starting_many_jobs_at_once_does_not_read_through_the_backlog(manager, sql):
    jobs = manager()
    waiting = jobs.submit("echo", owner="owner0")
    sql.execute("ALTER TABLE exportjobs_jobs SET (autovacuum_enabled = off)")
    sql.execute("ANALYZE")
    copy_job(jobs, jobs.cancel(jobs.submit("echo").id), MANY, 1, 0.2)
    copy_job(jobs, waiting, MANY, 1, 0.1)
    before = rows_read(sql)
    assert len(jobs.store.write(lambda tx: list(jobs._dispatcher._claimer.claims(tx, "worker", 32)))) == 32
    assert rows_read(sql) - before < MANY / 10


def test_pruning_does_not_read_again_the_expired_jobs_that_owe_follow_ups(manager, sql):
    jobs, owing = manager(retention=1e-6), 1000
    copy_job(jobs, jobs.cancel(jobs.submit("echo").id), owing - 1, 1, 0.2)
    sql.execute(
        """INSERT INTO exportjobs_follow_ups (job_id, kind, name, owner, status, began, due)
        SELECT id, 'hook', name, owner, 'pending', finished, finished
        FROM exportjobs_jobs, unnest('{a,b}'::text[]) name"""
    )
    janitor = Janitor(jobs.store, jobs.files)
    for ended, left in (("", owing), ("a", owing), ("b", 0)):
        sql.execute("UPDATE exportjobs_follow_ups SET status = 'delivered', due = NULL WHERE name = %s", [ended])
        while janitor.prune():
            pass
        assert sql.execute("SELECT count(*) FROM exportjobs_jobs").fetchone() == (left,)
        sql.execute("VACUUM exportjobs_jobs")
        before = rows_read(sql)
        janitor.prune()
        assert rows_read(sql) - before < owing / 10
