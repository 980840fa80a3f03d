"""Real servers of our own: `exportjobs serve`, or any command that serves HTTP."""

import os
import sys
from pathlib import Path

import gunicorn
import requests

from tests.support.processes import Process, eventually, free_port, listening

ROOT = Path(__file__).parents[2]
EXPORTJOBS = [sys.executable, "-m", "exportjobs"]
# A recent gunicorn opens a control socket in the home folder, where instances collide.
GUNICORN = [sys.executable, "-m", "gunicorn", *["--no-control-socket"] * (gunicorn.version_info >= (25, 2))]


def environment(**settings):
    """Our environment with these settings as variables, in which `tests.support` can be imported."""
    clean = {name: value for name, value in os.environ.items() if not name.startswith("EXPORTJOBS_")}
    variables = {f"EXPORTJOBS_{name.upper()}": str(value) for name, value in settings.items()}
    return clean | variables | {"PYTHONPATH": str(ROOT)}


class Service(Process):
    """Runs `command` in `folder`, with `{port}` filled in, and waits until it answers."""

    def __init__(self, command, folder, port=None, **settings):
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = requests.Session()
        self.http.trust_env = False
        self.http.headers["Connection"] = "close"  # a request that meets the end of a kept connection is lost
        command = [str(word).replace("{port}", str(self.port)) for word in command]
        super().__init__(command, Path(folder) / f"{self.port}.log", cwd=folder, env=environment(**settings))
        try:
            self.until(lambda: listening(self.port))
        except BaseException:
            self.kill()
            raise

    def kill(self):
        self.http.close()
        super().kill()

    def request(self, method, path, **options):
        return self.http.request(method, self.url + path, timeout=60, **options)

    def submit(self, task, **params):
        reply = self.request("POST", "/v1/jobs", json={"task": task, "params": params})
        assert reply.status_code == 202, reply.text
        return reply.json()["id"]

    def job(self, job_id):
        return self.request("GET", f"/v1/jobs/{job_id}").json()

    def reaches(self, job_id, *states, timeout=60):
        """The job, once it is in one of `states`, or with none given, in any final state."""
        wanted = states or ("succeeded", "failed", "canceled")
        return eventually(lambda: (job := self.job(job_id))["status"] in wanted and job, timeout)


def serve(folder, *options, port=None, **settings):
    return Service([*EXPORTJOBS, "serve", "--bind", "127.0.0.1:{port}", *options], folder, port, **settings)
