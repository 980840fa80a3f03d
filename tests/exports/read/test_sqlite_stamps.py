"""The cheap tests that pass over most of SQLite's stamps agree with the exact ones."""

import sqlite3
from contextlib import closing
from datetime import datetime

from hypothesis import given, settings
from hypothesis import strategies as st

from exportjobs.exports.model.columns import Kind, StampColumn
from exportjobs.exports.model.conditions import Condition, Value
from exportjobs.exports.sources.sqlite.filters import Filters

PIECES = [
    ["2024", "2023", "0000", "0999", "9999", " 202", "20x4"],
    ["-02", "-03", "-00", "-13", "/03"],
    ["-01", "-02", "-27", "-28", "-29", "-30", "-00", "-1"],
    ["", " 00:00", "T23:59:59.5", " 24:00", " 25:00", " 12:60", " noon", "  01:00"],
    ["", "Z", "+14:00", "-12:00", " -23:00", "x"],
]
STAMPS = st.tuples(*map(st.sampled_from, PIECES)).map("".join) | st.sampled_from([None, "", "now", 2460371.5, 7, b"x"])


@settings(max_examples=60)
@given(st.lists(STAMPS, min_size=40), st.sampled_from([None, "Pacific/Kiritimati"]))
def test_a_stamp_is_kept_exactly_if_it_is_recent_or_no_time(stamps, zone):
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("create table t (at timestamp)")
        db.executemany("insert into t values (?)", [(stamp,) for stamp in stamps])
        exact = []

        def bind(value):
            return db.execute("select quote(?)", [value.value]).fetchone()[0]

        def compare(cell, operator, operand):
            exact.append(f"{cell} IS NULL" if operator == "null" else f"{cell} >= {bind(operand)}")
            return exact[-1]

        filters, column = Filters(db, bind, compare), StampColumn("at", Kind.TIMESTAMP)
        for operator, operand in (("null", Value(True, bool)), ("gte", Value(datetime(2024, 3, 1), datetime))):
            cheap = filters.template(Condition(column, operator, operand), zone)
            found = [db.execute(f"select rowid from t where {sql.replace('@', 'at')}") for sql in (cheap, exact[-1])]
            assert found[0].fetchall() == found[1].fetchall()
