"""Headless Chromium, and a tab in it that notes what a user should never meet."""

import contextlib
import re
import sqlite3

from playwright.sync_api import expect, sync_playwright

from tests.support.processes import program

_QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
# The page ignores a button for a moment after it was pressed or has moved, so the first click waits until it would
# count. All of this runs in the page, since the time between two commands from the test depends on the machine.
_DOUBLE_CLICK = """async ([target, gap]) => {
    const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
    const middle = ({x, y, width, height}) => [x + width / 2, y + height / 2];
    const takesClick = () => target.contains(document.elementFromPoint(...middle(target.getBoundingClientRect())));
    while (target.ariaDisabled || !takesClick()) await pause(10);
    const spot = middle(target.getBoundingClientRect());
    const between = pause(gap);
    document.elementFromPoint(...spot).click();
    await between;
    document.elementFromPoint(...spot).click();
}"""
_SMALL_TARGETS = """[...document.querySelectorAll("a, button, input, select, textarea, summary")]
    .filter((control) => control.checkVisibility() && !control.ariaHidden)
    .map((control) => (control.matches("[type=checkbox], [type=radio]") ? control.closest("label") : control))
    .filter((target) => Math.min(target.offsetWidth, target.offsetHeight) < 44)
    .map((target) => target.outerHTML.slice(0, 100))"""

BIG = 2**53 + 1  # which a JavaScript number cannot hold
MARKUP = '<img src=x onerror="alert(1)"><b>&amp;'

expect.set_options(timeout=30_000)


def make_sales(path):
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("CREATE TABLE sales (id INTEGER, country TEXT, total DECIMAL(10, 2), at TIMESTAMP)")
        rows = [(1, "FR", 5, "2026-01-01 00:00:00"), (2, "FR ", 5000, "2026-01-01 15:30:00"), (3, "DE", 7, None)]
        connection.executemany("INSERT INTO sales VALUES (?, ?, ?, ?)", rows)


@contextlib.contextmanager
def chromium():
    path = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[*_QUIET.split(), "--disable-sync"])


def _is_error(message):
    """For a page that names no icon, such as a probe's JSON, Chromium asks for one by itself, and at any moment."""
    return message.type == "error" and not message.location["url"].endswith("/favicon.ico")


class Tab:
    def __init__(self, page):
        self.page = page
        self.errors, self.requests = [], []
        self.rows = page.get_by_role("list", name="Jobs").get_by_role("listitem")
        # The console's notice of an outage is kept apart, since a slow machine may bring it up in any test.
        self.outage = page.get_by_role("alert").and_(page.locator("#trouble"))
        self.alert = page.get_by_role("alert").and_(page.locator(":not(#trouble)"))
        page.on("console", lambda message: _is_error(message) and self.errors.append(message.text))
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("request", lambda request: self.requests.append(request))

    def field(self, label, kind="textbox"):
        return self.page.get_by_role(kind, name=label, exact=True)

    def choose(self, label, option):
        self.field(label, "combobox").select_option(label=option)

    def press(self, label):
        self.field(label, "button").click()

    def double_click(self, target, gap=250):
        """Two clicks on one spot, whatever is there by the time of the second."""
        target.hover()
        self.page.evaluate(_DOUBLE_CLICK, [target.element_handle(), gap])

    def stop_clock(self, ahead=0):
        """Hold the page's date at `ahead` seconds after what it is now. Its timers go on."""
        self.page.clock.set_fixed_time(self.page.evaluate("Date.now()") / 1000 + ahead)

    def sign_in(self, key):
        self.field("API key").fill(key)
        self.page.keyboard.press("Enter")

    def add_filter(self, column, test, value=None):
        self.press("Add filter")
        self.field("Column", "combobox").last.select_option(column)
        self.field("Test", "combobox").last.select_option(label=test)
        if value is not None:
            self.page.get_by_label("Value", exact=True).last.fill(value)

    def more_options(self):
        self.page.get_by_text("More options", exact=True).click()

    def start(self):
        """Start an export, and return the request that the page sent."""
        with self.page.expect_request("**/v1/exports") as sent:
            self.press("Start export")
        return sent.value.post_data_json

    def refused(self, field, words):
        """Try to start an export, which must be refused with these words beside this field."""
        start = self.field("Start export", "button")
        expect(start).to_be_enabled()
        start.press("Enter")
        expect(field).to_be_focused()
        self.has_error(field, words)

    def has_error(self, field, words):
        expect(field).to_have_accessible_error_message(re.compile(re.escape(words)))
        note = self.page.locator(f"#{field.get_attribute('aria-errormessage')}")
        assert abs(note.bounding_box()["y"] - field.bounding_box()["y"]) < 200

    def small_targets(self):
        """The controls that are smaller than a fingertip. A checkbox counts together with its label."""
        return self.page.evaluate(_SMALL_TARGETS)

    def download(self):
        """The name and bytes of the newest job's file."""
        return self.saved(self.rows.first.get_by_role("link", name="Download").click)

    def downloaded_ids(self):
        return [int(line.split(",")[0]) for line in self.download()[1].decode().splitlines()[1:]]

    def saved(self, action):
        """The name and bytes of the file that the browser saves after `action`."""
        with self.page.expect_download() as started:
            action()
        return started.value.suggested_filename, started.value.path().read_bytes()

    def forgive(self, *texts):
        """The browser logs each failed request, even one that the page deals with."""
        self.errors[:] = [error for error in self.errors if not any(text in error for text in texts)]
