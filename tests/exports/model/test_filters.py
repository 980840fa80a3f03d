"""What a filter means: one table of cases, on all four sources. Params must agree with it."""

import threading
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pytest

from exportjobs import ConfigError, InvalidRequest, JobError, RowsDataset, SqlDataset, testing
from exportjobs.exports.datasets.request_checks import parse_request
from exportjobs.tasks.context import Context
from tests.support.databases import Database, exported, first_column

PARIS = {"timezone": "Europe/Paris"}
KEYS = [UUID(int=10), UUID(int=11), UUID(int=12)]
NAMES = ["id", "n", "price", "weight", "name", "flag", "day", "clock", "raw", "code", "at", "zoned"]
MOMENTS = [datetime(2026, 1, 30, 23, 30), datetime(2026, 1, 31), datetime(2026, 1, 31, 23, 59, 59, 999999)]
ROWS = [
    (1, 1, Decimal("10.50"), 0.1, "ann", True, date(2026, 1, 30), time(9), b"\0", KEYS[0]),
    (2, 2, Decimal("99.99"), 1.5, "bob", False, date(2026, 1, 31), time(12, 0, 0, 500000), b"a", KEYS[1]),
    (3, 2**53 + 1, Decimal("200.25"), 2.5, "o'x", True, date(2026, 2, 1), time(23), b"b", KEYS[2]),
]
ROWS = [(*row, at, at.replace(tzinfo=UTC)) for row, at in zip(ROWS, MOMENTS, strict=True)] + [(4, *[None] * 11)]

# A column, its tests, the ids that pass, and any options. `at` has no zone, and `zoned` holds the same times in UTC.
CASES = [
    ("n", {"eq": 2}, [2]),
    ("n", {"ne": "2"}, [1, 3]),
    ("n", {"eq": 2**53}, []),
    ("n", {"gt": 2**53}, [3]),
    ("n", {"lt": 10**30, "gt": -(10**30)}, [1, 2, 3]),
    ("n", {"gt": 1.5}, [2, 3]),
    ("n", {"gte": "1.5"}, [2, 3]),
    ("n", {"lte": Decimal("1.5")}, [1]),
    ("n", {"eq": 1.5}, []),
    ("n", {"eq": "2.0"}, [2]),
    ("n", {"ne": 1.5}, [1, 2, 3]),
    ("n", {"in": [1.5, 2**53 + 1]}, [3]),
    ("n", {"in": [1.5, 2.5]}, []),
    ("n", {"in": []}, []),
    ("n", {"not_in": [1, 7]}, [2, 3]),
    ("n", {"not_in": []}, [1, 2, 3]),
    ("n", {"not_in": list(range(2, 10_002))}, [1, 3]),
    ("n", {"null": True}, [4]),
    ("n", {"null": False, "not_in": [2], "lt": 5}, [1]),
    ("price", {"gt": "10.5", "lt": 200}, [2]),
    ("price", {"eq": "99.991"}, []),
    ("price", {"not_in": [10.5, "99.991"]}, [2, 3]),
    ("weight", {"eq": 0.1}, [1]),
    ("weight", {"not_in": ["0.1"]}, [2, 3]),
    ("name", {"gte": "b"}, [2, 3]),
    ("name", {"ne": "ann"}, [2, 3]),
    ("name", {"not_in": ["o'x", "zed"]}, [1, 2]),
    ("flag", {"eq": True}, [1, 3]),
    ("flag", {"not_in": ["true"]}, [2]),
    ("day", {"lte": "2026-01-31"}, [1, 2]),
    ("day", {"not_in": ["2026-01-31"]}, [1, 3]),
    ("clock", {"gt": "12:00"}, [2, 3]),
    ("clock", {"not_in": ["12:00:00.5"]}, [1, 3]),
    ("raw", {"in": ["AA==", "Yg=="]}, [1, 3]),
    ("raw", {"not_in": ["AA=="]}, [2, 3]),
    ("code", {"eq": str(KEYS[0]).upper()}, [1]),
    ("code", {"not_in": [str(KEYS[0])]}, [2, 3]),
    ("at", {"eq": "2026-01-31T00:00"}, [2]),
    ("at", {"eq": "2026-01-31T00:00"}, [2], PARIS),
    ("at", {"eq": "2026-01-31T01:00+01:00"}, [2]),
    ("at", {"eq": "2026-01-31"}, [2, 3], PARIS),
    ("zoned", {"eq": "2026-01-31T01:00"}, [2], PARIS),
    ("zoned", {"eq": "2026-01-31"}, [1, 2], PARIS),
    ("zoned", {"ne": "2026-01-31"}, [3], PARIS),
    ("zoned", {"gt": "2026-01-31"}, [3], PARIS),
    ("zoned", {"lt": "2026-01-31"}, [], PARIS),
    ("zoned", {"gte": "0001-01-01", "lte": "9999-12-31"}, [1, 2, 3], PARIS),
    *(
        (column, tests, ids)
        for column in ("at", "zoned")
        for tests, ids in [
            ({"eq": "2026-01-31"}, [2, 3]),
            ({"ne": date(2026, 1, 31)}, [1]),
            ({"lt": "2026-01-31"}, [1]),
            ({"lte": "2026-01-31"}, [1, 2, 3]),
            ({"gt": "2026-01-30"}, [2, 3]),
            ({"gte": "2026-01-31"}, [2, 3]),
            ({"in": ["2026-01-30", "2026-01-31T00:00:00"]}, [1, 2]),
            ({"in": ["2026-01-31", "2026-01-30", "2026-03-01"]}, [1, 2, 3]),
            ({"not_in": ["2026-01-30", "2026-01-31T00:00:00"]}, [3]),
        ]
    ),
    ("at", {"in": [date.fromordinal(date(2026, 1, 31).toordinal() + 2 * n) for n in range(1000)]}, [2, 3]),
]


@pytest.fixture(scope="module", params=["sqlite", "postgres", "mariadb", "python"])
def db(request, tmp_path_factory):
    if request.param == "python":
        yield None
        return
    server = None if request.param == "sqlite" else request.getfixturevalue(request.param)
    with Database(request.param, server, tmp_path_factory.mktemp("source")) as db:
        types = db.pick(
            postgres="weight real, {}, raw bytea, code uuid, at timestamp, zoned timestamptz",
            mariadb="weight float, {}, raw blob, code char(32), at datetime(6), zoned timestamp(6) null",
            sqlite="weight real, {}, raw blob, code char(32), at datetime, zoned datetime",
        ).format("name varchar(9), flag boolean, day date, clock time(6)")

        def stored(value):
            if isinstance(value, UUID):
                return value.hex
            if isinstance(value, datetime):  # SQLAlchemy writes every digit.
                return value.replace(tzinfo=None).isoformat(" ", "microseconds")
            return str(value) if isinstance(value, Decimal | date | time) else value

        db.execute(db.pick(postgres="set timezone = UTC", mariadb="set time_zone = '+00:00'", sqlite="select 1"))
        db.create("t", f"id integer, n bigint, price decimal(8, 2), {types}", [[*map(stored, row)] for row in ROWS])
        db.execute(*(f"create index by_{name} on t({name})" for name in ("n", "price", "at", "zoned")))
        yield db


sql_sources = pytest.mark.parametrize("db", ["sqlite", "postgres", "mariadb"], indirect=True)


def dataset(db, column, **options):
    if db is None:
        return RowsDataset("t", lambda ctx: ROWS, columns=NAMES)
    if db.kind == "sqlite" and column == "zoned":  # SQLite has no zoned type.
        options["source_timezone"] = "UTC"
    return SqlDataset("t", source=db.url, order_by="id", **({"table": "t"} if "query" not in options else {}) | options)


def ids_read(dataset, **request):
    """Read as a job does, but write no file, which would take most of the time."""
    ctx = Context("job", None, {}, threading.Event())
    with dataset.read(ctx, parse_request(request | {"columns": ["id"]}, None), None) as rows:
        return [int(id) for frame in rows.frames for id in frame.values["id"]]


def test_a_filter_means_the_same_on_every_source(db):
    wrong = []
    for column, tests, ids, *options in CASES:
        found = ids_read(dataset(db, column), where={column: tests}, options=dict(*options))
        if found != ids:
            wrong.append((column, str(tests)[:80], options, found, ids))
    assert not wrong


@pytest.mark.parametrize(
    ("where", "field", "message"),
    [
        ({"n": {"gt": "many"}}, "where.n.gt", "must be a number"),
        ({"n": {"not_in": [1, "x"]}}, "where.n.not_in[1]", "must be a number"),
        ({"at": {"in": ["2026-01-31", "soon"]}}, "where.at.in[1]", "must be a date and time"),
        ({"at": {"in": ["2026-01-31"] * 1001}}, "where.at.in", "must have at most 1000 dates"),
        ({"clock": {"eq": "noon"}}, "where.clock.eq", "must be a time"),
    ],
)
def test_an_operand_that_does_not_fit_is_refused_with_its_field(db, where, field, message):
    with pytest.raises(InvalidRequest if db else JobError) as refusal:
        testing.run(dataset(db, None), {"where": where})
    assert str(refusal.value).startswith(f"{field} {message}")
    assert not db or refusal.value.field == field


@pytest.mark.parametrize("operand", [1, "1"])
@pytest.mark.parametrize("values", [["n/a", 5, ""], [5, "n/a", ""]])
def test_a_word_among_numbers_is_judged_alike_in_any_place(tmp_path, values, operand):
    with Database("sqlite", None, tmp_path) as db:
        db.create("t", "id integer, v", enumerate(values))
        rows = RowsDataset("t", lambda ctx: enumerate(values), columns=["id", "v"])
        for each in (rows, SqlDataset("t", source=db.url, table="t")):
            for test, expected in {"gt": [5], "lt": [], "eq": [], "ne": values}.items():
                assert [values[id] for id in first_column(each, where={"v": {test: operand}})] == expected


def test_a_word_in_a_column_of_text_is_ordered_as_text_even_if_the_row_is_reused():
    def rows(ctx):
        row = {}
        for row["v"] in ["b", None, "", "a", "007", "8", "c"]:
            yield row

    assert first_column(RowsDataset("t", rows, columns=["v"]), where={"v": {"gt": "7"}}) == ["b", "a", "8", "c"]


def test_a_number_that_comes_long_after_a_word_has_passed_fails_the_job():
    late = RowsDataset("t", lambda ctx: ["n/a"] * 1001 + [5], columns=["v"])
    assert first_column(late, where={"v": {"gt": 1}}) == [5]
    with pytest.raises(JobError, match="mixes text with other values"):
        testing.run(late, {"where": {"v": {"gt": "1"}}})


@pytest.mark.parametrize("values", [[500, "9"], ["9", 500]])
def test_digits_as_text_among_numbers_are_refused_in_any_place(values):
    with pytest.raises(JobError, match="mixes text with other values"):
        testing.run(RowsDataset("t", lambda ctx: values, columns=["v"]), {"where": {"v": {"gte": "100"}}})


@sql_sources
@pytest.mark.parametrize(
    ("test", "kind", "value", "ids", "options"),
    [
        ("zoned >= :p", datetime, "2026-01-31T01:00", [2, 3], PARIS),
        (":p >= x.zoned", datetime, "2026-01-31T01:00", [1, 2], PARIS),
        ("(:p is null or zoned = :p)", datetime, "2026-01-31T01:00", [2], PARIS),
        ("zoned between :p and :p and id > 0", datetime, "2026-01-31T01:00", [2], PARIS),
        ("coalesce(zoned, zoned) < :p", datetime, "2026-01-31T00:45", [1], PARIS),
        ("zoned not in (:p)", list[datetime], ["2026-01-31T01:00"], [1, 3], PARIS),
        ("zoned >= :p", date, "2026-01-31", [1, 2, 3], PARIS),
        ("day >= :p", date, "2026-01-31", [2, 3], PARIS),
        ("date(at) = :p", date, "2026-01-31", [2, 3], PARIS),
        ("at >= :p", datetime, "2026-01-31T00:15", [3], PARIS),
        ("coalesce(at, at) >= :p", datetime, "2026-01-31T00:15", [3], PARIS),
        ("at <= :p", datetime, "2026-01-31T00:00", [1, 2], {}),
        ("not at != :p", datetime, "2026-01-31T01:00+01:00", [2], {}),
        ("weight = :p", float, 0.1, [1], {}),
        ("weight in :p", list[float], [0.1, 2.5], [1, 3], {}),
        ("code = :p", UUID, str(KEYS[1]), [2], {}),
        ("x.code in (:p)", list[UUID], [str(KEYS[1])], [2], {}),
    ],
)
def test_a_param_means_what_a_filter_would(db, test, kind, value, ids, options):
    query = f"select id from t as x where {test} order by id"
    queried = dataset(db, "zoned" if "zoned" in test else None, query=query, params={"p": kind})
    assert ids_read(queried, params={"p": value}, options=options) == ids


@pytest.mark.parametrize("db", ["postgres"], indirect=True)
def test_a_time_is_not_moved_twice_if_the_query_converts_its_column(db):
    query = "select id from t where zoned at time zone 'Europe/Paris' = :p"
    queried = dataset(db, None, query=query, params={"p": datetime})
    assert first_column(queried, params={"p": "2026-01-31T01:00"}, options=PARIS) == [2]


@sql_sources
def test_source_timezone_makes_timestamps_zoned_in_the_file_in_filters_and_in_params(db):
    query = "select at from t where at >= :p order by at"
    tokyo = SqlDataset("t", source=db.url, query=query, params={"p": datetime}, source_timezone="Asia/Tokyo")
    assert [column.type for column in tokyo.describe().columns] == ["timestamptz"]
    request = {"params": {"p": "2026-01-30T16:00"}, "options": PARIS}
    assert first_column(tokyo, **request) == ["2026-01-30T16:00:00+01:00", "2026-01-31T15:59:59.999999+01:00"]
    assert first_column(tokyo, **request, where={"at": {"eq": "2026-01-30"}}) == ["2026-01-30T16:00:00+01:00"]
    assert exported(tokyo, **request, format="parquet")[1] == [datetime(2026, 1, 30, 15, tzinfo=UTC)]
    assert not testing.run(tokyo, request).job.warnings


def test_source_timezone_knows_summer_time_in_any_year():
    rows = [(datetime(year, month, 1, 12),) for year in (2099, 2100, 9999) for month in (1, 7)]
    paris = RowsDataset("t", rows=lambda ctx: [*rows, (None,)], columns=["at"], source_timezone="Europe/Paris")
    assert first_column(paris) == [*(f"{at:%F}T{11 - (at.month == 7)}:00:00+00:00" for (at,) in rows), None]


@sql_sources
def test_a_timezone_that_cannot_move_a_timestamp_is_reported(db):
    [warning] = testing.run(dataset(db, None), {"columns": ["at"], "options": PARIS}).job.warnings
    assert (warning.code, warning.count) == ("timezone_not_applied", 3)
    assert "source_timezone" in warning.detail
    assert not testing.run(dataset(db, None), {"columns": ["at"]}).job.warnings
    assert not testing.run(dataset(db, None), {"columns": ["id"], "options": PARIS}).job.warnings


def test_times_that_a_zone_repeats_or_skips_are_reported(tmp_path):
    with Database("sqlite", None, tmp_path) as db:
        times = ["2026-10-25 02:30:00", "2026-03-29 02:30:00", "2026-07-01 00:00:00+02:00", "0001-01-01 00:00:00", None]
        db.create("t", "at datetime", zip(times))
        paris = SqlDataset("t", source=db.url, table="t", source_timezone="Europe/Paris")
        expected = ["2026-10-25T00:30:00+00:00", "2026-03-29T02:30:00", times[2], "0001-01-01T00:00:00", None]
        assert first_column(paris) == expected
        assert {w.code: w.count for w in testing.run(paris).job.warnings} == {"ambiguous_times": 1, "skipped_times": 1}
        assert first_column(paris, where={"at": {"eq": "2026-06-30T22:00Z"}}) == [times[2]]


def test_a_wrong_source_timezone_is_refused_with_a_suggestion():
    with pytest.raises(ConfigError, match=r"t: source_timezone: no timezone 'Paris'; did you mean 'Europe/Paris'\?"):
        SqlDataset("t", source="sqlite:///shop.db", table="t", source_timezone="Paris")
