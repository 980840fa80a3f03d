"""The examples in the README and the docs, taken from the pages and run."""

import io
import json
import os
import re
import shlex
import sqlite3
import sys
import tomllib
import zipfile
from contextlib import closing
from datetime import date
from pathlib import Path
from types import SimpleNamespace

import click
import flask
import msgspec
import pytest
from werkzeug.test import Client as Browser

from exportjobs import Context, Job, Manager, SqlDataset, create_app, testing
from exportjobs.cli import config, main
from exportjobs.exports.datasets.demo import write_orders
from exportjobs.job import Delivery
from exportjobs.manifest import Manifest
from exportjobs.store import credentials
from tests.contrib.shop.site import open_shop
from tests.support import pages
from tests.support.django import in_own_process
from tests.support.processes import Process, eventually, free_port, program
from tests.support.readers import read, workbook
from tests.support.receiver import Receiver
from tests.support.service import EXPORTJOBS, Service, environment, serve
from tests.support.threaded import serving

COVERED = set()
OURS = re.compile(r"sqlite:///|http://127\.0\.0\.1:(?!800\d\b)")
SHOP = """
CREATE TABLE products (id INTEGER, name TEXT);
INSERT INTO products VALUES (1, 'anvil');
CREATE TABLE orders (id INTEGER PRIMARY KEY, tenant TEXT, placed DATE, status TEXT, total DECIMAL(10, 2));
INSERT INTO orders VALUES
    (1, 'acme', '2025-12-31', 'paid', 500), (2, 'acme', '2026-01-01', 'paid', 100.5),
    (3, 'acme', '2026-01-02', 'sent', 20), (4, 'other', '2026-01-03', 'paid', 700);
"""


def example(page, words, argument="text"):
    """Hand a test the one block of the page that holds these words."""
    [block] = pages.blocks(page, words)
    COVERED.add(block)
    return pytest.mark.parametrize(argument, [block.text], ids=[page])


def local(text, swaps=None):
    """The example with our own database and servers in place of those that it names."""
    text = re.sub(r'postgresql://[^"]*', "sqlite:///shop.db", text)
    for theirs, ours in (swaps or {}).items():
        assert theirs in text
        text = text.replace(theirs, ours)
    for address in re.findall(r"(?:\w+://|localhost:)[^\s\"']*", text):
        assert OURS.match(address), f"swap {address} for a server of the test's own"
    return text


def python(text, swaps=None, **names):
    exec(local(text, swaps), names)
    return names


def shell(text, swaps=None, **variables):
    """Run the lines in bash, and return what they print. Whatever they leave running is ended."""
    env = environment() | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "no_proxy": "*"} | variables
    with Process([program("bash"), "-ec", local(text, swaps)], "shell.log", env=env) as process:
        assert process.popen.wait(120) == 0, process.output
        return process.output


def ids(format, data, compression=None):
    return [int(row[0]) for row in read(format, data, compression)[1:]]


def export_through(browser, prefix, body=None, **options):
    """The file of an export, asked for over HTTP."""
    reply = browser.post(f"{prefix}/v1/exports", json=body or {}, **options)
    assert reply.status_code == 202, reply.text
    link = eventually(lambda: browser.get(reply.location, **options).json.get("result"))
    with browser.get(link) as file:
        return file.data


def shown(text, kind):
    """Read a reply from the docs as the type that the service sends, which must have each field that it shows."""
    given = json.loads(re.sub(r'_at": "…"', '_at": "2026-01-01T00:00:00Z"', text))
    value = msgspec.convert(given, kind)
    assert json.loads(msgspec.json.encode(value), object_hook=list) == list(given)
    return value


@pytest.fixture(autouse=True)
def shop(tmp_path, monkeypatch):
    """Each example runs in a new folder that holds shop.db."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GUNICORN_CMD_ARGS", "--no-control-socket")  # which would go in the home folder
    with closing(sqlite3.connect("shop.db")) as connection:
        connection.executescript(SHOP)


@pytest.fixture
def jobs():
    """A started manager with the `orders` that most pages assume."""
    jobs = Manager(webhook_allow=["127.0.0.1"])
    query = "select * from orders where tenant = :owner and placed >= :since"
    jobs.register(SqlDataset("orders", source="sqlite:///shop.db", query=query, params={"since": (date, date.min)}))
    with jobs:
        yield jobs


@pytest.fixture
def app(jobs):
    return create_app(jobs, auth=lambda request: "acme")


@pytest.fixture
def url(app):
    with serving(app) as url:
        yield url


@pytest.fixture
def demo_data():
    """As `scripts/run` leaves it, but smaller."""
    Path("exportjobs-data").mkdir()
    write_orders(Path("exportjobs-data/demo.db"), 40_001)


@example("bundles.md", "[datasets.account]", "toml")
@example("bundles.md", 'Bundle("account"')
def test_a_bundle_has_a_sheet_for_each_member(text, toml):
    Path("jobs.toml").write_text(toml)
    managers = python(text)["jobs"], config.load(Path("jobs.toml"))[0]
    files = [testing.run(jobs.tasks["account"], {"format": "xlsx"}, owner="acme").content for jobs in managers]
    assert [workbook(file).sheetnames for file in files] == [["orders", "products"], ["products"]]


@example("bundles.md", "TablesBundle(")
def test_a_bundle_of_tables_leaves_out_those_that_are_excluded(text):
    shop = python(text, jobs=Manager(), swaps={'["products"]': '["products"], allow=["acme"]'})["jobs"].tasks["shop"]
    assert workbook(testing.run(shop, {"format": "xlsx"}, owner="acme").content).sheetnames == ["orders"]


@example("querysets.md", "SelectDataset(")
def test_the_select_exports_a_tenants_rows(text):
    import sqlalchemy as sa
    from sqlalchemy import orm

    from exportjobs.contrib.sqlalchemy import SelectDataset

    engine = sa.create_engine("sqlite:///shop.db", poolclass=sa.pool.NullPool)

    class Order(orm.declarative_base()):
        __table__ = sa.Table("orders", sa.MetaData(), autoload_with=engine)

    db = SimpleNamespace(session=orm.sessionmaker(engine))
    jobs = python(text, jobs=Manager(), SelectDataset=SelectDataset, select=sa.select, Order=Order, db=db)["jobs"]
    assert ids("csv", testing.run(jobs.tasks["orders"], owner="acme").content) == [1, 2, 3]


@example("querysets.md", "QuerySetDataset(")
def test_the_queryset_exports_related_and_computed_columns(text, tmp_path):
    in_own_process(export_a_queryset, tmp_path, text)


def export_a_queryset(text):
    """The test shop's things stand for orders, and their status for a tenant."""
    order = open_shop("sqlite:///django.db", rows=12).Thing
    order.amount_due = lambda self: self.id * 2
    jobs = python(text, {"tenant=": "status="}, jobs=Manager(), Order=order)["jobs"]
    rows = read("csv", testing.run(jobs.tasks["orders"], owner="y").content)[1:]
    mine = order.objects.filter(status="y")
    assert mine
    assert {(int(id), int(due)) for id, _, _, due in rows} == {(each.id, each.id * 2) for each in mine}
    assert len(rows) == len(mine)


@example("bundles.md", "exportjobs.write(")
def test_a_task_writes_workbooks_into_its_own_archive(text):
    result = testing.run(python(text)["statements"])
    with zipfile.ZipFile(io.BytesIO(result.content)) as archive:
        assert [ids("xlsx", archive.read(name)) for name in archive.namelist()] == [[1], [2]]
    assert result.job.file.rows == 2


@example("columns.md", "[datasets.orders]", "toml")
@example("columns.md", "SqlDataset(")
def test_declared_columns_and_defaults_shape_the_file(text, toml):
    Path("jobs.toml").write_text(toml)
    for dataset in (python(text)["orders"], config.load(Path("jobs.toml"))[0].tasks["orders"]):
        result = testing.run(dataset, {"rows": 1})
        assert re.fullmatch(r"orders-\d{4}-\d\d-\d\d\.xlsx", result.job.file.name)
        assert read("xlsx", result.content) == [["id", "Amount"], [1, 500]]


@example("README.md", "curl")
def test_the_curl_exchange_downloads_the_demos_rows(text, demo_data, tmp_path):
    program("curl")
    with serve(tmp_path, "--demo") as demo:
        job = json.loads(shell(text, {"localhost:8000": f"127.0.0.1:{demo.port}"}))
    assert (job["status"], job["progress_percent"]) == ("succeeded", 100)
    assert ids("csv", Path("orders.csv").read_bytes()) == list(range(1, 40_001))


@example("README.md", "create_app")
def test_the_embedding_exports_one_tenants_rows(text):
    assert len(text.splitlines()) <= 10
    names = python(text)
    with names["jobs"] as jobs:
        headers = {"Authorization": f"Bearer {credentials.create_key(jobs.store, 'acme', False)}"}
        assert ids("csv", export_through(Browser(names["app"]), "", headers=headers)) == [1, 2, 3]


@example("datasets.md", "RowsDataset(")
def test_the_three_datasets_export(text):
    tasks = python(text)["jobs"].tasks
    files = {name: testing.run(dataset, owner="acme").content for name, dataset in tasks.items()}
    assert {name: ids("csv", file) for name, file in files.items()} == {
        "products": [1],
        "orders": [3, 2],
        "squares": list(range(100)),
    }


@example("rows.md", "duckdb")
def test_the_duckdb_recipe_exports_a_tenants_parquet_files(text, jobs):
    Path("sales").mkdir()
    for tenant in ("acme", "other"):
        file = testing.run(jobs.tasks["orders"], {"format": "parquet"}, owner=tenant).content
        Path(f"sales/{tenant}.parquet").write_bytes(file)
    sales = python(text, jobs=jobs)["jobs"].tasks["sales"]
    file = testing.run(sales, {"params": {"since": "2026-01-01"}}, owner="acme").content
    assert file == b"id,placed,total\n2,2026-01-01,100.50\n3,2026-01-02,20.00\n"


@example("datasets.md", '"webhook_url"')
def test_the_full_request_is_heeded(text, app):
    with Receiver() as receiver:
        file = export_through(Browser(app), "", json.loads(local(text, {"https://example.com/hook": receiver.url})))
        assert receiver.next().job["file"]["name"] == "orders.csv.gz"
    assert read("csv", file, "gzip") == [["id;total"], ["2;100.50"]]


@example("filters.md", '"order_by"')
def test_the_request_is_filtered_and_sorted(text, app):
    assert ids("csv", export_through(Browser(app), "", json.loads(text))) == [1, 2]


@example("formats.md", '"compression"')
def test_the_request_with_options_is_heeded(text, app):
    file = export_through(Browser(app), "", json.loads(text))
    assert read("csv", file, "gzip")[0] == ["id;tenant;placed;status;total"]


@example("commands.md", "[datasets.")
def test_the_toml_file_gives_its_datasets(text, monkeypatch):
    monkeypatch.setenv("SHOP_URL", "sqlite:///shop.db")
    Path("exportjobs.toml").write_text(local(text))
    jobs, is_open = config.load(Path("exportjobs.toml"))
    assert (jobs.settings.workers, is_open) == (4, False)
    assert ids("csv", testing.run(jobs.tasks["products"]).content) == [1]
    orders = testing.run(jobs.tasks["orders"], {"params": {"since": "2026-01-01"}}, owner="acme")
    assert ids("csv", orders.content) == [2, 3]


@example("tasks.md", "def statements")
def test_the_task_prints_its_outcome(text, capsys):
    python(text)
    file = b"acme, account 1, January 2026\nacme, account 2, January 2026\n"
    assert capsys.readouterr().out == f"succeeded 2 {file}\n"


@example("client.md", "export EXPORTJOBS_URL")
def test_the_export_command_saves_the_filtered_rows(text, url):
    shell(text, {"https://example.com/exports": url})
    assert ids("parquet", Path("orders.parquet").read_bytes()) == [2]


@example("client.md", "Client(")
@example("client.md", "client.submit", "then")
def test_the_client_saves_an_export_and_waits_for_a_task(text, then, jobs, url, capsys):
    @jobs.task(http=True)
    def statements(ctx: Context, *, month: date):
        return month.year

    names = python(text, {"https://example.com/exports": url})
    with names["client"]:
        python(then, **names)
    assert ids("parquet", Path("orders.parquet").read_bytes()) == [2, 3]
    assert capsys.readouterr().out.endswith("100\nsucceeded 2026\n")


@example("embedding.md", "register_blueprint")
@example("embedding.md", "before_request", "wall")
def test_the_flask_view_is_a_job_whose_link_passes_the_login_wall(text, wall):
    app = flask.Flask("shop")
    app.secret_key = "for this test"
    app.add_url_rule("/login", "login", lambda: flask.session.update(tenant="acme") or "Welcome")
    flasks = {name: getattr(flask, name) for name in ("request", "redirect", "url_for")}
    names = python(text + wall, app=app, build_pdf=lambda tenant: io.BytesIO(tenant.encode()), **flasks)
    member, visitor = app.test_client(), app.test_client()
    member.get("/login")
    with names["jobs"]:
        job = member.get("/statement").location
        link = eventually(lambda: member.get(job).json.get("result"))
        assert visitor.get("/exports/v1/jobs").location == "/login"
        with visitor.get(link) as file:
            assert file.data == b"acme"


@example("embedding.md", "Background(")
def test_background_wraps_a_plain_app(text, jobs):
    names = python(text, jobs=jobs, old_app=flask.Response("a,b"), user_of=lambda request: "acme", SECRET="for tests")
    names["old_app"].mimetype = "text/csv"
    job = jobs.wait(Browser(names["application"]).get("/report.csv").json["id"], 30)
    assert (job.file.name, job.file.bytes) == ("report.csv", 3)


# tests/replay/test_examples.py runs these.
COVERED.update(pages.blocks("README.md", "background"), pages.blocks("django.md", "background"))
COVERED.update(pages.blocks("guides/slow-view.md", ""), pages.blocks("guides/admin.md", ""))


def save(page):
    """Write each of a guide's files, which a comment on its first line names."""
    for block in pages.blocks(page, ""):
        if named := re.match(r"(?:#|<!--) (at the end of )?([\w/]+\.(?:py|toml|html))", block.text):
            with open(named[2].removeprefix("/srv/exports/"), "a" if named[1] else "w") as file:
                file.write(local(block.text.replace("https://exports.example.com", "http://127.0.0.1:9")))


def guide(page):
    """Hand a test the shell lines of a guide, whose files it must `save` and use."""
    blocks = pages.blocks(page, "")
    COVERED.update(block for block in blocks if block.text.startswith("# "))
    steps = [block.text for block in blocks if block.language in ("sh", "crontab")]
    return pytest.mark.parametrize(("page", "steps"), [(page, steps)], ids=[page])


VISIT = """
import mysite.wsgi
from django.contrib.auth.models import User
from django.core.management import call_command
from django.test import Client
from shop.exports import jobs
from shop.models import Order

call_command("check")
call_command("makemigrations", "shop")
call_command("migrate")
ann, bob = User.objects.create_superuser("ann"), User.objects.create_user("bob")
for customer in (ann, bob, ann):
    Order.objects.create(customer=customer, placed="2026-01-31", total="9.50")
browser = Client(SERVER_NAME="localhost")
assert browser.get("/").url == "/admin/login/?next=/"
browser.force_login(ann)
assert b"<export-button" in browser.get("/").content
browser.post("/exports/v1/exports", {"dataset": "orders", "format": "xlsx"}, "application/json")
listed = browser.get("/admin/shop/order/").content.decode()
action = listed.partition('<option value="export')[2].partition('"')[0]
browser.post("/admin/shop/order/", {"action": "export" + action, "_selected_action": [2]})
for name, job in zip(("admin.xlsx", "button.xlsx"), jobs.list(), strict=True):
    with jobs.open(jobs.wait(job.id, 60).id) as file, open(name, "wb") as saved:
        saved.write(file.read())
"""


@guide("guides/django-button.md")
def test_the_django_guide_makes_a_project_that_exports(page, steps):
    shell(steps[0])
    save(page)
    Path("visit.py").write_text(VISIT)
    shell("python visit.py")
    assert read("xlsx", Path("button.xlsx").read_bytes())[0] == ["ID", "Order date", "Total"]
    assert [ids("xlsx", Path(name).read_bytes()) for name in ("button.xlsx", "admin.xlsx")] == [[1, 3], [2]]


@guide("guides/nightly-export.md")
def test_the_cron_guide_writes_its_files(page, steps):
    by_hand, _, crontab, changes = steps
    with closing(sqlite3.connect("shop.db")) as shop:
        shop.execute("ALTER TABLE orders ADD updated_at DATETIME DEFAULT '2020-01-01 00:00:00'")
    save(page)
    Path("out").mkdir()
    shell(by_hand.replace("postgresql://reporter@db/shop", "sqlite:///shop.db"))
    shell(crontab + changes, {"15 2 * * * cd /srv/exports && /srv/exports/venv/bin/": ""})
    [paid], [changed, keys] = Path("out").glob("paid-????-??-??.parquet"), sorted(Path("out").glob("changes-*"))
    assert ids("parquet", paid.read_bytes()) == [1, 2, 4]
    assert ids("csv", Path("orders.csv.gz").read_bytes(), "gzip") == ids("csv", changed.read_bytes()) == [1, 2, 3, 4]
    assert Path("changes.cursor").exists()
    assert ids("csv", keys.read_bytes()) == [1, 2, 3, 4]


@guide("guides/customer-api.md")
def test_the_api_guide_serves_one_customers_rows(page, steps):
    program("curl")
    save(page)
    port = free_port()
    listening = f"until (: </dev/tcp/127.0.0.1/{port}); do sleep 0.1; done"
    shell("".join(steps), {":8000 &": f":{port} & {listening}", ":8000": f":{port}"})
    assert ids("csv", Path("orders.csv").read_bytes()) == [1, 2]
    assert ids("xlsx", Path("orders.xlsx").read_bytes()) == [2, 3]


@guide("guides/deployment.md")
def test_the_deployment_guides_unit_serves_its_keys(page, steps, tmp_path):
    save(page)
    printed = shell(steps[1], {"cd /srv/exports": "", "venv/bin/": ""})
    admin, customer = ({"Authorization": f"Bearer {key}"} for key in re.findall(r"^ej_\S+", printed, re.MULTILINE))
    [unit] = pages.blocks(page, "ExecStart")
    arguments = re.search(r"ExecStart=\S+ (.*)", unit.text)[1].replace(":8000", ":{port}").split()
    with Service([*EXPORTJOBS, *arguments], tmp_path) as service:
        job = service.request("POST", "/v1/exports", headers=customer).headers["Location"]
        link = eventually(lambda: service.request("GET", job, headers=customer).json().get("result"), 60)
        assert ids("csv", service.request("GET", link).content) == [1, 2, 3]
        assert service.request("GET", "/metrics", headers=admin).ok
        assert service.stop() == 0


@example("embedding.md", "DispatcherMiddleware(")
def test_the_dispatcher_serves_both_apps(text, jobs):
    browser = Browser(python(text, jobs=jobs, old_app=flask.Response("old"))["application"])
    headers = {"Authorization": f"Bearer {credentials.create_key(jobs.store, 'acme', False)}"}
    assert ids("csv", export_through(browser, "/exports", headers=headers)) == [1, 2, 3]
    assert browser.get("/").text == "old"


@example("testing.md", "def test_orders")
def test_the_users_test_passes(text, jobs):
    python(text, jobs=jobs)["test_orders"]()


@example("testing.md", "def test_submitting")
def test_the_users_isolated_test_passes(text, jobs):
    jobs.shutdown()
    python(text, jobs=jobs)["test_submitting"]()


@example("security.md", "trusted_origins")
def test_the_trusted_origins_are_taken_as_written(text):
    settings = tomllib.loads(text)
    assert list(Manager(**settings).settings.trusted_origins) == settings["trusted_origins"]


@example("deployment.md", "post_worker_init")
def test_gunicorn_takes_the_hooks(text, tmp_path):
    Path("gunicorn.conf.py").write_text(text)
    options = ["--threads", "8", "--bind", "127.0.0.1:{port}", "tests.support.app:app"]
    with Service([sys.executable, "-m", "gunicorn", *options], tmp_path) as service:
        assert service.reaches(service.submit("echo", text="hello"))["value"] == "hello"
        assert service.stop() == 0


@example("deployment.md", "with Manager()")
def test_a_script_runs_jobs_inside_its_block(text):
    body = "job = jobs.wait(jobs.submit(jobs.task(name='one')(lambda ctx: 1)).id)"
    assert python(text, {"...": body}, Manager=Manager)["job"].value == 1


@example("webhooks.md", "curl")
@example("webhooks.md", "Webhook(SECRET)", "receiver")
@example("webhooks.md", '"type"', "message")
def test_the_receiver_verifies_the_message_that_is_shown(text, receiver, message, jobs, url):
    program("curl")
    app, events = flask.Flask("receiver"), {}
    python(receiver, app=app, request=flask.request, SECRET=jobs.webhook_secret("acme"), remember=events.__setitem__)
    with Receiver() as inbox:
        swaps = {"curl": "curl -s", "https://example.com/hook": inbox.url, "http://127.0.0.1:8000": url}
        job = json.loads(shell(text, swaps))
        sent = inbox.next()
    assert app.test_client().post("/hook", data=sent.body + b" ", headers=sent.headers).status_code == 500
    assert app.test_client().post("/hook", data=sent.body, headers=sent.headers).status_code == 204
    assert [event["id"] for event in events.values()] == [job["id"]]
    real, message = json.loads(sent.body), json.loads(message)
    assert (real.keys(), real["type"]) == (message.keys(), message["type"])


@example("webhooks.md", "webhook_allow")
def test_the_allow_list_is_accepted(text):
    Path("exportjobs.toml").write_text(text)
    jobs, _ = config.load(Path("exportjobs.toml"))
    assert list(jobs.settings.webhook_allow) == tomllib.loads(text)["webhook_allow"]


@example("webhooks.md", '"next_attempt_at"')
def test_the_delivery_is_shown_as_it_is_sent(text):
    assert shown(text.removeprefix('"webhook":'), Delivery).status == "pending"


@example("formats.md", '"job_id"')
def test_the_manifest_is_shown_as_it_is_written(text):
    assert shown(text, Manifest).files[0].columns


@example("http.md", '"progress_percent"')
def test_the_job_is_shown_as_it_is_sent(text):
    assert shown(text, Job).file.rows == 40_000


@example("http.md", '"title"')
def test_the_problem_is_the_real_one(text, app):
    assert Browser(app).post("/v1/exports", json={"columns": ["totl"]}).json == json.loads(text)


@example("incremental.md", "SqlDataset(")
def test_the_second_export_holds_only_the_changed_row(text, jobs):
    with closing(sqlite3.connect("shop.db")) as shop:
        shop.executescript("""ALTER TABLE orders ADD updated_at DATETIME DEFAULT '2020-01-01 00:00:00';
            UPDATE orders SET updated_at = current_timestamp WHERE id = 3""")
    names = python(text, jobs=jobs)
    assert (names["first"].file.rows, names["later"].file.rows, names["later"].keys.rows) == (4, 1, 4)


COVERED.update(pages.blocks("button.md", "Site("))  # tests/web/test_job_page.py runs it.
COVERED.update(pages.blocks("tenants.md", ""))  # tests/test_docs_tenants.py runs them.
COVERED.update(pages.blocks("databases.md", "from_replica"))  # It runs this one too.
COVERED.update(pages.blocks("schedules.md", "nightly"))  # tests/timing/test_recipe.py runs them.
COVERED.update(pages.blocks("testing.md", "TestCase"))  # tests/contrib/test_django_project.py runs it.


@example("big-exports.md", "resume_by")
@example("big-exports.md", '"part_mb"', "asked")
def test_the_resumable_dataset_exports_parts(text, asked):
    Path("exportjobs.toml").write_text(local(text))
    jobs, request = config.load(Path("exportjobs.toml"))[0], json.loads(asked)
    with jobs:
        job = jobs.wait(jobs.submit(request.pop("dataset"), request).id)
        with jobs.open(job.id, "orders-00001.parquet") as part:
            assert ids("parquet", part.read()) == [1, 2, 3, 4]


@example("big-exports.md", "def squares")
def test_the_resumable_task_writes_its_file(text, capsys):
    python(text)
    assert capsys.readouterr().out == f"{sum(len(str(n * n)) + 1 for n in range(1000))}\n"


COVERED.update(pages.blocks("guides/nightly-feed.md", ""))  # tests/deliveries/test_guide.py runs them.


@example("deliveries.md", "[destinations.bank]", "toml")
@example("deliveries.md", "lambda ctx", "per_customer")
@example("deliveries.md", "jobs.submit(")
def test_destinations_are_named(text, per_customer, toml):
    """The manager never starts, so nothing is sent. tests/deliveries sends to each kind of place."""
    exec(text + per_customer, names := {})
    [job] = names["jobs"].list()
    assert [(each.to, each.status) for each in job.deliveries] == [("acme", "pending"), ("drop", "pending")]
    assert names["jobs"].registry.handlers["delivery", "customer"].varies
    Path("jobs.toml").write_text(toml)
    assert ("delivery", "bank") in config.load(Path("jobs.toml"))[0].registry.handlers


def test_every_python_toml_and_json_block_is_run():
    must_run = {block for block in pages.BLOCKS if block.language in ("python", "toml", "json")}
    assert must_run - COVERED == set()
    assert [block for block in pages.BLOCKS if block.language in ("", "py")] == []


@pytest.mark.parametrize("line", pages.command_lines())
def test_each_command_line_is_understood(line, monkeypatch):
    monkeypatch.setenv("EXPORTJOBS_URL", "unused")
    command, words = main, shlex.split(line)
    while isinstance(command, click.Group):
        command = command.get_command(click.Context(command), words.pop(0))
    assert command.make_context(command.name, words).args == []


@pytest.mark.parametrize("page", pages.PAGES, ids=pages.name)
def test_links_and_anchors_resolve(page):
    assert pages.broken_links(page) == []
