"""Files in S3, against moto's server."""

import hashlib
import io
import os
import random
import subprocess
import sys
import time
import tracemalloc
import zipfile
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest
import requests
from werkzeug.test import Client

from exportjobs import ConfigError, Manager, Unavailable, create_app, open_access
from exportjobs.errors import FileGone
from exportjobs.results import s3 as s3_results
from exportjobs.results.s3 import upload as s3_upload
from exportjobs.store import trash
from exportjobs.upkeep.janitor import Janitor
from tests.support.clock import move_clock
from tests.support.processes import eventually
from tests.support.s3 import needs_regions
from tests.support.service import environment

MIB = 1 << 20
PART = 5 * MIB  # the least that S3 allows


def blocks(size):
    block = random.Random(size).randbytes(999_983)
    for start in range(0, size, len(block)):
        yield block[: size - start]


def big(ctx, *, size: int, then: str = "return"):
    with ctx.output("big.bin") as file:
        for block in blocks(size):
            file.write(block)
        if then == "wait":
            ctx.sleep(600)
        if then == "fail":
            raise RuntimeError


@pytest.fixture
def store_url(tmp_path):
    return f"sqlite:///{tmp_path}/jobs.db"


@pytest.fixture
def jobs(manager, bucket, monkeypatch):
    monkeypatch.setattr(s3_upload, "PART", PART)
    with manager(results=f"s3://{bucket}/some/folder/", shutdown_deadline=0) as jobs:
        jobs.task(big, http=True)
        yield jobs


def run(jobs, task, **params):
    return jobs.wait(jobs.submit(task, params).id, 60)


@pytest.mark.parametrize("size", [0, 1, PART, PART + 1, 2 * PART, 3 * PART + 7])
def test_a_file_of_any_size_reads_back_the_same(jobs, s3, bucket, size):
    job = run(jobs, "big", size=size)

    with jobs.open(job.id) as file:
        assert hashlib.file_digest(file, "sha256").hexdigest() == job.file.sha256
    assert job.file.sha256 == hashlib.sha256(b"".join(blocks(size))).hexdigest()
    assert [key.rpartition("/")[0] for key in s3.objects(bucket)] == ["some/folder"]
    assert s3.unfinished(bucket) == []


def test_memory_holds_a_few_parts_however_large_the_file(jobs):
    run(jobs, "big", size=PART + 1)
    tracemalloc.start()
    try:
        job = run(jobs, "big", size=16 * PART)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert job.file.bytes == 16 * PART
    assert peak < 6 * PART


def test_an_opened_file_can_seek_as_a_local_one_can(jobs):
    @jobs.task(http=True)
    def archive(ctx):
        with ctx.output("all.zip") as file, zipfile.ZipFile(file, "w") as members:
            for number in range(3):
                members.writestr(str(number), str(number) * MIB)

    with jobs.open(run(jobs, "archive").id) as file, zipfile.ZipFile(file) as members:
        assert [members.read(name) for name in "201"] == [b"2" * MIB, b"0" * MIB, b"1" * MIB]
        file.seek(5, io.SEEK_END)
        assert file.read() == b""


def test_a_cancel_aborts_the_upload(jobs, s3, bucket):
    job = jobs.submit("big", {"size": 2 * PART + MIB, "then": "wait"})
    eventually(lambda: s3.unfinished(bucket))
    jobs.cancel(job.id)

    assert jobs.wait(job.id, 60).status == "canceled"
    assert s3.unfinished(bucket) == s3.objects(bucket) == []


def test_a_failure_aborts_the_upload(jobs, s3, bucket):
    assert run(jobs, "big", size=2 * PART + MIB, then="fail").status == "failed"
    assert s3.unfinished(bucket) == s3.objects(bucket) == []


def test_a_file_past_the_most_parts_fails_and_says_so(jobs, s3, bucket, monkeypatch):
    monkeypatch.setattr(s3_upload, "MOST_PARTS", 1)

    assert run(jobs, "big", size=PART + 1).error_code == "file_too_large"
    assert s3.unfinished(bucket) == []


def test_the_sweep_takes_what_dead_workers_left_and_nothing_else(jobs, s3, bucket):
    run(jobs, "write")
    jobs.submit("big", {"size": PART + MIB, "then": "wait"})
    [running], [kept] = eventually(lambda: s3.unfinished(bucket)), s3.objects(bucket)
    lost = SimpleNamespace(id=jobs.list()[-1].id, token=1234567890123456)
    for key in (f"some/folder/{jobs.files.key(lost)}", "some/folder/theirs", f"{kept}.bak"):
        s3.client.create_multipart_upload(Bucket=bucket, Key=key)
        s3.client.put_object(Bucket=bucket, Key=key, Body=b"x")
    jobs.store.write(lambda tx: trash.add_attempt(tx, lost, may_be_alive=True))

    Janitor(jobs.store, jobs.files).sweep()

    assert set(s3.objects(bucket)) == {kept, "some/folder/theirs", f"{kept}.bak"}
    assert set(s3.unfinished(bucket)) == {running, "some/folder/theirs", f"{kept}.bak"}


@pytest.mark.parametrize("finished", [[], ["", "-files/2"]])
def test_the_sweep_takes_the_upload_of_a_lost_attempts_last_part(jobs, s3, bucket, finished):
    lost = SimpleNamespace(id=run(jobs, "write").id, token=1234567890123456)
    [kept], key = s3.objects(bucket), f"some/folder/{jobs.files.key(lost)}"
    for suffix in finished:
        s3.client.put_object(Bucket=bucket, Key=key + suffix, Body=b"x")
    last = f"{key}-files/{max(len(finished), 1) + 1}"
    s3.client.create_multipart_upload(Bucket=bucket, Key=last)
    jobs.store.write(lambda tx: trash.add_attempt(tx, lost, may_be_alive=True))

    Janitor(jobs.store, jobs.files).sweep()

    assert s3.objects(bucket) == [kept]
    assert not s3.client.list_multipart_uploads(Bucket=bucket, Prefix=last).get("Uploads")


def test_retention_removes_the_file(manager, s3, bucket):
    with manager(results=f"s3://{bucket}") as jobs:
        assert run(jobs, "write").file and s3.objects(bucket)
    later = manager(results=f"s3://{bucket}")
    move_clock(later.settings.retention, later)
    with later:
        eventually(lambda: not s3.objects(bucket))


def test_a_file_that_is_erased_or_was_removed_is_gone(jobs, s3, bucket):
    erased, removed = run(jobs, "write"), run(jobs, "write")
    jobs.erase(erased.id)
    [key] = s3.objects(bucket)
    s3.client.delete_object(Bucket=bucket, Key=key)

    for job in (erased, removed):
        with pytest.raises(FileGone):
            jobs.open(job.id)


def test_a_download_redirects_to_a_short_lived_link_with_the_files_name(jobs):
    http = Client(create_app(jobs, auth=open_access))
    link = http.get(f"/v1/jobs/{run(jobs, 'write', name='你好 & co.csv').id}").json["result"]

    redirect, head = http.get(link), http.head(link, buffered=True)
    reply = requests.get(redirect.location, timeout=60)

    assert (redirect.status_code, head.status_code, reply.content) == (302, 200, b"hello")
    assert parse_qs(urlsplit(redirect.location).query)["X-Amz-Expires"] == ["300"]
    assert reply.headers["Content-Disposition"].endswith("filename*=UTF-8''%E4%BD%A0%E5%A5%BD%20%26%20co.csv")
    for name in ("Content-Disposition", "Content-Type", "Content-Length", "Cache-Control"):
        assert reply.headers[name] == head.headers[name]


@needs_regions
def test_with_no_region_set_links_are_signed_for_the_buckets_own(s3, s3_relay, monkeypatch):
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    name = s3.create_bucket(CreateBucketConfiguration={"LocationConstraint": "eu-west-3"})

    assert "%2Feu-west-3%2F" in s3_results.Bucket(f"s3://{name}").direct_url("key", "text/csv", "attachment")


@pytest.mark.parametrize(
    "fault", [lambda relay: relay.stop(), lambda relay: relay.flowing.clear()], ids=["down", "mute"]
)
def test_readyz_says_that_the_bucket_is_away_without_hanging(jobs, s3_relay, fault):
    http = Client(create_app(jobs, auth=open_access))
    assert http.get("/readyz").status_code == 200
    fault(s3_relay)

    began, reply = time.monotonic(), http.get("/readyz")

    assert (reply.status_code, reply.json["troubles"]) == (200, ["the results bucket cannot be reached"])
    assert time.monotonic() - began < 15


def test_a_job_whose_upload_is_cut_runs_again_and_leaves_no_parts(jobs, s3, bucket, s3_relay, monkeypatch):
    runs = []

    @jobs.task
    def cut(ctx):
        runs.append(ctx.attempt)
        if len(runs) == 2:
            s3_relay.start()
        with ctx.output("big.bin") as file:
            file.write(bytes(PART + MIB))
            if len(runs) == 1:
                s3_relay.stop()

    job = run(jobs, "cut")
    Janitor(jobs.store, jobs.files).sweep()

    assert (job.status, set(runs), job.file.bytes) == ("succeeded", {1}, PART + MIB)
    assert (len(s3.objects(bucket)), s3.unfinished(bucket)) == (1, [])


def test_a_missing_bucket_and_missing_credentials_are_named(s3_relay, monkeypatch):
    with pytest.raises(Unavailable, match="does not exist"):
        s3_results.Bucket("s3://bucket-absent").check()
    monkeypatch.setattr("boto3.Session.get_credentials", lambda session: None)
    with pytest.raises(Unavailable, match="no credentials"):
        s3_results.Bucket("s3://bucket-absent").check()


@pytest.mark.parametrize("location", ["s3://", "s3://key:hunter2@host/bucket", "s3://bucket/x?secret=hunter2"])
def test_a_bad_location_stops_the_start_and_is_not_repeated(location, store_url):
    with pytest.raises(ConfigError, match="s3://bucket/prefix") as refusal:
        Manager(store=store_url, results=location)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_has_clients_of_its_own(bucket):
    results = s3_results.Bucket(f"s3://{bucket}")
    inherited = results.clients()
    results.check()

    if (child := os.fork()) == 0:
        try:
            results.check()
            os._exit(results.clients() is inherited)
        finally:
            os._exit(2)

    assert os.waitpid(child, 0)[1] == 0
    results.check()


AT_EXIT = """
import threading
from exportjobs import Manager

jobs, running = Manager(shutdown_deadline=60), threading.Event()

@jobs.task(http=True)
def late(ctx):
    running.set()
    jobs.closing.wait()
    with ctx.output("late.bin") as file:
        file.write(bytes(17 << 20))

jobs.start()
jobs.submit("late")
running.wait()
"""


def test_an_upload_finishes_while_the_interpreter_exits(manager, store_url, bucket):
    variables = environment(store=store_url, results=f"s3://{bucket}")
    ran = subprocess.run([sys.executable, "-c", AT_EXIT], env=variables, capture_output=True, text=True)

    assert (ran.returncode, ran.stderr) == (0, "")
    assert [job.file.bytes for job in manager(results=f"s3://{bucket}").list()] == [17 * MIB]
