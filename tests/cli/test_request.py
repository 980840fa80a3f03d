"""The words of `exportjobs export`, as people type them."""

from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from exportjobs import ConfigError
from exportjobs.cli.request import file_kind, parse_list, parse_order, parse_params, parse_where


@pytest.mark.parametrize(
    ("typed", "column", "test"),
    [
        ("total>=100", "total", {"gte": "100"}),
        (" total < -0.10 ", "total", {"lt": "-0.10"}),
        ("status == 'paid'", "status", {"eq": "paid"}),
        ("status<>paid", "status", {"ne": "paid"}),
        ("url=a?b=c", "url", {"eq": "a?b=c"}),
        ("name=O'Brien", "name", {"eq": "O'Brien"}),
        ("name='O''Brien or x=1'", "name", {"eq": "O'Brien or x=1"}),
        ("country=Trinidad and Tobago", "country", {"eq": "Trinidad and Tobago"}),
        ("note=''", "note", {"eq": ""}),
        ("note='null'", "note", {"eq": "null"}),
        ("note=this is null", "note", {"eq": "this is null"}),
        ("weight in kg > 5", "weight in kg", {"gt": "5"}),
        ('"a=b" != 1', "a=b", {"ne": "1"}),
        ('"weight in kg" in 1,2', "weight in kg", {"in": ["1", "2"]}),
        ("status NOT in (paid, sent)", "status", {"not_in": ["paid", "sent"]}),
        ("status in paid, sent", "status", {"in": ["paid", "sent"]}),
        ("status in 'a=b', c", "status", {"in": ["a=b", "c"]}),
        ("city IN ('Paris, TX', \"Rome\", '')", "city", {"in": ["Paris, TX", "Rome", ""]}),
        ("status in [paid, 'sent']", "status", {"in": ["paid", "sent"]}),
        ("note is null", "note", {"null": True}),
        ("name CONTAINS o'Brien & 50%", "name", {"contains": "o'Brien & 50%"}),
        ("name starts with 'a=b or null'", "name", {"starts_with": "a=b or null"}),
        ("box contains nuts = true", "box contains nuts", {"eq": "true"}),
        ("status != paid or null", "status", {"ne": "paid", "or_null": True}),
        ("note IS NOT NULL", "note", {"null": False}),
        ('{"total": {"gt": 0.10000000000000000001}}', "total", {"gt": Decimal("0.10000000000000000001")}),
    ],
)
def test_a_condition_means_what_it_looks_like(typed, column, test):
    assert parse_where([typed]) == {column: test}


def test_sort_keys_are_listed_or_repeated():
    assert parse_order(["total DESC, id", "'a, b' desc,'x desc'"]) == [
        "total desc",
        "id asc",
        "a, b desc",
        "x desc asc",
    ]


def test_conditions_on_one_column_add_up():
    assert parse_where(["total>1", "total<=5"]) == {"total": {"gt": "1", "lte": "5"}}


@pytest.mark.parametrize(
    "typed",
    [
        ["status"],
        ["total=>5"],
        ["status="],
        ["note=NULL"],
        ["status=paid and total>5"],
        ["status='paid' OR note is null"],
        ["status in ('a') and country in ('b')"],
        ["status=paid or sent"],
        ["status in paid OR sent"],
        ["status=paid && total>5"],
        ["status=paid||status=sent"],
        ["status not = a"],
        ["name not contains a"],
        ["name contains a and city contains b"],
        ["total>1 or null", "total<5"],
        ["status=paid", "status=sent"],
        ['{"total": 5}'],
    ],
)
def test_a_condition_that_would_quietly_match_other_rows_is_refused(typed):
    with pytest.raises(ConfigError, match="--where"):
        parse_where(typed)


@given(st.lists(st.text(), min_size=1))
def test_any_text_survives_in_quotes(values):
    quoted = ["'" + value.replace("'", "''") + "'" for value in values]
    assert parse_list(",".join(quoted)) == values
    assert parse_where([f"x={quoted[0]}", f"x in ({', '.join(quoted)})"]) == {"x": {"eq": values[0], "in": values}}


def test_a_repeated_param_is_a_list():
    assert parse_params(["id=1", "q=a=b,c", "id=2", "empty="]) == {"id": ["1", "2"], "q": "a=b,c", "empty": ""}


@pytest.mark.parametrize(
    ("name", "given", "kind"),
    [
        ("a.b.PARQUET", (None, None), ("parquet", "none", False)),
        ("a.ndjson.zst", (None, None), ("jsonl", "zstd", False)),
        ("a.tsv.gz", ("csv", "gzip"), ("csv", "gzip", True)),
        ("a.gz", (None, None), (None, "gzip", False)),
        ("xlsx", (None, None), (None, None, False)),
        ("a.json", ("jsonl", None), ("jsonl", None, False)),
        ("", ("jsonl", "gzip"), ("jsonl", "gzip", False)),
    ],
)
def test_the_name_of_the_output_gives_the_format(name, given, kind):
    assert file_kind(Path(name), *given) == kind


@pytest.mark.parametrize(
    ("name", "given"),
    [("a.xls", (None, None)), ("a.xlsx", ("csv", None)), ("a.csv", (None, "gzip")), ("a.csv.gz", (None, "zstd"))],
)
def test_a_name_that_would_lie_about_its_content_is_refused(name, given):
    with pytest.raises(ConfigError):
        file_kind(Path(name), *given)
