"""The Flask example's button, in Chromium and under gunicorn."""

import io
import shutil
import subprocess
import sys

import openpyxl

from tests.support.browser import Tab
from tests.support.service import GUNICORN, ROOT, Service, environment


def test_each_tenants_button_downloads_its_own_orders(browser, tmp_path, monkeypatch):
    monkeypatch.setenv("SECRET_KEY", "for tests")
    shutil.copy(ROOT / "docs/examples/flask_app.py", tmp_path)
    subprocess.run([sys.executable, "-m", "flask", "--app", "flask_app", "seed"], cwd=tmp_path, env=environment())
    with Service([*GUNICORN, "--threads=8", "--bind=127.0.0.1:{port}", "flask_app:app"], tmp_path) as shop:
        for tenant, item, first_id in [("acme", "anvil", 1), ("globex", "globe", 4)]:
            with browser.new_context() as context:
                tab = Tab(context.new_page())
                tab.page.goto(shop.url)
                for field in ("username", "password"):
                    tab.page.fill(f"[name={field}]", tenant)
                tab.press("Sign in")
                tab.page.wait_for_selector("export-button[state]")
                name, content = tab.saved(tab.field("Export orders", "button").click)
                rows = list(openpyxl.load_workbook(io.BytesIO(content)).active.values)
                assert name == "orders.xlsx"
                assert rows == [("id", "item", "quantity"), *((first_id + n, item, n + 1) for n in range(3))]
                tab.forgive("404")  # The example has no favicon.
                assert tab.errors == []
