"""On PostgreSQL, no write waits for one that has nothing to do with it."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from werkzeug.test import Client

from exportjobs import create_app, open_access
from exportjobs.store import progress
from exportjobs.store.rows import select
from tests.support.processes import eventually

NO_IDLE_TIMEOUT = "SET LOCAL idle_in_transaction_session_timeout = 0"


@pytest.fixture
def frozen(manager):
    """Runs a verb on a node of its own, and then keeps its transaction open until the test ends."""
    thaw = threading.Event()
    with ThreadPoolExecutor(1) as thread:

        def freeze_after(verb):
            holding = threading.Event()

            def hold(tx):
                verb(tx)
                tx.run(NO_IDLE_TIMEOUT)
                holding.set()
                thaw.wait()

            thread.submit(manager().store.write, hold)
            assert holding.wait(30)

        yield freeze_after
        thaw.set()


def test_jobs_are_claimed_and_finished_while_a_submit_holds_its_lock(manager, frozen):
    jobs = manager()
    made = [jobs.submit("write") for _ in range(5)]
    frozen(lambda tx: tx.lock("submit"))
    with jobs:
        assert {jobs.wait(job.id, 30).status for job in made} == {"succeeded"}


def test_a_node_that_freezes_among_its_large_running_jobs_stops_no_other(manager, frozen):
    with manager(workers=24, queue_size=24, shutdown_deadline=0) as busy:
        busy.task(lambda ctx: ctx.save_checkpoint("x" * 60_000) or ctx.sleep(600), name="large")
        for _ in range(24):
            busy.submit("large")
        eventually(lambda: len(busy.store.run("SELECT 1 FROM exportjobs_jobs WHERE checkpoint IS NOT NULL")) == 24)
        frozen(lambda tx: [progress.report(tx, job, 50, 1) for job in select(tx, "status = 'running'")])
        with manager() as other:
            assert other.wait(other.submit("write").id, 30).status == "succeeded"
            assert Client(create_app(other, auth=open_access)).get("/readyz").status_code == 200


def test_a_claim_passes_a_job_that_another_claim_has_locked(manager, frozen):
    jobs = manager()
    first, second = jobs.submit("echo"), jobs.submit("echo")
    frozen(lambda tx: list(jobs._dispatcher._claimer.claims(tx, "other")))
    with jobs:
        assert (jobs.wait(second.id, 30).status, jobs.get(first.id).status) == ("succeeded", "queued")


def test_reporting_progress_rewrites_neither_the_request_nor_an_unknown_column(manager, sql):
    def reports(ctx, *, text: str):
        for percent in (10, 20):
            ctx.progress(percent)
            eventually(lambda percent=percent: jobs.get(ctx.job_id).progress_percent == percent)

    jobs = manager()
    job = jobs.submit(jobs.task(reports), {"text": "x" * 100_000})
    sql.execute(
        "ALTER TABLE exportjobs_jobs ADD from_later_code text; UPDATE exportjobs_jobs SET from_later_code = 'a'"
    )
    version = sql.execute("SELECT xmin::text, ctid FROM exportjobs_requests").fetchall()
    with jobs:
        assert jobs.wait(job.id, 30).status == "succeeded"
    assert sql.execute("SELECT xmin::text, ctid FROM exportjobs_requests").fetchall() == version
    assert sql.execute("SELECT from_later_code FROM exportjobs_jobs").fetchall() == [("a",)]


def test_a_store_that_has_turned_read_only_is_not_ready(manager, sql):
    jobs = manager()
    jobs.list()
    sql.execute(f"ALTER DATABASE {sql.info.dbname} SET default_transaction_read_only = on")
    reply = Client(create_app(jobs, auth=open_access)).get("/readyz")
    assert (reply.status_code, reply.json["title"]) == (503, "the job store is read-only")
