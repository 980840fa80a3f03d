import contextlib
import sqlite3

import pytest
from werkzeug.test import Client

from exportjobs import Manager, create_app
from exportjobs.store.db import sqlite
from tests.support.processes import free_port


def probe(jobs):
    """What /readyz says to a stranger. Whatever that is, /healthz must pass."""
    client = Client(create_app(jobs, auth=lambda request: None))
    assert client.get("/healthz").json == {"status": "ok"}
    reply = client.get("/readyz")
    if reply.status_code == 200:
        return ", but ".join([reply.json["status"], *reply.json.get("troubles", ())])
    assert (reply.status_code, reply.content_type) == (503, "application/problem+json")
    return reply.json["title"]


def test_a_full_queue_leaves_a_process_ready(manager):
    jobs = manager(workers=0, queue_size=1)
    jobs.submit("echo")
    assert probe(jobs) == "ready"


def test_a_process_that_is_shutting_down_is_not_ready(jobs):
    jobs.begin_shutdown()
    assert probe(jobs) == "the service is shutting down"


def test_a_low_disk_leaves_a_process_ready_and_is_told(manager):
    assert probe(manager(min_free_mb=2**40)) == "ready, but the disk is nearly full"


def test_results_that_cannot_be_written_are_told_until_they_can(manager, tmp_path):
    (tmp_path / "results").touch()
    jobs = manager()
    assert probe(jobs) == "ready, but the results folder cannot be written"
    (tmp_path / "results").unlink()
    assert probe(jobs) == "ready"


def test_a_store_that_is_away_is_not_ready_and_its_address_is_not_told(tmp_path):
    with Manager(store=f"postgresql://me:secret@127.0.0.1:{free_port()}/jobs", results=tmp_path) as jobs:
        assert probe(jobs) == "the job store cannot be reached"


@pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)
def test_a_store_that_can_be_read_but_not_written_is_not_ready(manager, monkeypatch):
    monkeypatch.setattr(sqlite, "LOCK_TIMEOUT", 0.2)
    jobs = manager()
    jobs.start()
    with contextlib.closing(sqlite3.connect(jobs.store.database.path)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert probe(jobs) == "the job store is locked"
