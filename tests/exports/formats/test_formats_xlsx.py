import io
import os
import re
import subprocess
import zipfile
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import polars as pl
import pytest

from exportjobs import RowsDataset, testing
from exportjobs.errors import JobError
from exportjobs.exports.formats.archive import Archive
from exportjobs.exports.formats.xlsx import writer as xlsx
from exportjobs.exports.model.columns import Kind, SourceColumn
from exportjobs.exports.model.frames import Frame
from exportjobs.exports.model.layout import Layout
from tests.support.frames import Misfit, export, export_column, frame
from tests.support.processes import program
from tests.support.readers import read_csv, workbook

NUMBERS = [SourceColumn("n", Kind.INTEGER)]


def part(written, name):
    return zipfile.ZipFile(io.BytesIO(written.data)).read(name)


def test_the_header_is_bold_and_frozen_and_columns_fit_their_values():
    columns = [SourceColumn("id", Kind.INTEGER), SourceColumn("at", Kind.TIMESTAMP), SourceColumn("note", Kind.TEXT)]
    written = export("xlsx", lambda: (columns, [frame(columns, [[1, datetime(2026, 1, 1), "x" * 500]])]))
    sheet = workbook(written.data).active
    assert [cell.font.bold for cell in sheet["A"]] == [True, False]
    assert sheet.freeze_panes == "A2"
    assert [sheet.column_dimensions[letter].width for letter in "ABC"] == [11, 21, 62]


@pytest.mark.parametrize(("rows", "per_sheet"), [(1_048_575, [1_048_576]), (1_048_576, [1_048_576, 2])])
def test_a_new_sheet_begins_at_the_row_limit(rows, per_sheet):
    frames = [Frame(tuple(NUMBERS), block) for block in pl.select(n=pl.int_range(rows)).iter_slices(100_000)]
    written = export("xlsx", lambda: (NUMBERS, frames))
    sheets = range(1, part(written, "xl/workbook.xml").count(b"<sheet ") + 1)
    assert [part(written, f"xl/worksheets/sheet{n}.xml").count(b"<row ") for n in sheets] == per_sheet


@pytest.mark.parametrize(("limit", "sheets"), [("SHEET_ROWS", 4), ("SHEET_BYTES", 2)])
def test_each_further_sheet_has_the_header_and_no_row_is_lost(monkeypatch, limit, sheets):
    monkeypatch.setattr(xlsx, limit, 2)
    frames = [frame(NUMBERS, [[n] for n in block]) for block in (range(5), range(5, 8), [])]
    written = export("xlsx", lambda: (NUMBERS, frames))
    assert (len(workbook(written.data).sheetnames), written.cells) == (sheets, list(range(8)))


@pytest.mark.parametrize(
    ("text", "kept"), [("a" * 32_768, "a" * 32_767), ("😀" * 16_384, "😀" * 16_383)], ids=["letters", "pairs"]
)
def test_a_long_cell_fails_with_its_place_unless_it_may_be_cut(text, kept):
    columns = [SourceColumn("note", Kind.TEXT)]
    source = (columns, [frame(columns, [["é" * 32_767], ["<" * 32_767]]), frame(columns, [[None], [text]])])
    with pytest.raises(JobError, match="row 4, column 'note'"):
        export("xlsx", lambda: source)
    written = export("xlsx", lambda: source, truncate=True)
    assert written.cells == ["é" * 32_767, "<" * 32_767, None, kept]
    assert written.warnings == {"cells_truncated": 1}


def test_too_many_columns_are_refused_before_a_row_is_read():
    columns = [SourceColumn(str(n), Kind.TEXT) for n in range(16_385)]
    with pytest.raises(JobError, match="holds 16,384 columns"):
        export("xlsx", lambda: (columns, iter(pytest.fail, None)))


def test_microseconds_are_in_the_file_and_come_with_a_warning():
    moment = datetime(2026, 1, 31, 12, 0, 0, 123456)
    written = export_column("xlsx", Kind.TIMESTAMP, [moment, moment.replace(microsecond=123000), datetime.max])
    serial = re.search(rb"<v>(.*?)</v>", part(written, "xl/worksheets/sheet1.xml"))[1]
    assert datetime(1899, 12, 30) + timedelta(float(serial)) == moment
    assert written.warnings == {"times_rounded": 1}


def test_microseconds_are_only_a_quiet_note():
    dataset = RowsDataset("d", lambda ctx: [{"at": datetime(2026, 1, 31, 12, 0, 0, 123456), "id": 10**15}])
    warnings = testing.run(dataset, {"format": "xlsx"}).job.warnings
    assert {each.code: each.quiet for each in warnings} == {"times_rounded": True, "numbers_as_text": False}


def test_a_long_fraction_is_a_number_and_a_long_whole_number_is_text_and_both_are_counted():
    texts = ["316.8875000000000000", "11.0166666666666667", "1234567890123456", "999999999999999", "NaN", None]
    written = export_column("xlsx", Kind.DECIMAL, texts)
    assert written.cells == [316.8875, 11.0166666666666667, "1234567890123456", 999999999999999, "NaN", None]
    assert written.warnings == {"numbers_rounded": 1, "numbers_as_text": 1}


def test_every_row_and_cell_has_its_address_in_its_own_sheet(monkeypatch):
    monkeypatch.setattr(xlsx, "SHEET_ROWS", 3)
    columns = [SourceColumn(str(n), Kind.INTEGER) for n in range(28)]
    written = export("xlsx", lambda: (columns, [frame(columns, [[1] * 28, [None] * 28])] * 3))
    for name in ("sheet1", "sheet2"):
        sheet = part(written, f"xl/worksheets/{name}.xml").decode()
        assert re.findall(r'<row r="(.*?)"', sheet) == ["1", "2", "3", "4"]
        letters = [*"ABCDEFGHIJKLMNOPQRSTUVWXYZ", "AA", "AB"]
        assert re.findall(r'<c r="(.*?)"', sheet) == [f"{letter}{row}" for row in range(1, 5) for letter in letters]


@pytest.mark.parametrize(
    ("title", "names"),
    [
        ("orders", ["orders", "orders (2)"]),
        ("'a/b:<c>&[\"]'", ['a-b-<c>&-"-', 'a-b-<c>&-"- (2)']),
        ("😀" * 20, ["😀" * 15, "😀" * 13 + " (2)"]),
        ("history", ["history (2)", "history (3)"]),
        ("''", ["Sheet", "Sheet (2)"]),
    ],
)
def test_sheets_get_the_nearest_names_that_excel_allows(monkeypatch, title, names):
    monkeypatch.setattr(xlsx, "SHEET_ROWS", 1)
    written = export("xlsx", lambda: (NUMBERS, [frame(NUMBERS, [[1], [2]])]), layout=Layout(title))
    assert workbook(written.data).sheetnames == names


def test_midnight_is_a_whole_number_of_days():
    days = [datetime(2026, 1, 1) + timedelta(n) for n in range(1000)]
    sheet = part(export_column("xlsx", Kind.TIMESTAMP, days), "xl/worksheets/sheet1.xml")
    assert [float(serial) for serial in re.findall(rb"<v>(.*?)</v>", sheet)] == list(range(46_023, 47_023))


def test_an_archive_past_4_gib_can_be_read(tmp_path):
    with open(tmp_path / "sparse.zip", "wb") as file:
        archive = Archive(file.write)
        for name in ("near", "far"):
            archive.add(name, name.encode())
            archive._offset = file.seek(1 << 32, os.SEEK_CUR)
        archive.finish()
    with zipfile.ZipFile(tmp_path / "sparse.zip") as read:
        assert [read.read(name) for name in ("near", "far")] == [b"near", b"far"]


def test_libreoffice_shows_the_right_cells(tmp_path):
    texts = [
        "=1+1",
        " spaced ",
        "a\x0bb",
        "_x000B_",
        "_x0041_x0042_",
        "pos_x1_x2_x0041_",
        "a\nb",
        "<&>",
        "東京 😀",
        "007",
    ]
    shown = [
        *[(SourceColumn(text, Kind.TEXT), text, text) for text in texts],
        (SourceColumn("id", Kind.INTEGER), 123456789012345, "123456789012345"),
        (SourceColumn("long id", Kind.INTEGER), 1100108628127863, "1100108628127863"),
        (SourceColumn("word", Kind.INTEGER), Misfit("n/a"), "n/a"),
        (SourceColumn("total", Kind.DECIMAL, 10, 2), Decimal("-12.50"), "-12.50"),
        (SourceColumn("sum", Kind.DECIMAL), Decimal("19.90"), "19.90"),
        (SourceColumn("weight", Kind.FLOAT), 0.25, "0.25"),
        (SourceColumn("gift", Kind.BOOLEAN), True, "TRUE"),
        (SourceColumn("day", Kind.DATE), date(2026, 1, 31), "2026-01-31"),
        (SourceColumn("old", Kind.DATE), date(1899, 12, 29), "1899-12-29"),
        (SourceColumn("time", Kind.TIME), time(23, 5), "23:05:00"),
        (SourceColumn("at", Kind.TIMESTAMPTZ), datetime(2026, 7, 1, 10, tzinfo=UTC), "2026-07-01 12:00:00"),
    ]
    columns, row, expected = map(list, zip(*shown, strict=True))
    gapped = [None, *row[1:]]
    written = export("xlsx", lambda: (columns, [frame(columns, [row, gapped])]), timezone="Europe/Paris")
    (tmp_path / "book.xlsx").write_bytes(written.data)
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    as_shown = "csv:Text - txt - csv (StarCalc):44,34,76"
    command = [program("soffice"), profile, "--headless", "--convert-to", as_shown, "book.xlsx"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    rows = read_csv((tmp_path / "book.csv").read_bytes())
    assert rows == [[column.name for column in columns], expected, [None, *expected[1:]]]
