"""A checkpoint that keeps the bytes of its file, in a folder and in S3."""

import contextlib
import hashlib
import io
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exportjobs import Unavailable
from exportjobs.errors import Canceled
from exportjobs.results import digest, folder, open_results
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


def test_each_attempt_goes_on_from_the_last_checkpoint_without_reading_the_file_again(job, monkeypatch):
    for module in (folder, upload):
        monkeypatch.setattr(module, "copy_start", lambda *_: pytest.fail("the kept bytes were copied"))
    monkeypatch.setattr(hashlib, "file_digest", lambda *_: pytest.fail("the file was hashed again"))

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


@pytest.mark.parametrize("without", [0, 1])
def test_the_hash_is_right_when_one_node_cannot_reach_openssl(tmp_path, monkeypatch, without):
    job = Job(open_results(str(tmp_path)))
    for number, saved in enumerate([100, 200]):
        with monkeypatch.context() as patch:
            if number == without:
                patch.setattr(digest, "_openssl", lambda: None)
            crashes(job, saved, saved)

    assert job.contents(job.run(write)) == [DATA]


DAMAGES = {
    "byte order": lambda words, *rest: [[int.from_bytes(word.to_bytes(4), "little") for word in words], *rest],
    "few words": lambda words, *rest: [words[1:], *rest],
    "other bytes": lambda words, block, sha256: [words, "00" * (len(block) // 2), sha256],
    "long block": lambda words, block, sha256: [words, block * 100, sha256],
    "other shape": lambda *_: {"words": None},
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_the_hash_is_right_though_its_saved_state_is_wrong(tmp_path, monkeypatch, damage):
    job, state = Job(open_results(str(tmp_path))), digest.Sha256.state
    monkeypatch.setattr(digest.Sha256, "state", lambda self: DAMAGES[damage](*state(self)))
    crashes(job, 100, 100)

    assert job.contents(job.run(write)) == [DATA]


@settings(max_examples=50)
@given(st.lists(st.binary(max_size=200)))
def test_a_hash_that_is_handed_on_after_each_block_is_sha256(blocks):
    current, size = digest.Sha256(), 0
    for block in blocks:
        current.update(memoryview(block))
        size += len(block)
        state, current = current.state(), digest.Sha256()
        assert current.restore(state, size)

    assert current.hexdigest() == hashlib.sha256(b"".join(blocks)).hexdigest()
