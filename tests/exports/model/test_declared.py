"""What a dataset declares about its files: `Column`, `defaults=` and `filename=`, and CSV for a locale."""

import random
import subprocess
import threading
from contextlib import contextmanager
from datetime import UTC, date, datetime, time
from decimal import Decimal
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest

from exportjobs import Column, ConfigError, JobError, Manager, RowsDataset, SqlDataset, testing
from exportjobs.cli.config import load
from tests.support.databases import Database
from tests.support.processes import program
from tests.support.readers import parquet_table, read, read_csv, workbook

SUMMER = datetime(2026, 6, 30, 22, 31, tzinfo=UTC)


def one_column(values, column, **options):
    return RowsDataset("d", lambda ctx: [[value] for value in values], columns=[column], **options)


@pytest.fixture
def manager(tmp_path):
    jobs = Manager(store=f"sqlite:///{tmp_path}/jobs.db", results=f"{tmp_path}/results", min_free_mb=0)
    yield jobs
    jobs.shutdown()


def content(jobs, job):
    job = jobs.wait(job.id, 30)
    assert job.status == "succeeded", job.error
    with jobs.open(job.id) as file:
        return file.read()


@pytest.mark.parametrize(
    ("format", "heading"), [("csv", "Amount"), ("xlsx", "Amount"), ("jsonl", "a"), ("parquet", "a")]
)
def test_people_see_the_label_and_programs_and_requests_the_name(format, heading):
    dataset = one_column([1, 2], Column("a", label="Amount"))
    result = testing.run(dataset, {"format": format, "columns": ["a"], "where": {"a": {"gt": 1}}})
    assert [[str(cell) for cell in row] for row in read(format, result.content)] == [[heading], ["2"]]


def test_a_lazy_label_is_read_inside_the_job(manager):
    active = threading.local()

    class Lazy:
        def __str__(self):
            return {"de": "Betrag", "fr": "=Montant"}[active.language]

    @manager.around
    @contextmanager
    def in_language(ctx):
        active.language = ctx.context["language"]
        yield

    columns = [Column("a", label=Lazy()), Column("b", label=lambda: active.language)]
    manager.register(RowsDataset("d", lambda ctx: [], columns=columns))
    manager.start()
    files = [content(manager, manager.submit("d", context={"language": each})) for each in ("de", "fr")]
    assert files == [b"Betrag,de\n", b"'=Montant,fr\n"]


def test_a_sheet_has_its_datasets_name_and_each_columns_format():
    columns = [
        Column("a", format='#,##0.00 "€<{}"'),
        Column("b", format="dd.mm.yyyy"),
        Column("c", type="decimal(9,2)"),
    ]
    dataset = RowsDataset("orders", lambda ctx: [[1234.5, date(2026, 1, 31), 19.9], [None] * 3], columns=columns)
    sheet = workbook(testing.run(dataset, {"format": "xlsx"}).content)["orders"]
    assert [cell.number_format for cell in sheet[2]] == ['#,##0.00 "€<{}"', "dd.mm.yyyy", "0.00"]
    assert [cell.value for cell in sheet[2]] == [1234.5, datetime(2026, 1, 31), 19.9]
    assert testing.run(dataset, {"columns": ["c"]}).content == b"c\n19.90\n\n"


# A type, its Parquet type, values that fit with what they become, and values that do not fit.
CASTS = [
    (
        "integer",
        pa.int64(),
        [("007", 7), (2.0, 2), (1e16, 10**16), (Decimal("-3.00"), -3), (True, 1), (2**63 - 1, 2**63 - 1)],
        [1.5, 2**63, "x", "", float("nan"), Decimal("0.1"), 123456789012345.5],
    ),
    (
        "decimal(5,2)",
        pa.decimal128(5, 2),
        [(7, Decimal(7)), (0.1 + 0.2, Decimal("0.3")), (0.7 + 0.1, Decimal("0.8")), ("-.500", Decimal("-0.5"))],
        [1000, Decimal("1.005"), 1.005, 1e-7, "1e-7", Decimal("NaN"), float("inf"), "1,5"],
    ),
    ("float", pa.float64(), [(1, 1.0), (Decimal("0.25"), 0.25), ("-1e3", -1000.0)], ["x", date.min]),
    ("boolean", pa.bool_(), [(1, True), (0, False), ("TRUE", True), (False, False)], [2, "maybe"]),
    (
        "date",
        pa.date32(),
        [("2026-01-31", date(2026, 1, 31)), (datetime(2026, 1, 31), date(2026, 1, 31))],
        ["2026-02-30", datetime(2026, 1, 31, 1), 20260131],
    ),
    ("time", pa.time64("ns"), [("12:00:00.50", time(12, 0, 0, 500000))], ["24:00:00", 12]),
    (
        "timestamp",
        pa.timestamp("us"),
        [
            (date(2026, 1, 31), datetime(2026, 1, 31)),
            ("2026-01-31 12:00:00", datetime(2026, 1, 31, 12)),
            (SUMMER, datetime(2026, 7, 1, 0, 31)),
        ],
        ["soon", 5],
    ),
    (
        "timestamptz",
        pa.timestamp("us", "UTC"),
        [(SUMMER, SUMMER), *[(text, SUMMER) for text in ("2026-07-01 00:31:00+02:00", "2026-06-30T22:31:00Z")]],
        [datetime(2026, 1, 31), "2026-01-31"],
    ),
    ("json", pa.string(), [('{"a": 1}', '{"a": 1}'), (5, "5")], ["{", "word"]),
    ("bytes", pa.binary(), [(b"\xff", b"\xff"), ("é", "é".encode())], [5]),
    ("text", pa.string(), [(time(9), "09:00:00"), (7, "7"), (SUMMER, "2026-07-01T00:31:00+02:00")], []),
]


@pytest.mark.parametrize(("type", "in_parquet", "fitting", "unfit"), CASTS, ids=[row[0] for row in CASTS])
def test_a_declared_type_is_the_files_type_and_what_does_not_fit_fails(type, in_parquet, fitting, unfit):
    def exported(values):
        request = {"format": "parquet", "options": {"timezone": "Europe/Berlin"}}
        table = parquet_table(testing.run(one_column(values, Column("a", type=type)), request).content)
        assert table.schema.types == [in_parquet]
        return table["a"].to_pylist()

    assert (exported([]), exported([None])) == ([], [None])
    for value, expected in fitting:
        assert exported([value, None]) == [expected, None]
    for value in unfit:
        with pytest.raises(JobError, match=r"row 2, column 'a' holds .* does not fit its type") as caught:
            exported([None, value])
        assert caught.value.code == "wrong_type"


def test_floats_that_are_whole_cents_fit_a_decimal_exactly():
    cents = [random.Random(n).randrange(-(10 ** (n % 13 + 1)), 10 ** (n % 13 + 1)) for n in range(3000)]
    result = testing.run(one_column([n * 0.01 for n in cents], Column("a", type="decimal(18,2)")))
    assert [row[0] for row in read_csv(result.content)[1:]] == [str(Decimal(n).scaleb(-2)) for n in cents]


def test_columns_of_a_query_are_declared_in_the_same_way(tmp_path):
    with Database("sqlite", None, tmp_path) as db:
        db.create("t", "opens time, price real, secret text", [["09:00:00", 0.1, "x"], ["09:00:00", 0.2, "y"]])
        columns = [Column("total", type="decimal(18,2)"), Column("opens", type="text")]
        dataset = SqlDataset("d", source=db.url, query="select *, sum(price) total from t", columns=columns)
        result = testing.run(dataset, {"format": "parquet"})
    assert read("parquet", result.content) == [["total", "opens"], [Decimal("0.30"), "09:00:00"]]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Column("a", type="integr"), "did you mean 'integer'"),
        (lambda: Column("a", type="decimal"), r"as in decimal\(18,2\)"),
        (lambda: Column("a", type="decimal(39,2)"), "1 to 38 digits"),
        (lambda: Column("a", format=""), "number format"),
        (lambda: one_column([], 5), "d: columns must be a list"),
        (lambda: one_column([], "a", defaults={"fromat": "csv"}), "d: defaults: .*did you mean 'format'"),
        (lambda: one_column([], "a", defaults={"columns": ["b"]}), "d: defaults: no column 'b'"),
        (lambda: one_column([], "a", defaults={"params": {"b": 1}}), "d: defaults: .*'b'"),
        (lambda: one_column([], "a", defaults={"options": {"timezone": "Paris"}}), "Europe/Paris"),
        (lambda: one_column([], "a", defaults="xlsx"), "d: defaults: it must hold"),
        (lambda: one_column([], "a", filename="{dat}"), "did you mean 'date'"),
        (lambda: one_column([], "a", filename="{date.year}"), "no placeholder"),
        (lambda: one_column([], "a", filename="{date"), "is wrong"),
    ],
)
def test_a_wrong_declaration_is_refused_at_once(make, message):
    with pytest.raises(ConfigError, match=message):
        make()


def numbered(ctx, *, count: int, first: int = 0):
    return [[n, SUMMER] for n in range(first, first + count)]


DEFAULTS = {
    "format": "jsonl",
    "compression": "gzip",
    "rows": 2,
    "columns": ["n"],
    "where": {"n": {"gt": 0}},
    "params": {"count": 4},
    "options": {"delimiter": ";", "timezone": "Asia/Tokyo"},
}


@pytest.mark.parametrize(
    ("request_", "name", "rows"),
    [
        ({}, "d.jsonl.gz", [["n"], [1], [2]]),
        ({"format": None, "params": {"first": 7}}, "d.jsonl.gz", [["n"], [7], [8]]),
        ({"format": "xlsx"}, "d.xlsx", [["n"], [1], [2]]),
        ({"format": "csv", "compression": "none", "rows": None, "where": {}}, "d.csv", [["n"], *map(list, "0123")]),
        (
            {"format": "csv", "compression": None, "rows": 1, "columns": None, "options": {"timezone": "UTC"}},
            "d.csv",
            [["n;at"], ["1;2026-06-30T22:31:00+00:00"]],
        ),
    ],
)
def test_defaults_fill_what_the_caller_left_out_and_a_retry_asks_for_the_same(request_, name, rows):
    dataset = RowsDataset("d", numbered, columns=["n", "at"], defaults=DEFAULTS)
    result = testing.run(dataset, request_)
    assert result.job.file.name == name
    assert read(name.split(".")[1], result.content, "gzip" if name.endswith(".gz") else None) == rows
    stored = dataset.validate(request_, None)
    assert dataset.validate(stored, None) == stored


def test_the_zone_is_the_requests_or_else_the_datasets_or_else_the_hosts(manager):
    manager.register(one_column([SUMMER], "a"))
    tokyo = {"options": {"timezone": "Asia/Tokyo"}}
    manager.register(RowsDataset("tokyo", lambda ctx: [{"a": SUMMER}], defaults=tokyo))
    manager.start()
    asked = [("d", {}), ("d", {"bom": False}), ("d", {"timezone": "UTC"}), ("tokyo", {})]
    jobs = [manager.submit(name, {"options": each}, context={"timezone": "Europe/Berlin"}) for name, each in asked]
    assert [content(manager, job)[-7:-1] for job in jobs] == [b"+02:00", b"+02:00", b"+00:00", b"+09:00"]


def test_a_file_is_named_by_its_template():
    def rows(ctx, *, month: date, ids: list[int], note: str | None = None):
        return []

    dataset = RowsDataset("d", rows, columns=["a"], filename="{month:%Y%m} {ids} {note}{date}.csv")
    zone = "Pacific/Kiritimati"
    params, days = {"month": "2026-01-01", "ids": [1, 2], "note": "../{x}"}, {datetime.now(ZoneInfo(zone)).date()}
    job = testing.run(dataset, {"format": "xlsx", "params": params, "options": {"timezone": zone}}).job
    days.add(datetime.now(ZoneInfo(zone)).date())
    assert job.file.name in {f"202601 1-2 .._{{x}}{day}.xlsx" for day in days}


@pytest.mark.parametrize("note", [None, "", " ", ".."])
def test_a_template_that_comes_out_blank_gives_the_datasets_name(note):
    def rows(ctx, *, note: str | None = None):
        return []

    dataset = RowsDataset("d", rows, columns=["a"], filename="{note}")
    assert testing.run(dataset, {"params": {"note": note}}).job.file.name == "d.csv"


def test_the_toml_file_declares_them_and_callers_are_told(tmp_path):
    with Database("sqlite", None, tmp_path) as db:
        db.create("t", "id int, total real, secret text", [[1, 19.9, "x"]])
    (tmp_path / "jobs.toml").write_text("""
        [datasets.orders]
        source = "sqlite:///source.db"
        query = "select * from t where id >= :first"
        params = {first = "int"}
        columns = ["id", {name = "total", label = "Betrag", type = "decimal(18,2)", format = "0.00"}]
        defaults = {params = {first = 1}, options = {locale = "de-DE"}}
        filename = "orders-from-{first}"
    """)
    dataset = load(tmp_path / "jobs.toml")[0].tasks["orders"]
    result = testing.run(dataset)
    assert (result.job.file.name, result.content) == ("orders-from-1.csv", "id;Betrag\n1;19,90\n".encode("utf-8-sig"))
    info = dataset.describe({"timezone": "Europe/Berlin"})
    assert [(c.name, c.type, c.label) for c in info.columns] == [
        ("id", "integer", None),
        ("total", "decimal", "Betrag"),
    ]
    assert [(param.required, param.default) for param in info.params] == [(False, 1)]
    assert info.defaults == {"params": {"first": 1}, "options": {"locale": "de-DE", "timezone": "Europe/Berlin"}}


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"locale": "de_de"}, "\ufeffa;b\n1,5;x.y\n"),
        ({"locale": "de-CH"}, "\ufeffa;b\n1.5;x.y\n"),
        ({"locale": "en-US"}, "\ufeffa,b\n1.5,x.y\n"),
        ({"locale": "fr", "delimiter": ",", "bom": False}, 'a,b\n"1,5",x.y\n'),
    ],
)
def test_a_locale_sets_the_marks_unless_the_request_does(options, text):
    dataset = RowsDataset("d", lambda ctx: [{"a": 1.5, "b": "x.y"}])
    assert testing.run(dataset, {"options": options}).content.decode() == text


@pytest.mark.parametrize(("locale", "language_id"), [("de-DE", 1031), ("fr-FR", 1036)])
def test_libreoffice_in_that_locale_reads_numbers_and_dates(tmp_path, locale, language_id):
    row = {
        "weight": Decimal("1.250"),
        "total": Decimal("-1234567.89"),
        "ratio": 1.5e-7,
        "count": 1250,
        "day": date(2026, 2, 1),
        "opens": time(9, 30),
        "at": SUMMER.replace(microsecond=123456),
        "note": "é; 1.5",
    }
    result = testing.run(
        RowsDataset("d", lambda ctx: [row]), {"options": {"locale": locale, "timezone": "Europe/Paris"}}
    )
    assert [(each.code, each.quiet) for each in result.job.warnings] == [("times_rounded", True)]
    (tmp_path / "d.csv").write_bytes(result.content)
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    opening = f"--infilter=CSV:59,34,76,1,,{language_id}"
    command = [program("soffice"), profile, "--headless", opening, "--convert-to", "xlsx", "d.csv"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    cells = [1.25, -1234567.89, 1.5e-7, 1250, datetime(2026, 2, 1), time(9, 30), datetime(2026, 7, 1, 0, 31), "é; 1.5"]
    assert read("xlsx", (tmp_path / "d.xlsx").read_bytes()) == [list(row), cells]
