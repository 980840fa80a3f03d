"""The console in a real browser. Every test also fails on a console error, or a request outside the mount."""

import gzip
import re
from datetime import date, timedelta

import pytest
from playwright.sync_api import expect

from exportjobs import Caller, JobError, RowsDataset, Site, api_keys
from exportjobs.store import activity, credentials
from tests.support.browser import BIG, MARKUP


@pytest.fixture
def store_url(tmp_path):
    return f"sqlite:///{tmp_path}/jobs.db"


def test_a_person_signs_in_exports_and_downloads(visit, jobs, shop):
    tab = visit(api_keys(jobs))
    tab.sign_in("ej_wrong")
    expect(tab.alert).to_contain_text("That key is not valid")
    tab.sign_in(f" {credentials.create_key(jobs.store, 'acme')} ")
    expect(tab.page.get_by_text("No jobs yet")).to_be_visible()
    expect(tab.field("Service", "link")).to_be_hidden()

    tab.field("placed", "checkbox").uncheck()
    tab.field("Row limit").fill("2")
    tab.choose("Compression", "gzip")
    tab.more_options()
    tab.choose("Delimiter", "Semicolon")
    tab.press("Start export")
    name, data = tab.download()
    assert name == "orders.csv.gz"
    assert gzip.decompress(data).decode().splitlines() == ["id;customer", "1;'=1+1", f"{BIG - 1};Ito, K"]
    expect(tab.rows).to_contain_text([re.compile("2 rows.*apostrophe.*turn off “Escape formulas”", re.DOTALL)])

    tab.field("Parquet", "radio").check()  # which takes no compression, so the choice above must not be sent
    tab.press("Start export")
    expect(tab.rows).to_contain_text(["orders.parquet", "orders.csv.gz"])

    tab.page.reload()
    tab.press("Sign out")
    expect(tab.field("API key")).to_be_visible()
    assert "orders" not in tab.page.content()


def test_progress_is_live_and_the_keyboard_can_cancel_and_retry(visit, jobs):
    contexts = []

    @jobs.task(http=True)
    def report(ctx):
        contexts.append(ctx)
        ctx.progress(25, rows=1500)
        ctx.sleep(600)

    jobs.submit(report)
    tab = visit(locale="en-US")
    expect(tab.rows).to_contain_text(["25% · 1,500 rows"])
    tab.field("Cancel", "button").focus()
    jobs.wait(jobs.submit("echo").id)
    contexts[0].progress(75, rows=4500)
    expect(tab.rows).to_contain_text(["echo", "75% · 4,500 rows"])
    expect(tab.page.get_by_role("progressbar")).to_have_attribute("value", "75")
    assert not [request for request in tab.requests if "/v1/jobs/" in request.url], "one list serves every job"

    tab.page.keyboard.press("Enter")  # the updates have left the focus where it was
    expect(tab.rows.last).to_contain_text("Canceled")
    tab.page.keyboard.press("Shift+Tab")
    tab.page.keyboard.press("Enter")
    expect(tab.rows).to_contain_text(["Running", "Done", "Canceled"])


def test_filters_keep_every_digit_and_comma_and_none_is_dropped(visit, shop):
    tab = visit()
    tab.add_filter("id", "is", str(BIG))
    tab.add_filter("id", "is", "1")
    tab.press("Start export")
    expect(tab.alert).to_contain_text("Two filters make the same test of id")
    tab.field("Remove filter", "button").last.click()
    tab.add_filter("customer", "is one of", "Ito, K\nChloé\n")
    tab.add_filter("placed", "has no value")
    tab.press("Start export")
    assert tab.download()[1].decode().splitlines()[1:] == [f"{BIG},Chloé,"]
    [sent] = [request.post_data_json for request in tab.requests if request.method == "POST"]
    assert sent["where"] == {"id": {"eq": str(BIG)}, "customer": {"in": ["Ito, K", "Chloé"]}, "placed": {"null": True}}


def test_params_arrive_as_typed_and_a_blank_one_takes_its_default(visit, jobs, shop):
    def rows(ctx, *, since: date, ids: list[int], paid: bool, after: int = BIG):
        return [{"given": repr((since, ids, paid, after))}]

    jobs.register(RowsDataset("given", rows))
    tab = visit()
    tab.choose("Dataset", "given")
    expect(tab.page.get_by_text(f"default {BIG}")).to_be_visible()
    expect(tab.field("Add filter", "button")).to_be_hidden()
    tab.page.get_by_label("since").fill("2026-01-31")
    tab.choose("paid", "false")
    tab.field("ids").fill("1,000")
    tab.press("Start export")
    expect(tab.alert).to_contain_text("“1,000” is not a whole number.")
    tab.field("ids").fill(f"7\n{BIG}")
    tab.press("Start export")
    assert repr((date(2026, 1, 31), [7, BIG], False, BIG)).encode() in tab.download()[1]


def test_markup_stays_text(visit, jobs):
    def rows(ctx, *, note: str = MARKUP):
        raise JobError(MARKUP, code=MARKUP)

    jobs.register(RowsDataset(MARKUP, rows, columns=[MARKUP, "__proto__"]))
    jobs.task(lambda ctx: ctx.warn("odd", MARKUP) or MARKUP, name="warns")
    jobs.wait(jobs.submit("warns", owner=MARKUP).id)
    tab = visit(lambda request: Caller(MARKUP, admin=True))
    expect(tab.field(MARKUP, "checkbox")).to_be_checked()
    tab.add_filter("__proto__", "is", MARKUP)
    assert tab.start()["where"] == {"__proto__": {"eq": MARKUP}}
    expect(tab.rows.locator(".note:visible")).to_contain_text([MARKUP, MARKUP])
    expect(tab.rows.first.get_by_role("heading")).to_have_text(MARKUP)
    expect(tab.page.locator("b, img[src=x]")).to_have_count(0)


@pytest.mark.parametrize("ending", ["", "/"])
def test_it_works_under_a_prefix_with_the_hosts_cookie(visit, shop, ending):
    tab = visit(lambda request: request.cookies.get("user"), "/tools/exports", ending)
    expect(tab.page.get_by_text("Sign in to the site")).to_be_visible()
    tab.page.context.add_cookies([{"name": "user", "value": "acme", "domain": "127.0.0.1", "path": "/"}])
    tab.press("I have signed in")
    tab.press("Start export")
    assert len(tab.download()[1].splitlines()) == 4


def test_a_revoked_key_clears_the_page(visit, jobs):
    key = credentials.create_key(jobs.store, "acme")
    jobs.submit("sleep", owner="acme")
    tab = visit(api_keys(jobs))
    tab.sign_in(key)
    expect(tab.rows).to_have_count(1)
    credentials.revoke_key(jobs.store, credentials.find_key(jobs.store, key).id)
    expect(tab.alert).to_contain_text("revoked")
    expect(tab.page.locator("li")).to_have_count(0)
    tab.forgive("401")


def test_an_outage_is_told_and_a_lost_reply_makes_no_second_job(visit, jobs, shop):
    jobs.submit("sleep")
    tab = visit()
    expect(tab.field("Start export", "button")).to_be_visible()
    tab.page.route("**/v1/**", lambda route: route.fetch() and route.abort())
    expect(tab.outage).to_contain_text("keeps trying")
    tab.press("Start export")
    expect(tab.alert).to_contain_text("cannot be reached")
    expect(tab.outage).to_contain_text("keeps trying")
    tab.page.unroute_all(behavior="wait")
    tab.press("Start export")
    expect(tab.outage.or_(tab.alert)).to_have_count(0)
    expect(tab.rows).to_contain_text(["orders.csv", "sleep"])
    assert len(jobs.list()) == 2
    tab.forgive("ERR_FAILED")


def test_past_jobs_are_paged_and_narrowed_and_a_file_can_be_erased(visit, jobs):
    made = [jobs.wait(jobs.submit(task).id) for task in ("write", *["echo"] * 20)]
    tab = visit()
    expect(tab.page.get_by_text("Nothing to export")).to_be_visible()
    expect(tab.rows).to_have_count(20)
    tab.press("Older")
    tab.rows.filter(has_text="out.txt").get_by_text("Details").click()
    expect(tab.page.get_by_text(made[0].file.sha256)).to_be_visible()
    tab.page.on("dialog", lambda dialog: dialog.accept())
    tab.press("Erase file")
    expect(tab.field("Download", "link")).to_be_hidden()
    assert jobs.get(made[0].id).file is None
    tab.choose("Status", "Failed")
    expect(tab.page.get_by_text("No jobs with this status")).to_be_visible()


def test_an_admin_on_a_phone_sees_everyones_jobs_and_the_service(visit, jobs, shop):
    jobs.store.write(activity.sample)
    jobs.wait(jobs.submit("write", {"name": "x" * 100}, owner="acme").id)
    jobs.submit("sleep", owner="globex")
    tab = visit(lambda request: Caller("ops", admin=True), viewport={"width": 320, "height": 640})
    expect(tab.rows).to_contain_text([re.compile("Running.*globex"), "acme"])
    expect(tab.field("Download", "link")).to_be_hidden()
    assert tab.page.evaluate("document.documentElement.scrollWidth") == 320
    tab.choose("Whose jobs", "Mine")
    expect(tab.page.get_by_text("You have no jobs of your own")).to_be_visible()

    tab.field("Service", "link").click()
    expect(tab.field("1 of 2 busy", "cell")).to_be_visible()
    expect(tab.page.get_by_title("succeeded 1")).to_be_visible()
    assert tab.page.evaluate("document.documentElement.scrollWidth") == 320


def test_it_names_the_user_leads_back_and_notices_a_login_in_another_tab(visit, jobs, shop):
    user = ["1"]
    names = {"1": "Ann", "2": "Bob", None: None}
    jobs.submit("sleep", owner="1")
    jobs.submit("echo", owner="2")
    tab = visit(lambda request: user[0], site=lambda request: Site(url="/shop", login_url="/in", user=names[user[0]]))
    expect(tab.page.get_by_role("banner")).to_contain_text("Ann")
    expect(tab.field("Back to the site", "link")).to_have_attribute("href", "/shop")
    tab.field("Row limit").fill("5")
    user[0] = "2"
    expect(tab.rows).to_contain_text(["echo"])
    assert "Bob" in tab.page.get_by_role("banner").inner_text()
    expect(tab.field("Row limit")).to_have_value("")
    user[0] = None
    tab.page.reload()
    expect(tab.field("Sign in", "link")).to_have_attribute("href", re.compile(r"/in\?next=%2F$"))
    tab.forgive("401")


def test_an_older_page_that_has_emptied_says_so(visit, jobs):
    oldest, *_ = [jobs.submit("echo", run_at=timedelta(days=1)) for _ in range(21)]
    tab = visit()
    tab.choose("Status", "In progress")
    tab.press("Older")
    expect(tab.rows).to_have_count(1)
    jobs.cancel(oldest.id)
    tab.page.reload()
    expect(tab.page.get_by_text("No older jobs")).to_be_visible()
    tab.press("Newer")
    expect(tab.rows).to_have_count(20)
