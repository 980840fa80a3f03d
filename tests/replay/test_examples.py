"""The docs' examples of Django views and admin actions, and their install step."""

import configparser
import io
import re

from exportjobs.testing import isolated
from tests.support import pages
from tests.support.django import in_own_process
from tests.support.readers import read
from tests.support.service import ROOT


def test_each_example_ends_in_its_file(tmp_path):
    in_own_process(examples, tmp_path)


def test_the_recipe_for_tokens_is_the_one_that_runs_with_the_real_package():
    [recipe] = pages.blocks("guides/slow-view.md", "TokenAuthentication")
    assert recipe.text in (ROOT / "scripts/compatibility/sites/shop/urls.py").read_text()


def test_the_install_step_for_a_django_host_brings_no_driver():
    [step] = pages.blocks("README.md", "pip install")
    assert "[" not in step.text
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    required = config["options"]["install_requires"] + config["options.extras_require"]["django"]
    assert not re.search("psycopg|mysql", required, re.IGNORECASE)


def examples():
    from tests.replay.office import site

    models = site.open_office()
    from django.contrib import admin
    from django.contrib.auth.decorators import login_required
    from django.http import FileResponse
    from django.urls import clear_url_caches, include, path

    from tests.replay.test_admin import act

    def run(page, words):
        [block] = pages.blocks(page, words)
        exec(block.text, names)
        clear_url_caches()

    names = {each.__name__: each for each in (login_required, FileResponse, include, models.Order)}
    names |= {"__name__": "views", "admin": admin, "path": path, "urlpatterns": site.urlpatterns}
    names["build_pdf"] = lambda user: io.BytesIO(f"PDF of {user}".encode())
    ann = site.Visitor()
    for page in ("README.md", "guides/slow-view.md", "django.md"):
        site.urlpatterns.clear()
        if page == "django.md":  # which decorates the view itself
            names["statement"] = names["statement"].__wrapped__.__wrapped__
        run(page, "urlpatterns")
        site.urlpatterns.append(path("statement", names["statement"]))
        with isolated(jobs := names["jobs"]):
            assert site.outcome(ann.get("/statement"), jobs) == b"PDF of ann"

    run("guides/slow-view.md", "def orders")
    run("guides/admin.md", "OrderAdmin")
    run("guides/admin.md", "add_action")
    admin.site.register(models.Customer)
    site.urlpatterns.extend([path("orders", names["orders"]), path("admin/", admin.site.urls)])
    with isolated(jobs):
        assert read("xlsx", site.outcome(ann.get("/orders?export"), jobs))[1:3] == [[1, "Ann"], [2, "Zoë"]]
        workbook = site.outcome(act(ann, "/admin/office/order/", "export_xlsx", [1]), jobs)
        assert read("xlsx", workbook)[1:] == [[1, "Ann & <Sons>", "Open"]]
        assert len(read("csv", site.outcome(act(ann, "/admin/office/customer/"), jobs))) == 3
