"""`part_mb`: a result in several whole files, from the request to the last byte on the disk."""

import hashlib
import os
import random
import threading

import pytest
from click.testing import CliRunner
from werkzeug.test import Client

from exportjobs import FileGone, InvalidRequest, JobNotFound, RowsDataset, create_app, open_access
from exportjobs.cli import main
from exportjobs.errors import Outage
from exportjobs.exports.write import checkpoint, parts
from exportjobs.results.s3 import upload
from tests.support import paced
from tests.support.attempts import Interruptible
from tests.support.databases import Database
from tests.support.processes import eventually
from tests.support.readers import parquet_table, read

SMALL_MB = 20_000


@pytest.fixture
def store_url(tmp_path):
    return f"sqlite:///{tmp_path}/jobs.db"


def numbers(ctx, *, count: int):
    dice = random.Random(1)
    return ({"id": n, "note": f"n{dice.getrandbits(128):x}"} for n in range(count))


@pytest.fixture
def jobs(jobs, monkeypatch):
    monkeypatch.setattr(parts, "MB", SMALL_MB)
    jobs.register(RowsDataset("numbers", numbers, columns=["id", "note"]))
    return jobs


def run(jobs, dataset="numbers", count=5000, **request):
    params = {"params": {"count": count}} if dataset == "numbers" else {}
    return jobs.wait(jobs.submit(dataset, {"part_mb": 1, **params, **request}).id, 60)


def contents(jobs, job):
    found = []
    for part in job.files:
        with jobs.open(job.id, part.name) as file:
            found.append(data := file.read())
        assert (len(data), hashlib.sha256(data).hexdigest()) == (part.bytes, part.sha256)
    return found


@pytest.mark.parametrize(
    ("format", "compression", "extension"),
    [
        ("csv", None, "csv"),
        ("csv", "gzip", "csv.gz"),
        ("jsonl", "zstd", "jsonl.zst"),
        ("parquet", None, "parquet"),
        ("xlsx", None, "xlsx"),
    ],
)
def test_each_part_is_a_whole_file_of_about_the_size(jobs, format, compression, extension):
    job = run(jobs, format=format, compression=compression)

    tables = [read(format, data, compression) for data in contents(jobs, job)]

    assert (job.file, job.rows_done, len(job.files) > 3) == (None, 5000, True)
    assert [part.name for part in job.files] == [f"numbers-{n:05}.{extension}" for n in range(1, len(tables) + 1)]
    assert [(table[0], len(table) - 1) for table in tables] == [(["id", "note"], part.rows) for part in job.files]
    assert [int(row[0]) for table in tables for row in table[1:]] == list(range(5000))
    assert all(0.7 < part.bytes / SMALL_MB < 1.3 for part in job.files[:-1])


def test_no_rows_make_one_part_and_a_row_that_is_larger_than_a_part_gets_its_own(jobs):
    jobs.register(RowsDataset("large", lambda ctx: [{"text": "x" * 2 * SMALL_MB}] * 3))

    assert contents(jobs, run(jobs, count=0)) == [b"id,note\n"]
    assert [part.rows for part in run(jobs, "large").files] == [1, 1, 1]


def test_parquet_parts_have_one_schema_though_a_type_shows_only_in_the_last(jobs, tmp_path):
    def rows(ctx):
        yield from (row | {"late": None, "mixed": row["id"]} for row in numbers(ctx, count=5000))
        yield {"id": 5000, "note": "last", "late": 1.5, "mixed": "word"}

    job = run(jobs, jobs.register(RowsDataset("drifting", rows)).name, format="parquet")

    tables = [parquet_table(data) for data in contents(jobs, job)]
    assert {tuple(map(str, table.schema.types)) for table in tables} == {("int64", "string", "double", "string")}
    assert [value for table in tables for value in table["mixed"].to_pylist()] == [*map(str, range(5000)), "word"]
    assert len(list((tmp_path / "results").glob("*/*"))) == len(tables) > 3


def test_each_part_has_a_link_that_opens_it_alone(jobs):
    http, job = Client(create_app(jobs, auth=open_access)), run(jobs)
    shown = http.get(f"/v1/jobs/{job.id}").json
    links = [part["result"] for part in shown["files"]]

    assert ("file" in shown, "result" in shown) == (False, False)
    assert [http.get(link, buffered=True).data for link in links] == contents(jobs, job)
    assert http.get(links[0].replace("-00001", "-00002")).status_code == 403
    assert http.get(f"/v1/jobs/{job.id}/file/numbers-00002.csv", buffered=True).data == contents(jobs, job)[1]
    for path in ("file", "file/other.csv"):
        assert http.get(f"/v1/jobs/{job.id}/{path}").status_code == 404
    with pytest.raises(JobNotFound, match="in parts"):
        jobs.open(job.id)


def test_erase_removes_every_part(jobs, tmp_path):
    job = run(jobs)
    jobs.erase(job.id)

    assert (jobs.get(job.id).files, os.listdir(tmp_path / "results")) == ((), [])
    with pytest.raises(FileGone):
        jobs.open(job.id, job.files[0].name)


@pytest.mark.parametrize("part_mb", [0, -1, 1.5, "1", True, 10**6])
def test_a_bad_size_is_refused(jobs, part_mb):
    with pytest.raises(InvalidRequest, match="part_mb must be a whole number between 1 and") as refusal:
        run(jobs, part_mb=part_mb)

    assert refusal.value.field == "part_mb"


def test_too_many_parts_fail_the_job_and_leave_none(jobs, tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "MOST_PARTS", 2)

    assert run(jobs).error_code == "too_many_parts"
    eventually(lambda: not os.listdir(tmp_path / "results"))


@pytest.mark.parametrize("where", ["folder", "s3"])
@pytest.mark.parametrize("ending", ["cancel", "failure", "retention"])
def test_nothing_that_a_resumed_export_wrote_is_left_behind(request, manager, tmp_path, monkeypatch, where, ending):
    """Its first attempt leaves finished parts and an unfinished one, which in S3 has an open upload and a tail."""
    monkeypatch.setattr(parts, "MB", SMALL_MB)
    monkeypatch.setattr(upload, "PART", 5 << 20 if ending == "retention" else 1000)
    monkeypatch.setattr(checkpoint.Checkpoints, "is_due", lambda _: True)
    s3, bucket = (request.getfixturevalue(name) if where == "s3" else None for name in ("s3", "bucket"))
    held = threading.Event()

    def stored():
        return s3.objects(bucket) + s3.unfinished(bucket) if s3 else os.listdir(tmp_path / "results")

    def drop(ctx):
        raise Outage("the connection was dropped")

    def end(ctx):
        assert stored()
        held.set()
        if ending == "failure":
            raise RuntimeError
        ctx.sleep(60 if ending == "cancel" else 0)

    settings = {"results": f"s3://{bucket}"} if s3 else {}
    with Database("sqlite", None, tmp_path) as db, manager(retention=0.5, **settings) as jobs:
        paced.fill(db, 1000)
        dataset = Interruptible("t", source=db.url, table="keyed", resume_by="id", faults=[(4, drop), (2, end)])
        dataset.frame_rows = 100
        job = jobs.submit(jobs.register(dataset), {"part_mb": 1 if ending == "retention" else 100})
        assert held.wait(60)
        if ending == "cancel":
            jobs.cancel(job.id)
        job = jobs.wait(job.id, 60)

        assert job.status == {"cancel": "canceled", "failure": "failed", "retention": "succeeded"}[ending]
        eventually(lambda: not stored())


def test_the_command_saves_parts_with_no_server_from_a_toml_file(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "MB", SMALL_MB)
    with Database("sqlite", None, tmp_path) as db:
        paced.fill(db, 1000)
    lines = ["[datasets.keyed]", f'source = "{db.url}"', 'table = "keyed"', 'resume_by = "id"', "defaults.part_mb = 1"]
    (tmp_path / "e.toml").write_text("\n".join(lines))

    for _ in range(2):
        ran = CliRunner().invoke(main, ["export", "--config", f"{tmp_path}/e.toml", "-o", f"{tmp_path}/out"])
        assert "(3 parts, 1,000 rows" in ran.output

    assert paced.has_each_row_once([path.read_bytes() for path in sorted(tmp_path.glob("out/*.csv"))], 1000)


@pytest.mark.parametrize(
    ("format", "compression"), [("csv", "gzip"), ("jsonl", "zstd"), ("jsonl", None), ("parquet", None), ("xlsx", None)]
)
def test_no_part_is_much_too_large_when_the_rows_stop_compressing_well(jobs, format, compression):
    def rows(ctx):
        dice = random.Random(1)
        yield from [{"text": "a" * 200}] * 400
        yield from ({"text": dice.randbytes(dice.choice([5, 100, 1000])).hex()} for _ in range(200))
        yield from [{"text": "\x01" * 200}] * 100

    job = run(jobs, jobs.register(RowsDataset("uneven", rows)).name, format=format, compression=compression)

    assert sum(part.rows for part in job.files) == 700
    assert all(0.8 < part.bytes / SMALL_MB <= 1.5 for part in job.files[:-1])
    assert job.files[-1].bytes <= 1.5 * SMALL_MB
