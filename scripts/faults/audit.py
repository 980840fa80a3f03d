"""What must be true once the faults are over. Each function yields what is wrong."""

import collections
import hashlib
from concurrent.futures import ThreadPoolExecutor

from scripts.faults.traffic import ATTEMPTS, content

_FAIR_FAILURES = ("worker_lost", "interrupted", "unavailable")


def audit(cluster, traffic):
    runs = collections.Counter(cluster.runs())
    with ThreadPoolExecutor(4) as threads:
        for wrongs in threads.map(lambda job: list(_job(cluster, traffic, job, runs[job.id])), traffic.accepted):
            yield from wrongs
    for owner in {job.owner for job in traffic.accepted}:
        told = sorted(job.id for job in traffic.accepted if job.owner == owner)
        if (listed := sorted(_listed(traffic, owner))) != told:
            yield f"{owner} was told of {len(told)} jobs and has {len(listed)}: {set(told) ^ set(listed)}"
    yield from traffic.wrongs


def strays(cluster, traffic):
    """With each success's file verified, any more than that many are stray."""
    return len(cluster.files()) - sum(bool(job.final and "file" in job.final) for job in traffic.accepted)


def _job(cluster, traffic, job, runs):
    shown = traffic.look(job)
    status = shown.get("status")
    if "finished_at" not in shown:
        yield f"{job.id} is {status or 'lost'}"
        return
    attempts = ATTEMPTS[shown["task"]]
    if shown["attempt"] > attempts or (attempts == 1 and runs > 1):
        yield f"{job.id} ran {runs} times: {shown}"
    if (job.cancel_recorded and status != "canceled") or (status == "canceled" and not job.cancel_sent):
        yield f"{job} ended as {status}"
    if status == "failed" and (shown["error_code"] not in _FAIR_FAILURES or shown["attempt"] < attempts):
        yield f"{job.id} failed for no fair reason: {shown}"
    if status == "succeeded":
        data = traffic.http.session.get(cluster.urls()[0] + shown["result"], timeout=60).content
        if data != content(shown["value"], job.size) or hashlib.sha256(data).hexdigest() != shown["file"]["sha256"]:
            yield f"{job.id} has the wrong file, which starts {data[:200]}"


def _listed(traffic, owner):
    link = "/v1/jobs?limit=200"
    while link:
        page = traffic.ask("GET", link, owner)
        yield from (job["id"] for job in page.get("jobs", ()))
        link = page.get("next")
