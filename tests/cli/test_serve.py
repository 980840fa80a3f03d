"""`exportjobs serve`, against real gunicorn."""

import contextlib
import csv
import hashlib
import io
import sqlite3
import subprocess
import sys

import pytest

from exportjobs import ConfigError, Manager, create_app, open_access
from exportjobs.cli.serve import _application
from tests.support.processes import Process, eventually
from tests.support.service import EXPORTJOBS, ROOT, environment, serve
from tests.support.tenants import token_of


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("demo"), "--demo", "--processes", "2", "--access-log") as service:
        yield service


@pytest.fixture
def shop(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "shop.db")) as database, database:
        database.execute("CREATE TABLE items AS SELECT 1 AS id, 'pen' AS name UNION ALL SELECT 2, 'ink'")
    return tmp_path


def run(folder, *words):
    return subprocess.run([*EXPORTJOBS, *words], cwd=folder, env=environment(), capture_output=True, text=True)


def test_an_export_is_accepted_watched_and_downloaded(demo):
    accepted = demo.request("POST", "/v1/exports", data=b'{"rows": 40000}')
    assert "Content-Type" not in accepted.request.headers
    assert (accepted.status_code, accepted.headers["Retry-After"], accepted.json()["status"]) == (202, "1", "queued")
    polls = []

    def finished():
        polls.append(demo.request("GET", accepted.headers["Location"]).json())
        return "finished_at" in polls[-1]

    eventually(finished, 60)
    percents, job = [poll["progress_percent"] for poll in polls], polls[-1]
    assert percents == sorted(percents)
    assert (job["status"], percents.index(100), job["file"]["rows"]) == ("succeeded", len(polls) - 1, 40000)
    file = demo.request("GET", job["result"])
    assert hashlib.sha256(file.content).hexdigest() == job["file"]["sha256"]
    assert [row["id"] for row in csv.DictReader(io.StringIO(file.text, newline=""))] == [*map(str, range(1, 40001))]
    assert (
        demo.request("GET", job["result"], headers={"Range": "bytes=1000000-1000998"}).content
        == (file.content[1_000_000:1_000_999])
    )
    eventually(lambda: f'/{job["id"]}/file/hidden/orders.csv" 206' in demo.output)
    assert token_of(job["result"]) not in demo.output


def test_the_same_key_gives_the_same_job(demo):
    first, second = (
        demo.request("POST", "/v1/exports", json={"rows": 5}, headers={"Idempotency-Key": "a"}) for _ in range(2)
    )
    assert (first.status_code, second.status_code, second.json()["id"]) == (202, 200, first.json()["id"])


@pytest.mark.parametrize("rows", ["0", "1000001", "true", "1.5", "1,"])
def test_a_bad_count_is_refused(demo, rows):
    reply = demo.request("POST", "/v1/exports", data=f'{{"rows": {rows}}}')
    assert reply.status_code == 422
    assert not rows.isdigit() or reply.json()["title"] == "rows must be between 1 and 1000000"


def test_a_field_in_the_url_is_refused_and_not_ignored(demo):
    reply = demo.request("POST", "/v1/exports?rows=5")
    assert (reply.status_code, reply.json()["title"]) == (422, "rows goes in the JSON body, not in the URL")


@pytest.mark.parametrize("headers", [{"Host": "evil.example"}, {"X-Forwarded-For": "203.0.113.9"}, {"Via": "1.1 x"}])
def test_open_access_refuses_a_foreign_host_and_a_proxy(demo, headers):
    assert demo.request("GET", "/v1/jobs", headers=headers).status_code == 403


def test_the_poller_script_saves_a_verified_file(demo, tmp_path):
    command = [sys.executable, ROOT / "scripts/poll.py", "--url", demo.url, "--rows", "7", "-o", tmp_path / "o.jsonl"]
    subprocess.run(command, check=True, env=environment())
    assert len((tmp_path / "o.jsonl").read_bytes().splitlines()) == 7


def test_a_burst_is_cut_at_four_in_100_rounds_of_100_and_cancel_frees_every_place(tmp_path):
    with serve(tmp_path, "--app", "tests.support.app:app", workers=2, queue_size=2) as service:
        for _ in range(100):
            replies = [service.request("POST", "/v1/jobs", json={"task": "sleep"}) for _ in range(8)]
            answers = [(reply.status_code, reply.headers["Retry-After"]) for reply in replies]
            assert answers == [(202, "1")] * 4 + [(503, "5")] * 4
            ids = [reply.json()["id"] for reply in replies[:4]]
            service.reaches(ids[1], "running")
            assert [service.request("DELETE", f"/v1/jobs/{job_id}").status_code for job_id in ids[::-1]] == [202] * 4
            ended = [service.reaches(job_id) for job_id in ids]
            assert [(job["status"], job["attempt"]) for job in ended] == [("canceled", n) for n in (1, 1, 0, 0)]
        done = service.reaches(service.submit("echo"))
        assert service.request("DELETE", f"/v1/jobs/{done['id']}").json() == done


def test_a_source_is_offered_to_admins_and_allowed_owners_and_all_survives_a_restart(shop):
    options = ("--source", "sqlite:///shop.db", "--allow", "ann", "--processes", "2")
    store = "sqlite:///shop.db"  # so that our own tables stand beside the shop's

    def as_(key, method, path, **more):
        headers = {"Authorization": f"Bearer {key.strip()}", "Idempotency-Key": "k"}
        return service.request(method, path, headers=headers, **more)

    with serve(shop, *options, store=store) as service:
        assert service.request("GET", "/v1/datasets").status_code == 401
        service.until(lambda: "Your admin key is in" in service.output)
        admin = (shop / "admin.key").read_text()
        assert ((shop / "admin.key").stat().st_mode & 0o777, admin.strip() in service.output) == (0o600, False)
        ann, bob = (run(shop, "keys", "create", owner, "--store", store).stdout for owner in ("ann", "bob"))
        location = as_(ann, "POST", "/v1/exports").headers["Location"]
        link = eventually(lambda: as_(ann, "GET", location).json().get("result"))
        assert service.stop() == 0
    with serve(shop, *options, store=store) as service:
        offered = [
            [each["name"] for each in as_(key, "GET", "/v1/datasets").json()["datasets"]] for key in (admin, bob)
        ]
        assert offered == [["items"], []]
        assert as_(ann, "POST", "/v1/exports").headers["Location"] == location
        assert service.request("GET", link).text.split() == ["id,name", "1,pen", "2,ink"]
        assert "admin key" not in service.output


def test_a_config_file_serves_with_a_worker_beside_it(shop):
    (shop / "site.toml").write_text(
        'workers = 0\nauth = "none"\n[datasets.d]\nsource = "sqlite:///shop.db"\ntable = "items"'
    )
    refused = run(shop, "serve", "--config", "site.toml", "--bind", "192.0.2.1:8000")
    assert (refused.returncode, "not a loopback address" in refused.stderr) == (2, True)
    with serve(shop, "--config", "site.toml") as service:
        job_id = service.submit("d")
        with Process([*EXPORTJOBS, "worker", "--config", shop / "site.toml"], shop / "worker.log") as worker:
            assert service.reaches(job_id)["rows_done"] == 2
            assert worker.stop() == 0
            assert f"job.succeeded {job_id}" in worker.output


def test_an_app_with_open_access_is_refused_beyond_loopback(tmp_path):
    app = create_app(Manager(store=f"sqlite:///{tmp_path}/jobs.db"), auth=open_access)
    with pytest.raises(ConfigError, match="not a loopback address"):
        _application(app, False, "0.0.0.0:8000")


def test_a_worker_whose_module_starts_the_manager_cancels_nothing(tmp_path):
    (tmp_path / "started.py").write_text(
        "from tests.support.app import jobs\nfor _ in range(4): jobs.submit('sleep')\njobs.start()"
    )
    store = f"sqlite:///{tmp_path}/jobs.db"
    variables = environment(store=store, on_shutdown="cancel", shutdown_deadline=0)
    command = [*EXPORTJOBS, "worker", "--app", "started:jobs", "--workers", "4"]
    with Process(command, tmp_path / "worker.log", cwd=tmp_path, env=variables) as worker:
        worker.until(lambda: "Running jobs on 4 threads" in worker.output)
        eventually(lambda: [job.status for job in Manager(store=store).list()] == ["running"] * 4)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "say what to serve"),
        (["--demo", "--app", "a:b"], "--demo and --app cannot be used together"),
        (["--demo", "--bind", "8000"], "HOST:PORT"),
        (["--source", "sqlite:///absent.db"], "absent.db"),
        (["--config", "absent.toml"], "absent.toml: No such file"),
    ],
)
def test_a_mistake_is_one_line_and_makes_nothing(tmp_path, words, message):
    result = run(tmp_path, "serve", *words)
    assert (result.returncode, message in result.stderr.splitlines()[-1]) == (2, True), result.stderr
    assert list(tmp_path.iterdir()) == []
