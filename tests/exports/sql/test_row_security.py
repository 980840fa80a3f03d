"""A dataset that leaves its tenants to row-level security fails if no policy binds its user."""

from datetime import date

import pytest
from click.testing import CliRunner

from exportjobs import Bundle, ConfigError, JobError, SqlDataset, testing
from exportjobs.cli import main
from tests.support.databases import Database

SETUP = "select set_config('app.tenant', :tenant::text, true)"
TENANT = "current_setting('app.tenant')::int"
CURE = "row-level security does not bind .* force row level security"
SECURED = f"alter table {{0}} enable row level security; create policy own on {{0}} using (tenant = {TENANT})"


@pytest.fixture(scope="module")
def db(postgres):
    """`db.url` is of a user whom the policies bind. `db.owner_url` is of the owner of every table and view."""
    with Database("postgres", postgres, None) as db:
        db.owner, db.owner_url = db.create_user("CREATE ON SCHEMA public")
        db.execute(
            f"set role {db.owner}",
            "create table invoices as select n as id, n % 2 + 7 as tenant, current_date as day"
            " from generate_series(1, 4) as n",
            "create table forced as table invoices; create table unswitched as table invoices",
            "create table parted (like invoices) partition by range (id)",
            "create table rest partition of parted default",
            "insert into parted table invoices; create table countries as select 1 as id",
            *map(SECURED.format, ["invoices", "forced", "unswitched", "parted"]),
            "alter table forced force row level security; alter table unswitched disable row level security",
            f"create function my_tenant() returns int stable language plpgsql as $$ begin return {TENANT}; end $$",
            "create view everyones as table invoices",
            "create view mine as select * from invoices where tenant = my_tenant()",
            "create view invokers with (security_invoker) as table invoices",
            "create materialized view stored as table everyones",
            "create table shared as select 1 as one; create policy anyone on shared using (true)",
            "alter table shared enable row level security, force row level security",
            "create function listed() returns setof invoices language plpgsql"
            " as $$ begin return query table invoices; end $$",
            "create function total() returns bigint stable language plpgsql"
            " as $$ begin return (select sum(id) from invoices); end $$",
            "create function doubled(n int) returns int immutable language plpgsql as $$ begin return 2 * n; end $$",
            f"grant select on all tables in schema public to {db.reader}; reset role",
            f"grant {db.reader} to {db.owner}",
        )
        yield db


def dataset(url, rows, setup=SETUP, name="t", **options):
    options["query" if " " in rows else "table"] = rows
    return SqlDataset(name, source=url, setup=setup, context={"tenant": int, "language": (str, "en")}, **options)


def ids(dataset):
    lines = testing.run(dataset, context={"tenant": 7}).content.split()[1:]
    return sorted(int(line.split(b",")[0]) for line in lines)


@pytest.mark.parametrize(
    ("user", "rows"),
    [
        ("owner_url", "invoices"),
        ("owner_url", "parted"),
        ("owner_url", "select id, :tenant as tenant from invoices where :language = 'en'"),
        ("owner_url", "select id from forced union all select id from invoices"),
        ("admin_url", "forced"),
        ("url", "everyones"),
        ("url", "unswitched"),
        ("url", "rest"),
        ("url", "stored"),
        ("url", "select id from everyones, shared where id > 0"),
        ("url", "select id from rest, shared where id > 0"),
        ("owner_url", "select id from listed()"),
        ("owner_url", "select (listed()).id"),
        ("owner_url", "select total() from countries"),
        ("owner_url", "select id from invoices left join forced using (id) where forced.day is null"),
        ("owner_url", "select invoices.id from invoices join forced using (day)"),
        ("owner_url", "select id, (select max(id) from forced) as top from invoices"),
        ("owner_url", "select (select sum(id) from invoices) from forced"),
    ],
)
def test_a_policy_that_does_not_bind_fails_the_job_and_the_check(db, user, rows):
    unbound = dataset(getattr(db, user), rows)
    with pytest.raises(JobError, match=CURE):
        ids(unbound)
    with pytest.raises(ConfigError, match=CURE):
        unbound.check()


@pytest.mark.parametrize(
    ("user", "rows", "setup"),
    [
        ("url", "invoices", SETUP),
        ("url", "parted", SETUP),
        ("owner_url", "forced", SETUP),
        ("owner_url", "mine", SETUP),
        ("url", "invokers", SETUP),
        ("url", "select id from invoices, shared", SETUP),
        ("url", f"select id from stored where tenant = {TENANT}", SETUP),
        ("owner_url", "select id from forced, generate_series(1, 1)", SETUP),
        ("owner_url", "select id from invoices where tenant = :tenant", SETUP),
        ("owner_url", f"select id from invoices where tenant = (select {TENANT})", SETUP),
        ("owner_url", "select id, total() from forced order by day", SETUP),
        ("owner_url", "select n * (my_tenant() - 5) from generate_series(1, 2) as n", SETUP),
        ("owner_url", "select doubled(n) from generate_series(1, 2) as n", SETUP),
        ("owner_url", "invoices", f"{SETUP}; set local role READER"),
    ],
)
def test_it_runs_if_anything_keeps_the_tenants_apart(db, user, rows, setup):
    apart = dataset(getattr(db, user), rows, setup.replace("READER", db.reader))
    assert ids(apart) == [2, 4]
    apart.check()


def test_a_dataset_with_no_tenants_or_with_a_schema_or_role_for_each_is_left_alone(db):
    assert ids(dataset(db.owner_url, "invoices", setup=())) == [1, 2, 3, 4]
    by_schema = "select set_config('search_path', 'tenant_' || :tenant || ', public', true)"
    assert ids(dataset(db.owner_url, "invoices", by_schema)) == [1, 2, 3, 4]
    by_role = f"{SETUP}, set_config('role', case :tenant when 7 then '{db.reader}' end, true)"
    assert dataset(db.owner_url, "invoices", by_role).check() is None
    assert ids(dataset(db.owner_url, "invoices", by_role)) == [2, 4]


def test_a_query_that_goes_by_only_some_of_what_the_setup_hands_over_is_checked(db):
    setup = f"{SETUP}, set_config('app.language', :language, true)"
    with pytest.raises(JobError, match=CURE):
        ids(dataset(db.owner_url, "select id from invoices where :language = 'en'", setup))


def test_each_member_of_a_bundle_is_judged_alone(db):
    def run(*tables):
        members = [dataset(db.owner_url, table, name=table) for table in tables]
        return testing.run(Bundle("all", members), context={"tenant": 7})

    assert run("forced", "countries").job.status == "succeeded"
    with pytest.raises(JobError, match=CURE):
        run("forced", "invoices")


def test_the_check_needs_no_params(db):
    with pytest.raises(ConfigError, match=CURE):
        dataset(db.owner_url, "select * from invoices where day >= :day", params={"day": date}).check()


def test_the_command_reports_it(db, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = [f'source = "{db.owner_url}"', 'table = "invoices"', 'context = { tenant = "int" }', f'setup = "{SETUP}"']
    (tmp_path / "jobs.toml").write_text("\n".join(["[datasets.invoices]", *lines]))
    result = CliRunner().invoke(main, ["check", "--config", "jobs.toml"])
    assert result.exit_code == 1
    assert "dataset invoices: FAULT: row-level security does not bind" in result.output
