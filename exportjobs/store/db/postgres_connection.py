"""A connection to a PostgreSQL store, which saves round trips and never waits long for an answer."""

import functools
import select
import time
from collections.abc import Callable, Sequence
from typing import Any

import psycopg
from psycopg.adapt import Transformer
from psycopg.pq import DiagnosticField, ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult
from psycopg.sql import Literal

from exportjobs.errors import ConfigError
from exportjobs.store.db.database import LOCK_TIMEOUT, ResultSet

ANSWER_TIMEOUT = LOCK_TIMEOUT + 1

# A queue's statistics are always stale, so the planner is held to ordered index scans. Statements that are sent
# together are one transaction, so these settings reach a lone read too, at no further round trip.
_PLANNER = b"""
    SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL enable_sort = off;
    SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off; SET LOCAL jit = off;"""


class NoAnswer(psycopg.OperationalError):
    """The server did not answer in time."""


class PgConnection:
    """Only statements with no parameters can travel together, so psycopg writes the values into them as literals."""

    def __init__(self, connect: Callable[[], psycopg.Connection[Any]]) -> None:
        self._connect = connect
        self._unsent: list[bytes] = []
        self._timeout: float = ANSWER_TIMEOUT
        self._open()

    def run(self, statement: str, params: Sequence[Any] = ()) -> ResultSet:
        result = self._execute(statement, params)
        if not result.ntuples:
            return []
        self._transformer.set_pgresult(result)
        return self._transformer.load_rows(0, result.ntuples, tuple)

    def change(self, statement: str, params: Sequence[Any] = ()) -> int:
        return self._execute(statement, params).command_tuples or 0

    def send(self, statement: str, params: Sequence[Any] = ()) -> None:
        self._unsent.append(_template(statement) % tuple(map(self._literal, params)))

    def allow(self, seconds: float) -> None:
        """Let each statement take that long, until the transaction ends."""
        self._timeout = seconds

    def close(self) -> None:
        self._session.close()

    def _open(self) -> None:
        self._session = self._connect()
        self._transformer = Transformer(self._session)

    def _literal(self, value: object) -> bytes:
        if value is None:
            return b"NULL"
        return b" %d" % value if type(value) is int else Literal(value).as_bytes(self._transformer)

    def _execute(self, statement: str, params: Sequence[Any]) -> PGresult:
        self.send(statement, params)
        script, self._unsent = b"\n;".join(self._unsent), []
        if self._session.pgconn.transaction_status != TransactionStatus.IDLE:
            return execute(self._session, script, self._timeout)
        self._timeout = ANSWER_TIMEOUT
        try:
            return execute(self._session, _PLANNER + script)
        except psycopg.Error:
            if not self._session.broken:
                raise
        # It died while it was idle. Outside a transaction the store only reads or begins, which is safe to repeat.
        self.close()
        self._open()
        return execute(self._session, _PLANNER + script)


def execute(session: psycopg.Connection[Any], script: bytes, timeout: float = ANSWER_TIMEOUT) -> PGresult:
    """Run statements and return the last one's result.

    A frozen server's kernel still acknowledges every packet, and psycopg's cursors would wait for it for ever. So this
    uses libpq's own calls, under a deadline.
    """
    connection, deadline = session.pgconn, time.monotonic() + timeout

    def wait_for(events: int) -> None:
        poller = select.poll()
        poller.register(connection.socket, events)
        if not poller.poll(max(deadline - time.monotonic(), 0) * 1000):
            raise NoAnswer
        connection.consume_input()

    connection.send_query(script)
    while connection.flush():
        wait_for(select.POLLIN | select.POLLOUT)
    results = []
    while True:
        while connection.is_busy():
            wait_for(select.POLLIN)
        if (result := connection.get_result()) is None:
            break
        results.append(result)
    for result in results:
        if result.status == ExecStatus.FATAL_ERROR:
            raise _error(result)
    return results[-1]


def _error(result: PGresult) -> Exception:
    message = (result.error_field(DiagnosticField.MESSAGE_PRIMARY) or result.error_message).decode(errors="replace")
    try:
        kind = psycopg.errors.lookup((result.error_field(DiagnosticField.SQLSTATE) or b"").decode())
    except KeyError:  # libpq's own errors have no code.
        kind = psycopg.OperationalError
    if kind is psycopg.errors.InsufficientPrivilege:
        return ConfigError(f"the store's role lacks a privilege: {message}")
    return kind(message)


@functools.lru_cache(maxsize=512)
def _template(statement: str) -> bytes:
    return statement.replace("%", "%%").replace("?", "%s").encode()
