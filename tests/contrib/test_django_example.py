"""The example Django app under gunicorn, in Chromium: its view, its button and its admin action, for two tenants."""

import shutil
import subprocess
import sys
from datetime import datetime

import pytest
from playwright.sync_api import expect

from tests.support.browser import Tab
from tests.support.readers import read
from tests.support.service import ROOT, Service, environment

HEADINGS = ["ID", "Item", "Quantity", "Status", "Placed at"]
PLACED = datetime(2026, 7, 1, 0, 31)  # in Berlin, which is the site's zone


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = shutil.copytree(ROOT / "docs/examples/django_app", tmp_path_factory.mktemp("example") / "app")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SECRET_KEY", "for tests")
        patch.setenv("HOME", str(folder))  # gunicorn's control socket goes there, in the versions that have one.
        subprocess.run([sys.executable, "manage.py", "migrate", "-v0"], cwd=folder, env=environment(), check=True)
        command = [sys.executable, "-m", "gunicorn", "--threads=8", "--bind=127.0.0.1:{port}", "shop.wsgi"]
        with Service(command, folder) as service:
            yield service


@pytest.mark.parametrize(("tenant", "item", "first"), [("acme", "anvil", 1), ("globex", "globe", 4)])
def test_the_view_the_button_and_the_admin_action_each_end_in_the_tenants_file(shop, browser, tenant, item, first):
    orders = [[first + n, item, n + 1, status, PLACED] for n, status in enumerate(["Paid", "Paid", "Open"])]
    with browser.new_context() as context:
        tab = Tab(context.new_page())
        tab.page.goto(shop.url)
        for field in ("username", "password"):
            tab.page.fill(f"[name={field}]", tenant)
        tab.press("Sign in")
        name, file = tab.saved(tab.page.get_by_role("link", name="Statement").click)
        assert (name, read("csv", file)) == ("statement.csv", [[item, "1"], [item, "2"], [item, "3"]])
        tab.page.get_by_role("link", name="Back").click()

        expect(tab.page.locator("export-button")).to_have_attribute("state", "idle")
        name, file = tab.saved(lambda: tab.press("Export orders"))
        assert (name, read("xlsx", file)) == ("orders.xlsx", [HEADINGS, *orders])

        tab.page.get_by_role("link", name="The admin").click()
        tab.page.get_by_role("link", name="Paid").click()
        expect(tab.page.locator("#result_list tbody tr")).to_have_count(2)
        tab.page.wait_for_load_state()
        tab.page.check("#action-toggle")
        tab.page.select_option("[name=action]", label="Export selected orders as XLSX")
        name, file = tab.saved(lambda: tab.page.click("button[name=index]"))
        assert (name, read("xlsx", file)) == ("orders.xlsx", [HEADINGS, orders[1], orders[0]])

        tab.page.reload()
        assert tab.saved(tab.page.get_by_role("link", name="Download orders.xlsx").click) == (name, file)
        tab.page.get_by_role("link", name="Back to the list").click()
        expect(tab.page).to_have_url(f"{shop.url}/admin/shop/order/?status__exact=p")
        tab.forgive("404")  # The example has no favicon.
        assert tab.errors == []
