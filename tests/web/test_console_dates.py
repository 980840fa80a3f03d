"""The console's dates and times, in Chromium and in Firefox. What is typed stays, and is read rightly or refused."""

from datetime import date, datetime

import pytest
from playwright.sync_api import expect

from exportjobs import RowsDataset, create_app, open_access
from tests.support.firefox import ENTER, firefox
from tests.support.processes import eventually
from tests.support.threaded import serving

WRONG = {
    "2026-02-30": "does not exist",
    "25-01-31": "whole year",
    "0025-01-31": "whole year",
    "01/02/2026": "is not a date",
    "2026-01-01 25:00": "incomplete or does not exist",
    "2026-01-01 15:": "incomplete or does not exist",
}


@pytest.fixture
def store_url(tmp_path):
    return f"sqlite:///{tmp_path}/jobs.db"


def test_a_wrong_date_or_time_stays_with_its_message_and_starts_nothing(visit, jobs, sales):
    def rows(ctx, *, since: date = date(2020, 1, 1)):
        return []

    jobs.register(RowsDataset("visits", rows))
    tab = visit()
    tab.add_filter("at", "is from")
    value = tab.field("Value")
    for typed, words in WRONG.items():
        value.fill(typed)
        tab.refused(value, words)
    tab.choose("Test", "is before")
    tab.page.reload()
    expect(value).to_have_value("2026-01-01 15:")
    tab.has_error(value, "incomplete")

    tab.choose("Dataset", "visits")
    tab.field("since").press_sequentially("2026-0")
    expect(tab.alert).to_have_count(0)  # The person is still typing.
    tab.page.reload()
    expect(tab.field("since")).to_have_value("2026-0")
    tab.has_error(tab.field("since"), "is not a date")
    tab.refused(tab.field("since"), "is not a date")
    assert jobs.list() == []

    tab.choose("Dataset", "sales")
    value.fill("2026-01-09 15:00")
    tab.press("Open calendar")
    picker = tab.page.locator("[type=date]")
    expect(picker).to_have_value("2026-01-09")
    # The calendar is a window of the browser's own, which a test cannot reach.
    picker.evaluate("picker => { picker.value = '2026-01-01'; picker.dispatchEvent(new Event('input')) }")
    expect(value).to_have_value("2026-01-01 15:00")
    tab.field("Start export", "button").dispatch_event("click")
    expect(tab.rows).to_contain_text(["1 row"])
    assert jobs.list()[0].request["where"] == {"at": {"lt": "2026-01-01T15:00"}}


def test_dates_are_kept_refused_and_picked_in_firefox_too(jobs, stack):
    def rows(ctx, *, since: datetime = datetime(2020, 1, 1)):
        return []

    jobs.register(RowsDataset("visits", rows))
    url = stack.enter_context(serving(create_app(jobs, auth=open_access)))
    tab = stack.enter_context(firefox())
    box, picker, note = (f"document.querySelector('{it}')" for it in (".value input", "[type=date]", ".field-error"))

    def shows(typed, words):
        eventually(lambda: tab.evaluate(f"{box}?.value") == typed and words in tab.evaluate(f"{note}?.innerText ?? ''"))

    def enter(typed):
        eventually(lambda: tab.evaluate(f"{box}?.checkVisibility()"))
        tab.evaluate(f"{box}.focus(); {box}.select()")
        tab.type(typed + ENTER)

    tab.open(url)
    for typed, words in WRONG.items():
        enter(typed)
        shows(typed, words)
    tab.reload()
    shows("2026-01-01 15:", "incomplete")
    assert jobs.list() == []

    assert tab.evaluate(f"{picker}.nextElementSibling.onclick(); {picker}.value") == "2026-01-01"
    tab.evaluate(f"{picker}.value = '2026-03-04'; {picker}.dispatchEvent(new Event('input'))")
    shows("2026-03-04 15:", "incomplete")
    tab.reload()  # This closes the calendar.
    enter("2026-3-4 15:30")
    [job] = eventually(jobs.list)
    assert job.request["params"] == {"since": "2026-03-04T15:30:00"}
