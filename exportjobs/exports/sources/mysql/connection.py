"""A read-only connection that sets all that could change a value, and whose statements can be stopped."""

import secrets
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from pymysql import MySQLError

from exportjobs.errors import ConfigError, JobError
from exportjobs.exports.sources.mysql.errors import logging_in, translated
from exportjobs.exports.sources.mysql.login import log_in
from exportjobs.exports.sources.mysql.sql import NO_LIMIT
from exportjobs.exports.sources.mysql.url import Address
from exportjobs.exports.sources.mysql.wire import Field

KILL_WAIT = 1  # A job waits this many seconds for its statement to be killed, and then leaves that to a thread.
# Of the server's modes, those stay that decide what a query means. Others pad text, or make NULL of a zero date.
SYNTAX_MODES = {"ANSI_QUOTES", "PIPES_AS_CONCAT", "IGNORE_SPACE", "HIGH_NOT_PRECEDENCE", "NO_UNSIGNED_SUBTRACTION"}
SETTINGS = f"""
    time_zone = '+00:00', sql_select_limit = {NO_LIMIT}, sql_big_selects = 1, group_concat_max_len = {2**30},
    net_write_timeout = 3600, wait_timeout = 28800, sql_auto_is_null = 0
"""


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
            # An id alone could be a stranger's, after a restart or behind a load balancer.
            for process in other.run("SHOW PROCESSLIST"):
                if self._tag in process["Info"]:
                    other.run(f"KILL {process['Id']}")

    @contextmanager
    def _working(self) -> Iterator[None]:
        """If the block ends in any way but the server's own answer, the statement may still be running."""
        self._is_working = True
        with translated(self.texts):
            try:
                yield
            except MySQLError:
                self._is_working = False
                raise
        self._is_working = False
