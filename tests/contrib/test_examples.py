"""The apps in docs/examples, run as their docstrings say."""

import re
import shutil
import subprocess
import sys
from typing import NamedTuple

import pytest
import requests
from playwright.sync_api import expect

from exportjobs import Manager
from tests.support import tasks
from tests.support.browser import Tab
from tests.support.processes import Process, eventually
from tests.support.service import EXPORTJOBS, ROOT, Service, environment

GUNICORN = "-m gunicorn --no-control-socket --threads 8 --bind 127.0.0.1:{port}"


class Example(NamedTuple):
    folder: str
    set_up: str
    serve: str
    develop: str
    manager: str


EXAMPLES = {
    "flask": Example(
        "",
        "-m flask --app flask_app seed",
        "flask_app:app",
        "-m flask --app flask_app run --reload --port {port}",
        "flask_app:jobs",
    ),
    "django": Example(
        "django_app", "manage.py migrate", "shop.wsgi", "manage.py runserver 127.0.0.1:{port}", "shop.exports:jobs"
    ),
}


@pytest.fixture(scope="module", params=EXAMPLES)
def example(request):
    return EXAMPLES[request.param]


@pytest.fixture(scope="module")
def folder(example, tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    shutil.copytree(ROOT / "docs/examples" / example.folder, folder, dirs_exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SECRET_KEY", "for tests")
        subprocess.run([sys.executable, *example.set_up.split()], cwd=folder, env=environment(), check=True)
        assert not (folder / "exportjobs-data").exists(), "a management command started the workers"
        yield folder


@pytest.fixture(scope="module")
def shop(example, folder):
    with Service([sys.executable, *GUNICORN.split(), example.serve], folder) as service:
        yield service


def http_client(shop, tenant=None):
    session = requests.Session()
    session.trust_env = False
    if tenant:
        field, token = re.search(r'name="(csrf\w+)" value="(.+?)"', session.get(f"{shop.url}/login").text).groups()
        landing = session.post(f"{shop.url}/login", {field: token, "username": tenant, "password": tenant})
        assert (landing.status_code, "/login" in landing.url) == (200, False)
        assert session.get(f"{shop.url}/exports/", allow_redirects=False).status_code == 200
    return lambda method, path, **options: session.request(method, shop.url + path, allow_redirects=False, **options)


def test_each_tenant_exports_its_own_rows_and_sees_no_others_job(shop):
    acme, globex, visitor = http_client(shop, "acme"), http_client(shop, "globex"), http_client(shop)
    for tenant, other, rows in [(acme, globex, "2,anvil,2 3,anvil,3"), (globex, acme, "5,globe,2 6,globe,3")]:
        body = {"columns": ["id", "item", "quantity"], "where": {"quantity": {"gte": 2}}}
        place = tenant("POST", "/exports/v1/exports", json=body).headers["Location"]
        link = tenant("GET", place, headers={"Prefer": "wait=30"}).json()["result"]
        assert visitor("GET", link).text.lower().split() == ["id,item,quantity", *rows.split()]
        assert tenant("GET", f"{place}/file").text == visitor("GET", link).text
        assert other("GET", place).status_code == other("GET", f"{place}/file").status_code == 404
        assert visitor("GET", place).status_code in (302, 401)
        assert visitor("GET", f"{place}/file").status_code == visitor("DELETE", f"{place}/file").status_code == 401
    assert visitor("POST", "/exports/v1/exports", json={}).status_code in (302, 401)


def test_a_cookie_makes_a_job_only_from_the_sites_own_pages(shop):
    acme = http_client(shop, "acme")
    for headers, status in [
        ({"Origin": shop.url}, 202),
        ({"Sec-Fetch-Site": "same-origin"}, 202),
        ({"Origin": "https://elsewhere.test"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
    ]:
        assert acme("POST", "/exports/v1/exports", data="{}", headers=headers).status_code == status


def test_the_console_works_under_the_login_and_clears_itself_when_that_ends(shop, browser):
    with browser.new_context() as context:
        tab = Tab(context.new_page())
        tab.page.goto(f"{shop.url}/login")
        for field in ("username", "password"):
            tab.page.fill(f"[name={field}]", "globex")
        with tab.page.expect_navigation():
            tab.press("Sign in")
        tab.page.goto(f"{shop.url}/exports/")
        tab.field("CSV", "radio").check()
        tab.add_filter("quantity", "is at least", "3")
        tab.press("Preview")
        expect(tab.page.get_by_role("cell")).to_contain_text(["6", "globe", "3"])
        tab.press("Close")
        tab.start()
        expect(tab.rows.first).to_contain_text("is at least 3")
        assert tab.download()[1].split()[-1].startswith(b"6,globe,3")
        tab.forgive("404")  # The examples have no favicon.
        assert tab.errors == []

        context.clear_cookies()
        tab.choose("Status", "Done")
        expect(tab.page.get_by_role("button", name=re.compile("Sign in|I have signed in"))).to_be_visible()
        assert "orders" not in tab.page.content()


def test_a_trusted_origins_preflight_passes_the_login_wall_and_its_visitor_still_needs_a_login(example, folder):
    origin = "https://front.test"
    with Service([sys.executable, *GUNICORN.split(), example.serve], folder, trusted_origins=origin) as service:
        headers = {"Origin": origin, "Access-Control-Request-Method": "POST"}
        for method, status in [("OPTIONS", 204), ("POST", 401)]:
            reply = service.request(method, "/exports/v1/exports", headers=headers, allow_redirects=False)
            assert (reply.status_code, reply.headers["Access-Control-Allow-Origin"]) == (status, origin)


def test_under_gunicorn_a_job_from_before_a_restart_runs_with_no_request(example, folder, tmp_path):
    jobs, settings = waiting_job(tmp_path)
    with Service([sys.executable, *GUNICORN.split(), "--preload", example.serve], folder, **settings):
        eventually(lambda: jobs.list(status="succeeded"))


def test_a_worker_apart_runs_a_view_after_the_web_process_has_gone(example, folder, tmp_path):
    settings = {"store": f"sqlite:///{tmp_path}/jobs.db", "results": tmp_path / "results"}
    with Service([sys.executable, *GUNICORN.split(), example.serve], folder, workers=0, **settings) as service:
        job_id = http_client(service, "globex")("GET", "/statement.csv").json()["id"]
    jobs, worker = Manager(**settings), [*EXPORTJOBS, "worker", "--app", example.manager]
    with Process(worker, tmp_path / "log", cwd=folder, env=environment(**settings)) as process:
        process.until(lambda: jobs.get(job_id).finished_at)
    with jobs.open(job_id) as file:
        assert file.read().split() == [b"globe,1", b"globe,2", b"globe,3"]


def test_under_the_reloader_only_the_child_has_workers(example, folder, tmp_path):
    jobs, settings = waiting_job(tmp_path)
    with Service([sys.executable, *example.develop.split()], folder, **settings) as service:
        assert service.request("GET", "/login").ok
        eventually(lambda: jobs.list(status="succeeded"))
        ((pid,),) = jobs.store.run("SELECT pid FROM exportjobs_workers")
        assert pid != service.pid


def waiting_job(tmp_path):
    settings = {"store": f"sqlite:///{tmp_path}/jobs.db", "results": tmp_path / "results"}
    jobs = Manager(**settings)
    jobs.submit(jobs.task(tasks.echo, name="orders"), owner=1)
    return jobs, settings
