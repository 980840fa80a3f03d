"""On MySQL and MariaDB, an owner gets its own rows and no others, wherever `:owner` stands in the query."""

from contextlib import closing

import pytest

from exportjobs import JobError, SqlDataset
from exportjobs.exports.sources import open_source
from exportjobs.exports.sql.select import Owner, Relation, Select, Value
from tests.support.databases import Database, first_column

BIG = 1234567890123456789  # As a double, it equals both of its neighbours.
# In each row `a` is the tenant, `b` is the same or NULL, and `other` is a tenant with no rows, of another type.
EXACT_FORMS = [
    "a = :owner",
    ":owner = t.a",
    "a <=> :owner",
    "a = ((:owner))",
    "a = binary :owner",
    "lower(trim(:owner)) = a",
    "not (a <> :owner)",
    "not a != :owner and true",
    "a in (:owner)",
    "a in :owner",
    "a in (:owner, other)",
    ":owner in (a, other)",
    ":owner in (other, b, a + 0 * null, coalesce(a))",
    "not (:owner not in (a, other))",
    "coalesce(b, a) = :owner",
    "coalesce(b, a) = cast(:owner as char)",
    "case when b is null then a else b end = :owner",
    "case when (a) = /* mine */ :owner -- only\n then 1 else 0 end = 1",
    "if(`a`=:owner, true, false)",
    "(select max(u.a) from t as u where u.id = t.id) = :owner",
    "id in (select id from t as u group by id, a having max(a) = :owner)",
    ":owner is not null and a = :owner or :owner = 'admin'",
]
UNKNOWN_FORMS = [
    "a between :owner and :owner",
    "(a, 1) in ((:owner, 1), (:owner, 2))",
    "field(:owner, a, other) = 1",
    "case :owner when a then true when other then false end",
    "a = coalesce(:owner, 0)",
    "a = (select :owner)",
    "nullif(a, :owner) is null",
]


@pytest.fixture(scope="module")
def db(mariadb):
    with Database("mariadb", mariadb, None) as db:
        yield db


def dataset(db, query, **options):
    return SqlDataset("t", source=db.url, query=query, **options)


def tenants(db, type, ids):
    other = "decimal(30)" if type == "bigint" else "bigint"
    rows = [(index, id, id if index % 2 else None, -5) for index, id in enumerate(ids)]
    db.create("t", f"id int primary key, a {type}, b {type}, other {other}, key (a)", rows)


def ids_or_error(db, test, owner):
    try:
        return first_column(dataset(db, f"select id from t where {test} order by id"), str(owner))
    except JobError as error:
        return error


@pytest.mark.parametrize("type", ["bigint", "decimal(20)", "varchar(20) charset latin1"])
def test_a_64_bit_owner_gets_only_its_own_rows(db, type):
    tenants(db, type, [BIG - 1, BIG, BIG + 1, BIG, 0, 7])
    in_subquery = ":owner in (select a from t as u where u.id = t.id)"
    found = {test: ids_or_error(db, test, BIG) for test in [*EXACT_FORMS, in_subquery]}
    assert found == {test: [1, 3] for test in found}


@pytest.mark.parametrize(("type", "owner"), [("bigint", " "), ("int", "7abc"), ("int", "7e0"), ("decimal(9)", "abc")])
def test_an_owner_that_is_no_whole_number_gets_no_numbered_tenants_rows_in_any_expression(db, type, owner):
    tenants(db, type, [0, 7])
    found = {test: ids_or_error(db, test, owner) for test in EXACT_FORMS}
    assert found == {test: [] for test in found}
    assert "does not fit the type" in str(ids_or_error(db, "a = cast(:owner as unsigned)", owner))


@pytest.mark.parametrize("test", UNKNOWN_FORMS)
def test_any_other_use_is_exact_or_names_a_cure_that_works(db, test):
    tenants(db, "bigint", [BIG - 1, BIG, BIG + 1, 7])
    assert ids_or_error(db, test, 7) == [3]
    for owner, ids in ((BIG, [1]), (" ", []), ("7abc", [])):
        found = ids_or_error(db, test, owner)
        assert found == ids or "write cast(:owner as unsigned)" in str(found)
    assert ids_or_error(db, test.replace(":owner", "cast(:owner as unsigned)"), BIG) == [1]


@pytest.mark.parametrize("owner", [BIG, "acme", " ", "1.5"])
def test_an_owner_is_found_in_text_and_json(db, owner):
    rows = [(index, id, f'{{"tenant": "{id}"}}') for index, id in enumerate([str(owner), str(BIG + 1), "ACME", "1.50"])]
    db.create("t", "id int, a varchar(20), doc json", rows)
    for test in [
        "a = :owner",
        "json_extract(doc, '$.tenant') = :owner",
        "lower(a) = lower(:owner) and id <> 2",
        "find_in_set(:owner, cast(a as binary))",
        "concat(a, '/x') like concat(:owner, '/%')",
        "md5(a) = md5(:owner)",
        "a between cast(:owner as char) and cast(:owner as char)",
    ]:
        assert ids_or_error(db, test, owner) == [0], test


def test_an_owner_is_compared_exactly_with_a_list_param(db):
    listed = dataset(db, "select 1 from dual where :owner in (:ids) or :owner in :ids", params={"ids": list[int]})
    assert [first_column(listed, str(BIG), params={"ids": ids}) for ids in ([BIG, 1], [BIG + 1, 1], [])] == [
        [1],
        [],
        [],
    ]


def test_an_owner_may_be_a_column_of_the_result(db):
    assert first_column(dataset(db, "select :owner as me, 1"), "acme") == ["acme"]


def test_an_owner_under_another_name_is_not_compared_as_a_double(db):
    tenants(db, "bigint", [BIG, BIG + 1])
    query = "select id, a, {} as me from t having me in (a, a + 0)"
    with pytest.raises(JobError, match="take :owner for another owner's number"):
        first_column(dataset(db, query.format(":owner")), str(BIG))
    assert first_column(dataset(db, query.format("cast(:owner as unsigned)")), str(BIG)) == [0]


@pytest.mark.parametrize("charset", ["utf8mb3", "latin1", "utf8mb4"])
def test_an_owner_is_looked_up_in_the_index_whatever_its_character_set(db, charset):
    db.create("t", f"id int primary key, tenant varchar(9) charset {charset}, pad text, key (tenant)")
    db.execute(f"insert into t select n, concat('é', n), '' from ({db.numbers(2000)}) as numbers", "analyze table t")
    for test in ("tenant = :owner", ":owner = t.tenant", "tenant in (:owner, 'none')"):
        query = f"select * from t where {test}"
        assert [first_column(dataset(db, query), owner) for owner in ("é7", "É7", "e7", "Ж😀")] == [[7], [], [], []]
        relation = Relation(query=query, params={"owner": Value("é7", Owner)})
        with closing(open_source(db.url).connect()) as session:
            columns = tuple(session.describe(relation))
            session.fetch(Select(relation, columns, columns), lambda block: None)
            assert sum(int(row["Value"]) for row in session._run("show status like 'Handler_read%next'")) < 10


@pytest.mark.parametrize("key", ["", ", key (tenant)", ", unique key (tenant)", ", primary key (tenant)"])
@pytest.mark.parametrize("test", ["tenant = :owner", ":owner = tenant", "tenant in (:owner)"])
def test_an_owner_that_is_no_number_never_gets_a_numbered_tenants_rows(db, key, test):
    db.create("t", f"tenant bigint{key}", [[n] for n in range(50)])
    tenants = dataset(db, f"select * from t where {test}")
    assert first_column(tenants, "1") == [1]
    for owner in ("1abc", "abc", "é'\\", "1" + "x" * 200, "1\n2", "1\x01", "1😀", " "):
        try:
            assert first_column(tenants, owner) == [], owner
        except JobError as error:
            assert error.code == "invalid_request"


@pytest.mark.parametrize("owner", ["7", str(BIG)])
def test_an_index_that_ignores_spaces_does_not_let_a_padded_number_in(db, owner):
    db.create("t", "id int, a varchar(30) collate utf8mb4_bin, key (a)", enumerate([owner, f"{owner} ", *"abcdefgh"]))
    assert ids_or_error(db, "a = :owner", owner) == [0]


@pytest.mark.parametrize("type", ["varchar(9)", "char(9) charset latin1", "varbinary(9)", "enum('acme', 'zeta')"])
def test_an_index_does_not_let_a_lookalike_owner_in(db, type):
    db.create("t", f"id int, tenant {type} primary key", enumerate(["acme", "zeta"]))
    tenants = dataset(db, "select id from t where tenant = :owner")
    assert [first_column(tenants, owner) for owner in ("acme", "ACME", "acme ", "ácme", "1")] == [[0], [], [], [], []]
