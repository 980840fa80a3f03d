"""A read that goes on after a restart: from a key of several columns, and only in the source where it began."""

import random

import pytest

from exportjobs import JobError
from exportjobs.exports.write import checkpoint, job_files
from tests.exports.write.test_resume import drop, fill, finish, ids, interrupt, job, keyed  # noqa: F401
from tests.support.attempts import crash, stop
from tests.support.readers import read

# ruff: noqa: F811


def test_a_key_of_several_columns_goes_on_from_any_row(db, job):
    keys = [(a, b, c) for a in range(4) for b in "xyz" for c in range(7)]
    db.create("t", "a integer, b varchar(3), c integer", random.Random(1).sample(keys, len(keys)))
    dataset = keyed(db, (2, stop), (3, drop), (2, drop), resume_by=["a", "b", "c"])

    ctx, table = finish(job, dataset, columns=["c", "b", "a"])

    assert [(int(a), b, int(c)) for c, b, a in table[1:]] == keys
    assert (ctx.warnings["several_snapshots"].count, "started_again" in ctx.warnings) == (4, False)


@pytest.mark.parametrize(("row", "fault"), [((1, 5), r"key \('a', 'b'\) is not unique"), ((1, None), "holds a NULL")])
def test_a_key_of_several_columns_that_repeats_or_has_a_null_fails_the_job(db, job, row, fault):
    db.create("t", "a integer, b integer", [*((a, b) for a in range(2) for b in range(30)), row])

    with pytest.raises(JobError, match=fault):
        finish(job, keyed(db, (2, stop), resume_by=["a", "b"]))


@pytest.mark.parametrize(
    ("db", "change"),
    [
        *((kind, "view") for kind in ("sqlite", "postgres", "mariadb")),
        *((kind, change) for kind in ("postgres", "mariadb") for change in ("role", "password")),
        ("postgres", "schema"),
    ],
    indirect=["db"],
)
def test_a_source_that_changes_between_two_attempts_starts_again(db, job, change):
    fill(db)
    db.execute("create view v as select id from t")
    if db.kind == "mariadb":
        db.execute(f"grant show view on {db.name}.* to {db.reader}")
    table = "v" if change == "view" else "t"
    interrupt(job, keyed(db, (5, stop), table=table))
    if change == "view":
        db.execute("drop view v", "create view v as select id from t where id >= 20")
    elif change == "schema":
        db.execute("create schema other", "create table other.t as select * from t where id >= 20")
        db.url += "?options=-csearch_path%3Dother"
    elif change == "role":
        db.url = db.create_user("select on t")[1]
    else:
        db.execute(f"alter user {db.reader} {db.pick(postgres='password', mariadb='identified by')} 'new'")
        db.url = db.url.replace("@", ":new@")

    ctx, rows = finish(job, keyed(db, table=table))

    assert ids(rows) == list(range(20 if change in ("view", "schema") else 0, 100))
    assert [*ctx.warnings] == ["several_snapshots" if change == "password" else "started_again"]


@pytest.mark.parametrize("db", ["sqlite"], indirect=True)
@pytest.mark.parametrize("fields", [{}, {"format": "parquet"}, {"format": "xlsx", "part_mb": 1}])
def test_a_crash_just_after_the_keys_leaves_one_file_of_them(db, job, monkeypatch, fields):
    def write_and_crash(*given, original=job_files.write_keys):
        original(*given)
        monkeypatch.setattr(job_files, "write_keys", original)
        crash(None)

    monkeypatch.setattr(checkpoint.Checkpoints, "is_due", lambda _: True)
    monkeypatch.setattr(job_files, "write_keys", write_and_crash)
    db.create("t", "id integer, at datetime", [(n, "2020-01-01") for n in range(100)])
    dataset, request = keyed(db, changed_by="at"), {"with_keys": True, **fields}
    interrupt(job, dataset, **request)

    ctx = job.run(dataset.run, request)

    assert [file.holds_keys for file in ctx.published()[0]] == [False, True]
    assert [ids(read(fields.get("format", "csv"), data)) for data in job.contents(ctx)] == [list(range(100))] * 2
