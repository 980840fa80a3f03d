"""Building, offering and running datasets, apart from any one database."""

import socket
import subprocess
import sys
import threading
from datetime import UTC, date, datetime, time
from decimal import Decimal
from enum import Enum
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import numpy
import pandas
import pytest

from exportjobs import ConfigError, InvalidRequest, JobError, Manager, RowsDataset, SqlDataset, testing
from exportjobs.exports.sources import catalog
from exportjobs.exports.sources.python import blocks
from tests.support.databases import exported, first_column
from tests.support.processes import eventually, free_port

NOWHERE = f"postgresql://reader:hunter2@127.0.0.1:{free_port()}/shop"


@pytest.fixture
def jobs(tmp_path):
    with Manager(store=f"sqlite:///{tmp_path}/jobs.db", results=tmp_path / "results", shutdown_deadline=0) as manager:
        yield manager


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give either table or query"),
        ({"table": "t", "query": "select 1"}, "give either table or query"),
        ({"query": "select :a"}, "uses :a, which params does not declare"),
        ({"table": "t", "params": {"a": int}}, "there is no :a in a query"),
        ({"query": "select :owner", "params": {"owner": str}}, "cannot be a param"),
        ({"query": "select :a", "params": {"a": (date, "soon")}}, "the default of params.a must be a date"),
        ({"table": "t", "max_rows": 0}, "max_rows must be a whole number"),
        ({"table": "t", "maxrows": 5}, "did you mean 'max_rows'"),
        ({"table": "t", "source": "shop.db"}, "a source must be a URL"),
        ({"table": "t", "source": "oracle://db"}, "no kind of source 'oracle'"),
        ({"table": "t", "source": "postgresql://u:hunter2/x@db/shop"}, "percent-encode"),
        ({"table": "t", "source": "postgresql://u:x@hunter2@db/shop"}, "percent-encode"),
        ({"table": "t", "source": "postgresql://u:hunter2%@db/shop"}, "percent-encode"),
    ],
)
def test_a_wrong_dataset_is_refused_as_it_is_built(options, message):
    with pytest.raises(ConfigError, match=message) as refusal:
        SqlDataset("d", **{"source": NOWHERE} | options)
    assert "hunter2" not in str(refusal.value)


def test_a_dataset_with_owner_is_not_offered_without_one_and_says_why_if_asked(manager):
    jobs = manager()
    dataset = jobs.register(SqlDataset("d", source=NOWHERE, query="select :owner", admins=True))
    assert dataset in jobs.registry.offered("ann")
    assert dataset not in jobs.registry.offered(None, admin=True)
    with pytest.raises(InvalidRequest, match="this job has no owner"):
        jobs.submit("d", admin=True)


def test_admins_pass_allow_only_where_the_dataset_says_so():
    closed, opened = (SqlDataset("d", source=NOWHERE, table="t", allow=[7], admins=flag) for flag in (False, True))
    callers = [("7", False), ("bob", False), ("bob", True), (None, True)]
    assert [closed.allows(*caller) for caller in callers] == [True, False, False, False]
    assert [opened.allows(*caller) for caller in callers] == [True, False, True, True]


def test_a_dataset_whose_source_is_down_is_described_without_columns():
    params = {"a": "list[int]", "b": (date, date(2026, 1, 31))}
    dataset = SqlDataset("d", source=NOWHERE, query="select :a, :b", params=params, max_rows=9)
    assert msgspec.to_builtins(dataset.describe()) == {
        "name": "d",
        "params": [
            {"name": "a", "type": "list[int]", "required": True},
            {"name": "b", "type": "date", "required": False, "default": "2026-01-31"},
        ],
        "max_rows": 9,
    }
    with pytest.raises(ConfigError, match="refused"):
        dataset.check()


def test_a_silent_source_is_waited_for_once_and_never_at_build(monkeypatch):
    monkeypatch.setattr(catalog, "LOOKUP_WAIT", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"postgresql://127.0.0.1:{silent.getsockname()[1]}/shop"
        datasets = [SqlDataset(name, source=url, table=name) for name in "abc"]
        assert all(dataset.validate({"columns": ["x"]}, None)["columns"] == ["x"] for dataset in datasets)
        with silent.accept()[0], pytest.raises(BlockingIOError):
            silent.setblocking(False)
            silent.accept()


def test_describing_and_validating_load_no_polars(postgres):
    script = f"""if True:
        import sys
        from exportjobs import RowsDataset, SqlDataset
        RowsDataset("r", lambda ctx: [], columns=["a"]).validate({{"columns": ["a"]}}, None)
        assert "psycopg" not in sys.modules
        dataset = SqlDataset("d", source={postgres.url()!r}, query="select 1 as a")
        dataset.check(), dataset.describe(), dataset.validate({{"where": {{"a": {{"eq": 1}}}}}}, None)
        assert not {{"polars", "pymysql"}} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def counting(ctx, *, upto: int = 10):
    return ({"n": n, "odd": n % 2 == 1} for n in range(upto))


def test_the_file_is_named_after_the_dataset():
    job = testing.run(RowsDataset("你好", counting), {"format": "jsonl", "compression": "zstd"}).job
    assert job.file.name == "你好.jsonl.zst"


def test_max_rows_fails_a_larger_result_and_never_cuts_one():
    dataset = RowsDataset("d", counting, max_rows=10)
    assert first_column(dataset) == first_column(dataset, params={"upto": 11}, rows=10) == list(range(10))
    with pytest.raises(JobError, match="more than the dataset's limit of 10 rows"):
        testing.run(dataset, {"params": {"upto": 11}})


@pytest.mark.parametrize("body", [{"columns": ["n"]}, {"where": {"n": {"eq": 1}}}])
def test_rows_without_declared_columns_cannot_be_chosen_from(body):
    with pytest.raises(InvalidRequest, match="does not declare its columns"):
        RowsDataset("d", counting).validate(body, None)


def test_rows_are_filtered_then_limited_then_cut_to_the_columns():
    dataset = RowsDataset("d", counting, columns=["n", "odd"])
    assert exported(dataset, columns=["n"], where={"odd": {"eq": True}}, rows=2) == [["n"], ["1"], ["3"]]
    assert exported(dataset, columns=["odd", "n"], where={"n": {"lt": 0}}) == [["odd", "n"]]


def test_a_repeated_name_can_be_chosen_by_its_suffix():
    dataset = RowsDataset("d", lambda ctx: [(1, 2), (3, 4)], columns=["id", "id"])
    assert exported(dataset, columns=["id_2"], where={"id_2": {"gt": 2}}) == [["id_2"], ["4"]]


REPEATED_HOUR = datetime(2026, 10, 25, 2, 30, tzinfo=ZoneInfo("Europe/Paris"))


class Status(Enum):
    PAID = "paid"


@pytest.mark.parametrize(
    ("values", "tests", "expected"),
    [
        ([1, None, 2], {"ne": 1}, [2]),
        ([1, None, 2], {"null": True}, [1]),
        ([1, None, 2], {"null": False, "lt": Decimal("1.5")}, [0]),
        ([1, 2], {"in": []}, []),
        ([2**53, 2**53 + 1], {"eq": 2**53 + 1}, [1]),
        ([Decimal("0.1"), Decimal("0.10000000000000000001"), 0.1], {"eq": Decimal("0.10")}, [0, 2]),
        ([Decimal("NaN"), float("nan"), 1], {"lt": 2}, [2]),
        ([Decimal("NaN"), float("nan"), 3], {"gt": 2}, [2]),
        (numpy.array([9, 100, 20]), {"gte": "50"}, [1]),
        (pandas.array([None, 9, 100], dtype="Int64"), {"gte": "50"}, [2]),
        ([pandas.NA, 1, pandas.NaT], {"null": True}, [0, 2]),
        (pandas.array([True, None, False], dtype="boolean"), {"eq": "true"}, [0]),
        (pandas.to_datetime(["2025-01-01", "2026-06-01", None]), {"gte": "2026-01-01"}, [1]),
        ([5, "", "n/a", 500], {"gte": 100}, [3]),
        ([5, "", "n/a", 500], {"lt": "100"}, [0]),
        ([REPEATED_HOUR, REPEATED_HOUR.replace(fold=1)], {"in": ["2026-10-25T02:30:00+01:00"]}, [1]),
        (["10", "9", "a"], {"gte": "9"}, [1, 2]),
        ([date(2026, 1, 1), date(2026, 1, 2)], {"gt": "2026-01-01"}, [1]),
        ([datetime(2026, 1, 1, 10, tzinfo=UTC), datetime(2026, 1, 1, 10)], {"eq": "2026-01-01T12:00+02:00"}, [0, 1]),
        ([time(9), time(13)], {"lte": "12:00"}, [0]),
        ([UUID(int=10), UUID(int=11)], {"in": [str(UUID(int=10)).upper()]}, [0]),
        ([Status.PAID, "open"], {"eq": "paid"}, [0]),
        ([b"\0", b"a"], {"eq": "AA=="}, [0]),
    ],
)
def test_python_values_are_compared_exactly_and_null_as_in_sql(values, tests, expected):
    dataset = RowsDataset("d", lambda ctx: enumerate(values), columns=["index", "value"])
    assert first_column(dataset, where={"value": tests}) == expected


def test_an_operand_that_the_values_cannot_meet_fails_the_job():
    with pytest.raises(JobError, match=r"where\.n\.gt must be a number"):
        testing.run(RowsDataset("d", counting, columns=["n"]), {"where": {"n": {"gt": "many"}}})


def test_rows_are_drawn_and_closed_on_the_workers_thread():
    threads, kept = set(), []

    def generate():
        try:
            while True:
                threads.add(threading.current_thread())
                yield {"n": 1}
        finally:
            threads.add("closed")

    assert first_column(RowsDataset("d", lambda ctx: kept.append(generate()) or kept[0]), rows=2) == [1, 1]
    assert threads == {threading.current_thread(), "closed"}


def test_a_late_misfit_starts_parquet_again_with_its_column_as_text():
    dataset = RowsDataset("d", lambda ctx: [*((n, n) for n in range(20_000)), (0, "many")], columns=["a", "b"])
    table = exported(dataset, format="parquet")
    assert (len(table), table[1], table[-1]) == (20_002, [0, "0"], [0, "many"])


def test_progress_follows_the_rows_and_stays_short_of_100(jobs, monkeypatch):
    monkeypatch.setattr(blocks, "FRAME_ROWS", 16_384)
    go_on = threading.Event()

    class Halting(list):
        def __iter__(self):
            yield from self[:50_000]
            go_on.wait()
            yield from self[50_000:]

    jobs.register(RowsDataset("d", lambda ctx: Halting([(1,)] * 100_000), columns=["n"]))
    job = jobs.submit("d")
    halfway = eventually(lambda: (now := jobs.get(job.id)).progress_percent >= 40 and now)
    go_on.set()
    assert halfway.progress_percent == halfway.rows_done // 1000 <= 50
    assert jobs.wait(job.id).rows_done == 100_000


def test_cancel_stops_a_filter_that_matches_nothing(jobs):
    drawing = threading.Event()
    jobs.register(RowsDataset("d", lambda ctx: drawing.set() or iter(lambda: (1,), None), columns=["n"]))
    job = jobs.submit("d", {"where": {"n": {"eq": 2}}})
    drawing.wait()
    jobs.cancel(job.id)
    assert jobs.wait(job.id).status == "canceled"


def test_a_memoryview_is_filtered_as_bytes():
    views = RowsDataset("views", lambda ctx: [(memoryview(b"\x01\x02"),), (bytearray(b"a"),)], columns=["v"])
    assert testing.run(views, {"where": {"v": {"in": ["AQI=", "YQ=="]}}}).content.split() == [b"v", b"AQI=", b"YQ=="]


def test_digits_as_text_among_numbers_are_not_put_in_order():
    dataset = RowsDataset("d", lambda ctx: [500, "9"], columns=["v"])
    with pytest.raises(JobError, match=r"where\.v cannot be used: the column mixes text with other values"):
        testing.run(dataset, {"where": {"v": {"gte": "100"}}})


def test_what_pandas_marks_as_missing_is_null():
    table = pandas.DataFrame(
        {"n": pandas.array([None, 1], dtype="Int64"), "at": pandas.to_datetime([None, "2026-01-31"])}
    )
    dataset = RowsDataset("d", lambda ctx: table.itertuples(index=False))
    assert exported(dataset, format="parquet")[1:] == [[None, None], [1, datetime(2026, 1, 31)]]
