from datetime import date, time

import psycopg
import pytest

from exportjobs.exports.model.columns import Kind, SourceColumn
from exportjobs.exports.model.options import DELIMITERS
from tests.support.frames import Misfit, export, export_column, frame, text_of
from tests.support.readers import read_csv

FORMULAS = ["=1+1", "=", "@a", "\tx", "\r", "+a", "-1+1", "-1e5", "+-1+", "-1\n", "-2\n=1", "+٣", "-infinity"]
HARMLESS = ["+380 99", "-12.50", "+1 (555) 010-0000", "-", "+", "--", "a=1", "'=1", "", None]


def test_only_text_that_could_be_a_formula_is_guarded_and_counted():
    written = export_column("csv", SourceColumn("=name", Kind.TEXT), FORMULAS + HARMLESS)
    assert written.rows[0] == ["'=name"]
    assert written.cells == [f"'{text}" for text in FORMULAS] + HARMLESS
    assert written.warnings == {"formulas_escaped": len(FORMULAS) + 1}


def test_a_misfit_is_guarded_unless_it_is_a_number():
    written = export_column("csv", Kind.INTEGER, [-42, Misfit("=1+1"), Misfit("-1e-07")], native=True)
    assert written.cells == ["-42", "'=1+1", "-1e-07"]
    assert written.warnings == {"formulas_escaped": 1}


@pytest.mark.parametrize("format", ["csv", "jsonl", "parquet", "xlsx"])
def test_text_is_exact_without_the_guard_and_in_other_formats(format):
    written = export_column(format, Kind.TEXT, FORMULAS, escape_formulas=format != "csv")
    assert (written.cells, written.warnings) == (FORMULAS, {})


def test_a_bom_comes_only_when_asked_for():
    assert export_column("csv", Kind.TEXT, ["é"]).data == "a\né\n".encode()
    assert export_column("csv", Kind.TEXT, ["é"], bom=True).data == "a\né\n".encode("utf-8-sig")


@pytest.mark.parametrize("native", [False, True])
def test_a_value_that_holds_the_delimiter_is_quoted(native):
    kinds = [Kind.INTEGER, Kind.FLOAT, Kind.DATE, Kind.TIME, Kind.BYTES, Kind.TEXT]
    columns = [SourceColumn(f"{kind}-.:", kind) for kind in kinds]
    row = [-1, -1.5e300, date(2026, 1, 31), time(1, 2, 3, 400000), b"\xfb\xff", "a" + "".join(sorted(DELIMITERS))]
    for delimiter in DELIMITERS:
        written = export("csv", lambda: (columns, [frame(columns, [row], native)]), delimiter=delimiter)
        assert read_csv(written.data, delimiter) == [[column.name for column in columns], [*map(text_of, row)]]


@pytest.mark.parametrize(
    ("delimiter", "rows"),
    [(",", [(None,), ("",), ("\\.",), ("a\n\\.\nb",), ("last",)]), (".", [("\\", None), ("", "last")])],
)
def test_postgresql_loads_every_row_with_null_apart_from_empty_text(postgres, delimiter, rows):
    columns = [SourceColumn(name, Kind.TEXT) for name in "ab"[: len(rows[0])]]
    written = export("csv", lambda: (columns, [frame(columns, rows)]), delimiter=delimiter)
    with psycopg.connect(postgres.url()) as connection, connection.cursor() as cursor:
        cursor.execute(f"CREATE TEMP TABLE t ({', '.join(f'{column.name} text' for column in columns)})")
        with cursor.copy(f"COPY t FROM STDIN (FORMAT csv, HEADER, DELIMITER '{delimiter}')") as copy:
            copy.write(written.data)
        assert cursor.execute("TABLE t").fetchall() == rows


@pytest.mark.parametrize(("locale", "row"), [("no-NO", b"1,5;2"), ("de-DE", b"1,5;2"), ("gsw-CH", b"1.5;2")])
def test_a_language_in_its_usual_country_is_known(locale, row):
    columns = [SourceColumn("a", Kind.FLOAT), SourceColumn("b", Kind.INTEGER)]
    assert export("csv", lambda: (columns, [frame(columns, [[1.5, 2]])]), locale=locale).data.split()[1] == row
