"""Receivers that let the service do less than it would like to."""

import hashlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from exportjobs.deliveries import place
from exportjobs.deliveries.address import Address
from tests.support.receivers import content_of, files_in, names_with_id, tried
from tests.support.sftp import Sftp


def test_an_sftp_server_that_lets_us_write_but_not_look_gets_names_with_the_id(service):
    jobs = service()
    with Sftp(denied="stat,lstat,fstat,read,opendir") as server:
        jobs.destination("out", server.url("a/b/"), **server.options)
        sent = [jobs.submit("write", {"seed": seed}, deliver_to="out") for seed in (1, 2)]
        assert [tried(jobs, job).status for job in sent] == ["delivered"] * 2
        assert files_in(server.home / "a/b")().keys() == names_with_id(*sent)


PUT_AS_A_USER = """
import os, sys
from exportjobs.deliveries.folder import FolderPlace
from exportjobs.deliveries.place import Item
if os.geteuid() == 0:
    os.setuid(65534)
assert FolderPlace("", sys.argv[1]).put(Item("a", 1, "", lambda size: iter([b"1"])), [".draft"])
"""


def test_a_folder_that_cannot_be_listed_takes_a_file():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o333)
        subprocess.run([sys.executable, "-c", PUT_AS_A_USER, f"{folder}/"], check=True)
        os.chmod(folder, 0o700)
        assert files_in(Path(folder))() == {"a": b"1"}


def test_another_file_under_the_jobs_own_name_is_not_taken_for_a_delivery(service, tmp_path):
    jobs = service()
    jobs.destination("out", f"file://{tmp_path}/drop/")
    for seed in (1, 2):
        tried(jobs, job := jobs.submit("write", {"seed": seed}, deliver_to="out"))
    (tmp_path / f"drop/report_{job.id}.csv").write_bytes(b"cut")
    jobs.retry_follow_ups(job.id, name="out")
    assert "another file" in tried(jobs, job, 2).error


@pytest.mark.parametrize("receiver", ["file", "sftp"], indirect=True)
def test_comparing_a_big_file_shows_progress_and_stops_at_the_first_difference(receiver):
    """Without progress, an attempt that compares for ten minutes would count as hung, each time."""
    size, read = 3 << 20, []

    def item(seed):
        def blocks(step):
            for start in range(0, size, step):
                read.append(start)
                yield content[start : start + step]

        content = content_of(size, seed)
        return place.Item("a.bin", size, hashlib.sha256(content).hexdigest(), blocks)

    address = Address(receiver.url)
    with address.place(address.root, receiver.options) as opened:
        opened.put(item(1), [".draft"])
        for seed, found, blocks_read in [(1, place.Found.SAME, 3), (2, place.Found.OTHER, 1)]:
            read.clear()
            assert (opened.find(item(seed)), len(read)) == (found, blocks_read)


def test_a_repeat_that_fails_leaves_other_uploads_to_its_name_in_the_bucket_alone(s3, bucket):
    def blocks(size):
        yield bytes(size)
        raise KeyboardInterrupt

    s3.client.create_multipart_upload(Bucket=bucket, Key="a.bin")
    with Address(f"s3://{bucket}/").place("/", {}) as opened:
        with pytest.raises(KeyboardInterrupt):
            opened.put(place.Item("a.bin", 9 << 20, "", blocks), [".1", ".2"])
        assert s3.unfinished(bucket) == ["a.bin"]
        assert opened.put(place.Item("a.bin", 9 << 20, "", lambda size: iter([bytes(9 << 20)])), [".1", ".2"])
    assert s3.unfinished(bucket) == []  # Now that the name is taken, those parts are of no use to anyone.
