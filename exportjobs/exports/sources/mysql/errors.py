"""What MySQL's errors and warnings mean for a job."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

import pymysql

from exportjobs.errors import ConfigError, JobError
from exportjobs.exports.sources.base import bad_query, bad_value, source_down

PASSING = {
    *(1021, 1037, 1038, 1041, 1114),  # out of disk or memory
    *(1040, 1203, 1226),  # too many connections
    *(1047, 1053, 1317, 1927),  # not ready, shutting down, or killed
    *(1158, 1159, 1160, 1161),  # the network
    *(1205, 1213, 1412),  # a lock's timeout, a deadlock, or a table rebuilt meanwhile
}
CUT_SHORT = {1260, 1301, 1931}  # a value, or the result, passed one of the server's limits
MISREAD = 1292  # text was taken for a number or a date that it is not
MIXED_COLLATIONS = {1267, 1270, 1271}


@contextmanager
def translated(texts: Collection[str] = ()) -> Iterator[None]:
    """`texts` are the values that a caller has put in the statement."""
    try:
        yield
    except (pymysql.Error, OSError) as error:
        code = error.args[0] if isinstance(error, pymysql.Error) and error.args else None
        if code in MIXED_COLLATIONS and not all(map(str.isascii, texts)):
            message = "a value in params or where has a character that its column's character set lacks"
            raise JobError(message, code="invalid_request") from error
        is_servers = isinstance(code, int) and (1000 <= code < 2000 or code >= 3000)  # the rest are the connection's
        raise (bad_query() if is_servers and code not in PASSING else source_down()) from error


def check_warnings(warnings: Iterable[tuple[str, int, str]], owner: str | None, texts: Collection[str]) -> None:
    """The server reports by a mere warning that it has cut a value, or taken the owner `1abc` for tenant 1."""
    quoted = owner and _as_quoted(owner)
    given = set(map(_as_quoted, texts))
    for _, code, message in warnings:
        if code in CUT_SHORT:
            raise bad_query() from ConfigError(message)
        malformed = re.match(r"(?is)(?:truncated )?incorrect \w+ value: '(.*)'", message)
        if (code == MISREAD and quoted and quoted in message) or (malformed and _as_quoted(malformed[1]) in given):
            raise bad_value() from ConfigError(message)


def _as_quoted(text: str) -> str:
    """A message quotes only the start of a value, and only its printable ASCII as it is."""
    return text and "'" + re.split(r"[^ -~]|\\", text[:16])[0]
