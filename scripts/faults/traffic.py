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
_MULTIPART = 17 << 20


def content(run, size):
    return random.Random(run).randbytes(size)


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
            task, owner = dice.choices(list(ATTEMPTS), [6, 3, 1])[0], f"owner{dice.randrange(10)}"
            size = _MULTIPART if dice.random() < 0.003 else dice.randrange(20_000)
            body = {"task": task, "params": {"size": size, "seconds": dice.expovariate(10)}}
            if shown := self.ask("POST", "/v1/jobs", owner, json=body, key=str(number)):
                self.accepted.append(job := Accepted(shown["id"], owner, size))
                if dice.random() < 0.1:
                    time.sleep(dice.random() / 10)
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
        state = {name: value for name, value in shown.items() if name != "result"}  # each link is signed afresh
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
