"""A schedule with `for_each` makes a job for each item, and harms no other caller."""

import threading

import pytest

from exportjobs import ConfigError, QueueFull
from exportjobs.cli import config
from exportjobs.store import counters
from exportjobs.upkeep.scheduler import calls, tick
from tests.support import tasks
from tests.support.clock import move_clock
from tests.support.destinations import FunctionDestination
from tests.support.processes import eventually
from tests.support.schedules import DAY, Node, on_sqlite


def customers(count):
    return lambda: ({"owner": f"c{number}"} for number in range(count))


@on_sqlite
def test_each_item_adds_to_the_schedules_own_values(manager):
    jobs = manager()
    for name in ("ours", "theirs"):
        FunctionDestination(jobs, name, print)
    own = {"owner": 7, "params": {"name": "7.txt"}, "context": {"b": 2}, "deliver_to": "theirs"}
    options = {"context": {"a": 1}, "deliver_to": "ours", "for_each": lambda: [own, {"owner": "ann"}, own]}
    made = Node(jobs, task="write", params={"text": "hi"}, **options).after(0).after(DAY).drain()
    assert sorted((j.owner, j.file.name, j.file.bytes, j.deliveries[0].to, jobs.context(j.id)) for j in made) == [
        ("7", "7.txt", 2, "theirs", {"a": 1, "b": 2}),
        ("ann", "out.txt", 2, "ours", {"a": 1}),
    ]


@on_sqlite
def test_an_item_that_goes_wrong_in_any_way_holds_up_no_other(manager, monkeypatch):
    jobs, mended = manager(), threading.Event()
    monkeypatch.setattr(calls, "PATIENCE", 0.05)
    monkeypatch.setattr(tick, "TIMEOUT", 0.5)
    ways = {"hangs": mended.wait, "raises": lambda: 1 / mended.is_set(), "refused": bool}
    jobs.task(tasks.echo, name="paid", allow=lambda owner: ways.get(owner, lambda: True)())
    items = [*({"owner": owner} for owner in ways), "acme", {"owner": "typo", "deliver": "x"}, {"owner": "fine"}]
    node = Node(jobs, task="paid", for_each=lambda: items).after(0)
    for _ in range(2):
        assert [job.owner for job in node.after(DAY).drain()] == ["fine"]
    errors = {item.owner: item.error for item in node.status.failing_items}
    assert (node.status.error, node.status.items) == ("5 of its 6 items went wrong", 6)
    assert "did not return" in errors["hangs"] and "no task 'paid'" in errors["refused"]
    assert "did you mean 'deliver_to'" in errors["typo"] and "item 4 of for_each: it must be a dict" in errors[None]
    mended.set()
    assert sorted(job.owner for job in node.after(60).drain()) == ["hangs", "raises"]


@on_sqlite
def test_a_for_each_that_raises_says_so_and_is_tried_again(manager):
    answers = [None, [{"owner": "ann"}]]
    node = Node(manager(), for_each=lambda: answers.pop(0)).after(0).after(DAY)
    assert node.status.error.startswith("for_each failed")
    assert (len(node.after(60).drain()), node.status.failing) == (1, False)


def test_a_tick_that_is_cut_off_is_finished_by_another_process_with_no_job_made_twice(manager, monkeypatch):
    monkeypatch.setattr(tick, "_BATCH", 2)
    first, second = (Node(manager(), for_each=customers(5)).after(0) for _ in range(2))
    first.scheduler._is_stopping = lambda: 1 / 0
    assert len(first.after(DAY).drain()) == 2
    assert [len(second.after(seconds).drain()) for seconds in (DAY, 60, 60)] == [0, 3, 0]
    assert len({job.owner for job in first.jobs.list()}) == 5


def test_a_tick_takes_no_room_and_its_jobs_take_turns_with_the_callers(manager):
    jobs = manager(queue_size=2, owner_limit=2)
    node = Node(jobs, for_each=customers(120)).after(0).after(DAY)
    mine = [jobs.submit("echo", owner="c99").id for _ in range(2)]
    with pytest.raises(QueueFull):
        jobs.submit("echo")
    jobs.store.write(counters.tidy)
    assert (counters.waiting(jobs.store), counters.waiting(jobs.store, counters.BY_SCHEDULES)) == (122, 120)
    claims = jobs.store.write(lambda tx: list(jobs._dispatcher._claimer.claims(tx, "worker", 4)))
    assert [claim.job.id for claim in claims[::2]] == mine and all(claim.job.schedule for claim in claims[1::2])
    assert (counters.waiting(jobs.store, counters.BY_SCHEDULES), node.status.items) == (118, 120)


def test_started_managers_share_a_tick(manager):
    nodes = [Node(manager(), for_each=customers(60)).after(0) for _ in range(2)]
    move_clock(DAY, *(node.jobs for node in nodes))
    for node in nodes:
        node.jobs.start()
    eventually(lambda: len(nodes[0].jobs.list(status="succeeded")) >= 60)
    assert sorted(job.owner for job in nodes[0].jobs.list()) == sorted(item["owner"] for item in customers(60)())


def test_a_list_of_items_is_checked_as_it_is_declared_in_the_toml_file_too(tmp_path):
    text = """
        [datasets.orders]
        source = "sqlite:///shop.db"
        table = "orders"
        [schedules.nightly]
        cron = "@daily"
        task = "orders"
        for_each = [{ owner = "ann" }, { owner = "bob" }]
        """
    (path := tmp_path / "exportjobs.toml").write_text(text)
    registry = config.load(path)[0].registry
    assert [item.owner for item in registry.schedules["nightly"].items(registry)] == ["ann", "bob"]
    for wrong, cause in (
        (text + 'deliver_to = "bank"', "no destination 'bank'"),
        (text.replace('"bob"', '"bob", deliver_to = "bank"'), "item 2 of for_each: no destination 'bank'"),
    ):
        path.write_text(wrong)
        with pytest.raises(ConfigError, match=rf"\[schedules.nightly\] {cause}"):
            config.load(path)
