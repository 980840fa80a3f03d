"""Kept files whose checkpoint was saved by another store, or by version 2.0.0."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest

from exportjobs import Manager, SqlDataset, Unavailable
from exportjobs.store import kept, trash
from exportjobs.store.rows import Kept
from exportjobs.testing import Isolated
from exportjobs.upkeep.janitor import Janitor
from tests.support import released
from tests.support.clock import move_clock


def service(folder, name, ending=None):
    """Its task writes a start and saves. It then fails, unless it has an ending to write."""

    def two_steps(ctx):
        with ctx.output("text", resume=True) as file:
            if not ctx.checkpoint:
                file.write(f"{name} began, ".encode())
                ctx.save_checkpoint(1)
            if not ending:
                raise Unavailable("not yet")
            file.write(ending)

    jobs = Manager(store=f"sqlite:///{folder}/{name}.db", results=folder / "results", min_free_mb=0)
    jobs.task(two_steps)
    return jobs


def drain(jobs):
    move_clock(600, jobs)
    return Isolated(jobs).drain()


def content(jobs, job):
    with jobs.open(job.id) as file:
        return file.read()


@pytest.mark.parametrize("original_ends", ["first", "last"])
@pytest.mark.parametrize("action", ["resume", "cancel"])
def test_a_copy_of_the_store_leaves_the_originals_file_alone(tmp_path, action, original_ends):
    first = service(tmp_path, "original")
    job = first.submit("two_steps")
    Isolated(first).drain()
    (token,) = first.store.run("SELECT token FROM exportjobs_jobs")[0]
    first.store.write(lambda tx: trash.add_attempt(tx, SimpleNamespace(id=job.id, token=token), may_be_alive=True))
    with (
        closing(sqlite3.connect(tmp_path / "original.db")) as old,
        closing(sqlite3.connect(tmp_path / "copy.db")) as new,
    ):
        old.backup(new)
    original, copy = service(tmp_path, "original", b"and ended"), service(tmp_path, "copy", b"too")

    if original_ends == "first":
        drain(original)
    if action == "resume":
        (again,) = drain(copy)
        assert (content(copy, job), again.warnings[0].code) == (b"copy began, too", "started_again")
        copy.erase(job.id)
    else:
        copy.cancel(job.id)
    Janitor(copy.store, copy.files).sweep()
    drain(original)

    assert (content(original, job), original.get(job.id).restarts) == (b"original began, and ended", 1)


def test_postgresql_is_the_same_store_if_either_its_address_or_its_start_time_is(manager):
    store = manager().store
    known = store.write(lambda tx: kept.signed(tx, Kept(("key",)))).store

    assert all(kept.is_ours(store, Kept(("key",), store=(name, "another"))) for name in known)
    assert not kept.is_ours(store, Kept(("key",), store=("another",)))


INTERRUPTED_BY_VERSION_2 = """
from exportjobs import Manager, SqlDataset, Unavailable, testing

class Dropped(SqlDataset):
    def run(self, ctx, request):
        super().run(ctx, request)
        raise Unavailable("not yet")

def two_steps(ctx):
    with ctx.output("text", resume=True) as file:
        if not ctx.checkpoint:
            file.write(b"2.0.0 began, ")
            ctx.save_checkpoint(1)
        raise Unavailable("not yet")

from exportjobs.exports import place
place.FIRST_SAVE = place.SAVE_EVERY = 0
jobs = Manager(store="sqlite:///old.db", results="results", min_free_mb=0, attempts=20)
jobs.task(two_steps)
jobs.register(Dropped("t", source="sqlite:///source.db", table="t", resume_by="id"))
jobs.submit("two_steps"), jobs.submit("t")
testing.Isolated(jobs).drain()
assert jobs.store.run("SELECT count(kept) FROM exportjobs_jobs") == [(2,)]
"""


def test_after_an_upgrade_a_tasks_file_goes_on_and_an_export_starts_again_and_says_so(tmp_path):
    with closing(sqlite3.connect(tmp_path / "source.db")) as source, source:
        source.execute("CREATE TABLE t (id integer PRIMARY KEY)")
        source.executemany("INSERT INTO t VALUES (?)", [(n,) for n in range(50_000)])
    old_code = {"PYTHONPATH": str(released.unpack(released.VERSION_2, tmp_path / "code"))}
    subprocess.run(
        [sys.executable, "-c", INTERRUPTED_BY_VERSION_2], cwd=tmp_path, env=os.environ | old_code, check=True
    )
    jobs = service(tmp_path, "old", b"and ended")
    jobs.register(SqlDataset("t", source=f"sqlite:///{tmp_path}/source.db", table="t", resume_by="id"))

    export, task = sorted(drain(jobs), key=lambda job: job.task)

    assert content(jobs, task) == b"2.0.0 began, and ended"
    assert content(jobs, export).split() == [b"id", *(b"%d" % n for n in range(50_000))]
    assert [warning.code for warning in export.warnings] == ["started_again"]
    assert len(os.listdir(tmp_path / "results")) == 2
