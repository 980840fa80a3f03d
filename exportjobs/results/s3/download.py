"""Reading an object."""

import io
from typing import TYPE_CHECKING, Any

from botocore.response import StreamingBody

from exportjobs.results.retry import Retry
from exportjobs.results.s3.errors import translated

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer
    from mypy_boto3_s3 import S3Client


class Download(io.RawIOBase):
    """An object as a file. It can seek, as readers of Parquet and XLSX need: the next read asks for a new range."""

    def __init__(self, client: "S3Client", address: dict[str, Any], size: int, retry: Retry) -> None:
        self._client, self._address, self._size, self._retry = client, address, size, retry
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
            self._close_body()
        self._position = position
        return position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        if self._position >= self._size:
            return 0
        view = memoryview(buffer)
        data = self._retry(lambda: self._read(len(view)))
        view[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        self._close_body()
        super().close()

    @translated()
    def _read(self, size: int) -> bytes:
        if self._body is None:
            self._body = self._client.get_object(Range=f"bytes={self._position}-", **self._address)["Body"]
        try:
            return self._body.read(size)
        except BaseException:
            self._close_body()
            raise

    def _close_body(self) -> None:
        if self._body is not None:
            self._body.close()
        self._body = None
