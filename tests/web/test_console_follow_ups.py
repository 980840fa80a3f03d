"""What follows a job, on the pages: deliveries, hooks, mail and retries."""

import re
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from exportjobs import Caller, create_app
from exportjobs.store import follow_ups
from exportjobs.tasks.follow_up import FollowUpError
from exportjobs.web import job_page
from tests.support.browser import MARKUP
from tests.support.destinations import FunctionDestination
from tests.support.processes import eventually
from tests.support.smtp import Smtp
from tests.support.threaded import serving


@pytest.fixture
def store_url(tmp_path):
    return f"sqlite:///{tmp_path}/jobs.db"


def test_an_owner_sees_a_failed_delivery_and_an_admin_runs_it_again(visit, jobs, monkeypatch):
    monkeypatch.setattr(follow_ups, "GIVE_UP_AFTER", 0)
    faults, caller = [FollowUpError(f"the disk {MARKUP} is full")], [Caller("acme")]

    def deliver(attempt):
        if faults:
            raise faults.pop()

    @jobs.on_finish
    def bill(job):
        raise ConnectionError("no route to the ledger")

    FunctionDestination(jobs, "bank", deliver)
    job = jobs.submit("write", owner="acme", deliver_to="bank")
    eventually(lambda: len(follow_ups.failing(jobs.store, 9)) == 2)
    said = f"Could not be delivered to bank. The disk {MARKUP} is full."
    tab = visit(lambda request: caller[0])
    console = tab.page.url
    expect(tab.rows).to_contain_text([said])
    assert "ledger" not in tab.page.content()
    tab.page.goto(console[:-1] + job_page.path(job.id))
    expect(tab.page.locator("export-button")).to_contain_text(said)

    caller[0] = Caller("ops", admin=True)
    tab.page.goto(f"{console}#/service")
    failing = tab.field("Failing after their jobs", "region")
    failing.get_by_role("row").filter(has_text="Delivery to bank").get_by_role("link").click()
    expect(tab.rows).to_contain_text([re.compile("Hook bill: given up.*no route to the ledger", re.DOTALL)])
    tab.press("Deliver again: Delivery to bank")
    eventually(lambda: jobs.get(job.id).deliveries[0].status == "delivered")
    tab.page.reload()
    expect(tab.rows).to_contain_text(["Delivery to bank: done"])
    assert "is full" not in tab.rows.inner_text()


def test_an_admin_first_sees_everyones_jobs_and_the_owner_learns_of_an_erasure_and_a_retry(visit, jobs):
    answers = [None]
    jobs.task(lambda ctx: answers[1], name="flaky", http=True)
    failed, _ = (jobs.wait(jobs.submit(task, owner="acme").id) for task in ("flaky", "write"))
    answers.append("mended")
    jobs.wait(jobs.retry(failed.id).id)
    caller = [Caller("ops", admin=True)]
    tab = visit(lambda request: caller[0])
    expect(tab.rows).to_have_count(3)
    tab.page.on("dialog", lambda dialog: dialog.accept())
    tab.press("Erase file")
    expect(tab.rows).to_contain_text(["Done", "Erased", "Failed"])

    caller[0] = Caller("acme")
    tab.page.reload()
    expect(tab.rows.nth(1)).to_contain_text("An admin erased the file.")
    tab.choose("Status", "Failed")
    expect(tab.rows).to_have_count(1)
    expect(tab.field("Retry", "button")).to_be_hidden()
    tab.press("See the retry")
    expect(tab.rows.locator(".state")).to_have_text(["Done"])
    tab.press("Show all jobs")
    expect(tab.rows).to_have_count(3)


def test_the_console_offers_a_mail_only_with_an_address(manager, new_tab, stack):
    smtp = stack.enter_context(Smtp())
    jobs, caller = stack.enter_context(manager(**smtp.settings)), [Caller("acme")]
    job = jobs.submit("echo", owner="acme", run_at=timedelta(days=1))
    tab = new_tab(stack.enter_context(serving(create_app(jobs, auth=lambda request: caller[0]))))
    offer = tab.field("Email me when it is ready", "button")
    expect(tab.field("Cancel", "button")).to_be_visible()
    expect(offer).to_be_hidden()
    caller[0] = Caller("acme", email="ann@example.com")
    offer.click()
    expect(tab.rows).to_contain_text(["You will get an email when it is ready."])
    expect(offer).to_be_hidden()
    jobs.cancel(job.id)
    assert [message.recipients for message in eventually(lambda: smtp.received)] == [["ann@example.com"]]
