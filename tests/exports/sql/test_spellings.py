"""Spellings that are easy to get wrong: patterns, lists in text, aliases, and comments that MySQL runs."""

from datetime import date, datetime
from itertools import product

import pytest

from exportjobs import ConfigError, JobError, SqlDataset
from tests.support.databases import Database, first_column

OWNERS = ["a_b", "aXb", "%", "ann", "Ann", "a\\b", "ab"]
NEW_YORK = {"timezone": "America/New_York"}
# Each gives the ids of the rows of `o` whose column `C` is from `:p` on.
FROM_P = [
    "select id from o where C >= :p",
    "select id from o as y where :p <= y.C",
    "with x as (select * from o) select id from x where C >= :p",
    "with x as (select * from o) select id from x where x.C >= :p",
    "select id from (select id, C as other from o) as x where x.other >= :p",
    "select id from o where coalesce(C, C) >= :p",
    "select id from o where not (C < (:p))",
    "select id from o where case when C >= :p then 1 end = 1",
    "select id from o where C >= (select :p)",
    "with given as (select :p as p) select id from o, given where C >= given.p",
    "select id from o group by id having max(C) >= :p",
    "select id from seen where seen_C >= :p",
]


@pytest.fixture(scope="module", params=["sqlite", "postgres", "mariadb"])
def db(request, tmp_path_factory):
    server = None if request.param == "sqlite" else request.getfixturevalue(request.param)
    with Database(request.param, server, tmp_path_factory.mktemp("source")) as db:
        text = db.pick(sqlite="text collate nocase", other="varchar(20)")
        rows = [(id, owner, f"{owner}/x", f"zed,{owner}", 1) for id, owner in enumerate(OWNERS)]
        db.create("t", f"id integer, tenant {text}, path {text}, readers {text}, kind integer", rows)
        db.execute(db.pick(postgres="set timezone = UTC", mariadb="set time_zone = '+00:00'", sqlite="select 1"))
        zoned = db.pick(postgres="timestamptz", mariadb="timestamp null", sqlite="datetime")
        rows = [(1, "2026-01-31 03:00:00", "2026-01-30"), (2, "2026-01-31 05:00:00", "2026-01-31")]
        db.create("o", f"id integer, placed {zoned}, due date", rows)
        db.execute("create view seen as select id, placed as seen_placed, due as seen_due from o")
        yield db


def only(*kinds):
    return pytest.mark.parametrize("db", kinds, indirect=True)


def where(db, test):
    return SqlDataset("t", source=db.url, query=f"select id from t where {test}")


def test_no_character_of_an_owner_is_a_wildcard(db):
    test = db.pick(
        postgres="path like :owner || '/%'",
        mariadb="path like concat(:owner, '/%')",
        sqlite="path glob :owner || '/*'",
    )
    found = [first_column(where(db, test), owner) for owner in [*OWNERS, "*", "a?b"]]
    assert found == [*([id] for id in range(len(OWNERS))), [], []]


@only("mariadb")
@pytest.mark.parametrize("test", ["find_in_set(:owner, readers)", "instr(readers, :owner)"])
def test_a_search_in_text_finds_only_the_owner_or_names_a_cure(db, test):
    try:
        assert first_column(where(db, test), "ann") == [3]
    except JobError as error:
        assert "cast(readers as binary) in place of readers" in str(error)
    assert first_column(where(db, test.replace("readers", "cast(readers as binary)")), "ann") == [3]


@only("sqlite", "mariadb")
@pytest.mark.parametrize(
    "test",
    [
        "tenant in (select :owner union select 'public')",
        "tenant in (select 'public' union select :owner)",
        "(tenant, kind) in ((:owner, 1), (:owner, 2))",
    ],
)
def test_a_form_that_drops_the_owners_collation_is_refused_with_a_cure_that_works(db, test):
    cure = db.pick(sqlite="tenant collate binary", mariadb="cast(tenant as binary)")
    with pytest.raises(JobError) as refusal:
        first_column(where(db, test), "ann")
    assert f"as in tenant = :owner, or write {cure} in place of tenant" in str(refusal.value)
    if db.kind == "mariadb":  # SQLite refuses only an owner that has letters.
        with pytest.raises(ConfigError, match="as in tenant = :owner"):
            where(db, test).check()
    if db.has_syntax_for(test):
        assert first_column(where(db, test.replace("tenant", cure)), "ann") == [3]


def test_a_form_that_is_already_exact_is_not_refused(db):
    """The loose column `title` is read and tested, but never meets the owner."""
    exact = db.pick(mariadb="varbinary(9)", other="text")
    title = db.pick(sqlite="text collate nocase", other="varchar(9)")
    db.create("plain", f"id integer, tenant {exact}, title {title}", [(1, "ann", "x"), (2, "Ann", "x")])
    forms = ["tenant in (select :owner union select 'public')", "(tenant, 1) in ((:owner, 1), (:owner, 2))"]
    for test in filter(db.has_syntax_for, forms):
        query = f"select id, title from plain where title = 'x' and {test} order by title"
        assert first_column(SqlDataset("t", source=db.url, query=query), "ann") == [1]


@pytest.mark.parametrize(("kind", "value"), [(date, "2026-01-31"), (datetime, "2026-01-31T00:00")])
def test_a_param_means_the_same_wherever_it_stands(db, kind, value):
    zone = {"source_timezone": "UTC"} if db.kind == "sqlite" else {}
    found = {}
    for form, column in product(FROM_P, ["placed", "due"]):
        query = form.replace("C", column)
        dataset = SqlDataset("o", source=db.url, query=query, params={"p": kind}, **zone)
        if db.kind == "sqlite" and kind is datetime and "select :p" in query:
            with pytest.raises(JobError, match=f"compare {column} with :p itself"):
                first_column(dataset, params={"p": value}, options=NEW_YORK)
        else:
            found[query] = first_column(dataset, params={"p": value}, options=NEW_YORK)
    assert found == {query: [2] for query in found}


@only("mariadb")
@pytest.mark.parametrize("request_", [{}, {"where": {"id": {"gte": 0}}}, {"rows": 5}])
def test_a_comment_that_mysql_runs_is_kept_at_the_end_of_a_query(db, request_):
    assert first_column(where(db, "id < 3 /*! and id > 1 */"), **request_) == [2]
    limited = SqlDataset("t", source=db.url, query="select id from t order by id desc /*!50000 limit 1 */;")
    assert first_column(limited, **request_) == [6]
