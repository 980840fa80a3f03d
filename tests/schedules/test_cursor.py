"""The cursor waits: an incremental schedule's next run starts from the newest job whose file was taken."""

import contextlib
import sqlite3

import pytest
from werkzeug.test import Client

from exportjobs import RowsDataset, SqlDataset, create_app
from exportjobs.follow_ups.attempt import Attempt
from exportjobs.job import DELIVERY, HOOK
from exportjobs.store import follow_ups
from exportjobs.upkeep.janitor import Janitor
from tests.support.destinations import FunctionDestination
from tests.support.schedules import DAY, Node, on_sqlite


class Numbered(RowsDataset):
    """Each run's cursor is its job's id, so a request shows which run it goes on from."""

    def run(self, ctx, request):
        super().run(ctx, request | {"since": None})
        ctx.next_since = ctx.job_id

    def validate(self, request, owner, context):
        return dict(request)


def deploy(jobs, params=None, rows=1, **options):
    jobs.register(Numbered("orders", lambda ctx: [{"text": "x" * 1000}] * rows)).changed_by = "id"
    return Node(jobs, task="orders", params=params, incremental=True, **options).after(0)


def night(node):
    """Tick, and run the jobs but not their hooks."""
    hooks, node.jobs.registry.hooks = node.jobs.registry.hooks, {}
    made = node.after(DAY).drain()
    node.jobs.registry.hooks = hooks
    return made[0] if len(made) == 1 else {job.owner: job for job in made}


def since(job):
    return job.request.get("since")


def end_follow_up(jobs, job, kind, name, failure=None):
    owed = follow_ups.Owed(job.id, kind, name)
    jobs.store.write(lambda tx: follow_ups.report(tx, follow_ups.claim(tx, owed, "test"), failure))


def test_a_file_that_nobody_took_is_covered_by_the_next_even_after_it_has_expired(manager):
    node = deploy(manager(retention=DAY / 2))
    first = night(node)
    node.jobs.open(first.id).close()
    for _ in range(3):
        last = night(node)
        assert since(last) == first.id
        Janitor(node.jobs.store, node.jobs.files).prune()
    assert ([job.id for job in node.jobs.list()], node.status.untaken) == ([last.id], 3)
    node.jobs.open(last.id).close()
    assert (node.status.untaken, since(night(node))) == (0, last.id)
    assert node.jobs.store.run("SELECT count(*) FROM exportjobs_schedule_runs") == [(2,)]


@on_sqlite
def test_an_older_file_that_is_taken_late_moves_the_cursor_only_forward(manager):
    node = deploy(manager())
    first, second, _ = (night(node) for _ in range(3))
    for job in (second, first):
        node.jobs.open(job.id).close()
    assert since(night(node)) == second.id


@pytest.mark.parametrize("rest", ["orders-00002.csv", "orders-parts.zip"])
def test_a_download_of_every_part_moves_the_cursor(manager, rest):
    node = deploy(manager(), {"part_mb": 1}, 1800, owner="acme")
    node.jobs.may_start = False
    first, http = night(node), Client(create_app(node.jobs, auth=lambda request: "acme"))
    for method, name, cursor in (("GET", "orders-00001.csv", None), ("HEAD", rest, None), ("GET", rest, first.id)):
        assert http.open(f"/v1/jobs/{first.id}/file/{name}", method=method, buffered=True).status_code == 200
        assert since(night(node)) == cursor


def test_with_hooks_or_deliveries_all_must_succeed_and_opening_the_file_is_not_enough(manager):
    jobs = manager(retention=DAY / 2)
    jobs.on_finish(print)
    FunctionDestination(jobs, "bucket", print)
    node = deploy(jobs, deliver_to="bucket")
    for hook_failure, moves in ((follow_ups.Failure("no", final=True), False), (None, True)):
        job = night(node)
        jobs.open(job.id).close()
        end_follow_up(jobs, job, DELIVERY, "bucket")
        assert node.status.untaken
        end_follow_up(jobs, job, HOOK, "print", hook_failure)
        node.after(DAY * 0.51)
        Janitor(jobs.store, jobs.files).prune()
        assert job.id not in [each.id for each in jobs.list()]
        assert since(night(node.after(-DAY * 0.51))) == (job.id if moves else None)


def test_each_item_has_its_own_cursor_which_outlasts_a_short_absence_from_the_list(manager):
    owners = ["ann", "bob"]
    node = deploy(manager(retention=3.5 * DAY), for_each=lambda: [{"owner": owner} for owner in owners])
    first = night(node)
    node.jobs.open(first["ann"].id).close()
    assert node.status.owners_behind == ["bob"]
    for nights_away, cursor in ((0, first["ann"].id), (1, first["ann"].id), (4, None)):
        owners.remove("ann")
        for _ in range(nights_away):
            assert (night(node).owner, node.status.items) == ("bob", 1)
        owners.append("ann")
        assert {owner: since(job) for owner, job in night(node).items()} == {"ann": cursor, "bob": None}


@on_sqlite
def test_a_real_export_goes_on_after_a_canceled_run_and_starts_again_when_its_request_changes(manager, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "shop.db")) as shop:
        shop.executescript(
            """CREATE TABLE orders (id INTEGER, at TIMESTAMP); INSERT INTO orders VALUES (1, '2020-01-01 00:00:00');"""
        )

    def real(**options):
        jobs = manager()
        FunctionDestination(jobs, "bucket", print)
        jobs.register(SqlDataset("orders", source=f"sqlite:///{tmp_path}/shop.db", table="orders", changed_by="at"))
        return Node(jobs, task="orders", incremental=True, **options)

    node = real().after(0)
    node.jobs.open((first := night(node)).id).close()
    node.jobs.cancel(node.after(DAY).status.last_job)
    assert since(night(node)) == first.next_since is not None
    for day, change in enumerate([{"params": {"where": {"id": {"gt": 0}}}}, {"deliver_to": "bucket"}], 4):
        [changed] = real(**change).after(day * DAY).drain()
        assert (since(changed), changed.rows_done) == (None, 1)


@on_sqlite
@pytest.mark.parametrize("name", ["orders.csv", "orders-parts.zip"])
def test_a_download_moves_the_cursor_only_once_it_reaches_the_end(manager, name):
    node = deploy(manager(), {"part_mb": 1} if "parts" in name else None, 1800, owner="acme")
    node.jobs.may_start = False
    first, http = night(node), Client(create_app(node.jobs, auth=lambda request: "acme"))
    url = f"/v1/jobs/{first.id}/file/{name}"
    with http.get(url) as broken_off:
        next(broken_off.iter_encoded())
    if "parts" not in name:
        assert http.get(url, headers={"Range": "bytes=0-0"}, buffered=True).status_code == 206
    assert since(night(node)) is None
    http.get(url, headers={"Range": "bytes=1-"}, buffered=True)
    assert since(night(node)) == first.id


@pytest.mark.parametrize("by_the_hook", [False, True])
def test_a_file_that_is_erased_before_its_hook_is_called_was_not_taken(manager, by_the_hook):
    jobs = manager()
    jobs.on_finish(lambda job: job.file and jobs.erase(job.id))
    job = night(node := deploy(jobs))
    if not by_the_hook:
        jobs.erase(job.id)
    claimed = jobs.store.write(lambda tx: follow_ups.claim(tx, follow_ups.Owed(job.id, HOOK, "<lambda>"), "test"))
    Attempt(claimed, jobs.store, jobs.registry).call()
    jobs.store.write(lambda tx: follow_ups.report(tx, claimed, None))
    assert since(night(node)) == (job.id if by_the_hook else None)
