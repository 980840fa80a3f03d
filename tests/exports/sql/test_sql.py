"""The SQL builder finds `:name` only where the database would read code."""

import pytest

from exportjobs.exports.sql.select import MYSQL, POSTGRES, SQLITE, Relation, Sql, Value

ALL = [SQLITE, POSTGRES, MYSQL]


@pytest.mark.parametrize(
    ("dialects", "query"),
    [
        (ALL, "select ':x', 'it''s :x', \":x\", :p"),
        (ALL, "select /* :x's */ :p -- :x's\r\n"),
        (ALL, "select '--', '/*', :p"),
        ([SQLITE, MYSQL], "select `:x`, /* /* */ :p"),
        ([SQLITE, POSTGRES], r"select '\', :p, ':x'"),
        ([SQLITE], "select [:x], :p"),
        ([POSTGRES], "select a::x, :p::int, a[1:x], a[x:x]"),
        ([POSTGRES], r"select E'\' :x', $$ :x $$, $t$ $$ :x $t$, a$b$, :p, a$b$"),
        ([POSTGRES], "select /* /* :x */ :x */ a #>> :p"),
        ([MYSQL], r"""select '\' :x', "\" :x", @a:=1--:p # :x"""),
    ],
)
def test_only_code_holds_params(dialects, query):
    for dialect in dialects:
        assert dialect.param_names(query) == {"p"}
        assert "".join(dialect.tokens(query)) == query


@pytest.mark.parametrize(
    ("query", "value", "expected"),
    [
        ("a in (:p)", [1, 2], "a IN (<1>, <2>)"),
        ("a IN :p or b", [1], "a IN (<1>) or b"),
        ("a not in ( :p )", [1], "a NOT IN (<1>)"),
        ("(a in :p)", [], "(a IN ())"),
        ("a in (:p, 2)", 1, "a in (<1>, 2)"),
        ("json_each(:p)", [1, 2], "json_each(<[1,2]>)"),
        ("a = :p; -- done\n ;", 1, "a = <1>"),
    ],
)
def test_a_param_is_bound_where_it_stands(query, value, expected):
    sql = Sql(SQLITE, lambda bound: f"<{bound.value}>")
    assert sql.relation(Relation(query=query, params={"p": Value(value, int)})) == expected
