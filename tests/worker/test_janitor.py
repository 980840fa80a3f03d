"""Retention, on both stores."""

import pytest

from exportjobs import FileGone, JobNotFound
from exportjobs.store.record import DAY
from exportjobs.upkeep.janitor import Janitor
from tests.support.processes import eventually


def test_old_jobs_go_with_their_keys_and_files_and_unfinished_ones_stay(manager):
    with manager(retention=0.2, shutdown_deadline=0) as jobs:
        unfinished, old = jobs.submit("sleep"), jobs.submit("write", idempotency_key="k")
        eventually(lambda: [job.id for job in jobs.list()] == [unfinished.id])
        eventually(lambda: not list(jobs.files.results.path.iterdir()))
        with pytest.raises(JobNotFound):
            jobs.open(old.id)
        assert not jobs.submit("echo", idempotency_key="k").replayed


def test_pruning_goes_in_small_batches(manager, monkeypatch):
    monkeypatch.setattr("exportjobs.upkeep.janitor._BATCH", 2)
    jobs = manager()
    for _ in range(5):
        last = jobs.cancel(jobs.submit("echo").id)
    janitor = Janitor(jobs.store, jobs.files, retention=0)
    eventually(lambda: len(jobs.store.finished_before(jobs.store.state()[0], 9)) == 5)
    assert janitor.prune()
    assert (len(jobs.list()), jobs.list()[0]) == (3, last)


def test_the_sweep_takes_our_orphans_and_nothing_else(manager, tmp_path):
    other = manager(store=f"sqlite:///{tmp_path}/other.db")
    with manager() as jobs, other:
        done = jobs.record(jobs.wait(jobs.submit("write").id).id)
        other.wait(other.submit("write").id)
        writing = jobs.submit("write", {"seconds": 600})
        folder, key = jobs.files.results.path, jobs.files.key(done)
        eventually(lambda: list(folder.glob("*.part")))
        for name in ("notes.txt", f"{key}.bak", done.id):
            (folder / name).touch()
        kept = set(folder.iterdir())
        for name in (f"{key}1", f"{key}2.part", key.replace(done.id, "job_" + "0" * 32)):
            (folder / name).touch()
        Janitor(jobs.store, jobs.files, retention=600).sweep()
        assert set(folder.iterdir()) == kept
        jobs.cancel(writing.id)


def test_a_file_that_has_gone_from_the_disk_is_gone_and_not_an_error(jobs):
    job = jobs.wait(jobs.submit("write").id)
    next(jobs.files.results.path.iterdir()).unlink()
    with pytest.raises(FileGone):
        jobs.open(job.id)


def test_a_job_fails_when_no_process_has_known_its_task_for_a_day(manager):
    gone = manager()
    gone.task(lambda ctx: None, name="removed")
    stranded, known = gone.submit("removed"), gone.submit("echo")
    with manager(workers=0, lease=10**6) as jobs:
        janitor = Janitor(jobs.store, jobs.files, retention=600)
        janitor.fail_unknown()
        assert jobs.get(stranded.id).status == "queued"
        jobs.store.database.now += f" + {DAY + 10**6}"
        jobs.store.write(lambda batch: None)  # ends any transaction that has already read the clock
        janitor.fail_unknown()
        assert (jobs.get(stranded.id).error_code, jobs.get(known.id).status) == ("unknown_task", "queued")
