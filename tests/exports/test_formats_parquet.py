import io
from datetime import UTC, date, datetime, time
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from exportjobs.exports.columns import Column, Kind
from exportjobs.exports.formats.parquet import writer as parquet
from tests.support.frames import Misfit, export, export_column, frame
from tests.support.readers import parquet_table

TYPED = {
    Column("integer", Kind.INTEGER): (pa.int64(), 1),
    Column("unsigned", Kind.INTEGER, unsigned=True): (pa.uint64(), 2**63),
    Column("money", Kind.DECIMAL, 10, 2): (pa.decimal128(10, 2), Decimal("1.50")),
    Column("long", Kind.DECIMAL, 38, 0): (pa.decimal128(38, 0), Decimal("9" * 38)),
    Column("hundreds", Kind.DECIMAL, 3, -2): (pa.decimal128(5, 0), Decimal(99900)),
    Column("tiny", Kind.DECIMAL, 2, 4): (pa.decimal128(4, 4), Decimal("0.0099")),
    Column("too long", Kind.DECIMAL, 39, 0): (pa.string(), "1"),
    Column("undeclared", Kind.DECIMAL): (pa.string(), "1.50"),
    Column("float", Kind.FLOAT): (pa.float64(), 1.5),
    Column("boolean", Kind.BOOLEAN): (pa.bool_(), True),
    Column("date", Kind.DATE): (pa.date32(), date.max),
    Column("time", Kind.TIME): (pa.time64("ns"), time.max),
    Column("timestamp", Kind.TIMESTAMP): (pa.timestamp("us"), datetime.min),
    Column("timestamptz", Kind.TIMESTAMPTZ): (pa.timestamp("us", "UTC"), datetime.max.replace(tzinfo=UTC)),
    Column("json", Kind.JSON): (pa.string(), "[]"),
    Column("bytes", Kind.BYTES): (pa.binary(), b"\0"),
}


@pytest.fixture
def a_group_per_frame(monkeypatch):
    monkeypatch.setattr(parquet, "GROUP_BYTES", 1)


@pytest.mark.usefixtures("a_group_per_frame")
@pytest.mark.parametrize("filled", [[], [False], [False, True, False, True] * 5])
def test_columns_keep_their_types_across_row_groups_of_values_and_of_nulls(filled):
    columns = list(TYPED)
    rows = [[value if full else None for _, value in TYPED.values()] for full in filled]
    written = export("parquet", lambda: (columns, [frame(columns, [row] * 20) for row in rows]))
    expected = [row for row in rows for _ in range(20)]
    assert parquet_table(written.data).schema.types == [type for type, _ in TYPED.values()]
    assert pq.read_metadata(io.BytesIO(written.data)).num_row_groups == len(filled)
    assert (written.rows[1:], written.warnings) == (expected, {})
    assert [list(row) for row in pl.read_parquet(written.data).rows()] == expected


@pytest.mark.usefixtures("a_group_per_frame")
def test_a_reader_can_skip_row_groups_by_their_statistics():
    columns = [Column("a", Kind.INTEGER)]
    written = export("parquet", lambda: (columns, [frame(columns, [[n], [n]]) for n in (None, 1, 2, 3)]))
    assert pq.read_metadata(io.BytesIO(written.data)).row_group(2).column(0).statistics.max == 2
    assert pl.scan_parquet(written.data).filter(a=2).collect().rows() == [(2,), (2,)]


@pytest.mark.parametrize("odd", ["NaN", "Infinity", "1.005", "123456789.00"])
def test_a_decimal_that_does_not_fit_makes_its_column_text_and_is_not_rounded(odd):
    written = export_column("parquet", Column("a", Kind.DECIMAL, 10, 2), [Decimal("1.50"), None, Decimal(odd)])
    assert (written.cells, written.warnings, written.passes) == (["1.50", None, odd], {"columns_widened": 1}, 1)


@pytest.mark.usefixtures("a_group_per_frame")
def test_one_more_pass_widens_every_column_that_needs_it():
    columns = [Column(name, Kind.INTEGER) for name in "abcd"]
    rows = [[1, 2, 3, 4], [Misfit("x"), 2, 3, 4], [1, Misfit("1.5"), 3, 4], [1, 2, 2**64, None]]
    written = export("parquet", lambda: (columns, [frame(columns, [row]) for row in rows]))
    assert written.rows[1:] == [[*map(str, row[:3]), row[3]] for row in rows]
    assert (written.warnings, written.passes) == ({"columns_widened": 3}, 2)


@pytest.mark.usefixtures("a_group_per_frame")
def test_a_column_of_nulls_so_far_is_widened_in_the_same_pass():
    columns = [Column("a", Kind.DATE)]
    written = export(
        "parquet", lambda: (columns, [frame(columns, [[day]]) for day in (None, Misfit("infinity"), date.min)])
    )
    assert (written.cells, written.passes) == ([None, "infinity", "0001-01-01"], 1)
