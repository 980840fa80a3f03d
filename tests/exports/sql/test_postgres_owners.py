"""An owner is compared exactly on PostgreSQL, even with a column in which `Ann` equals `ann`."""

from uuid import UUID

import pytest

from exportjobs import JobError, SqlDataset, testing
from tests.support.databases import Database
from tests.support.readers import read

CITEXT = "CREATE EXTENSION citext"
COLLATION = "CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level2', deterministic = false)"
TYPES = {
    "citext": [CITEXT],
    "email": [CITEXT, "CREATE DOMAIN email AS citext"],
    "text COLLATE loose": [COLLATION],
    "varchar(20) COLLATE loose": [CITEXT, COLLATION],
}


@pytest.fixture(scope="module", params=TYPES)
def db(request, postgres):
    with Database("postgres", postgres, None, "LOCALE 'C.UTF-8' TEMPLATE template0") as db:
        db.type = request.param
        db.execute(*TYPES[db.type])
        rows = [(id, name, name, UUID(int=id)) for id, name in enumerate(["Ann", "ann", "public", "É", None], 1)]
        db.create("t", f"id integer, name {db.type}, plain text, key uuid", rows)
        db.execute("CREATE INDEX by_name ON t (name)", "CREATE VIEW v AS SELECT id, name AS who FROM t")
        yield db


def found(db, query, owner="Ann", **options):
    dataset = SqlDataset("t", source=db.url, query=query, context={"names": list[str]}, **options)
    content = testing.run(dataset, owner=owner, context={"names": [owner]}).content
    return sorted(int(row[0]) for row in read("csv", content)[1:])


def where(db, test, owner="Ann"):
    return found(db, f"select id from t where {test}", owner)


def test_letter_case_tells_owners_apart_in_any_expression(db):
    for test, ids in {
        "name = :owner": [1],
        "(:owner=t.name)and id > 0": [1],
        "name in (:owner)": [1],
        "name in :names": [1],
        "name = any(:names)": [1],
        "name in (:owner, 'public')": [1, 3],
        "name = :owner or name = 'PUBLIC'": [1, 3],
        "not name = :owner": [2, 3, 4],
        "name <> :owner": [2, 3, 4],
        "name not in :names": [2, 3, 4],
        ":owner in (name, name)": [1],
        ":owner = any(array[name])": [1],
        "coalesce(name, name) is not distinct from :owner": [1],
        "(:owner is null or name = :owner)": [1],
        "case name when :owner then true end": [1],
        "id in (select id from v where who = :owner)": [1],
        'name::text collate "C" = :owner': [1],
    }.items():
        assert where(db, test) == ids, test


@pytest.mark.parametrize(
    "query",
    [
        "with me as (select :owner as name) select id from t, me where t.name = me.name",
        "with me as (select trim(:owner) as name) select id from t, me where t.name = me.name and lower(plain) > ''",
        "select id from t join (values (:owner)) as me (who) on name = who where plain ilike '%'",
        "select id from t, unnest(array[:owner]) as who where name = who and plain ilike '%'",
    ],
)
def test_an_owner_that_passes_through_a_subquery_is_exact_or_fails(db, query):
    if "loose" in db.type:
        with pytest.raises(JobError):
            found(db, query)
    else:
        assert found(db, query) == [1]


def test_an_owner_still_meets_other_types_and_may_be_made_loose(db):
    assert where(db, "id = :owner or name = :owner or id in :names", "2") == [2]
    assert where(db, "key = :owner and coalesce(key) = any(:names)", str(UUID(int=3))) == [3]
    assert where(db, "lower(plain) = lower(:owner)", "É") == [4]
    assert where(db, "id in (select id from t where lower(plain) = lower(:owner))", "É") == [4]
    assert where(db, "name = :owner collate loose" if "loose" in db.type else "name = :owner::citext") == [1, 2]


def test_an_array_of_citext_is_refused_with_the_cure(db):
    if db.type == "citext":
        with pytest.raises(JobError, match="might ignore the letter case or the spaces of :names"):
            where(db, "array[name] && :names")
    assert where(db, "array[name::text] && :names") == where(db, "array[name::varchar] && :names") == [1]


def test_the_setup_is_exact_too(db):
    setup = "set local work_mem = '5MB'; select set_config('app.id', max(id)::text, true) from t where name = :owner"
    assert found(db, "select current_setting('app.id')", setup=setup) == [1]


def test_the_columns_index_is_used(db):
    scans = "select pg_stat_get_xact_numscans('by_name'::regclass) from t where name = :owner"
    [count] = found(db, scans, setup="set local enable_seqscan = off")
    assert count > 0
