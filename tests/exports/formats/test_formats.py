"""What holds for every format."""

import json
import math
import subprocess
import sys
import threading
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exportjobs.errors import Canceled, InvalidRequest
from exportjobs.exports import formats
from exportjobs.exports.datasets.request_checks import parse_request
from exportjobs.exports.formats import FORMATS
from exportjobs.exports.formats.base import Target
from exportjobs.exports.model.columns import Kind, SourceColumn, unique_names
from exportjobs.exports.model.fields import unpack
from exportjobs.exports.model.options import Options
from exportjobs.exports.model.zones import zone_names
from tests.support.frames import Misfit, Pipe, export, export_column, frame, text_of
from tests.support.frames import write as write_file

NOON = datetime(2026, 1, 31, 12, 0, 0, 500000)
# A column, a value, and how that reads back from CSV, JSON Lines, Parquet and XLSX; `...` is the value itself.
VALUES = [
    (Kind.TEXT, "", ..., ..., ..., ...),
    (Kind.TEXT, ' é "東京",\n😀 ', ..., ..., ..., ...),
    (Kind.INTEGER, -42, "-42", ..., ..., ...),
    (Kind.INTEGER, 999999999999999, "999999999999999", ..., ..., ...),
    (Kind.INTEGER, 1100108628127863, "1100108628127863", ..., ..., "1100108628127863"),
    (Kind.INTEGER, -(2**63), str(-(2**63)), ..., ..., str(-(2**63))),
    (SourceColumn("a", Kind.INTEGER, unsigned=True), 2**64 - 1, str(2**64 - 1), ..., ..., str(2**64 - 1)),
    (SourceColumn("a", Kind.DECIMAL, 10, 2), Decimal("-12.50"), "-12.50", "-12.50", ..., -12.5),
    (SourceColumn("a", Kind.DECIMAL, 38, 18), Decimal("0.5" + "0" * 17), *["0.5" + "0" * 17] * 2, ..., 0.5),
    (Kind.DECIMAL, Decimal("1234567890.123456"), *["1234567890.123456"] * 2, ..., 1234567890.123456),
    (Kind.DECIMAL, Decimal("1234567890123456.5"), *["1234567890123456.5"] * 2, ..., "1234567890123456.5"),
    (Kind.DECIMAL, Decimal("1e-400"), *[f"{Decimal('1e-400'):f}"] * 4),
    (Kind.DECIMAL, Decimal("NaN"), *["NaN"] * 4),
    (Kind.DECIMAL, Decimal("-Infinity"), *["-Infinity"] * 4),
    (Kind.FLOAT, 0.1 + 0.2, "0.30000000000000004", ..., ..., ...),
    (Kind.FLOAT, 5e-324, "5e-324", ..., ..., "5e-324"),
    (Kind.FLOAT, math.nan, "NaN", "NaN", ..., "NaN"),
    (Kind.FLOAT, math.inf, "Infinity", "Infinity", ..., "Infinity"),
    (Kind.FLOAT, -math.inf, "-Infinity", "-Infinity", ..., "-Infinity"),
    (Kind.BOOLEAN, True, "true", ..., ..., ...),
    (Kind.BOOLEAN, False, "false", ..., ..., ...),
    (Kind.DATE, date(1900, 3, 1), "1900-03-01", "1900-03-01", ..., datetime(1900, 3, 1)),
    (Kind.DATE, date(1899, 12, 29), "1899-12-29", "1899-12-29", ..., "1899-12-29"),
    (Kind.DATE, date.min, "0001-01-01", "0001-01-01", ..., "0001-01-01"),
    (Kind.TIME, time(0), "00:00:00", "00:00:00", ..., ...),
    (Kind.TIME, NOON.time(), "12:00:00.5", "12:00:00.5", ..., ...),
    (Kind.TIMESTAMP, NOON, "2026-01-31T12:00:00.5", "2026-01-31T12:00:00.5", ..., ...),
    (Kind.TIMESTAMP, datetime(1900, 2, 28), *["1900-02-28T00:00:00"] * 2, ..., "1900-02-28T00:00:00"),
    (Kind.TIMESTAMP, datetime.max, *[datetime.max.isoformat()] * 2, ..., datetime.max.isoformat()),
    (Kind.TIMESTAMPTZ, NOON.replace(tzinfo=UTC), *["2026-01-31T12:00:00.5+00:00"] * 2, ..., NOON),
    (Kind.JSON, '{"a":\r\n [1, "b\\n"]}', ..., {"a": [1, "b\n"]}, ..., ...),
    (Kind.BYTES, b"\xfb\x00", "+wA=", "+wA=", ..., "+wA="),
    (Kind.BYTES, b"", "", "", ..., ""),
    (Kind.DATE, Misfit("-infinity"), *["-infinity"] * 4),
    (Kind.INTEGER, Misfit("-1.5e+300"), *["-1.5e+300"] * 4),
    (Kind.JSON, Misfit('{"a'), *['{"a'] * 4),
    (Kind.TEXT, Misfit('a"<'), *['a"<'] * 4),
]

every_format = pytest.mark.parametrize("format", FORMATS)


def alike(actual, expected):
    return (type(actual), actual) == (type(expected), expected) or repr(actual) == repr(expected) == "nan"


@pytest.mark.parametrize("native", [False, True])
@every_format
def test_each_value_reads_back_as_documented(format, native):
    for column, value, *expectations in VALUES:
        expected = dict(zip(FORMATS, expectations, strict=True))[format]
        expected = value if expected is ... else expected
        (alone,) = export_column(format, column, [value], native).cells
        null, beside_null = export_column(format, column, [None, value], native).cells
        assert alike(alone, expected), value
        assert alike(beside_null, expected), value
        assert null is None


BY_KIND = {
    Kind.INTEGER: st.integers(-(2**63), 2**63 - 1),
    Kind.DECIMAL: st.decimals(-(10**12), 10**12, places=4),
    Kind.FLOAT: st.floats(),
    Kind.BOOLEAN: st.booleans(),
    Kind.DATE: st.dates(),
    Kind.TIME: st.times(),
    Kind.TIMESTAMP: st.datetimes(),
    Kind.TIMESTAMPTZ: st.datetimes(timezones=st.just(UTC)),
    Kind.JSON: st.dictionaries(st.text(), st.lists(st.integers())).map(lambda value: json.dumps(value, indent=1)),
    Kind.BYTES: st.binary(),
    Kind.TEXT: st.text() | st.lists(st.sampled_from([*'_\x0b\r\n"\\&{}, ', "_x000B", "_x005F_", "_x1"])).map("".join),
}


@st.composite
def tables(draw):
    names = draw(st.lists(BY_KIND[Kind.TEXT], min_size=1, max_size=6, unique=True))
    columns = [SourceColumn(name, draw(st.sampled_from(Kind)), 17, 4) for name in names]
    misfits = BY_KIND[Kind.TEXT].map(Misfit) if draw(st.booleans()) else st.nothing()
    row = st.tuples(*(BY_KIND[column.kind] | st.none() | misfits for column in columns))
    return columns, draw(
        st.lists(st.tuples(st.lists(row, min_size=1, max_size=4), st.booleans()), min_size=1, max_size=3)
    )


def means(cell, value, kind):
    """Whether a cell that was read back stands for the value that was written."""
    if value is None or cell is None:
        return value is cell
    if isinstance(cell, dict):
        return cell == json.loads(value)
    if isinstance(cell, str):
        return alike(float(cell), value) if isinstance(value, float) else cell == text_of(value)
    if cell == value or alike(cell, value):
        return True
    if kind is Kind.DECIMAL:  # from here on, a spreadsheet's cell
        return cell == float(value)
    if kind is Kind.TIME:
        cell, value = datetime.combine(date.min, cell), datetime.combine(date.min, value)
    if kind is Kind.DATE:
        return cell == datetime.combine(value, time())
    return abs(cell - value.replace(tzinfo=None)) < timedelta(milliseconds=0.6)


@every_format
@settings(max_examples=80)
@given(tables())
def test_any_table_reads_back_the_same(format, table):
    columns, blocks = table
    frames = [frame(columns, rows, native) for rows, native in blocks]
    names, *actual = export(format, lambda: (columns, frames), escape_formulas=False).rows
    assert names == unique_names([column.name for column in columns], str.casefold if format == "parquet" else str)
    for cells, values in zip(actual, (row for rows, _ in blocks for row in rows), strict=True):
        for cell, value, column in zip(cells, values, columns, strict=True):
            assert means(cell, value, column.kind), (cell, value)


@every_format
def test_names_are_only_names(format):
    names = ["*", "^a.*$", "a", "", "{}", "1", "0", "misfit 0", 'a"\\\n', "a\x0bb", "_x000B_"]
    columns = [SourceColumn(name, Kind.TEXT) for name in names]
    assert export(format, lambda: (columns, [frame(columns, [names])])).rows == [names, names]


def test_repeated_names_get_a_free_suffix():
    assert unique_names(["id", "id", "id_2", "x", "id"]) == ["id", "id_3", "id_2", "x", "id_4"]


@every_format
@pytest.mark.parametrize("empty_frames", [0, 2])
def test_no_rows_still_make_a_file_with_its_header(format, empty_frames):
    columns = [SourceColumn(kind.value, kind) for kind in Kind]
    rows = export(format, lambda: (columns, [frame(columns, [])] * empty_frames)).rows
    assert rows == ([] if format == "jsonl" else [list(Kind)])


@pytest.mark.parametrize("format", ["csv", "jsonl"])
@pytest.mark.parametrize("compression", formats.COMPRESSIONS)
@pytest.mark.parametrize("count", [0, 3])
def test_compression_changes_nothing_else(format, compression, count):
    columns = [SourceColumn("a", Kind.INTEGER)]
    source = (columns, [frame(columns, [[number] for number in range(1000)])] * count)
    assert export(format, lambda: source, compression).rows == export(format, lambda: source).rows


@pytest.mark.parametrize("native", [False, True])
@pytest.mark.parametrize(
    ("timezone", "instant", "text"),
    [
        ("Europe/Paris", datetime(2026, 7, 1, 10), "2026-07-01T12:00:00+02:00"),
        ("Europe/Paris", datetime(2026, 10, 25, 1, 30, 0, 120), "2026-10-25T02:30:00.00012+01:00"),
        ("Europe/Paris", datetime(2100, 3, 28, 0, 59), "2100-03-28T01:59:00+01:00"),
        ("Europe/Paris", datetime(2100, 3, 28, 1), "2100-03-28T03:00:00+02:00"),
        ("Australia/Sydney", datetime(2400, 7, 1), "2400-07-01T10:00:00+10:00"),
        ("Europe/London", datetime(2026, 1, 1), "2026-01-01T00:00:00+00:00"),
        ("Africa/Monrovia", datetime(1970, 1, 1, 12), "1970-01-01T11:15:30-00:44:30"),
        ("Europe/Paris", datetime(9999, 12, 31, 23, 59, 59), "9999-12-31T23:59:59+00:00"),
        ("America/New_York", datetime.min, "0001-01-01T00:00:00+00:00"),
    ],
)
def test_a_time_zone_moves_the_clock_and_keeps_the_instant(timezone, instant, text, native):
    instant = instant.replace(tzinfo=UTC)
    read = {f: export_column(f, Kind.TIMESTAMPTZ, [instant], native, timezone=timezone).cells[0] for f in FORMATS}
    assert read["csv"] == read["jsonl"] == text
    assert read["parquet"] == datetime.fromisoformat(text) == instant
    assert read["xlsx"] == (datetime.fromisoformat(text[:19]) if 1 < instant.year < 9999 else text)


def test_every_time_zone_that_is_accepted_can_be_written():
    instant = datetime(2020, 7, 1, tzinfo=UTC)
    table, (field,) = unpack(frame([SourceColumn("a", Kind.TIMESTAMPTZ)], [[instant]]))
    for zone in zone_names():
        assert table.select(field.text(zone)).item() == instant.astimezone(ZoneInfo(zone)).isoformat(), zone


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *[({"delimiter": bad}, "delimiter must be") for bad in ["", ",,", '"', "\n", "\\", "a", "1", "§"]],
        ({"timezone": "europe/paris"}, "did you mean 'Europe/Paris'"),
        *[({"timezone": name}, "did you mean 'Europe/Paris'") for name in ["Paris", "France", "FR", "Europe/Pari"]],
        ({"timezone": "new york"}, "did you mean 'America/New_York'"),
        ({"timezone": "Asia/Paris"}, "did you mean 'Europe/Paris'"),
        ({"timezone": "Spain"}, "one of 'Europe/Madrid', 'Africa/Ceuta', 'Atlantic/Canary'"),
        ({"timezone": "utc"}, "did you mean 'UTC'"),
        *[({"timezone": name}, "give a region and a city") for name in ["../etc/passwd", "", "UTC+2", "GMT+2"]],
        *[({"locale": name}, "such as 'de-DE'") for name in ["German", "xx-YY", "../de", " ", "de-DE" * 1000]],
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InvalidRequest, match=message) as caught:
        parse_request({"options": options}, None)
    assert caught.value.field == f"options.{next(iter(options))}"


@every_format
@pytest.mark.parametrize("error", [Canceled(), OSError("gone")])
def test_an_error_between_frames_leaves_no_thread(format, error):
    columns, before = [SourceColumn("a", Kind.INTEGER)], set(threading.enumerate())

    def frames():
        for _ in range(2):
            yield frame(columns, [[1]])
        raise error

    with pytest.raises(type(error)) as caught:
        export(format, lambda: (columns, frames()))
    assert caught.value is error
    assert set(threading.enumerate()) <= before


@every_format
@pytest.mark.parametrize("count", [1, 50])
def test_a_full_disk_is_raised_as_itself(format, count):
    columns, file, full = [SourceColumn("a", Kind.INTEGER)], Pipe(), OSError(28, "No space left on device")
    before = set(threading.enumerate())

    def write(data):
        if file.buffer.tell() > 1:
            raise full
        file.buffer.write(data)

    file.write = write
    with pytest.raises(OSError, match="No space") as caught:
        write_file(format, Target(file, None, Options(), print), columns, [frame(columns, [[1]])] * 2 * count)
    assert caught.value is full
    assert set(threading.enumerate()) <= before


def test_checking_options_loads_no_polars():
    code = "import sys, exportjobs.exports.model.options as f; f.Options(timezone='Asia/Tokyo');"
    code += " exit('polars' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
