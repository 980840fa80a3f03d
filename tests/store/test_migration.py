"""A store that the released 1.0.0 or 2.0.0 made, and is still using, opens whole."""

import contextlib
import json
import sqlite3
import subprocess
import sys
from pathlib import Path

import msgspec
import psycopg
import pytest
from click.testing import CliRunner
from standardwebhooks import Webhook
from werkzeug.test import Client

from exportjobs import FileGone, KeyConflict, Manager, RowsDataset, SqlDataset, api_keys, create_app
from exportjobs.cli import main
from exportjobs.store import counters, handlers, migrations, runs
from exportjobs.tasks.schedule_status import schedule_statuses
from exportjobs.upkeep.janitor import Janitor
from tests.support import released, tasks
from tests.support.clock import move_clock
from tests.support.processes import eventually
from tests.support.receiver import Receiver
from tests.support.service import environment

KILLED_HALF_WAY = """
import os, signal
from exportjobs import Manager
from exportjobs.store import migrations
def die(database, connection, retention):
    connection.run("SELECT 1")
    os.kill(os.getpid(), signal.SIGKILL)
migrations.VERSIONS[1].insert(4, die)
Manager().list()
"""


@pytest.fixture
def receiver():
    """It turns the webhook away once, and asks for a pause that outlasts 1.0.0."""
    with Receiver(b"HTTP/1.1 503 X\r\nRetry-After: 600\r\n\r\n", 204) as receiver:
        yield receiver


@contextlib.contextmanager
def running(commit, program, store_url, tmp_path, *arguments):
    """A process of that release, with what it made in `facts`."""
    code = released.unpack(commit, tmp_path / "old")
    env = environment(store=store_url, results=tmp_path / "results") | {"PYTHONPATH": str(code)}
    command = [sys.executable, "-P", Path(__file__).with_name(program), *arguments]
    with subprocess.Popen(command, cwd=code, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as old:
        try:
            old.facts = json.loads(old.stdout.readline())
            yield old
        finally:
            old.kill()


@pytest.fixture
def old(store_url, tmp_path, receiver):
    with running(released.VERSION_1, "version_1.py", store_url, tmp_path, receiver.url) as old:
        yield old


def can_do_no_harm(old):
    old.stdin.write("\n")
    old.stdin.flush()
    return old.stdout.readline() == "True\n"


def new_code(store_url, tmp_path):
    jobs = Manager(store=store_url, results=tmp_path / "results", webhook_allow=["127.0.0.1"], shutdown_deadline=0)
    jobs.task(tasks.write)
    jobs.task(lambda ctx: ctx.checkpoint, name="steps")
    jobs.register(RowsDataset("people", lambda ctx: [{"name": "ann"}]))
    return jobs


def assert_unchanged(jobs, facts):
    for before in facts["jobs"].values():
        now = json.loads(msgspec.json.encode(jobs.get(before["id"])))
        assert {field: now.get(field) for field in before} == before


def content(jobs, job):
    with jobs.open(job["id"]) as file:
        return file.read()


def test_all_that_version_1_stored_is_there_and_its_process_can_do_no_harm(old, store_url, tmp_path, receiver):
    facts, made = old.facts, old.facts["jobs"]
    killed = subprocess.run([sys.executable, "-c", KILLED_HALF_WAY], env=environment(store=store_url))
    jobs = new_code(store_url, tmp_path)
    assert (killed.returncode, jobs.store.version()) == (-9, 1)
    checked = CliRunner().invoke(main, ["check", "--store", store_url])
    assert ("schema version 1" in checked.output, jobs.store.version()) == (True, 1)
    assert "version 3, up from 1" in CliRunner().invoke(main, ["migrate", "--store", store_url]).output

    assert can_do_no_harm(old)
    assert_unchanged(jobs, facts)
    assert len(jobs.list()) == len(made)
    assert counters.totals(jobs.store) == facts["counters"]
    assert (content(jobs, made["succeeded"]), content(jobs, made["export"])) == (b"kept", b"name\n'=1+1\n")
    with pytest.raises(FileGone):
        jobs.open(made["erased"]["id"])
    assert jobs.submit("write", {"text": "kept"}, owner="acme", idempotency_key="once").id == made["succeeded"]["id"]
    with pytest.raises(KeyConflict):
        jobs.submit("write", owner="acme", idempotency_key="once")

    eventually(lambda: len(list((tmp_path / "results").glob("*[0-9]"))) == 4)  # 1.0.0 has ended its running job's file.
    move_clock(700, jobs)
    with jobs:
        http = Client(create_app(jobs, auth=api_keys(jobs)))
        with contextlib.closing(http.get(facts["link"])) as download:
            assert download.data == b"kept"
        for key, status in ((facts["key"], 200), (facts["revoked"], 401)):
            assert http.get("/v1/jobs", headers={"Authorization": f"Bearer {key}"}).status_code == status
        resumed = jobs.wait(made["running"]["id"], 30)
        assert (resumed.value, resumed.attempt, resumed.restarts) == ({"step": 7}, 2, 1)
        assert [jobs.wait(made[name]["id"], 30).status for name in ("queued", "queued export")] == ["succeeded"] * 2
        assert (content(jobs, made["queued"]), content(jobs, made["queued export"])) == (b"later", b'{"name":"ann"}\n')
        _, (_, headers, body) = receiver.next(), receiver.next()
        assert Webhook(facts["secret"]).verify(body, headers)["data"]["id"] == made["owing"]["id"]
    assert len(list((tmp_path / "results").glob("[!.]*"))) == 5

    # This process has the default retention of a week, and 1.0.0 had thirty days.
    move_clock(29 * 86400, jobs)
    Janitor(jobs.store, jobs.files).prune()
    assert {job.id for job in jobs.list()} >= {made[name]["id"] for name in ("succeeded", "failed", "canceled")}


def test_all_that_version_2_stored_is_there_and_only_migrate_upgrades_it(store_url, tmp_path, receiver):
    with contextlib.closing(sqlite3.connect(tmp_path / "shop.db")) as shop:
        shop.executescript(
            "CREATE TABLE orders (id INTEGER, at TIMESTAMP); INSERT INTO orders VALUES (1, '2020-01-01')"
        )
    source, jobs, loaded = f"sqlite:///{tmp_path}/shop.db", new_code(store_url, tmp_path), []
    with running(released.VERSION_2, "version_2.py", store_url, tmp_path, source, receiver.url) as old:
        made = old.facts["jobs"]
        for command in ("jobs list", f"jobs cancel {made['queued']['id']}", "schedules", "keys list", "keys create a"):
            refused = CliRunner().invoke(main, [*command.split(), "--store", store_url])
            assert (refused.exit_code, "exportjobs migrate" in refused.output, jobs.store.version()) == (2, True, 2)
        assert "version 3, up from 2" in CliRunner().invoke(main, ["migrate", "--store", store_url]).output
        assert can_do_no_harm(old)
    for job in made.values():
        job.pop("waiting_for", None)  # This depends on which processes are up.
    assert_unchanged(jobs, old.facts)
    assert counters.waiting(jobs.store, counters.BY_SCHEDULES) == 1

    jobs.register(SqlDataset("orders", source=source, table="orders", changed_by="at"))
    for name in ("taken", "owing", "waiting"):
        jobs.schedule(name, "0 2 * * *", "orders", owner=name, incremental=True)
    shown = {each.name: (each.last_status, each.untaken) for each in schedule_statuses(jobs.store, jobs.registry)}
    assert shown == {"taken": ("succeeded", 0), "owing": ("succeeded", 1), "waiting": ("queued", 0)}

    def cursor(name):
        [item] = jobs.registry.schedules[name].items(jobs.registry)
        return runs.histories(jobs.store, name)[item.key].cursor(item.fingerprint)

    assert [cursor(name) for name in shown] == [None, made["taken"]["next_since"], made["waiting"]["next_since"]]

    @jobs.on_finish
    def load(job):
        loaded.append(job.id)

    move_clock(700, jobs)
    with jobs:
        assert jobs.wait(made["running"]["id"], 30).value == {"step": 7}
        assert [jobs.wait(made[name]["id"], 30).status for name in ("queued", "queued tick")] == ["succeeded"] * 2
        assert (content(jobs, made["queued"]), b"\n1," in content(jobs, made["taken"])) == (b"later", True)
        eventually(lambda: cursor("owing") == made["owing"]["next_since"])
        eventually(lambda: cursor("waiting") == jobs.get(made["queued tick"]["id"]).next_since)
        eventually(lambda: jobs.get(made["webhook"]["id"]).webhook.status == "delivered")
        assert jobs.submit("write", owner="acme", idempotency_key="once", webhook_url=receiver.url).replayed
    assert made["owing"]["id"] in loaded and made["taken"]["id"] not in loaded


@pytest.mark.parametrize("store_url", ["postgres"], indirect=True)
def test_a_role_with_only_grants_keeps_them_when_an_admin_migrates(store_url, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, psycopg.connect(store_url, autocommit=True) as admin:
        patch.setattr(migrations, "VERSIONS", migrations.VERSIONS[:1])
        Manager(store=store_url).store.run("SELECT 1")
        role = f"service_{admin.info.dbname}"
        admin.execute(f"CREATE ROLE {role} LOGIN")
        admin.execute(f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {role}")
    Manager(store=store_url).list()
    with new_code(store_url.replace("postgres@", f"{role}@"), tmp_path) as jobs:
        jobs.check_ready()
        assert jobs.wait(jobs.submit("write").id, 30).status == "succeeded"


def test_a_hook_of_version_2_stays_owed_though_the_last_process_to_start_lacked_it(store_url, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(migrations, "VERSIONS", migrations.VERSIONS[:2])
        store = Manager(store=store_url).store
        for started, hooks in enumerate((["load"], ["load", "log"], [])):
            row = [str(started), started, json.dumps({"hooks": hooks})]
            store.run("INSERT INTO exportjobs_workers VALUES (?, 'host', 1, 1, 0, 0, ?, 0, NULL, ?)", row)
    assert sorted(handlers.hook_names(Manager(store=store_url).store)) == ["load", "log"]
