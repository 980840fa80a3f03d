"""Connecting to PostgreSQL, and what its errors mean for a job.

The URL is libpq's, with the options that Prisma, JDBC and Go's drivers add to it.
"""

import re
from typing import Any
from urllib.parse import unquote

import psycopg
from psycopg import pq
from psycopg.pq import DiagnosticField
from psycopg.pq.abc import PGresult

from exportjobs.errors import ConfigError, ExportJobsError, unknown
from exportjobs.exports.sources.base import (
    CONNECT_TIMEOUT,
    bad_query,
    bad_value,
    login_refused,
    source_busy,
    source_down,
)
from exportjobs.store.db.postgres import options_of

DEFAULTS = {
    "connect_timeout": CONNECT_TIMEOUT,
    "fallback_application_name": "exportjobs",
    # With these, a database that vanishes without a word is noticed in a minute.
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "keepalives_count": 3,
}
SEARCH_PATHS = ("search_path", "currentSchema")
POOL_OPTIONS = ("pgbouncer", "connection_limit", "pool_timeout")  # An export needs nothing that these ask for.

CONFLICT = "it is a standby, and canceled the query to replay changes; see its max_standby_streaming_delay"
# These are keyed by the start of a SQLSTATE, and the first that fits is used.
RETRIED = {
    "40001": CONFLICT,
    "40P01": "it met a deadlock",
    "53100": "its disk is full",
    "53200": "it ran out of memory",
    "55P03": "a lock was not granted within its lock_timeout",
    "25P03": "the export paused for longer than its idle_in_transaction_session_timeout",
    "40": "it rolled the transaction back",
}
FINAL = {
    "53400": "the dataset's query needs more temporary space than the database's temp_file_limit allows",
    "57014": "the dataset's query ran past the database's statement_timeout, or was canceled there",
    "42501": "the dataset's database user lacks the permission to read it",
    "22P05": "the database met a character that it cannot convert between its own encoding and UTF-8",
}
AWAY = ("08", "53", "57P")  # The connection is lost, the server has none to spare, or it is shutting down.

# libpq gives no SQLSTATE for a failed connection, so its words have to tell a wrong login from an absent server.
NOT_YET = r"too many|remaining connection|no more connections|the database system is|timeout|closed|server login"
WRONG_LOGIN = (
    r"password|authentication|pg_hba|does not exist|permission denied for|not permitted to log in|no such (user|data)"
    r"|certificate|SSL (was )?required|unsupported startup|unrecognized configuration|invalid \w+ value"
)


def parse_url(url: str) -> tuple[dict[str, Any], str | None]:
    """Return libpq's options, and the search path if the URL sets one."""
    found = re.fullmatch(r"(\w+://(?:[^@/]*@)?[^?]*)\?(.*)", url, re.DOTALL)
    base, pairs = (found[1], found[2].split("&")) if found else (url, [])
    known = [option.keyword.decode() for option in pq.Conninfo.get_defaults()]
    kept, search_path = [], None
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if name in SEARCH_PATHS:
            search_path = unquote(value)
        elif name == "schema":  # This is one exact name, not a list.
            search_path = '"' + unquote(value).replace('"', '""') + '"'
        elif name in POOL_OPTIONS:
            continue
        # With an @ further on, what looks like an option may be a piece of the password, and must not be quoted.
        elif equals and name not in (*known, "ssl", "requiressl") and found and "@" not in found[2]:
            raise ConfigError(f"in the source's URL: {unknown('option', name, [*known, *SEARCH_PATHS, 'schema'])}")
        else:
            kept.append(pair)
    return DEFAULTS | options_of(f"{base}?{'&'.join(kept)}" if kept else base, "the source"), search_path


class ServerError(Exception):
    """The server's own words, for the log and for admins."""

    def __init__(self, result: PGresult) -> None:
        super().__init__(result.error_message.decode(errors="replace").removeprefix("ERROR:").strip())
        self.state = (result.error_field(DiagnosticField.SQLSTATE) or b"").decode()
        self.is_in_statement = result.error_field(DiagnosticField.STATEMENT_POSITION) is not None

    def translated(self) -> ExportJobsError:
        if message := FINAL.get(self.state):
            return bad_query(message)
        if reason := next((reason for start, reason in RETRIED.items() if self.state.startswith(start)), None):
            return source_busy(reason)
        if not self.state or self.state.startswith(AWAY):
            return source_down()
        return bad_value() if self.state.startswith("22") and self.is_in_statement else bad_query()


def connect_error(error: psycopg.Error) -> ExportJobsError:
    """A server that speaks another language has still refused a login if it asked for the password first."""
    words = str(error)
    asked = error.pgconn is not None and (error.pgconn.needs_password or error.pgconn.used_password)
    is_wrong = asked or re.search(WRONG_LOGIN, words) or not isinstance(error, psycopg.OperationalError)
    return login_refused() if is_wrong and not re.search(NOT_YET, words) else source_down()
