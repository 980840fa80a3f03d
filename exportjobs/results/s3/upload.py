"""A file on its way to S3, as one multipart upload that a later attempt can go on with.

A bookmark lists the parts that were sent. The bytes after them, too few for a part, are kept as an object of their
own: the tail. Once a bookmark has named the upload, other attempts may hold it too. So an attempt writes to the store
(`Fence`) before it uses a part number, and before it completes the upload. One that has lost its job can then send only
parts that nobody will list, and can complete the upload only as the job's row says.
"""

import io
import tempfile
import threading
from collections.abc import Callable
from functools import partial
from typing import IO, Any, TypeVar

import msgspec
from botocore.exceptions import ClientError
from msgspec.structs import replace

from exportjobs.errors import JobError
from exportjobs.results.base import Bookmark, Fence, KeptBytesGone, Upload, copy_start
from exportjobs.results.retry import Retry
from exportjobs.results.s3.errors import error_code, missing_ok, status, translated
from exportjobs.results.s3.objects import Objects

T = TypeVar("T")

PART = 16 << 20
MOST_PARTS = 10_000
_IN_FLIGHT = 2
_RESERVED_AT_ONCE = 8
_UNEQUAL_PARTS = (
    "the results bucket takes only parts of one size, as Cloudflare R2 does, which limits a file to 109 GiB;"
    " set part_mb to get smaller files"
)

Parts = list[tuple[int, str]]  # Each part's number and ETag.


def part_size(number: int) -> int:
    """Some servers demand parts of one size, so they grow only near S3's last number. Together they pass 5 TiB."""
    return min(PART << max((number - 6751) // 250, 0), 5 << 30)


class _State(msgspec.Struct, frozen=True):
    key: str
    upload_id: str | None
    parts: Parts
    free: int  # The first part number that no attempt has used or reserved.
    tail: str | None
    last_parts: Parts | None = None  # Once these are set, the upload may be complete, and takes no other part.

    def bookmark(self) -> Bookmark:
        return Bookmark([key for key in (self.upload_id and self.key, self.tail) if key], msgspec.to_builtins(self))


class _Part(threading.Thread):
    """Sends a part while the next is written. An executor would take no work once the interpreter is exiting."""

    def __init__(self, send: Callable[[IO[bytes]], Any], body: IO[bytes], number: int) -> None:
        super().__init__(name="exportjobs-upload", daemon=True)
        self._send, self._body, self._number = send, body, number
        self._outcome: str | Exception | None = None
        try:
            self.start()
        except RuntimeError:  # Some versions of Python start no thread then, either.
            self.run()

    def run(self) -> None:
        try:
            self._outcome = self._send(self._body)["ETag"]
            self._body.close()
        except Exception as error:
            self._outcome = error

    def wait(self) -> None:
        if self.is_alive():
            self.join()

    def result(self) -> tuple[int, str]:
        """Return the part's number and ETag, or raise its error. After an error, the next call sends the part again."""
        self.wait()
        if self._outcome is None:
            self.run()
        outcome, self._outcome = self._outcome, None
        if isinstance(outcome, Exception):
            raise outcome
        assert outcome is not None
        return self._number, outcome

    def close(self) -> None:
        self.wait()  # A part that landed after an abort would be kept, and billed.
        self._body.close()


class MultipartUpload(Upload):
    def __init__(self, bucket: Objects, key: str, fence: Fence, retry: Retry) -> None:
        super().__init__(bucket, key)
        self._bucket, self._fence, self._client = bucket, fence, bucket.clients().patient
        self._own_key, self._upload_id, self._retry = key, "", retry
        self._creates = 0  # How many times it has asked for a multipart upload.
        self._buffer: IO[bytes] = io.BytesIO()
        self._parts: Parts = []
        self._sending: list[_Part] = []
        self._number = 1  # The number of the part that is being filled.
        self._tails = 0
        self._is_resumed = False
        # The state that is saved in the job's row, once a later attempt could find this upload.
        self._shared: _State | None = None
        self._complete: int | None = None  # How many bytes are kept, if an earlier attempt completed the upload.

    @translated()
    def restore(self, saved: Any, size: int) -> None:
        state = msgspec.convert(saved, _State)
        if state.upload_id:
            self.key, self._upload_id, self._shared = state.key, state.upload_id, state
            self._is_resumed = True
        try:
            if state.last_parts is not None:
                with missing_ok():
                    self._complete_with(state.parts + state.last_parts)
                self._complete = size
                if self._bucket.head(self.key)["ContentLength"] != size:
                    self._start_from_copy()
                return
            if state.upload_id and not self._bucket.uploads(self.key):
                raise FileNotFoundError(self.key)
            self._parts, self._number = list(state.parts), state.free
            if state.tail:
                with self._bucket.open(state.tail) as tail:
                    self._buffer.write(tail.read())
        except FileNotFoundError as error:
            raise KeptBytesGone from error

    def write(self, data: memoryview) -> None:
        self._start_from_copy()
        data = data.cast("B")
        while len(data) > (room := part_size(self._number) - self._buffer.tell()):
            self._buffer.write(data[:room])
            data = data[room:]
            self._send_part()
        self._buffer.write(data)

    @translated()
    def keep(self) -> Bookmark:
        if self._shared and self._complete is not None:
            return self._shared.bookmark()
        if self._buffer.tell() > PART:  # Only a very late part gets this large. It is too much to send at each save.
            self._send_part()
        tail = None
        if self._buffer.tell():
            self._tails += 1
            self._put(tail := f"{self._own_key}-tail{self._tails}")
        self._collect(0)
        state = _State(self.key, self._upload_id or None, list(self._parts), self._number, tail)
        self._shared = state if self._upload_id else None
        return state.bookmark()

    @translated()
    def commit(self) -> None:
        if self._complete is not None:
            return
        if not self._upload_id:
            self._put(self.key)
            return
        if self._buffer.tell():
            self._send_part()
        self._collect(0)
        if self._shared:
            self._pass_fence(replace(self._shared, last_parts=self._parts[len(self._shared.parts) :]))
        self._step(self._finish)
        if self._creates > 1:  # A request whose answer was lost may have begun another upload.
            self._step(partial(self._bucket.abort_uploads, self.key))

    def close(self) -> None:
        for part in self._sending:
            part.close()
        self._buffer.close()

    def _start_from_copy(self) -> None:
        """A complete object cannot grow or shrink, so its kept bytes go into a new upload."""
        if (size := self._complete) is not None:
            with self._bucket.open(self.key) as complete:
                self.key, self._upload_id, self._shared, self._complete = self._own_key, "", None, None
                copy_start(complete, size, self)

    @translated()
    def _send_part(self) -> None:
        if self._number > MOST_PARTS:
            raise JobError("the file is too large for one object in S3; ask for it in parts", code="file_too_large")
        if not self._upload_id:
            self.created.append(self.key)
            self._upload_id = self._step(self._create)
        if self._shared and self._number >= self._shared.free:
            self._pass_fence(replace(self._shared, free=self._number + _RESERVED_AT_ONCE))
        self._collect(_IN_FLIGHT - 1)
        request = partial(self._client.upload_part, PartNumber=self._number, **self._request())
        self._sending.append(_Part(partial(self._bucket.send, request), self._buffer, self._number))
        self._number += 1
        self._buffer = io.BytesIO() if part_size(self._number) == PART else tempfile.TemporaryFile()  # noqa: SIM115

    def _collect(self, leave: int) -> None:
        """Wait for the oldest parts to arrive, until at most `leave` are under way."""
        while len(self._sending) > leave:
            self._parts.append(self._step(self._sending[0].result))
            del self._sending[0]

    def _step(self, step: Callable[[], T]) -> T:
        return self._retry(translated()(step))

    def _create(self) -> str:
        self._creates += 1
        return self._client.create_multipart_upload(**self._bucket.address(self.key))["UploadId"]

    def _finish(self) -> None:
        try:
            self._complete_with(self._parts)
        except ClientError as error:
            if status(error) != 404:
                raise
            try:  # A request whose answer was lost may have completed the upload already.
                self._bucket.head(self.key)
            except FileNotFoundError:
                raise error from None

    def _pass_fence(self, state: _State) -> None:
        """Save this state in the job's row. That raises if the attempt has lost its job."""
        self._fence(state.bookmark())
        self._shared = state

    def _put(self, key: str) -> None:
        self.created.append(key)
        request = partial(self._client.put_object, **self._bucket.address(key))
        self._step(partial(self._bucket.send, request, self._buffer))
        self._buffer.seek(0, io.SEEK_END)

    def _complete_with(self, parts: Parts) -> None:
        listed: Any = [{"PartNumber": number, "ETag": etag} for number, etag in parts]
        try:
            self._client.complete_multipart_upload(MultipartUpload={"Parts": listed}, **self._request())
        except ClientError as error:
            refuses_parts = error_code(error) in ("InvalidPart", "InvalidPartOrder")
            if refuses_parts and len({part_size(number) for number, _ in parts[:-1] or parts}) > 1:
                raise JobError(_UNEQUAL_PARTS, code="file_too_large") from error
            if refuses_parts and self._is_resumed:  # Ceph refuses an upload that holds parts which are not listed.
                raise KeptBytesGone from error
            raise

    def _request(self) -> dict[str, Any]:
        return self._bucket.address(self.key) | {"UploadId": self._upload_id}
