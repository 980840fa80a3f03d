"""The places that deliveries go to, and a service that makes files for them."""

import hashlib
import itertools
import json
import os
import random
from contextlib import nullcontext

import pytest

from exportjobs import Manager
from exportjobs.store import follow_ups
from tests.support.processes import eventually
from tests.support.relay import Relay
from tests.support.sftp import Sftp

_numbers = itertools.count()


@pytest.fixture(scope="session")
def sftp():
    with Sftp(other_kinds=("rsa", "ecdsa")) as server:
        yield server


class Receiver:
    """A place as its owner sees it. `url` ends with a slash, and `relay` is the way to it, if it is a server."""

    def __init__(self, url, files, options=None, relay=None):
        self.url, self.files, self.options, self.relay = url, files, options or {}, relay

    def manifests(self):
        """Each manifest by its path, after checking its files against it."""
        files = self.files()
        found = {path: json.loads(text) for path, text in files.items() if path.endswith(".manifest.json")}
        for path, manifest in found.items():
            for entry in [*manifest["files"], *filter(None, [manifest.get("keys")])]:
                content = files[os.path.join(os.path.dirname(path), entry["name"])]
                assert (len(content), hashlib.sha256(content).hexdigest()) == (entry["bytes"], entry["sha256"])
        return found


def files_in(folder):
    return lambda: {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(params=["file", "s3", "sftp"])
def receiver(request, tmp_path):
    if request.param == "file":
        yield Receiver(f"file://{tmp_path}/drop/", files_in(tmp_path / "drop"))
    elif request.param == "s3":
        s3, bucket, relay = map(request.getfixturevalue, ("s3", "bucket", "s3_relay"))

        def objects():
            return {key: s3.client.get_object(Bucket=bucket, Key=key)["Body"].read() for key in s3.objects(bucket)}

        yield Receiver(f"s3://{bucket}/", objects, relay=relay)
    else:
        server, name = request.getfixturevalue("sftp"), f"in{next(_numbers)}"
        with Relay(server.port) as relay:
            server.trust(relay.port)
            yield Receiver(server.url(f"{name}/", relay.port), files_in(server.home / name), server.options, relay)


def content_of(size, seed=0):
    return random.Random(seed).randbytes(size)


@pytest.fixture
def service(tmp_path, monkeypatch):
    """Makes started managers, whose task `write` makes a file. A failed delivery waits until the test runs it again."""
    monkeypatch.setattr(follow_ups, "backoff", lambda *_: 3600)
    made = []

    def make(**settings):
        made.append(jobs := Manager(store=f"sqlite:///{tmp_path}/jobs.db", results=tmp_path / "results", **settings))

        @jobs.task(http=True)
        def write(ctx, *, name: str = "report.csv", size: int = 100, seed: int = 0):
            with ctx.output(name) if name else nullcontext() as file:
                file.write(content_of(size, seed))

        jobs.start()
        return jobs

    yield make
    for jobs in made:
        jobs.shutdown(0)


def tried(jobs, job, attempts=1):
    """The job's first follow-up as admins see it, once it has made that many attempts."""

    def first():
        [each, *_] = jobs.record(job.id).all_follow_ups
        return each.attempts >= attempts and not each.running and each

    return eventually(first, 60)


def names_with_id(*jobs):
    return {f"report_{job.id}.{extension}" for job in jobs for extension in ("csv", "manifest.json")}
