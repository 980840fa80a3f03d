"""One ZIP for a result in parts."""

import hashlib
import io
import json
import tracemalloc
import zipfile

import pytest
from werkzeug.test import Client

from exportjobs import Caller, create_app


@pytest.fixture
def store_url(tmp_path):
    return f"sqlite:///{tmp_path}/jobs.db"


@pytest.fixture
def client(jobs):
    return Client(create_app(jobs, auth=lambda request: (user := request.args.get("as")) and Caller(user, admin=True)))


@pytest.fixture
def job(jobs, large, client):
    made = jobs.wait(jobs.submit("large", {"part_mb": 1}, owner="acme").id)
    return client.get(f"/v1/jobs/{made.id}?as=acme").json


def test_it_holds_every_part_and_only_the_owner_gets_it(client, jobs, job):
    reply = client.get(job["zip"])
    assert reply.headers["Content-Disposition"] == 'attachment; filename="large-parts.zip"'
    archive = zipfile.ZipFile(io.BytesIO(reply.data))
    found = [(name, hashlib.sha256(archive.read(name)).hexdigest()) for name in archive.namelist()[:-1]]
    assert len(found) > 1 and found == [(part["name"], part["sha256"]) for part in job["files"]]
    assert found == [(part["name"], part["sha256"]) for part in json.loads(archive.read("_manifest.json"))["files"]]

    by_name = f"/v1/jobs/{job['id']}/file/large-parts.zip"
    assert client.get(f"{by_name}?as=acme").data == reply.data
    assert client.get(f"{by_name}?as=globex").status_code == 404
    assert "zip" not in client.get(f"/v1/jobs/{job['id']}?as=globex").json
    assert client.get(job["files"][0]["result"].replace("00001.csv", "parts.zip")).status_code == 403
    jobs.erase(job["id"])
    assert client.get(job["zip"]).status_code == 410


def test_it_takes_less_memory_than_one_part(client, job):
    reply = client.get(job["zip"])
    tracemalloc.start()
    try:
        assert sum(map(len, reply.response)) > 2_500_000
        assert tracemalloc.get_traced_memory()[1] < job["files"][0]["bytes"]
    finally:
        tracemalloc.stop()


def test_a_short_part_breaks_the_download_and_a_missing_first_one_refuses_it(client, jobs, job):
    first, second, *_ = [jobs.files.results.path / part.key for part in jobs.record(job["id"]).stored_files]
    second.write_bytes(b"short")
    received = io.BytesIO()
    with pytest.raises(OSError, match="has 5 bytes"):
        received.writelines(client.get(job["zip"]).response)
    assert not zipfile.is_zipfile(received)
    first.unlink()
    assert client.head(job["zip"]).status_code == 410
