"""Arrow streams as a `RowsDataset`'s rows."""

import itertools
import subprocess
import sys
import threading
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import duckdb
import pandas
import polars
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from exportjobs import JobError, RowsDataset, testing
from exportjobs.exports.sources.python import blocks
from exportjobs.exports.sources.python.rows import read_rows
from tests.support.databases import exported, first_column

SQUARE = {"a": [1, 2], "b": ["x", "y"]}


def dataset(rows, **options):
    return RowsDataset("d", lambda ctx: rows() if callable(rows) else rows, **options)


def schema_of(dataset):
    return parquet.read_schema(pa.BufferReader(testing.run(dataset, {"format": "parquet"}).content))


@pytest.mark.parametrize("make", [polars.DataFrame, pa.table, pa.record_batch, pandas.DataFrame])
def test_a_table_gives_its_rows_and_its_columns_go_by_name(make):
    assert exported(dataset(make(SQUARE)), format="jsonl") == [["a", "b"], [1, "x"], [2, "y"]]
    assert exported(dataset(make(SQUARE), columns=["b", "a"]), format="jsonl") == [["b", "a"], ["x", 1], ["y", 2]]
    with pytest.raises(JobError, match="no row has the dataset's column 'bb'"):
        testing.run(dataset(make(SQUARE), columns=["a", "bb"]))


@pytest.mark.parametrize("stream", [lambda relation: relation, lambda relation: relation.to_arrow_reader(7)])
def test_duckdb_gives_all_its_rows(stream):
    rows = dataset(lambda: stream(duckdb.sql("SELECT range AS n, 1 AS n FROM range(1000)")))
    assert exported(rows, format="jsonl") == [["n", "n_2"], *([n, 1] for n in range(1000))]


def test_one_column_is_a_stream_too():
    assert first_column(dataset(polars.Series("n", [1, 2]))) == [1, 2]
    assert exported(dataset(pandas.Series([1, 2]), columns=["n"])) == [["n"], ["1"], ["2"]]


@pytest.mark.parametrize(
    ("value", "type", "as_json"),
    [
        (-128, pa.int8(), -128),
        (2**64 - 1, pa.uint64(), 2**64 - 1),
        (0.1, pa.float32(), 0.1),
        (0.5, pa.float16(), 0.5),
        (True, pa.bool_(), True),
        (1, pa.bool8(), True),
        (Decimal("1.5"), pa.decimal128(10, 2), "1.50"),
        (Decimal("1E-20"), pa.decimal128(38, 20), "0.00000000000000000001"),
        (Decimal("1500"), pa.decimal128(5, -2), "1500"),
        (Decimal("9" * 50 + ".1"), pa.decimal256(60, 1), "9" * 50 + ".1"),
        ("é", pa.string_view(), "é"),
        ("é", pa.dictionary(pa.int8(), pa.string()), "é"),
        (b"\0", pa.binary(1), "AA=="),
        (UUID(int=1).bytes, pa.uuid(), str(UUID(int=1))),
        ('{"a": 1}', pa.json_(), {"a": 1}),
        ("{", pa.json_(), "{"),
        (date.min, pa.date32(), "0001-01-01"),
        (date.max, pa.date64(), "9999-12-31"),
        (2932897, pa.date32(), "10000-01-01"),
        (2**31 - 1, pa.date32(), "infinity"),
        (time(1, 2, 3), pa.time32("s"), "01:02:03"),
        (1, pa.time64("ns"), "00:00:00.000000001"),
        (86400 * 10**6, pa.time64("us"), "24:00:00"),
        (-1000, pa.timestamp("ns"), "1969-12-31T23:59:59.999999"),
        (-1, pa.timestamp("ns", "UTC"), "1969-12-31T23:59:59.999999999+00:00"),
        (1, pa.timestamp("s", "+05:30"), "1970-01-01T00:00:01+00:00"),
        (1 - 2**63, pa.timestamp("us"), "-infinity"),
        (timedelta(days=-1, seconds=5), pa.duration("s"), "-1 day, 0:00:05"),
        (1, pa.duration("ns"), "0:00:00.000000001"),
        ((14, -2, 3 * 10**9), pa.month_day_nano_interval(), "1 year 2 mons -2 days 00:00:03"),
        ([1, None], pa.list_(pa.int8()), [1, None]),
        ({"a": [Decimal("1.5")]}, pa.struct({"a": pa.list_(pa.decimal128(3, 1))}), {"a": ["1.5"]}),
        ([[("k", date.min)]], pa.list_(pa.map_(pa.string(), pa.date32())), [{"k": "0001-01-01"}]),
        (None, pa.null(), None),
    ],
    ids=str,
)
def test_each_arrow_value_is_kept(value, type, as_json):
    table = pa.table({"a": pa.array([value, None, value], type)}).slice(1)
    assert first_column(dataset(table)) == [None, as_json]


def test_encoded_columns_are_their_values():
    days = pa.array([date.min, None])
    table = pa.table({"a": days.dictionary_encode(), "b": pa.RunEndEncodedArray.from_arrays([2], [1.5])})
    assert exported(dataset(table), format="parquet")[1:] == [[date.min, 1.5], [None, 1.5]]


def test_parquet_has_the_streams_types_even_with_no_rows():
    types = [pa.int64(), pa.uint64(), pa.decimal128(10, 2), pa.date32(), pa.timestamp("us", "UTC"), pa.bool_()]
    schema = pa.schema((str(type), type) for type in types)
    assert schema_of(dataset(lambda: pa.RecordBatchReader.from_batches(schema, []))).types == types


def test_a_stream_is_drawn_as_it_is_written_on_the_jobs_own_thread():
    threads, batch = [], pa.record_batch({"n": range(10_000)})

    def batches():
        while True:
            threads.append(threading.current_thread())
            yield batch

    endless = dataset(lambda: pa.RecordBatchReader.from_batches(batch.schema, batches()))
    assert testing.run(endless, {"rows": 50_001}).job.file.rows == 50_001
    assert set(threads) == {threading.current_thread()} and len(threads) < 20


def test_a_stream_that_breaks_fails_the_job():
    def batches():
        yield pa.record_batch(SQUARE)
        raise OSError("the source went away")

    with pytest.raises(Exception, match="the source went away"):
        testing.run(dataset(lambda: pa.RecordBatchReader.from_batches(pa.table(SQUARE).schema, batches())))


def test_frames_of_long_text_are_bounded_in_bytes():
    _, frames = read_rows(pa.table({"a": ["x" * 2**20] * 30}), None)
    sizes = [frame.values.estimated_size() for frame in frames]
    assert max(sizes) < 10 << 20 and sum(sizes) >= 30 << 20


def test_tables_may_come_in_turn_and_differ_in_their_types():
    chunks = [pandas.DataFrame({"a": values}) for values in ([None], [1], [1.5, None], [], ["x"], [2, "y"])]
    assert first_column(dataset(chunks)) == [None, 1, 1.5, None, "x", 2, "y"]
    with pytest.raises(JobError, match="do not all have the same columns"):
        testing.run(dataset([pa.table({"a": [1]}), pa.table({"b": [1]})]))


def test_a_pandas_index_is_a_column_only_if_it_has_a_name():
    table = pandas.DataFrame({"a": [1, 2, 3], "b": [4, 5, 6]}).iloc[[2, 0, 1]]
    assert exported(dataset(table))[:2] == exported(dataset(table.set_index("a")))[:2] == [["a", "b"], ["3", "6"]]


def test_pyarrow_is_not_needed():
    code = """
import sys
sys.modules["pyarrow"] = None
import duckdb, pandas, polars
from exportjobs import RowsDataset, testing
data = {"a": [1, 2], "b": [0.5, None]}
query = "SELECT * FROM (VALUES (1, 0.5), (2, NULL)) t(a, b)"
for rows in (polars.DataFrame(data), pandas.DataFrame(data), duckdb.sql(query)):
    assert testing.run(RowsDataset("d", lambda ctx: rows)).content == b"a,b\\n1,0.5\\n2,\\n"
"""
    subprocess.run([sys.executable, "-c", code], check=True)


COLUMNS = {
    "int": (st.integers(-3, 3), pa.int32(), 1),
    "float": (st.floats(), pa.float64(), 0.5),
    "decimal": (st.decimals(-3, 3, places=2).map(lambda d: d + 0), pa.decimal128(5, 2), "0.5"),
    "text": (st.text("aé'", max_size=2), pa.string(), "a"),
    "day": (st.dates(), pa.date32(), "2000-01-01"),
    "at": (st.datetimes(timezones=st.just(UTC)), pa.timestamp("us", "UTC"), datetime(2000, 1, 1).isoformat()),
    "span": (st.timedeltas(timedelta(-20), timedelta(20)), pa.duration("us"), "9:00:00"),
}


@settings(max_examples=30)
@given(
    st.lists(st.tuples(*(st.none() | values for values, *_ in COLUMNS.values())), max_size=20),
    st.integers(1, 9),
    st.sampled_from([(), *itertools.product(COLUMNS, ["ne", "gt", "lte"])]),
    st.none() | st.integers(1, 9),
    st.none() | st.lists(st.sampled_from([*COLUMNS]), min_size=1, unique=True),
)
def test_a_stream_gives_the_same_file_as_python_rows_for_any_request(rows, batch_rows, test, limit, columns):
    arrays = {name: pa.array([row[at] for row in rows], COLUMNS[name][1]) for at, name in enumerate(COLUMNS)}
    where = {test[0]: {test[1]: COLUMNS[test[0]][2]}} if test else {}
    request = {"where": where, "rows": limit, "columns": columns}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "FRAME_ROWS", 4)
        stream = dataset(pa.table(arrays).to_reader(batch_rows), columns=[*COLUMNS])
        assert exported(stream, **request) == exported(dataset(rows, columns=[*COLUMNS]), **request)
