"""Schedules. Most tests take the scheduler's steps by hand, and move the store's clock between them."""

import contextlib
import itertools
import json
import threading
import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from click.testing import CliRunner
from werkzeug.test import Client

from exportjobs import ConfigError, Manager, RowsDataset, create_app, open_access
from exportjobs.cli import config, main
from exportjobs.tasks.schedule_status import schedule_statuses
from tests.support import tasks
from tests.support.clock import move_clock
from tests.support.processes import Process, eventually
from tests.support.schedules import DAY, HOUR, NOON, Node, on_sqlite
from tests.support.service import EXPORTJOBS, environment

EVERY_SECOND = """
from exportjobs import Manager
jobs = Manager(lease=1)
jobs.task(lambda ctx: None, name="tick")
jobs.schedule("often", "* * * * * *", "tick")
"""


def test_a_tick_makes_one_job_however_many_nodes_see_it(manager):
    nodes = [Node(manager(queue_size=1), owner="acme", context={"tenant": 7}).after(0) for _ in range(3)]
    nodes[0].jobs.submit("echo", run_at=timedelta(days=9))
    for night in (1, 2):
        for node in nodes:
            node.after(DAY)
        [job] = nodes[night].drain()
        assert (job.schedule, job.owner, nodes[0].status.last_job) == ("nightly", "acme", job.id)
    status = nodes[0].status
    assert (status.last_status, status.skipped, status.next_run.timestamp()) == (
        "succeeded",
        0,
        NOON + 2 * DAY + 14 * HOUR,
    )


def test_after_downtime_there_is_one_job_to_catch_up(manager):
    Node(manager()).after(0)
    assert len(Node(manager()).after(9 * DAY).drain()) == 1


def test_a_tick_is_skipped_and_counted_while_the_last_job_is_unfinished(manager):
    node = Node(manager()).after(0).after(DAY).after(DAY).after(DAY)
    assert (len(node.jobs.list()), node.status.skipped, node.status.last_status) == (1, 2, "queued")
    node.drain()
    assert len(node.after(DAY).drain()) == 1


def test_a_schedule_that_has_left_the_code_stops_and_is_not_shown(manager):
    Node(manager()).after(0)
    node = Node(manager(), cron=None).after(2 * DAY)
    assert (node.jobs.list(), schedule_statuses(node.jobs.store, node.jobs.registry)) == ([], [])


@pytest.mark.parametrize("old_lives", [True, False])
def test_a_rolling_deploy_across_a_tick_neither_doubles_nor_drops_it(manager, old_lives):
    old = Node(manager()).after(0)
    if old_lives:
        old.after(14 * HOUR + 1).drain()
    new = Node(manager()).after(14 * HOUR + 2)
    new.drain()
    old.after(2 if old_lives else 14 * HOUR + 3)
    assert len(new.jobs.list()) == 1


def test_a_new_cron_line_owes_no_tick_from_before_its_deploy(manager):
    old = Node(manager()).after(0).after(14 * HOUR + 1)
    old.drain()
    new = Node(manager(), cron="0 3 * * *").after(DAY)
    assert (new.drain(), new.status.cron) == ([], "0 3 * * *")
    assert len(new.after(DAY).drain()) == 1


def test_with_three_workers_and_sigkills_around_the_ticks_each_tick_makes_one_job(postgres, tmp_path):
    (tmp_path / "often.py").write_text(EVERY_SECOND)
    store, numbers = postgres.create_database(), itertools.count()
    jobs = Manager(store=store)
    with contextlib.ExitStack() as stack:

        def start():
            command, log = [*EXPORTJOBS, "worker", "--app", "often:jobs"], tmp_path / f"{next(numbers)}.log"
            return stack.enter_context(Process(command, log, cwd=tmp_path, env=environment(store=store)))

        nodes = [start() for _ in range(5)]
        eventually(lambda: len(jobs.list()) and jobs.store.run("SELECT count(*) FROM exportjobs_workers") == [(5,)], 90)
        for node, offset in zip(nodes, (-0.002, 0.002, 0.006), strict=False):
            time.sleep(1.5 - (time.time() + 0.5) % 1 + offset)
            node.kill()
        killed = datetime.now(UTC)
        eventually(lambda: jobs.list()[0].created_at > killed)
    seconds = [int(job.created_at.timestamp()) for job in jobs.list()]
    assert len(seconds) == len(set(seconds))
    assert len(seconds) + schedule_statuses(jobs.store, jobs.registry)[0].skipped >= 3


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"cron": "61 * * * *"}, r"the cron line '61 \* \* \* \*' is wrong: bad minute"),
        ({"cron": "nightly"}, "wrong number of fields"),
        ({"cron": "0 0 30 2 *"}, "bad day-of-month"),
        ({"timezone": "Paris"}, "no timezone 'Paris'"),
        ({"task": "ehco"}, "did you mean 'echo'"),
        ({"params": {"txet": "x"}}, "did you mean 'text'"),
        ({"incremental": True}, "needs a dataset with changed_by"),
    ],
)
def test_a_bad_schedule_is_refused_by_name_as_it_is_declared(arguments, cause):
    with pytest.raises(ConfigError, match=f"^schedule 'nightly': .*{cause}"):
        tasks.register(Manager()).schedule("nightly", **{"cron": "@daily", "task": "echo"} | arguments)


def test_a_failure_shows_in_the_command_the_service_and_the_metrics(manager, store_url):
    node = Node(manager(), task="fail").after(0).after(DAY)
    node.drain()
    with node.jobs:
        http = Client(create_app(node.jobs, auth=open_access))
        [shown] = http.get("/v1/service").json["schedules"]
        assert 'exportjobs_schedule_failing{schedule="nightly"} 1.0' in http.get("/metrics").text
    assert (shown["last_status"], shown["last_success"]) == ("failed", None)
    assert json.loads(CliRunner().invoke(main, ["schedules", "--store", store_url, "--json"]).stdout) == [shown]
    assert "failed" in CliRunner().invoke(main, ["schedules", "--store", store_url]).stdout.splitlines()[1]


def test_a_tick_that_is_refused_says_why_and_the_next_is_tried(manager):
    jobs, allowed = manager(), {"acme"}
    jobs.task(tasks.echo, name="paid", allow=allowed.__contains__)
    node = Node(jobs, task="paid", owner="acme").after(0)
    allowed.clear()
    assert "no task 'paid'" in node.after(DAY).status.error and node.status.failing
    allowed.add("acme")
    assert (len(node.after(DAY).drain()), node.status.error, node.status.skipped) == (1, None, 1)


def test_a_tick_that_meets_a_passing_error_is_tried_again(manager):
    jobs, away = manager(), []
    jobs.task(tasks.echo, name="paid", allow=lambda owner: not away or 1 / 0)
    node = Node(jobs, task="paid", owner="acme").after(0)
    away.append(True)
    assert node.after(DAY).status.failing
    away.clear()
    assert (len(node.after(60).drain()), node.status.error, node.status.skipped) == (1, None, 0)


def test_the_toml_file_declares_schedules_and_lanes(tmp_path):
    path = tmp_path / "exportjobs.toml"
    text = """
        lanes = { heavy = 1 }
        [datasets.orders]
        source = "sqlite:///shop.db"
        table = "orders"
        lane = "heavy"
        [schedules.nightly]
        cron = "15 2 * * *"
        timezone = "Europe/Paris"
        task = "orders"
        params = { format = "parquet" }"""
    path.write_text(text)
    jobs, _ = config.load(path)
    assert (jobs.registry.schedules["nightly"].cron.timezone, jobs.tasks["orders"].lane) == ("Europe/Paris", "heavy")
    for right, wrong, cause in (
        ("15 2", "15 25", "bad hour"),
        ("timezone", "zone", "no option 'zone'"),
        ("parquet", "pdf", "pdf"),
    ):
        path.write_text(text.replace(right, wrong))
        with pytest.raises(ConfigError, match=rf"\[schedules.nightly\] .*{cause}"):
            config.load(path)


def test_a_tick_that_makes_a_job_is_audited_once(manager, caplog):
    caplog.set_level("INFO", "exportjobs.audit")
    nodes = [Node(manager(), owner="acme").after(0) for _ in range(2)]
    for node in nodes * 2:  # The second night's tick is skipped.
        node.after(DAY).log.flush()
    [job] = nodes[0].jobs.list()
    events = [(r.event, r.job_id, r.via, r.actor) for r in caplog.records if r.name == "exportjobs.audit"]
    assert events == [("audit.submit", job.id, "schedule", "nightly")]


@on_sqlite
def test_a_schedule_whose_last_job_is_stranded_shows_as_failing_until_the_job_has_run(manager, store_url):
    node = Node(manager()).after(0).after(DAY)
    assert not node.status.failing
    node.after(DAY).jobs._lease.renew()
    assert "nightly: FAILING: its last job is still in the queue" in (
        CliRunner().invoke(main, ["schedules", "--store", store_url]).stdout
    )
    assert (len(node.drain()), node.status.failing) == (1, False)


@on_sqlite
def test_a_tick_that_no_process_makes_shows_as_failing(manager):
    node = Node(manager()).after(0)
    move_clock(DAY, node.jobs)
    assert "overdue" in node.status.error


@on_sqlite
def test_a_schedule_recovers_from_a_clock_that_was_once_a_day_ahead(manager):
    node = Node(manager(), cron="30 * * * *").after(0)
    assert [len(node.after(seconds).drain()) for seconds in (DAY, -DAY, HOUR, 60)] == [1, 0, 1, 0]


@on_sqlite
def test_a_schedule_whose_allow_blocks_holds_up_no_other(manager):
    jobs, free = manager(), threading.Event()
    jobs.task(tasks.echo, name="paid", allow=lambda owner: free.wait())
    free.set()
    jobs.schedule("blocked", "0 1 * * *", "paid", owner="acme")
    free.clear()
    node = Node(jobs).after(0).after(DAY, finish=False)
    assert [job.schedule for job in eventually(node.drain)] == ["nightly"]
    free.set()
    assert [job.schedule for job in eventually(node.drain)] == ["blocked"]


def test_of_two_cron_lines_the_newer_ticks_even_if_old_code_restarts_and_the_older_after_a_rollback(manager):
    def start(cron):
        node = Node(manager(lease=30 * DAY), cron=cron)
        node.jobs._lease.renew()
        return node

    def hours_that_tick(nodes):
        return [hour % 24 for hour in range(13, 37, 6) if [job for n in nodes for job in n.after(6 * HOUR).drain()]]

    old, new, restarted = (start(cron).after(0) for cron in ("30 13 * * *", "30 1 * * *", "30 13 * * *"))
    assert (hours_that_tick([old, new, restarted]), old.status.cron) == ([1], "30 1 * * *")
    new.jobs._dispatcher.leave()
    for node in (old, restarted):
        node.after(60)
    assert hours_that_tick([old, restarted]) == [13]


@on_sqlite
def test_the_schedules_zone_is_its_jobs_default(manager):
    jobs = manager()
    jobs.register(
        RowsDataset("sales", lambda ctx: [{"at": datetime(2027, 1, 2, 0, 59, tzinfo=UTC)}], filename="{date}")
    )
    Node(jobs, cron="59 18 * * *", task="sales", timezone="America/Chicago").after(0).after(DAY).drain()
    [job] = jobs.list()
    assert job.file.name == f"{job.created_at.astimezone(ZoneInfo('America/Chicago')):%Y-%m-%d}.csv"
    with jobs.open(job.id) as file:
        assert b"18:59" in file.read()
