"""A job's own page, and the translation of its words and the button's."""

import gettext
import html
import re
import subprocess

import pytest
from playwright.sync_api import expect
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.test import Client
from werkzeug.wrappers import Response

from exportjobs import Site, api_keys, create_app
from exportjobs.store import credentials
from exportjobs.web import job_page
from tests.support import pages
from tests.support.browser import MARKUP
from tests.support.django import in_own_process, set_up
from tests.support.processes import program
from tests.support.service import ROOT
from tests.support.threaded import serving

NO_JOB = "job_" + "0" * 32
POLISH = r"""
msgid ""
msgstr ""
"Content-Type: text/plain; charset=UTF-8\n"
"Plural-Forms: nplurals=3; plural=(n==1 ? 0 : n%10>=2 && n%10<=4 && (n%100<12 || n%100>14) ? 1 : 2);\n"

msgid "Your download"
msgstr "Twój plik"

msgid "Done"
msgstr "Gotowe <b>"

msgid "Something went wrong."
msgstr "Coś poszło nie tak."

msgid "Download {name}"
msgstr "Pobierz {name}"

msgid "{count} row"
msgid_plural "{count} rows"
msgstr[0] "{count} wiersz"
msgstr[1] "{count} wiersze"
msgstr[2] "{count} wierszy"
"""


@pytest.fixture
def store_url(tmp_path):
    return f"sqlite:///{tmp_path}/jobs.db"


@pytest.fixture
def locale_folder(tmp_path):
    (folder := tmp_path / "locale/pl/LC_MESSAGES").mkdir(parents=True)
    subprocess.run([program("msgfmt"), "-o", folder / "django.mo", "-"], input=POLISH.encode(), check=True)
    return tmp_path / "locale"


def acme(request):
    return "acme"


def test_it_shows_progress_downloads_once_leads_back_and_tells_of_the_expiry(visit, jobs, gate):
    job = jobs.submit("slow", owner="acme")
    tab = visit(acme, "/exports", job_page.path(job.id, "/orders?status=paid"))
    expect(tab.field("Export progress", "progressbar")).to_have_attribute("value", "40")
    expect(tab.field("Back", "link")).to_have_attribute("href", "/orders?status=paid")
    assert tab.saved(gate.set)[0] == "slow.csv"
    tab.page.reload()
    expect(tab.field("Download slow.csv", "link")).to_be_visible()
    assert len([request for request in tab.requests if request.method == "HEAD"]) == 1

    def expired(route):
        route.fulfill(json=(found := route.fetch().json()) | {"file": found["file"] | {"expires_at": "2020-01-01"}})

    tab.page.route("**/v1/jobs/*", expired, times=1)  # The janitor has not removed the job yet.
    tab.page.reload()
    expect(tab.page.get_by_text("The file has expired.")).to_be_visible()
    expect(tab.field("Download slow.csv", "link")).to_be_hidden()
    tab.page.goto(tab.page.url.replace(job.id, NO_JOB))
    expect(tab.alert).to_contain_text("This export has expired")
    tab.forgive("404")


@pytest.mark.parametrize(
    ("back", "shown"),
    [
        ("/a?b=1&c=<d>", "/a?b=1&c=<d>"),
        ("https://localhost/a?b", "/a?b"),
        (f"/a?{'b' * 5000}", "/a"),
        *((back, None) for back in ("//other.test", "/\\other.test", "/\t/other.test", "javascript:alert(1)")),
        *((f"http://localhost{rest}", None) for rest in (".other.test/", "@other.test/", "//other.test", ":81/")),
    ],
)
def test_it_leads_back_only_to_the_same_site(jobs, back, shown):
    page = Client(create_app(jobs, auth=acme)).get(job_page.path(NO_JOB, back)).text
    assert [html.unescape(link) for link in re.findall('<a href="(.*?)"', page)] == ([shown] if shown else [])


def test_it_works_in_a_hosts_layout_whose_policy_allows_only_a_nonce(jobs, new_tab, stack):
    job = jobs.wait(jobs.submit("write", owner="acme").id)
    policy = "default-src 'none'; script-src 'nonce-abc'; style-src 'nonce-abc'; connect-src 'self'"
    content = job_page.fragment("/exports", job.id, Site(nonce="abc"), "/list", MARKUP)
    page = Response(f"<!doctype html>{content}", headers={"Content-Security-Policy": policy}, mimetype="text/html")
    tab = new_tab(stack.enter_context(serving(DispatcherMiddleware(page, {"/exports": create_app(jobs, auth=acme)}))))
    expect(tab.field("Download out.txt", "link")).to_have_css("font-weight", "600")
    expect(tab.field(MARKUP, "link")).to_be_visible()


def test_with_api_keys_it_signs_in_through_the_console_and_can_retry(visit, jobs):
    job = jobs.cancel(jobs.submit("sleep", owner="acme").id)
    tab = visit(api_keys(jobs), ending=job_page.path(job.id))
    tab.field("Sign in", "link").click()
    tab.sign_in(credentials.create_key(jobs.store, "acme"))
    tab.press("Retry")
    expect(tab.field("Cancel", "button")).to_be_visible()
    tab.page.reload()
    expect(tab.field("Cancel", "button")).to_be_visible()
    tab.forgive("401")


def test_the_host_translates_the_words_with_their_plurals(visit, jobs, locale_folder):
    @jobs.task
    def report(ctx):
        ctx.progress(100, rows=10_022)
        with ctx.output("a.txt") as file:
            file.write(b"a")

    job = jobs.wait(jobs.submit(report, owner="acme").id)
    site = Site(language="pl_PL", translations=gettext.translation("django", locale_folder, ["pl"]))
    tab = visit(acme, ending=job_page.path(job.id), site=lambda request: site, locale="en-US")
    expect(tab.page.locator("[lang=pl-PL] h1")).to_have_text("Twój plik")
    expect(tab.page.locator("export-button")).to_contain_text("Gotowe <b>. 10 022 wiersze")
    expect(tab.field("Pobierz a.txt", "link")).to_be_visible()
    tab.page.goto(tab.page.url.replace(job.id, jobs.submit("fail", owner="acme").id))
    expect(tab.alert).to_contain_text("Coś poszło nie tak.")


def test_the_docs_site_translates_the_page(jobs, locale_folder, monkeypatch):
    (locale_folder / "pl/LC_MESSAGES/django.mo").rename(locale_folder / "pl/LC_MESSAGES/exportjobs.mo")
    monkeypatch.chdir(locale_folder.parent)
    [example] = pages.blocks("button.md", "Site(")
    exec(example.text.replace('"de"', '"pl"'), names := {"jobs": jobs, "auth": acme})
    assert "<h1>Twój plik</h1>" in Client(names["app"]).get(job_page.path(NO_JOB)).text


def test_the_template_has_every_message_that_xgettext_finds(jobs):
    def messages(*command, **options):
        done = subprocess.run([*command, "--no-wrap", "-o-"], capture_output=True, check=True, **options)
        return set(re.findall(rb"^msgid.*", done.stdout, re.MULTILINE))

    scripts = (ROOT / "exportjobs/web/console").glob("*.js")
    found = messages(program("xgettext"), "-kt", "-ktn:1,2", "--from-code=UTF-8", *scripts)
    template = Client(create_app(jobs, auth=acme)).get("/console/messages.pot").data
    listed = messages(program("msgcat"), "-", input=template)
    assert len(found) > 40 and found <= listed
    assert {b'msgid "Your download"', b'msgid "This link has expired"', b'msgid "Your exports"'} <= listed


def with_nonce(respond):
    def middleware(request):
        from django.utils.functional import SimpleLazyObject

        request.csp_nonce = SimpleLazyObject(lambda: "abc")  # as django-csp sets it
        return respond(request)

    return middleware


def django_site(locale_folder):
    from django import test
    from django.urls import path

    from exportjobs import Manager

    middleware = ["django.middleware.locale.LocaleMiddleware", f"{__name__}.with_nonce"]
    set_up(LOCALE_PATHS=[locale_folder], MIDDLEWARE=middleware, ROOT_URLCONF=__name__, LOGIN_URL="/enter/")
    from exportjobs.contrib.django import urls

    globals()["urlpatterns"] = [path("exports/", urls(Manager(), owner=lambda request: None))]

    def get(path, language="en"):
        return test.Client().get(f"/exports{path}", HTTP_ACCEPT_LANGUAGE=language, HTTP_ACCEPT="text/html").content

    assert b"wierszy" in get("/console/button.js", "pl") and b"wierszy" in get("/console/button.js?language=pl")
    assert b"wierszy" not in get("/console/button.js") + get("/console/button.js?language=../pl")
    page = get(job_page.path(NO_JOB), "pl").decode()
    assert "<h1>Twój plik</h1>" in page and 'button.js?language=pl" nonce="abc"' in page
    assert b'href="/enter/?next=%2Fexports%2Fv1' in get(f"/v1/jobs/{NO_JOB}/file")


def test_under_django_the_words_follow_the_active_language(locale_folder, tmp_path):
    in_own_process(django_site, tmp_path, str(locale_folder))
