"""`Bundle`, `exportjobs.write`, and progress over several reads."""

import hashlib
import io
import json
import threading
import zipfile
from datetime import date

import pytest
from click.testing import CliRunner
from werkzeug.test import Client as Browser

import exportjobs
from exportjobs import (
    Bundle,
    Caller,
    Canceled,
    Column,
    ConfigError,
    Context,
    InvalidRequest,
    JobError,
    Manager,
    RowsDataset,
    SqlDataset,
    create_app,
    testing,
)
from exportjobs.cli import main
from exportjobs.exports.formats import FORMATS, archive
from tests.support.databases import Database
from tests.support.frames import Pipe
from tests.support.readers import read, workbook


def numbers(name, count, **options):
    return RowsDataset(name, lambda ctx: [[n] for n in range(count)], columns=[Column("n", label="No.")], **options)


def unzipped(result):
    with zipfile.ZipFile(io.BytesIO(result.content)) as file:
        return {name: file.read(name) for name in file.namelist()}


@pytest.fixture
def manager(tmp_path):
    jobs = Manager(store=f"sqlite:///{tmp_path}/jobs.db", results=f"{tmp_path}/results", min_free_mb=0)
    yield jobs
    jobs.shutdown()


@pytest.fixture(params=["sqlite", "postgres", "mariadb"])
def db(request, tmp_path):
    server = None if request.param == "sqlite" else request.getfixturevalue(request.param)
    with Database(request.param, server, tmp_path) as db:
        yield db


@pytest.mark.parametrize("format", ["csv", "jsonl", "parquet"])
def test_a_zip_holds_each_members_own_export_and_a_true_manifest(format):
    members = [numbers("a", 3), numbers("é", 0), numbers("A", 1), numbers("../b", 2)]
    result = testing.run(Bundle("all", members), {"format": format})
    files = unzipped(result)
    names = [f"{stem}.{format}" for stem in ("a", "é", "A_2", "_._b")]
    assert (result.job.file.name, result.job.file.rows, list(files)) == ("all.zip", 6, [*names, "manifest.json"])
    assert [files[name] for name in names] == [testing.run(member, {"format": format}).content for member in members]
    assert json.loads(files["manifest.json"])["files"] == [
        {
            "name": name,
            "dataset": member.name,
            "columns": ["n"],
            "types": {"n": "integer" if count else "text"},
            "rows": count,
            "bytes": len(files[name]),
            "sha256": hashlib.sha256(files[name]).hexdigest(),
        }
        for name, member, count in zip(names, members, (3, 0, 1, 2), strict=True)
    ]


def test_a_workbook_has_a_sheet_for_each_member_with_its_own_formats():
    money = RowsDataset("money", lambda ctx: [[1.5]], columns=[Column("n", format="0.000%")])
    bundle = Bundle("all", [numbers("a", 2), money, numbers("A", 0)], defaults={"format": "xlsx"}, filename="book")
    result = testing.run(bundle)
    book = workbook(result.content)
    sheets = {sheet.title: [row[0] for row in sheet.values] for sheet in book}
    assert (result.job.file.name, sheets) == ("book.xlsx", {"a": ["No.", 0, 1], "money": ["n", 1.5], "A (2)": ["No."]})
    assert [book[name]["A2"].number_format for name in ("a", "money")] == ["0", "0.000%"]


def test_each_member_gets_its_own_params_and_defaults():
    def days(ctx, *, day: date, count: int = 1):
        return [{"day": day}] * count

    def counts(ctx, *, count: int = 2):
        return [{"n": n, "hidden": n} for n in range(count)]

    defaults = {"format": "jsonl", "compression": "gzip", "columns": ["n"]}
    members = [RowsDataset("days", days), RowsDataset("counts", counts, columns=["n", "hidden"], defaults=defaults)]
    bundle = Bundle("all", members, filename="all-{day}")
    result = testing.run(bundle, {"params": {"day": "2026-01-31"}, "columns": None, "where": {}})
    files = unzipped(result)
    assert (files["days.csv"], files["counts.csv"]) == (b"day\n2026-01-31\n", b"n\n0\n1\n")
    assert result.job.file.name == "all-2026-01-31.zip"
    assert testing.run(bundle, {"params": {"day": "2026-01-31", "count": 9}, "rows": 4}).job.file.rows == 8
    with pytest.raises(InvalidRequest, match="day"):
        testing.run(bundle)


@pytest.mark.parametrize("request_", [{"columns": ["n"]}, {"where": {"n": {"eq": 1}}}, {"compression": "gzip"}])
def test_what_means_nothing_for_a_bundle_is_refused(request_):
    with pytest.raises(InvalidRequest, match="is a bundle") as caught:
        testing.run(Bundle("all", [numbers("a", 1)]), request_)
    assert [caught.value.field] == list(request_)


def test_a_members_limits_hold_inside_a_bundle():
    bundle = Bundle("all", [numbers("a", 1), numbers("b", 3, max_rows=2, attempts=1)])
    with pytest.raises(JobError, match=r"^b: the result has more than") as caught:
        testing.run(bundle)
    assert (caught.value.code, bundle.attempts) == ("too_many_rows", 1)
    with pytest.raises(InvalidRequest, match="between 1 and 2"):
        testing.run(bundle, {"rows": 3})


def test_a_wrong_bundle_is_refused_when_it_is_registered(manager):
    def texts(ctx, *, id: str): ...
    def integers(ctx, *, id: int): ...

    for dataset in (RowsDataset("texts", texts), RowsDataset("integers", integers), Bundle("inner", ["texts"])):
        manager.register(dataset)
    for members, options, message in [
        (["txts"], {}, "did you mean 'texts'"),
        (["texts", "texts"], {}, "more than once"),
        (["texts", "integers"], {}, "'id' different types"),
        (["inner"], {}, "is a bundle"),
        ([], {}, "must be a list"),
        (["texts"], {"columns": ["a"]}, "no columns of its own"),
        (["texts"], {"defaults": {"compression": "gzip"}}, "takes no compression"),
    ]:
        with pytest.raises(ConfigError, match=message):
            manager.register(Bundle("all", members, **options))
    assert "all" not in manager.tasks


def test_a_caller_needs_the_right_to_every_member(manager):
    manager.register(numbers("a", 1, allow=["ann", "bob"]))
    manager.register(numbers("b", 1, allow=["ann", "eve"]))
    manager.register(Bundle("all", ["a", "b"], admins=True))
    browser = Browser(
        create_app(manager, auth=lambda request: Caller(name := request.headers["Who"], admin=name == "root"))
    )
    for who, status in [("ann", 202), ("bob", 422), ("eve", 422), ("root", 422)]:
        listed = {each["name"]: each for each in browser.get("/v1/datasets", headers={"Who": who}).json["datasets"]}
        shown = {"name": "all", "params": [], "members": ["a", "b"], "preview": False, "sortable": False}
        assert listed.get("all") == (shown if who == "ann" else None)
        assert browser.post("/v1/exports", json={"dataset": "all"}, headers={"Who": who}).status_code == status
    with pytest.raises(InvalidRequest):
        manager.submit("all", owner="bob")


def test_members_on_one_source_share_a_snapshot_beside_a_writer(db):
    for table in ("orders", "items"):
        db.create(table, "id int, tenant varchar(9)", [[1, "ann"], [2, "ann"], [3, "bob"]])

    def writer(ctx):
        changes = (
            "insert into {} values (4, 'ann')",
            "delete from {} where id = 1",
            "update {} set id = 5 where id = 2",
        )
        db.execute(*(change.format(table) for change in changes for table in ("orders", "items")))
        return []

    def table(name):
        return SqlDataset(name, source=db.url, query=f"select id from {name} where tenant = :owner", order_by="id")

    bundle = Bundle("all", [table("orders"), RowsDataset("writer", writer, columns=["n"]), table("items")])
    files = unzipped(testing.run(bundle, owner="ann"))
    assert files["orders.csv"] == files["items.csv"] == b"id\n1\n2\n"
    assert testing.run(table("items"), owner="ann").content == b"id\n4\n5\n"
    with pytest.raises(InvalidRequest, match="no owner"):
        testing.run(bundle)


def test_progress_weighs_each_member_by_its_size(tmp_path):
    seen = []

    def watcher(ctx):
        for n in ctx.track(range(2)):
            seen.append((ctx.percent, n))
        return []

    with Database("sqlite", None, tmp_path) as db:
        db.create("big", "id int", [[n] for n in range(900)])
        db.create("small", "id int", [[n] for n in range(100)])
    big, small = (SqlDataset(name, source=db.url, table=name) for name in ("big", "small"))
    job = testing.run(Bundle("all", [big, RowsDataset("watcher", watcher, columns=["n"]), small])).job
    assert (seen, job.file.rows) == ([(59, 0), (76, 1)], 1000)  # The watcher is taken to have the average size, 500.


def test_a_bundle_from_the_toml_file_is_saved_only_under_a_name_that_fits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Database("sqlite", None, tmp_path) as db:
        db.create("t", "id int", [[1]])
    (tmp_path / "jobs.toml").write_text("""
        datasets.all = {datasets = ["a", "b"]}
        datasets.a = {source = "sqlite:///source.db", table = "t"}
        datasets.b = {source = "sqlite:///source.db", query = "select 2 as n"}
    """)
    for dataset, name, code in [("all", "x.zip", 0), ("all", "x.xlsx", 0), ("all", "x.csv", 2), ("a", "a.zip", 2)]:
        result = CliRunner().invoke(main, ["export", dataset, "--config", "jobs.toml", "-o", name])
        assert (result.exit_code, (tmp_path / name).exists()) == (code, not code), result.output
    with zipfile.ZipFile("x.zip") as file:
        assert (file.read("a.csv"), file.read("b.csv")) == (b"id\n1\n", b"n\n2\n")
    assert "a bundle of a, b" in CliRunner().invoke(main, ["check", "--config", "jobs.toml"]).output


def test_a_preview_shows_each_member(manager):
    manager.register(Bundle("all", [numbers("a", 1, preview=True), numbers("b", 2, preview=True)]))
    tables = Browser(create_app(manager, auth=lambda request: "ann")).post("/v1/previews", json={}).json["tables"]
    assert [(table["dataset"], table["rows"]) for table in tables] == [("a", [["0"]]), ("b", [["0"], ["1"]])]


def context():
    return Context("job", None, {}, threading.Event())


def test_calls_of_track_follow_each_other_and_add_up_their_rows():
    ctx = context()
    seen = [ctx.percent for _ in ctx.track(iter("ab"))]
    seen += [ctx.percent for _ in ctx.track("ab", share=0.2)]
    seen += [ctx.percent for _ in ctx.track("abcd")]
    assert (seen, ctx.percent, ctx.rows) == ([0, 0, 0, 10, 20, 40, 60, 80], 99, 8)


def test_a_call_of_track_inside_another_divides_its_item():
    ctx = context()
    seen = [ctx.percent for word in ctx.track(["ab", "abcde"]) for _ in ctx.track(word)]
    assert (seen, ctx.rows) == ([0, 25, 50, 60, 70, 80, 90], 7)


def test_an_entry_that_is_too_large_for_32_bits_has_zip64_sizes(monkeypatch):
    """A real one takes too long, so the limit is low, and the fields that would say "too large" are patched."""
    monkeypatch.setattr(archive, "MAX_32", 0x3333)
    file, data = io.BytesIO(), hashlib.shake_128().digest(20_000)
    written = archive.Archive(file.write)
    for name in ("first", "second"):
        written.add(name, data)
    written.finish()
    with zipfile.ZipFile(io.BytesIO(file.getvalue().replace(b"\x33\x33\0\0", b"\xff" * 4))) as read_back:
        assert [read_back.read(name) for name in ("first", "second")] == [data, data]


@pytest.mark.parametrize("format", FORMATS)
def test_write_gives_what_a_dataset_would_to_a_file_that_cannot_seek(format):
    file, columns = Pipe(), [Column("n", label="No.", type="decimal(5,1)")]
    result = exportjobs.write(file, iter([[1], [2]]), format=format, columns=columns, sheet="d")
    dataset = RowsDataset("d", lambda ctx: [[1], [2]], columns=columns)
    assert (file.buffer.getvalue(), result) == (testing.run(dataset, {"format": format}).content, (2, ()))


def test_a_task_builds_its_own_archive_with_write():
    def task(ctx):
        with ctx.output("own.zip") as file, zipfile.ZipFile(file, "w") as own:
            for name in ctx.track(["a", "b"]):
                with own.open(f"{name}.csv.gz", "w") as entry:
                    exportjobs.write(entry, ctx.track([{"x": "=1"}] * 3), compression="gzip", ctx=ctx)

    result = testing.run(task)
    assert [read("csv", data, "gzip") for data in unzipped(result).values()] == [[["x"], *[["'=1"]] * 3]] * 2
    assert (result.job.file.rows, [(w.code, w.count) for w in result.job.warnings]) == (6, [("formulas_escaped", 6)])


def test_write_refuses_a_wrong_file_or_format_and_obeys_a_cancel():
    for file in ("out.csv", io.StringIO()):
        with pytest.raises(TypeError, match="binary writing"):
            exportjobs.write(file, [])
    with pytest.raises(InvalidRequest, match="no format 'xls'"):
        exportjobs.write(io.BytesIO(), [], "xls")
    ctx = context()
    ctx.canceled.set()
    with pytest.raises(Canceled):
        exportjobs.write(io.BytesIO(), iter(lambda: {"a": 1}, None), ctx=ctx)
