"""Which job starts next: priorities, lanes, `owner_workers`, and fairness among many owners."""

import collections
import contextlib
import itertools
import queue
import threading
import time

import pytest

from exportjobs import ConfigError, InvalidRequest, Manager, QueueFull, SqlDataset
from exportjobs.store import claim, counters, rows
from exportjobs.worker import dispatcher
from exportjobs.worker.tickets import READY, TicketQueue
from tests.support import tasks
from tests.support.processes import eventually


def run_in_order(jobs, submits):
    """Submit each `(label, options)` before one worker starts, and return the labels in the order that they ran."""
    order = []

    def note(ctx, *, label: str):
        order.append(label)

    jobs.task(note)
    jobs.task(note, name="urgent", priority=5)
    for label, options in submits:
        jobs.submit(options.pop("task", "note"), {"label": label}, **options)
    with jobs:
        eventually(lambda: len(order) == len(submits))
    return order


def test_priority_comes_before_fairness_and_fairness_before_age(manager):
    submits = [
        ("low", {"owner": "c", "priority": -1}),
        ("a1", {"owner": "a"}),
        ("a2", {"owner": "a"}),
        ("b1", {"owner": "b"}),
        ("a urgent", {"owner": "a", "task": "urgent"}),
        ("a first", {"owner": "a", "task": "urgent", "priority": 9}),
    ]
    assert run_in_order(manager(workers=1), submits) == ["a first", "a urgent", "b1", "a1", "a2", "low"]


def test_with_more_owners_than_one_claim_compares_each_still_has_its_turn(manager, monkeypatch):
    monkeypatch.setattr(claim, "_OWNERS", claim._OWNERS.replace(f" {claim.OWNERS_AT_ONCE}", " 5"))
    submits = [(owner, {"owner": owner}) for owner in "abcdefghijk" for _ in range(5)]
    first = collections.Counter(run_in_order(manager(workers=1), submits)[:22])
    assert first == dict.fromkeys("abcdefghijk", 2)


def test_the_owner_with_fewer_jobs_running_goes_first(manager, tmp_path):
    with manager(workers=2, shutdown_deadline=0) as jobs:
        held = [jobs.submit("sleep", owner="busy")]
        eventually(lambda: jobs.get(held[0].id).status == "running")
        jobs.submit("until_file", {"path": str(tmp_path / "go")}, owner="idle")
        eventually(lambda: len(jobs.list(status="running")) == 2)
        older, newer = (jobs.submit("sleep", owner=owner) for owner in ("busy", "idle"))
        (tmp_path / "go").touch()
        eventually(lambda: jobs.get(newer.id).status == "running")
        assert jobs.get(older.id).waiting_for == "no worker is free yet"


def claim_together(jobs, most):
    return [each.job for each in jobs.store.write(lambda tx: list(jobs._dispatcher._claimer.claims(tx, "w", most)))]


def test_jobs_that_are_claimed_together_are_the_oldest_and_keep_their_own_pasts(manager):
    jobs = manager()
    ids = [jobs.submit("echo").id for _ in range(6)]
    jobs.store.run(f"UPDATE exportjobs_jobs SET attempt = 1, started = 7, token = {2**62} WHERE id = ?", [ids[2]])
    claims = claim_together(jobs, 5)
    assert [(job.id, job.attempt) for job in claims] == list(zip(ids, [1, 1, 2, 1, 1], strict=False))
    assert (claims[2].token, claims[2].started) == (2**62 + 1, 7)
    assert claims == rows.select(jobs.store, rows.having_status("running"))
    assert counters.waiting(jobs.store) == 1
    assert [job.id for job in claim_together(jobs, 5)] == ids[5:]


@pytest.mark.parametrize(
    ("settings", "submits", "claimed"),
    [
        ({}, ["a", "a", "a", "b"], "aba"),
        ({"owner_workers": 2}, ["a"] * 4, "aa"),
        ({"lanes": {"heavy": 1}}, ["a"] * 4, "a"),
    ],
)
def test_claims_in_one_commit_respect_fairness_and_limits(manager, settings, submits, claimed):
    jobs = manager(**settings)
    jobs.task(tasks.sleep, name="work", lane=next(iter(settings.get("lanes", [None]))))
    for owner in submits:
        jobs.submit("work", owner=owner)
    assert "".join(job.owner for job in claim_together(jobs, 3)) == claimed


def test_other_jobs_pass_a_full_lane_and_the_waiting_one_says_why(manager):
    jobs = manager(workers=3, lanes={"heavy": 1}, shutdown_deadline=0)
    jobs.task(tasks.sleep, name="huge", lane="heavy")
    with jobs:
        first, second = jobs.submit("huge"), jobs.submit("huge")
        assert jobs.wait(jobs.submit("echo").id, 30).status == "succeeded"
        eventually(lambda: jobs.get(second.id).waiting_for == "the lane 'heavy' is full")
        assert (jobs.get(first.id).status, jobs.get(first.id).lane) == ("running", "heavy")
        jobs.cancel(first.id)
        eventually(lambda: jobs.get(second.id).status == "running")


def test_an_owner_at_owner_workers_waits_and_others_pass(manager):
    with manager(workers=4, owner_workers=1, shutdown_deadline=0) as jobs:
        made = [jobs.submit("sleep", owner=owner) for owner in ("ann", "ann", None, None)]
        assert jobs.wait(jobs.submit("echo", owner="bob").id, 30).status == "succeeded"
        eventually(lambda: [jobs.get(job.id).status for job in made] == ["running", "queued", "running", "running"])
        eventually(lambda: "its owner has as many jobs running" in jobs.get(made[1].id).waiting_for)


@pytest.mark.parametrize("limit", [{"lanes": {"heavy": 2}}, {"lanes": {"heavy": 99}, "owner_workers": 2}])
def test_a_limit_is_exact_and_is_used_across_three_managers(manager, limit):
    running, peaks, counting = set(), [], threading.Lock()

    def heavy(ctx):
        with counting:
            running.add(ctx.job_id)
            peaks.append(len(running))
        eventually(lambda: max(peaks) >= 2)
        time.sleep(0.005)
        running.remove(ctx.job_id)

    nodes = [manager(workers=3, owner_limit=100, **limit) for _ in range(3)]
    with contextlib.ExitStack() as stack:
        for node in nodes:
            node.task(heavy, lane="heavy")
            stack.enter_context(node)
        made = [node.submit("heavy", owner="ann") for _ in range(15) for node in nodes]
        assert {nodes[0].wait(job.id, 60).status for job in made} == {"succeeded"}
    assert max(peaks) == 2


def test_idle_workers_make_no_room_in_the_queue_for_jobs_that_their_lane_holds_back(manager):
    jobs = manager(workers=4, queue_size=2, lanes={"heavy": 1}, shutdown_deadline=0)
    jobs.task(tasks.sleep, name="huge", lane="heavy")
    with jobs, pytest.raises(QueueFull):
        for _ in range(8):
            jobs.submit("huge")
    assert len(jobs.list()) == 3


def test_old_code_leaves_a_job_with_a_new_param_to_code_that_knows_it(manager):
    def report(ctx, *, month: int = 1, colour: str = "plain"):
        return colour

    def old_report(ctx, *, month: int = 1):
        return "old"

    old, new = manager(), manager()
    old.task(old_report, name="report")
    new.task(report)
    with old:
        coloured, plain = new.submit("report", {"colour": "red"}), new.submit("report", {"month": 2})
        assert old.wait(plain.id, 30).value == "old"
        assert old.get(coloured.id).waiting_for == "no process that can run it is up"
        with new:
            assert old.wait(coloured.id, 30).value == "red"


def test_every_claim_spends_a_ticket_from_the_queue(manager, monkeypatch):
    jobs, spent, get = manager(queue_size=200), [], TicketQueue.get

    def counted(*args, **options):
        spent.append(get(*args, **options))
        return spent[-1]

    monkeypatch.setattr(TicketQueue, "get", counted)
    made = [jobs.submit("echo") for _ in range(60)]
    with jobs:
        assert {jobs.wait(job.id, 30).status for job in made} == {"succeeded"}
    assert len([ticket for ticket in spent if ticket]) >= 60


def test_the_queues_own_bound_is_what_refuses_a_job(manager):
    jobs = manager(workers=0, queue_size=1)
    assert isinstance(jobs._queue, queue.Queue) and jobs._queue.maxsize == 1
    jobs.submit("echo")
    with pytest.raises(QueueFull) as refusal:
        jobs.submit("echo")
    assert isinstance(refusal.value.__context__, queue.Full)
    jobs._queue.maxsize = 2
    assert jobs.submit("echo").status == "queued"


def test_qsize_and_full_agree_with_put_nowait_and_with_a_submit(manager):
    jobs, other = manager(queue_size=2), manager(queue_size=2)
    tickets = jobs._queue
    for waiting in (0, 1):
        tickets.put_nowait(READY)
        assert (tickets.qsize(), tickets.empty(), tickets.full()) == (waiting, not waiting, False)
        last = other.submit("echo")
    assert (tickets.qsize(), tickets.full()) == (2, True)
    with pytest.raises(queue.Full):
        tickets.put_nowait(READY)
    with pytest.raises(QueueFull):
        jobs.submit("echo")
    other.cancel(last.id)
    assert (tickets.full(), jobs.submit("echo").status) == (False, "queued")


def test_jobs_with_no_owner_start_however_many_owners_are_at_owner_workers(manager):
    jobs = manager(owner_workers=1)
    for owner in [*range(20), *range(20), *[None] * 5]:
        jobs.submit("echo", owner=owner)
    assert collections.Counter(job.owner for job in claim_together(jobs, 40)).most_common(2)[0] == ("", 5)


@pytest.mark.parametrize("greedy", ["ann", None])
def test_one_owner_uses_every_worker_and_yet_another_owners_jobs_start(manager, monkeypatch, greedy):
    monkeypatch.setattr(dispatcher, "GUEST_AFTER", 0)
    with manager(workers=2, shutdown_deadline=0) as jobs:
        long = [jobs.submit("sleep", owner=greedy, priority=5) for _ in range(4)]
        eventually(lambda: len(jobs.list(status="running")) == 2)
        for job in [jobs.submit("echo", owner=owner) for owner in ("bob", "cy", "bob")]:
            assert jobs.wait(job.id, 30).status == "succeeded"
        assert [jobs.get(job.id).status for job in long] == ["running", "running", "queued", "queued"]
        guest = jobs.submit("sleep", owner="bob")
        eventually(lambda: jobs.get(guest.id).status == "running")
        for job in long:
            jobs.cancel(job.id)
        later = [manager().submit("sleep", owner=greedy) for _ in range(2)]
        eventually(lambda: all(jobs.get(job.id).status == "running" for job in later))
    assert jobs.get(guest.id).status == "queued"


@pytest.mark.parametrize("settings", [{"workers": 1}, {"workers": 2, "owner_workers": 2}])
def test_there_is_no_guest_thread_with_one_worker_or_a_chosen_share(manager, monkeypatch, settings):
    monkeypatch.setattr(dispatcher, "GUEST_AFTER", 0)
    with manager(shutdown_deadline=0, **settings) as jobs:
        for _ in range(2):
            jobs.submit("sleep", owner="ann")
        eventually(lambda: len(jobs._dispatcher.running()) == settings["workers"])
        assert jobs._dispatcher.guest_claimer() is None


def test_any_number_of_sets_of_param_names_make_few_kinds_and_other_code_still_takes_what_it_can(manager):
    def deploy(names):
        jobs, query = manager(), f"select :{', :'.join(names)}"
        jobs.register(
            SqlDataset("report", source="sqlite:///shop.db", query=query, params=dict.fromkeys(names, (int, 0)))
        )
        return jobs

    new, old = deploy("abcde"), deploy("abcd")
    sets = [names for size in range(6) for names in itertools.combinations("abcde", size)]
    made = {new.submit("report", {"params": dict.fromkeys(names, 1)}).id: names for names in sets}
    assert len(claim.waiting_kinds(new.store)) == 1
    assert {made[job.id] for job in claim_together(old, 40)} == {names for names in sets if "e" not in names}
    assert len(claim_together(new, 40)) == 16


def test_a_bad_lane_or_priority_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("EXPORTJOBS_LANES", "heavy=1, mail = 4")
    jobs = tasks.register(Manager(store=f"sqlite:///{tmp_path}/jobs.db"))
    assert jobs.settings.lanes == {"heavy": 1, "mail": 4}
    with pytest.raises(ConfigError, match="no lane 'havy'; did you mean 'heavy'"):
        jobs.task(tasks.echo, name="other", lane="havy")
    with pytest.raises(ConfigError, match="priority must be a whole number"):
        jobs.task(tasks.echo, name="other", priority="high")
    with pytest.raises(InvalidRequest, match="priority must be a whole number"):
        jobs.submit("echo", priority=1.5)
    with pytest.raises(ConfigError, match="the setting lanes is wrong"):
        Manager(lanes={"heavy": 0})
