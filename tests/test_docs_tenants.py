"""The recipes of docs/tenants.md and the read replica, run on PostgreSQL as a user with only SELECT."""

from types import SimpleNamespace

import pytest
from werkzeug.test import Client as Browser

from exportjobs import JobError, SqlDataset, testing
from exportjobs.cli import config
from tests.support import pages
from tests.support.databases import Database
from tests.support.processes import eventually, free_port

SHOP = "postgresql://reporter@db/shop"


def recipe(words, url, address=SHOP, language="python"):
    blocks = pages.blocks("tenants.md", words) + pages.blocks("databases.md", words)
    [block] = [block for block in blocks if block.language == language]
    assert address in block.text
    return block.text.replace(address, url)


def built(name, url, address=SHOP):
    exec(recipe(f"{name} = ", url, address), names := {"SqlDataset": SqlDataset})
    return names[name]


def ids(dataset, **context):
    return [int(line.split(b",")[0]) for line in testing.run(dataset, context=context).content.splitlines()[1:]]


@pytest.fixture
def db(replicated):
    with Database("postgres", replicated, None) as db:
        db.create("invoices", "id integer, tenant bigint", [(1, 7), (2, 8), (3, 7)])
        yield db


@pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)
def test_jobs_belong_to_a_user_and_rows_to_the_users_tenant(db, jobs):
    users = {name: SimpleNamespace(name=name, tenant_id=id) for name, id in {"ann": 7, "bob": 7, "cat": 8}.items()}
    names = {"jobs": jobs, "signed_in_user": lambda request: users.get(request.headers.get("User"))}
    exec(recipe("def auth", db.url), names)
    browser = Browser(names["app"])

    def export(user):
        headers = {"User": user}
        path = browser.post("/v1/exports", json={"dataset": "invoices"}, headers=headers).location
        assert browser.get(path, headers={"User": "bob"}).status_code == 404
        with browser.get(eventually(lambda: browser.get(path, headers=headers).json.get("result"))) as file:
            return file.text

    assert [export("ann"), export("cat")] == ["id,tenant\n1,7\n3,7\n", "id,tenant\n2,8\n"]
    assert browser.post("/v1/exports", json={"dataset": "invoices"}).status_code == 401
    forged = {"dataset": "invoices", "context": {"tenant": 8}}
    assert browser.post("/v1/exports", json=forged, headers={"User": "ann"}).status_code == 422


def test_row_level_security(db, tmp_path):
    db.execute(recipe("create policy", "", "", "sql"))
    (tmp_path / "jobs.toml").write_text(recipe("[datasets.invoices]", db.url, language="toml"))
    dataset = config.load(tmp_path / "jobs.toml")[0].tasks["invoices"]
    assert [ids(dataset, tenant=tenant) for tenant in (7, 8, 9)] == [[1, 3], [2], []]


def test_a_schema_for_each_tenant(db):
    db.execute("""create schema a; create table a.invoices as select 10; create schema "B, a" """)
    db.execute("""create table "B, a".invoices as select 20""")
    dataset = built("by_schema", db.url)
    assert [ids(dataset, schema=schema) for schema in ("a", "B, a")] == [[10], [20]]
    for schema in ("missing", "missing, public"):
        with pytest.raises(JobError):
            ids(dataset, schema=schema)


def test_a_database_for_each_tenant(db):
    db.connection.close()
    with Database("postgres", db.server, None) as other:
        for tenant in (1, 2):
            other.execute(f"create database tenant_{tenant} template {db.name}")
            with other.connect(db.server.url(f"tenant_{tenant}")) as connection:
                connection.execute(f"delete from invoices where id <> {tenant}")
    dataset = built("by_database", db.url.removesuffix(db.name), SHOP.removesuffix("shop"))
    assert [ids(dataset, tenant=tenant) for tenant in (1, 2)] == [[1], [2]]


def test_a_read_replica(db):
    db.execute("drop table invoices", "create view invoices as select pg_is_in_recovery()::int")
    db.server.standby.catch_up()
    for port, is_standby in [(db.server.standby.port, 1), (free_port(), 0)]:
        url = db.url.replace(f"/{db.name}", f",127.0.0.1:{port}/{db.name}")
        assert ids(built("from_replica", url, "postgresql://reporter@primary,replica/shop")) == [is_standby]
