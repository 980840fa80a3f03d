"""Buckets that refuse us. moto checks no keys, policies or quotas, so only `scripts/compat minio` runs this file."""

import pytest

from exportjobs.deliveries import place
from tests.support.receivers import content_of, names_with_id, tried


def test_a_bucket_that_refuses_our_keys_gets_the_file_once_they_are_right(service, s3, bucket):
    jobs, keys = service(), {"aws_access_key_id": "dummy", "aws_secret_access_key": "wrong-secret"}
    jobs.destination("out", f"s3://{bucket}/", credentials=lambda ctx: keys)
    waiting = tried(jobs, job := jobs.submit("write", deliver_to="out"))
    assert (waiting.status, waiting.error, s3.objects(bucket)) == ("pending", place.REFUSES_LOGIN, [])
    assert "wrong-secret" not in waiting.error_detail
    keys["aws_secret_access_key"] = "dummy-secret"
    jobs.retry_follow_ups(job.id)
    assert tried(jobs, job, 2).status == "delivered"
    assert sorted(s3.objects(bucket)) == ["report.csv", "report.manifest.json"]


def test_a_bucket_that_lets_us_write_but_not_look_gets_names_with_the_id(service, s3, bucket):
    policy = {"Effect": "Allow", "Action": ["s3:PutObject"], "Resource": [f"arn:aws:s3:::{bucket}/*"]}
    s3.add_user("writer", "writer-secret", {"Version": "2012-10-17", "Statement": [policy]})
    jobs, keys = service(), {"aws_access_key_id": "writer", "aws_secret_access_key": "writer-secret"}
    jobs.destination("out", f"s3://{bucket}/", credentials=keys)
    sent = [jobs.submit("write", {"size": size}, deliver_to="out") for size in (10, 9 << 20)]
    for job in sent:
        assert (first := tried(jobs, job)).status == "delivered", first
        jobs.retry_follow_ups(job.id, name="out")
        assert (repeat := tried(jobs, job, 2)).status == "delivered", repeat
    assert set(s3.objects(bucket)) == names_with_id(*sent)


@pytest.mark.parametrize("size", [2 << 20, 9 << 20])
def test_a_full_bucket_keeps_nothing_and_gets_the_file_later(service, s3, bucket, size):
    s3.mc("quota", "set", f"s3/{bucket}", "--size", "1MiB")
    jobs = service()
    jobs.destination("out", f"s3://{bucket}/")
    waiting = tried(jobs, job := jobs.submit("write", {"size": size}, deliver_to="out"))
    assert (waiting.status, waiting.error) == ("pending", place.FULL), waiting
    assert s3.objects(bucket) == s3.unfinished(bucket) == []
    s3.mc("quota", "clear", f"s3/{bucket}")
    jobs.retry_follow_ups(job.id)
    assert tried(jobs, job, 2).status == "delivered"
    assert s3.client.get_object(Bucket=bucket, Key="report.csv")["Body"].read() == content_of(size)
