"""`resume_by`: an export that is interrupted goes on from where it was."""

import contextlib
import random
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exportjobs import Column, ConfigError, JobError, SqlDataset, testing
from exportjobs.errors import Canceled, Outage
from exportjobs.exports.write import checkpoint, parts
from exportjobs.results import open_results
from tests.support.attempts import Crash, Interruptible, Job, crash, stop
from tests.support.databases import Database
from tests.support.mariadb import MYSQLD
from tests.support.readers import parquet_table, read

KINDS = [("csv", None), ("csv", "gzip"), ("jsonl", None), ("jsonl", "zstd"), ("parquet", None)]


@pytest.fixture(params=["sqlite", "postgres", "mariadb"])
def db(request, tmp_path):
    server = None if request.param == "sqlite" else request.getfixturevalue(request.param)
    with Database(request.param, server, tmp_path) as database:
        yield database


@pytest.fixture
def lite(tmp_path):
    with Database("sqlite", None, tmp_path) as database:
        fill(database)
        yield database


@pytest.fixture
def job(tmp_path):
    return Job(open_results(str(tmp_path / "results")))


def fill(db, count=100):
    ids = random.Random(1).sample(range(count), count)
    db.create("t", "id integer, note varchar(40)", [(n, f"note {n}") for n in ids])


def drop(ctx):
    raise Outage("the connection was dropped")


def keyed(db, *faults, **options):
    return Interruptible("t", source=db.url, faults=faults, **{"table": "t", "resume_by": "id"} | options)


def interrupt(job, dataset, **request):
    with pytest.raises((Canceled, Outage, Crash)):
        job.run(dataset.run, request)


def finish(job, dataset, **request):
    """Run attempts until one succeeds. Return its context, and the names and rows of all its files."""
    for _ in range(50):
        with contextlib.suppress(Canceled, Outage, Crash):
            ctx = job.run(dataset.run, request)
            tables = [
                read(request.get("format", "csv"), data, request.get("compression")) for data in job.contents(ctx)
            ]
            assert [len(table[1:]) for table in tables] == [file.rows for file in ctx.published()[0]]
            assert all(table[0] == tables[0][0] for table in tables)
            return ctx, [tables[0][0], *(row for table in tables for row in table[1:])]
    pytest.fail("the export never finished")


def ids(table):
    return [int(row[0]) for row in table[1:]]


@pytest.mark.parametrize(("format", "compression"), KINDS)
def test_an_export_goes_on_after_each_stop_and_dropped_connection(db, job, format, compression):
    fill(db)
    dataset = keyed(db, (3, stop), (4, drop), (2, stop))

    ctx, table = finish(job, dataset, format=format, compression=compression)

    assert (table[0], ids(table), ctx.rows) == (["id", "note"], list(range(100)), 100)
    assert dataset.rows_read <= 150  # Each restart reads at most two frames again.
    assert ctx.warnings["several_snapshots"].count == 4


def test_any_mix_of_faults_and_saves_gives_each_key_once(lite, tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "MB", 300)

    @settings(max_examples=25)
    @given(
        faults=st.lists(st.tuples(st.integers(0, 9), st.sampled_from([stop, drop, crash])), max_size=5),
        kind=st.sampled_from([*KINDS, ("xlsx", None)]),
        part_mb=st.sampled_from([None, 1, 9]),
        rows=st.sampled_from([None, 30, 55]),
        dice=st.randoms(use_true_random=False),
    )
    def check(faults, kind, part_mb, rows, dice):
        monkeypatch.setattr(checkpoint.Checkpoints, "is_due", lambda _: dice.random() < 0.4)
        job = Job(open_results(str(tmp_path / str(uuid.uuid4()))))
        request = {"format": kind[0], "compression": kind[1], "part_mb": part_mb, "rows": rows}
        if kind[0] in ("xlsx", "parquet") and part_mb:
            request["part_mb"] = 12

        assert ids(finish(job, keyed(lite, *faults), **request)[1]) == list(range(rows or 100))

    check()


def test_with_no_restart_there_is_no_warning_and_no_checkpoint(lite, job, monkeypatch):
    monkeypatch.setattr(checkpoint, "FIRST_SAVE", 60)
    ctx, table = finish(job, keyed(lite))

    assert (ids(table), ctx.warnings, job.kept) == (list(range(100)), {}, None)


def test_saves_come_within_a_second_and_then_at_least_every_ten(lite, job, monkeypatch):
    now, saves, save = [0.0], [], checkpoint.Checkpoints.save
    dataset = keyed(lite)
    dataset.frame_rows = 1
    monkeypatch.setattr(checkpoint, "time", type("Clock", (), {"monotonic": lambda: dataset.rows_read}))
    monkeypatch.setattr(checkpoint.Checkpoints, "save", lambda *given: (saves.append(dataset.rows_read), save(*given)))

    finish(job, dataset)

    assert saves[0] <= 2
    assert max(after - before for before, after in zip([*now, *saves], [*saves, 100], strict=True)) <= 10


def test_rows_that_change_between_attempts_appear_once(db, job):
    fill(db)
    dataset = keyed(db, (5, drop))
    interrupt(job, dataset)
    db.execute("DELETE FROM t WHERE id IN (3, 39, 40, 41)", "INSERT INTO t VALUES (-1, 'early'), (500, 'late')")

    assert ids(finish(job, dataset)[1]) == [*range(40), *range(42, 100), 500]


def test_a_query_with_filters_a_hidden_key_and_a_declared_type_resumes(db, job):
    fill(db)
    query = "SELECT note, id * 2 AS twice, id FROM t WHERE id >= :least ORDER BY note"
    options = {"table": None, "query": query, "params": {"least": int}, "resume_by": "twice"}
    dataset = keyed(db, (3, stop), (3, stop), columns=[Column("id", type="text"), "note"], **options)

    ctx, table = finish(job, dataset, params={"least": 5}, columns=["id"], where={"note": {"ne": "note 77"}})

    assert table == [["id"], *([str(n)] for n in range(5, 100) if n != 77)]
    assert ctx.warnings["several_snapshots"].count == 3


KEYS = {
    "text": ({"other": "varchar(40)"}, lambda n: f"{'aBé_ '[n % 5]}'\\%{n}"),
    "uuid": (
        {"sqlite": "char(32)", "mariadb": "char(32)" if MYSQLD else "uuid", "other": "uuid"},
        lambda n: uuid.uuid5(uuid.NAMESPACE_OID, str(n)).hex,
    ),
    "bytes": ({"postgres": "bytea", "other": "varbinary(8)"}, lambda n: bytes([255 - n, 0, n])),
    "long": ({"other": "bigint"}, lambda n: 2**63 - 1 - n),
    "decimal": ({"other": "decimal(30, 2)"}, lambda n: f"1{n:025}.25"),
    "timestamp": (
        {"mariadb": "datetime(6)", "other": "timestamp"},
        lambda n: datetime(2026, 1, 1) + timedelta(0, 0, n),
    ),
}


@pytest.mark.parametrize("name", KEYS)
def test_each_type_of_key_resumes_in_the_databases_own_order(db, job, name):
    types, make = KEYS[name]
    is_inexact = db.kind == "sqlite" and name in ("decimal", "timestamp")
    db.create("t", f"id {db.pick(**types)}, n integer", [] if is_inexact else [(make(n), n) for n in range(60)])
    dataset = keyed(db, (3, stop), (3, drop))
    if is_inexact:
        with pytest.raises(JobError, match="use an integer, a UUID or text"):
            finish(job, dataset)
        return

    ctx, table = finish(job, dataset, columns=["n"])

    assert ids(table) == [n for (n,) in db.execute("SELECT n FROM t ORDER BY id")]
    assert ctx.warnings["several_snapshots"].count == 3


@pytest.mark.parametrize("faults", [[], [(3, stop), (2, stop)]], ids=["straight", "interrupted"])
@pytest.mark.parametrize(("key", "fault"), [(19, "not unique"), (75, "not unique"), ("NULL", "holds a NULL")])
def test_a_key_that_repeats_or_is_null_fails_the_job(db, job, faults, key, fault):
    fill(db)
    db.execute(f"INSERT INTO t VALUES ({key}, 'again')")

    with pytest.raises(JobError, match=f"resume_by column 'id' .*{fault}") as raised:
        finish(job, keyed(db, *faults))

    assert raised.value.code == "bad_resume_key"


def test_a_word_among_sqlites_integers_is_not_passed_over(lite, job):
    lite.execute("INSERT INTO t VALUES ('word', 'last')")

    with pytest.raises(JobError, match="another type"):
        finish(job, keyed(lite, (3, stop)))


def test_keys_that_only_the_database_takes_as_equal_are_neither_lost_nor_repeated(lite, job):
    lite.create("t", "id text COLLATE NOCASE", [(f"a{n:02}",) for n in range(40)] + [("A19",)])

    with pytest.raises(JobError, match="not unique"):
        finish(job, keyed(lite, (3, drop)))


def test_a_key_that_does_not_read_back_as_it_is_stored_starts_again(lite, job):
    lite.create("t", "id text, n integer")
    lite.execute(*(f"INSERT INTO t VALUES (CAST(x'61e9{48 + n:02x}' AS text), {n})" for n in range(40)))

    ctx, table = finish(job, keyed(lite, (3, drop)), columns=["n"])

    assert (ids(table), "several_snapshots" in ctx.warnings) == (list(range(40)), False)


@pytest.mark.parametrize("change", ["column", "query", "option", "lost"])
def test_an_export_starts_again_if_the_rest_would_not_fit_its_start(lite, job, change):
    interrupt(job, keyed(lite, (5, stop)))
    options = {"query": {"table": None, "query": "SELECT * FROM t"}, "option": {"resume_by": None, "order_by": "id"}}
    if change == "column":
        lite.execute("ALTER TABLE t ADD COLUMN more text")
    if change == "lost":
        job.results.delete(list(job.kept.keys))

    ctx, table = finish(job, keyed(lite, **options.get(change, {})))

    assert (ids(table), [*ctx.warnings], len(table[0])) == (
        list(range(100)),
        ["started_again"],
        2 + (change == "column"),
    )


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_bytes(b"id")])
def test_an_export_starts_again_if_any_of_its_parts_is_lost_or_cut(lite, job, monkeypatch, harm):
    monkeypatch.setattr(parts, "MB", 200)
    interrupt(job, keyed(lite, (8, stop)), part_mb=1)
    harm(job.results.path / job.kept.keys[1])

    ctx, table = finish(job, keyed(lite), part_mb=1)

    assert (ids(table), [*ctx.warnings]) == (list(range(100)), ["started_again"])


def test_warnings_the_name_and_max_rows_count_the_earlier_attempts(lite, job):
    lite.execute("UPDATE t SET note = '=1+1' WHERE id IN (0, 99)")
    interrupt(job, keyed(lite, (5, stop), filename="first"))
    with pytest.raises(JobError, match="limit of 99 rows"):
        finish(job, keyed(lite, max_rows=99))

    ctx, _ = finish(job, keyed(lite, filename="second", max_rows=100))

    assert (ctx.warnings["formulas_escaped"].count, ctx.published()[0][0].name) == (2, "first.csv")


@pytest.mark.parametrize("part_mb", [None, 1])
def test_a_parquet_column_that_widens_late_is_rewritten_across_restarts(lite, job, monkeypatch, part_mb):
    """Each attempt is stopped after its third save, so the rewriting too must go on from where it was."""
    lite.create("t", "id integer, n integer", [(n, n) for n in range(99)] + [(99, "word")])
    monkeypatch.setattr(parts, "MB", 2000)
    monkeypatch.setattr(checkpoint.Checkpoints, "is_due", lambda _: True)
    saves, save = [], checkpoint.Checkpoints.save

    def save_and_die(*given):
        save(*given)
        saves.append(isinstance(given[1].stage, checkpoint.Rewriting))
        if not len(saves) % 3:
            raise Crash

    monkeypatch.setattr(checkpoint.Checkpoints, "save", save_and_die)

    ctx, table = finish(job, keyed(lite), format="parquet", part_mb=part_mb)

    assert table[1:] == [[n, str(n)] for n in range(99)] + [[99, "word"]]
    assert len({parquet_table(data).schema for data in job.contents(ctx)}) == 1
    assert (ctx.warnings["columns_widened"].count, any(saves)) == (1, True)


def test_resume_works_in_s3(lite, bucket):
    job = Job(open_results(f"s3://{bucket}"))

    assert ids(finish(job, keyed(lite, (3, stop), (3, drop)), format="parquet")[1]) == list(range(100))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"resume_by": ["id", "id"]}, "a list of different ones"),
        ({"resume_by": "id desc"}, "one column"),
        ({"resume_by": "id", "order_by": "note"}, "leave order_by out"),
        ({"resume_by": "idd"}, "resume_by: no column 'idd'; did you mean 'id'"),
    ],
)
def test_a_bad_resume_by_is_named(lite, options, message):
    with pytest.raises(ConfigError, match=message):
        SqlDataset("t", source=lite.url, table="t", **options).check()


def test_a_workbook_is_in_the_keys_order_too(lite):
    result = testing.run(SqlDataset("t", source=lite.url, table="t", resume_by="id"), {"format": "xlsx"})

    assert ids(read("xlsx", result.content)) == list(range(100))


def test_a_resumed_increment_keeps_its_first_attempts_cursor(lite, job):
    """A row that changes behind the job's place, while it is away, must be in the next increment."""

    def increment(*faults, **request):
        job = Job(results)
        dataset = keyed(lite, *faults, changed_by="changed", overlap=0)
        if faults:
            interrupt(job, dataset, **request)
            lite.execute(f"UPDATE t SET changed = '{datetime.now(UTC):%F %T.%f}' WHERE id = 3")
        return finish(job, dataset, **request)

    results = job.results
    lite.create("t", "id integer, changed timestamp", [(n, f"{1920 + n}-01-01") for n in range(100)])
    first, _ = increment()
    lite.execute(f"UPDATE t SET changed = '{datetime.now(UTC):%F %T.%f}' WHERE id >= 10")

    second, table = increment((4, stop), since=first.next_since)

    assert ids(table) == list(range(10, 100))
    assert 3 in ids(increment(since=second.next_since)[1])
