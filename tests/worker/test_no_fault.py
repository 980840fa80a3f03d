"""What is not a job's fault does not fail it."""

import itertools
import logging
import threading
import time

import pytest

from exportjobs import Outage, SqlDataset, Unavailable, outages
from exportjobs.store import enqueue, workers
from exportjobs.store.rows import kind_of
from exportjobs.worker import policy
from exportjobs.worker.policy import Risk
from tests.support.clock import move_clock
from tests.support.databases import Database
from tests.support.processes import eventually
from tests.support.relay import Relay


def test_jobs_wait_out_a_source_that_is_away_while_few_probe_it_and_others_go_on(manager, postgres, tmp_path):
    with Database("postgres", postgres, tmp_path) as db, Relay(postgres.port) as relay:
        db.create("t", "id int", [(1,)])
        jobs = manager(attempts=1)
        jobs.register(SqlDataset("away", source=db.url.replace(f":{postgres.port}/", f":{relay.port}/"), table="t"))
        jobs.register(SqlDataset("here", source=db.url, table="t"))
        relay.stop()
        with jobs:
            made = [jobs.submit("away") for _ in range(20)]
            eventually(lambda: all("database" in (jobs.get(job.id).waiting_for or "") for job in made))
            assert jobs.wait(jobs.submit("here").id, 30).status == "succeeded"
            relay.start()
            ended = [jobs.wait(job.id, 60) for job in made]
    assert {(job.status, job.attempt, job.restarts) for job in ended} == {("succeeded", 1, 0)}


def test_the_breaker_lets_one_caller_at_a_time_probe(monkeypatch):
    tries, key = [], object()

    def connect(works=False):
        with outages.breaker(key):
            tries.append(works)
            if not works:
                raise Outage("away") from ConnectionRefusedError("refused")

    monkeypatch.setattr(outages, "PROBE_EVERY", 600)
    for _ in range(50):
        with pytest.raises(Outage, match="away") as outage:
            connect()
    assert (tries, str(outage.value.__cause__)) == ([False], "refused")

    outages._away[key] = outages._away[key]._replace(next_probe=0)
    with outages.breaker(key), pytest.raises(Outage):
        connect(works=True)
    connect(works=True)
    assert tries == [False, True]


def test_an_outage_fails_the_job_after_outage_timeout_and_an_admin_sees_its_cause(manager):
    def away(ctx):
        raise Outage("the archive is away") from OSError("no route to 10.0.0.1")

    with manager(outage_timeout=0.2) as jobs:
        job = jobs.wait(jobs.submit(jobs.task(away)).id, 30)
    assert (job.error, job.error_code, job.attempt, job.retryable) == ("the archive is away", "unavailable", 1, True)
    assert (job.error_detail, jobs.record(job.id).snapshot(admin=True).error_detail) == (None, "no route to 10.0.0.1")


def test_time_in_the_queue_between_two_outages_does_not_count_as_outage(manager):
    process, outage = Process(manager), policy.failure(policy.Cause.OUTAGE, "away", "unavailable")
    job = process.jobs.submit("echo")
    process.end(process.claim(), outage)
    move_clock(2 * process.jobs.settings.outage_timeout, process.jobs)
    process.end(process.claim(due=process.jobs.store.run("SELECT due FROM exportjobs_jobs")[0][0]), outage)
    assert process.jobs.get(job.id).waiting_for == "away"


@pytest.mark.parametrize("between", [policy.SHUTDOWN, policy.LOST], ids=["shutdown", "crash"])
def test_a_long_run_between_two_outages_does_not_count_as_outage(manager, between):
    process, outage = Process(manager), policy.failure(policy.Cause.OUTAGE, "away", "unavailable")
    job = process.jobs.submit("echo")
    process.end(process.claim(), outage)
    long_run = process.claim()
    move_clock(2 * process.jobs.settings.outage_timeout, process.jobs)
    process.end(long_run, between)
    process.end(process.claim(due=process.jobs.store.now() - 1000), outage)
    assert process.jobs.get(job.id).waiting_for == "away"


def test_an_error_in_the_next_claim_does_not_fail_the_job_that_shares_its_commit(manager, monkeypatch):
    jobs = manager(workers=1)
    made, claim, calls = [jobs.submit("echo") for _ in range(2)], jobs._dispatcher._claimer.claims, itertools.count()
    monkeypatch.setattr(
        jobs._dispatcher._claimer, "claims", lambda *args: 1 / 0 if next(calls) in (1, 2) else claim(*args)
    )
    with jobs:
        assert [jobs.wait(job.id, 30).status for job in made] == ["succeeded"] * 2


@pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)
def test_a_request_that_is_not_utf_8_fails_alone(manager):
    test_a_row_that_cannot_be_read_fails_alone(
        manager, "UPDATE exportjobs_requests SET body = CAST(x'22ff22' AS TEXT) WHERE job_id = ?"
    )


def test_a_task_that_may_run_only_once_is_not_run_again_after_an_outage(jobs):
    runs = []

    def once(ctx):
        runs.append(1)
        raise Outage("away")

    assert (jobs.wait(jobs.submit(jobs.task(once, attempts=1)).id, 30).status, runs) == ("failed", [1])


class Process:
    """A manager whose steps the test takes by hand."""

    def __init__(self, manager):
        self.jobs = manager(lease=600)
        self.jobs._upkeep.heartbeat.beat()

    def claim(self, due=0):
        def take(tx):
            tx.send("UPDATE exportjobs_jobs SET due = ? WHERE status = 'delayed'", [due])
            enqueue.promote(tx)
            return next(self.jobs._dispatcher._claimer.claims(tx, self.jobs._lease.id), None)

        if found := self.jobs.store.write(take):
            self.jobs._dispatcher._claims[found.job.token] = found.job
        return found and found.job

    def end(self, claim, outcome):
        self.jobs.store.write(lambda tx: policy.record(tx, claim, outcome, self.jobs.settings))
        del self.jobs._dispatcher._claims[claim.token]

    def crash(self, manager):
        self.jobs.store.write(lambda tx: workers.expire(tx, self.jobs._lease.id))
        return Process(manager)


def test_a_neighbours_crash_does_not_take_a_last_attempt_and_guarding_it_idles_no_one(manager):
    process, jobs = Process(manager), manager()
    innocent = jobs.submit("echo")
    for _ in range(2):
        process.end(process.claim(), policy.failure(policy.Cause.TRANSIENT_ERROR, "busy", "unavailable"))
    killer = jobs.submit("poison")
    assert [process.claim().id for _ in range(2)] == [innocent.id, killer.id]

    process = process.crash(manager)
    ordinary = jobs.submit("echo")
    running = {claim.id: claim for claim in iter(process.claim, None)}
    assert len(running) == 2 and ordinary.id in running  # The two suspects are kept apart.
    for claim in (*running.values(), None):
        process.end(claim or process.claim(), policy.Outcome(policy.Cause.RETURNED))
    assert (jobs.get(innocent.id).status, jobs.get(innocent.id).attempt) == ("succeeded", 3)


def test_a_job_that_kills_every_process_fails_even_if_it_always_has_company(manager):
    process, jobs, risks = Process(manager), manager(), []
    killer = jobs.submit("poison", priority=1)
    while not jobs.get(killer.id).finished:
        risks.append(kind_of(process.claim().kind).risk)
        neighbour = jobs.submit("echo")
        assert (process.claim() is None) == (risks[-1] == Risk.ALONE)
        process = process.crash(manager)
        assert jobs.cancel(neighbour.id).status == "canceled"
    assert risks == [Risk.NONE, Risk.SUSPECT, Risk.LAST_ATTEMPT, Risk.LAST_ATTEMPT, Risk.ALONE]
    assert (jobs.get(killer.id).error_code, jobs.get(killer.id).attempt) == ("worker_lost", 3)


def test_a_step_of_the_stores_clock_restarts_no_job(manager, tmp_path):
    with manager(workers=1) as one, manager(workers=1) as two:
        made = [one.submit("until_file", {"path": str(tmp_path / "go")}) for _ in range(2)]
        eventually(lambda: len(one.list(status="running")) == 2)
        move_clock(20, two)
        two._upkeep.heartbeat.beat()
        move_clock(20, one)
        for jobs in (one, two):
            jobs._upkeep.heartbeat.beat()
        (tmp_path / "go").touch()
        assert [(job.status, job.attempt) for job in map(one.wait, (job.id for job in made))] == [("succeeded", 1)] * 2


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE exportjobs_jobs SET kind = '{oops' WHERE id = ?",
        "UPDATE exportjobs_jobs SET checkpoint = '{oops' WHERE id = ?",
        "UPDATE exportjobs_requests SET body = '{oops' WHERE job_id = ?",
        "DELETE FROM exportjobs_requests WHERE job_id = ?",
    ],
)
def test_a_row_that_cannot_be_read_fails_alone(manager, damage):
    jobs = manager(workers=1)
    made = [jobs.submit("echo") for _ in range(3)]
    jobs.store.write(lambda tx: tx.send(damage, [made[1].id]))
    with jobs:
        assert [jobs.wait(job.id, 30).status for job in made] == ["succeeded", "failed", "succeeded"]
    assert "damaged" in jobs.list()[1].error


def test_a_log_handler_that_blocks_holds_up_nothing(manager, caplog):
    release, lines = threading.Event(), []

    class Blocking(logging.Handler):
        def handle(self, record):
            release.wait()
            lines.append(record.getMessage())

    logger, handler = logging.getLogger("exportjobs"), Blocking()
    logger.addHandler(handler)
    try:
        with caplog.at_level(logging.INFO, "exportjobs"), manager(attempts=1) as jobs:
            assert [jobs.wait(jobs.submit("write").id, 30).status for _ in range(5)] == ["succeeded"] * 5
            assert not lines
            release.set()
            eventually(lambda: len(lines) == 20)  # Each job has three changes of state and an audit event.
    finally:
        release.set()
        logger.removeHandler(handler)


def test_a_claim_whose_answer_was_lost_costs_no_attempt(manager):
    process = Process(manager)
    job = manager(attempts=1).submit("echo")
    del process.jobs._dispatcher._claims[process.claim().token]
    process.jobs._upkeep.heartbeat.beat()
    with process.jobs as jobs:
        assert (jobs.wait(job.id, 30).status, jobs.get(job.id).attempt) == ("succeeded", 1)


def test_a_checkpoint_waits_out_an_outage_of_the_store(jobs, monkeypatch):
    write, refusals = jobs.store.write, []

    def refuses_once(verb, **options):
        if threading.current_thread() is refusals[0]:
            refusals[0] = None
            raise Unavailable("the job store cannot be reached")
        return write(verb, **options)

    def saves(ctx):
        refusals.append(threading.current_thread())
        monkeypatch.setattr(jobs.store, "write", refuses_once)
        ctx.save_checkpoint(time.time())

    job = jobs.wait(jobs.submit(jobs.task(saves)).id, 30)
    assert (job.status, job.attempt, refusals) == ("succeeded", 1, [None])
