"""Callers who submit, cancel and poll through whichever node answers, and remember what they were told."""

import contextlib
import itertools
import queue
import random
import threading
import time
from dataclasses import dataclass

import requests

ATTEMPTS = {"must_succeed": 50, "may_fail": 3, "at_most_once": 1}  # by task
EXPORT_ATTEMPTS = 50
NARROW_ROWS, ALL_ROWS = 6000, 9000  # The rows after the narrow ones are wide enough for several of S3's parts.
_MULTIPART = 17 << 20
_KINDS = [("csv", None), ("csv", "gzip"), ("jsonl", None), ("jsonl", "zstd"), ("parquet", None)]


def content(run, size):
    return random.Random(run).randbytes(size)


def _request(dice):
    """The path and body of a submit, and the size of what it asks for: bytes of a task, or rows of an export."""
    if dice.random() < 0.04:
        format, compression = dice.choice(_KINDS)
        rows = ALL_ROWS if dice.random() < 0.1 else dice.randrange(1, NARROW_ROWS)
        part_mb = 1 if rows < ALL_ROWS and dice.random() < 0.4 else None
        body = {"dataset": "keyed", "format": format, "compression": compression, "rows": rows, "part_mb": part_mb}
        return "/v1/exports", body, rows
    task = dice.choices(list(ATTEMPTS), [6, 3, 1])[0]
    size = _MULTIPART if dice.random() < 0.003 else dice.randrange(20_000)
    return "/v1/jobs", {"task": task, "params": {"size": size, "seconds": dice.expovariate(10)}}, size


def files_of(shown):
    """A job's file or its parts, each with its link if the job has links."""
    return [shown["file"] | {"result": shown.get("result")}] if "file" in shown else shown.get("files", [])


def _without_links(shown):
    """Each link is signed afresh, and deliveries go on after a job's end."""
    return {
        name: list(map(_without_links, value)) if name == "files" else value
        for name, value in shown.items()
        if name not in ("result", "zip", "deliveries")
    }


class _Http(threading.local):
    def __init__(self):
        self.session = requests.Session()
        self.session.trust_env = False


@dataclass
class Accepted:
    id: str
    owner: str
    size: int
    cancel_sent: bool = False
    cancel_recorded: bool = False
    final: dict | None = None  # as it was first seen


class Traffic:
    def __init__(self, urls, seed, rate):
        self.accepted, self.wrongs = [], []
        self.unfinished = queue.Queue()
        self.enough, self.over = threading.Event(), threading.Event()
        self._urls, self._seed, self._rate = urls, seed, rate
        self._numbers, self._began, self.http = itertools.count(), time.monotonic(), _Http()

    def submit_steadily(self):
        while not self.enough.wait(self._began + (number := next(self._numbers)) / self._rate - time.monotonic()):
            dice = random.Random(f"{self._seed} {number}")
            (path, body, size), owner = _request(dice), f"owner{dice.randrange(10)}"
            if shown := self.ask("POST", path, owner, json=body, key=str(number)):
                self.accepted.append(job := Accepted(shown["id"], owner, size))
                if dice.random() < 0.1:
                    time.sleep(dice.random() * (1 if "dataset" in body else 0.1))
                    job.cancel_sent = True
                    job.cancel_recorded = self.look(job, "DELETE").get("cancel_requested", False)
                self.unfinished.put(job)

    def poll_steadily(self):
        """Watch each job to its end, and look again at earlier ones, whose end must stand."""
        while not self.over.wait(0.02):
            with contextlib.suppress(queue.Empty):
                job = self.unfinished.get_nowait()
                if self.look(job) and not job.final:
                    self.unfinished.put(job)
                self.unfinished.task_done()
                self.look(random.choice(self.accepted))

    def look(self, job, method="GET"):
        final, shown = job.final, self.ask(method, f"/v1/jobs/{job.id}", job.owner)
        state = _without_links(shown)
        if "finished_at" in state:
            job.final = job.final or state
        if state and final and state != final:
            self.wrongs.append(f"a final state changed: {final} became {state}")
        return shown

    def ask(self, method, path, owner, key=None, **options):
        """Try the nodes until one answers. A 503, a 429 or no reply is fair; any other refusal is wrong."""
        headers = {"Owner": owner, "Idempotency-Key": key}
        while not self.over.is_set():
            try:
                url = random.choice(self._urls()) + path
                reply = self.http.session.request(method, url, headers=headers, timeout=1, **options)
            except requests.RequestException:
                reply = None
            if reply:
                return reply.json()
            if reply is not None and reply.status_code not in (429, 503):
                self.wrongs.append(f"{method} {path} gave {reply.status_code} {reply.text}")
                break
            time.sleep(0.02)
        return {}
