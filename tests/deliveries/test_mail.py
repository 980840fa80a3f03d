"""Mail to a `mailto:` destination, and to a caller who asks for it."""

import re
import ssl
import subprocess
import sys
import threading

import pytest
import trustme
from aiosmtpd.smtp import AuthResult
from werkzeug.test import Client

from exportjobs import Caller, ConfigError, Manager, RowsDataset, create_app
from exportjobs.deliveries import inbox
from tests.support.receivers import content_of, tried
from tests.support.service import environment
from tests.support.smtp import Smtp

HOSTILE = "=?utf-8?q?a=0ABcc=3A_x@evil.example?= <b>é\u2028.csv"


@pytest.fixture
def smtp():
    with Smtp() as server:
        yield server


def api(jobs, owner="acme", email="ann@example.com", admin=False):
    return Client(create_app(jobs, auth=lambda request: Caller(owner, admin, email=email)))


def text_of(message):
    return message.get_body().get_content()


def test_an_inbox_gets_the_very_bytes_and_a_name_stays_text(service, smtp):
    jobs = service(**smtp.settings)
    jobs.destination("out", "MailTo:finance@example.com, books@example.com", attach=True)
    assert tried(jobs, jobs.submit("write", {"name": HOSTILE, "size": 5000}, deliver_to="out")).status == "delivered"
    [message] = smtp.received
    [attached] = message.iter_attachments()
    assert message.recipients == ["finance@example.com", "books@example.com"] and "Bcc" not in message
    assert attached.get_payload(decode=True) == content_of(5000)
    assert attached.get_filename() == message["Subject"] == "= ?utf-8?q?a=0ABcc=3A_x@evil.example?= <b>é .csv"


@pytest.mark.parametrize("attach", [False, True])
def test_an_inbox_gets_a_link_that_works_with_no_login(service, smtp, monkeypatch, attach):
    monkeypatch.setattr(inbox, "MOST_ATTACHED", 99)
    jobs = service(public_url="https://example.com", **smtp.settings)
    jobs.destination("out", "mailto:finance@example.com", attach=attach)
    tried(jobs, jobs.submit("write", deliver_to="out"))
    [message] = smtp.received
    link = re.search(r"https://example.com(\S+)", text_of(message))[1]
    with Client(create_app(jobs, auth=lambda request: None)).get(link) as reply:
        assert reply.data == content_of(100)
    assert not list(message.iter_attachments()) and ("can be attached" in text_of(message)) == attach


def test_mail_waits_for_its_server_and_gives_up_only_on_an_address_that_does_not_exist(service):
    smtp = Smtp()
    jobs = service(**smtp.settings)
    jobs.destination("out", lambda ctx: f"mailto:{ctx.owner}@example.com", attach=True)
    job = jobs.submit("write", owner="ann", deliver_to="out")
    assert tried(jobs, job).error == "the mail server cannot be reached"
    with smtp:
        smtp.answers = {"full@example.com": "452 mailbox full", "gone@example.com": "550 no such user"}
        others = [jobs.submit("write", owner=owner, deliver_to="out") for owner in ("full", "gone")]
        jobs.retry_follow_ups(job.id)
        assert [tried(jobs, each).status for each in others] == ["pending", "failed"]
        assert tried(jobs, job, 2).status == "delivered"
    assert [message.recipients for message in smtp.received] == [["ann@example.com"]]


@pytest.mark.parametrize(
    ("password", "is_trusted", "error"),
    [("p%40ss", True, None), ("wrong", True, "refuses the service's login"), ("p%40ss", False, "not trusted")],
)
def test_a_password_goes_only_to_a_trusted_server(service, tmp_path, monkeypatch, password, is_trusted, error):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    (authority if is_trusted else trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))

    def authenticator(server, session, envelope, mechanism, login):
        return AuthResult(success=(login.login, login.password) == (b"app", b"p@ss"), handled=False)

    with Smtp(tls_context=context, require_starttls=True, auth_required=True, authenticator=authenticator) as smtp:
        jobs = service(smtp_url=f"smtp://app:{password}@127.0.0.1:{smtp.port}?tls=on", mail_from="a@example.com")
        jobs.destination("out", "mailto:finance@example.com", attach=True)
        done = tried(jobs, jobs.submit("write", deliver_to="out"))
    assert error in done.error if error else done.status == "delivered"
    assert len(smtp.received) == (not error)


def test_one_job_sends_its_caller_one_mail_however_often_it_is_asked(service, smtp):
    jobs, release = service(**smtp.settings), threading.Event()
    jobs.register(RowsDataset("slow", lambda ctx: [{"done": release.wait(30)}], filename="slow"))
    client, key = api(jobs), {"Idempotency-Key": "a"}
    job = client.post("/v1/exports", json={}, headers=key, base_url="https://shop.example/exports").json
    assert job["can_notify"] and "notify" not in job
    again = client.post("/v1/exports", json={"notify": True}, headers=key, base_url="https://shop.example/exports")
    assert (again.status_code, again.json["notify"]) == (200, True)
    assert api(jobs, email="new@example.com").post(f"/v1/jobs/{job['id']}/notify").json["notify"]
    assert not smtp.received
    release.set()
    assert tried(jobs, jobs.wait(job["id"])).status == "delivered"
    assert "ann@" not in client.post(f"/v1/jobs/{job['id']}/notify").text
    jobs.shutdown(1)
    [message] = smtp.received
    assert (message.recipients, message["Subject"]) == (["ann@example.com"], "Your file slow.csv is ready")
    assert f"https://shop.example/exports/console/jobs/{job['id']}" in text_of(message).split()


def test_a_failure_is_mailed_too_and_public_url_beats_the_requests_host(service, smtp):
    jobs = service(public_url="https://example.com", **smtp.settings)
    job = api(jobs).post("/v1/jobs", json={"task": "write", "params": {"name": ""}, "notify": True}).json
    tried(jobs, jobs.wait(job["id"]))
    [message] = smtp.received
    assert message["Subject"] == "Your job has failed" and jobs.get(job["id"]).error in text_of(message)
    assert f"https://example.com/console/jobs/{job['id']}" in text_of(message)


def test_no_caller_names_an_address_or_asks_about_anothers_job(service, smtp):
    jobs = service(workers=0, **smtp.settings)
    path = f"/v1/jobs/{jobs.submit('write', owner='acme').id}"
    assert api(jobs).post(f"{path}/notify", json={"to": "x@evil.example"}).status_code == 422
    assert api(jobs).post("/v1/jobs", json={"task": "write", "notify": "x@evil.example"}).status_code == 422
    assert api(jobs, "other", admin=True).post(f"{path}/notify").status_code == 404
    for email in (None, "", "a@example.com, b@example.com", "a@example.com\nBcc: b@example.com", "=?a?q?b?=@c"):
        assert "can_notify" not in api(jobs, email=email).get(path).json
        assert api(jobs, email=email).post(f"{path}/notify").status_code == 422
    assert len(jobs.list()) == 1 and not jobs.list()[0].notify


def test_the_settings_are_checked():
    with pytest.raises(ConfigError, match="needs mail_from"):
        Manager(smtp_url="smtp://localhost")
    with pytest.raises(ConfigError, match="smtp_url is wrong"):
        Manager(smtp_url="mail.example.com:587", mail_from="a@example.com")


UNDER_DJANGO = """
import sys, time, django
from django.conf import settings
from exportjobs import Manager
settings.configure(EMAIL_HOST="127.0.0.1", EMAIL_PORT=int(sys.argv[1]), DEFAULT_FROM_EMAIL="site@example.com")
django.setup()
jobs = Manager()
jobs.destination("out", "mailto:finance@example.com", attach=True)
@jobs.task
def write(ctx):
    with ctx.output("a.csv") as file:
        file.write(b"a\\r\\nb\\n\\xff")
with jobs:
    job = jobs.submit("write", deliver_to="out")
    while jobs.get(job.id).deliveries[0].status == "pending":
        time.sleep(0.02)
"""


def test_under_django_mail_goes_through_its_back_end(smtp, tmp_path):
    command = [sys.executable, "-c", UNDER_DJANGO, str(smtp.port)]
    subprocess.run(command, cwd=tmp_path, env=environment(), check=True, timeout=60)
    [message] = smtp.received
    assert message["From"] == "site@example.com"
    assert [each.get_payload(decode=True) for each in message.iter_attachments()] == [b"a\r\nb\n\xff"]
