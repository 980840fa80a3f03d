"""The SFTP server, the bucket and the folder that three owners' files go to, their faults, and the account of them."""

import collections
import contextlib
import hashlib
import json
import os
import time

from exportjobs import WrongState
from tests.support.processes import eventually
from tests.support.relay import Relay
from tests.support.s3 import S3
from tests.support.sftp import Sftp

OWNERS = ("owner0", "owner1", "owner2")  # Each has a destination of that name.
_DELAY = 0.02  # seconds for each message, so that a delivery lasts long enough to be killed in the middle


class Receivers:
    rest = 3

    def __init__(self, stack, folder, jobs):
        (folder / "receiver").mkdir()
        self._jobs, self._drop = jobs, folder / "receiver/drop"
        self._sftp, self._s3 = stack.enter_context(Sftp()), stack.enter_context(S3(folder / "receiver"))
        self._relays = [stack.enter_context(Relay(server.port, delay=_DELAY)) for server in (self._sftp, self._s3)]
        self._bucket = self._s3.create_bucket()
        self._sftp.trust(self._relays[0].port)
        keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy-secret", "region_name": "us-east-1"}
        endpoint = {"endpoint_url": f"http://127.0.0.1:{self._relays[1].port}"}
        places = [
            {"url": self._sftp.url("", self._relays[0].port), **self._sftp.options},
            {"url": f"s3://{self._bucket}/", "credentials": keys | endpoint},
            {"url": f"file://{self._drop}/"},
        ]
        os.environ["CHAOS_DESTINATIONS"] = json.dumps(dict(zip(OWNERS, places, strict=True)), default=str)
        self.faults = [self.receiver_away, self.receiver_slow, self.receiver_full, self.receiver_refuses_keys]
        self._deliveries = []

    def receiver_away(self, chance):
        relay = self._relays[int(chance * 100) % 2]
        relay.stop()
        time.sleep(chance * 4)
        relay.start()

    def receiver_slow(self, chance):
        relay = self._relays[int(chance * 100) % 2]
        relay.flowing.clear()
        time.sleep(chance * 4)
        relay.flowing.set()

    def receiver_full(self, chance):
        self._sftp.limit_files(5000)
        time.sleep(chance * 4)
        self._sftp.limit_files()

    def receiver_refuses_keys(self, chance):
        hidden = (keys := self._sftp.folder / "authorized_keys").rename(self._sftp.folder / "revoked")
        time.sleep(chance * 4)
        hidden.rename(keys)

    def audit(self):
        """Run what still waits again, as an admin would. Each receiver must then have each job's files, once."""
        with contextlib.suppress(AssertionError):
            eventually(lambda: not self._hurry(), 300, every=2)
        for owner, files in zip(OWNERS, self._files(), strict=True):
            jobs = [job for job in self._jobs.list(owner=owner) if job.all_files]
            self._deliveries += [each for job in jobs for each in job.deliveries]
            yield from _differences(owner, jobs, files)

    def summary(self):
        repeated = sum(each.attempts > 1 for each in self._deliveries)
        return f"{len(self._deliveries):,} deliveries, of which {repeated:,} took more than one attempt"

    def _hurry(self):
        jobs = [job for owner in OWNERS for job in self._jobs.list(owner=owner)]
        waiting = [job for job in jobs if any(each.status != "delivered" for each in job.deliveries)]
        for job in waiting:
            with contextlib.suppress(WrongState):  # An attempt is under way.
                self._jobs.retry_follow_ups(job.id, kind="delivery")
        return waiting

    def _files(self):
        """What a receiver would pick up, which leaves out hidden names."""
        client, keys = self._s3.client, self._s3.objects(self._bucket)
        yield {path.name: path.read_bytes() for path in self._sftp.home.glob("[!.]*")}
        yield {key: client.get_object(Bucket=self._bucket, Key=key)["Body"].read() for key in keys}
        yield {path.name: path.read_bytes() for path in self._drop.glob("[!.]*")}


def _differences(owner, jobs, files):
    manifests = [json.loads(files.pop(name)) for name in list(files) if name.endswith(".manifest.json")]
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    counts = collections.Counter(manifest["job_id"] for manifest in manifests)
    arrived = {each["job_id"]: [digests.get(file["name"]) for file in each["files"]] for each in manifests}
    for job in jobs:
        if counts.pop(job.id, 0) != 1 or arrived[job.id] != [file.sha256 for file in job.all_files]:
            yield f"{job.id} was not delivered whole and once: {job.deliveries}"
    if counts:
        yield f"{owner} got manifests of jobs that are not theirs, or have no file: {list(counts)}"
    whole = {file.sha256 for job in jobs for file in job.all_files}
    if halves := [name for name, digest in digests.items() if digest not in whole]:
        yield f"{owner} got files that no job has: {halves}"
