import os
import sys

import pytest

from exportjobs import Manager
from exportjobs.store import read, workers
from tests.hosts import work
from tests.support.processes import Process, eventually
from tests.support.service import EXPORTJOBS, GUNICORN, Service, environment


class Stage:
    """One store, the processes that a test starts on it, and a manager of the test's own that runs nothing."""

    def __init__(self, folder, store=None):
        self.folder = folder
        self.settings = {"store": store or f"sqlite:///{folder}/jobs.db", "results": folder / "results"}
        self.jobs = work.register(Manager(**self.settings))
        self.processes = []

    def serve(self, command, **settings):
        self.processes.append(Service(command, self.folder, **self.settings | settings))
        return self.processes[-1]

    def gunicorn(self, *options, app="tests.hosts.site:app", **settings):
        command = [*GUNICORN, "-b", "127.0.0.1:{port}", *options, app]
        return self.serve(command, **settings)

    def run(self, command, **settings):
        log = self.folder / f"process-{len(self.processes)}.log"
        self.processes.append(Process(command, log, cwd=self.folder, env=environment(**self.settings | settings)))
        return self.processes[-1]

    def worker(self, **settings):
        """`exportjobs worker`, once it is live."""
        process = self.run([*EXPORTJOBS, "worker", "--app", "tests.hosts.site:jobs"], **settings)
        process.until(lambda: process.pid in self.live())
        return process

    def script(self, text, **settings):
        return self.run([sys.executable, "-u", "-c", text], **settings)

    def submit(self, task, **params):
        return self.jobs.submit(task, params).id

    def reaches(self, job_id, status, **fields):
        def reached():
            job = self.jobs.get(job_id)
            there = job.status == status and all(getattr(job, name) == value for name, value in fields.items())
            assert there or not job.finished, job
            return there and job

        return eventually(reached, 60)

    def state(self, job_id):
        job = read.job(self.jobs.store, job_id)
        return job.status, job.attempt

    def live(self):
        """The process ids of the managers that hold a lease."""
        return {worker.pid for worker in workers.live(self.jobs.store)}

    def runner(self, job_id):
        """The id of the process that runs the job, once one does."""
        self.reaches(job_id, "running")
        lease = read.job(self.jobs.store, job_id).worker
        return next(worker.pid for worker in workers.live(self.jobs.store) if worker.id == lease)

    def files(self):
        return [name for name in os.listdir(self.folder / "results") if name != ".exportjobs-id"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            print(process.output)


@pytest.fixture
def new_stage():
    return Stage


@pytest.fixture
def stage(tmp_path):
    with Stage(tmp_path) as stage:
        yield stage


@pytest.fixture
def either_stage(tmp_path, store_url):
    """A stage on each kind of store."""
    with Stage(tmp_path, store_url) as stage:
        yield stage
