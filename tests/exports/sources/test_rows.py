import enum
import itertools
import json
import math
import sqlite3
import subprocess
import sys
from collections import defaultdict, namedtuple
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import PurePosixPath
from time import sleep
from types import MappingProxyType
from uuid import UUID

import numpy
import pandas
import pytest
import sqlalchemy
from django.utils.safestring import mark_safe
from hypothesis import given, settings
from hypothesis import strategies as st

from exportjobs.errors import JobError
from exportjobs.exports.formats import FORMATS
from exportjobs.exports.formats.parquet import writer as parquet
from exportjobs.exports.sources.python import blocks
from exportjobs.exports.sources.python.rows import read_rows
from tests.support.frames import export, text_of


class Color(enum.Enum):
    RED = "red"


class Level(enum.IntEnum):
    HIGH = 3


class Moment(datetime):
    pass


def written(format, rows, columns=None, **options):
    return export(format, lambda: read_rows(rows() if callable(rows) else rows, columns), **options)


def cells(format, values):
    return written(format, [(value,) for value in values], ["a"], escape_formulas=False).cells


@pytest.mark.parametrize(
    ("value", "as_json"),
    [
        (True, True),
        (-(10**30), -(10**30)),
        (0.1, 0.1),
        (Decimal("1.50"), "1.50"),
        (Decimal("1E+3"), "1000"),
        (Decimal("1E-7"), "0.0000001"),
        (Decimal("-sNaN"), "NaN"),
        (Decimal("1E+999999999"), "1E+999999999"),
        (date(1, 2, 3), "0001-02-03"),
        (time(1, 2, 30), "01:02:30"),
        (time(1, 2, 3, 400), "01:02:03.0004"),
        (time(1, 2, tzinfo=UTC), "01:02:00+00:00"),
        (datetime(2026, 1, 1, 12), "2026-01-01T12:00:00"),
        (Moment(2026, 1, 1, 12), "2026-01-01T12:00:00"),
        (datetime(2026, 1, 1, 12, tzinfo=timezone(timedelta(hours=2))), "2026-01-01T10:00:00+00:00"),
        (datetime(2026, 1, 1, 12, tzinfo=timezone(timedelta(seconds=21))), "2026-01-01T11:59:39+00:00"),
        (datetime.min.replace(tzinfo=timezone(timedelta(hours=2))), "0001-01-01T00:00:00+02:00"),
        (timedelta(days=1, seconds=5), "1 day, 0:00:05"),
        (UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        (Color.RED, "red"),
        (Level.HIGH, 3),
        (mark_safe("<b>"), "<b>"),
        (PurePosixPath("a/b"), "a/b"),
        (memoryview(b"\0"), "AA=="),
        ({"a": [1, None, {"b": 2**70}]}, {"a": [1, None, {"b": 2**70}]}),
        ({1: (math.nan, Decimal("1.0")), None: {Color.RED}}, {"1": ["NaN", "1.0"], "null": ["red"]}),
        ([date(2026, 1, 1), b"\0", PurePosixPath("a")], ["2026-01-01", "AA==", "a"]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_each_python_value_is_kept(value, as_json):
    assert json.dumps(cells("jsonl", [None, value])) == json.dumps([None, as_json])


def test_an_integer_may_be_longer_than_python_will_print(monkeypatch):
    monkeypatch.setattr(sys, "unraisablehook", lambda _: None)  # polars tries to, for an error that we catch
    assert cells("csv", [10**5000]) == ["1" + "0" * 5000]


def test_numpy_and_pandas_values_are_kept():
    fine = "2026-01-01T00:00:00.000000001"
    row = [
        numpy.int8(1),
        numpy.float64(0.1),
        numpy.True_,
        numpy.arange(2),
        numpy.datetime64(fine),
        pandas.Timestamp(fine),
    ]
    assert written("jsonl", [row], list("abcdef")).rows[1] == [1, 0.1, True, [0, 1], fine, fine]


def test_numbers_of_different_types_share_a_column_only_where_that_is_exact():
    assert cells("parquet", [0, 1.5]) == [0.0, 1.5]
    assert cells("parquet", [2**53 + 1, 1.5]) == [str(2**53 + 1), "1.5"]
    assert cells("jsonl", [0, Decimal("1.50")]) == ["0", "1.50"]
    assert cells("jsonl", [1, True]) == [1, "true"]
    assert cells("jsonl", [datetime.min, datetime.min.replace(tzinfo=UTC)])[1] == "0001-01-01T00:00:00+00:00"


def test_a_json_column_holds_scalars_too():
    assert cells("jsonl", [{"a": 1}, 2, "three", None]) == [{"a": 1}, 2, "three", None]


@settings(max_examples=60)
@given(
    st.lists(
        st.one_of(
            *(st.none(), st.booleans(), st.integers(), st.floats(), st.text(), st.binary(), st.dates(), st.times()),
            *(st.decimals(allow_nan=False, places=3), st.datetimes(timezones=st.none() | st.just(UTC))),
        ),
        min_size=1,
    ),
    st.integers(1, 5),
)
def test_any_mix_of_values_is_kept_wherever_frames_end(values, frame_rows):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "FRAME_ROWS", frame_rows)
        patch.setattr(parquet, "GROUP_BYTES", 100)
        for format in ("csv", "parquet"):
            for cell, value in zip(cells(format, values), values, strict=True):
                if isinstance(value, float):
                    assert repr(float(cell)) == repr(value)
                else:
                    assert cell == value or cell == text_of(value)


@pytest.mark.parametrize(
    ("early", "late", "in_parquet"),
    [(None, 5, [None, 5]), (None, "x", [None, "x"]), (1, "x", ["1", "x"]), (1, 1.5, [1.0, 1.5])],
)
def test_a_type_may_change_after_100000_rows(monkeypatch, early, late, in_parquet):
    monkeypatch.setattr(parquet, "GROUP_BYTES", 1 << 19)
    values = [early] * 100_000 + [late]
    assert cells("jsonl", values) == values
    assert cells("parquet", values) == in_parquet[:1] * 100_000 + in_parquet[1:]


def test_a_late_type_reaches_the_spreadsheet_too(monkeypatch):
    monkeypatch.setattr(blocks, "FRAME_ROWS", 1)
    assert cells("xlsx", [None, 1, 1.5, "x"]) == [None, 1, 1.5, "x"]


def test_a_row_may_be_reused_and_its_values_changed():
    def dicts():
        row = {"n": 0, "seen": [], "raw": bytearray(1)}
        for row["n"] in range(2):
            row["seen"].append(row["n"])
            row["raw"][0] = row["n"]
            yield row

    def lists():
        row = [0]
        for row[0] in range(2):
            yield row

    assert written("jsonl", dicts).rows[1:] == [[0, [0], "AA=="], [1, [0, 1], "AQ=="]]
    assert written("jsonl", lists, ["n"]).cells == [0, 1]


def test_keys_may_come_in_any_order_or_be_missing():
    rows = [{"a": 1, "b": 2}, {"b": 4, "a": 3}, MappingProxyType({"a": 5}), defaultdict(int, b=6)]
    assert written("jsonl", rows).rows == [["a", "b"], [1, 2], [3, 4], [5, None], [None, 6]]


def test_declared_columns_pick_by_name_where_rows_have_names():
    rows = [{"a": 1, "b": 2, "secret": 0}, namedtuple("Row", "a b")(3, 4), (6, 5)]
    assert written("jsonl", rows, ["b", "a"]).rows == [["b", "a"], [2, 1], [4, 3], [6, 5]]


@pytest.mark.parametrize(
    ("rows", "columns", "message"),
    [
        ([{"a": 1, "b": 2}, {"a": 1, "c": 2}], None, "the key 'c'"),
        ([{"a": 1, "b": 2}, {"a": 1, "b": 2, "c": 3}], None, "the key 'c'"),
        ([(1, 2)], None, "needs columns="),
        ([(1, 2), (1,), (1, 2, 3)], ["a", "b"], "1 values for the dataset's 2 columns"),
        ([{"a": {1: 1, "1": 2}}], None, "two keys"),
        (["ab"], ["a", "b"], "not str"),
        ([object()], ["a"], "not object"),
        ([{"a": "\ud800"}], None, "'a' has text with a lone surrogate"),
        ([{"a": ["\ud800"]}], None, "lone surrogate"),
    ],
)
def test_bad_rows_fail_with_the_reason(rows, columns, message):
    with pytest.raises(JobError, match=message):
        written("csv", rows, columns)


@pytest.mark.parametrize("format", FORMATS)
def test_no_rows_and_no_columns_make_an_empty_file(format):
    assert not any(written(format, []).rows)


@pytest.mark.parametrize("row_factory", [None, sqlite3.Row])
@pytest.mark.parametrize("limit", [0, 1])
def test_a_cursor_names_its_own_columns(row_factory, limit):
    connection = sqlite3.connect(":memory:")
    connection.row_factory = row_factory
    cursor = connection.execute("SELECT 1 AS id, 'x' AS id LIMIT ?", [limit])
    assert written("csv", cursor).rows == [["id", "id_2"], ["1", "x"]][: limit + 1]
    connection.close()


@pytest.mark.parametrize("shape", [lambda result: result, sqlalchemy.Result.mappings])
@pytest.mark.parametrize("limit", [0, 1])
def test_sqlalchemy_results_name_their_own_columns(shape, limit):
    with sqlalchemy.create_engine("sqlite://", poolclass=sqlalchemy.NullPool).connect() as connection:
        result = shape(connection.exec_driver_sql(f"SELECT 1 AS id, 'x' AS keys LIMIT {limit}"))
        assert written("csv", result).rows == [["id", "keys"], ["1", "x"]][: limit + 1]


def test_django_querysets_work_as_they_are():
    """In a process of its own, since Django is configured once."""
    code = """
import django, django.conf, django.core.management
database = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
django.conf.settings.configure(DATABASES={"default": database}, INSTALLED_APPS=["django.contrib.contenttypes"])
django.setup()
django.core.management.call_command("migrate", verbosity=0)
from django.contrib.contenttypes.models import ContentType
from exportjobs.exports.sources.python.rows import read_rows
query, names = ContentType.objects, ["id", "model"]
for rows, columns in [
    (query.values(*names).iterator(), None),
    (query.values_list(*names), names),
    (query.values_list(*names, named=True), None),
]:
    assert next(read_rows(rows, columns)[1]).values.to_dicts() == [{"id": 1, "model": "contenttype"}]
assert next(read_rows(query.values_list("model", flat=True), ["m"])[1]).values.rows() == [("contenttype",)]
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("large", ["x" * 2**20, b"x" * 2**20, ["x" * 2**20]], ids=["text", "bytes", "json"])
def test_frames_are_bounded_in_bytes_even_when_rows_suddenly_grow(large):
    _, frames = read_rows(itertools.chain([(None,)] * 100, itertools.repeat((large,))), ["a"])
    assert all(frame.values.estimated_size() < 10 << 20 for frame in itertools.islice(frames, 3))


def test_a_slow_iterator_is_not_waited_on_for_a_whole_frame(monkeypatch):
    monkeypatch.setattr(blocks, "FRAME_SECONDS", 0.001)
    _, frames = read_rows(((sleep(0.002),) for _ in range(5000)), ["a"])
    assert next(frames).values.height < 5000
