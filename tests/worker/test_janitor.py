"""Retention, on both stores."""

import sqlite3
import threading
from contextlib import closing
from types import SimpleNamespace

import pytest

from exportjobs import FileGone, JobNotFound, Manager, Outage
from exportjobs.store import trash
from exportjobs.upkeep.janitor import Janitor
from tests.support import tasks
from tests.support.clock import move_clock
from tests.support.processes import eventually


def test_old_jobs_go_with_their_keys_and_files_and_unfinished_ones_stay(manager):
    with manager(retention=0.2, shutdown_deadline=0) as jobs:
        unfinished, old = jobs.submit("sleep"), jobs.submit("write", idempotency_key="k")
        eventually(lambda: [job.id for job in jobs.list()] == [unfinished.id])
        eventually(lambda: not list(jobs.files.results.path.glob("[!.]*")))
        with pytest.raises(JobNotFound):
            jobs.open(old.id)
        assert not jobs.submit("echo", idempotency_key="k").replayed


def test_pruning_goes_in_small_batches(manager, monkeypatch):
    monkeypatch.setattr("exportjobs.upkeep.janitor._BATCH", 2)
    jobs = manager(retention=1e-6)
    for _ in range(5):
        last = jobs.cancel(jobs.submit("echo").id)
    assert Janitor(jobs.store, jobs.files).prune()
    assert (len(jobs.list()), jobs.list()[0]) == (3, last)


def test_the_sweep_takes_what_a_lost_attempt_wrote_even_later_and_nothing_else(manager, tmp_path, caplog):
    caplog.set_level("INFO", "exportjobs")
    other = manager(store=f"sqlite:///{tmp_path}/other.db")
    with manager() as jobs, other:
        done = jobs.record(jobs.wait(jobs.submit("write").id).id)
        other.wait(other.submit("write").id)
        writing = jobs.submit("write", {"seconds": 600})
        folder, key = jobs.files.results.path, done.stored_files[0].key
        eventually(lambda: list(folder.glob("*.part")))
        for name in ("notes.txt", f"{key}.bak", done.id, key.replace(done.id, "job_" + "0" * 32)):
            (folder / name).touch()
        kept = set(folder.iterdir())
        lost = SimpleNamespace(id=done.id, token=1234567890123456)
        jobs.store.write(lambda tx: trash.add_attempt(tx, lost, may_be_alive=True))
        for suffix in ("", ".part"):
            (folder / (jobs.files.key(lost) + suffix)).touch()
            Janitor(jobs.store, jobs.files).sweep()
            assert set(folder.iterdir()) == kept
        assert f"deleted the file {jobs.files.key(lost)}" in caplog.text
        jobs.cancel(writing.id)


def test_a_new_process_sweeps_new_notes_first_and_keeps_its_progress_through_an_outage(manager, monkeypatch):
    jobs, seen = manager(), []

    def note(token):
        jobs.store.write(lambda tx: trash.add_attempt(tx, SimpleNamespace(id="job", token=token), may_be_alive=True))

    def delete_one(note):
        if len(seen) % 2:
            seen.append("away")
            raise Outage("away")
        seen.append(note.token)
        return []

    note(1)
    Janitor(jobs.store, jobs.files).sweep()
    for token in (2, 3):
        note(token)
    monkeypatch.setattr(jobs.files, "delete_trash", delete_one)
    for _ in range(2):
        with pytest.raises(Outage):
            Janitor(jobs.store, jobs.files).sweep()
    assert seen in ([2, "away", 3, "away"], [3, "away", 2, "away"])


def test_a_sweep_passes_over_the_notes_that_another_process_has_swept_meanwhile(manager, monkeypatch):
    ours, theirs, seen = manager(), manager(), []
    ours.store.write(lambda tx: [trash.add_keys(tx, "job", [str(number)]) for number in range(100)])

    def let_the_other_finish(note):
        seen.append(note)
        Janitor(theirs.store, theirs.files).sweep()
        return []

    monkeypatch.setattr(ours.files, "delete_trash", let_the_other_finish)
    Janitor(ours.store, ours.files).sweep()
    assert len(seen) == 10
    assert ours.store.run("SELECT count(*) FROM exportjobs_trash") == [(0,)]


def test_an_attempt_that_never_reached_the_results_leaves_nothing_to_sweep(manager, monkeypatch):
    def away():
        raise Outage("away")

    jobs = manager()
    monkeypatch.setattr(jobs.files.results, "check", away)
    monkeypatch.setattr(jobs.files, "delete_trash", lambda note: away())
    with jobs:
        job = jobs.submit("write")
        eventually(lambda: jobs.get(job.id).waiting_for == "away")
        assert jobs.store.run("SELECT count(*) FROM exportjobs_trash") == [(0,)]


def test_a_restored_copy_of_the_store_deletes_none_of_the_originals_later_files(tmp_path):
    began, go = threading.Event(), threading.Event()

    def slow(ctx):
        began.set()
        go.wait()
        tasks.write(ctx)

    def service(name, **settings):
        return tasks.register(
            Manager(store=f"sqlite:///{tmp_path}/{name}.db", results=tmp_path / "results", **settings)
        )

    with service("original", workers=1) as original:
        original.task(slow, name="slow")
        running, waiting = original.submit("slow"), original.submit("write")
        assert began.wait(30)
        with (
            closing(sqlite3.connect(tmp_path / "original.db")) as source,
            closing(sqlite3.connect(tmp_path / "copy.db")) as copy,
        ):
            source.backup(copy)
        go.set()
        later = [original.wait(job.id) for job in (running, waiting, original.submit("write"))]

    restored = service("copy")
    restored.task(slow, name="slow")
    move_clock(60, restored)
    with restored:
        assert [restored.wait(job.id, 30).attempt for job in (running, waiting)] == [2, 1]
        Janitor(restored.store, restored.files).sweep()
    for job in later:
        with original.open(job.id) as file:
            assert file.read() == b"hello"


def test_a_process_with_a_shorter_retention_keeps_to_the_stored_expiry(manager):
    with manager() as jobs:
        job = jobs.wait(jobs.submit("write").id)
    with manager(retention=0.01) as hasty:
        hasty.submit("echo")
        eventually(lambda: [each.id for each in hasty.list()] == [job.id])
        with hasty.open(job.id) as file:
            assert file.read() == b"hello"


def test_a_file_that_has_gone_from_the_disk_is_gone_and_not_an_error(jobs):
    job = jobs.wait(jobs.submit("write").id)
    next(jobs.files.results.path.glob("[!.]*")).unlink()
    with pytest.raises(FileGone):
        jobs.open(job.id)


def test_a_job_fails_when_no_process_has_known_its_task_for_a_day(manager):
    gone = manager()
    gone.task(lambda ctx: None, name="removed")
    stranded, known = gone.submit("removed"), gone.submit("echo")
    with manager(workers=0, lease=10**6) as jobs:
        janitor = Janitor(jobs.store, jobs.files)
        janitor.fail_unknown()
        assert jobs.get(stranded.id).status == "queued"
        move_clock(86401, jobs)
        janitor.fail_unknown()
        assert (jobs.get(stranded.id).error_code, jobs.get(known.id).status) == ("unknown_task", "queued")
