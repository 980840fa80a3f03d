"""A request as it is stored with its job. It holds cookies and tokens, so it is encrypted."""

import base64
import hashlib
import hmac
import io
import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from werkzeug.exceptions import RequestEntityTooLarge, UnsupportedMediaType
from werkzeug.http import dump_options_header

from exportjobs.errors import JobError

MAX_BODY = 1 << 20
MAX_STORED = 2 * MAX_BODY  # with the headers and the session
MULTIPART = "multipart/form-data"
_FIELD = "Content-Disposition: form-data"

Secret = str | bytes

# With these, the host would answer with a part of the file, with none of it, or with compressed bytes.
_DROPPED = {
    "HTTP_ACCEPT_ENCODING",
    "HTTP_CONTENT_LENGTH",
    "HTTP_CONTENT_TYPE",
    "HTTP_EXPECT",
    "HTTP_IF_MATCH",
    "HTTP_IF_MODIFIED_SINCE",
    "HTTP_IF_NONE_MATCH",
    "HTTP_IF_RANGE",
    "HTTP_IF_UNMODIFIED_SINCE",
    "HTTP_RANGE",
    "HTTP_TRANSFER_ENCODING",
}


@dataclass(repr=False)  # An error report that shows local variables must not show this.
class StoredRequest:
    variables: dict[str, str]  # the text values of the WSGI environ
    body: str  # in Base64
    state: dict[str, Any] = field(default_factory=dict)  # what the adapter adds, such as Django's session

    @classmethod
    def of(cls, environ: Mapping[str, Any], body: bytes) -> Self:
        check_size(len(body))
        variables = {name: value for name, value in environ.items() if isinstance(value, str) and name not in _DROPPED}
        return cls(variables | {"CONTENT_LENGTH": str(len(body))}, base64.b64encode(body).decode())

    @classmethod
    def of_multipart(cls, environ: Mapping[str, Any], fields: Iterable[tuple[str, str]], has_upload: bool) -> Self:
        """Encode a parsed form again, since its body has been read. The same fields give the same bytes."""
        if has_upload:
            raise UnsupportedMediaType("a request with an upload cannot run in the background; store the file first")
        # Werkzeug's encoder writes an empty value in a way for which Django drops the field.
        parts = [f"{dump_options_header(_FIELD, {'name': name})}\r\n\r\n{value}\r\n" for name, value in fields]
        boundary = hashlib.sha256(ascii(parts).encode()).hexdigest()
        body = "".join(f"--{boundary}\r\n{part}" for part in parts) + f"--{boundary}--\r\n"
        return cls.of({**environ, "CONTENT_TYPE": f"{MULTIPART}; boundary={boundary}"}, body.encode())

    def environ(self) -> dict[str, Any]:
        return {
            **self.variables,
            "wsgi.version": (1, 0),
            "wsgi.input": io.BytesIO(base64.b64decode(self.body)),
            "wsgi.errors": sys.stderr,
            "wsgi.multithread": True,
            "wsgi.multiprocess": True,
            "wsgi.run_once": False,
        }

    def digest(self, secret: Secret, headers: Iterable[str], more: object = None) -> str:
        """A keyed hash, which is equal for requests with the same address, user, body and values of those headers."""
        names = ["REQUEST_METHOD", "HTTP_HOST", "SCRIPT_NAME", "PATH_INFO", "QUERY_STRING", "REMOTE_USER"]
        names += sorted(headers)
        text = json.dumps([[self.variables.get(name) for name in names], self.body, more])
        return hmac.digest(_key(secret, b"digest"), text.encode(), "sha256").hex()

    def sealed(self, secret: Secret) -> bytes:
        text = json.dumps(asdict(self)).encode()
        if len(text) > MAX_STORED:
            raise RequestEntityTooLarge(f"the request and its session must be at most {MAX_STORED >> 20} MiB together")
        return _cipher(secret).encrypt(text)

    @classmethod
    def unsealed(cls, sealed: bytes | None, secrets: Sequence[Secret]) -> Self:
        if sealed is None:
            raise JobError("the request is no longer stored; start the export again from its page", code="no_request")
        try:
            return cls(**json.loads(MultiFernet(map(_cipher, secrets)).decrypt(sealed)))
        except InvalidToken:
            message = "the stored request cannot be decrypted with this worker's secret key; start the export again"
            raise JobError(message, code="no_request") from None


def check_size(length: int | None) -> None:
    if (length or 0) > MAX_BODY:
        raise RequestEntityTooLarge(f"a request that runs in the background may have a body of {MAX_BODY >> 20} MiB")


def _key(secret: Secret, purpose: bytes) -> bytes:
    """A key for one purpose, which shares nothing with the host's own uses of its secret."""
    return hmac.digest(secret.encode() if isinstance(secret, str) else secret, b"exportjobs " + purpose, "sha256")


def _cipher(secret: Secret) -> Fernet:
    return Fernet(base64.urlsafe_b64encode(_key(secret, b"stored request")))
