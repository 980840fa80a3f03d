"""Running statements on a read-only connection, stopping them, and what their errors and warnings mean for a job."""

import re
import secrets
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress

from pymysql import MySQLError

from exportjobs.errors import ConfigError, JobError
from exportjobs.exports.sources.base import bad_query, bad_value, login_refused, source_busy, source_down
from exportjobs.exports.sources.mysql.connect import Address, log_in
from exportjobs.exports.sources.mysql.wire import Field
from exportjobs.exports.sql.subqueries import NO_LIMIT

KILL_WAIT = 1  # A job waits this many seconds for its statement to be killed, and then leaves that to a thread.
# Of the server's modes, those stay that decide what a query means. Others pad text, or make NULL of a zero date.
SYNTAX_MODES = {"ANSI_QUOTES", "PIPES_AS_CONCAT", "IGNORE_SPACE", "HIGH_NOT_PRECEDENCE", "NO_UNSIGNED_SUBTRACTION"}
SETTINGS = f"""
    time_zone = '+00:00', sql_select_limit = {NO_LIMIT}, sql_big_selects = 1, group_concat_max_len = {2**30},
    net_write_timeout = 3600, wait_timeout = 28800, sql_auto_is_null = 0
"""

AWAY = {
    *(1040, 1203, 1226),  # too many connections
    *(1043, 1158, 1159, 1160, 1161),  # the network
    *(1047, 1053, 1927, 3032, 3168, 4031),  # starting, shutting down, offline, or it closed the connection
    *range(2000, 2059),  # the client's own codes, up to those for a login method that it lacks
}
BUSY = {
    1021: "its disk is full",
    **dict.fromkeys([1037, 1041], "it ran out of memory"),
    1205: "a table stayed locked for too long",
    1213: "a deadlock",
    1317: "someone killed the query",
    1412: "a table was rebuilt meanwhile",
}
PAST_A_LIMIT = {
    1038: "sort_buffer_size",
    1114: "the room for temporary tables",
    1969: "max_statement_time",
    3024: "max_execution_time",
}
CUT_SHORT = {1260, 1301, 1931}  # A value, or the result, passed one of the server's limits.
OUTSIDE_CHARSET = {1267, 1270, 1271, 3854, 3988}
DENIED = {1142, 1143}  # for a table, and for a column


class Connection:
    """Its methods raise the errors that a job reports."""

    def __init__(self, address: Address) -> None:
        self.texts: set[str] = set()  # Callers gave these, so an error or a warning that quotes one is theirs.
        self._address, self._is_working = address, False
        self._tag = f"/* exportjobs {secrets.token_hex(8)} */ "  # This marks our statement in the server's list.
        with logging_in():
            self.wire = log_in(address)
        try:
            [server] = self.run("SELECT @@sql_mode AS modes, @@version AS version LIMIT 1")
            self.is_mariadb = "MariaDB" in server["version"]
            self._modes = ",".join(SYNTAX_MODES.intersection(server["modes"].split(",")))
            self.apply_settings()
            self.run("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            with suppress(JobError):  # MySQL lets only an administrator keep more warnings.
                self.run("SET max_error_count = 65535")
            self.wire.set_timeout(None)  # The timeout bounded the login, but a statement may take hours.
        except BaseException:
            self.wire.close()
            raise

    def apply_settings(self) -> None:
        self.run(f"SET NAMES utf8mb4, sql_mode = '{self._modes}', {SETTINGS}")

    def run(self, statement: str) -> list[dict[str, str]]:
        with self._working():
            return self.wire.run(self._tag + statement)

    def describe(self, statement: str) -> list[Field]:
        with self._working():
            return self.wire.describe(self._tag + statement)

    @contextmanager
    def streamed(self, statement: str) -> Iterator[list[Field]]:
        """Run a statement, whose rows the block must read from `wire`."""
        with self._working():
            yield self.wire.start(self._tag + statement)

    def interrupt(self) -> None:
        """Stop waiting at once, then tell the server, which would work on until it next had a row to send."""
        was_working, self._is_working = self._is_working, False
        self.wire.cut()
        if was_working:
            killer = threading.Thread(target=self._kill, name="exportjobs-kill", daemon=True)
            killer.start()
            killer.join(KILL_WAIT)

    def close(self) -> None:
        if self._is_working:
            self.interrupt()
        self.wire.close()

    def _kill(self) -> None:
        with suppress(MySQLError, OSError, ConfigError), closing(log_in(self._address)) as other:
            # After a restart or behind a load balancer, the id may be another client's, so the tag must match too.
            for process in other.run("SHOW PROCESSLIST"):
                if self._tag in process["Info"]:
                    other.run(f"KILL {process['Id']}")

    @contextmanager
    def _working(self) -> Iterator[None]:
        """Wrap a running statement.

        Unless the block ends with the server's own answer, the statement may still be running.
        """
        self._is_working = True
        with translated(self.texts):
            try:
                yield
            except MySQLError:
                self._is_working = False
                raise
        self._is_working = False


@contextmanager
def logging_in() -> Iterator[None]:
    try:
        yield
    except (MySQLError, OSError, ConfigError) as error:
        raise (source_down() if _is_away(error) else login_refused()) from error


@contextmanager
def translated(texts: Collection[str]) -> Iterator[None]:
    """`texts` are the values that a caller has put in the statement."""
    try:
        yield
    except (MySQLError, OSError) as error:
        code = code_of(error)
        if _is_away(error):
            raise source_down() from error
        if code in BUSY:
            raise source_busy(BUSY[code]) from error
        if code in PAST_A_LIMIT:
            raise bad_query(f"the export passed a limit of the dataset's database: {PAST_A_LIMIT[code]}") from error
        if code in OUTSIDE_CHARSET and not all(map(str.isascii, texts)):
            message = "a value in params or where has a character that its column's character set lacks"
            raise JobError(message, code="invalid_request") from error
        if code and _misread_text(error.args[-1]) in set(map(_as_quoted, texts)):
            raise bad_value() from error
        raise bad_query() from error


def code_of(error: BaseException | None) -> int:
    """Return MySQL's number for an error, or 0."""
    code = error.args[0] if isinstance(error, MySQLError) and error.args else 0
    return code if isinstance(code, int) else 0


def check_warnings(warnings: Iterable[Mapping[str, str]], texts: Collection[str]) -> None:
    """The server reports by a mere warning that it has cut a value, or taken the param `1abc` for the number 1."""
    given = set(map(_as_quoted, texts))
    for warning in warnings:
        if int(warning["Code"]) in CUT_SHORT:
            raise bad_query() from ConfigError(warning["Message"])
        if _misread_text(warning["Message"]) in given:
            raise bad_value() from ConfigError(warning["Message"])


def _misread_text(message: str) -> str | None:
    """Return the start of the text that the server could not read as a number or a date, if that is the message."""
    found = re.match(r"(?is)(?:truncated )?incorrect \w+ value: '(.*)'", message)
    return _as_quoted(found[1]) if found else None


def _is_away(error: BaseException) -> bool:
    return (isinstance(error, OSError) and not isinstance(error, PermissionError)) or code_of(error) in AWAY


def _as_quoted(text: str) -> str:
    """A message quotes only the start of a value, and only its printable ASCII as it is."""
    return text and "'" + re.split(r"[^ -~]|\\", text[:16])[0]
