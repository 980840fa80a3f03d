"""Signed, expiring links to a job's file."""

import functools
import hashlib
import hmac
import math
import time

from itsdangerous import Signer
from werkzeug.exceptions import Forbidden

from exportjobs.manager import Manager
from exportjobs.store import credentials

SECRET = "links"


def sign(jobs: Manager, job_id: str) -> str:
    """A job has one file for ever, so a token for the job is a token for that file."""
    return _token(credentials.secret(jobs.store, SECRET), job_id, str(math.ceil(time.time() + jobs.settings.link_ttl)))


def verify(jobs: Manager, job_id: str, token: str) -> None:
    expires = token.partition(".")[0]
    expected = _token(credentials.secret(jobs.store, SECRET), job_id, expires)
    if not hmac.compare_digest(token.encode(), expected.encode()):
        raise Forbidden("this link is not valid; the job's status has a fresh one")
    if int(expires) < time.time():
        raise Forbidden("this link has expired; the job's status has a fresh one")


def _token(secret: str, job_id: str, expires: str) -> str:
    return f"{expires}.{_signer(secret).get_signature(f'{job_id}/{expires}').decode()}"


@functools.lru_cache(maxsize=4)
def _signer(secret: str) -> Signer:
    # The secret is random and serves this purpose alone, so no key is derived from it.
    return Signer(secret, key_derivation="none", digest_method=hashlib.sha256)
