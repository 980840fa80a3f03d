"""<export-button> on a host's page, in a real browser."""

import html
import io
import json
from datetime import date

import openpyxl
import pytest
from playwright.sync_api import expect
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.wrappers import Response

from exportjobs import JobError, RowsDataset, Site, SqlDataset, api_keys, create_app
from exportjobs.store import credentials
from tests.support import pages
from tests.support.browser import BIG, MARKUP
from tests.support.processes import eventually
from tests.support.threaded import serving

SCRIPT = '<script type="module" src="/exports/console/button.js"></script>'


@pytest.fixture
def store_url(tmp_path):
    return f"sqlite:///{tmp_path}/jobs.db"


@pytest.fixture
def host(jobs, new_tab, stack):
    """Opens a host's page that holds this HTML, with the service mounted at /exports."""

    def host(body, auth=lambda request: "acme", site=None):
        page = Response(f"<!doctype html>{'' if '<script' in body else SCRIPT}{body}", mimetype="text/html")
        app = create_app(jobs, auth=auth, site=site)
        url = stack.enter_context(serving(DispatcherMiddleware(page, {"/exports": app})))
        return new_tab(url)

    return host


def test_the_docs_examples_download_what_they_ask_for(host, jobs):
    def orders(ctx, *, since: date = date.min):
        rows = [(1, "paid", 5, date(2025, 1, 1)), (2, "sent", 7, date(2026, 2, 1)), (3, "lost", 9, date(2026, 3, 1))]
        return [row[:3] for row in rows if row[3] >= since]

    jobs.register(RowsDataset("orders", orders, columns=["id", "status", "total"]))
    tab = host("".join(block.text for words in ("<script", "params=") for block in pages.blocks("button.md", words)))
    name, data = tab.saved(lambda: tab.double_click(tab.field("Export orders", "button")))
    assert (name, openpyxl.load_workbook(io.BytesIO(data)).active.max_row) == ("orders.xlsx", 4)
    assert tab.saved(lambda: tab.press("Export"))[1].decode().split() == ["id,total", "2,7"]
    assert tab.saved(tab.field("Download orders.xlsx", "link").click) == (name, data)
    assert len(jobs.list()) == 2


def test_the_keyboard_starts_and_cancels_and_the_hosts_styles_apply(host, jobs, gate):
    tab = host(
        "<style>.btn { display: inline-block; color: rgb(1, 2, 3) }</style><form action=/elsewhere>"
        '<export-button dataset="slow"><button class="btn">Get it</button></export-button></form>'
    )
    expect(tab.page.locator("export-button")).to_have_attribute("state", "idle")
    expect(tab.field("Cancel", "button")).to_be_hidden()
    for key in ("Tab", "Enter", "Enter"):
        tab.page.keyboard.press(key)
    expect(tab.field("Export progress", "progressbar")).to_have_attribute("value", "40")
    expect(tab.page.get_by_role("status").first).to_have_text("Running.")
    expect(tab.field("Cancel", "button")).to_have_css("color", "rgb(1, 2, 3)")
    for key in ("Tab", "Space"):
        tab.page.keyboard.press(key)
    expect(tab.page.get_by_role("status").first).to_have_text("Canceled.")
    expect(tab.field("Get it", "button")).to_be_focused()
    assert [job.status for job in jobs.list()] == ["canceled"]


def test_it_survives_a_reload_and_an_outage(host, jobs, gate):
    tab = host('<export-button dataset="slow"></export-button>')
    tab.page.locator("export-button").evaluate("button => { button.params = {word: 'set by a script'} }")
    tab.press("Export")
    expect(tab.field("Cancel", "button")).to_be_visible()
    tab.page.route("**/v1/**", lambda route: route.abort())
    tab.page.reload()
    expect(tab.alert).to_have_text("The service cannot be reached. Still trying.")
    tab.page.unroute_all(behavior="wait")
    assert b"set by a script" in tab.saved(gate.set)[1]
    expect(tab.alert).to_have_count(0)
    tab.page.reload()
    expect(tab.field("Download slow.csv", "link")).to_be_visible()
    assert len(jobs.list()) == 1
    tab.forgive("ERR_FAILED")


def test_a_lost_reply_makes_no_second_job_and_a_token_signs_in(host, jobs, shop):
    where = html.escape(json.dumps({"id": {"eq": BIG}}))
    tab = host(f'<export-button dataset="orders" where="{where}"></export-button>', api_keys(jobs))
    tab.press("Export")
    expect(tab.alert).to_have_text("You are not signed in.")
    key = credentials.create_key(jobs.store, "acme")
    tab.page.locator("export-button").evaluate("(button, key) => { button.token = async () => key }", key)
    tab.page.route("**/v1/exports", lambda route: route.fetch() and route.abort(), times=1)
    tab.press("Export")
    expect(tab.alert).to_have_text("The service cannot be reached.")
    assert tab.saved(lambda: tab.press("Export"))[1].decode().splitlines()[1:] == [f"{BIG},Chloé,"]
    assert len(jobs.list()) == 1
    tab.forgive("401", "ERR_FAILED")


def test_it_follows_a_job_that_the_server_made_and_downloads_it_once(host, jobs, gate):
    job = jobs.submit("slow", owner="acme")
    tab = host(f'<export-button job="{job.id}"></export-button>')
    expect(tab.page.get_by_role("button")).to_have_text(["Cancel"])
    assert tab.saved(gate.set)[0] == "slow.csv"
    tab.page.reload()
    expect(tab.field("Download slow.csv", "link")).to_be_visible()
    jobs.erase(job.id)
    tab.field("Download slow.csv", "link").click()
    expect(tab.alert).to_have_text("The download failed. The file has expired or was erased.")
    assert len([request for request in tab.requests if request.method == "HEAD"]) == 1


def test_each_failure_is_told_as_text(host, jobs):
    def rows(ctx):
        raise JobError(MARKUP)

    jobs.register(RowsDataset("broken", rows))
    theirs = jobs.submit("echo", owner="globex")
    tab = host(
        '<export-button dataset="broken"></export-button><export-button dataset="brokn"></export-button>'
        f'<export-button dataset="broken" where="{{id: 1}}"></export-button><export-button job="{theirs.id}">'
    )
    tab.page.evaluate("""() => {
        window.seen = [];
        addEventListener("export-update", ({detail}) => seen.push(detail.status));
        addEventListener("export-error", ({detail}) => seen.push(detail.problem?.code));
    }""")
    for index in range(3):  # by keyboard, since each one's message moves the next button at a moment of its own
        tab.field("Export", "button").nth(index).press("Enter")
    expect(tab.alert).to_contain_text([MARKUP, "did you mean 'broken'", "where attribute", "belongs to someone else"])
    assert eventually(lambda: {"failed", "invalid_request"} <= set(tab.page.evaluate("seen")))
    tab.forgive("422", "404")


def test_parts_are_downloaded_as_one_zip_and_each_has_a_link(host, jobs, large):
    tab = host('<export-button dataset="large" part-mb="1"></export-button>')
    assert tab.saved(lambda: tab.press("Export"))[0] == "large-parts.zip"
    links = tab.page.get_by_role("link")
    name, data = tab.saved(links.nth(2).click)
    [job] = jobs.list()
    expect(links).to_have_text(["Download all parts as one ZIP", *(f"Download {part.name}" for part in job.files)])
    assert (name, len(data)) == (job.files[1].name, job.files[1].bytes)


def test_a_reload_just_as_it_says_done_still_gives_the_file_and_the_link(host, jobs, shop):
    tab = host('<export-button id="orders" dataset="orders"></export-button>')
    tab.page.route("**/file/**", lambda route: None, times=1)  # On a slow link, the download has not begun yet.
    with tab.page.expect_request("**/file/**"):
        tab.press("Export")
    expect(tab.page.get_by_text("Done.")).to_be_visible()
    assert tab.saved(tab.page.reload)[0] == "orders.csv"
    tab.page.reload()
    expect(tab.field("Download orders.csv", "link")).to_be_visible()
    assert len([request for request in tab.requests if request.method == "HEAD"]) == 2
    tab.page.goto(f"{tab.page.url}?status=paid")  # This page may list other rows than the file has.
    expect(tab.page.locator("export-button")).to_have_attribute("state", "idle")


def test_after_the_session_ends_it_leads_to_the_login_and_then_has_its_job(host, jobs, gate):
    user = ["acme"]
    tab = host('<export-button dataset="slow"></export-button>', lambda request: user[0], Site(login_url="/in?a=1"))
    home = tab.page.url
    tab.press("Export")
    expect(tab.field("Cancel", "button")).to_be_visible()
    user[0] = None
    expect(tab.alert).to_have_text("You are not signed in.")
    tab.field("Sign in", "link").click()
    expect(tab.page).to_have_url(f"{home}in?a=1&next=%2F")
    user[0] = "acme"
    tab.page.goto(home)
    assert tab.saved(gate.set)[0] == "slow.csv"
    assert len(jobs.list()) == 1
    tab.forgive("401")


def test_it_sends_text_filters_and_a_sort_order_once_for_a_held_key(host, jobs, shop):
    tab = host(
        """<export-button dataset="orders" columns='["customer"]' order-by='["id desc"]'
        where='{"customer": {"contains": "O"}}'></export-button>"""
    )
    tab.field("Export", "button").focus()
    assert tab.saved(lambda: tab.page.keyboard.down("Enter"))[1].decode().split("\n")[1:3] == ["Chloé", '"Ito, K"']
    tab.page.keyboard.down("Enter")  # A second keydown with no keyup is a repeat.
    expect(tab.page.locator("export-button")).to_have_attribute("state", "succeeded")
    assert len([request for request in tab.requests if request.method == "POST"]) == 1


def test_in_a_list_it_downloads_only_at_a_click_and_can_erase(host, jobs):
    job = jobs.wait(jobs.submit("write", owner="acme").id)
    tab = host(f'<export-button job="{job.id}" manual erasable></export-button>')
    tab.page.on("dialog", lambda dialog: dialog.accept())
    tab.press("Erase file")
    expect(tab.page.get_by_text("Erased.", exact=True)).to_be_visible()
    assert jobs.get(job.id).file_erased and "HEAD" not in [request.method for request in tab.requests]


def test_the_keys_of_an_incremental_export_have_a_link_here_and_in_the_console(host, jobs, sales, tmp_path):
    source = f"sqlite:///{tmp_path}/sales.db"
    jobs.register(SqlDataset("feed", source=source, table="sales", changed_by="at", resume_by="id"))
    job = jobs.wait(jobs.submit("feed", {"with_keys": True}, owner="acme").id)
    tab = host(f'<export-button job="{job.id}" manual></export-button>')
    keys = tab.saved(tab.field("Download feed.keys.csv", "link").click)
    assert keys[1].split() == [b"id", b"1", b"2", b"3"]
    tab.page.goto(f"{tab.page.url}exports/")
    assert tab.saved(tab.field("Download keys", "link").click) == keys
