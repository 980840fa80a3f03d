import io
from datetime import UTC, date, datetime, time
from decimal import Decimal

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exportjobs import RowsDataset, SqlDataset, testing
from exportjobs.exports.formats.parquet import writer as parquet
from exportjobs.exports.model.columns import Kind, SourceColumn
from tests.support.databases import Database
from tests.support.frames import Misfit, export, export_column, frame, text_of
from tests.support.readers import parquet_table

TYPED = {
    SourceColumn("integer", Kind.INTEGER): (pa.int64(), 1),
    SourceColumn("unsigned", Kind.INTEGER, unsigned=True): (pa.uint64(), 2**63),
    SourceColumn("money", Kind.DECIMAL, 10, 2): (pa.decimal128(10, 2), Decimal("1.50")),
    SourceColumn("long", Kind.DECIMAL, 38, 0): (pa.decimal128(38, 0), Decimal("9" * 38)),
    SourceColumn("hundreds", Kind.DECIMAL, 3, -2): (pa.decimal128(5, 0), Decimal(99900)),
    SourceColumn("tiny", Kind.DECIMAL, 2, 4): (pa.decimal128(4, 4), Decimal("0.0099")),
    SourceColumn("too long", Kind.DECIMAL, 39, 0): (pa.decimal128(38, 0), Decimal(1)),
    SourceColumn("undeclared", Kind.DECIMAL): (pa.decimal128(38, 18), Decimal(15)),
    SourceColumn("float", Kind.FLOAT): (pa.float64(), 1.5),
    SourceColumn("boolean", Kind.BOOLEAN): (pa.bool_(), True),
    SourceColumn("date", Kind.DATE): (pa.date32(), date.max),
    SourceColumn("time", Kind.TIME): (pa.time64("ns"), time.max),
    SourceColumn("timestamp", Kind.TIMESTAMP): (pa.timestamp("us"), datetime.min),
    SourceColumn("timestamptz", Kind.TIMESTAMPTZ): (pa.timestamp("us", "UTC"), datetime.max.replace(tzinfo=UTC)),
    SourceColumn("json", Kind.JSON): (pa.string(), "[]"),
    SourceColumn("bytes", Kind.BYTES): (pa.binary(), b"\0"),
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
    columns = [SourceColumn("a", Kind.INTEGER)]
    written = export("parquet", lambda: (columns, [frame(columns, [[n], [n]]) for n in (None, 1, 2, 3)]))
    assert pq.read_metadata(io.BytesIO(written.data)).row_group(2).column(0).statistics.max == 2
    assert pl.scan_parquet(written.data).filter(a=2).collect().rows() == [(2,), (2,)]


@pytest.mark.parametrize("odd", ["NaN", "Infinity", "1.005", "123456789.00"])
def test_a_decimal_that_does_not_fit_makes_its_column_text_and_is_not_rounded(odd):
    written = export_column("parquet", SourceColumn("a", Kind.DECIMAL, 10, 2), [Decimal("1.50"), None, Decimal(odd)])
    assert (written.cells, written.warnings, written.passes) == (["1.50", None, odd], {"columns_widened": 1}, 1)


@pytest.mark.usefixtures("a_group_per_frame")
def test_one_rewrite_widens_every_column_that_needs_it():
    columns = [SourceColumn(name, Kind.INTEGER) for name in "abcd"]
    rows = [[1, 2, 3, 4], [Misfit("x"), 2, 3, 4], [1, Misfit("1.5"), 3, 4], [1, 2, 2**64, None]]
    written = export("parquet", lambda: (columns, [frame(columns, [row]) for row in rows]))
    assert written.rows[1:] == [[*map(str, row[:3]), row[3]] for row in rows]
    assert (written.warnings, written.passes) == ({"columns_widened": 3}, 2)


@pytest.mark.usefixtures("a_group_per_frame")
def test_a_column_of_nulls_so_far_is_widened_in_the_same_pass():
    columns = [SourceColumn("a", Kind.DATE)]
    written = export(
        "parquet", lambda: (columns, [frame(columns, [[day]]) for day in (None, Misfit("infinity"), date.min)])
    )
    assert (written.cells, written.passes) == ([None, "infinity", "0001-01-01"], 1)


def in_groups(*groups):
    """Export one column with a row group for each pair of a kind and its values."""
    frames = [frame([SourceColumn("a", kind)], [[value] for value in values]) for kind, values in groups]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parquet, "GROUP_BYTES", 1)
        return export("parquet", lambda: (frames[0].columns, frames))


@settings(max_examples=60)
@given(st.lists(st.lists(st.from_regex(r"-?[1-9][0-9]{0,25}(\.[0-9]{1,22})?", fullmatch=True), min_size=1), min_size=1))
def test_a_decimal_with_no_declared_size_is_exact_if_any_decimal_type_holds_it(groups):
    written = in_groups(*((Kind.DECIMAL, texts) for texts in groups))
    texts = [text for texts in groups for text in texts]
    parts = [text.lstrip("-").partition(".") for text in texts]
    whole, places = max(len(part[0]) for part in parts), max(len(part[2].rstrip("0")) for part in parts)
    assert [Decimal(cell) for cell in written.cells] == [Decimal(text) for text in texts]
    assert {type(cell) for cell in written.cells} == {Decimal if whole + places <= 38 else str}
    assert written.warnings == ({} if whole <= 20 and places <= 18 else {"columns_widened": 1})


@pytest.mark.parametrize(
    ("first", "kind", "later", "expected"),
    [
        (1, Kind.FLOAT, 0.5, pa.float64()),
        (1, Kind.DECIMAL, Decimal("0.50"), pa.decimal128(38, 18)),
        (2**53 + 1, Kind.FLOAT, 0.5, pa.string()),
    ],
)
def test_integers_widen_to_the_numbers_that_follow_them(first, kind, later, expected):
    written = in_groups((Kind.INTEGER, [first]), (kind, [later]))
    assert parquet_table(written.data).schema.types == [expected]
    assert written.cells == ([str(first), str(later)] if expected == pa.string() else [first, later])


@pytest.mark.usefixtures("a_group_per_frame")
def test_a_rewrite_keeps_the_other_columns_and_spells_the_widened_ones_as_csv_would():
    columns, row = list(TYPED), [value for _, value in TYPED.values()]
    for late in ([Misfit("?")] * len(row), [Misfit("?"), *row[1:]]):
        frames = [frame(columns, [each]) for each in ([None] * len(row), row, late)]
        written = export("parquet", lambda frames=frames: (columns, frames))
        expected = [text_of(value) if odd == "?" else value for value, odd in zip(row, late, strict=True)]
        assert (written.rows[1:], written.passes) == ([[None] * len(row), expected, late], 2)


def test_a_one_shot_iterator_is_read_once_and_loses_no_row_to_a_late_word():
    rows, calls = iter([*range(900_000), "word"]), []
    dataset = RowsDataset("d", lambda ctx: calls.append(1) or rows, columns=["a"], attempts=1)
    result = testing.run(dataset, {"format": "parquet"})
    assert pl.read_parquet(result.content)["a"].to_list() == [*map(str, range(900_000)), "word"]
    assert (calls, [(each.code, each.count) for each in result.job.warnings]) == ([1], [("columns_widened", 1)])


def test_a_sum_in_postgresql_is_an_exact_decimal(postgres, tmp_path):
    with Database("postgres", postgres, tmp_path) as db:
        db.create("t", "shop int, price numeric(10,2)", [[1, "9.50"], [2, "100.00"]])
        dataset = SqlDataset("d", source=db.url, query="select sum(price) from t group by shop")
        result = testing.run(dataset, {"format": "parquet"})
    sums = pl.read_parquet(result.content)["sum"]
    assert (sums.dtype, sums.max(), result.job.warnings) == (pl.Decimal(38, 18), Decimal("100.00"), ())


def test_names_differ_beyond_letter_case():
    columns = [SourceColumn(name, Kind.INTEGER) for name in ("id", "ID", "Id_2")]
    written = export("parquet", lambda: (columns, [frame(columns, [[1, 2, 3]])]))
    assert (written.rows, written.warnings) == ([["id", "ID_3", "Id_2"], [1, 2, 3]], {"columns_renamed": 1})


def test_statistics_hide_no_nan(tmp_path):
    path = tmp_path / "a.parquet"
    path.write_bytes(export_column("parquet", Kind.FLOAT, [3.0, float("nan"), 3.0]).data)

    assert duckdb.sql(f"select count(*) from '{path}' where a <> 3").fetchall() == [(1,)]
    assert pq.read_table(path, filters=[("a", "!=", 3.0)]).num_rows == 1
