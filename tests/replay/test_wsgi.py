"""Running a request again, through `Background` around a plain WSGI app. What the adapters share is tested here."""

import gzip
import io
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from werkzeug.test import Client as Browser
from werkzeug.wrappers import Request, Response

from exportjobs import Background, Client, ConfigError, JobError, Manager
from exportjobs.cli.export import export
from exportjobs.replay import repeats
from exportjobs.testing import Isolated, isolated
from tests.support.threaded import serving

TOKEN = "token-of-ann-5f2c9"
ANN = {"Authorization": f"Bearer {TOKEN}"}
NAVIGATES = {"Accept": "text/html,*/*", "Sec-Fetch-Mode": "navigate"}


def make_site(jobs, **options):
    site = SimpleNamespace(jobs=jobs, users={TOKEN: "ann", "other": "bob"}, seen=[])
    site.view = lambda request: Response(f"{request.args.get('q')}", mimetype="text/csv")

    @Request.application
    def old_app(request):
        request.get_data()
        site.seen.append(request)
        return site.view(request)

    def auth(request):
        return site.users.get(request.headers.get("Authorization", "").removeprefix("Bearer "))

    options = {"when": lambda request: request.path.startswith("/slow"), "secret": "for tests"} | options
    site.app = Background(old_app, jobs, auth=auth, **options)
    site.open = lambda path, headers={}, **more: Browser(site.app).open(path, headers=ANN | headers, **more)
    return site


@pytest.fixture
def site(request):
    jobs = Manager(lanes={"slow": 1}, min_free_mb=0)
    with isolated(jobs) as queue:
        site = make_site(jobs, **getattr(request, "param", {}))
        site.drain = queue.drain

        def run(path="/slow.csv", **options):
            assert (reply := site.open(path, **options)).status_code == 202, reply.text
            [job] = queue.drain()
            return job

        site.run = run
        yield site


def test_a_program_gets_202_and_then_the_views_own_file(site):
    kind = "application/vnd.ms-excel; charset=cp1252"
    site.view = lambda request: Response(
        iter([b"a,", b"", request.args["q"].encode()]),
        headers={"Content-Disposition": "attachment; filename*=UTF-8''%C3%A9t%C3%A9.xls", "Content-Type": kind},
    )
    reply = site.open("/slow/é?q=b", base_url="http://localhost/shop")
    assert (reply.status_code, reply.location, site.seen) == (202, f"/shop/exports/v1/jobs/{reply.json['id']}", [])
    [job] = site.drain()
    file = site.open(f"/exports/v1/jobs/{job.id}/file")
    assert (job.owner, job.file.name, file.content_type, file.data) == ("ann", "été.xls", kind, b"a,b")
    assert (site.seen[0].root_path, site.seen[0].path) == ("/shop", "/slow/é")
    assert site.open(f"/exports/v1/jobs/{job.id}", {"Authorization": "Bearer other"}).status_code == 404


def test_a_browser_is_sent_to_the_jobs_page_which_leads_back(site):
    reply = site.open("/slow.csv", NAVIGATES | {"Referer": "http://localhost/orders?page=2"})
    [job] = site.drain()
    assert reply.status_code == 303 and reply.location.startswith(f"/exports/console/jobs/{job.id}")
    assert 'href="/orders?page=2"' in site.open(reply.location).text
    assert site.open("/slow.csv", {"Accept": "text/html", "Sec-Fetch-Mode": "cors"}).status_code == 202


def test_other_requests_pass_and_no_header_can_claim_to_be_the_second_run(site):
    assert site.open("/quick?q=1").text == site.open("/exports/own?q=1").text == "1"
    assert site.open("/slow.csv", method="OPTIONS").status_code == 200
    assert site.open("/slow.csv", method="HEAD").status_code == 405
    assert site.open("/slow.csv", {"Authorization": ""}).status_code == 401
    refusal = site.open("/slow.csv", NAVIGATES | {"Authorization": ""})
    assert (refusal.status_code, "You are not signed in." in refusal.text) == (401, True)
    assert site.jobs.list() == []
    assert site.open("/slow.csv", environ_overrides={"exportjobs.second_run": "yes"}).status_code == 202
    assert site.open("/exports/v1/jobs", method="POST", json={"task": site.jobs.list()[0].task}).status_code == 422


def test_the_second_run_asks_for_the_whole_file_as_it_is(site):
    dropped = {"Range": "bytes=1-", "If-None-Match": "*", "Accept-Encoding": "gzip", "If-Modified-Since": "x"}
    site.run(headers=dropped | {"X-Org": "acme"}, environ_overrides={"REMOTE_USER": "ann"})
    [request] = site.seen
    assert (request.headers["X-Org"], request.remote_user) == ("acme", "ann")
    assert not any(name in request.headers for name in dropped)


@pytest.mark.parametrize("site", [{"when": lambda request: "export" in request.form}], indirect=True)
@pytest.mark.parametrize("kind", ["application/x-www-form-urlencoded", "multipart/form-data"])
def test_a_form_arrives_whole_even_if_when_has_read_it(site, kind):
    site.view = lambda request: Response(repr(request.form.getlist("a")), mimetype="text/csv")
    form = {"a": ["é&=", "2\r\n3"]}
    expected = repr(form["a"])
    assert site.open("/", method="POST", data=form, content_type=kind).text == expected
    job = site.run("/", method="POST", data=form | {"export": ""}, content_type=kind)
    assert site.open(f"/exports/v1/jobs/{job.id}/file").text == expected


def test_a_large_body_or_an_upload_is_refused_at_once(site):
    assert site.open("/slow", method="POST", data=b"x" * ((1 << 20) + 1)).status_code == 413
    upload = site.open("/slow", method="POST", data={"file": (io.BytesIO(b"x"), "a.txt")})
    assert (upload.status_code, "upload" in upload.json["title"]) == (415, True)
    assert site.jobs.list() == []
    assert site.run(method="POST", data=b"x" * (1 << 20)).file and len(site.seen[0].data) == 1 << 20
    assert site.run(method="POST", data={"file": (io.BytesIO(), "")}).file  # a file input that was left empty


def broken_stream():
    yield b"half"
    raise RuntimeError(TOKEN)


@pytest.mark.parametrize(
    ("response", "words"),
    [
        (Response(status=302, headers={"Location": f"/login?{TOKEN}"}), "redirect"),
        (Response(TOKEN, 403), "no longer have access"),
        (Response(TOKEN, 500), "status 500"),
        (Response(status=204), "status 204"),
        (Response("<form>", mimetype="text/html"), "a page"),
        (Response(headers={"X-Accel-Redirect": "/files/1"}), "X-Accel-Redirect"),
        (Response(iter([b"short"]), headers={"Content-Length": "99"}), "length"),
        (Response(b"x", headers={"Content-Encoding": "br"}), "Content-Encoding"),
        (Response(broken_stream()), "unexpected error"),
    ],
)
def test_a_response_that_is_no_whole_file_fails_the_job(site, response, words):
    site.view = lambda request: response
    job = site.run()
    assert (job.status, job.file) == ("failed", None)
    assert words in job.error and TOKEN not in job.error


@pytest.mark.parametrize(
    ("path", "headers", "name", "kind"),
    [
        ("/slow.csv", {"Content-Type": "text/csv"}, "slow.csv", "text/csv"),
        ("/slow/report/", {"Content-Type": "application/pdf"}, "report.pdf", "application/pdf"),
        ("/slow", {"Content-Disposition": 'inline; filename="../a%20b.txt"'}, "_a b.txt", "text/plain"),
        (
            "/slow",
            {"Content-Type": "text/html", "Content-Disposition": "attachment"},
            "slow.html",
            "application/octet-stream",
        ),
        ("/slow.csv", {"Content-Encoding": "gzip"}, "slow.csv.gz", "application/gzip"),
    ],
)
def test_the_file_has_the_responses_name_and_type(site, path, headers, name, kind):
    site.view = lambda request: Response(gzip.compress(b"x"), headers=headers)
    job = site.run(path)
    assert (job.file.name, site.open(f"/exports/v1/jobs/{job.id}/file").mimetype) == (name, kind)


def test_an_empty_response_is_an_empty_file(site):
    site.view = lambda request: Response(mimetype="text/csv")
    assert site.run().file.bytes == 0


@pytest.mark.parametrize("becomes", [None, "bob"])
def test_a_caller_who_is_no_longer_the_owner_gets_no_file(site, becomes):
    site.open("/slow.csv")
    site.users[TOKEN] = becomes
    [job] = site.drain()
    assert (job.error_code, job.file, site.seen) == ("access_denied", None, [])


def test_a_request_that_does_not_decrypt_fails_alone_and_an_earlier_secret_still_reads(site):
    site.open("/slow.csv?q=lost")
    site = make_site(site.jobs, secret="second")
    site.open("/slow.csv?q=kept")
    make_site(site.jobs, secret=["third", "second"])
    lost, kept = Isolated(site.jobs).drain()
    assert (lost.error_code, kept.status) == ("no_request", "succeeded")
    site.jobs.retry(lost.id)
    assert "start the export again" in Isolated(site.jobs).drain()[0].error


def test_no_secret_is_readable_in_the_store_or_a_log_and_the_request_goes_when_the_job_ends(site, caplog):
    def stored():
        folder = site.jobs.store.database.path.parent
        return b"".join(path.read_bytes() for path in folder.glob("jobs.db*"))

    def sealed():
        return site.jobs.store.run("SELECT count(*) FROM exportjobs_jobs WHERE sealed IS NOT NULL")[0][0]

    caplog.set_level(logging.DEBUG)
    site.view = lambda request: Response(status=int(request.args["status"]))
    for status in (200, 500, 0):
        reply = site.open(f"/slow?status={status}&key={TOKEN}", {"X-Key": TOKEN}, method="POST", data={"a": TOKEN})
    assert sealed() == 3 and TOKEN.encode() not in stored() and b"ann" in stored()
    site.jobs.cancel(reply.json["id"])
    assert [job.status for job in site.drain()] == ["succeeded", "failed"]
    assert sealed() == 0
    assert "submit" in caplog.text and TOKEN not in caplog.text + repr([vars(each) for each in caplog.records])


def test_a_double_click_makes_one_job_and_a_later_click_another(site, monkeypatch):
    for window in ("_WHILE_UNFINISHED", "_ONCE_FINISHED"):
        monkeypatch.setattr(repeats, window, timedelta(hours=1))

    def click(number=0, path="/slow.csv"):
        return site.open(path, NAVIGATES | {"X-Request-Id": str(number)}).location

    with ThreadPoolExecutor(4) as clicks:
        (first,) = set(clicks.map(click, range(8)))
    assert click(path="/slow.csv?q=other") != first == click()
    site.drain()
    assert click() == first
    monkeypatch.setattr(repeats, "_ONCE_FINISHED", timedelta())
    assert click() != first


def test_a_program_gets_a_new_job_for_other_headers_or_once_its_last_has_ended(site):
    def start(**headers):
        return site.open("/slow.csv", headers).json["id"]

    first, keyed = start(), start(**{"Idempotency-Key": "a"})
    assert start() == first != start(Org="globex")
    site.drain()
    assert start() != first and start(**{"Idempotency-Key": "a"}) == keyed
    assert site.open("/slow.csv?q=2", {"Idempotency-Key": "a"}).json["code"] == "key_conflict"


@pytest.mark.parametrize(
    "site", [{"lane": "slow", "priority": 5, "retry_on": OSError, "allow": ["ann"]}], indirect=True
)
def test_it_takes_a_tasks_options_and_repeats_only_a_get(site):
    def view(request):
        raise JobError("no such month") if request.args else OSError()

    site.view = view
    assert site.open("/slow.csv", {"Authorization": "Bearer other"}).status_code == 403
    assert site.run("/slow.csv?month=13").error == "no such month"
    assert site.run(method="POST").status == "failed"
    job = site.run()
    assert (job.status, job.lane, site.jobs.record(job.id).priority) == ("queued", "slow", 5)


@pytest.mark.parametrize("stop", ["cancel", "timeout"])
def test_a_stream_is_stopped_and_closed(tmp_path, stop):
    began, closed = threading.Event(), threading.Event()

    def endless():
        try:
            while True:
                began.set()
                closed.wait(0.01)
                yield b"x"
        finally:
            closed.set()

    with Manager(store=f"sqlite:///{tmp_path}/jobs.db", results=tmp_path / "results") as jobs:
        site = make_site(jobs, timeout=0.3 if stop == "timeout" else None)
        site.view = lambda request: Response(endless())
        job_id = site.open("/slow").json["id"]
        if stop == "cancel":
            assert began.wait(30)
            jobs.cancel(job_id)
        job = jobs.wait(job_id, 30)
        assert (job.status, job.error_code) in [("canceled", None), ("failed", "timeout")] and closed.wait(30)


def test_what_a_request_leaves_on_its_thread_reaches_no_other_job(tmp_path):
    current = threading.local()
    with Manager(store=f"sqlite:///{tmp_path}/jobs.db", results=tmp_path / "results", workers=1) as jobs:
        jobs.task(name="nightly")(lambda ctx: vars(current))
        site = make_site(jobs)
        site.view = lambda request: setattr(current, "tenant", "acme") or Response("a")
        assert jobs.wait(site.open("/slow").json["id"], 30).status == "succeeded"
        assert jobs.wait(jobs.submit("nightly").id, 30).value == {}


def test_two_users_of_one_team_whom_the_server_signed_in_get_a_job_each(site):
    for headers in ({}, NAVIGATES):
        replies = [site.open("/slow", headers, environ_base={"REMOTE_USER": user}) for user in ("ann", "bob")]
        assert replies[0].location != replies[1].location


def test_the_client_and_the_command_work_against_a_view(tmp_path):
    with Manager(store=f"sqlite:///{tmp_path}/jobs.db", results=tmp_path / "results") as jobs:
        site = make_site(jobs)
        site.view = lambda request: Response(request.values["q"], mimetype="text/csv")
        with serving(site.app) as url, Client(f"{url}/exports", TOKEN) as client:
            assert client.view("/slow.csv?q=é 1").save(tmp_path).read_text() == "é 1"
            assert client.view("/slow.csv", {"q": 2}).save(tmp_path).read_text() == "2"
            words = ["/slow.csv?q=3", "--url", f"{url}/exports", "--token", TOKEN, "-o", str(tmp_path / "a.pdf")]
            assert CliRunner().invoke(export, words).exit_code == 0 and (tmp_path / "a.pdf").read_text() == "3"
            assert "--format does not go" in CliRunner().invoke(export, [*words, "--format", "csv"]).output


@pytest.mark.parametrize("options", [{"secret": ""}, {"secret": None}, {"when": "/slow"}, {"lane": "x"}, {"tries": 1}])
def test_a_wrong_argument_is_refused_at_the_start(options):
    with pytest.raises(ConfigError):
        make_site(Manager(), **options)
