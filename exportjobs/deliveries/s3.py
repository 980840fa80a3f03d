"""A folder in a bucket of S3, or of a server that has its API."""

import contextlib
import functools
import io
import mimetypes
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import botocore.loaders
import botocore.session
from botocore import exceptions
from botocore.config import Config

from exportjobs.deliveries.place import FULL, REFUSES_LOGIN, UNREACHABLE, Found, Item, Place
from exportjobs.errors import ConfigError, unknown
from exportjobs.results.s3.checksums import BodySender
from exportjobs.results.s3.errors import NETWORK_ERRORS, error_code, status
from exportjobs.tasks.follow_up import FollowUpError

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_KEYS = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
CREDENTIALS = (*_KEYS, "profile_name", "role_arn", "external_id", "region_name", "endpoint_url")
# Without the second field of a pair, boto3 would ignore the first and use the service's own keys.
_NEEDS = {
    "aws_access_key_id": "aws_secret_access_key",
    "aws_secret_access_key": "aws_access_key_id",
    "aws_session_token": "aws_access_key_id",
    "external_id": "role_arn",
}

_PART = 8 << 20
_MOST_PARTS = 10_000
_THREADS = 4
_RENEW_AFTER = 1800  # seconds; the keys of a role last for an hour
_FULL_CODES = ("XMinioStorageFull", "XMinioAdminBucketQuotaExceeded", "QuotaExceeded")
_CONFIG = Config(
    signature_version="s3v4",
    connect_timeout=10,
    retries={"mode": "standard", "total_max_attempts": 3},
    # Many servers refuse the newer checksums. The signature covers each body's SHA-256 in any case.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)

# Sessions share one loader, since reading S3's description takes far longer than delivering a small file.
_loader = functools.cache(botocore.loaders.create_loader)


@contextlib.contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except NETWORK_ERRORS as error:
        is_untrusted = "CERTIFICATE_VERIFY_FAILED" in str(error)
        raise FollowUpError("the destination's certificate is not trusted" if is_untrusted else UNREACHABLE) from error
    except exceptions.BotoCoreError as error:
        raise FollowUpError("the service's credentials for the destination are missing or wrong") from error
    except exceptions.ClientError as error:
        code = error_code(error)
        if code in _FULL_CODES or status(error) == 507:
            raise FollowUpError(FULL) from error
        if code == "NoSuchBucket":
            raise FollowUpError("the destination's bucket does not exist") from error
        is_refusal = status(error) in (401, 403)
        raise FollowUpError(REFUSES_LOGIN if is_refusal else "the destination answers with an error") from error


class S3Place(Place):
    def __init__(self, authority: str, folder: str, *, credentials: Mapping[str, str] | None = None) -> None:
        super().__init__(authority, folder)
        if not re.fullmatch(r"[A-Za-z0-9._-]{3,255}", authority):
            raise ConfigError("the URL must look like s3://BUCKET/FOLDER/; keys and an endpoint go in credentials")
        self._credentials = _checked({} if credentials is None else credentials)
        self._connection: tuple[float, S3Client] | None = None
        self._lock = threading.Lock()
        self._send = BodySender()

    def __exit__(self, *_: object) -> None:
        if self._connection:
            self._connection[1].close()

    @property
    def _client(self) -> "S3Client":
        with self._lock:
            if not self._connection or time.monotonic() > self._connection[0]:
                self._connection = time.monotonic() + _RENEW_AFTER, _connect(self._credentials)
            return self._connection[1]

    def _address(self, name: str) -> dict[str, Any]:
        return {"Bucket": self.authority, "Key": self.folder[1:] + name}

    @_translated()
    def find(self, item: Item) -> Found:
        client = self._client
        try:
            stored = client.head_object(**self._address(item.name))
        except exceptions.ClientError as error:
            if status(error) not in (403, 404):
                raise
            return Found.NOTHING if status(error) == 404 else Found.HIDDEN
        digest = {name.lower(): value for name, value in stored["Metadata"].items()}.get("sha256")
        return Found.SAME if (stored["ContentLength"], digest) == (item.bytes, item.sha256) else Found.OTHER

    @_translated()
    def put(self, item: Item, drafts: list[str]) -> bool:
        address = self._address(item.name)
        kind, compression = mimetypes.guess_type(item.name)
        headers: dict[str, Any] = {"Metadata": {"sha256": item.sha256}}
        if kind and not compression:
            headers["ContentType"] = kind
        if item.bytes <= _PART:
            put = functools.partial(_unless_taken, self._client.put_object, **address, **headers)
            return bool(self._send(put, io.BytesIO(b"".join(item.blocks(_PART)))))
        upload = address.copy()
        upload["UploadId"] = self._client.create_multipart_upload(**address, **headers)["UploadId"]
        is_new = False
        try:
            parts = {"Parts": self._send_parts(item, upload)}
            is_new = _unless_taken(self._client.complete_multipart_upload, **upload, MultipartUpload=parts)
        finally:
            if not is_new:
                with contextlib.suppress(exceptions.BotoCoreError, exceptions.ClientError):
                    self._client.abort_multipart_upload(**upload)
        if len(drafts) > 1:
            self._abort_uploads(address)
        return is_new

    @_translated()
    def check(self) -> None:
        address = self._address(".exportjobs-check")
        upload = self._client.create_multipart_upload(**address)["UploadId"]
        self._client.abort_multipart_upload(**address, UploadId=upload)

    def _abort_uploads(self, address: dict[str, Any]) -> None:
        """Remove the parts that killed attempts left, for which the bucket's owner pays.

        They cannot be told from those of another job that wants this name, so this waits until the name is taken.
        """
        with contextlib.suppress(exceptions.BotoCoreError, exceptions.ClientError):  # The policy need not allow this.
            listed = self._client.list_multipart_uploads(Bucket=address["Bucket"], Prefix=address["Key"])
            for upload in listed.get("Uploads", ()):
                if upload["Key"] == address["Key"]:
                    self._client.abort_multipart_upload(**address, UploadId=upload["UploadId"])

    def _send_parts(self, item: Item, upload: dict[str, Any]) -> list[dict[str, Any]]:
        """boto3's own transfers cannot refuse a name that is taken, and their threads would hold up a shutdown."""
        blocks = enumerate(item.blocks(max(_PART, -(-item.bytes // _MOST_PARTS))), 1)
        reading, tags = threading.Lock(), {}
        errors: list[BaseException] = []

        def send() -> None:
            try:
                while not errors:
                    with reading:
                        number, block = next(blocks, (0, b""))
                    if not block:
                        return
                    put = functools.partial(self._client.upload_part, **upload, PartNumber=number)
                    tags[number] = self._send(put, io.BytesIO(block))["ETag"]
            except BaseException as error:
                errors.append(error)

        others = [threading.Thread(target=send, name="exportjobs-delivery", daemon=True) for _ in range(_THREADS - 1)]
        for thread in others:
            thread.start()
        send()
        for thread in others:
            thread.join()
        if errors:
            raise errors[0]
        return [{"PartNumber": number, "ETag": tags[number]} for number in sorted(tags)]


def _checked(credentials: object) -> Mapping[str, str]:
    if not isinstance(credentials, Mapping):
        raise ConfigError("credentials must be a dict, such as {'role_arn': …, 'external_id': …}")
    for name, value in credentials.items():
        if name not in CREDENTIALS:
            raise ConfigError(f"credentials has {unknown('field', name, CREDENTIALS)}")
        if not (isinstance(value, str) and value.strip()):  # Left out, it would stand for the service's own keys.
            raise ConfigError(f"credentials has {name}, which must be text and not empty")
        if name in _KEYS and not re.fullmatch(r"[ -~]+", value.strip()):  # A library's error would quote it.
            raise ConfigError(f"credentials has {name}, which must be one line of ASCII")
        if name in _NEEDS and _NEEDS[name] not in credentials:
            raise ConfigError(f"credentials has {name}, so it needs {_NEEDS[name]} too")
        if name == "endpoint_url" and not re.fullmatch(r"(?i)https?://[^@\s]+", value.strip()):
            raise ConfigError("credentials has endpoint_url, which must look like https://HOST:PORT")
    return {name: value.strip() for name, value in credentials.items()}


def _connect(credentials: Mapping[str, str]) -> "S3Client":
    """What `credentials` leaves out comes from boto3's usual variables and files."""
    session = botocore.session.Session(profile=credentials.get("profile_name"))
    session.register_component("data_loader", _loader())
    keys = [credentials.get(name) for name in _KEYS]

    def client(service: str) -> Any:
        region, endpoint = credentials.get("region_name"), credentials.get("endpoint_url")
        named: dict[str, Any] = dict(zip(_KEYS, keys, strict=True))
        try:
            return session.create_client(service, region, endpoint_url=endpoint, config=_CONFIG, **named)
        except ValueError as error:
            raise FollowUpError("the destination's endpoint or region is not valid") from error

    if role := credentials.get("role_arn"):
        proof = {"ExternalId": credentials["external_id"]} if "external_id" in credentials else {}
        with contextlib.closing(client("sts")) as sts:
            granted = sts.assume_role(RoleArn=role, RoleSessionName="exportjobs", **proof)["Credentials"]
        keys = [granted["AccessKeyId"], granted["SecretAccessKey"], granted["SessionToken"]]
    connected: S3Client = client("s3")
    return connected


def _unless_taken(create: Callable[..., object], **arguments: Any) -> bool:
    """Make an object, and return False if there is one already."""
    try:
        create(**arguments, IfNoneMatch="*")
    except exceptions.ClientError as error:
        if status(error) == 412:
            return False
        if status(error) != 501:  # A server that lacks conditional writes says so. `find` has already looked there.
            raise
        if "Body" in arguments:
            arguments["Body"].seek(0)
        create(**arguments)
    return True
