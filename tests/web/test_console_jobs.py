"""The console's list: a click does one thing to the job that it was aimed at, and each row tells the truth."""

import contextlib
import hashlib
import io
import re
import sqlite3
import threading
import zipfile
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from exportjobs import Caller, JobError, SqlDataset, Unavailable, create_app
from exportjobs.store import workers
from exportjobs.tasks.context import Context
from tests.support.browser import MARKUP
from tests.support.processes import eventually
from tests.support.schedules import DAY, Node
from tests.support.threaded import serving


@pytest.fixture
def store_url(tmp_path):
    return f"sqlite:///{tmp_path}/jobs.db"


def admin(request):
    return Caller("ops", admin=True)


def writes(tab):
    return [(request.method, request.url.split("/v1/")[1]) for request in tab.requests if request.method != "GET"]


def test_a_double_click_on_cancel_or_retry_is_one_action(visit, jobs):
    job = jobs.submit("sleep")
    tab = visit()
    tab.double_click(tab.field("Cancel", "button"))
    tab.double_click(tab.field("Retry", "button"))
    expect(tab.rows).to_contain_text(["Running", "Canceled"])
    assert writes(tab) == [("DELETE", f"jobs/{job.id}"), ("POST", f"jobs/{job.id}/retry")]


def test_an_admin_confirms_another_owners_cancel_and_the_next_row_is_spared(visit, jobs):
    busy = [jobs.submit("sleep", owner="initech") for _ in range(2)]
    eventually(lambda: all(jobs.get(job.id).status == "running" for job in busy))
    _, aimed_at = jobs.submit("sleep", owner="acme"), jobs.submit("sleep", owner="globex")
    tab = visit(admin)
    tab.choose("Whose jobs", "Everyone’s")
    tab.choose("Status", "In progress")
    asked = []
    tab.page.on(
        "dialog", lambda dialog: asked.append(dialog.message) or (dialog.accept if asked[1:] else dialog.dismiss)()
    )
    tab.field("Cancel", "button").first.click()
    tab.double_click(tab.field("Cancel", "button").first)
    expect(tab.rows).to_have_count(3)
    assert asked == ["This job, sleep, belongs to globex. Cancel it?"] * 2
    assert writes(tab) == [("DELETE", f"jobs/{aimed_at.id}")]


def test_a_row_that_arrives_does_not_take_the_click(visit, jobs):
    aimed_at = jobs.submit("sleep")
    tab = visit()
    expect(tab.rows).to_contain_text(["Running"])
    tab.stop_clock()  # The pointer then counts as moving until the clock is put forward.
    cancel = tab.field("Cancel", "button")
    cancel.hover()
    tab.page.evaluate("""() => {
        const {x, y} = document.querySelector(".actions").getBoundingClientRect();
        window.underPointer = () => document.elementFromPoint(x + 20, y + 10);
    }""")
    jobs.submit("sleep")
    for _ in range(2):
        tab.page.wait_for_event("requestfinished")
    tab.page.mouse.down()
    tab.page.mouse.up()
    eventually(lambda: jobs.get(aimed_at.id).status == "canceled")

    # Once the pointer rests, rows do arrive. A click in the next instant does nothing.
    tab.page.evaluate("""() => {
        const click = () => setTimeout(() => underPointer().click(), 100);
        new MutationObserver(click).observe(document.getElementById("jobs"), {childList: true});
    }""")
    tab.stop_clock(ahead=10)
    expect(tab.rows).to_contain_text(["Running", "Canceled"])
    cancel.hover()
    assert writes(tab) == [("DELETE", f"jobs/{aimed_at.id}")]


def test_a_scrolled_list_shows_the_retry_the_next_page_and_a_hung_service(visit, jobs):
    for task in ("echo", "fail", *["echo"] * 38):
        jobs.wait(jobs.submit(task).id)
    jobs.cancel(jobs.submit("sleep").id)
    tab = visit(viewport={"width": 1000, "height": 500})
    tab.press("Older")
    expect(tab.field("Newer", "button")).to_be_enabled()
    expect(tab.rows.first).to_be_in_viewport()
    tab.page.reload()
    tab.press("Retry")
    expect(tab.rows.first).to_contain_text("fail")
    expect(tab.rows.first).to_be_in_viewport()

    held = []
    tab.page.route("**/v1/jobs?*", held.append)
    tab.rows.last.scroll_into_view_if_needed()
    tab.page.evaluate("dispatchEvent(new Event('hashchange'))")
    expect(tab.outage).to_contain_text("not answering", timeout=20_000)  # which is before the request gives up
    expect(tab.outage).to_be_in_viewport()
    for route in held:
        route.continue_()
    tab.page.unroute_all()
    expect(tab.outage.or_(tab.alert)).to_have_count(0)


def test_a_failed_download_is_told_and_a_passing_error_goes(visit, jobs, tmp_path):
    jobs.wait(jobs.submit("write").id)
    jobs.submit("sleep")
    tab = visit()
    expect(tab.rows.first).to_contain_text("Running")  # A change of status would clear the error too.
    tab.stop_clock()
    tab.page.route(re.compile("/v1/jobs/"), lambda route: route.abort(), times=1)
    tab.press("Cancel")
    expect(tab.alert).to_have_text("The service cannot be reached.")
    tab.stop_clock(ahead=10)
    expect(tab.alert).to_have_count(0)

    [file] = [path for path in (tmp_path / "results").rglob("*") if path.is_file() and path.read_text() == "hello"]
    file.unlink()
    tab.field("Download", "link").click()
    expect(tab.alert).to_contain_text("The download failed.")
    tab.forgive("ERR_FAILED", "410")


def test_a_row_tells_why_it_failed_who_canceled_it_and_that_its_file_is_gone(visit, jobs, shop, tmp_path):
    def flaky(ctx):
        raise Unavailable("the ledger is locked")

    jobs.register(SqlDataset("broken", source=f"sqlite:///{tmp_path}/shop.db", query="select secret from orders"))
    jobs.task(flaky, attempts=1, http=True)
    jobs.task(flaky, name="private", attempts=1)
    erased, *_ = [jobs.wait(jobs.submit(task, owner="acme").id) for task in ("orders", "broken", "flaky", "private")]
    jobs.erase(erased.id)
    jobs.submit("sleep", owner="acme")
    caller = [Caller("ops", admin=True)]
    tab = visit(lambda request: caller[0])
    tab.choose("Whose jobs", "Everyone’s")
    expect(tab.rows.nth(3)).to_contain_text(re.compile("Retrying will not help.*no such column: secret", re.DOTALL))
    tab.page.on("dialog", lambda dialog: dialog.accept())
    tab.press("Cancel")
    expect(tab.rows.first).to_contain_text("Canceled by an admin.")

    caller[0] = Caller("acme")
    tab.page.reload()
    said = [
        "Canceled by an admin",
        "private",
        "retrying can help",
        "Whoever runs this service",
        "its file has since been erased",
    ]
    expect(tab.rows).to_contain_text(said)
    expect(tab.rows.last.locator(".state")).to_have_text("Erased")
    assert "secret" not in tab.page.content()
    expect(tab.rows.nth(2).get_by_role("button", name="Retry")).to_be_visible()
    expect(tab.rows.nth(1)).not_to_contain_text(re.compile("retry", re.IGNORECASE), use_inner_text=True)


def test_waits_restarts_lanes_schedules_and_the_queues_room_are_told(manager, new_tab, stack, tmp_path):
    def heavy(ctx):
        if ctx.attempt == 1:
            raise Unavailable("the ledger is locked")
        ctx.sleep(600)

    jobs = stack.enter_context(
        manager(store=f"sqlite:///{tmp_path}/own.db", queue_size=3, lanes={"big": 1}, shutdown_deadline=0)
    )
    jobs.task(heavy, lane="big")
    jobs.schedule("leap day", "15 2 29 2 *", "fail", owner="ops", timezone="Europe/Paris")
    first = jobs.submit("heavy", owner="ops")
    eventually(lambda: jobs.get(first.id).attempt == 2)
    jobs.submit("heavy", owner="ops")
    jobs.submit("echo", owner="ops", run_at=timedelta(days=3))
    tab = new_tab(stack.enter_context(serving(create_app(jobs, auth=admin))))
    expect(tab.rows).to_contain_text([re.compile("Scheduled.*Starts"), "The lane 'big' is full.", "started again once"])

    tab.field("Service", "link").click()
    expect(tab.page.get_by_text("room for 2 more")).to_be_visible()
    expect(tab.field("Lanes", "region").get_by_role("cell")).to_have_text(["big", "1 of 1 · full"])
    schedules = tab.field("Schedules", "region").get_by_role("cell")
    expect(schedules).to_contain_text(["leap day", "15 2 29 2 *"])
    for _ in range(2):
        jobs.submit("heavy", owner="ops")
    tab.page.reload()
    expect(tab.page.get_by_text("the queue is full")).to_be_visible()


def test_a_schedule_in_trouble_and_a_stuck_thread_are_told(manager, new_tab, stack, monkeypatch):
    def report(ctx):
        if ctx.owner == "globex":
            raise JobError(f"no ledger {MARKUP}?")

    node = Node(manager(), cron=None)
    node.jobs.task(report)
    node.jobs.schedule("nightly", "0 2 * * *", "report", for_each=[{"owner": "acme"}, {"owner": "globex"}])
    node.jobs.schedule("unlisted", "0 2 * * *", "report", for_each=lambda: 1 / 0)
    node.after(0).after(DAY).drain()

    monkeypatch.setattr("exportjobs.manager._SPARE_THREADS", 0)
    monkeypatch.setattr("exportjobs.upkeep.timeouts._GRACE", 0.05)
    jobs, release = node.jobs, threading.Event()
    jobs.task(lambda ctx: release.wait(), name="deaf", timeout=0.01)
    stack.enter_context(jobs)
    stack.callback(release.set)
    jobs.wait(jobs.submit("deaf").id)
    eventually(lambda: any(process.stuck for process in workers.live(jobs.store)))
    tab = new_tab(stack.enter_context(serving(create_app(jobs, auth=admin))))
    tab.field("Service", "link").click()
    expect(tab.field("Workers", "region")).to_contain_text("1 thread stuck")
    rows = tab.field("Schedules", "region").get_by_role("row")
    notes = f"Failing. 1 of its 2 items went wrong. globex: Its last job failed: no ledger {MARKUP}? See the job"
    expect(rows).to_contain_text([notes, re.compile("unlisted.*Failing.*for_each", re.DOTALL)])
    rows.get_by_role("link").click()
    expect(tab.rows).to_contain_text([re.compile("Failed.*globex · schedule nightly")])


def test_parts_are_downloaded_singly_or_as_one_zip_and_all_are_erased_together(visit, jobs, large):
    tab = visit()
    tab.more_options()
    tab.field("Part size in MB").fill("1")
    tab.start()
    links = tab.field("Parts", "group").get_by_role("link")
    expect(links.first).to_be_visible()
    [job] = jobs.list()
    expect(tab.rows).to_contain_text([re.compile(f"parts of 1 MB.*{len(job.files)} parts")])
    name, data = tab.saved(links.last.click)
    assert (name, hashlib.sha256(data).hexdigest()) == (job.files[-1].name, job.files[-1].sha256)
    name, data = tab.saved(tab.field("Download all", "link").click)
    names = [*(part.name for part in job.files), "_manifest.json"]
    assert (name, zipfile.ZipFile(io.BytesIO(data)).namelist()) == ("large-parts.zip", names)
    tab.page.on("dialog", lambda dialog: dialog.accept())
    tab.press("Erase files")
    expect(tab.rows).to_contain_text(["Erased"])
    expect(links).to_have_count(0)


def test_a_percentage_is_shown_only_if_it_is_near_the_truth(visit, jobs, tmp_path, monkeypatch):
    with contextlib.closing(sqlite3.connect(tmp_path / "halves.db")) as connection, connection:
        connection.execute("CREATE TABLE halves (tenant TEXT)")
        connection.executemany("INSERT INTO halves VALUES (?)", [("ops",), ("acme",)] * 500)
    query = "select * from halves where tenant = :owner"
    jobs.register(SqlDataset("halves", source=f"sqlite:///{tmp_path}/halves.db", query=query))
    report = Context.progress

    def report_and_stay(ctx, percent=None, *, rows=None):
        report(ctx, percent, rows=rows)
        if rows and rows < 1000:
            ctx.sleep(600)

    @jobs.task
    def restarted(ctx):
        if ctx.attempt == 1:
            ctx.progress(27, rows=270_000)
            eventually(lambda: jobs.get(ctx.job_id).progress_percent)
            raise Unavailable("the source is away")
        ctx.progress(rows=255)

    monkeypatch.setattr(Context, "progress", report_and_stay)
    for task in ("restarted", "halves"):
        jobs.submit(task, owner="ops")
    tab = visit(admin)
    expect(tab.rows.locator(".facts summary")).to_have_text([re.compile(r"^\d+ rows")] * 2)
    expect(tab.page.locator("progress[value]")).to_have_count(0)
