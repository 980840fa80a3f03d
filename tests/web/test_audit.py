"""The audit trail."""

import getpass
import json
import logging
import subprocess

import pytest

from tests.support.service import EXPORTJOBS, environment
from tests.support.tenants import Tenants, token_of

ASKED = {"columns": ["id"], "where": {"note": {"ne": 'é\naudit.erase {"x"'}}}
ADDRESS = {"environ_base": {"REMOTE_ADDR": "192.0.2.7"}}


@pytest.fixture
def service(tmp_path, caplog):
    caplog.set_level(logging.INFO, "exportjobs.audit")
    with Tenants(tmp_path) as service:
        yield service


@pytest.fixture
def events(service, caplog):
    """Ends the service, and returns each event's name and fields."""

    def events():
        service.jobs.shutdown(5)
        found = []
        for record in caplog.records:
            if record.name == "exportjobs.audit":
                (line,) = record.getMessage().splitlines()
                event, _, text = line.partition(" ")
                assert {"event": event, **json.loads(text)}.items() <= vars(record).items()
                found.append((event, json.loads(text)))
        return found

    return events


def test_it_says_who_asked_for_what_and_who_took_or_erased_the_file(service, events):
    acme, nobody, key = service.as_("acme"), service.with_key(None), {"Idempotency-Key": "k"}
    assert acme("POST", "/v1/previews", json=ASKED, **ADDRESS).status_code == 200
    job = service.finish(acme, acme("POST", "/v1/exports", key, json=ASKED, **ADDRESS))
    file = f"/v1/jobs/{job['id']}/file"
    replies = [
        acme("POST", "/v1/exports", key, json=ASKED),
        acme("HEAD", file),
        acme("GET", file, {"If-None-Match": "*"}),
        service.as_("globex")("GET", file),
        acme("DELETE", f"/v1/jobs/{job['id']}"),
        # Only the requests from here on do anything.
        acme("GET", file, **ADDRESS),
        nobody("GET", job["result"], {"Range": "bytes=1-"}, **ADDRESS),
        service.as_("root", admin=True)("DELETE", file, **ADDRESS),
    ]
    assert [reply.status_code for reply in replies] == [200, 200, 304, 404, 202, 200, 206, 204]

    common = {"job_id": job["id"], "task": "orders", "owner": "acme", "remote_addr": "192.0.2.7"}
    common |= {"via": "login", "actor": "acme", "admin": False}
    assert events() == [
        ("audit.preview", common | {"job_id": None, "request": ASKED}),
        ("audit.submit", common | {"request": ASKED}),
        ("audit.download", common | {"file": "orders.csv", "range": None}),
        ("audit.download", common | {"via": "link", "actor": None, "file": "orders.csv", "range": "bytes=1-"}),
        ("audit.erase", common | {"actor": "root", "admin": True}),
    ]
    assert token_of(job["result"]) not in str(events())


def test_it_tells_server_code_from_callers_and_hides_a_tasks_params(service, events):
    job = service.jobs.submit("sleep", {"seconds": 777}, owner="acme")
    service.as_("root", admin=True)("DELETE", f"/v1/jobs/{job.id}")
    service.jobs.wait(job.id, 60)
    service.jobs.cancel(service.as_("acme")("POST", f"/v1/jobs/{job.id}/retry").json["id"])
    assert [(event, fields["via"], fields["actor"], fields.get("request")) for event, fields in events()] == [
        ("audit.submit", "server", None, None),
        ("audit.cancel", "login", "root", None),
        ("audit.submit", "login", "acme", None),
        ("audit.cancel", "server", None, None),
    ]


def test_a_request_that_is_too_long_for_the_job_to_show_is_still_audited(service, events):
    asked = {"columns": ["id"], "where": {"note": {"ne": "x" * 100_000}}}
    assert "request" not in service.as_("acme")("POST", "/v1/exports", json=asked).json
    assert [fields["request"] for _, fields in events()] == [asked]


def test_the_commands_that_change_jobs_print_their_events(service):
    done, waiting = service.jobs.submit("write", owner="acme"), service.jobs.submit("sleep", owner="acme")
    service.jobs.wait(done.id, 60)
    for verb, event, job in [("erase", "erase", done), ("cancel", "cancel", waiting), ("retry", "submit", waiting)]:
        words = [*EXPORTJOBS, "jobs", verb, job.id, "--store", service.jobs.settings.store]
        variables = environment(results=service.jobs.settings.results)
        said = subprocess.run(words, env=variables, capture_output=True, text=True, check=True).stderr
        fields = json.loads(said.splitlines()[0].partition(f" audit.{event} ")[2])
        assert (fields["task"], fields["via"], fields["actor"]) == (job.task, "command", getpass.getuser())
        service.jobs.wait(job.id, 60)
