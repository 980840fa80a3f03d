"""`with_keys`: a file of every present key, from the snapshot of the rows, by which a reader finds deletions."""

import pytest

from exportjobs import Bundle, InvalidRequest, JobError, Manager, SqlDataset, manifest, testing
from exportjobs.exports.write import job_files
from tests.support.readers import read

ROWS = [(1, "a", 0, "2020-01-01"), (1, "b", 0, "2020-01-02"), (2, "a", 1, "2021-01-01")]
only_sqlite = pytest.mark.parametrize("db", ["sqlite"], indirect=True)


@pytest.fixture
def table(db):
    db.create("t", f"id integer, kind varchar(5), v integer, at {db.naive}, primary key (kind, id)", ROWS)
    return {"source": db.url, "table": "t", "changed_by": "at"}


def export(dataset, **request):
    """Return the job, the rows of all its files, and the names and sorted rows of its keys."""

    def table(file):
        with jobs.open(job.id, file.name) as opened:
            return read(request.get("format", "csv"), opened.read(), request.get("compression"))

    jobs = Manager()
    jobs.register(dataset)
    with testing.isolated(jobs) as isolated:
        jobs.submit(dataset, {"with_keys": True, **request})
        [job] = isolated.drain()
        assert job.status == "succeeded", job.error
        names, *keys = table(job.keys)
        rows = [row for file in job.files or [job.file] for row in table(file)[1:]]
    assert (job.keys.rows, job.rows_done) == (len(keys), len(rows))
    return job, rows, [list(names), *sorted([str(value) for value in key] for key in keys)]


def test_an_increment_has_the_primary_key_of_every_row_that_is_left(db, table):
    first, _, keys = export(dataset := SqlDataset("t", **table))
    assert (first.file.name, first.keys.name, len(keys)) == ("t.csv", "t.keys.csv", 4)
    assert (len(manifest.of(first).files), manifest.of(first).keys.types) == (1, {"kind": "text", "id": "integer"})
    db.execute("delete from t where kind = 'b'")
    _, rows, keys = export(dataset, since=first.next_since)
    assert keys == [["kind", "id"], ["a", "1"], ["a", "2"]]
    assert len(rows) == db.pick(sqlite=1, other=0)


def test_the_keys_are_from_the_snapshot_of_the_rows(db, table, monkeypatch):
    def write_keys(*given, original=job_files.write_keys):
        db.execute("delete from t where id = 1", "insert into t values (9, 'z', 0, '2020-01-01')")
        original(*given)

    monkeypatch.setattr(job_files, "write_keys", write_keys)
    assert export(SqlDataset("t", **table))[2][1:] == [["a", "1"], ["a", "2"], ["b", "1"]]


def test_keys_that_are_times_are_spelled_as_in_the_rows(db, table):
    dataset = SqlDataset("t", **table, resume_by="at" if db.server else None, source_timezone="UTC")
    for format in ("csv", "parquet"):
        names = ["at"] if db.server else ["kind", "id"]
        _, rows, keys = export(dataset, format=format, columns=names, options={"timezone": "Asia/Tokyo"})
        assert keys[1:] == sorted([str(value) for value in row] for row in rows)


@only_sqlite
def test_a_cursor_holds_for_a_file_that_is_copied_to_keep_its_snapshot(db, table):
    db.execute("pragma journal_mode = delete")
    since = testing.run(dataset := SqlDataset("t", **table)).job.next_since
    job, rows, keys = export(dataset, since=since)
    assert (job.warnings, len(rows), len(keys)) == ((), 1, 4)


@only_sqlite
@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"format": "parquet", "part_mb": 1}, "t.keys.parquet"),
        ({"format": "jsonl", "compression": "gzip"}, "t.keys.jsonl.gz"),
        ({"format": "xlsx"}, "t.keys.xlsx"),
    ],
)
def test_a_query_has_the_keys_of_resume_by_that_pass_the_filter(db, table, fields, name):
    dataset = SqlDataset("t", source=db.url, query="select * from t", changed_by="at", resume_by=["ID", "kind"])
    job, rows, keys = export(dataset, where={"v": {"eq": 0}}, **fields)
    assert (job.keys.name, len(rows), keys) == (name, 2, [["id", "kind"], ["1", "a"], ["1", "b"]])


@only_sqlite
def test_keys_that_cannot_be_had_are_refused_with_the_cure(db, table):
    for options, fields, message in [
        ({"table": None, "query": "select * from t"}, {}, "needs a key: give the dataset resume_by"),
        ({"columns": ["id", "v"]}, {}, "needs the key among the exported columns: kind, id"),
        ({"resume_by": "v"}, {"columns": ["id"]}, "needs the key among the exported columns: v"),
    ]:
        with pytest.raises(JobError, match=message):
            testing.run(SqlDataset("t", **table | options), {"with_keys": True, **fields})
    with_default = SqlDataset("t", **table, defaults={"with_keys": True})
    for dataset in (SqlDataset("t", source=db.url, table="t"), Bundle("all", [with_default])):
        with pytest.raises(InvalidRequest, match="with_keys needs a dataset with changed_by"):
            dataset.validate({"with_keys": True}, None)
    assert testing.run(with_default).job.keys
    assert not testing.run(Bundle("all", [with_default])).job.keys
