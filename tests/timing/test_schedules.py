"""Schedules. Most tests take the scheduler's steps by hand, and move the store's clock between them."""

import contextlib
import itertools
import json
import sqlite3
import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from werkzeug.test import Client

from exportjobs import ConfigError, Manager, SqlDataset, create_app, open_access, testing
from exportjobs.cli import config, main
from exportjobs.store.clock import SECOND, to_datetime, to_micros
from exportjobs.tasks.cron import Cron
from exportjobs.tasks.schedule_status import schedule_statuses
from exportjobs.upkeep.log import DeferredLog
from exportjobs.upkeep.scheduler import Scheduler
from tests.support import tasks
from tests.support.clock import move_clock
from tests.support.processes import Process, eventually
from tests.support.service import EXPORTJOBS, environment

HOUR, DAY = 3600, 86400
EVERY_SECOND = """
from exportjobs import Manager
jobs = Manager(lease=1)
jobs.task(lambda ctx: None, name="tick")
jobs.schedule("often", "* * * * * *", "tick")
"""


class Node:
    """A manager with a schedule, which starts at a noon that lies ahead."""

    def __init__(self, jobs, cron="0 2 * * *", task="echo", params=None, **options):
        self.jobs = jobs
        if cron:
            jobs.schedule("nightly", cron, task, params, **options)
        move_clock(NOON - time.time(), jobs)
        self.log = DeferredLog()
        self.scheduler = Scheduler(jobs.settings, jobs.store, jobs.registry, self.log)

    def after(self, seconds):
        move_clock(seconds, self.jobs)
        while not self.scheduler.step():
            pass
        return self

    def drain(self):
        return testing.Isolated(self.jobs).drain()

    @property
    def status(self):
        [status] = schedule_statuses(self.jobs.store, self.jobs.registry)
        return status


NOON = (time.time() // DAY + 1.5) * DAY


def ticks(line, zone, start, days):
    cron, moment = Cron(line, zone), to_micros(start)
    end = moment + days * DAY * SECOND
    while (moment := cron.next_after(moment)) < end:
        yield to_datetime(moment).astimezone(ZoneInfo(zone))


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


@pytest.mark.parametrize("line", ["30 2 * * *", "15 30 2 * * *"])
@pytest.mark.parametrize("start", [datetime(2026, 3, 27, 12, tzinfo=UTC), datetime(2026, 10, 23, 12, tzinfo=UTC)])
def test_half_past_two_ticks_once_in_the_nights_when_clocks_change(line, start):
    found = list(ticks(line, "Europe/Paris", start, 4))
    assert [tick.day for tick in found] == [start.day + day for day in (1, 2, 3, 4)]


@given(
    zone=st.sampled_from(["Europe/Paris", "America/Sao_Paulo", "Australia/Lord_Howe", "America/New_York", "UTC"]),
    start=st.sampled_from(["2018-02-17", "2018-03-24", "2018-03-31", "2018-10-06", "2018-10-27", "2018-11-03"]),
    hour=st.integers(0, 3),
    minute=st.sampled_from([0, 15, 30, 59]),
    late=st.integers(0, 3 * HOUR),
)
def test_a_tick_that_is_handled_late_is_never_followed_by_another_in_the_same_night(zone, start, hour, minute, late):
    cron = Cron(f"{minute} {hour} * * *", zone)
    for tick in ticks(cron.line, zone, datetime.fromisoformat(start).replace(tzinfo=UTC), 3):
        assert 22 * HOUR <= (cron.next_after(to_micros(tick) + late * SECOND) - to_micros(tick)) / SECOND <= 26 * HOUR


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
    assert "no task 'paid'" in node.after(DAY).status.error and node.status.is_failing
    allowed.add("acme")
    assert (len(node.after(DAY).drain()), node.status.error, node.status.skipped) == (1, None, 1)


def test_a_tick_that_meets_a_passing_error_is_tried_again(manager):
    jobs, away = manager(), []
    jobs.task(tasks.echo, name="paid", allow=lambda owner: not away or 1 / 0)
    node = Node(jobs, task="paid", owner="acme").after(0)
    away.append(True)
    assert node.after(DAY).status.is_failing
    away.clear()
    assert (len(node.after(60).drain()), node.status.error, node.status.skipped) == (1, None, 0)


def test_an_incremental_schedule_goes_on_from_the_last_run_that_succeeded(manager, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "shop.db", isolation_level=None)) as shop:
        shop.execute("CREATE TABLE orders (id INTEGER, updated_at TIMESTAMP)")
        shop.execute("INSERT INTO orders VALUES (1, '2020-01-01 00:00:00')")

        def deploy(table="orders", **request):
            jobs = manager(retention=1)
            jobs.register(
                SqlDataset("orders", source=f"sqlite:///{tmp_path}/shop.db", table=table, changed_by="updated_at")
            )
            return Node(jobs, task="orders", params=request, incremental=True)

        shop.execute("CREATE VIEW all_orders AS SELECT * FROM orders")
        node = deploy().after(0)
        [first] = node.after(DAY).drain()
        shop.execute("INSERT INTO orders VALUES (2, datetime('now'))")
        node.jobs.cancel(node.after(DAY).status.last_job)
        [third] = node.after(DAY).drain()
    assert (first.rows_done, third.rows_done, third.request["since"]) == (1, 1, first.next_since)
    [changed] = deploy(where={"id": {"gt": 0}}).after(4 * DAY).drain()
    assert changed.rows_done == 2
    [edited] = deploy("all_orders", where={"id": {"gt": 0}}).after(5 * DAY).drain()
    assert (edited.rows_done, edited.request.get("since")) == (2, None)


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
