"""What must be true once the faults are over. Each function yields what is wrong."""

import collections
import hashlib
from concurrent.futures import ThreadPoolExecutor

from scripts.faults.traffic import ATTEMPTS, EXPORT_ATTEMPTS, content, files_of
from tests.support.paced import has_each_row_once

_FAIR_FAILURES = ("worker_lost", "interrupted")


def audit(cluster, traffic):
    runs = collections.Counter(cluster.runs())
    with ThreadPoolExecutor(4) as threads:
        for wrongs in threads.map(lambda job: list(_job(cluster, traffic, job, runs[job.id])), traffic.accepted):
            yield from wrongs
    for owner in {job.owner for job in traffic.accepted}:
        told = sorted(job.id for job in traffic.accepted if job.owner == owner)
        if (listed := sorted(_listed(traffic, owner))) != told:
            yield f"{owner} was told of {len(told)} jobs and has {len(listed)}: {set(told) ^ set(listed)}"
    yield from cluster.feed.audit()
    yield from cluster.receivers.audit()
    yield from traffic.wrongs


def strays(cluster, traffic):
    """With each success's file verified, any more than that many are stray."""
    return (
        len(cluster.files())
        - cluster.feed.file_count()
        - sum(len(files_of(job.final or {})) for job in traffic.accepted)
    )


def _job(cluster, traffic, job, runs):
    shown = traffic.look(job)
    status = shown.get("status")
    if "finished_at" not in shown:
        yield f"{job.id} is {status or 'lost'}"
        return
    attempts = ATTEMPTS.get(shown["task"], EXPORT_ATTEMPTS)
    if shown["attempt"] > attempts or (attempts == 1 and runs > 1):
        yield f"{job.id} ran {runs} times: {shown}"
    if (job.cancel_recorded and status != "canceled") or (status == "canceled" and not job.cancel_sent):
        yield f"{job} ended as {status}"
    if status == "failed" and shown["error_code"] == "unavailable":
        yield f"{job.id} failed because of an outage: {shown}"
    elif status == "failed" and (shown["error_code"] not in _FAIR_FAILURES or shown["attempt"] < attempts):
        yield f"{job.id} failed for no fair reason: {shown}"
    if status == "succeeded":
        yield from _files(cluster, traffic, job, shown)


def _files(cluster, traffic, job, shown):
    files = files_of(shown)
    contents = [traffic.http.session.get(cluster.urls()[0] + file["result"], timeout=60).content for file in files]
    if [hashlib.sha256(data).hexdigest() for data in contents] != [file["sha256"] for file in files]:
        yield f"{job.id} has a file with the wrong SHA-256"
    elif request := shown.get("request"):
        if not has_each_row_once(contents, job.size, request["format"], request.get("compression")):
            yield f"{job.id} does not have each row once: {shown}"
    elif contents != [content(shown["value"], job.size)]:
        yield f"{job.id} has the wrong file, which starts {contents[0][:200]}"


def _listed(traffic, owner):
    link = "/v1/jobs?limit=200"
    while link:
        page = traffic.ask("GET", link, owner)
        yield from (job["id"] for job in page.get("jobs", ()))
        link = page.get("next")
