"""Each limit in docs/security.md: what is at it passes, and what is past it gets a refusal that states it."""

import http.client
import json

import pytest

from exportjobs import InvalidRequest
from tests.support.service import serve
from tests.support.tenants import Tenants

MIB = 1 << 20


def total(ctx, *, numbers: list[int]):
    return sum(numbers)


def give(ctx, *, size: int):
    return "x" * (size - 2)  # and its quotes


def keep(ctx, *, size: int):
    ctx.save_checkpoint("x" * (size - 2))


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Tenants(tmp_path_factory.mktemp("limits")) as service:
        for function in (total, give, keep):
            service.jobs.task(function, http=True)
        service.acme = service.as_("acme")
        yield service


def job(task, **params):
    return {"method": "POST", "path": "/v1/jobs", "json": {"task": task, "params": params}}


def export(body):
    return {"method": "POST", "path": "/v1/exports", "data": body if isinstance(body, str) else json.dumps(body)}


@pytest.mark.parametrize(
    ("limit", "words", "request_of"),
    [
        (MIB, "1 MiB", lambda size: export("{}".ljust(size))),
        (32, "32 deep", lambda size: export('{"rows":' * size + "1" + "}" * size)),
        (255, "255 characters", lambda size: job("echo") | {"headers": {"Idempotency-Key": "k" * size}}),
        (10_000, "10000 items", lambda size: job("total", numbers=[1] * size)),
        (10_000, "10000 values", lambda size: export({"where": {"id": {"in": list(range(size))}}})),
        (100, "100 columns", lambda size: export({"where": {f"c{n}": {"eq": 1} for n in range(size)}})),
        (4096, "4096 names", lambda size: export({"columns": [f"c{n}" for n in range(size)]})),
        (200, "and 200", lambda size: {"method": "GET", "path": f"/v1/jobs?limit={size}"}),
    ],
    ids=["body", "nesting", "key", "list", "in", "where", "columns", "page"],
)
def test_a_request_past_a_limit_is_refused_with_the_limit(service, limit, words, request_of):
    at = service.acme(**request_of(limit))
    assert at.status_code < 500 and words not in at.text
    if at.status_code == 202:
        assert service.finish(service.acme, at)["status"] == "succeeded"
    for size in (limit + 1, limit * 10):
        past = service.acme(**request_of(size))
        assert past.status_code in (413, 422) and words in past.json["title"]


@pytest.mark.parametrize(
    "body",
    ["[" * MIB, '{"rows":' + "9" * 100_000 + "}", '{"where":{"id":{"eq":1e999999999}}}', '{"rows":1e' + "9" * 30 + "}"],
    ids=["brackets", "digits", "exponent", "long exponent"],
)
def test_a_body_that_is_costly_to_read_is_refused(service, body):
    assert service.acme(**export(body)).status_code == 422


@pytest.mark.parametrize(("task", "kib"), [("give", 256), ("keep", 64)])
def test_a_value_or_checkpoint_past_its_limit_fails_the_job(service, task, kib):
    assert service.run(service.acme, task, size=kib << 10)["status"] == "succeeded"
    past = service.run(service.acme, task, size=(kib << 10) + 1)
    assert (past["error_code"], f"{kib} KiB" in past["error"]) == ("value_too_large", True)


def test_an_owner_has_at_most_255_characters(service):
    assert service.jobs.submit("echo", owner="é" * 255).owner == "é" * 255
    with pytest.raises(InvalidRequest, match="255"):
        service.jobs.submit("echo", owner="é" * 256)


def test_under_gunicorn_a_body_past_the_limit_is_refused_before_it_ends_chunked_or_not(tmp_path):
    def answer(headers, *parts):
        connection = http.client.HTTPConnection("127.0.0.1", service.port, timeout=30)
        connection.request("POST", "/v1/jobs", b"".join(parts), headers)
        with connection.sock:
            return connection.getresponse().status

    def chunk(size):
        return b"%x\r\n%s\r\n" % (size, b'{"task": "echo"}'.ljust(size))

    chunked = {"Transfer-Encoding": "chunked"}
    with serve(tmp_path, "--app", "tests.support.app:app") as service:
        assert answer(chunked, chunk(MIB), b"0\r\n\r\n") == 202
        assert answer(chunked, chunk(MIB + 1), b"0\r\n\r\n") == 413
        assert answer(chunked, chunk(MIB + 20_000)) == 413
        assert answer({"Content-Length": 10**12}) == 413
        assert answer(chunked, b"not a size\r\n") == 422
