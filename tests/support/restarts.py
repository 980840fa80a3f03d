"""A resumable export under gunicorn, and the three ways in which a web process ends."""

import contextlib
import hashlib
import json
import os
import signal
from unittest import mock

import requests

from exportjobs import Manager
from exportjobs.store import workers
from tests.support import paced
from tests.support.service import GUNICORN, Service

MAX_REQUESTS = 5


class Site(contextlib.ExitStack):
    """Serves `rows` rows of `db` in `seconds`. The job is watched through the store, so that no poll recycles it."""

    def __init__(self, folder, db, rows, seconds, stall_after=None, **settings):
        super().__init__()
        self.rows = rows
        self._settings = {"store": f"sqlite:///{folder}/jobs.db", "results": folder / "results"} | settings
        self.jobs = Manager(**self._settings)
        self.jobs.register(paced.Paced("keyed", db.url, 1))
        pace = {"source": db.url, "pace": rows / seconds} | ({"stall_after": stall_after} if stall_after else {})
        self.enter_context(mock.patch.dict(os.environ, PACED_OPTIONS=json.dumps(pace)))
        options = ["-b", "127.0.0.1:{port}", "--threads", "2", "--max-requests", MAX_REQUESTS]
        command = [*GUNICORN, *options, "tests.support.paced_app:app"]
        self.service = self.enter_context(Service(command, folder, shutdown_deadline=0, **self._settings))
        self.callback(self.jobs.shutdown, 0)

    def deploy(self):
        self.service.popen.send_signal(signal.SIGHUP)

    def recycle(self):
        for _ in range(MAX_REQUESTS):
            with contextlib.suppress(requests.ConnectionError):  # The process may leave as the request comes.
                self.service.request("GET", "/healthz")

    def kill(self):
        for worker in workers.live(self.jobs.store):
            with contextlib.suppress(ProcessLookupError):
                if os.getpgid(worker.pid) == self.service.pid:
                    os.kill(worker.pid, signal.SIGKILL)

    def verify(self, job):
        """Check each file's SHA-256, and that together they have each key once."""
        assert job.status == "succeeded", (job, self.service.output[-3000:])
        contents = []
        for file in job.files or [job.file]:
            with self.jobs.open(job.id, file.name) as opened:
                contents.append(opened.read())
            assert hashlib.sha256(contents[-1]).hexdigest() == file.sha256
        format, compression = job.request.get("format", "csv"), job.request.get("compression")
        assert paced.has_each_row_once(contents, self.rows, format, compression)


FAULTS = (Site.deploy, Site.recycle, Site.kill)
