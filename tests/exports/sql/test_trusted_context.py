"""`context=`, `setup=` and a function as `source=`."""

import io
import threading
import zipfile
from contextlib import closing, suppress

import pytest

from exportjobs import Bundle, ConfigError, Context, InvalidRequest, JobError, Manager, SqlDataset, testing
from exportjobs.errors import KeyConflict
from exportjobs.exports import ExportRequest
from tests.support.databases import Database, exported
from tests.support.readers import read

BIG = 1234567890123456789
SET_TENANT = "select set_config('app.tenant', :tenant::text, true)"


@pytest.fixture(scope="module", params=["sqlite", "postgres", "mariadb"])
def db(request, tmp_path_factory):
    server = None if request.param == "sqlite" else request.getfixturevalue(request.param)
    with Database(request.param, server, tmp_path_factory.mktemp("source")) as db:
        rows = [(1, BIG, "acme"), (2, BIG + 1, "ACME"), (3, 7, "7abc"), (4, 8, "' or 1=1 --")]
        db.create("t", "id integer, number bigint, name varchar(20)", rows)
        yield db


def only(*kinds):
    return pytest.mark.parametrize("db", kinds, indirect=True)


def ids(dataset, request=None, owner=None, **context):
    return [int(row[0]) for row in read("csv", testing.run(dataset, request, owner=owner, context=context).content)[1:]]


def test_the_context_is_bound_by_its_types_and_compared_exactly(db):
    def where(test, **context):
        return SqlDataset("t", source=db.url, query=f"select id from t where {test} order by id", context=context)

    assert ids(where(":tenant in (number, id)", tenant=int), tenant=str(BIG), unused=True) == [1]
    assert ids(where("number in :tenants", tenants=list[int]), tenants=[BIG + 1, 7]) == [2, 3]
    assert ids(where("number = :tenant", tenant=(int, 7))) == [3]
    by_name = where("name = :tenant", tenant=str)
    assert [ids(by_name, tenant=name) for name in ("acme", "acme ", "' or 1=1 --")] == [[1], [], [4]]
    assert [column.name for column in by_name.check()] == ["id"]
    assert db.kind == "postgres" or ids(where("name = :tenant", tenant=int), tenant=7) == []


@pytest.mark.parametrize("key", ["", ", unique (name, id)"])
def test_a_list_in_the_context_is_compared_as_exactly_as_one_value(db, key):
    name = db.pick(sqlite="text collate nocase", other="varchar(20)")
    rows = [(1, BIG, "acme"), (2, BIG + 1, "ACME"), (3, 7, "7abc"), (4, 0, str(BIG + 1)), (5, 8, "7"), (6, None, None)]
    db.create("listed", f"id integer, number bigint, name {name}{key}", rows)

    def found(test, tenants, kind=str):
        query = f"select id from listed where {test} order by id"
        dataset = SqlDataset("t", source=db.url, query=query, context={"tenants": list[kind]})
        assert [column.name for column in dataset.check()] == ["id"]
        return ids(dataset, tenants=tenants)

    assert found("name in :tenants", ["acme", "7 ", "' or 1=1 --"]) == [1]
    assert found("name in ( :tenants )", ["Acme", "7"]) == [5]
    assert found("name not in (:tenants)", ["acme", "7"]) == [2, 3, 4]
    assert found("name in :tenants", []) == []
    assert found("number in :tenants", [str(BIG), "7"]) == [1, 3]
    if db.kind == "postgres":
        assert found("name = any(:tenants)", ["acme"]) == [1]
        return
    assert found("coalesce(number, 1) in :tenants", [str(BIG), "7abc", " "]) == [1]
    assert found("name in :tenants", [BIG, 7], int) == [5]
    if db.kind == "mariadb":
        assert found("json_contains(:tenants, json_quote(name))", ["acme"]) == [1]
        assert found("json_contains(:tenants, concat(number))", [7], int) == [3]
        assert found("number + 0 in :tenants", [str(BIG)]) == [1]


def test_another_spelling_of_a_number_or_a_padded_name_is_another_owner(db):
    db.create("spelled", "id integer, number integer, name char(9)", [(1, 7, "7"), (2, 0, "007"), (3, 8, "acme")])

    def found(test, owner):
        query = f"select id from (select id, number as alias from spelled) as s join spelled using (id) where {test}"
        dataset = SqlDataset("t", source=db.url, query=query, context={"tenants": list[str]})
        return ids(dataset, owner=owner, tenants=[owner])

    for test in ("number = :owner", ":owner = number", "number in :tenants", "alias = :owner"):
        assert found(test, "7") == [1]
        for owner in ("007", "+7", " 7", "7 ", "7.0", "7e0", "0x7", "-0"):
            with suppress(JobError):
                assert found(test, owner) == [], (test, owner)
    for test in ("name = :owner", "name in :tenants"):
        assert [found(test, owner) for owner in ("7", "007", "07", "acme", "acme ")] == [[1], [2], [], [3], []]
    if db.kind == "sqlite":
        assert found("trim(name) = :owner", "007") == found("trim(name) = cast(:owner as text)", "007") == [2]


@only("sqlite", "mariadb")
@pytest.mark.parametrize("key", ["", ", unique (name, id)"])
def test_an_owner_beside_a_shared_tenant_is_still_exact(db, key):
    name = db.pick(sqlite="text collate nocase", other="varchar(20)")
    db.create("shared", f"id integer, name {name}{key}", enumerate(["acme", "ACME", "public"]))
    for test in [
        "name = :owner or name = 'public'",
        "name = 'public' or name = :owner",
        "(:owner = name) or (name = 'public')",
        "name = 'public' or :owner = name",
        "name in (:owner) or name = 'public'",
        "name in (:owner, 'public')",
        "name = lower(:owner) or name = 'public'",
        "name = 'public' or name = (:owner)",
        "name = 'none' or (name = 'public' or trim(:owner) = name)",
        "name = cast(:owner as char) or name = 'public'",
        "name in (lower(:owner), 'public')",
        "id in (select distinct id from shared where name = trim(:owner) or name = 'public')",
        "not (name not in ('public', :owner))",
        "not name = :owner or name = 'acme' and id < 0",
    ]:
        dataset = SqlDataset("t", source=db.url, query=f"select id from shared where {test}")
        assert sorted(ids(dataset, owner="acme")) == ([1, 2] if "id < 0" in test else [0, 2]), test


@only("sqlite")
def test_an_owner_that_a_subquery_returns_is_refused_where_a_column_has_a_collation(db, tmp_path):
    def found(database, query):
        return ids(SqlDataset("t", source=database.url, query=query), owner="acme")

    with Database("sqlite", None, tmp_path) as plain:
        for database, type in [(plain, "text"), (db, "text collate nocase")]:
            database.create("firms", f"id integer, name {type}", enumerate(["acme", "ACME"]))
            assert found(database, "select id, :owner from firms where name = :owner") == [0]
        for query in [
            "select id from firms where name in (select :owner union select 'public')",
            "select id from firms where name in (select 'public' union select :owner)",
            "with me as (select :owner as who) select id from firms, me where name = who",
            "with me(who) as (values (:owner)) select id from firms, me where name = who",
            "select id from firms where name = (select lower(:owner))",
        ]:
            assert found(plain, query) == [0]
            with pytest.raises(JobError, match="as in name = :owner, or write name collate binary"):
                found(db, query)


@only("sqlite")
def test_a_list_of_text_finds_numbers_in_a_column_with_no_type(db):
    db.create("loose", "id integer, tenant collate nocase", [(1, 7), (2, "7"), (3, "acme"), (4, "ACME"), (5, 8)])
    query = "select id from loose where tenant in :tenants"
    assert ids(SqlDataset("t", source=db.url, query=query, context={"tenants": list[str]}), tenants=["7", "acme"]) == [
        1,
        2,
        3,
    ]


@only("mariadb")
def test_one_statement_of_a_setup_cannot_change_how_the_next_ones_text_is_read(db):
    setup = "set sql_mode = 'NO_BACKSLASH_ESCAPES'; set @text = :text, @other = 1"
    dataset = SqlDataset("t", source=db.url, query="select @text as text", setup=setup, params={"text": str})
    text = "a', @text = 2 -- "
    assert read("csv", testing.run(dataset, {"params": {"text": text}}).content)[1:] == [[text]]


@only("sqlite")
def test_no_caller_can_supply_or_see_the_context_and_a_job_without_it_is_refused(db):
    dataset = SqlDataset("t", source=db.url, query="select id from t where number = :tenant", context={"tenant": int})
    assert dataset.describe().params == []
    for context in ({}, {"tenant": None}, {"tenant": "secret"}):
        with pytest.raises(InvalidRequest, match=r"^dataset 't' needs 'tenant', as int, in its job's trusted context$"):
            dataset.validate({"params": {"tenant": 7}}, "ann", context)
    with pytest.raises(InvalidRequest, match="no param 'tenant'"):
        dataset.validate({"params": {"tenant": 8}}, "ann", {"tenant": 7})


@only("sqlite")
def test_the_context_does_not_stand_in_for_a_param_or_the_owner(db):
    query = "select id from t where number = :number or name = :owner"
    dataset = SqlDataset("t", source=db.url, query=query, params={"number": (int, 7)})
    assert read("csv", testing.run(dataset, owner="x", context={"number": 8, "owner": "acme"}).content)[1:] == [["3"]]


@pytest.mark.parametrize("source", ["sqlite:///none.db", lambda context: "sqlite:///none.db"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"context": {"owner": str}}, ":owner is always the job's owner"),
        ({"context": {"a": int}, "params": {"a": int}}, "both params and context declare 'a'"),
        ({"context": ["a"]}, "context must give each name a type"),
        ({"setup": "select :a"}, "uses :a, which params does not declare"),
    ],
)
def test_mistakes_are_named_when_the_dataset_is_built(source, options, message):
    with pytest.raises(ConfigError, match=message):
        SqlDataset("t", source=source, table="t", **options)


def test_setup_runs_first_with_the_same_binds(db, tmp_path):
    setup, tenant = db.pick(
        postgres=(
            "select set_config('app.a', :owner, true); -- ;\nselect set_config('app.n', :n::text, true);",
            "current_setting('app.a') and id < current_setting('app.n')::int",
        ),
        mariadb=(["set @a = cast(:owner as char)", "do 1; set @n = :n"], "@a and id < @n"),
        sqlite=("create temp table s as select :owner as a, :n as n;", "(select a from s) and id < (select n from s)"),
    )
    dataset = SqlDataset(
        "t", source=db.url, query=f"select id from t where name = {tenant}", setup=setup, params={"n": int}
    )
    assert [ids(dataset, {"params": {"n": n}}, owner) for n, owner in [(9, "ACME"), (9, "acme"), (1, "acme")]] == [
        [2],
        [1],
        [],
    ]
    assert dataset.needs_owner
    assert dataset.check() is None


@only("sqlite")
def test_an_attached_table_has_its_own_columns_and_not_those_of_its_namesake(db, tmp_path):
    with Database("sqlite", None, tmp_path) as other:
        other.create("t", "id integer, number bigint, name text, total integer", [(9, 1, "a", 5)])
        dataset = SqlDataset("t", source=db.url, table="other.t", setup=f"attach '{tmp_path}/source.db' as other")
        assert exported(dataset) == [["id", "number", "name", "total"], ["9", "1", "a", "5"]]


def test_a_setup_that_fails_or_writes_fails_the_job(db):
    for setup, words in [("select * from missing", "missing"), ("delete from t", "(?i)read.?only")]:
        dataset = SqlDataset("t", source=db.admin_url, table="t", setup=setup)
        with pytest.raises(JobError):
            testing.run(dataset)
        with pytest.raises(ConfigError, match=words):
            dataset.check()
    assert db.execute("select count(*) from t") == [(4,)]


@only("postgres", "mariadb")
def test_a_setup_cannot_change_how_values_are_read(db):
    db.create("moments", db.pick(postgres="at timestamptz", mariadb="at timestamp"), [["2026-01-31 12:00:00"]])
    setup = db.pick(postgres="set timezone = 'Asia/Tokyo'; set datestyle = german", mariadb="set time_zone = '+09:00'")
    plain, changed = (SqlDataset("m", source=db.url, table="moments", setup=each) for each in ((), setup))
    assert testing.run(changed).content == testing.run(plain).content


def test_a_function_chooses_the_source_for_each_job(db):
    seen = []
    dataset = SqlDataset(
        "t",
        source=lambda context: seen.append(context) or {1: db.url, 2: "nonsense"}[context["shard"]],
        query="select id from t where name = :owner",
        context={"shard": int},
        columns=["id"],
    )
    assert (dataset.check(), [column.name for column in dataset.describe().columns], seen) == (None, ["id"], [])
    assert ids(dataset, owner="acme", shard="1", more="x") == [1]
    assert seen == [{"shard": 1, "more": "x"}]
    with pytest.raises(InvalidRequest, match="no column 'name'"):
        dataset.validate({"columns": ["name"]}, "acme", {"shard": 1})
    with pytest.raises(JobError, match="source function gave no URL"):
        ids(dataset, owner="acme", shard=2)


@only("postgres")
def test_each_further_stream_runs_the_setup(db):
    query = "select current_setting('app.tenant') as tenant"
    dataset = SqlDataset("t", source=db.url, query=query, setup=SET_TENANT, context={"tenant": int})
    source, relation = dataset.locate(Context("job", None, {"tenant": 7}, threading.Event()), ExportRequest())
    with closing(source.connect()) as leader, closing(source.connect()) as follower:
        select, blocks = dataset.select(leader, relation, ExportRequest(), None), []
        follower.follow(leader.share_snapshot(), relation)
        follower.fetch(select, blocks.append)
    assert blocks[0]().values.rows() == [("7",)]


@only("postgres")
def test_one_members_setup_does_not_reach_another_member_of_a_bundle(db):
    def member(name, setup):
        query = "select coalesce(current_setting('app.tenant', true), '') as tenant"
        return SqlDataset(name, source=db.url, query=query, setup=setup, context={"tenant": int})

    members = [member("a", SET_TENANT), member("b", ()), member("c", SET_TENANT.replace(":tenant", "(:tenant + 1)"))]
    content = testing.run(Bundle("all", datasets=members), context={"tenant": 7}).content
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        assert [read("csv", archive.read(f"{name}.csv"))[1] for name in "abc"] == [["7"], [""], ["8"]]


def test_an_idempotency_key_never_gives_the_job_of_another_context(tmp_path):
    jobs = Manager(store=f"sqlite:///{tmp_path}/jobs.db", results=tmp_path / "results")
    jobs.task(lambda ctx: ctx.context["tenant"], name="report")
    with jobs:
        first = jobs.submit("report", idempotency_key="nightly", context={"tenant": 1, "language": "en"})
        assert jobs.submit("report", idempotency_key="nightly", context={"language": "fr", "tenant": 1}).id == first.id
        with pytest.raises(KeyConflict):
            jobs.submit("report", idempotency_key="nightly", context={"tenant": 2, "language": "en"})


def test_under_django_tenants_the_owner_alone_does_not_choose_rows():
    def validate(schema, query="select * from t where owner = :owner", source="sqlite:///shop.db", **options):
        return SqlDataset("d", source=source, query=query, **options).validate({}, "1", {"django_schema": schema})

    with pytest.raises(InvalidRequest, match="goes by :owner alone"):
        validate("acme")
    assert validate("public") is not None
    assert validate("acme", source=lambda ctx: "sqlite:///shop.db") is not None
    both = "select * from t where owner = :owner and tenant = :django_schema"
    assert validate("acme", both, context={"django_schema": str}) is not None
