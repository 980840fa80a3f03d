"""Statements over libpq that never block, so that a stalled server cannot hold a thread that must stop."""

import select as polling
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg.pq import Escaping, ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from exportjobs.exports.sources.base import BLOCK_CELLS, BLOCK_SECONDS, source_busy, source_down
from exportjobs.exports.sources.postgres.connect import ServerError

TURN_BYTES = 256 << 10  # psycopg keeps the GIL while rows are ready, so other threads get a turn this often.
WAKE_EVERY = 0.02  # A wait for the server looks this often for an interrupt.
CLOSE_SECONDS = 1.5  # Closing waits this long at most for the server to end the statement and the transaction.
GIVE_BACK_SECONDS = 10  # A borrowed connection gets longer, since its owner's transaction would be lost with it.
CANCEL_EVERY = 0.3  # The server ignores a cancel request that arrives just before its statement.


class Wire:
    """Only `interrupt` may be called while another thread uses it."""

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._connection, self._pgconn = connection, connection.pgconn
        self._interrupted = threading.Event()
        self._statement = ""

    def run(self, statements: str) -> PGresult | None:
        """Run statements, and return the last result that has columns."""
        with self._errors():
            self._send(statements)
            return self._results()

    def copy(self, statement: str, width: int, most_bytes: int) -> Iterator[tuple[bytearray, int]]:
        """Run COPY TO, and yield each block of its rows with their number."""
        with self._errors():
            self._send(statement)
            self._results()
            more = True
            while more:
                data = bytearray()
                rows, more = self._receive(data, width, most_bytes)
                if rows:
                    yield data, rows
            self._results()

    def quote(self, text: str) -> str:
        with self._errors():
            return Escaping(self._pgconn).escape_literal(text.encode()).decode()

    def interrupt(self) -> None:
        """End the wait for the server. `close` then cancels the statement there."""
        self._interrupted.set()

    def close(self) -> None:
        self.finish()
        self._connection.close()

    def finish(self, undo: str = "ROLLBACK", seconds: float = CLOSE_SECONDS) -> None:
        """End the statement, undo the transaction, and leave the connection open.

        A server works on until it next has a row to send, and a pooler drops a connection that is left busy.
        """
        deadline = time.monotonic() + seconds
        with suppress(psycopg.Error, OSError):
            while self._pgconn.transaction_status == TransactionStatus.ACTIVE and time.monotonic() < deadline:
                self._cancel(deadline)
                self._discard(min(time.monotonic() + CANCEL_EVERY, deadline))
            if self._pgconn.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
                self._pgconn.send_query(undo.encode())
                self._discard(deadline)

    @property
    def in_transaction(self) -> bool:
        return bool(self._pgconn.transaction_status != TransactionStatus.IDLE)

    def give_back(self, undo: str) -> None:
        """Return a borrowed connection to its owner. One that is still busy is closed, so that the owner notices."""
        self.finish(undo, GIVE_BACK_SECONDS)
        if self._pgconn.transaction_status == TransactionStatus.ACTIVE:
            self._connection.close()

    def _cancel(self, deadline: float) -> None:
        if psycopg.capabilities.has_cancel_safe():
            self._connection.cancel_safe(timeout=max(deadline - time.monotonic(), WAKE_EVERY))
        else:
            info = self._connection.info
            options = info.get_parameters() | {"password": info.password, "connect_timeout": 2}
            arguments = [options, info.backend_pid, self._statement[:200]]
            threading.Thread(target=_cancel_by_query, args=arguments, name="exportjobs-cancel", daemon=True).start()

    def _discard(self, deadline: float) -> None:
        """Drop what the server sends, until it is ready for a statement or the deadline has passed."""
        pgconn = self._pgconn
        while time.monotonic() < deadline:
            pgconn.flush()
            pgconn.consume_input()
            while not pgconn.is_busy():
                if (result := pgconn.get_result()) is None:
                    return
                if result.status == ExecStatus.COPY_OUT:
                    while (size := pgconn.get_copy_data(1)[0]) > 0:
                        pass
                    if size == 0:
                        break
            self._is_readable(WAKE_EVERY)

    def _send(self, statements: str) -> None:
        self._check()
        self._statement = statements
        self._pgconn.send_query(statements.encode())
        while self._pgconn.flush():
            self._check()
            self._is_readable(0.001)
            self._pgconn.consume_input()

    def _results(self) -> PGresult | None:
        """Read results until there are no more, or the rows of a COPY begin."""
        pgconn, last, error = self._pgconn, None, None
        try:
            while True:
                while pgconn.is_busy():
                    self._wait()
                    pgconn.consume_input()
                if (result := pgconn.get_result()) is None or result.status == ExecStatus.COPY_OUT:
                    break
                if result.status == ExecStatus.FATAL_ERROR:
                    error = error or ServerError(result)
                elif result.status == ExecStatus.TUPLES_OK:
                    last = result
        except psycopg.OperationalError:
            if not error:  # A server that closes the connection may have said why.
                raise
        if error:
            raise error
        return last

    def _receive(self, data: bytearray, width: int, most_bytes: int) -> tuple[int, bool]:
        """Add rows to `data` until it is a block. Return their number, and whether more are to come."""
        pgconn = self._pgconn
        next_row, rows, turn = pgconn.get_copy_data, 0, TURN_BYTES
        deadline = time.monotonic() + BLOCK_SECONDS
        self._check()
        while len(data) < most_bytes and rows * width < BLOCK_CELLS:
            size, row = next_row(1)
            if size == 0:
                pgconn.consume_input()
                size, row = next_row(1)
            while size > 0:  # These are all the rows that the last read brought.
                data += row
                rows += 1
                size, row = next_row(1)
            if size < 0:
                return rows, False
            if not self._is_readable(0):
                if rows and time.monotonic() > deadline:
                    break
                time.sleep(0.0005)  # Waking for each of the server's packets costs more than reading them.
                self._wait()
            elif len(data) > turn:
                turn = len(data) + TURN_BYTES
                time.sleep(0)
        return rows, True

    def _wait(self) -> None:
        self._check()
        self._is_readable(WAKE_EVERY)

    def _check(self) -> None:
        if self._interrupted.is_set():
            raise source_busy("it did not answer in time")

    def _is_readable(self, seconds: float) -> bool:
        poll = polling.poll()
        poll.register(self._pgconn.socket, polling.POLLIN)
        return bool(poll.poll(seconds * 1000))

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except ServerError as error:
            raise error.translated() from error
        except psycopg.Error as error:
            raise source_down() from error


def _cancel_by_query(options: dict[str, Any], pid: int, start: str) -> None:
    """Before libpq 17 a cancel request holds the GIL and has no timeout, so a stalled server would stop the process.

    A pooler makes up its process ids, so the statement must match too.
    """
    query = "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE pid = %s AND strpos(query, %s) = 1"
    with suppress(psycopg.Error), psycopg.connect(**options, autocommit=True) as connection:
        connection.execute(query, [pid, start])
