"""PostgreSQL's own CSV goes to the file unparsed, and the file is the one that parsing it would give."""

import threading
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exportjobs import Column, Context, SqlDataset, testing
from exportjobs.exports.datasets import planner
from exportjobs.exports.datasets.request_checks import parse_request
from exportjobs.exports.formats.base import Target
from exportjobs.exports.formats.csv import writer as csv
from exportjobs.exports.model.columns import Kind, SourceColumn
from exportjobs.exports.model.options import Options
from exportjobs.exports.sources.postgres import decode as frames
from exportjobs.exports.sources.postgres.times import Form
from tests.support.databases import Database

TEXT = st.text(st.sampled_from('",\r\n\t\\.N =+-@1(aé'), max_size=5)
MOMENTS = st.datetimes().map(str) | st.sampled_from(["infinity", "0044-03-15 12:00 BC", "10000-01-01", "0001-01-01"])
COLUMNS = {
    "t text": TEXT,
    "i bigint": st.integers(-(2**63), 2**63 - 1),
    "f float8": st.floats(),
    "m numeric": st.decimals(-1000, 1000, places=2),
    "b boolean": st.booleans(),
    "d date": MOMENTS,
    "s timestamp": MOMENTS,
    "z timestamptz": MOMENTS,
    "a text[]": st.lists(TEXT, max_size=2),
    "u text": TEXT,
}


@pytest.fixture(scope="module")
def db(postgres):
    with Database("postgres", postgres, None) as db:
        yield db


def outcome(dataset, request):
    result = testing.run(dataset, request)
    return result.content, result.job.warnings, result.job.rows_done


def parsed_outcome(dataset, request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(planner, "can_pass_through", lambda *_: False)
        return outcome(dataset, request)


@settings(max_examples=12)
@given(
    st.lists(st.tuples(*(st.none() | values for values in COLUMNS.values())), min_size=1, max_size=20), st.booleans()
)
def test_random_rows_give_the_same_file_either_way(db, rows, escapes):
    db.create("t", ", ".join(COLUMNS), rows)
    table, request = SqlDataset("t", source=db.url, table="t"), {"options": {"escape_formulas": escapes}}
    assert outcome(table, request) == parsed_outcome(table, request)


def quoted(text):
    return '"' + text.replace('"', '""') + '"' if not text or set(text) & set('",\r\n') else text


def frame_of(rows):
    data = "".join(",".join(map(quoted, row)) + "\n" for row in rows).encode()
    return frames.decode(
        tuple(SourceColumn(name, Kind.TEXT) for name in "abc"), bytearray(data), len(rows), "utf-8", Form.CSV
    )


@settings(max_examples=300)
@given(TEXT, st.integers(0, 5))
def test_the_quick_scan_misses_no_formula(text, place):
    cells = [text if at == place else "x" for at in range(6)]
    frame, warnings = frame_of([cells[:3], cells[3:]]), []
    if csv._needs_no_escapes(frame.lines, Options()):
        target = Target(None, None, Options(), lambda *given: warnings.append(given))
        assert (csv._encode(frame, target), warnings) == (frame.lines.data, [])


@settings(max_examples=40)
@given(st.lists(st.tuples(TEXT, TEXT, TEXT), min_size=1, max_size=6), st.integers(-2, 6), st.none() | st.integers(0, 6))
def test_unparsed_rows_can_be_cut_and_copied(rows, start, length):
    assert frame_of(rows).slice(max(start, -len(rows)), length).values.rows() == rows[start:][:length]
    assert frame_of(rows).only([0, 2]).values.rows() == [row[::2] for row in rows]
    copy = replace(frame_of(rows), bad_bytes=1)
    assert (copy.lines, copy.values.rows(), copy.height) == (None, rows, len(rows))


@pytest.mark.parametrize(
    ("options", "request_", "is_parsed"),
    [
        ({}, {}, False),
        ({"resume_by": "id"}, {"compression": "gzip"}, False),
        ({"resume_by": "id"}, {"columns": ["at", "n", "flag"]}, True),
        ({}, {"options": {"timezone": "Europe/Paris"}}, False),
        ({}, {"options": {"delimiter": ";"}}, True),
        ({"columns": ["id", "at", Column("n", type="decimal(9,1)")]}, {}, True),
    ],
)
def test_rows_are_parsed_only_if_the_export_changes_them(db, monkeypatch, options, request_, is_parsed):
    query = "select id, timestamptz '2026-01-31' as at, -id as n, true as flag from generate_series(1, 50) as id"
    dataset = SqlDataset("t", source=db.url, query=query, **options)
    expected, heights, encode = parsed_outcome(dataset, request_), [], csv._encode
    monkeypatch.setattr(csv, "_encode", lambda frame, target: heights.append(frame.height) or encode(frame, target))
    assert outcome(dataset, request_) == expected
    assert (50 in heights) is is_parsed


def test_a_hidden_key_of_bytes_is_read_as_bytes(db):
    query = "select id, id as b, id as c, int4send(id) as key from generate_series(1, 3) as id"
    dataset, request = SqlDataset("t", source=db.url, query=query, resume_by="key"), {"columns": ["id", "b", "c"]}
    with dataset.read(Context("job", None, {}, threading.Event()), parse_request(request, None), None) as rows:
        assert next(rows.frames).keys.values.item(0, 0) == bytes([0, 0, 0, 1])
