"""`contains`, `starts_with`, `or_null` and `order_by` give the same rows, in the same order, on all four sources."""

import random
import threading
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import polars as pl
import pytest

from exportjobs import Bundle, ConfigError, InvalidRequest, JobError, RowsDataset, SqlDataset, testing
from exportjobs.exports.datasets.request_checks import parse_request
from exportjobs.exports.sources.python import blocks, sorting
from exportjobs.tasks.context import Context
from tests.support.databases import Database, exported, first_column

LETTERS = "aAbBéÉeжЖß😀 \n%_\\*?[]^$.(|'@#-"
START = datetime(2026, 1, 31, 23, 59, 59)
CHOICES = {
    "n": [-10, -9, 0, 9, 10, 2**53, 2**53 + 1],
    "price": [Decimal(text) for text in ("-1.50", "9.99", "10.00", "100.25")],
    "weight": [-2.5, 0.1, 9.0, 1e20],
    "flag": [True, False],
    "day": [date(1999, 12, 31), date(2026, 1, 2), date(2026, 10, 1)],
    "clock": [time(9), time(9, 0, 0, 500000), time(23)],
    "at": [START + timedelta(seconds=seconds) for seconds in (0, 0.25, 0.5, 1, 86400)],
    "raw": [b"\0", b"a", b"a\0", b"\xff"],
}
NAMES = ["id", "name", *CHOICES]


def make_rows(chance):
    for id in range(80):
        name = "".join(chance.choices(LETTERS, k=chance.randrange(5)))
        values = [name, *map(chance.choice, CHOICES.values())]
        yield (id, *(None if chance.random() < 0.15 else value for value in values))


ROWS = list(make_rows(random.Random(1)))


@pytest.fixture(scope="module", params=["sqlite", "postgres", "mariadb", "python", "arrow"])
def dataset(request, tmp_path_factory):
    if request.param in ("python", "arrow"):
        given = ROWS if request.param == "python" else pl.DataFrame(ROWS, NAMES, orient="row")
        yield RowsDataset("t", lambda ctx: given, columns=NAMES)
        return
    server = None if request.param == "sqlite" else request.getfixturevalue(request.param)
    with Database(request.param, server, tmp_path_factory.mktemp("source")) as db:
        name, rest = db.pick(
            postgres=('text collate "en-x-icu"', "at timestamp, raw bytea"),
            mariadb=("varchar(9) collate utf8mb4_unicode_ci", "at datetime(6), raw blob"),
            sqlite=("text collate nocase", "at datetime, raw blob"),
        )
        shared = "n bigint, price decimal(8, 2), weight double precision, flag boolean, day date, clock time(6)"
        rows = [[str(value) if isinstance(value, Decimal | date | time) else value for value in row] for row in ROWS]
        db.create("t", f"id integer, name {name}, {shared}, {rest}", rows)
        yield SqlDataset("t", source=db.url, table="t", order_by="id")


def ids_read(dataset, limit=None, **request):
    ctx = Context("job", None, {}, threading.Event())
    with dataset.read(ctx, parse_request(request | {"columns": ["id"]}, None), limit) as rows:
        return [int(id) for frame in rows.frames for id in frame.values["id"]]


def passes(value, tests):
    if value is None:
        return tests["or_null"]
    if "gt" in tests:
        return value > tests["gt"] and value not in tests["not_in"]
    text = value.lower()
    return text.startswith(tests.get("starts_with", "").lower()) and tests.get("contains", "").lower() in text


def expected(where, order):
    rows = [dict(zip(NAMES, row, strict=True)) for row in ROWS]
    rows = [row for row in rows if all(passes(row[name], tests) for name, tests in where.items())]
    for name, descending in reversed(order):
        known = sorted((row for row in rows if row[name] is not None), key=lambda row: row[name], reverse=descending)
        rows = known + [row for row in rows if row[name] is None]
    return [row["id"] for row in rows]


def test_the_sources_agree(dataset, monkeypatch):
    monkeypatch.setattr(blocks, "FRAME_ROWS", 16)
    monkeypatch.setattr(sorting, "RUN_BYTES", 5000)
    monkeypatch.setattr(sorting, "CHUNK_BYTES", 2000)
    chance = random.Random(2)
    for letter in [*LETTERS, *[""] * 15]:
        where = {}
        if letter:
            name = chance.choice([row[1] for row in ROWS if letter in (row[1] or "")])
            operand = name[name.index(letter) :][: chance.choice([1, 1, 2])]
            operand = operand if "ß" in operand else operand.swapcase()
            where["name"] = {chance.choice(["contains", "starts_with"]): operand, "or_null": chance.random() < 0.3}
        elif chance.random() < 0.5:
            where["n"] = {"gt": chance.choice(CHOICES["n"]), "not_in": [9], "or_null": chance.random() < 0.7}
        order = [(name, chance.random() < 0.5) for name in chance.sample(NAMES[1:], chance.randrange(1, 4))]
        terms, limit = [name + " DESC" * descending for name, descending in order], chance.choice([None, None, 7])
        assert ids_read(dataset, limit, where=where, order_by=terms) == expected(where, order)[:limit], (where, terms)
    for name in NAMES:
        assert ids_read(dataset, order_by=f"{name} asc") == expected({}, [(name, False)]), name


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_sorting_changes_no_value(dataset, format):
    header, *rows = exported(dataset, format=format)
    assert exported(dataset, format=format, order_by="id desc") == [header, *reversed(rows)]


def test_only_text_is_searched(dataset):
    with pytest.raises((InvalidRequest, JobError), match=r"where\.n\.contains cannot be used: .* column of text"):
        testing.run(dataset, {"where": {"n": {"contains": "1"}}})


def test_python_values_that_are_no_numbers_come_after_the_numbers(monkeypatch):
    monkeypatch.setattr(blocks, "FRAME_ROWS", 2)
    values = [10, None, "n/a", 9, float("nan"), 9.5, -1]
    rows = RowsDataset("t", lambda ctx: enumerate(values), columns=["id", "v"])
    assert first_column(rows, order_by="v") == [6, 3, 5, 0, 4, 2, 1]
    assert first_column(rows, order_by="v desc", where={"v": {"gt": 9, "or_null": True}}) == [0, 5, 1]
    assert exported(rows, order_by="v desc", rows=1) == [["id", "v"], ["2", "n/a"]]


def test_a_query_is_sorted_before_its_rows_are_counted_and_a_default_can_be_turned_off(tmp_path):
    with Database("sqlite", None, tmp_path) as db:
        db.create("t", "id integer, doc json", [(1, "{}"), (2, "[]"), (3, None)])
        query = "select id, doc, id + 0 as n from t order by id"
        newest = SqlDataset("t", source=db.url, query=query, defaults={"order_by": "id desc"})
        assert (first_column(newest, rows=2), first_column(newest, order_by=None)) == ([3, 2], [1, 2, 3])
        with pytest.raises(InvalidRequest, match=r"order_by\[0\] cannot be used: a column of JSON"):
            newest.validate({"order_by": ["doc"]}, None)
        with pytest.raises(JobError, match="only for a column of text"):
            testing.run(newest, {"where": {"n": {"contains": "1"}}})


@pytest.mark.parametrize(
    ("request_", "field", "message"),
    [
        ({"order_by": ["id", "nmae desc"]}, "order_by[1]", "did you mean 'name'"),
        ({"order_by": ["id", "id desc"]}, "order_by[1]", "a second time"),
        ({"order_by": {"id": "desc"}}, "order_by", "must be a list"),
        ({"order_by": [1]}, "order_by[0]", "must be text"),
        ({"where": {"name": {"or_null": True}}}, "where.name", "must be an object with any of"),
        ({"where": {"name": {"eq": "a", "or_null": "yes"}}}, "where.name.or_null", "must be true or false"),
        ({"where": {"name": {"contains": ""}}}, "where.name.contains", "1 to 200 characters"),
        ({"where": {"name": {"starts_with": 7}}}, "where.name.starts_with", "must be text"),
    ],
)
def test_a_mistake_is_refused_with_its_field(request_, field, message):
    with pytest.raises(InvalidRequest, match=message) as refusal:
        RowsDataset("t", lambda ctx: ROWS, columns=NAMES).validate(request_, None)
    assert refusal.value.field == field


def test_a_dataset_that_resumes_and_a_bundle_keep_their_own_order(tmp_path):
    options = {"source": f"sqlite:///{tmp_path}/none.db", "table": "t", "resume_by": "id"}
    resuming = SqlDataset("t", **options)
    for each in (resuming, Bundle("all", [resuming])):
        assert not each.describe().sortable
        with pytest.raises(InvalidRequest) as refusal:
            each.validate({"order_by": "id"}, None)
        assert refusal.value.field == "order_by"
    with pytest.raises(ConfigError, match="resume_by sets the order"):
        SqlDataset("t", **options, defaults={"order_by": "name"})
