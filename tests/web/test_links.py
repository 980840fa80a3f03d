"""Signed links: old ones, expired ones, and what a browser shows for those that do not work."""

import base64
import hmac
import time
from datetime import timedelta

import pytest

from exportjobs import ConfigError, FileGone, InvalidRequest, Manager, WrongState
from exportjobs.results import links
from exportjobs.store import credentials
from tests.support.tenants import Tenants, token_of

BROWSER = {"Accept": "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8"}


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with Tenants(tmp_path_factory.mktemp("links")) as service:
        yield service


@pytest.fixture
def job(service):
    return service.run(service.as_("acme"), "write", name="a.txt")


def link_of_version_1(service, job, ttl):
    expires, secret = int(time.time()) + ttl, credentials.secret(service.jobs.store, "links")
    signature = hmac.digest(secret.encode(), f"{job['id']}/{expires}".encode(), "sha256")
    return f"/v1/jobs/{job['id']}/file?token={expires}.{base64.urlsafe_b64encode(signature).decode().rstrip('=')}"


@pytest.mark.parametrize("name", ["plain.csv.gz", "é 你#%2F+&;=.txt", "file", "v1"])
def test_a_link_ends_with_any_name_that_a_file_can_have(service, name):
    acme = service.as_("acme")
    job = service.run(acme, "write", name=name)
    reply = service.with_key(None)("GET", job["result"])
    assert (reply.text, reply.request.path.rpartition("/")[2], reply.request.query_string) == ("hello", name, b"")
    assert acme("GET", f"/v1/jobs/{job['id']}/file/{job['result'].rpartition('/')[2]}").text == "hello"
    assert acme("GET", f"/v1/jobs/{job['id']}/file/other.txt").status_code == 404


def test_a_link_that_version_1_gave_out_still_works(service, job):
    assert service.with_key(None)("GET", link_of_version_1(service, job, 600)).text == "hello"


def test_an_expired_link_works_for_its_signed_in_owner_alone(service, job):
    for link in (links.path(service.jobs.store, job["id"], "a.txt", -2), link_of_version_1(service, job, -2)):
        assert service.as_("acme")("GET", link).text == "hello"
        for other in (service.with_key(None), service.as_("globex"), service.as_("root", admin=True)):
            reply = other("GET", link)
            assert (reply.status_code, reply.json["title"].partition(";")[0]) == (403, "this link has expired")


def test_a_browser_gets_a_page_that_says_why_a_link_is_dead(service, job):
    store, nobody = service.jobs.store, service.with_key(None)
    assert nobody("GET", job["result"], BROWSER).text == "hello"
    service.jobs.erase(job["id"])
    for link, status, heading in [
        (links.path(store, job["id"], "a.txt", -2), 403, "This link has expired"),
        (job["result"][:-2], 403, "This link is not valid"),
        (job["result"][:-20], 401, "You are not signed in"),
        (job["result"], 410, "This file is no longer available"),
        (links.path(store, f"job_{'0' * 32}", "a.txt", 600), 404, "This file is no longer available"),
    ]:
        page = nobody("GET", link, BROWSER)
        assert (page.status_code, page.mimetype, f"<h1>{heading}</h1>" in page.text) == (status, "text/html", True)
        assert nobody("GET", link, {"Accept": "*/*"}).json["status"] == status
    assert nobody("GET", "/v1/jobs", BROWSER).json["status"] == 401


def test_server_code_gets_an_absolute_link_that_lasts_as_long_as_it_asks(tmp_path):
    with Tenants(tmp_path, public_url="https://example.com/exports/") as service:
        jobs, acme = service.jobs, service.as_("acme")
        accepted = acme("POST", "/v1/exports")
        job_id = service.finish(acme, accepted)["id"]
        assert accepted.headers["Operation-Location"] == f"https://example.com/exports/v1/jobs/{job_id}"
        for ttl, expected in [(None, 3600), (86400, 86400)]:
            link = jobs.link(job_id, ttl)
            assert link.startswith(f"https://example.com/exports/v1/jobs/{job_id}/file/")
            assert int(token_of(link).partition(".")[0]) - time.time() == pytest.approx(expected, abs=60)
            reply = service.with_key(None)("GET", link.removeprefix("https://example.com/exports"))
            assert reply.text.split() == ["id,note", "0,acme"]
        for ttl in (0, -1, float("nan"), float("inf"), "60", timedelta(days=1)):
            with pytest.raises(InvalidRequest, match="ttl must be"):
                jobs.link(job_id, ttl)
        with pytest.raises(WrongState):
            jobs.link(jobs.submit("sleep").id)
        jobs.erase(job_id)
        with pytest.raises(FileGone):
            jobs.link(job_id)


def test_a_link_needs_a_proper_public_url(service, job):
    with pytest.raises(ConfigError, match="needs the setting public_url"):
        service.jobs.link(job["id"])
    for url in ("example.com", "/exports", "https://example.com/?a=1", "https://u:p@example.com", "https://é.example"):
        with pytest.raises(ConfigError, match="public_url is wrong"):
            Manager(public_url=url)
