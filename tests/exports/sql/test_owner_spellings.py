"""However a tenant's query is spelled, and whatever the owner is called, it gives that owner's rows or is refused."""

import os
import random
from contextlib import closing
from itertools import product

import pytest

from exportjobs import JobError
from exportjobs.exports.model.conditions import Owner, Value
from exportjobs.exports.sources import open_source
from exportjobs.exports.sql.select import Relation, Select
from tests.support.databases import Database

ROUNDS = int(os.environ.get("TEST_SPELLING_ROUNDS", "1"))
BIG = 1234567890123456789  # As a double, it equals both of its neighbours.
NUMBERS = [0, 7, BIG - 1, BIG, BIG + 1]
# Each form is tried with one owner of each family: a collation, a pattern or a number could confuse its members.
FAMILIES = [
    ["ann", "Ann", "ann ", "änn"],
    ["a_b", "aXb", "%", "a*", "a.b", "a\\b", "o'x", "[a]nn"],
    ["7", "007", "7abc", "7.0", "7 ", " 7", "7e0", str(BIG), str(BIG + 1)],
]
NAMES = [name for family in FAMILIES for name in family]
LOOSE = "CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false)"
TYPES = {
    "sqlite": ["text", "text collate nocase", "text collate rtrim", "integer"],
    "postgres": ["text", "citext", "varchar(30) collate loose", "bigint"],
    "mariadb": ["varchar(30)", "varchar(30) charset latin1", "varchar(30) collate utf8mb4_bin", "bigint"],
}
# `A` is the tenant's column and `O` is the owner. The column `b` holds the same as `A`, and `path` begins with it.
PLAIN = [
    "A = O",
    "O = A",
    "not (A <> O)",
    "A in (O)",
    "A in (O, O)",
    "O in (A, b)",
    "not (A not in (O))",
    "A in :owners",
]
PLAIN += ["A = O or A = O and id < 0", "case when A = O then 1 else 0 end = 1", "id between 0 and 99 and A = O"]
OTHERS = [
    "A between O and O",
    "A >= O and A <= O",
    "(A, 1) in ((O, 1), (O, 2))",
    "(1, A) = (1, O)",
    "(id, O) in ((id, A), (-1, A))",
    "((1, A)) = (1, O)",
    "A in (select O)",
    "A in (select O union select O)",
    "A = (select O)",
    "(A, 1) in (select O, 1)",
    "id in (select id from t where b in (select O from t))",
    "O in (select A)",
    "O in (select b from t) and O in (select b from t as u where u.id = t.id)",
    "(O, id) in (select b, id from t)",
    "a = b and b between O and O",
    "exists (select 1 from (select O as me union select O) as m where A in (me))",
    "id in (select max(id) from t group by id, a, b having max(A) between O and O)",
    "O in (select u.b from t as u where u.id = t.id)",
    "case A when O then 1 else 0 end = 1",
    "case O when A then 1 else 0 end = 1",
    "A = case when id >= 0 then O end",
    "nullif(A, O) is null",
    "exists (select 1 from (select O as me) as m where me = A)",
    "exists (select 1 from (select id as i, b who from t) as m where i = id and who between O and O)",
    "id in (select i from v where who between O and O)",
    "id in (with m(i, x) as (select id, b from t) select i from m where x in (select O))",
    "id in (with m as (select * from t) select id from m where (b, 1) = (O, 1))",
]
OWN = {
    "sqlite": ["A is O", "path like O || '/%'", "path glob O || '/*'", "instr(path, O || '/') = 1"],
    "postgres": ["A is not distinct from O", "path like O || '/%'", "path ~ ('^' || O || '/')", "A = any(:owners)"],
    "mariadb": ["A <=> O", "path like concat(O, '/%')", "path regexp concat('^', O, '/')", "field(O, A) = 1"],
}
OWN["postgres"] += [
    "O = any(array[A])",
    "starts_with(path, O || '/')",
    "path similar to O || '/%'",
    "strpos(path, O || '/') = 1",
]
OWN["mariadb"] += [
    "find_in_set(O, A)",
    "instr(path, concat(O, '/')) = 1",
    "strcmp(A, O) = 0",
    "locate(concat(O, '/'), path) = 1",
]
# An owner that is encoded can still be decoded, or be read as a pattern.
OWN["sqlite"] += [
    "A = json_extract(json_array(O), '$[0]')",
    "json_quote(A || '') glob '*' || json_quote(O) || '*'",
    "instr(json_array(A || ''), json_quote(O))",
]
OWN["mariadb"] += [
    "A = json_unquote(json_quote(O))",
    "A = json_value(json_array(O), '$[0]')",
    "A = unhex(hex(O))",
    "json_array(concat(A)) like concat('%', json_quote(O), '%')",
    "locate(json_quote(O), json_array(concat(A)))",
    "json_array(concat(A)) = json_array(O)",
]
COLUMNS = ["a", "t.a", "(a)", "coalesce(a, b)"]
OWNERS = [":owner"] * 4 + ["(:owner)", "/* mine */ :owner", "coalesce(:owner, :owner)"]


@pytest.fixture(scope="module", params=TYPES)
def db(request, tmp_path_factory):
    server = None if request.param == "sqlite" else request.getfixturevalue(request.param)
    with Database(request.param, server, tmp_path_factory.mktemp("source")) as db:
        if db.kind == "postgres":
            db.execute("CREATE EXTENSION citext", LOOSE)
        yield db


def ids_or_refusal(session, query, owner):
    params = {"owner": Value(owner, Owner), "owners": Value([owner], Owner, True)}
    relation, blocks = Relation(query=query, params=params), []
    try:
        session.begin([relation])
        columns = tuple(session.describe(relation))
        session.fetch(Select(relation, columns, columns), blocks.append)
    except JobError as error:
        return error
    return sorted(int(id) for block in blocks for id in block().values.to_series())


@pytest.mark.parametrize("place", range(4))
def test_any_spelling_gives_the_owners_rows_or_a_refusal(db, place):
    type, chance = TYPES[db.kind][place], random.Random(place)
    tenants = NUMBERS if "int" in type else NAMES
    rows = [(id, tenant, tenant, f"{tenant}/x") for id, tenant in enumerate(tenants)]
    db.execute("DROP VIEW IF EXISTS v")
    db.create("t", f"id integer, a {type}, b {type}, path {TYPES[db.kind][0] if 'int' in type else type}", rows)
    db.execute("CREATE INDEX by_a ON t (a)", "CREATE VIEW v AS SELECT id AS i, a AS who FROM t")
    wrong, answered = [], 0
    source = open_source(db.url)
    session = source.connect()
    cases = list(product(filter(db.has_syntax_for, PLAIN + OTHERS + OWN[db.kind]), FAMILIES)) * ROUNDS
    for form, family in cases:
        owner = chance.choice(family)
        casts = ["cast(:owner as char)" if db.kind == "mariadb" else "cast(:owner as text)"] * ("int" not in type)
        test = form.replace("A", chance.choice(COLUMNS)).replace("O", chance.choice(OWNERS + casts * 3))
        found = ids_or_refusal(session, f"select id from t where {test}", owner)
        if isinstance(found, JobError):
            session.close()
            session = source.connect()
            is_our_own = found.__cause__ is None
            is_mistyped = db.kind == "postgres" and ("int" in type or "collation" in str(found.__cause__))
            if (form in PLAIN and "int" not in type) or not (is_our_own or is_mistyped):
                wrong.append((test, owner, found, found.__cause__))
        elif found == [id for id, tenant in enumerate(tenants) if str(tenant) == owner]:
            answered += 1
        else:
            wrong.append((test, owner, [tenants[id] for id in found]))
    with closing(session):
        assert not wrong, "\n".join(map(str, wrong))
    assert answered > len(cases) / 10


ME = "exists (select 1 from (select :owner as me) as m where me = {})"
# For each database: a condition, an owner, and the ids that it gives or the words of its refusal.
EXAMPLES = {
    "sqlite": [
        (ME.format("n") + " and id + 1 > 0", "7", [1]),
        (ME.format("coalesce(n, 0)"), "7", "find no number equal"),
        (ME.format("coalesce(n, 0)").replace(":owner", "cast(:owner as integer)"), "7", [1]),
        (":owner in (select value from json_each(t.ids))", "7", "find no number equal"),
        (":owner in (select value from json_each(json_array(n)))", "7", "find no number equal"),
        ("ids ->> 0 in (select value from json_each(:owners))", "7", "find no number equal"),
        ("n in (with recursive s(n) as (select :owner union select n from s) select n from s)", "7", [1]),
        ("n = cast(replace(:owner, 'u', '') as integer)", "u7", [1]),
        ("n = cast(replace(:owner, 'u', '') as integer)", "007", "does not fit"),
        ("untyped in (select :owner)", "7", "find no number equal"),
        ("abs(n) = nullif(:owner, '')", "7", "find no number equal"),
        ("n in (select value from json_each(:owners))", "7", [1]),
        ("n in (select value from json_each(:owners))", "007", "another owner's number"),
    ],
    "postgres": [
        ("n = any(:owners::bigint[])", "7", [1]),
        ("n = any(:owners::bigint[])", "007", "does not fit"),
        ("array[n] @> array[:owner]::bigint[]", "7", [1]),
        ("array[n] @> array[:owner]::bigint[]", "007", "another owner's number"),
        ("n = cast(nullif(:owner, '') as bigint)", "007", "another owner's number"),
        ("n = (select :owner)::bigint", "007", "another owner's number"),
        ("n in (select me::bigint from unnest(:owners::text[]) as me)", "007", "another owner's number"),
        ("n = to_number(:owner, '999')", "007", "another owner's number"),
        ("name = any(:owners::text[])", "ann", [1]),
        ("split_part(name, :owner, 1) = ''", "ann", [1]),
        ("replace(name, :owner, '') = ''", "ann", [1]),
    ],
    "mariadb": [
        ("json_contains(json_array(name), json_array(:owner))", "ann", [1]),
        ("json_contains(json_object('to', name), json_object('to', :owner))", "Ann", [2]),
        ("json_contains(json_array(json_array(name)), json_array(json_array(:owner)))", "ann", [1]),
        ("json_array(name) like concat('%', json_quote(:owner), '%')", "a_n", "as a wildcard"),
        ("hex(name) = hex(:owner)", "ann", [1]),
        ("name = replace(:owner, '-', '')", "a-nn", [1]),
        ("cast(name as binary) = unhex(replace(:owner, '-', ''))", "61-6e-6e", [1]),
    ],
}


def test_arrays_json_and_computed_numbers_give_the_owners_rows_or_a_refusal(db):
    name = db.pick(postgres="citext", other="varchar(9)")
    columns = f"id integer, name {name}, n bigint, ids text, untyped {db.pick(sqlite='', other='integer')}"
    db.execute("DROP VIEW IF EXISTS v")
    db.create("t", columns, [(1, "ann", 7, "[7]", 7), (2, "Ann", 8, "[8]", 8)])
    for test, owner, expected in [example for example in EXAMPLES[db.kind] if db.has_syntax_for(example[0])]:
        with closing(open_source(db.url).connect()) as session:
            found = ids_or_refusal(session, f"select id from t where {test}", owner)
        assert expected in str(found) if isinstance(expected, str) else found == expected, (test, owner, found)


SPLICES = {
    "sqlite": [
        "json_extract(acl, '$.' || :owner) is not null",
        """json_extract(acl, '$."' || :owner || '"') is not null""",
        """name in (select value from json_each('["' || :owner || '"]'))""",
        "acl ->> :owner is not null",
        "json_type(acl, printf('$.%s', :owner)) is not null",
    ],
    "postgres": [
        """jsonb_build_array(name) @> ('["' || :owner || '"]')::jsonb""",
        """jsonb_build_array(name) <@ cast(concat('["', :owner, '"]') as jsonb)""",
        """jsonb_build_array(name) <@ format('["%s"]', :owner)::jsonb""",
        "name = any(('{' || :owner || '}')::text[])",
        "acl::jsonb @? ('$.' || :owner)::jsonpath",
    ],
    "mariadb": [
        """json_contains(json_array(name), concat('"', :owner, '"'))""",
        """json_overlaps(json_array(name), concat('["', :owner, '"]'))""",
    ],
}
CURES = {
    "sqlite": ["exists (select 1 from json_each(acl) where key = :owner)"],
    "postgres": [
        "name = any(array[:owner])",
        "jsonb_build_array(name) @> jsonb_build_array(:owner::text)",
        "acl::jsonb ? :owner",
    ],
    "mariadb": ["json_contains(json_keys(acl), json_quote(:owner))"],
}


def test_an_owner_that_is_joined_into_json_or_an_array_cannot_spell_another(db):
    rows = [(1, "ann", '{"ann": {"x": 1}}'), (2, "b.c@d.org", '{"b.c@d.org": 1}')]
    db.execute("DROP VIEW IF EXISTS v")
    db.create("t", "id integer, name varchar(20), acl text", rows)

    def found(test, owner):
        with closing(open_source(db.url).connect()) as session:
            return ids_or_refusal(session, f"select id from t where {test}", owner)

    for test in filter(db.has_syntax_for, SPLICES[db.kind]):
        assert found(test, "ann") == [1], test
        for owner in ("\\u0061nn", 'x", "ann', 'ann"."x', "x,ann", "ann.x", "*", "$"):
            assert (ids := found(test, owner)) == [] or "as punctuation" in str(ids), (test, owner, ids)
        if "\"'" in test:  # Within quotes, an address is plain text.
            assert found(test, "b.c@d.org") == [2], test
    for test in CURES[db.kind]:
        assert (found(test, "b.c@d.org"), found(test, "\\u0061nn")) == ([2], []), test
