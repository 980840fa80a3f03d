"""A checkpoint that keeps the bytes of its file, in a folder and in S3."""

import base64
import contextlib
import hashlib
import io
import os
import random

import pytest
from botocore.exceptions import ClientError

from exportjobs import JobError, Unavailable
from exportjobs.errors import Canceled
from exportjobs.results import folder, open_results
from exportjobs.results.base import KeptBytesGone, file_key
from exportjobs.results.s3 import upload
from tests.support.attempts import Crash, Job

PART = 5 << 20  # This is the least that S3 allows.
DATA = random.Random(1).randbytes(3 * PART + 1000)


@pytest.fixture(params=["folder", "s3"])
def job(request, tmp_path, monkeypatch):
    monkeypatch.setattr(upload, "PART", PART)
    return Job(
        open_results(str(tmp_path) if request.param == "folder" else f"s3://{request.getfixturevalue('bucket')}")
    )


def write(ctx, saved=None, written=None):
    """Go on with DATA. Save after `saved` bytes, and die after writing wrong ones up to `written`."""
    with ctx.output("data.bin", resume=True) as file:
        assert file.tell() == (ctx.checkpoint or 0)
        file.write(DATA[file.tell() : saved])
        if saved is not None:
            ctx.save_checkpoint(saved)
        if written is not None:
            file.write(bytes(written - saved))
            raise Crash


def crashes(job, saved, written):
    with pytest.raises(Crash):
        job.run(write, saved, written)


def test_each_attempt_goes_on_from_the_last_checkpoint_without_copying_the_file(job, monkeypatch):
    for module in (folder, upload):
        monkeypatch.setattr(module, "copy_start", lambda *_: pytest.fail("the kept bytes were copied"))

    for saved, written in [(0, 10), (100, 200), (PART + 7, 2 * PART + 9), (PART + 7, PART + 8), (2 * PART, 2 * PART)]:
        crashes(job, saved, written)

    assert job.contents(job.run(write)) == [DATA]


@pytest.mark.parametrize("wakes", ["before", "after"])
def test_an_attempt_that_comes_back_from_the_dead_cannot_change_the_file(job, wakes):
    def wake():
        with pytest.raises(Canceled), zombie_output:
            zombie_file.write(bytes(2 * PART))
            zombie.save_checkpoint(0)

    zombie, zombie_output = job.claim(), contextlib.ExitStack()
    zombie_file = zombie_output.enter_context(zombie.output("data.bin", resume=True))
    zombie_file.write(DATA[: PART + 5])
    zombie.save_checkpoint(PART + 5)

    def later(ctx):
        with ctx.output("data.bin", resume=True) as file:
            file.write(DATA[file.tell() : -1])
            ctx.save_checkpoint(len(DATA) - 1)
            if wakes == "before":
                wake()
            file.write(DATA[-1:])

    ctx = job.run(later)
    if wakes == "after":
        wake()

    assert job.contents(ctx) == [DATA]


def test_nor_can_one_that_finishes_its_file_or_only_then_opens_it(job):
    finisher = job.claim()
    with finisher.output("data.bin", resume=True) as file:
        file.write(DATA[: PART + 5])
        finisher.save_checkpoint(PART + 5)
        file.write(b"wrong")
    sleeper = job.claim()
    ctx = job.run(write)

    with contextlib.suppress(Canceled):
        finisher.until_return.close()
    with pytest.raises(Canceled), sleeper.until_return:
        write(sleeper, PART + 6)

    assert job.contents(ctx) == [DATA]


@pytest.mark.parametrize("saved", [5, PART + 5, len(DATA)])
def test_a_file_that_was_finished_but_not_published_is_taken_up_at_its_checkpoint(job, saved):
    def unpublished(ctx):
        with ctx.output("data.bin", resume=True) as file:
            file.write(DATA[:saved])
            ctx.save_checkpoint(saved)
            file.write(bytes(len(DATA) - saved))

    job.run(unpublished)

    assert job.contents(job.run(write)) == [DATA]


def test_a_task_that_has_nothing_more_to_write_need_not_open_its_file(job):
    crashes(job, 100, 100)

    assert job.contents(job.run(lambda ctx: ctx.save_checkpoint("done"))) == [DATA[:100]]


def test_a_task_can_write_and_save_after_it_was_told_to_stop(job):
    def stopped(ctx):
        with ctx.output("text.txt", resume=True) as file:
            text = io.TextIOWrapper(file, write_through=True)
            ctx.canceled.set()
            text.write("kept")
            ctx.save_checkpoint(1)

    with pytest.raises(Canceled):
        job.run(stopped)

    assert job.contents(job.run(lambda ctx: None)) == [b"kept"]


def test_a_checkpoint_is_refused_once_the_bytes_that_it_would_stand_for_are_dropped(job):
    ctx = job.claim()
    with pytest.raises(Crash):
        write(ctx, 10, 20)

    with pytest.raises(RuntimeError, match=r"inside the ctx\.output block"):
        ctx.save_checkpoint(20)


def test_without_resume_a_file_starts_empty_and_nothing_is_kept(job):
    def plain(ctx):
        with ctx.output("data.bin") as file:
            file.write(b"plain")
            ctx.save_checkpoint(1)

    crashes(job, 100, 100)

    assert (job.contents(job.run(plain)), job.kept) == ([b"plain"], None)


@pytest.mark.parametrize("saved", [5, PART + 5])
def test_if_the_kept_bytes_are_lost_the_checkpoint_goes_too(job, saved):
    crashes(job, saved, saved)
    job.results.delete(list(job.kept.keys[:1]))

    with pytest.raises(Unavailable, match="no longer in the results"):
        job.run(write)

    assert job.contents(job.run(write)) == [DATA]


def test_kept_bytes_that_were_damaged_are_not_given_a_hash(tmp_path):
    job = Job(open_results(str(tmp_path)))
    crashes(job, 100, 100)
    next(tmp_path.iterdir()).write_bytes(bytes(100))

    with pytest.raises(Unavailable, match="cannot be continued"):
        job.run(write)

    assert job.contents(job.run(write)) == [DATA]


def test_a_finished_file_is_never_opened_for_writing_again(tmp_path):
    job = Job(open_results(str(tmp_path)))
    first = job.run(lambda ctx: write(ctx, 100))

    assert (job.contents(job.run(write)), job.contents(first)) == ([DATA], [DATA[:100]])


def test_an_attempts_files_are_found_and_removed_without_listing_the_results(tmp_path, monkeypatch):
    results, scandir = open_results(str(tmp_path)), os.scandir
    keys = [file_key("attempt", number) for number in (1, 2, 5000)]
    for key in (*keys, "attempt2"):
        results.create(key, None).commit() if key != keys[-1] else results.create(key, None).close()
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", lambda path: pytest.fail("listed") if path == tmp_path else scandir(path))
        assert sorted(results.keys("attempt")) == keys
        results.delete(keys)

    assert os.listdir(tmp_path) == ["attempt2"]


def refuse(job, operation, code, when=lambda params: True):
    """Have the bucket answer some requests with an error, as another server would."""

    def answer(params, **_):
        if when(params):
            raise ClientError({"Error": {"Code": code}, "ResponseMetadata": {"HTTPStatusCode": 400}}, operation)

    job.results.clients().patient.meta.events.register(f"provide-client-params.s3.{operation}", answer)


@pytest.mark.parametrize("job", ["s3"], indirect=True)
def test_a_file_starts_again_if_the_server_refuses_parts_that_are_not_listed_as_ceph_does(job, s3):
    def has_unlisted_parts(params):
        sent = s3.client.list_parts(**{name: params[name] for name in ("Bucket", "Key", "UploadId")})["Parts"]
        return len(sent) != len(params["MultipartUpload"]["Parts"])

    refuse(job, "CompleteMultipartUpload", "InvalidPart", has_unlisted_parts)
    crashes(job, PART + 7, 2 * PART + 9)
    with pytest.raises(KeptBytesGone):
        job.run(write)

    assert (job.kept, job.contents(job.run(write))) == (None, [DATA])


@pytest.mark.parametrize("job", ["s3"], indirect=True)
def test_a_bucket_with_object_lock_gets_a_checksum_with_each_body(job):
    def lacks_md5(params):
        md5 = base64.b64encode(hashlib.md5(params["Body"].getvalue()).digest()).decode()
        return params.get("ContentMD5") != md5

    for operation in ("PutObject", "UploadPart"):
        refuse(job, operation, "InvalidRequest", lacks_md5)
    crashes(job, PART + 7, PART + 7)

    assert job.contents(job.run(write)) == [DATA]


@pytest.mark.parametrize("job", ["s3"], indirect=True)
def test_a_server_that_needs_parts_of_one_size_as_r2_does_has_its_limit_named(job, monkeypatch):
    assert [upload.part_size(number) for number in (7000, 7001)] == [PART, 2 * PART]  # 7,000 of 16 MiB are 109 GiB.
    monkeypatch.setattr(upload, "part_size", lambda number: PART + number)
    refuse(job, "CompleteMultipartUpload", "InvalidPart")

    with pytest.raises(JobError, match="109 GiB; set part_mb"):
        job.run(write)
