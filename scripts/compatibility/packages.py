"""The part that makes other packages' download views into jobs, and uses them in Chromium."""

import contextlib
import importlib.metadata
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import expect

from scripts.compatibility.programs import CACHE
from tests.support.browser import Tab, chromium
from tests.support.postgres import Postgres
from tests.support.processes import Process
from tests.support.readers import read
from tests.support.service import EXPORTJOBS, GUNICORN, ROOT, Service, environment

PACKAGES = [
    "bottle",
    "django",
    "django-filter",
    "django-import-export",
    "django-model-utils",
    "django-money",
    "django-oscar",
    "django-tables2",
    "django-tenants",
    "djangorestframework",
    "djangorestframework-csv",
    "sorl-thumbnail",
]
LIBRARIES = CACHE / "packages"  # They stay out of our own environment, whose versions they would change.
WITH_LIBRARIES = ["env", f"PYTHONPATH={ROOT}{os.pathsep}{LIBRARIES}"]
SITES = "scripts.compatibility.sites"


def packages():
    """Other packages' download views and admin lists as jobs, in Chromium."""
    if not LIBRARIES.exists():
        draft = LIBRARIES.with_suffix(".draft")
        subprocess.run([sys.executable, "-m", "pip", "install", "-qU", "--target", draft, *PACKAGES], check=True)
        draft.rename(LIBRARIES)
    with chromium() as browser:
        for check in (_bottle, _tenants, _shop):
            with tempfile.TemporaryDirectory() as folder, browser.new_context() as context:
                check(Tab(context.new_page()), Path(folder))
    versions = {each.name.lower(): each.version for each in importlib.metadata.distributions(path=[str(LIBRARIES)])}
    return ", ".join(f"{name} {versions[name]}" for name in PACKAGES)


def _bottle(tab, folder):
    numbers = "".join(f"{number}\n" for number in range(1000))
    with _serving("bottle_site", folder) as site:
        tab.page.goto(site.url)
        assert tab.saved(lambda: tab.press("Report")) == ("report.csv", f"ann,août\n{numbers}".encode())
        tab.page.get_by_role("link", name="Back").click()
        expect(tab.page).to_have_url(f"{site.url}/")
        poll = [sys.executable, ROOT / "scripts/poll.py", "/report.csv?month=may", "--url", f"{site.url}/exports"]
        subprocess.run([*poll, "--token", "bob", "-o", folder / "bob.csv"], check=True, env=environment())
        assert (folder / "bob.csv").read_text() == f"bob,may\n{numbers}"


def _tenants(tab, folder):
    """The worker is apart. Both tenants have a user with the id 1."""
    with Postgres() as server:
        variable = f"DATABASE={server.create_database()}"
        _fill("tenants.wsgi", folder, variable)
        worker = [*WITH_LIBRARIES, variable, *EXPORTJOBS, "worker", "--app", f"{SITES}.tenants.wsgi:jobs"]
        with (
            _serving("tenants.wsgi", folder, variable, workers=0) as site,
            Process(worker, folder / "worker.log", cwd=folder, env=_environment(folder)),
        ):
            for name in ("acme", "globex"):
                url = f"http://{name}.localhost:{site.port}"
                _sign_in(tab, url)
                assert _follow(tab, f"{url}/statement") == ("statement.txt", f"{name}: Invoice of {name}".encode())
                job = re.search(r"job_\w+", tab.page.url)[0]
                assert _export_list(tab, f"{url}/admin/tenants/invoice/")[1:] == [["1", f"Invoice of {name}"]]
                tab.page.get_by_role("link", name="Your exports").last.click()
                expect(tab.page.locator("#exports tr")).to_have_count(1)
            assert tab.page.goto(f"http://acme.localhost:{site.port}/exports/v1/jobs/{job}").status == 404


def _shop(tab, folder):
    _fill("shop.wsgi", folder)
    with _serving("shop.wsgi", folder) as site:
        _rest_framework(site)
        page = tab.page
        _sign_in(tab, site.url)

        page.goto(f"{site.url}/filtered")
        page.fill("[name=item]", "crê")
        name, file = tab.saved(lambda: tab.press("Export"))
        assert (name, read("xlsx", file)[1:]) == ("sales.xlsx", [[2, "crêpe", "ann"], [3, "crêpe pan", "ann"]])

        view = "table?item=cr&sort=-id&_export=csv"
        plain = page.request.get(f"{site.url}/plain/{view}").body()
        assert _follow(tab, f"{site.url}/{view}") == ("table.csv", plain)
        assert [row[0] for row in read("csv", plain)] == ["ID", "3", "2"]

        _, file = _follow(tab, f"{site.url}/products?title=Book+1")
        assert read("csv", file)[1:] == [[f"u{number}", "Book"] for number in (1, *range(10, 20))]

        page.goto(f"{site.url}/admin/shop/sale/?q=pan")
        page.get_by_role("link", name="Export", exact=True).click()
        page.select_option("[name=format]", label="csv")
        name, file = tab.saved(lambda: tab.press("Submit"))
        assert "/exports/console/jobs/" in page.url and re.fullmatch(r"Sale-[\d-]+\.csv", name)
        assert [row[:3] for row in read("csv", file)] == [["id", "seller", "item"], ["3", "1", "crêpe pan"]]

        # The last column of oscar's list is a time, which a file holds as a time and not in the page's words.
        for model, width in [("shop/sale", 4), ("shop/place", 2), ("catalogue/product", 5)]:
            page.goto(url := f"{site.url}/admin/{model}/")
            rows = page.locator("#result_list tbody tr").all()
            shown = [row.locator("th, td").all_inner_texts()[1 : width + 1] for row in rows]
            exported = [row[:width] for row in _export_list(tab, url)[1:]]
            assert shown and exported == shown, (exported, shown)

        page.get_by_role("link", name="Your exports").last.click()
        expect(page.locator("#exports tr")).to_have_count(3)
        newest = page.locator("#exports tr").first
        assert tab.saved(newest.get_by_role("link", name="Download").click)[0] == "Products.csv"
        page.on("dialog", lambda dialog: dialog.accept())
        newest.get_by_role("button", name="Erase").click()
        expect(newest.get_by_role("link", name="Download")).to_have_count(0)
        assert tab.errors == [], tab.errors


def _rest_framework(site):
    ann, bob = ({"Authorization": f"Token key-of-{name}"} for name in ("ann", "bob"))
    view = "/api/sales?item=cr&format=csv"
    assert site.request("GET", view).status_code == 401
    assert len(site.request("GET", "/api/sales", headers=ann).json()) == 3
    reply = site.request("GET", view, headers=ann)
    assert reply.status_code == 202, reply.text
    job = site.request("GET", link := reply.headers["Location"], headers=ann | {"Prefer": "wait=30"}).json()
    file = site.request("GET", f"{link}/file", headers=ann).content
    assert file == site.request("GET", f"/plain{view}", headers=ann).content, (job, file)
    assert (job["file"]["name"], len(read("csv", file))) == ("sales.csv", 3)
    assert site.request("GET", link, headers=bob).status_code == 404
    assert site.request("GET", link, headers={"Authorization": "Token wrong"}).status_code == 401


def _places(folder):
    return {"store": f"sqlite:///{folder}/jobs.db", "results": folder / "results"}


def _environment(folder):
    return environment(**_places(folder))


def _fill(module, folder, *variables):
    command = [*WITH_LIBRARIES, *variables, sys.executable, "-m", f"{SITES}.{module}"]
    subprocess.run(command, cwd=folder, env=_environment(folder), check=True)


@contextlib.contextmanager
def _serving(module, folder, *variables, **settings):
    command = [*WITH_LIBRARIES, *variables, *GUNICORN, "--threads=8", "--bind=127.0.0.1:{port}", f"{SITES}.{module}"]
    with Service(command, folder, **_places(folder), **settings) as site:
        try:
            yield site
        except Exception:
            print(*(log.read_text()[-5000:] for log in folder.glob("*.log")))
            raise


def _sign_in(tab, url):
    tab.page.goto(f"{url}/admin/")
    for field in ("username", "password"):
        tab.page.fill(f"[name={field}]", "ann")
    tab.press("Log in")
    expect(tab.page).to_have_url(f"{url}/admin/")


def _follow(tab, url):
    """Go to a view as a link would. The job's page then saves its file."""
    saved = tab.saved(lambda: tab.page.evaluate("url => { location = url }", url))
    assert "/exports/console/jobs/" in tab.page.url
    return saved


def _export_list(tab, url):
    tab.page.goto(url)
    tab.page.check("#action-toggle")
    tab.page.select_option("[name=action]", label="Export in the background")
    return read("csv", tab.saved(lambda: tab.page.click("button[name=index]"))[1])
