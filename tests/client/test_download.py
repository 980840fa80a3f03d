"""The target appears only when it is whole and verified."""

import gzip
import os

import pytest

from exportjobs import ConfigError, FileGone
from exportjobs.client import CorruptFile, ServiceError, TimedOut, transport
from tests.support.unruly import CONTENT, answer, cut_after, problem

FLIPPED = CONTENT[:500] + bytes([CONTENT[500] ^ 1]) + CONTENT[501:]


@pytest.fixture
def target(tmp_path):
    return tmp_path / "out.csv"


def ranges(unruly):
    return [request.headers["Range"] for request in unruly.seen["file"]]


def test_a_body_cut_short_is_resumed(unruly, client, target):
    unruly.once["file"] += [cut_after(1000), cut_after(300_000)]
    assert client.export().save(target).read_bytes() == CONTENT
    assert ranges(unruly) == [None, "bytes=1000-", "bytes=301000-"]
    assert os.listdir(target.parent) == ["out.csv"]


def test_a_body_of_no_stated_length_is_resumed_too(unruly, client, target):
    unruly.once["file"].append(answer(200, CONTENT[:1000], Content_Length=None, Connection="close"))
    assert client.export().save(target).read_bytes() == CONTENT
    assert ranges(unruly) == [None, "bytes=1000-"]


def test_a_download_that_keeps_advancing_is_never_given_up(unruly, client, target, monkeypatch):
    monkeypatch.setattr(transport, "OUTAGE_TIMEOUT", 0)
    unruly.always["file"] = cut_after(len(CONTENT) // (transport.TRIES * 2))
    assert client.export().save(target).read_bytes() == CONTENT


def test_a_server_that_ignores_range_is_read_from_the_start(unruly, client, target):
    unruly.once["file"] += [cut_after(1000), answer(200, CONTENT)]
    assert client.export().save(target).read_bytes() == CONTENT
    assert ranges(unruly) == [None, "bytes=1000-"]


@pytest.mark.parametrize("fault", [answer(206, CONTENT), answer(416), answer(200, FLIPPED)])
def test_one_wrong_answer_is_mended_by_starting_again(unruly, client, target, fault):
    unruly.once["file"] += [cut_after(1000), fault]
    assert client.export().save(target).read_bytes() == CONTENT
    assert ranges(unruly) == [None, "bytes=1000-", None]


@pytest.mark.parametrize("body", [FLIPPED, CONTENT[:-1], CONTENT + b"!", b""], ids=["flip", "short", "long", "empty"])
def test_a_wrong_file_is_refused_and_the_old_one_stays(unruly, client, target, body):
    target.write_text("yesterday")
    unruly.always["file"] = answer(200, body)
    with pytest.raises(CorruptFile):
        client.export().save(target)
    assert target.read_text() == "yesterday"
    assert os.listdir(target.parent) == ["out.csv"]


def test_an_endless_body_does_not_fill_the_disk(unruly, client, target):
    def endless(exchange):
        exchange.send(200, length=10**15)
        while True:
            exchange.wfile.write(CONTENT)

    unruly.always["file"] = endless
    with pytest.raises(CorruptFile):
        client.export().save(target)


def test_a_proxy_may_compress_the_body(unruly, client, target):
    unruly.always["file"] = answer(200, gzip.compress(CONTENT, 1), Content_Encoding="gzip")
    assert client.export().save(target).read_bytes() == CONTENT


def test_an_empty_file_is_a_file(unruly, client, target):
    unruly.content = b""
    assert client.export().save(target).read_bytes() == b""


@pytest.mark.parametrize(
    ("content", "asked"), [(CONTENT, ["bytes=1000-"]), (CONTENT[::-1], ["bytes=1000-", None])], ids=["same", "other"]
)
def test_a_later_save_resumes_but_never_mixes_two_files(unruly, client, target, content, asked):
    def time_out(_):
        raise TimedOut

    unruly.once["file"].append(cut_after(1000))
    with pytest.raises(TimedOut):
        client.export().save(target, progress=time_out)
    assert not target.exists()
    unruly.content = content
    assert client.export().save(target).read_bytes() == content
    assert ranges(unruly)[1:] == asked


def test_an_expired_link_is_renewed_in_mid_download(unruly, client, target):
    unruly.once["file"] += [cut_after(1000), problem(403, "link_expired")]
    assert client.export().save(target).read_bytes() == CONTENT
    assert [request.path.split("/")[-2] for request in unruly.seen["file"]] == ["signed1", "signed1", "signed2"]
    assert ranges(unruly)[-1] == "bytes=1000-"


@pytest.mark.parametrize(("fault", "error"), [(answer(403), ServiceError), (problem(410, "file_gone"), FileGone)])
def test_a_file_that_cannot_be_had_leaves_nothing_behind(unruly, client, target, fault, error):
    unruly.once["file"].append(cut_after(1000))
    unruly.always["file"] = fault
    with pytest.raises(error):
        client.export().save(target)
    assert not os.listdir(target.parent)


@pytest.mark.parametrize(
    ("name", "saved"),
    [
        ("../x", "x"),
        ("a/../../x", "x"),
        ("..\\x", "x"),
        ("..", "export"),
        (".rc", "rc"),
        ("a\n\0", "a__"),
        ("你.csv", "你.csv"),
    ],
)
def test_a_name_from_the_service_stays_in_the_chosen_folder(unruly, client, tmp_path, name, saved):
    (folder := tmp_path / "chosen").mkdir()
    unruly.name = name
    assert client.export().save(folder) == folder / saved
    assert sorted(tmp_path.rglob("*")) == [folder, folder / saved]


def test_a_private_file_stays_private_and_a_link_stays_a_link(client, target, tmp_path):
    target.touch(0o400)
    (link := tmp_path / "latest.csv").symlink_to(target)
    modes = set()
    client.export().save(link, progress=lambda _: modes.add((tmp_path / ".out.csv.part").stat().st_mode & 0o777))
    assert (modes, target.stat().st_mode & 0o777) == ({0o600}, 0o400)
    assert link.is_symlink()
    assert target.read_bytes() == CONTENT


def test_a_link_in_the_place_of_the_part_is_not_written_through(client, target, tmp_path):
    (other := tmp_path / "other").write_text("mine")
    (tmp_path / ".out.csv.part").symlink_to(other)
    with pytest.raises(OSError, match="symbolic link"):
        client.export().save(target)
    assert other.read_text() == "mine"


def test_two_saves_to_one_place_do_not_mix(client, target):
    def meanwhile(_):
        with pytest.raises(BlockingIOError, match="another run"):
            client.export().save(target)

    assert client.export().save(target, progress=meanwhile).read_bytes() == CONTENT


@pytest.mark.parametrize(("path", "words"), [("no/out.csv", "no folder"), ("no/", "no folder"), ("pipe", "regular")])
def test_a_place_that_cannot_take_the_file_is_refused_before_the_wait(unruly, client, tmp_path, path, words):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ConfigError, match=words):
        client.export().save(f"{tmp_path}/{path}")
    assert not unruly.seen["poll"]


def test_the_jobs_warnings_are_logged(unruly, client, target, caplog):
    unruly.fields["warnings"] = [{"code": "formulas_escaped", "count": 3, "detail": "cells got an apostrophe"}]
    client.export().save(target)
    assert caplog.messages == ["out.csv: cells got an apostrophe (formulas_escaped, count 3)"]
