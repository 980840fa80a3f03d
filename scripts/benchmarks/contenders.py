"""Starting each job queue behind the same gunicorn, and putting load on it."""

import contextlib
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.support.processes import Process, eventually, free_port, listening, program
from tests.support.service import EXPORTJOBS, Service, environment

APPS = "scripts.benchmarks.apps"
PYTHON = [sys.executable, "-m"]
GUNICORN = [*PYTHON, "gunicorn", "--bind", "127.0.0.1:{port}", "--threads", "8", "--no-control-socket"]
HUEY = [*PYTHON, "huey.bin.huey_consumer", f"{APPS}.with_huey.huey", "--workers", "4", "--quiet", "--no-periodic"]
CELERY = [*PYTHON, "celery", "--app", f"{APPS}.with_celery.celery", "worker", "--concurrency", "4", "--pool", "threads"]
PROCRASTINATE = [*PYTHON, "procrastinate", "--app", f"{APPS}.with_procrastinate.queue"]

# Each one's store, web app, and worker command. huey on SQLite polls; its delay is the shortest that it documents.
CONTENDERS = {
    "exportjobs": ("sqlite", "ours:app", None),
    "exportjobs, with API and idempotency keys": ("sqlite", "ours:app", None),
    "huey on SQLite": ("sqlite", "with_huey:app", [*HUEY, "--delay", "0.01", "--max-delay", "0.01"]),
    "huey on Redis": ("redis", "with_huey:app", HUEY),
    "Celery on Redis": ("redis", "with_celery:app", [*CELERY, "--without-gossip", "--without-mingle"]),
    "exportjobs on PostgreSQL": ("postgres", "ours:app", None),
    "procrastinate": (
        "postgres",
        "with_procrastinate:create_app()",
        [*PROCRASTINATE, "--log-level", "warning", "worker", "--concurrency", "4"],
    ),
    "bare Werkzeug": ("sqlite", "bare:app", None),
}

_SUBMITS = """
wrk.method, wrk.body = "POST", '{"task": "noop"}'
local count, run = 0, %r
function request()
    count = count + 1
    if wrk.headers["Authorization"] then wrk.headers["Idempotency-Key"] = run .. count end
    return wrk.format()
end"""
_POLLS = """
local ids, count = {%s}, 0
function request()
    count = count + 1
    return wrk.format("GET", "/v1/jobs/" .. ids[count %% #ids + 1])
end"""


class Contender:
    def __init__(self, web, others):
        self.web, self._processes = web, [web, *others]

    def finish_one(self):
        """Submit a job and wait for it. Each queue is first in, first out, so all before it have been taken."""
        job_id = self.web.submit("noop")
        return eventually(lambda: (job := self.web.job(job_id))["status"] == "succeeded" and job, 600, every=0.02)

    def submits(self, seconds):
        return self._load(_SUBMITS % str(time.time()), seconds)

    def polls(self, ids, seconds):
        return self._load(_POLLS % ", ".join(f'"{job_id}"' for job_id in ids), seconds)

    def megabytes(self):
        """The proportional set size of all its processes, which counts shared pages once."""
        parents = [psutil.Process(process.pid) for process in self._processes]
        return sum(each.memory_full_info().pss for top in parents for each in (top, *top.children(True))) / 1e6

    def _load(self, script, seconds):
        """How many requests 16 connections got answered, and in how many seconds."""
        path = self.web.log.with_name("load.lua")
        path.write_text(script)
        key = self.web.http.headers.get("Authorization")
        options = ["-t1", "-c16", f"-d{seconds}s", "--timeout", "60s", "-s", path]
        options += ["-H", f"Authorization: {key}"] if key else []
        output = subprocess.check_output([program("wrk"), *options, f"{self.web.url}/v1/jobs"], text=True)
        assert "Non-2xx" not in output and "Socket errors" not in output, output + self.web.output[-2000:]
        count, elapsed = re.search(r"(\d+) requests in ([\d.]+)s", output).groups()
        return int(count), float(elapsed)


@contextlib.contextmanager
def started(name, postgres):
    kind, app, worker = CONTENDERS[name]
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="exportjobs-bench-")))
        others, store = [], postgres.create_database() if kind == "postgres" else "sqlite:///jobs.db"
        if kind == "redis":
            port = free_port()
            redis = [program("redis-server"), "--bind", "127.0.0.1", "--port", port]
            others.append(stack.enter_context(Process(redis, folder / "redis.log", cwd=folder)))
            others[0].until(lambda: listening(port))
            store = f"redis://127.0.0.1:{port}"
        variables = {"BENCH_STORE": store, "BENCH_KEYS": "yes" if "keys" in name else ""}
        options = {"cwd": folder, "env": environment() | variables}
        if name == "procrastinate":
            subprocess.run([*PROCRASTINATE, "schema", "--apply"], check=True, capture_output=True, **options)
        settings = [word for pair in variables.items() for word in ("--env", "=".join(pair))]
        web = stack.enter_context(Service([*GUNICORN, *settings, f"{APPS}.{app}"], folder))
        if variables["BENCH_KEYS"]:
            key = subprocess.check_output(
                [*EXPORTJOBS, "keys", "create", "bench", "--store", store], text=True, **options
            )
            web.http.headers["Authorization"] = f"Bearer {key.strip()}"
        if worker:
            others.append(stack.enter_context(Process(worker, folder / "worker.log", **options)))
        contender = Contender(web, others)
        contender.finish_one()
        yield contender
