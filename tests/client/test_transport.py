"""Requests, refusals and retries."""

import ssl
import subprocess
import traceback
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pytest

from exportjobs import Client, ConfigError, errors
from exportjobs.client import ServiceError, TimedOut, transport
from tests.support.processes import program
from tests.support.unruly import CONTENT, Unruly, accept_then, answer, drop, html_502, problem

PASSING = {
    "dropped": drop,
    "html 502": html_502,
    "queue full": problem(503, "queue_full"),
    "owner limit": problem(429, "owner_limit"),
    "bare 504": answer(504),
    "half a body": lambda exchange: (exchange.send(200, b'{"id": ', length=99), drop(exchange)),
    "half a body of no length": answer(
        200, b'{"id": ', Content_Type="application/json", Content_Length=None, Connection="close"
    ),
}


@pytest.mark.parametrize("fault", PASSING)
def test_a_passing_fault_at_every_step_still_gives_one_job_and_its_file(unruly, client, tmp_path, fault):
    unruly.once["submit"] += [accept_then(PASSING[fault])] * 2
    unruly.once["poll"] += [PASSING[fault]] * 2
    unruly.once["file"] += [PASSING[fault]]
    assert client.export().save(tmp_path / "out.csv").read_bytes() == CONTENT
    assert len(unruly.seen["submit"]) == 3
    assert len(unruly.jobs) == 1


def test_each_export_has_a_key_of_its_own_unless_it_is_given_one(client):
    assert client.export().id != client.export().id
    assert client.export(idempotency_key="k").id == client.export(idempotency_key="k").id


def test_typed_values_are_sent_exactly(unruly, client):
    params = {
        "price": Decimal("0.10000000000000000000000001"),
        "day": date(2026, 1, 31),
        "at": datetime(2026, 1, 31, 12, 0, 0, 5, UTC),
        "ids": (UUID(int=1), 2**70),
        "nothing": None,
    }
    client.submit("report", params)
    assert unruly.seen["submit"][0].json == {
        "task": "report",
        "params": {
            "price": "0.10000000000000000000000001",
            "day": "2026-01-31",
            "at": "2026-01-31T12:00:00.000005Z",
            "ids": ["00000000-0000-0000-0000-000000000001", 2**70],
            "nothing": None,
        },
    }


@pytest.mark.parametrize(
    "arguments",
    [{"params": {"x": float("nan")}}, {"params": {"x": object()}}, {"idempotency_key": "é"}, {"idempotency_key": ""}],
)
def test_what_cannot_be_sent_exactly_is_not_sent(unruly, client, arguments):
    with pytest.raises(errors.InvalidRequest):
        client.export(**arguments)
    assert not unruly.seen["submit"]


@pytest.mark.parametrize(
    "kind", [errors.InvalidRequest, errors.KeyConflict, errors.JobNotFound, errors.WrongState, errors.FileGone]
)
def test_a_refusal_raises_its_own_class_at_once(unruly, client, kind):
    unruly.always["poll"] = problem(kind.status, kind.code, "the reason")
    with pytest.raises(kind, match=r"^the reason$"):
        client.get("job_1")
    assert len(unruly.seen["poll"]) == 1


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        (problem(401, "unauthorized", "no such key"), 401, "no such key"),
        (problem(500, "internal_error", "a bug"), 500, "a bug"),
        (problem(404, "not_found"), 404, "nothing at .*/v1/exports; check the URL"),
        (answer(404, b"<html>"), 404, "/v1/exports answered 404"),
        (answer(200, b"<html>Log in</html>"), 500, "did not answer as exportjobs does"),
        (answer(301, Location="/elsewhere/v1/exports"), 301, "to http://127.0.0.1:.*/elsewhere/v1/exports"),
    ],
)
def test_any_other_answer_is_explained_and_not_repeated(unruly, client, fault, status, words):
    unruly.always["submit"] = fault
    with pytest.raises(ServiceError, match=words) as caught:
        client.export()
    assert caught.value.status == status
    assert (len(unruly.seen["submit"]), len(unruly.seen["poll"])) == (1, 0)


def test_a_service_that_never_answers_is_given_up_soon(unruly, client):
    unruly.always["submit"] = drop
    with pytest.raises(errors.Unavailable, match=f"no answer from {unruly.url}/v1/exports: Remote end closed"):
        client.export()
    assert len(unruly.seen["submit"]) == transport.TRIES


def test_a_service_that_has_answered_is_waited_for_but_not_for_ever(unruly, client, monkeypatch):
    monkeypatch.setattr(transport, "TRIES", 2)
    unruly.once["submit"] += [problem(503, "queue_full")] * 5
    assert client.export().id == "job_1"
    monkeypatch.setattr(transport, "OUTAGE_TIMEOUT", 0.05)
    unruly.always["submit"] = problem(503, "queue_full")
    with pytest.raises(errors.QueueFull):
        client.export()


def test_a_timeout_names_the_fault_that_used_it_up(unruly):
    unruly.always["submit"] = problem(503, "queue_full", "the queue is full", Retry_After="60")
    with Client(unruly.url, timeout=2) as client, pytest.raises(TimedOut, match="the queue is full"):
        client.export()


def test_an_untrusted_certificate_is_refused_at_once_and_a_named_one_is_trusted(tmp_path, monkeypatch):
    pem = tmp_path / "server.pem"
    make = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=t -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run([program("openssl"), *make.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    with Unruly(tls) as unruly, Client(unruly.url, timeout=60) as client:
        with pytest.raises(ServiceError, match="certificate verify failed"):
            client.export()
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(pem))
        assert client.export().save(tmp_path).read_bytes() == CONTENT


def test_the_environment_gives_the_url_and_the_token_and_netrc_does_not(unruly, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login someone password else\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("EXPORTJOBS_URL", f" {unruly.url}/\r\n")
    monkeypatch.setenv("EXPORTJOBS_TOKEN", "s3cret\r\n")
    unruly.once["poll"].append(answer(307, Location="/v1/jobs/job_1"))
    with Client() as client:
        client.export().wait()
    seen = unruly.seen["submit"] + unruly.seen["poll"]
    assert [request.headers["Authorization"] for request in seen] == ["Bearer s3cret"] * 3


@pytest.mark.parametrize(
    ("url", "token"),
    [
        ("", ""),
        ("127.0.0.1:8000", ""),
        ("ftp://me:s3cret@127.0.0.1", ""),
        ("http://me:s3cret@127.0.0.1:port", ""),
        ("http://127.0.0.1/?key=s3cret", ""),
        ("http://127.0.0.1", "\ufeffs3cret"),
        ("http://127.0.0.1", "s3cret\nmore"),
    ],
)
def test_a_bad_url_or_token_is_refused_without_showing_a_secret(url, token):
    with pytest.raises(ConfigError) as caught:
        Client(url, token)
    assert "s3cret" not in "".join(traceback.format_exception(caught.value))


def test_no_error_or_log_shows_a_password_or_a_signed_link(unruly, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(transport, "OUTAGE_TIMEOUT", 0)
    caplog.set_level("INFO", "exportjobs.client")
    unruly.always["file"] = drop
    with Client(unruly.url.replace("//", "//me:s3cret@")) as client, pytest.raises(errors.Unavailable) as caught:
        client.export().save(tmp_path)
    assert unruly.seen["submit"][0].headers["Authorization"] == "Basic bWU6czNjcmV0"
    shown = "".join(traceback.format_exception(caught.value)) + caplog.text
    assert "trying again" in shown
    assert "s3cret@1" not in shown
    assert "/signed" not in shown


@pytest.mark.parametrize("known_prefix", ["/api/v1", "", "/inner"])
def test_links_work_under_a_prefix_whether_or_not_the_service_knows_it(unruly, tmp_path, known_prefix):
    unruly.link_prefix = known_prefix
    job = unruly.describe("job_9", status="queued")
    with Client(f"{unruly.url}/api/v1/") as client:
        client.export().save(tmp_path)
        pages = [{"jobs": [job], "next": f"{known_prefix}/v1/jobs?after=9"}, {"jobs": [job], "next": None}]
        unruly.once["poll"] += [answer(200, page) for page in pages]
        assert len(list(client.list(status="queued"))) == 2
    assert [request.path for request in unruly.seen["submit"] + unruly.seen["file"] + unruly.seen["poll"]] == [
        "/api/v1/v1/exports",
        "/api/v1/v1/jobs/job_1/file/signed1/rows.csv",
        "/api/v1/v1/jobs/job_1",
        "/api/v1/v1/jobs?status=queued",
        "/api/v1/v1/jobs?after=9",
    ]


@pytest.mark.parametrize("way", ["redirect", "link"])
def test_the_token_is_not_sent_on_to_another_host(unruly, client, tmp_path, way):
    with Unruly() as bucket:
        link = f"{bucket.url}/v1/jobs/job_1/file?signature=1"
        if way == "link":
            unruly.fields["result"] = link
        unruly.always["file"] = answer(302, Location=link)
        assert client.export().save(tmp_path).read_bytes() == CONTENT
    assert "s3cret" not in str(bucket.seen["file"][0].headers)


def test_the_token_is_not_sent_to_a_bucket_behind_the_same_proxy(unruly, client, tmp_path):
    unruly.once["file"].append(answer(302, Location="/bucket/file?signature=1"))
    client.export().save(tmp_path)
    assert [request.headers["Authorization"] for request in unruly.seen["file"]] == ["Bearer s3cret", None]
