"""What boto3's errors mean for a job: wait for the bucket to come back, or use up an attempt."""

import contextlib
from collections.abc import Iterator

from botocore import exceptions
from urllib3.exceptions import HTTPError

from exportjobs.errors import Outage, Unavailable

NETWORK_ERRORS = (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError, HTTPError)
_BUSY = (408, 429, 500, 502, 503, 504)


@contextlib.contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except NETWORK_ERRORS as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise Unavailable("the certificate of the results bucket is not trusted") from error
        raise Outage("the results bucket cannot be reached") from error
    except exceptions.BotoCoreError as error:
        raise Unavailable("the service's settings or credentials for the results bucket do not work") from error
    except exceptions.ClientError as error:
        code = error_code(error)
        if status(error) in _BUSY or code in ("RequestTimeout", "InternalError", "SlowDown"):
            raise Outage("the results bucket is busy or out of order") from error
        if code in ("NoSuchBucket", "404"):
            raise Unavailable("the results bucket does not exist") from error
        wrong = "refuses the service's credentials" if status(error) in (401, 403) else "answers with an error"
        raise Unavailable(f"the results bucket {wrong}") from error


@contextlib.contextmanager
def missing_ok() -> Iterator[None]:
    """Ignore the answer that a key or an upload does not exist. Google's server gives it even to a delete."""
    try:
        yield
    except exceptions.ClientError as error:
        if status(error) != 404 or error_code(error) == "NoSuchBucket":
            raise


def error_code(error: exceptions.ClientError) -> str | None:
    return error.response.get("Error", {}).get("Code")


def status(error: exceptions.ClientError) -> int:
    return error.response["ResponseMetadata"]["HTTPStatusCode"]
