"""A preview shows an export's first rows, under the export's rights, and cannot tie the service up."""

import contextlib
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from decimal import Decimal
from types import SimpleNamespace

import pytest
from werkzeug.test import Client

from exportjobs import Bundle, Caller, JobError, RowsDataset, SqlDataset, create_app, hosts
from exportjobs.web import preview_readers
from exportjobs.web.routes import previews
from tests.support.databases import Database
from tests.support.processes import eventually


def previewed(name, rows, **options):
    return RowsDataset(name, rows, preview=True, **options)


@pytest.fixture
def store_url(tmp_path):
    return f"sqlite:///{tmp_path}/jobs.db"


@pytest.fixture
def ask(jobs, monkeypatch):
    """Asks a server with `threads` request threads for a preview."""
    monkeypatch.setattr(hosts, "request_threads", lambda environ: environ["test.threads"])
    monkeypatch.setattr(previews, "_rested_at", 0)
    monkeypatch.setattr(previews, "TIMEOUT", 60)
    app = create_app(jobs, auth=lambda request: request.environ["test.caller"])

    def ask(dataset, caller="acme", threads=16, **fields):
        environ = {"test.caller": caller, "test.threads": threads, "wsgi.multithread": threads > 1}
        return Client(app).post("/v1/previews", json={"dataset": dataset, **fields}, environ_overrides=environ)

    yield ask
    eventually(lambda: not preview_readers._readers)


@pytest.fixture
def stuck(jobs, ask):
    """The dataset `stuck` ignores its cancel until the test ends. This lists the contexts that it was called with."""
    contexts, release = [], threading.Event()
    jobs.register(previewed("stuck", lambda ctx: contexts.append(ctx) or (release.wait() and [])))
    jobs.register(previewed("quick", lambda ctx: [{"n": 1}]))
    yield contexts
    release.set()


def table(reply):
    assert reply.status_code == 200, reply.text
    [only] = reply.json["tables"]
    return only


def test_it_gives_the_first_rows_as_text_and_makes_no_job(ask, jobs):
    drawn = itertools.count()

    def rows(ctx):
        ctx.save_checkpoint("ignored")
        for n in drawn:
            yield {
                "n": 2**70 + n,
                "at": datetime(2026, 1, 1, tzinfo=UTC),
                "x": [Decimal("1.50"), None][n % 2],
                "s": "é" * 999,
            }

    jobs.register(previewed("endless", rows))
    first = table(ask("endless", options={"timezone": "Asia/Tokyo"}))
    assert [column["type"] for column in first["columns"]] == ["integer", "timestamptz", "decimal", "text"]
    assert first["rows"][0] == [str(2**70), "2026-01-01T09:00:00+09:00", "1.50", "é" * 200 + "…"]
    assert (first["rows"][1][2], len(first["rows"]), first["more"], next(drawn)) == (None, 20, True, 21)
    assert [(len(each["rows"]), each["more"]) for each in (table(ask("endless", rows=n)) for n in (3, 20, 500))] == [
        (3, False),
        (20, False),
        (20, True),
    ]
    assert jobs.list() == []


def test_it_has_the_exports_rights_context_and_surroundings(ask, jobs):
    local = threading.local()

    @jobs.around
    @contextlib.contextmanager
    def in_tenant(ctx):
        local.tenant = ctx.context["tenant"]
        yield

    jobs.wrappers.append(lambda: setattr(local, "host", "wrapped") or contextlib.nullcontext())
    jobs.register(previewed("mine", lambda ctx: [{"a": ctx.owner, "b": local.tenant, "c": local.host}], allow=["acme"]))
    jobs.register(RowsDataset("once", lambda ctx: pytest.fail("it was read")))
    assert table(ask("mine", Caller("acme", context={"tenant": 7})))["rows"] == [["acme", "7", "wrapped"]]
    jobs.register(Bundle("all", datasets=["mine"]))
    assert table(ask("all", Caller("acme", context={"tenant": 8})))["rows"] == [["acme", "8", "wrapped"]]
    assert ask("all", "globex").status_code == 422
    assert ask("mine", None).status_code == 401
    for refused in (ask("mine", Caller("ops", admin=True)), ask("echo"), ask("mine", context={}), ask("once")):
        assert refused.status_code == 422


def test_a_failure_says_what_the_job_would(ask, jobs, shop, tmp_path):
    def refuse(ctx):
        raise JobError("the books are open", code="too_early")

    jobs.register(previewed("refuses", refuse))
    jobs.register(previewed("crashes", lambda ctx: {}["a secret"]))
    jobs.register(SqlDataset("broken", source=f"sqlite:///{tmp_path}/shop.db", query="select secret from orders"))
    assert ask("refuses").json == {"title": "the books are open", "status": 500, "code": "too_early"}
    for name, code in (("crashes", "internal_error"), ("broken", "source_error")):
        reply = ask(name)
        assert (reply.json["code"], "secret" in reply.text) == (code, False)
    assert "no such column: secret" in ask("broken", Caller("ops", admin=True)).json["title"]
    assert ask("orders", where={"id": {"in": [1, "x"]}}).json["field"] == "where.id.in[1]"


def test_code_that_ignores_its_cancel_frees_the_request_and_cannot_pile_up(ask, stuck, monkeypatch):
    monkeypatch.setattr(previews, "TIMEOUT", 0.01)
    statuses = [ask("stuck", owner).status_code for owner in ("a", "a", "a", "b", "c", "d")]
    assert statuses == [504, 504, 503, 504, 504, 504]
    eventually(lambda: len(stuck) == 5 and all(ctx.canceled.is_set() for ctx in stuck))
    monkeypatch.setattr(preview_readers, "REST", 0)
    assert [ask("stuck", "a").status_code for _ in range(7)] == [504] * 6 + [503]
    monkeypatch.setattr(previews, "TIMEOUT", 60)
    assert ask("quick", "a").status_code == 200


def test_previews_leave_half_of_the_threads(ask, jobs):
    started, release = threading.Event(), threading.Event()
    jobs.register(previewed("slow", lambda ctx: started.set() or (release.wait() and [])))
    with ThreadPoolExecutor() as pool:
        first = pool.submit(ask, "slow", "a", threads=2)
        started.wait()
        second = ask("slow", "b", threads=2)
        release.set()
    assert (first.result().status_code, second.status_code, second.headers["Retry-After"]) == (200, 503, "5")


def test_a_single_thread_rests_after_a_slow_preview(ask, stuck, monkeypatch):
    starts_and_ends = iter([0, 1, 1, 2, 2, 3, 100, 100.01, 100.01])
    monkeypatch.setattr(previews, "time", SimpleNamespace(monotonic=starts_and_ends.__next__))
    monkeypatch.setattr(previews, "ONE_THREAD_TIMEOUT", 60)
    assert [ask("quick", threads=1).status_code for _ in range(3)] == [200] * 3
    monkeypatch.setattr(previews, "ONE_THREAD_TIMEOUT", 0.01)
    assert [ask(name, threads=1).status_code for name in ("stuck", "quick")] == [504, 503]


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "mariadb"])
def test_a_query_gives_the_owners_rows_and_a_slow_one_is_canceled(ask, jobs, kind, request, tmp_path, monkeypatch):
    with Database(kind, None if kind == "sqlite" else request.getfixturevalue(kind), tmp_path) as db:
        db.create("orders", "id INTEGER, tenant VARCHAR(10)", [(n, ["acme", "globex"][n % 2]) for n in range(100)])
        mine, slow = (
            "select id from orders where tenant = :owner",
            f"select max(n % 7) as n from ({db.numbers(10**9)}) s",
        )
        jobs.register(SqlDataset("orders", source=db.url, query=mine, order_by="id desc"))
        jobs.register(SqlDataset("slow", source=db.url, query=slow))
        assert table(ask("orders", where={"id": {"lt": 5}}))["rows"] == [["4"], ["2"], ["0"]]
        assert table(ask("orders", "initech")) == {
            "dataset": "orders",
            "columns": [{"name": "id", "type": "integer"}],
            "rows": [],
            "more": False,
        }
        bound = {"query": mine.replace(":owner", ":tenant"), "context": {"tenant": str}, "resume_by": "id"}
        jobs.register(SqlDataset("bound", source=db.url, **bound))
        assert table(ask("bound", Caller("ann", context={"tenant": "globex"}), rows=2))["rows"] == [["1"], ["3"]]
        assert ask("bound").status_code >= 400
        monkeypatch.setattr(previews, "TIMEOUT", 0.2)
        assert ask("slow").json["code"] == "preview_timeout"
        eventually(lambda: not preview_readers._readers and not db.other_sessions())


def test_it_is_refused_while_jobs_or_previews_fill_its_lane(manager, monkeypatch):
    monkeypatch.setattr(hosts, "request_threads", lambda environ: 16)
    monkeypatch.setattr(previews, "TIMEOUT", 60)
    jobs, entered, release = manager(lanes={"heavy": 1}), threading.Event(), threading.Event()
    jobs.register(previewed("slow", lambda ctx: entered.set() or (release.wait() and []), lane="heavy"))
    jobs.register(previewed("heavy", lambda ctx: [{"n": 1}], lane="heavy"))
    jobs.register(previewed("light", lambda ctx: [{"n": 1}]))
    app = create_app(jobs, auth=lambda request: "acme")

    def preview(name):
        return Client(app).post("/v1/previews", json={"dataset": name}, multithread=True)

    with jobs, ThreadPoolExecutor() as pool:
        for occupy in (lambda: jobs.wait(jobs.submit("slow").id), lambda: preview("slow")):
            entered.clear()
            release.clear()
            occupied = pool.submit(occupy)
            assert entered.wait(60)
            refused, other = preview("heavy"), preview("light")
            release.set()
            assert (refused.status_code, other.status_code) == (503, 200)
            assert "the lane 'heavy' is full" in refused.json["title"]
            occupied.result()
            assert preview("heavy").status_code == 200


def test_a_bundle_has_no_preview_if_a_member_has_none(ask, jobs):
    jobs.register(Bundle("all", [RowsDataset("outbox", lambda ctx: pytest.fail("read"))], preview=True))
    assert "preview=True" in ask("all").json["title"]
    assert not jobs.tasks["all"].describe().preview


@pytest.mark.parametrize("name", [None, "absent"])
def test_a_wrong_dataset_is_named_as_the_field_at_fault(ask, name):
    assert ask(name).json["field"] == "dataset"
