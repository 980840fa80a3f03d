import base64
import socket
import ssl

import pytest
import trustme

from exportjobs.store.follow_ups import Failure
from exportjobs.tasks.follow_up import FollowUpError
from exportjobs.webhooks import post
from exportjobs.webhooks.guard import REFUSED, Endpoint, Guard
from tests.support.receiver import Receiver, drip, hang


def send(url, allow=("127.0.0.1",), body=b"{}"):
    try:
        return post.post(Endpoint.parse(url), {}, body, Guard(allow))
    except FollowUpError as error:
        return Failure(str(error), None, error.final, error.retry_after)


def test_the_url_arrives_as_given_with_its_login_as_a_header():
    with Receiver() as receiver:
        assert send(receiver.url.replace("//", "//me:p%40ss@") + "/é%2F?a=b&c#part", body=b"x" * 100_000) is None
        path, headers, body = receiver.next()
    assert (path, len(body)) == ("/hook/%C3%A9%2F?a=b&c", 100_000)
    assert headers["Host"] == f"127.0.0.1:{receiver.server_port}"
    assert headers["Authorization"] == f"Basic {base64.b64encode(b'me:p@ss').decode()}"


def test_a_name_is_judged_by_its_address_before_any_connection():
    with Receiver() as receiver:
        url = receiver.url.replace("127.0.0.1", "localhost")
        assert send(url, allow=()) == Failure(REFUSED, final=True)
        assert receiver.received.empty()
        assert send(url) is None


def test_a_name_is_looked_up_once_so_its_address_cannot_change_after_the_check(monkeypatch):
    asked, look_up = [], socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *a, **k: asked.append(host) or look_up(host, *a, **k))
    with Receiver() as receiver:
        assert send(receiver.url.replace("127.0.0.1", "localhost")) is None
    assert asked.count("localhost") == 1


def test_neither_a_redirect_nor_a_proxy_from_the_environment_is_followed(monkeypatch):
    with Receiver() as other, Receiver(b"HTTP/1.1 307 X\r\nLocation: %s\r\n\r\n" % other.url.encode()) as receiver:
        monkeypatch.setenv("http_proxy", other.url)
        monkeypatch.delenv("no_proxy", raising=False)
        assert send(receiver.url) == Failure("the receiver answered 307, and redirects are not followed")
        assert other.received.empty()


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [
        (b"HTTP/1.1 200 OK\r\nContent-Length: 999999999\r\n\r\n", None),
        (b"HTTP/1.1 500 a secret\r\n\r\na secret", Failure("the receiver answered 500")),
        (410, Failure("the receiver answered 410", final=True)),
        (b"HTTP/1.1 429 X\r\nRetry-After: 120\r\n\r\n", Failure("the receiver answered 429", retry_after=120)),
        (b"HTTP/1.1 503 X\r\nRetry-After: \xb2\r\n\r\n", Failure("the receiver answered 503")),
        (b"SSH-2.0-a secret\r\n", Failure("the receiver's answer was not HTTP")),
        (b"", Failure("the connection to the receiver failed")),
    ],
)
def test_an_answer_becomes_a_sentence_of_our_own(answer, outcome):
    with Receiver(answer) as receiver:
        assert send(receiver.url) == outcome


@pytest.mark.parametrize("answer", [hang, drip])
def test_the_timeout_covers_the_whole_exchange(answer, monkeypatch):
    monkeypatch.setattr(post, "TIMEOUT", 0.3)
    with Receiver(answer) as receiver:
        assert send(receiver.url) == Failure("the receiver did not answer within 0.3 seconds")


@pytest.mark.parametrize(("name", "trusted"), [("localhost", True), ("localhost", False), ("other.test", True)])
def test_tls_needs_a_trusted_certificate_for_the_urls_own_name(name, trusted, monkeypatch, tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(name).configure_cert(tls)
    (authority if trusted else trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    monkeypatch.setattr(post, "_tls", post._tls.__wrapped__)
    with Receiver(tls=tls) as receiver:
        error = send(receiver.url.replace("127.0.0.1", "localhost"))
    assert error is None if trusted and name == "localhost" else "certificate" in error.error
