"""What PostgreSQL's errors mean for a job."""

import re

import psycopg
from psycopg.pq import DiagnosticField
from psycopg.pq.abc import PGresult

from exportjobs.errors import ExportJobsError
from exportjobs.exports.sources.base import bad_query, bad_value, login_refused, source_busy, source_down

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
