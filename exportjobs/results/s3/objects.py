"""A bucket's clients, and reading, listing and deleting its objects. `Bucket` adds the uploads, which use these."""

import contextlib
import io
import os
import re
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import boto3.s3.inject  # A client needs it, and it cannot be imported once the interpreter has begun to exit.
from botocore.config import Config
from botocore.exceptions import ClientError, ConnectionClosedError

from exportjobs.errors import ConfigError, Unavailable
from exportjobs.outages import breaker
from exportjobs.results.base import Results
from exportjobs.results.retry import NO_RETRY, Retry
from exportjobs.results.s3.checksums import BodySender
from exportjobs.results.s3.download import Download
from exportjobs.results.s3.errors import missing_ok, status, translated

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_LINK_SECONDS = 300  # This is the time to begin a download, which may then take any time.

_COMMON = Config(
    signature_version="s3v4",
    connect_timeout=3,
    # Many servers refuse the newer checksums. The signature covers each body's SHA-256 in any case.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)
_PROMPT = _COMMON.merge(Config(read_timeout=3, retries={"mode": "standard", "total_max_attempts": 1}))
_PATIENT = _COMMON.merge(Config(read_timeout=20, retries={"mode": "standard"}, max_pool_connections=50))


class _Clients(NamedTuple):
    prompt: "S3Client"  # This gives up quickly, for calls that a request or a heartbeat waits on.
    patient: "S3Client"  # This waits longer and retries, for files' bytes.


class Objects(Results):
    def __init__(self, location: str) -> None:
        self._name, _, folder = location.partition("://")[2].partition("/")
        if not re.fullmatch(r"[A-Za-z0-9._-]{3,255}", self._name) or "?" in folder:
            raise ConfigError(
                "the setting results must look like s3://bucket/prefix;"
                " the endpoint and credentials go in AWS_ENDPOINT_URL and boto3's other variables"
            )
        self._folder = "".join(f"{name}/" for name in folder.split("/") if name)
        self._clients: dict[int, _Clients] = {}  # By process, since a child must not use its parent's sockets.
        self.send = BodySender()

    def clients(self) -> _Clients:
        if (pid := os.getpid()) not in self._clients:
            session = boto3.Session()
            if session.get_credentials() is None:  # A client that is made with none never looks again.
                raise Unavailable("the service has no credentials for the results bucket")
            first = session.client("s3", config=_PROMPT)
            region = self._region(first, session.region_name)
            # With its default style, boto3 signs links for Amazon's global host, which newer regions refuse.
            at_amazon = re.fullmatch(r"https://s3(\.[a-z0-9-]+)?\.amazonaws\.com", first.meta.endpoint_url)
            style = Config(s3={"addressing_style": "virtual"}) if at_amazon else Config()
            self._clients[pid] = _Clients(
                *(session.client("s3", region, config=config.merge(style)) for config in (_PROMPT, _PATIENT))
            )
        return self._clients[pid]

    def _region(self, client: "S3Client", configured: str | None) -> str | None:
        """boto3's own calls follow a bucket to its region, but a link that is signed for another is refused."""
        try:
            reply: Any = client.head_bucket(Bucket=self._name)["ResponseMetadata"]
        except ClientError as error:  # A role that may list only its prefix is refused, but is still told the region.
            if status(error) not in (301, 400, 403):
                raise
            reply = error.response["ResponseMetadata"]
        told = reply["HTTPHeaders"].get("x-amz-bucket-region", "")
        # Other servers may put a location there that is no region to sign for.
        return told if re.fullmatch(r"[a-z]+(-[a-z]+)+-[0-9]+", told) else configured or told or None

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[_Clients]:
        """While the bucket is known to be away, this raises `Outage` at once."""
        with breaker(self), translated():
            yield self.clients()

    def address(self, key: str) -> dict[str, Any]:
        return {"Bucket": self._name, "Key": self._folder + key}

    def open(self, key: str, retry: Retry = NO_RETRY) -> BinaryIO:
        size = retry(partial(self.head, key))["ContentLength"]
        return io.BufferedReader(Download(self.clients().patient, self.address(key), size, retry), 256 << 10)

    def etag(self, key: str) -> str:
        return str(self.head(key)["ETag"])

    def head(self, key: str) -> Any:
        with self._reaching() as clients, missing_ok():
            return clients.prompt.head_object(**self.address(key))
        raise FileNotFoundError(key)

    def delete(self, keys: list[str]) -> None:
        # One by one: not every server deletes in bulk, or lists unfinished uploads by less than a whole key.
        for key in keys:
            with self._reaching() as clients:
                self.abort_uploads(key)
                with missing_ok():
                    clients.prompt.delete_object(**self.address(key))

    def abort_uploads(self, key: str) -> None:
        for upload in self.uploads(key):
            with missing_ok():
                self.clients().prompt.abort_multipart_upload(UploadId=upload, **self.address(key))

    def uploads(self, key: str) -> list[str]:
        """The ids of the unfinished uploads to that key."""
        listed = self._list(self.clients().prompt, "list_multipart_uploads", "Uploads", key)
        return [upload["UploadId"] for found, upload in listed if found == key]

    def keys(self, attempt: str) -> Iterator[str]:
        with self._reaching() as clients:
            listings = (("list_multipart_uploads", "Uploads"), ("list_objects_v2", "Contents"))
            return iter([key for listing in listings for key, _ in self._list(clients.patient, *listing, attempt)])

    def check(self) -> None:
        with self._reaching() as clients:
            ask = partial(clients.prompt.list_objects_v2, Bucket=self._name, Prefix=self._folder, MaxKeys=1)
            try:
                ask()
            except ConnectionClosedError:  # A server may close an idle connection just as it is used again.
                ask()

    def direct_url(self, key: str, content_type: str, disposition: str) -> str:
        headers = {"ResponseContentType": content_type, "ResponseContentDisposition": disposition}
        params = self.address(key) | headers | {"ResponseCacheControl": "private, no-store"}
        with translated():  # Signing reaches no server, so it must not tell the breaker that an outage is over.
            return self.clients().prompt.generate_presigned_url("get_object", params, _LINK_SECONDS)

    def _list(self, client: Any, operation: str, field: str, prefix: str) -> Iterator[tuple[str, Any]]:
        for page in client.get_paginator(operation).paginate(Bucket=self._name, Prefix=self._folder + prefix):
            for entry in page.get(field, ()):
                yield entry["Key"].removeprefix(self._folder), entry
