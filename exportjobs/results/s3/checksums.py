"""Sending a body with an MD5 checksum, which a bucket with Object Lock demands."""

import base64
import hashlib
from collections.abc import Callable
from functools import partial
from typing import IO, Any

from botocore.exceptions import ClientError

from exportjobs.results.s3.errors import error_code


class BodySender:
    """MD5 is the one checksum that all servers know. It is slow, so it is sent only once the bucket has asked."""

    def __init__(self) -> None:
        self._needs_md5 = False

    def __call__(self, request: Callable[..., Any], body: IO[bytes]) -> Any:
        """Make a request that stores `body`."""
        if not self._needs_md5:
            try:
                body.seek(0)
                return request(Body=body)
            except ClientError as error:
                if error_code(error) not in ("InvalidRequest", "MissingContentMD5"):
                    raise
        body.seek(0)
        md5 = hashlib.file_digest(body, partial(hashlib.md5, usedforsecurity=False))  # type: ignore[call-overload]
        body.seek(0)
        reply = request(Body=body, ContentMD5=base64.b64encode(md5.digest()).decode())
        self._needs_md5 = True
        return reply
