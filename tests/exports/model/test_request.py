"""A wrong export request is refused before a job exists, with the field and the choices."""

from datetime import date
from decimal import Decimal

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exportjobs import InvalidRequest, RowsDataset
from exportjobs.exports import ExportRequest


def orders(ctx, *, since: date = date(2026, 1, 1)):
    return []


ORDERS = RowsDataset("orders", orders, columns=["id", "total"], max_rows=1_000_000)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"rows": 0}, "rows must be between 1 and 1000000"),
        ({"rows": 1_000_001}, "rows must be between 1 and 1000000"),
        ({"rows": True}, "rows must be a whole number between 1 and 1000000"),
        ({"rows": Decimal("1.5")}, "rows must be a whole number between 1 and 1000000"),
        ({"rows": "10"}, "rows must be a whole number between 1 and 1000000"),
        ({"formt": "csv"}, "no field 'formt'; did you mean 'format'?"),
        ({"format": "pdf"}, "no format 'pdf'; choose from 'csv', 'jsonl', 'parquet', 'xlsx'"),
        ({"compression": "zip"}, "no compression 'zip'; choose from 'gzip', 'zstd', 'none'"),
        ({"format": "xlsx", "compression": "gzip"}, "compression is for csv and jsonl; xlsx is compressed already"),
        ({"params": []}, "params must be an object"),
        ({"params": {"since": "soon"}}, "params.since must be a date such as 2026-01-31"),
        ({"params": {"owner": "ann"}}, "no param 'owner'; choose from 'since'"),
        ({"columns": "id"}, "columns must be a list of 1 to 4096 names"),
        ({"columns": []}, "columns must be a list of 1 to 4096 names"),
        ({"columns": ["id"] * 4097}, "columns must be a list of 1 to 4096 names"),
        ({"columns": ["id", 1]}, "columns[1] must be text"),
        ({"columns": ["id", "id"]}, "columns names 'id' more than once"),
        ({"columns": ["totl"]}, "no column 'totl'; did you mean 'total'?"),
        ({"where": {"ID": {"eq": 1}}}, "no column 'ID'; did you mean 'id'?"),
        (
            {"where": {"id": 1}},
            "where.id must be an object with any of eq, ne, lt, lte, gt, gte, in, not_in, null, contains, starts_with",
        ),
        (
            {"where": {"id": {}}},
            "where.id must be an object with any of eq, ne, lt, lte, gt, gte, in, not_in, null, contains, starts_with",
        ),
        ({"where": {"id": {"ge": 1}}}, "where.id: no field 'ge'; did you mean 'gte'?"),
        ({"where": {"id": {"in": 1}}}, "where.id.in must be a list"),
        ({"where": {"id": {"in": [[1]]}}}, "where.id.in[0] must be text, a number, true or false"),
        ({"where": {"id": {"in": [1] * 10_001}}}, "where must have at most 10000 values"),
        ({"where": {"id": {"null": "yes"}}}, "where.id.null must be true or false"),
        ({"where": {"id": {"eq": None}}}, 'where.id.eq must not be null; to find NULLs, use {"null": true}'),
        ({"where": {"id": {"eq": "a\0"}}}, "where.id.eq must not hold a NUL or a lone surrogate"),
        ({"where": {"\ud800": {"eq": 1}}}, "a name in where must not hold a NUL or a lone surrogate"),
        ({"where": {str(n): {"eq": 1} for n in range(101)}}, "where must be an object with at most 100 columns"),
        ({"options": "bom"}, "options must be an object"),
        ({"options": {"bom": 1}}, "options.bom must be true or false"),
        ({"options": {"delimeter": ";"}}, "options: no field 'delimeter'; did you mean 'delimiter'?"),
        (
            {"options": {"timezone": "europe/paris"}},
            "options: no timezone 'europe/paris'; did you mean 'Europe/Paris'?",
        ),
    ],
)
def test_a_mistake_is_named(body, message):
    with pytest.raises(InvalidRequest) as refusal:
        ORDERS.validate(body, None)
    assert str(refusal.value) == message
    assert refusal.value.field.startswith(list(body)[-1])


def test_every_field_is_optional_and_may_be_null():
    nulls = dict.fromkeys(ExportRequest.__struct_fields__)
    assert ORDERS.validate({}, None) == ORDERS.validate(nulls, None) == {}


def test_format_names_take_any_letter_case():
    request = ORDERS.validate({"format": "JSONL", "compression": "GZip"}, None)
    assert request == {"format": "jsonl", "compression": "gzip"}


WORDS = st.sampled_from(["id", "total", "since", "eq", "in", "null", "bom", "timezone", "csv", "2026-01-01", "\ud800"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.decimals() | st.text(max_size=3) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=4,
)
FILTERS = st.fixed_dictionaries({"id": st.dictionaries(st.sampled_from(["eq", "in", "null"]), JSON)})


@settings(max_examples=250)
@given(
    st.dictionaries(st.sampled_from(ExportRequest.__struct_fields__), JSON, max_size=2)
    | st.fixed_dictionaries({"where": FILTERS})
)
def test_any_body_is_refused_or_stored_in_a_form_that_is_accepted_again(body):
    try:
        stored = msgspec.json.encode(ORDERS.validate(body, None))
    except InvalidRequest as refusal:
        assert str(refusal).encode()
    else:
        assert msgspec.json.encode(ORDERS.validate(msgspec.json.decode(stored), None)) == stored
