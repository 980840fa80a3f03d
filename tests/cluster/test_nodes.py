"""Three real servers that share a PostgreSQL database and a bucket, and no folder."""

import collections
import contextlib
import hashlib
import itertools
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from exportjobs import Client
from tests.support.processes import eventually
from tests.support.service import serve

APP = """
from exportjobs import Manager, create_app
from tests.support import tasks

jobs = tasks.register(Manager())
app = create_app(jobs, auth=lambda request: request.headers.get("Owner", "someone"))

@jobs.task(http=True)
def tally(ctx):
    with open("runs", "a") as runs:
        runs.write(ctx.job_id + " ")
"""


@pytest.fixture
def start(store_url, bucket, tmp_path):
    def start_one(number, settings):
        (folder := tmp_path / f"node{number}").mkdir()
        (folder / "node.py").write_text(APP)
        node = stack.enter_context(serve(folder, "--app", "node:app", **settings))
        node.until(lambda: node.request("GET", "/readyz").ok)
        return node

    def start(**settings):
        settings |= {"store": store_url, "results": f"s3://{bucket}"}
        with ThreadPoolExecutor(3) as threads:
            return list(threads.map(start_one, range(3), [settings] * 3))

    with contextlib.ExitStack() as stack:
        yield start


def at_once(nodes, count, request):
    """Make `request(node, number)` that many times, from twelve threads, going round the nodes."""
    with ThreadPoolExecutor(12) as threads:
        return list(threads.map(request, itertools.cycle(nodes), range(count)))


def test_any_node_answers_for_any_job_and_each_runs_exactly_once(start, sql, tmp_path):
    one, two, three = nodes = start(queue_size=2000, owner_limit=2000)

    job = two.reaches(one.submit("write", text="shared"))
    assert requests.get(three.url + job["result"], timeout=60).content == b"shared"
    saved = Client(three.url).get(job["id"]).save(tmp_path / "saved")
    assert hashlib.sha256(saved.read_bytes()).hexdigest() == job["file"]["sha256"]

    slow = two.reaches(one.submit("sleep"), "running")["id"]
    assert three.request("DELETE", f"/v1/jobs/{slow}").status_code == 202
    assert one.reaches(slow)["status"] == "canceled"

    ids = at_once(nodes, 2000, lambda node, _: node.submit("tally"))
    eventually(lambda: not one.request("GET", "/v1/jobs?status=queued,running").json()["jobs"], 120, every=0.1)
    runs = [(tmp_path / f"node{number}" / "runs").read_text().split() for number in range(3)]
    assert sorted(itertools.chain(*runs)) == sorted(set(ids)) and len(ids) == 2000
    statuses = sql.execute("SELECT status, count(*) FROM exportjobs_jobs WHERE task = 'tally' GROUP BY 1")
    assert statuses.fetchall() == [("succeeded", 2000)]


def test_keys_and_bounds_hold_under_submits_to_all_nodes_at_once(start):
    nodes = start(workers=0, queue_size=40, owner_limit=25)

    def submit(node, **headers):
        return node.request("POST", "/v1/jobs", json={"task": "echo"}, headers=headers)

    def statuses(replies):
        return collections.Counter(reply.status_code for reply in replies)

    keyed = at_once(nodes, 60, lambda node, number: submit(node, **{"Idempotency-Key": str(number // 12)}))
    assert statuses(keyed) == {202: 5, 200: 55}
    assert len({reply.json()["id"] for reply in keyed}) == 5
    assert statuses(at_once(nodes, 60, lambda node, _: submit(node, Owner="greedy"))) == {202: 25, 429: 35}
    assert statuses(at_once(nodes, 60, lambda node, number: submit(node, Owner=str(number)))) == {202: 10, 503: 50}


def test_a_killed_nodes_job_runs_again_within_its_lease_and_five_seconds(start, sql):
    lease = 3
    nodes = start(lease=lease)
    job_id = nodes[0].reaches(nodes[0].submit("sleep"), "running")["id"]
    [pid] = sql.execute("SELECT pid FROM exportjobs_workers w, exportjobs_jobs j WHERE w.id = j.worker").fetchone()
    [victim] = [node for node in nodes if node.pid == os.getpgid(pid)]
    survivor = next(node for node in nodes if node is not victim)

    victim.kill()
    killed_at = time.monotonic()
    eventually(lambda: survivor.job(job_id)["attempt"] == 2)

    assert time.monotonic() - killed_at < lease + 5
    assert survivor.job(job_id)["status"] == "running"
