"""Reads from the cache never take a job backwards."""

import threading

from exportjobs.store import cache
from tests.support.processes import eventually


def test_a_job_that_was_seen_to_end_is_not_running_while_its_commit_returns(jobs, manager, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "LAG", 600)
    job = jobs.submit("until_file", {"path": str(tmp_path / "go")})
    eventually(lambda: jobs.get(job.id).status == "running")
    other, seen, done, connect = manager(), [], threading.Event(), jobs.store.database.connect

    class Watched:
        def __init__(self):
            self.real = connect()
            self.close, self.change, self.send = self.real.close, self.real.change, self.real.send

        def run(self, statement, params=()):
            rows = self.real.run(statement, params)
            if statement.endswith("COMMIT") and not done.is_set() and other.get(job.id).finished:
                seen.append(jobs.get(job.id).status)
                done.set()
            return rows

    monkeypatch.setattr(jobs.store.database, "connect", Watched)
    monkeypatch.setattr(jobs.store.database, "_take_idle", lambda: None)
    jobs.store.write(lambda tx: None)  # so that no earlier transaction is still open
    (tmp_path / "go").touch()

    assert done.wait(30)
    assert seen == ["succeeded"]
