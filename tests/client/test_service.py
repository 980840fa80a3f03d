"""The client and its command against the real service."""

import csv
import json
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal

import pyarrow.parquet
import pytest
from click.testing import CliRunner
from msgspec.structs import force_setattr

from exportjobs import Client, FileGone, InvalidRequest, JobNotFound, KeyConflict, WrongState
from exportjobs.cli import main
from exportjobs.client import JobCanceled, JobFailed, ServiceError
from exportjobs.web.routes.status import DEFAULT_PAGE
from tests.support.processes import Process, eventually, free_port, listening, program
from tests.support.service import serve

APP = """
from datetime import date
from decimal import Decimal
from exportjobs import Manager, SqlDataset, create_app
from tests.support import tasks
import sqlite3, contextlib

with contextlib.closing(sqlite3.connect("shop.db")) as shop:
    shop.executescript('''
        create table if not exists orders (id integer primary key, placed date, note text);
        replace into orders values (1, '2025-12-31', 'old'), (2, '2026-01-01', '=1+1'), (3, '2026-01-02', null),
                                   (4, '2026-01-03', 'a, b');
    ''')
jobs = tasks.register(Manager(shutdown_deadline=0))
query = "select * from orders where placed >= :since"
jobs.register(SqlDataset("orders", source="sqlite:///shop.db", query=query, params={"since": date}, order_by="id"))

@jobs.task(http=True)
def exact(ctx, *, amount: Decimal, days: list[date]):
    return repr((amount, days))

app = create_app(jobs, auth=lambda request: request.authorization and request.authorization.token)
"""

NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
http {{
    access_log off; proxy_max_temp_file_size 0;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {{ listen 127.0.0.1:{port}; location /team/v1/ {{ proxy_pass {url}/; }} }}
}}
"""


def serve_shop(folder, port=None):
    (folder / "shop.py").write_text(APP)
    return serve(folder, "--app", "shop:app", port=port, owner_limit=100)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with serve_shop(tmp_path_factory.mktemp("service")) as service:
        yield service


@pytest.fixture
def client(service, request):
    """Its token is its owner's name, so each test sees only its own jobs."""
    with Client(service.url, request.node.name) as client:
        yield client


def test_an_export_is_saved_in_one_line(client, tmp_path):
    saved = client.export("orders", format="parquet", params={"since": date(2026, 1, 1)}).save(tmp_path / "o.parquet")
    assert pyarrow.parquet.read_table(saved)["note"].to_pylist() == ["=1+1", None, "a, b"]


def test_the_command_filters_and_warns(service, tmp_path):
    words = [
        "export",
        "--url",
        service.url,
        "--token",
        "me",
        "-p",
        "since=2026-01-01",
        "--json",
        "-o",
        tmp_path / "o.csv",
    ]
    result = CliRunner().invoke(
        main, [*words, "--columns", "note,id", "--where", "id<9", "--where", "note in '=1+1','a, b'"]
    )
    assert json.loads(result.stdout)["file"]["rows"] == 2
    assert "formulas_escaped, count 1" in result.stderr
    assert list(csv.reader((tmp_path / "o.csv").read_text().splitlines())) == [
        ["note", "id"],
        ["'=1+1", "2"],
        ["a, b", "4"],
    ]


def test_params_arrive_exactly(client):
    amount, days = Decimal("0.10000000000000000000000000000001"), [date(2026, 1, 31)]
    assert client.submit("exact", {"amount": amount, "days": days}).wait().value == repr((amount, days))


def test_datasets_are_described(client):
    eventually(lambda: "columns" in client.datasets()[0], every=0.1)  # on a loaded machine, the first look may give up
    [orders] = client.datasets()
    assert [column["name"] for column in orders["columns"]] == ["id", "placed", "note"]


def test_a_job_is_canceled_and_retried(client, tmp_path):
    job = client.submit("sleep")
    with pytest.raises(WrongState):
        job.retry()
    with pytest.raises(JobCanceled):
        client.get(job.id).cancel().save(tmp_path)
    again = job.retry()
    assert (again.id != job.id, again.task, again.cancel().wait().status) == (True, "sleep", "canceled")


def test_an_erased_file_is_gone(client, tmp_path):
    job = client.submit("write").wait()
    assert job.save(tmp_path).read_text() == "hello"
    job.erase()
    for snapshot in (job, client.get(job.id)):
        with pytest.raises(FileGone):
            snapshot.save(tmp_path)


def test_a_link_that_the_service_no_longer_takes_is_renewed(client, tmp_path):
    job = client.submit("write").wait()
    force_setattr(job, "result", job.result + "x")
    assert job.save(tmp_path).read_text() == "hello"


def test_the_services_refusals_keep_their_classes(service, client, tmp_path):
    with pytest.raises(InvalidRequest, match="did you mean 'orders'"):
        client.export("order")
    with pytest.raises(JobNotFound):
        client.get("job_" + "0" * 32)
    with pytest.raises(JobFailed):
        client.submit("fail", idempotency_key="k").save(tmp_path)
    with pytest.raises(KeyConflict):
        client.submit("echo", idempotency_key="k")
    with Client(service.url) as stranger, pytest.raises(ServiceError) as caught:
        stranger.datasets()
    assert caught.value.status == 401


def test_every_link_works_behind_a_proxy_that_hides_its_prefix(service, tmp_path):
    port = free_port()
    (tmp_path / "nginx.conf").write_text(NGINX.format(port=port, url=service.url))
    with (
        Process([program("nginx"), "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"], tmp_path / "log") as nginx,
        Client(f"http://127.0.0.1:{port}/team/v1", "proxied") as client,
    ):
        nginx.until(lambda: listening(port))
        made = [client.submit("write", {"text": str(number)}) for number in range(DEFAULT_PAGE + 1)]
        listed = list(client.list())
        assert sorted(job.id for job in listed) == sorted(job.id for job in made)
        assert listed[-1].save(tmp_path).read_text() == "0"


def test_a_wait_outlasts_a_restart_of_the_service(tmp_path):
    with serve_shop(tmp_path) as first, Client(first.url, "me", timeout=60) as client, ThreadPoolExecutor() as pool:
        job = client.submit("until_file", {"path": str(tmp_path / "go")})
        eventually(lambda: client.get(job.id).status == "running")
        waiting = pool.submit(job.wait)
        first.stop(signal.SIGTERM)
        (tmp_path / "go").touch()
        with serve_shop(tmp_path, first.port):
            assert waiting.result().status == "succeeded"
