"""A job that may run only once waits for the bucket where it is."""

import random

import pytest
from botocore.exceptions import ConnectionClosedError

from exportjobs import outages
from exportjobs.results import retry
from exportjobs.results.s3 import Bucket, upload
from tests.support.processes import eventually

PART = 5 << 20
DATA = random.Random(1).randbytes(2 * PART + 1000)


@pytest.fixture
def store_url(tmp_path):
    return f"sqlite:///{tmp_path}/jobs.db"


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(upload, "PART", PART)
    monkeypatch.setattr(retry, "PAUSE", 0.01)
    monkeypatch.setattr(outages, "PROBE_EVERY", 0)


def write_data(ctx, *, size: int = 10):
    with ctx.output("data.bin") as file:
        file.write(DATA[:size])


@pytest.mark.parametrize("size", [10, len(DATA)])
@pytest.mark.parametrize("event", ["before-call", "after-call"], ids=["request lost", "answer lost"])
def test_each_step_is_repeated_and_no_byte_is_lost(manager, s3, bucket, event, size):
    steps = ["ListObjectsV2", "PutObject"]
    if size > PART:
        steps[1:] = ["CreateMultipartUpload", "UploadPart", "CompleteMultipartUpload"]
    faults = {step: [1, 2] for step in steps}

    def fail(model, **_):
        if faults.get(model.name) and faults[model.name].pop():
            raise ConnectionClosedError(endpoint_url="")

    with manager(results=f"s3://{bucket}", attempts=1) as jobs:
        for client in jobs.files.results.clients():
            client.meta.events.register(f"{event}.s3", fail)
        job = jobs.wait(jobs.submit(jobs.task(write_data), {"size": size}).id, 60)

        assert (job.status, job.restarts, any(faults.values())) == ("succeeded", 0, False)
        with jobs.open(job.id) as file:
            assert file.read() == DATA[:size]
        assert s3.unfinished(bucket) == []


@pytest.mark.parametrize(
    ("then", "ending"), [("back", ("succeeded", None)), ("cancel", ("canceled", None)), ("", ("failed", "unavailable"))]
)
def test_the_wait_ends_with_the_outage_a_cancel_or_the_timeout(manager, bucket, s3_relay, monkeypatch, then, ending):
    pauses = []
    monkeypatch.setattr(retry, "jittered", lambda seconds: pauses.append(1) or seconds)
    with manager(results=f"s3://{bucket}", attempts=1, outage_timeout=600 if then else 1) as jobs:
        s3_relay.stop()
        job = jobs.submit(jobs.task(write_data))
        eventually(lambda: pauses)
        if then == "back":
            s3_relay.start()
        elif then == "cancel":
            jobs.cancel(job.id)
        job = jobs.wait(job.id, 60)
        if then != "back":
            s3_relay.start()

    assert (job.status, job.error_code) == ending


def test_reading_a_file_goes_on_from_where_it_was_cut(s3, bucket):
    s3.client.put_object(Bucket=bucket, Key="draft", Body=DATA[: 1 << 20])

    def cut(size):
        raise ConnectionClosedError(endpoint_url="")

    with Bucket(f"s3://{bucket}").open("draft", retry.Retry(lambda: 60, lambda seconds: None)) as file:
        start = file.read(10)
        file.raw._body.read = cut

        assert start + file.read() == DATA[: 1 << 20]
