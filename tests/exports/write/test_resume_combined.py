"""Resume beside every other option: the files are those of an export that nothing interrupted, or it starts again."""

import contextlib
import itertools
import random
import zipfile
from codecs import BOM_UTF8
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from io import BytesIO

import pytest

from exportjobs import Bundle, Column, JobError, SqlDataset, testing
from exportjobs.errors import Canceled, Outage
from exportjobs.exports.read import changes, ranges
from exportjobs.exports.write import checkpoint, parts
from exportjobs.results import open_results
from tests.exports.write.test_resume import KINDS, db, drop, fill, finish, ids, interrupt, job, keyed, lite  # noqa: F401
from tests.support.attempts import Crash, Interruptible, Job, crash, stop
from tests.support.databases import Database
from tests.support.readers import decompress, read, read_csv

# ruff: noqa: F811

SEEDS = 6
OF_THE_SOURCE = {"ambiguous_times", "timezone_not_applied"}
TEXTS = ["=1+1", "-5", "a,b", 'say "hi"', "two\nlines", "\r", "", None, "é😀", "\\.", "plain", "plain", "plain"]


def random_export(dice, since):
    """Return a dataset's options and a request."""
    format, compression = dice.choice([*KINDS, ("csv", None), ("csv", "zstd"), ("xlsx", None)])
    options = {"resume_by": dice.choice(["id", "code"]), "changed_by": "at", "max_rows": dice.choice([None, 150])}
    options |= dice.choice([{}, {}, {"source_timezone": "Europe/Paris"}])
    options |= dice.choice([{}, {}, {"columns": ["id", "note", "at", Column("total", type="decimal(9,3)", label="Σ")]}])
    spellings = [{}, {}, {"bom": True}, {"locale": "de-DE"}, {"escape_formulas": False}] if format == "csv" else [{}]
    return options, {
        "format": format,
        "compression": compression,
        "rows": dice.choice([None, None, 1, 50, 77, 150]),
        "columns": dice.choice([None, None, ["note"], ["note", "at"], ["total", "note", "at"], ["note", "id", "at"]]),
        "options": dice.choice(spellings) | dice.choice([{}, {}, {"timezone": "Asia/Tokyo"}]),
        **dice.choice([{}, {}, {"since": since}, {"where": {"id": {"gt": 20}}}, {"where": {"id": {"lt": 0}}}]),
    }


def test_faults_parts_and_streams_change_no_row_and_no_warning(db, tmp_path, monkeypatch):
    dice, repeated_hour = random.Random(14), datetime(2020, 10, 25, 2, 30)
    moments = [repeated_hour, repeated_hour + timedelta(1), datetime(2100, 1, 1), None]
    rows = [
        (n, f"{dice.choice('aBé')}{n}", dice.choice(TEXTS), f"{n}.25", (at := dice.choice(moments)) and str(at))
        for n in dice.sample(range(150), 150)
    ]
    columns = "id integer primary key, code varchar(9) unique, note text, total decimal(9,2), at "
    db.create("t", columns + db.pick(mariadb="datetime", other="timestamp"), rows)
    db.execute(db.pick(mariadb="ANALYZE TABLE t", other="ANALYZE"))
    since = testing.run(keyed(db, changed_by="at")).job.next_since
    monkeypatch.setattr(parts, "MB", 1000)
    monkeypatch.setattr(ranges, "FIRST_CELLS", 1)
    monkeypatch.setattr(checkpoint.Checkpoints, "is_due", lambda _: dice.random() < 0.3)

    for seed in range(SEEDS):
        dice = random.Random(f"{db.kind} {seed}")
        options, request = random_export(dice, since)
        faults = [(dice.randrange(7), dice.choice([stop, drop, crash])) for _ in range(dice.randrange(5))]
        part_mb = dice.choice([None, 1 if request["format"] in ("csv", "jsonl") else 5])
        plain, hard = keyed(db, streams=1, **options), keyed(db, *faults, streams=dice.choice([1, 3]), **options)
        case = (seed, options, request, faults, part_mb)

        table, warnings = outcome(tmp_path / f"plain{seed}", plain, request)
        hard_table, hard_warnings = outcome(tmp_path / f"hard{seed}", hard, request | {"part_mb": part_mb})

        assert hard_table == table, case
        for code in OF_THE_SOURCE & warnings.keys() if part_mb else ():  # A part may end within a frame.
            assert hard_warnings.pop(code) >= warnings.pop(code), case
        assert hard_warnings == warnings, case


def outcome(folder, dataset, request):
    """Run attempts until one succeeds. Return the names and the rows of all its files, and its warnings' counts."""
    job, options, ctx = Job(open_results(str(folder))), request["options"], None
    while not ctx:
        with contextlib.suppress(Canceled, Outage, Crash):
            ctx = job.run(dataset.run, request)
    tables = []
    for data in job.contents(ctx):
        data = decompress(data, request["compression"])
        if request["format"] == "csv":
            assert data.startswith(BOM_UTF8) is bool(options.keys() & {"bom", "locale"})
            tables.append(read_csv(data.removeprefix(BOM_UTF8), ";" if "locale" in options else ","))
        else:
            tables.append(read(request["format"], data))
    rows = [row for table in tables for row in table[1:]]
    assert ([len(table[1:]) for table in tables], len(rows)) == ([file.rows for file in ctx.published()[0]], ctx.rows)
    assert all(table[:1] == tables[0][:1] for table in tables)
    ctx.warnings.pop("several_snapshots", None)
    return [tables[0][:1], rows], {code: warning.count for code, warning in ctx.warnings.items()}


def test_a_sources_warnings_are_counted_once(lite, job):
    lite.create("t", "id integer, note text, at timestamp")
    lite.execute(f"INSERT INTO t SELECT n, CAST(x'e9' AS text), '2020-10-25 02:30:00' FROM ({lite.numbers(100)})")

    class InFrames(Interruptible):
        @contextlib.contextmanager
        def fetch(self, *arguments):
            with super().fetch(*arguments) as rows:
                yield rows._replace(frames=(replace(frame, bad_bytes=frame.height) for frame in rows.frames))

    options = {"table": "t", "resume_by": "id", "changed_by": "at", "source_timezone": "Europe/Paris"}
    ctx, _ = finish(job, InFrames("t", source=lite.url, faults=[(3, stop), (4, drop)], **options), rows=100)

    counts = {code: warning.count for code, warning in ctx.warnings.items()}
    assert counts == {"invalid_utf8": 100, "ambiguous_times": 100, "cursor_held": 1, "several_snapshots": 3}


@pytest.mark.parametrize("change", ["param", "context", "setup", "database"])
def test_a_deploy_that_changes_which_rows_are_read_starts_the_export_again(lite, job, tmp_path, change):
    def dataset(least, *faults):
        query = "SELECT id FROM t WHERE id >= :least"
        options = {
            "param": {"query": query, "params": {"least": (int, least)}},
            "context": {"query": query, "context": {"least": (int, least)}},
            "setup": {"table": "v", "setup": f"CREATE TEMP VIEW v AS SELECT id FROM t WHERE id >= {least}"},
            "database": {"table": "t", "source": f"sqlite:///{tmp_path}/{least}.db"},
        }
        lite.execute(f"ATTACH '{tmp_path}/{least}.db' AS d{least}")
        lite.execute(f"CREATE TABLE d{least}.t AS SELECT id FROM main.t WHERE id >= {least}")
        return Interruptible("t", faults=faults, resume_by="id", **{"source": lite.url} | options[change])

    interrupt(job, dataset(0, (5, stop)))

    assert ids(finish(job, dataset(20))[1]) == list(range(20, 100))


def test_an_increment_that_resumes_on_a_replica_that_is_behind_misses_no_row(lite, job, monkeypatch):
    now = datetime.now(UTC)
    lite.create("t", "id integer, at timestamp", [(n, "2020-01-01 00:00:00") for n in range(100)])
    for id, hours in [(98, 3), (99, 0)]:
        lite.execute(f"UPDATE t SET at = '{now - timedelta(hours=hours):%F %T}' WHERE id = {id}")
    dataset = keyed(lite, (5, stop), changed_by="at", source_timezone="UTC")
    interrupt(job, dataset)
    with monkeypatch.context() as patch:
        patch.setattr(changes, "now", lambda: now - timedelta(hours=2))
        ctx, _ = finish(job, dataset)
    lite.execute(f"UPDATE t SET at = '{now - timedelta(hours=1):%F %T}' WHERE id = 90")  # This change arrives late.

    assert ids(read("csv", testing.run(dataset, {"since": ctx.next_since}).content)) == [90, 98, 99]


def test_an_export_that_can_never_resume_does_not_loop_for_ever(lite, job):
    for number in range(checkpoint.MOST_FRESH_STARTS + 1):
        interrupt(job, keyed(lite, (3, stop), table=None, query=f"SELECT * FROM t WHERE id <> {number}"))

    with pytest.raises(JobError, match="had to start again 10 times"):
        finish(job, keyed(lite))


def test_a_limit_that_a_deploy_lowers_below_the_rows_so_far_is_named(db, job):
    fill(db)
    interrupt(job, keyed(db, (5, stop)))

    with pytest.raises(JobError, match="limit of 10 rows"):
        finish(job, keyed(db, max_rows=10))


def test_a_value_of_the_wrong_type_is_named_by_its_row_in_the_whole_export(lite, job):
    lite.execute("UPDATE t SET note = id WHERE id <> 70")

    with pytest.raises(JobError, match="row 71, column 'note'"):
        finish(job, keyed(lite, (5, stop), columns=[Column("note", type="integer")]))


@pytest.mark.parametrize("type", ["enum", "set"])
def test_a_key_that_is_sorted_one_way_and_compared_another_is_refused(mariadb, job, type):
    with Database("mariadb", mariadb, None) as db:
        db.create("t", f"id {type}('b', 'c', 'd', 'a') primary key", [(key,) for key in "bcda"])
        dataset = keyed(db, (2, stop))
        dataset.frame_rows = 1

        with pytest.raises(JobError, match="use an integer, a UUID or text"):
            finish(job, dataset)


def test_a_source_function_may_give_another_url_each_time(lite):
    urls = (lite.url.replace("/source.db", "/." * n + "/source.db") for n in itertools.count())
    member = SqlDataset("t", source=lambda context: next(urls), table="t", resume_by="id")

    with zipfile.ZipFile(BytesIO(testing.run(Bundle("all", [member])).content)) as archive:
        assert ids(read("csv", archive.read("t.csv"))) == list(range(100))
