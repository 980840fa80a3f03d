"""What both mounts promise, under gunicorn, inside hosts that make it hard."""

import itertools
import json
import re
import socket
from contextlib import closing
from http.client import HTTPConnection
from types import SimpleNamespace
from uuid import UUID

import pytest
from django.utils.functional import SimpleLazyObject
from werkzeug.local import LocalProxy

from exportjobs import Caller, Client, ConfigError
from exportjobs.contrib.owners import asker
from tests.support.service import GUNICORN, Service

PREFIX = "/%C3%A9/a"
FRONT = "https://front.test"
WAIT = {"Prefer": "wait=30"}


@pytest.fixture(scope="module", params=["flask", "django"])
def host(request, tmp_path_factory):
    command = [*GUNICORN, "--threads=8", "--bind=127.0.0.1:{port}"]
    app = f"tests.contrib.{request.param}_host:app"
    settings = {"workers": 1, "trusted_origins": FRONT}
    with Service([*command, app], tmp_path_factory.mktemp("host"), **settings) as service:
        service.kind = request.param
        service.http.headers["X-User"] = "acme"
        yield service


def start(host, task, **params):
    return host.request("POST", f"{PREFIX}/v1/jobs", json={"task": task, "params": params}).headers["Location"]


def run(host, task, **params):
    return host.request("GET", start(host, task, **params), headers=WAIT).json()


@pytest.mark.parametrize("peek", ["", "yes"])
@pytest.mark.parametrize("kind", ["application/json", "application/x-www-form-urlencoded"])
@pytest.mark.parametrize("chunked", [False, True])
def test_the_body_arrives_whatever_the_host_has_read(host, peek, kind, chunked):
    def post(body):
        headers = {"X-Peek": peek, "Content-Type": kind}
        return host.request("POST", f"{PREFIX}/v1/jobs", data=iter([body]) if chunked else body, headers=headers)

    reply = post(json.dumps({"task": "echo", "params": {"text": "é&="}}).encode())
    assert host.request("GET", reply.headers["Location"], headers=WAIT).json()["value"] == "é&="
    assert post(b'{"task": "echo"}'.ljust((1 << 20) + 1)).status_code == 413


def test_malformed_chunks_are_the_callers_fault(host):
    with closing(HTTPConnection("127.0.0.1", host.port, timeout=30)) as connection:
        connection.request("POST", f"{PREFIX}/v1/jobs", b"x\r\n", {"X-User": "acme", "Transfer-Encoding": "chunked"})
        assert connection.getresponse().status in (400, 422)


def test_the_client_exports_through_the_mount(host, tmp_path):
    client = Client(host.url + PREFIX, token="acme")
    assert client.export("rows").save(tmp_path / "rows.csv").read_text().count("host") == 30_000


def test_a_link_needs_no_login_and_serves_the_file_whole_or_in_part(host):
    link, nobody = run(host, "write", text="x" * 1000, name="é.txt")["result"], {"X-User": None}
    assert link.startswith(f"{PREFIX}/v1/jobs/job_")
    whole, head = (host.request(method, link, headers=nobody) for method in ("GET", "HEAD"))
    assert (whole.text, whole.headers["Content-Length"], head.headers["Content-Length"]) == ("x" * 1000, "1000", "1000")
    assert whole.headers["Content-Disposition"].startswith("attachment;")
    part = host.request("GET", link, headers=nobody | {"Range": "bytes=100-"})
    assert (part.status_code, part.headers["Content-Length"], len(part.content)) == (206, "900", 900)
    assert host.request("GET", link, headers={"If-None-Match": whole.headers["ETag"]}).status_code == 304
    unsigned = link.rsplit("/", 2)[0]
    assert host.request("GET", unsigned, headers=nobody).status_code == 403  # the host's own refusal
    assert host.request("DELETE", unsigned).status_code == 204


def test_events_stream_while_the_job_runs(host):
    job = start(host, "sleep")
    with host.request("GET", f"{job}/events", stream=True) as reply:
        states = (json.loads(line[5:])["status"] for line in reply.iter_lines(None) if line.startswith(b"data:"))
        assert next(states) in ("queued", "running")
        assert host.request("DELETE", job).status_code == 202
        assert list(states)[-1] == "canceled"


def test_tasks_run_inside_the_host_and_leave_nothing_for_the_next(host):
    for _ in range(2):
        job = run(host, "leave_state")
        assert (job["status"], job.get("value")) == ("succeeded", None)
    assert host.request("GET", run(host, "rows")["result"]).text.split() == ["app"] + ["host"] * 30_000


def test_the_console_works_under_the_prefix_and_the_hosts_own_pages_stay(host):
    assets = re.findall(r'(?:src|href)="(/[^"]+)"', host.request("GET", f"{PREFIX}/").text)
    assert assets and all(host.request("GET", asset).ok and asset.startswith(PREFIX) for asset in assets)
    job_id = host.request("GET", f"{PREFIX}/own").text
    assert host.request("GET", f"{PREFIX}/v1/jobs/{job_id}", headers=WAIT).json()["status"] == "succeeded"
    for method, path, status in [("GET", "/v1/nothing", 404), ("PUT", "/v1/jobs", 405), ("GET", "/metrics", 403)]:
        assert host.request(method, PREFIX + path).json()["status"] == status


def test_a_file_that_the_browser_has_already_is_not_sent_again(host):
    script = f"{PREFIX}/console/button.js"
    etag = host.request("GET", script).headers["ETag"]
    with socket.create_connection(("127.0.0.1", host.port), 30) as client, client.makefile("rb") as reply:
        head = f"Host: 127.0.0.1\r\nX-User: acme\r\nIf-None-Match: {etag}\r\nConnection: close"
        client.sendall(f"GET {script} HTTP/1.1\r\n{head}\r\n\r\n".encode())
        headers, _, body = reply.read().partition(b"\r\n\r\n")
    assert (headers.split()[1], body) == (b"304", b"")
    assert not re.search(rb"(?i)content-length: [1-9]", headers)  # Some servers drop the body, and others send it.


def test_a_trusted_origin_gets_cors_headers_and_djangos_own_may_write_with_the_token(host):
    for path, method in [
        ("/v1/jobs", "POST"),
        ("/v1/jobs/job_1/file", "DELETE"),
        ("/v1/jobs/job_1/file/a/b", "HEAD"),
    ]:
        headers = {"Origin": FRONT, "Access-Control-Request-Method": method, "X-User": None}
        reply = host.request("OPTIONS", PREFIX + path, headers=headers)
        assert (reply.status_code, reply.headers["Access-Control-Allow-Origin"]) == (204, FRONT)
    djangos = ["https://exact.test", "https://a.b.wild.test", "https://wild.test"]
    others = ["http://a.wild.test", "https://notwild.test", "https://a.exact.test", "null"]
    token = {"Cookie": f"csrftoken={'a' * 32}", "X-CSRFToken": "a" * 32}
    for origin, proof in itertools.product([FRONT, *djangos, *others], [{}, token]):
        headers = {"Origin": origin, "Sec-Fetch-Site": "cross-site", **proof}
        reply = host.request("POST", f"{PREFIX}/v1/jobs", json={"task": "echo"}, headers=headers)
        passes_django = host.kind == "django" and origin in djangos and bool(proof)
        assert (reply.status_code == 202) == (origin == FRONT or passes_django), origin
        assert reply.headers.get("Access-Control-Allow-Origin") == (FRONT if origin == FRONT else None)


VISITOR = SimpleNamespace(is_anonymous=True, pk=None, username="")
ADMIN = Caller("root", admin=True)


@pytest.mark.parametrize(
    ("owner", "expected"),
    [
        (lambda request: request.user, None),
        (lambda request: request.user.pk, None),
        (lambda request: str(request.user.pk), None),
        (lambda request: request.user.username, None),
        (lambda request: request.user.team_id, None),
        (lambda: SimpleNamespace(user=None).user.id, None),
        (lambda: SimpleLazyObject(lambda: None), None),
        (lambda: LocalProxy(lambda: None), None),
        (lambda: 0, "0"),
        (lambda: LocalProxy(lambda: "acme"), "acme"),
        (lambda: SimpleLazyObject(lambda: 7), "7"),
        (lambda: SimpleLazyObject(lambda: UUID(int=1)), str(UUID(int=1))),
    ],
)
def test_a_visitor_is_nobody_and_an_id_is_its_text(owner, expected):
    answer = asker(owner)(SimpleNamespace(user=SimpleLazyObject(lambda: VISITOR)))
    assert (answer if answer is None else Caller(answer).owner) == expected


def test_a_caller_passes_through_and_a_mistake_is_not_hidden():
    assert asker(lambda: ADMIN)(None) is ADMIN
    with pytest.raises(AttributeError):
        asker(lambda request: request.user.tema_id)(SimpleNamespace(user=SimpleNamespace(is_anonymous=False)))
    with pytest.raises(ConfigError, match="owner must be a function"):
        asker("acme")
