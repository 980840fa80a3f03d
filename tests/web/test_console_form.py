"""The console's form: what is typed stays, and is read rightly or questioned."""

import gzip
import io
import zipfile
from datetime import date
from uuid import UUID

import pytest
from playwright.sync_api import expect

from exportjobs import Bundle, Column, RowsDataset, SqlDataset, api_keys
from exportjobs.exports.sources import catalog
from exportjobs.store import credentials
from tests.support.browser import MARKUP, make_sales
from tests.support.processes import eventually


@pytest.fixture
def store_url(tmp_path):
    return f"sqlite:///{tmp_path}/jobs.db"


def test_a_number_that_is_unclear_is_questioned_beside_its_field(visit, jobs, sales):
    tab = visit(locale="de-DE")
    expect(tab.page.get_by_text("allows at most 9.000 rows")).to_be_visible()
    limit = tab.field("Row limit")
    for typed, words in {
        "thousand": "whole",
        "5k": "whole",
        "5.000": "whole",
        "0": "1 or more",
        "9001": "9.000",
    }.items():
        limit.fill(typed)
        tab.refused(limit, words)
        expect(limit).to_have_value(typed)
    limit.fill(" 2 ")
    expect(tab.alert).to_have_count(0)
    limit.hover()
    tab.page.mouse.wheel(0, 100)
    tab.add_filter("total", "is at least", "5.000")
    tab.refused(tab.field("Value"), "can be read in two ways")
    tab.field("Value").fill("")
    tab.refused(tab.field("Value"), "Enter a value, or remove this filter.")
    assert jobs.list() == []
    tab.field("Value").fill("5000")
    assert tab.start()["rows"] == 2
    assert tab.downloaded_ids() == [2]


def test_spaces_count_only_in_quotes_and_pasted_lines_become_a_list(visit, sales):
    tab = visit(permissions=["clipboard-write"])
    tab.add_filter("country", "is", "FR ")
    assert tab.start()["where"] == {"country": {"eq": "FR"}}
    expect(tab.page.get_by_text("Spaces at the ends are ignored")).to_be_visible()
    assert tab.downloaded_ids() == [1]
    tab.page.evaluate("text => navigator.clipboard.writeText(text)", '"FR "\r\n DE\r\n')
    tab.field("Value").press("ControlOrMeta+v")
    assert tab.start()["where"] == {"country": {"in": ["FR ", "DE"]}}


def test_enter_on_a_choice_starts_nothing_and_a_double_click_starts_one_job(visit, jobs, sales):
    tab = visit()
    tab.field("country", "checkbox").press("Enter")
    expect(tab.field("country", "checkbox")).not_to_be_checked()
    tab.field("Parquet", "radio").press("Enter")
    tab.double_click(tab.field("Start export", "button"))
    expect(tab.field("Start export", "button")).to_be_enabled()
    tab.field("Start export", "button").dispatch_event("click", {"detail": 2})  # the end of a slow double click
    expect(tab.field("Start export", "button")).to_be_enabled()
    assert len([request for request in tab.requests if request.method == "POST"]) == len(jobs.list()) == 1


def test_what_was_typed_survives_a_change_a_reload_and_back(visit, jobs, sales):
    def rows(ctx, *, since: date):
        return []

    jobs.register(RowsDataset("visits", rows))
    user = ["acme"]
    tab = visit(lambda request: user[0])
    tab.field("total", "checkbox").uncheck()
    tab.field("Excel", "radio").check()
    tab.add_filter("country", "is one of", "FR\nDE")
    for test in ("has a value", "is"):
        tab.choose("Test", test)
    tab.refused(tab.field("Value"), "only one value")
    tab.choose("Test", "is one of")
    for column in ("at", "country"):
        tab.choose("Column", column)
    tab.choose("Dataset", "visits")
    tab.page.get_by_label("since").fill("2026-01-31")
    tab.choose("Status", "Failed")

    tab.page.reload()
    expect(tab.page.get_by_label("since")).to_have_value("2026-01-31")
    expect(tab.field("Status", "combobox")).to_have_value("failed")
    tab.choose("Dataset", "sales")
    tab.page.goto(tab.page.url + "healthz")
    tab.page.go_back()
    sent = tab.start()
    assert (sent["format"], sent["columns"]) == ("xlsx", ["id", "country", "at"])
    assert sent["where"] == {"country": {"in": ["FR", "DE"]}}

    user[0] = "globex"
    tab.page.reload()
    expect(tab.page.get_by_text("None, so every row is exported")).to_be_visible()


def test_the_time_zone_is_offered_only_where_it_has_an_effect(visit, jobs, shop):
    jobs.register(RowsDataset("untyped", lambda ctx: [], columns=["at"]))
    tab = visit()
    tab.more_options()
    zone = tab.field("Time zone", "combobox")
    expect(zone).to_be_hidden()
    tab.choose("Dataset", "untyped")
    expect(zone).to_be_visible()
    tab.field("Parquet", "radio").check()
    expect(zone).to_be_hidden()
    tab.add_filter("at", "is more than", "2026-01-01")
    expect(zone).to_be_visible()


def test_a_date_is_a_whole_day_and_values_can_be_left_out(visit, sales):
    tab = visit()
    tab.add_filter("at", "is", "2026-01-01")
    tab.add_filter("total", "is none of", "5\n7")
    assert tab.start()["where"] == {"at": {"eq": "2026-01-01"}, "total": {"not_in": ["5", "7"], "or_null": True}}
    assert tab.downloaded_ids() == [2]
    tab.field("Value").first.fill("2026-1-1 15:30")
    assert tab.start()["where"]["at"] == {"eq": "2026-01-01T15:30"}
    expect(tab.rows).to_contain_text(
        ["at is 2026-01-01T15:30 · total is none of 5, 7 or has no value", "at is 2026-01-01 · "]
    )


def test_the_services_refusal_is_beside_its_field_in_the_forms_words(visit, jobs):
    def rows(ctx, *, keys: list[UUID] = ()):
        return []

    jobs.register(RowsDataset("things", rows))
    tab = visit()
    tab.more_options()
    zone = tab.field("Time zone", "combobox")
    zone.fill("France")
    tab.more_options()
    tab.refused(zone, "There is no time zone 'France'; did you mean 'Europe/Paris'?")
    zone.fill("")
    tab.field("keys").fill(f"{UUID(int=1)}\n\nseven")
    tab.refused(tab.field("keys"), "“seven” must be a UUID.")
    tab.forgive("422")


def test_columns_appear_when_the_database_is_back(visit, jobs, tmp_path, monkeypatch):
    monkeypatch.setattr(catalog, "LOOKUP_LIFE", 0)
    jobs.register(SqlDataset("sales", source=f"sqlite:///{tmp_path}/sales.db", table="sales"))
    jobs.submit("sleep")  # The page polls quickly while a job is unfinished.
    tab = visit()
    expect(tab.page.get_by_text("columns are not known")).to_be_visible()
    make_sales(tmp_path / "sales.db")
    expect(tab.field("country", "checkbox")).to_be_checked()


def test_sixty_columns_are_counted_and_searched_on_a_phone(visit, jobs):
    names = [f"{kind}_{number}" for kind in ("price", "weight", "size") for number in range(20)]
    jobs.register(RowsDataset("wide", lambda ctx: [], columns=names))
    tab = visit(viewport={"width": 320, "height": 640})
    expect(tab.page.get_by_text("60 of 60")).to_be_visible()
    tab.press("Select none")
    tab.refused(tab.field("price_0", "checkbox"), "Choose at least one column.")
    tab.field("Find a column", "searchbox").fill("WEIGHT_1")
    tab.page.keyboard.press("Enter")
    tab.press("Select matches")
    expect(tab.page.get_by_text("11 of 60")).to_be_visible()
    tab.add_filter("size_0", "is more than", "1")
    assert tab.field("Test", "combobox").bounding_box()["width"] > 200
    assert tab.page.evaluate("document.documentElement.scrollWidth") == 320
    assert tab.start()["columns"] == [name for name in names if name.startswith("weight_1")]
    eventually(lambda: len(jobs.list()) == 1)


def test_a_very_long_key_leaves_the_way_to_sign_in(visit, jobs):
    tab = visit(api_keys(jobs))
    tab.sign_in("x" * 100_000)
    expect(tab.alert).to_contain_text("far too long")
    tab.page.reload()
    tab.sign_in(credentials.create_key(jobs.store, "acme"))
    expect(tab.page.get_by_text("No jobs yet")).to_be_visible()


def test_the_preview_shows_the_rows_that_the_form_asks_for(visit, jobs, sales):
    tab = visit()
    tab.field("total", "checkbox").uncheck()
    tab.add_filter("country", "is", "DE")
    tab.press("Preview")
    dialog = tab.field("Preview", "dialog")
    expect(dialog).to_contain_text("1 row in all")
    expect(dialog.get_by_role("columnheader")).to_have_text(["id", "country", "at"])
    expect(dialog.get_by_role("cell")).to_have_text(["3", "DE", "no value"])
    tab.page.keyboard.press("Escape")
    expect(tab.field("Preview", "button")).to_be_focused()
    assert jobs.list() == []


def test_labels_and_defaults_fill_the_form_and_each_can_be_turned_off(visit, jobs, tmp_path):
    make_sales(tmp_path / "sales.db")
    columns = ["id", Column("country", label=MARKUP), Column("total", label="Amount")]
    defaults = {
        "columns": ["total", "id"],
        "where": {"country": {"in": ["FR ", "DE"]}},
        "rows": 1,
        "compression": "gzip",
        "options": {"locale": "de-AT"},
    }
    source = f"sqlite:///{tmp_path}/sales.db"
    eventually(
        jobs.register(
            SqlDataset("sales", source=source, table="sales", columns=columns, defaults=defaults)
        ).known_columns
    )
    tab = visit()
    expect(tab.field("Value")).to_have_value('"FR "\nDE')
    tab.press("Preview")
    expect(tab.page.get_by_role("columnheader")).to_have_text(["Amount", "id"])
    tab.press("Close")
    tab.start()
    assert gzip.decompress(tab.download()[1]).decode("utf-8-sig").split() == ["Amount;id", "5000,00;2"]
    words = f'{MARKUP} is one of "FR ", DE · Columns: Amount, id · CSV · at most 1 row · gzip · for German (Austria)'
    expect(tab.rows).to_contain_text([words])

    tab.field(MARKUP, "checkbox").check()
    tab.press("Remove filter")
    tab.field("Row limit").fill("")
    tab.choose("Compression", "None")
    tab.choose("Numbers and dates", "Standard, for programs")
    tab.start()
    expect(tab.rows).to_have_count(2)
    assert tab.download()[1].decode().splitlines()[1:] == ["1,FR,5.00", "2,FR ,5000.00", "3,DE,7.00"]


def test_a_bundle_is_previewed_and_exported_with_only_what_it_takes(visit, jobs, shop, sales):
    jobs.register(Bundle("account", datasets=["orders", "sales"]))
    tab = visit()
    tab.choose("Compression", "gzip")
    tab.choose("Dataset", "account")
    expect(tab.page.get_by_text("This bundle holds orders, sales.")).to_be_visible()
    expect(tab.field("Add filter", "button").or_(tab.field("Compression", "combobox"))).to_have_count(0)
    tab.press("Preview")
    expect(tab.field("Preview", "dialog").get_by_role("heading", level=3)).to_contain_text(["orders 3", "sales 3"])
    tab.press("Close")
    tab.start()
    name, data = tab.download()
    assert name == "account.zip"
    assert {"orders.csv", "sales.csv"} < set(zipfile.ZipFile(io.BytesIO(data)).namelist())
    expect(tab.rows).to_contain_text(["Bundle of orders, sales"])
