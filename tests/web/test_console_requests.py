"""The console's form runs the export that it shows, whether that was typed, copied from a job or opened from a link."""

import json
import threading
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from exportjobs import RowsDataset, SqlDataset
from tests.support.processes import eventually

PHONE = {"viewport": {"width": 360, "height": 700}, "has_touch": True, "is_mobile": True}


@pytest.fixture
def store_url(tmp_path):
    return f"sqlite:///{tmp_path}/jobs.db"


def link(request):
    return f"/#/exports?request={quote(json.dumps(request))}"


def test_a_line_with_commas_is_never_taken_for_one_value_unseen(visit, sales):
    tab = visit()
    tab.add_filter("country", "is one of", "FR, DE")
    tab.refused(tab.field("Value"), "could be one value or several")
    tab.press("Split into several values")
    expect(tab.page.get_by_text("2 values.")).to_be_visible()
    assert tab.start()["where"] == {"country": {"in": ["FR", "DE"]}}
    tab.field("Value").fill("FR, DE\nIT")
    expect(tab.page.get_by_text("2 values. “FR, DE” is one of them.")).to_be_visible()
    tab.field("Value").fill('"FR, DE"')
    assert tab.start()["where"] == {"country": {"in": ["FR, DE"]}}


def test_is_not_keeps_empty_values_and_stays_through_other_columns(visit, jobs):
    rows = [(1, "a", True, "{}"), (2, None, False, "{}"), (3, "b", None, "{}")]
    types = {"id": "integer", "note": "text", "paid": "boolean", "extra": "json"}
    jobs.register(RowsDataset("notes", lambda ctx: rows, columns=[*types], types=types))
    tab = visit()
    tab.add_filter("note", "is not", "a")
    tab.choose("Column", "extra")
    tab.has_error(tab.field("Test", "combobox"), "“is not” does not apply to extra")
    for column in ("paid", "note"):
        tab.choose("Column", column)
    assert tab.start()["where"] == {"note": {"ne": "a", "or_null": True}}
    assert tab.downloaded_ids() == [2, 3]
    tab.add_filter("note", "starts with", "B")  # No empty value passes this filter, so none passes both.
    assert tab.start()["where"] == {"note": {"ne": "a", "starts_with": "B"}}
    tab.field("Remove filter", "button").last.click()
    tab.field("Include rows with no value", "checkbox").uncheck()
    assert tab.start()["where"] == {"note": {"ne": "a"}}


def test_rows_are_searched_and_sorted(visit, sales):
    tab = visit()
    tab.add_filter("country", "contains", "r")
    tab.press("Add sort column")
    tab.choose("Sort by", "total")
    tab.choose("Direction", "descending")
    tab.page.reload()
    tab.start()
    assert tab.downloaded_ids() == [2, 1]
    expect(tab.rows).to_contain_text(["country contains r · sorted by total descending"])


def test_folded_options_show_in_a_summary_shape_the_file_and_can_be_reset(visit, sales):
    tab = visit()
    tab.choose("Numbers and dates", "For a spreadsheet in French (France)")
    tab.more_options()
    tab.choose("Line ends", "CRLF")
    tab.choose("Encoding", "UTF-16")
    tab.field("Start with a row of column names", "checkbox").uncheck()
    tab.page.reload()
    expect(tab.field("Encoding", "combobox")).to_be_hidden()
    expect(tab.page.get_by_text("in utf-16 · CRLF line ends · no header row · byte order mark")).to_be_visible()
    tab.start()
    assert tab.download()[1].decode("utf-16").startswith("1;FR;5,00;2026-01-01 00:00:00\r\n")

    tab.more_options()
    tab.choose("For a database’s loader", "MySQL’s LOAD DATA")
    expect(tab.field("Encoding", "combobox").or_(tab.field("Numbers and dates", "combobox"))).to_have_count(0)
    assert tab.start()["options"] == {"dialect": "mysql", "line_end": "crlf", "header": False}
    expect(tab.rows.first).to_contain_text("for MySQL’s LOAD DATA")
    tab.press("Reset options")
    expect(tab.field("Reset options", "button")).to_be_hidden()
    assert tab.start()["options"] == {"locale": "fr-FR"}


def test_all_mistakes_show_at_once_and_each_stays_until_it_is_mended(visit, jobs):
    def rows(ctx, *, count: int):
        return []

    jobs.register(RowsDataset("things", rows, columns=["id"]))
    tab = visit()
    tab.add_filter("id", "is")
    tab.field("Row limit").fill("5k")
    tab.more_options()
    tab.field("Time zone", "combobox").fill("France")
    tab.more_options()
    tab.refused(tab.field("count"), "Enter a value for count")
    for field, words, mended in [
        (tab.field("count"), "Enter a value", "1"),
        (tab.field("Value"), "Enter a value", "1"),
        (tab.field("Row limit"), "not a whole number", "5"),
        (tab.field("Time zone", "combobox"), "no time zone", "UTC"),
    ]:
        tab.has_error(field, words)
        field.fill(mended)
    expect(tab.alert).to_have_count(0)

    tab.page.route("**/v1/exports", lambda route: route.abort())
    tab.press("Start export")
    expect(tab.alert).to_have_text("The service cannot be reached.")
    tab.stop_clock(ahead=60)
    with tab.page.expect_response("**/v1/jobs?*"):
        tab.page.evaluate("dispatchEvent(new Event('hashchange'))")
    tab.field("Row limit").fill("6")
    expect(tab.alert).to_have_text("The service cannot be reached.")
    tab.forgive("ERR_FAILED")


def test_a_held_enter_key_makes_one_job(visit, jobs, sales):
    tab = visit()
    tab.field("Row limit").focus()
    for _ in range(3):
        tab.page.keyboard.down("Enter")  # A second keydown with no keyup is a repeat.
        expect(tab.field("Start export", "button")).to_be_enabled()
    assert len(jobs.list()) == 1


def test_the_browsers_locale_comes_first_and_a_slow_preview_follows_it(visit, jobs):
    release = threading.Event()
    jobs.register(RowsDataset("prices", lambda ctx: release.wait(4) and [{"price": 50.73}], preview=True))
    jobs.register(RowsDataset("unseen", lambda ctx: []))
    tab = visit(locale="fr")
    tab.field("Numbers and dates", "combobox").select_option(index=1)
    expect(tab.field("Numbers and dates", "combobox")).to_have_value("fr-FR")
    tab.press("Preview")
    expect(tab.field("Preview", "progressbar")).to_be_visible()
    release.set()
    expect(tab.field("Preview", "dialog").get_by_role("cell")).to_have_text(["50,73"])
    tab.press("Close")
    expect(tab.field("Preview", "progressbar")).to_be_hidden()
    tab.choose("Dataset", "unseen")
    expect(tab.field("Preview", "button")).to_be_hidden()


def test_running_again_and_an_unedited_copy_give_the_same_file(visit, jobs, sales, tmp_path):
    defaults = {"compression": "gzip", "rows": 1, "order_by": ["id desc"], "options": {"delimiter": ";"}}
    source = f"sqlite:///{tmp_path}/sales.db"
    eventually(jobs.register(SqlDataset("preset", source=source, table="sales", defaults=defaults)).known_columns)
    request = {
        "compression": None,
        "rows": None,
        "order_by": None,
        "columns": ["total", "at", "id"],
        "where": {"country": {"not_in": ["DE, IT", '" x"', "FR "]}, "at": {"lte": "2026-01-01", "or_null": True}},
        "options": {"locale": "de-DE", "delimiter": "|", "bom": False},
    }
    first = jobs.wait(jobs.submit("preset", request).id)
    tab = visit()
    tab.field("Excel", "radio").check()  # Nothing of what was in the form may stay.
    tab.field("Edit a copy", "link").click()
    expect(tab.page.get_by_text("In this order: total, at, id.")).to_be_visible()
    assert tab.start()["where"] == request["where"]
    expect(tab.rows).to_have_count(2)
    tab.field("Run again", "button").last.click()
    expect(tab.field("Download", "link")).to_have_count(3)
    assert first.rows_done == 2 and {job.file.sha256 for job in jobs.list()} == {first.file.sha256}


def test_a_link_fills_the_form_starts_nothing_and_names_what_it_leaves_out(visit, jobs, shop, sales):
    request = {"dataset": "sales", "format": "XLSX", "columns": ["id", "gone"], "since": "x", "options": {"odd": 1}}
    tab = visit(ending=link(request))
    expect(tab.alert).to_contain_text("It leaves out: since; options.odd; the column gone.")
    tab.add_filter("total", "is at least", "7")
    tab.page.reload()
    tab.press("Copy a link to this form")
    expect(tab.page.locator("#link")).to_be_visible()
    copied = tab.page.locator("#link").input_value()

    tab.choose("Dataset", "orders")
    tab.page.goto(copied[:-9])
    expect(tab.alert).to_contain_text("damaged")
    tab.page.goto(copied.replace("sales", "secret"))
    expect(tab.alert).to_contain_text("not open to you")
    tab.page.goto(copied)
    expect(tab.alert).to_have_count(0)
    assert jobs.list() == []
    sent = tab.start()
    assert (sent["format"], sent["columns"], sent["where"]) == ("xlsx", ["id"], {"total": {"gte": "7"}})


def test_on_a_phone_every_part_is_shown_and_every_target_fits_a_finger(visit, jobs, sales):
    jobs.register(RowsDataset("many", lambda ctx: ({"text": "x" * 100_000} for _ in range(120))))
    job = jobs.wait(jobs.submit("many", {"part_mb": 1}).id)
    request = {"dataset": "sales", "where": {"at": {"ne": "2026-01-01"}}, "order_by": ["id"], "part_mb": 5}
    tab = visit(ending=link(request), **PHONE)
    tab.more_options()
    parts = tab.field("Parts", "group")
    expect(parts.get_by_role("link")).to_have_count(len(job.files))
    assert len(job.files) > 9 and parts.evaluate("parts => parts.scrollHeight == parts.clientHeight")
    assert tab.small_targets() == []
    assert tab.page.evaluate("document.documentElement.scrollWidth") == 360
