"""Signed, expiring links to a job's files.

A link is `/v1/jobs/ID/file/TOKEN/NAME`. It has no query, because wget, pandas and other programs take a file's name and
compression from the end of its URL.
"""

import functools
import hashlib
import hmac
import math
import re
import time
from urllib.parse import quote

from itsdangerous import Signer

from exportjobs.store import Store, credentials

SECRET = "links"

_TOKEN = re.compile(r"([0-9]{1,12})\.[A-Za-z0-9_-]{43}")


def path(store: Store, job_id: str, name: str, ttl: float) -> str:
    """The link to the job's file of that name, from the root of the API."""
    token = _token(store, job_id, name, str(math.ceil(time.time() + ttl)))
    return f"/v1/jobs/{job_id}/file/{token}/{quote(name, safe='')}"


def expiry(store: Store, job_id: str, name: str | None, token: str) -> int | None:
    """The Unix time at which a link expires, or None if we did not sign it. The links of version 1 have no name."""
    match = _TOKEN.fullmatch(token)
    return int(match[1]) if match and hmac.compare_digest(token, _token(store, job_id, name, match[1])) else None


def _token(store: Store, job_id: str, name: str | None, expires: str) -> str:
    signed = f"{job_id}/{expires}" if name is None else f"{job_id}/{name}/{expires}"
    return f"{expires}.{_signer(credentials.secret(store, SECRET)).get_signature(signed).decode()}"


@functools.lru_cache(maxsize=4)
def _signer(secret: str) -> Signer:
    # The secret is random and serves this purpose alone, so no key is derived from it.
    return Signer(secret, key_derivation="none", digest_method=hashlib.sha256)
