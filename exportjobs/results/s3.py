"""Files in an S3 bucket, or in anything that speaks its API. The endpoint and credentials are boto3's to find."""

import contextlib
import io
import os
import re
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from exportjobs.errors import ConfigError, JobError, Unavailable, needs_extra
from exportjobs.results.base import Results, Upload

with needs_extra("s3"):
    import boto3.s3.inject  # a client needs it, and it cannot be imported once the interpreter has begun to exit
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError
    from botocore.response import StreamingBody
    from urllib3.exceptions import HTTPError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer
    from mypy_boto3_s3 import S3Client

PART = 16 << 20  # every part but the last has this size, as some servers demand
MOST_PARTS = 10_000
_IN_FLIGHT = 2
_LINK_SECONDS = 300  # to begin a download, which may then take any time

_COMMON = Config(
    signature_version="s3v4",
    connect_timeout=3,
    # Many servers refuse the newer checksums. The signature covers each body's SHA-256 in any case.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)
_PROMPT = _COMMON.merge(Config(read_timeout=3, retries={"mode": "standard", "total_max_attempts": 1}))
_PATIENT = _COMMON.merge(Config(read_timeout=20, retries={"mode": "standard"}, max_pool_connections=50))


@contextlib.contextmanager
def _reaching() -> Iterator[None]:
    try:
        yield
    except (BotoCoreError, HTTPError) as error:
        raise Unavailable("the results bucket cannot be reached") from error
    except ClientError as error:
        code, status = error.response["Error"].get("Code"), error.response["ResponseMetadata"]["HTTPStatusCode"]
        if code in ("NoSuchBucket", "404"):
            raise Unavailable("the results bucket does not exist") from error
        wrong = "refuses the service's credentials" if status in (401, 403) else "answers with an error"
        raise Unavailable(f"the results bucket {wrong}") from error


class _Clients(NamedTuple):
    prompt: "S3Client"  # for what a request or a heartbeat waits on
    patient: "S3Client"  # for files' bytes


class _Part(threading.Thread):
    """A part on its way, while the next is written. No executor: one takes no work once the interpreter is exiting."""

    def __init__(self, client: "S3Client", **request: Any) -> None:
        super().__init__(name="exportjobs-upload", daemon=True)
        self._client, self._request = client, request
        self._outcome: str | Exception = ""
        try:
            self.start()
        except RuntimeError:  # nor do some versions of Python start a thread then
            self.run()

    def run(self) -> None:
        try:
            self._outcome = self._client.upload_part(Body=self._request.pop("Body"), **self._request)["ETag"]
        except Exception as error:
            self._outcome = error

    def etag(self) -> str:
        if self.is_alive():
            self.join()
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome


class _Upload(Upload):
    def __init__(self, bucket: "Bucket", key: str) -> None:
        self._bucket, self._key, self._client = bucket, key, bucket.clients().patient
        self._request = bucket.address(key)
        self._buffer = io.BytesIO()
        self._parts: list[_Part] = []
        self._sent = False

    def write(self, data: memoryview) -> None:
        data = data.cast("B")
        while len(data) > (room := PART - self._buffer.tell()):
            self._buffer.write(data[:room])
            data = data[room:]
            self._send_part()
        self._buffer.write(data)

    @_reaching()
    def commit(self) -> None:
        if not self._sent:
            self._sent = True
            self._client.put_object(Body=self._take(), **self._request)
            return
        self._send_part()
        parts: Any = [{"PartNumber": number, "ETag": part.etag()} for number, part in enumerate(self._parts, 1)]
        self._client.complete_multipart_upload(MultipartUpload={"Parts": parts}, **self._request)

    def abort(self) -> None:
        for part in self._parts:
            with contextlib.suppress(Exception):  # a part that landed after the abort would be kept, and billed
                part.etag()
        if self._sent:
            with contextlib.suppress(Unavailable):
                self._bucket.delete([self._key])

    @_reaching()
    def _send_part(self) -> None:
        if len(self._parts) == MOST_PARTS:
            raise JobError(f"a file in S3 can have at most {PART * MOST_PARTS >> 30} GiB", code="file_too_large")
        if not self._sent:
            self._sent = True
            self._request["UploadId"] = self._client.create_multipart_upload(**self._request)["UploadId"]
        if len(self._parts) >= _IN_FLIGHT:
            self._parts[-_IN_FLIGHT].etag()
        self._parts.append(_Part(self._client, Body=self._take(), PartNumber=len(self._parts) + 1, **self._request))

    def _take(self) -> bytes:
        body, self._buffer = self._buffer.getvalue(), io.BytesIO()
        return body


class _Download(io.RawIOBase):
    """An object as a file. It can seek, as readers of Parquet and XLSX need: the next read asks for a new range."""

    def __init__(self, client: "S3Client", address: dict[str, Any], size: int) -> None:
        self._client, self._address, self._size = client, address, size
        self._position = 0
        self._body: StreamingBody | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("negative seek position")
        if position != self._position:
            self._hang_up()
        self._position = position
        return position

    @_reaching()
    def readinto(self, buffer: "WriteableBuffer") -> int:
        if self._position >= self._size:
            return 0
        if self._body is None:
            self._body = self._client.get_object(Range=f"bytes={self._position}-", **self._address)["Body"]
        view = memoryview(buffer)
        data = self._body.read(len(view))
        view[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        self._hang_up()
        super().close()

    def _hang_up(self) -> None:
        if self._body is not None:
            self._body.close()
        self._body = None


class Bucket(Results):
    def __init__(self, location: str) -> None:
        self._name, _, folder = location.partition("://")[2].partition("/")
        if not re.fullmatch(r"[A-Za-z0-9._-]{3,255}", self._name) or "?" in folder:
            raise ConfigError(
                "the setting results must look like s3://bucket/prefix;"
                " the endpoint and credentials go in AWS_ENDPOINT_URL and boto3's other variables"
            )
        self._folder = "".join(f"{name}/" for name in folder.split("/") if name)
        self._clients: dict[int, _Clients] = {}  # by process: a child must not use its parent's sockets

    @_reaching()
    def clients(self) -> _Clients:
        if (pid := os.getpid()) not in self._clients:
            session = boto3.Session()
            if session.get_credentials() is None:  # a client that is made with none never looks again
                raise Unavailable("the service has no credentials for the results bucket")
            region = session.region_name or self._region(session.client("s3", config=_PROMPT))
            self._clients[pid] = _Clients(*(session.client("s3", region, config=how) for how in (_PROMPT, _PATIENT)))
        return self._clients[pid]

    def _region(self, client: "S3Client") -> str | None:
        """boto3's own calls follow a bucket to its region, but a link that is signed for another is refused."""
        try:
            return client.head_bucket(Bucket=self._name).get("BucketRegion")
        except ClientError as error:  # a role that may list only its prefix is refused, and still told
            if region := error.response["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region"):
                return str(region)
            raise

    def address(self, key: str) -> dict[str, Any]:
        return {"Bucket": self._name, "Key": self._folder + key}

    def create(self, key: str) -> Upload:
        return _Upload(self, key)

    @_reaching()
    def open(self, key: str) -> BinaryIO:
        clients = self.clients()
        try:
            size = clients.prompt.head_object(**self.address(key))["ContentLength"]
        except ClientError as error:
            if error.response["ResponseMetadata"]["HTTPStatusCode"] == 404:
                raise FileNotFoundError(key) from error
            raise
        return io.BufferedReader(_Download(clients.patient, self.address(key), size), 256 << 10)

    @_reaching()
    def delete(self, keys: list[str]) -> None:
        # One by one: not every server deletes in bulk, or lists unfinished uploads by less than a whole key.
        client = self.clients().prompt
        for key in keys:
            client.delete_object(**self.address(key))
            for found, upload in self._list(client, "list_multipart_uploads", "Uploads", key):
                if found == key:
                    with contextlib.suppress(client.exceptions.NoSuchUpload):
                        client.abort_multipart_upload(UploadId=upload["UploadId"], **self.address(key))

    def keys(self, prefix: str) -> Iterator[str]:
        with _reaching():
            for listing in (("list_multipart_uploads", "Uploads"), ("list_objects_v2", "Contents")):
                yield from (key for key, _ in self._list(self.clients().patient, *listing, prefix))

    @_reaching()
    def check(self) -> None:
        self.clients().prompt.list_objects_v2(Bucket=self._name, Prefix=self._folder, MaxKeys=1)

    @_reaching()
    def direct_url(self, key: str, content_type: str, disposition: str) -> str:
        headers = {"ResponseContentType": content_type, "ResponseContentDisposition": disposition}
        params = self.address(key) | headers | {"ResponseCacheControl": "private, no-store"}
        return self.clients().prompt.generate_presigned_url("get_object", params, _LINK_SECONDS)

    def _list(self, client: Any, operation: str, field: str, prefix: str) -> Iterator[tuple[str, Any]]:
        for page in client.get_paginator(operation).paginate(Bucket=self._name, Prefix=self._folder + prefix):
            for entry in page.get(field, ()):
                yield entry["Key"].removeprefix(self._folder), entry
