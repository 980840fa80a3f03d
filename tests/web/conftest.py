"""Fixtures for the tests that use a browser."""

import contextlib
import sqlite3
import threading

import pytest
from werkzeug.exceptions import NotFound
from werkzeug.middleware.dispatcher import DispatcherMiddleware

from exportjobs import RowsDataset, SqlDataset, create_app, open_access
from tests.support.browser import BIG, Tab, make_sales
from tests.support.processes import eventually
from tests.support.threaded import serving


@pytest.fixture
def stack(jobs):
    """Tabs and servers close before the manager does."""
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def new_tab(browser, stack):
    """Opens a URL. The test fails if the page logs an error, or makes a request outside `roots`."""

    def check(tab, roots):
        assert tab.errors == []
        assert [request.url for request in tab.requests if not request.url.startswith(roots)] == []

    def new_tab(url, *roots, **device):
        tab = Tab(stack.enter_context(browser.new_context(**device)).new_page())
        stack.callback(check, tab, roots or url)
        tab.page.goto(url)
        return tab

    return new_tab


@pytest.fixture
def visit(jobs, new_tab, stack):
    """Opens the console."""

    def visit(auth=open_access, prefix="", ending="/", site=None, **device):
        app = create_app(jobs, auth=auth, site=site)
        root = stack.enter_context(serving(DispatcherMiddleware(NotFound(), {prefix: app}))) + prefix
        return new_tab(root + ending, root, **device)

    return visit


@pytest.fixture
def shop(jobs, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "shop.db")) as connection, connection:
        connection.execute("CREATE TABLE orders (id INTEGER PRIMARY KEY, customer TEXT, placed DATE)")
        rows = [(1, "=1+1", "2026-01-01"), (BIG - 1, "Ito, K", "2026-02-01"), (BIG, "Chloé", None)]
        connection.executemany("INSERT INTO orders VALUES (?, ?, ?)", rows)
    orders = jobs.register(SqlDataset("orders", source=f"sqlite:///{tmp_path}/shop.db", table="orders"))
    eventually(orders.known_columns)  # On a loaded machine, the first lookup may give up.


@pytest.fixture
def sales(jobs, tmp_path):
    make_sales(tmp_path / "sales.db")
    dataset = SqlDataset("sales", source=f"sqlite:///{tmp_path}/sales.db", table="sales", max_rows=9000)
    eventually(jobs.register(dataset).known_columns)


@pytest.fixture
def gate(jobs):
    """The dataset `slow` stays at 40% until this event is set."""
    gate = threading.Event()

    def rows(ctx, *, word: str = "row"):
        ctx.progress(40)
        while not gate.is_set():
            ctx.sleep(0.01)
        return [{"word": word}]

    jobs.register(RowsDataset("slow", rows))
    return gate


@pytest.fixture
def large(jobs):
    """A dataset of about 2.5 MB."""
    jobs.register(RowsDataset("large", lambda ctx: ({"n": n, "text": "x" * 1000} for n in range(2500))))
