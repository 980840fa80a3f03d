"""Python rows are read as what they are, or the job fails with the reason."""

import itertools
import sqlite3
from collections import namedtuple
from contextlib import closing
from datetime import datetime

import polars
import pytest

from exportjobs import ConfigError, JobError, RowsDataset, testing
from exportjobs.exports.formats.parquet import writer as parquet
from tests.support.databases import exported, first_column


class BareCursor:
    """PEP 249 does not require a cursor to be iterable."""

    def __init__(self, cursor):
        self.description, self.fetchmany, self.close = cursor.description, cursor.fetchmany, cursor.close


@pytest.fixture
def connection():
    with closing(sqlite3.connect(":memory:")) as connection:
        yield connection


def test_a_cursor_need_not_be_iterable(connection):
    query = "WITH RECURSIVE s(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM s LIMIT 1000) SELECT n FROM s"
    dataset = RowsDataset("d", lambda ctx: BareCursor(connection.execute(query)))
    assert exported(dataset, format="jsonl") == [["n"], *([n] for n in range(1000))]


def test_a_cursors_columns_go_by_name_or_are_renamed_in_place(connection):
    def rows(columns):
        return exported(RowsDataset("d", lambda ctx: connection.execute("SELECT 1 AS id, 1 + 1"), columns=columns))

    assert rows(["1 + 1", "id"]) == [["1 + 1", "id"], ["2", "1"]]
    assert rows(["id", "sum"]) == [["id", "sum"], ["1", "2"]]


@pytest.mark.parametrize("row", [{"id": 1, "total": 2}, namedtuple("Row", "total id")(2, 1)])
@pytest.mark.parametrize("body", [{}, {"where": {"totl": {"gt": 0}}}])
def test_a_column_that_no_row_has_fails_the_job(row, body):
    with pytest.raises(JobError, match="no row has the dataset's column 'totl'"):
        testing.run(RowsDataset("d", lambda ctx: [row] * 3, columns=["id", "totl"]), body)


def test_a_column_may_be_missing_from_all_rows_but_one():
    dataset = RowsDataset("d", lambda ctx: [*[{"id": 1}] * 70_000, {"note": None}], columns=["id", "note"])
    assert len(exported(dataset)) == 70_002
    assert exported(dataset, rows=1) == [["id", "note"], ["1", None]]
    assert exported(RowsDataset("d", lambda ctx: [], columns=["id", "note"])) == [["id", "note"]]


def test_what_is_not_rows_is_named():
    with pytest.raises(JobError, match="an iterable, a cursor or an Arrow stream, not NoneType"):
        testing.run(RowsDataset("d", lambda ctx: None))


def test_an_iterator_that_was_read_before_fails_the_job_and_gives_no_short_file():
    once = iter(range(5))
    dataset = RowsDataset("d", lambda ctx: once, columns=["n"])
    assert first_column(dataset, rows=2) == [0, 1]
    with pytest.raises(JobError, match="an iterator that was read before"):
        testing.run(dataset)


def test_a_late_word_in_a_one_shot_iterator_loses_no_row_in_parquet(monkeypatch):
    monkeypatch.setattr(parquet, "GROUP_BYTES", 1 << 19)  # The word then comes after several row groups of integers.
    once, calls = itertools.chain(range(140_000), ["many"]), []
    dataset = RowsDataset("d", lambda ctx: calls.append(ctx) or once, columns=["n"], attempts=1)
    assert exported(dataset, format="parquet")[1:] == [[str(n)] for n in [*range(140_000), "many"]]
    assert len(calls) == 1


@pytest.mark.parametrize("shape", [list, polars.DataFrame], ids=["rows", "arrow"])
def test_source_timezone_gives_timestamps_a_zone_for_the_file_and_for_filters(shape):
    rows = shape([{"at": datetime(2026, 7, 1, hour)} for hour in (0, 12)])
    zoned = RowsDataset("d", lambda ctx: rows, columns=["at"], source_timezone="Europe/Paris")
    assert first_column(zoned, where={"at": {"lt": "2026-07-01T00:00"}}) == ["2026-06-30T22:00:00+00:00"]
    unzoned = testing.run(RowsDataset("d", lambda ctx: rows), {"options": {"timezone": "Asia/Tokyo"}})
    assert [(warning.code, warning.count) for warning in unzoned.job.warnings] == [("timezone_not_applied", 2)]
    with pytest.raises(ConfigError, match="source_timezone"):
        RowsDataset("d", lambda ctx: rows, source_timezone="Paris")
