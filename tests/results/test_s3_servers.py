"""Buckets in other regions, servers that differ from Amazon's, and servers that are away."""

import contextlib
import threading
from urllib.parse import urlsplit

import pytest
from botocore.exceptions import ClientError, ConnectionClosedError
from werkzeug.serving import make_server
from werkzeug.wrappers import Response

from exportjobs import RowsDataset, Unavailable, outages
from exportjobs.errors import Outage
from exportjobs.results.s3 import Bucket, upload
from tests.support.processes import eventually
from tests.support.s3 import aws_variables, needs_regions


@pytest.fixture
def store_url(tmp_path):
    return f"sqlite:///{tmp_path}/jobs.db"


@contextlib.contextmanager
def answering(monkeypatch, status, code, headers=None):
    """Point boto3 at a server that gives one answer to everything, and yield the list of the methods that it got."""
    seen = []

    def app(environ, start_response):
        seen.append(environ["REQUEST_METHOD"])
        return Response(f"<Error><Code>{code}</Code></Error>", status, headers)(environ, start_response)

    server = make_server("127.0.0.1", 0, app)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    for name, value in aws_variables(server.port).items():
        monkeypatch.setenv(name, value)
    try:
        yield seen
    finally:
        server.shutdown()


def link(bucket):
    return bucket.direct_url("key", "text/csv", "attachment")


@needs_regions
def test_a_bucket_outside_the_configured_region_has_links_for_its_own(s3, s3_relay):
    name = s3.create_bucket(CreateBucketConfiguration={"LocationConstraint": "eu-central-2"})

    assert "%2Feu-central-2%2F" in link(Bucket(f"s3://{name}"))


@pytest.mark.parametrize(("told", "signed"), [("af-south-1", "af-south-1"), ("ENAM", "us-east-1")])
def test_a_role_that_may_not_ask_for_the_region_is_still_told(monkeypatch, told, signed):
    with answering(monkeypatch, 403, "AccessDenied", {"x-amz-bucket-region": told}):
        assert f"%2F{signed}%2F" in link(Bucket("s3://exports"))


@pytest.mark.parametrize(
    ("name", "region", "host"),
    [
        ("exports", "af-south-1", "exports.s3.af-south-1.amazonaws.com"),
        ("exports", "eu-central-2", "exports.s3.eu-central-2.amazonaws.com"),
        ("with.dots", "af-south-1", "s3.af-south-1.amazonaws.com"),
    ],
)
def test_links_at_amazon_name_the_regions_own_host(monkeypatch, name, region, host):
    """With the region given, this only signs: it sends nothing."""
    for variable, value in (aws_variables(0) | {"AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "true"}).items():
        monkeypatch.setenv(variable, value)
    monkeypatch.setattr("botocore.endpoint.Endpoint.make_request", lambda *_: pytest.fail("a request was made"))
    monkeypatch.setattr(Bucket, "_region", lambda *_: region)

    url = link(Bucket(f"s3://{name}"))

    assert (urlsplit(url).netloc, f"%2F{region}%2F" in url) == (host, True)


def test_a_server_that_answers_404_to_deleting_a_missing_key_still_has_its_upload_aborted(s3, bucket):
    def not_found(**_):
        raise ClientError({"Error": {"Code": "NoSuchKey"}, "ResponseMetadata": {"HTTPStatusCode": 404}}, "Delete")

    results = Bucket(f"s3://{bucket}")
    results.clients().prompt.meta.events.register("before-call.s3.DeleteObject", not_found)
    s3.client.create_multipart_upload(Bucket=bucket, Key="unfinished")

    results.delete(["missing", "unfinished"])

    assert s3.unfinished(bucket) == []


@pytest.mark.parametrize(
    ("status", "code", "waits"),
    [(503, "SlowDown", True), (502, "", True), (403, "InvalidAccessKeyId", False), (404, "NoSuchBucket", False)],
)
def test_only_a_bucket_that_is_away_is_waited_for(monkeypatch, status, code, waits):
    with answering(monkeypatch, status, code), pytest.raises(Unavailable) as raised:
        Bucket("s3://exports").check()

    assert isinstance(raised.value, Outage) is waits


def test_a_bucket_that_is_away_gets_few_probes(monkeypatch):
    monkeypatch.setattr(outages, "PROBE_EVERY", 60)
    with answering(monkeypatch, 503, "ServiceUnavailable") as seen:
        results = Bucket("s3://exports")
        for _ in range(50):
            with pytest.raises(Outage):
                results.check()

    assert len(seen) == 1


def test_an_export_does_not_run_its_query_while_the_bucket_is_away(manager, bucket, s3_relay):
    reads = []
    with manager(results=f"s3://{bucket}") as jobs:
        jobs.register(RowsDataset("numbers", lambda ctx: reads.append(1) or [{"n": 1}]))
        s3_relay.stop()
        job = jobs.submit("numbers")
        eventually(lambda: jobs.files.results in outages._away and jobs.get(job.id).status == "queued")
        s3_relay.start()

        assert (jobs.wait(job.id, 60).status, len(reads)) == ("succeeded", 1)


def test_parts_have_one_size_for_100_gib_and_together_hold_the_largest_object_of_5_tib():
    sizes = [upload.part_size(number) for number in range(1, upload.MOST_PARTS + 1)]

    assert sizes.count(upload.PART) * upload.PART > 100 << 30
    assert (sum(sizes) > 5 << 40, max(sizes)) == (True, 5 << 30)


def test_one_closed_connection_is_no_outage(bucket):
    results, faults = Bucket(f"s3://{bucket}"), [ConnectionClosedError(endpoint_url="")]

    def close_once(**_):
        if faults:
            raise faults.pop()

    results.clients().prompt.meta.events.register("before-send.s3.ListObjectsV2", close_once)
    results.check()

    assert faults == []
