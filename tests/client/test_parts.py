"""Saving a job's parts as one folder, from a service that misbehaves."""

import hashlib
import json

import pytest
from click.testing import CliRunner

from exportjobs import ConfigError, Unavailable
from exportjobs.cli import main
from exportjobs.client import CorruptFile, pace
from tests.support.unruly import Unruly, html_502, problem

PARTS = {f"orders-{number:05}.csv": f"id\n{number}\n".encode() for number in (1, 2, 3)}
SAVED = PARTS | {"_SUCCESS": b""}


class Parted(Unruly):
    parts = PARTS

    def describe(self, job_id, **fields):
        job = super().describe(job_id, **fields) | {"request": {"part_mb": 1}}
        if file := job.pop("file", None):
            link = job.pop("result").rpartition("/")[0]
            job["files"] = [
                file
                | {"name": name, "bytes": len(data), "rows": 1, "sha256": hashlib.sha256(data).hexdigest()}
                | {"result": f"{link}/{index}"}
                for index, (name, data) in enumerate(self.parts.items())
            ]
        return job

    def file(self, exchange):
        exchange.send(200, list(self.parts.values())[int(exchange.path.rpartition("/")[2])])


@pytest.fixture
def unruly():
    with Parted() as server:
        yield server


def contents(folder):
    """The folder's files, without the manifest, which must list every part."""
    found = {path.name: path.read_bytes() for path in folder.iterdir()}
    listed = {file["name"]: file["sha256"] for file in json.loads(found.pop("_manifest.json"))["files"]}
    assert listed == {name: hashlib.sha256(data).hexdigest() for name, data in found.items() if name.endswith(".csv")}
    return found


def test_the_folder_appears_only_once_every_part_is_in_it(client, tmp_path):
    seen = []

    saved = client.export(part_mb=1).save(
        f"{tmp_path}/out/", progress=lambda size: seen.append((size, (tmp_path / "out").exists()))
    )

    assert (saved, contents(saved)) == (tmp_path / "out", SAVED)
    assert seen == [(5, False), (10, False), (15, False)]
    assert list(tmp_path.iterdir()) == [saved]


def test_in_another_folder_the_set_is_named_after_the_parts(client, tmp_path):
    for _ in range(2):
        assert contents(client.export().save(tmp_path)) == contents(tmp_path / "orders") == SAVED


def test_an_earlier_set_stays_whole_until_it_is_replaced_and_leaves_no_part_behind(client, unruly, tmp_path):
    out = client.export().save(tmp_path / "out")
    out.chmod(0o750)
    unruly.parts, during = {"orders-00001.csv": b"new"}, []

    client.export().save(out, progress=lambda _: during.append(contents(out)))

    assert (during, contents(out)) == ([SAVED], {"orders-00001.csv": b"new", "_SUCCESS": b""})
    assert (out.stat().st_mode & 0o777, list(tmp_path.iterdir())) == (0o750, [out])


def test_a_folder_or_file_that_holds_anything_else_is_never_replaced(client, tmp_path):
    (client.export().save(tmp_path) / "notes.txt").write_text("mine")
    (tmp_path / "file").write_text("mine")

    for path in (tmp_path, tmp_path / "file"):
        with pytest.raises(ConfigError, match="not a folder of parts alone"):
            client.export().save(path)

    assert contents(tmp_path / "orders") == SAVED | {"notes.txt": b"mine"}


def test_one_corrupt_part_saves_nothing(client, unruly, tmp_path):
    unruly.once["file"].extend([unruly.file, *[lambda exchange: exchange.send(200, b"wrong")] * 2])

    with pytest.raises(CorruptFile):
        client.export().save(tmp_path / "out")

    assert list(tmp_path.iterdir()) == []


def test_after_an_outage_only_the_missing_parts_are_fetched(client, unruly, tmp_path, monkeypatch):
    def give_up(*_):
        raise Unavailable("the retries ran out")

    monkeypatch.setattr(pace.Pace, "back_off", give_up)
    job = client.export().wait()
    unruly.once["file"].extend([unruly.file, html_502])
    with pytest.raises(Unavailable):
        job.save(tmp_path / "out")
    assert not (tmp_path / "out").exists()
    unruly.seen["file"].clear()

    assert contents(job.save(tmp_path / "out")) == SAVED
    assert [seen.path[-1] for seen in unruly.seen["file"]] == ["1", "2"]


def test_expired_links_are_renewed_once_for_all_the_parts(client, unruly, tmp_path):
    job = client.export().wait()
    unruly.once["file"].append(problem(403, "link_expired"))

    assert contents(job.save(tmp_path / "out")) == SAVED
    assert [seen.path.split("/")[-2] for seen in unruly.seen["file"]] == ["signed1", *["signed2"] * 3]


def test_names_from_the_service_stay_in_the_folder_and_apart(client, unruly, tmp_path):
    unruly.parts = {"../a-00001.csv": b"1", "b/a-00001.csv": b"2"}

    with pytest.raises(CorruptFile, match="same name"):
        client.export().save(tmp_path / "out")


def test_the_command_saves_and_replaces_a_set_and_prints_no_link(unruly, tmp_path):
    words = ["export", "--url", unruly.url, "--part-mb", "1", "-o", f"{tmp_path}/out.csv.gz"]

    first, second = (CliRunner().invoke(main, [*words, *more], catch_exceptions=False) for more in ([], ["--json"]))

    assert first.output == f"Saved {tmp_path}/out.csv.gz (3 parts, 3 rows, 15 bytes, SHA-256 verified)\n"
    assert [seen.json for seen in unruly.seen["submit"]] == [{"format": "csv", "compression": "gzip", "part_mb": 1}] * 2
    assert (len(json.loads(second.output)["files"]), "signed" in second.output) == (3, False)
    assert [contents(path) for path in tmp_path.iterdir()] == [SAVED]
