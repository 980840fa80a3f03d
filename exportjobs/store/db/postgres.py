"""The PostgreSQL dialect. It keeps no state in a session, so it works through PgBouncer in transaction mode."""

import contextlib
import functools
import re
import time
from collections.abc import Callable, Sequence
from typing import Any

from exportjobs.errors import ConfigError, Unavailable, needs_extra
from exportjobs.store.db.database import PATIENCE, Database, Rows

with needs_extra("postgres"):
    import psycopg
    from psycopg.adapt import Transformer
    from psycopg.conninfo import conninfo_to_dict
    from psycopg.errors import ConnectionTimeout, _WaitTimeout
    from psycopg.pq import TransactionStatus

    from exportjobs.store.db.hints import Hints

_WRITE_LOCK = int.from_bytes(b"exportjb")
_DEFAULTS = {
    "application_name": "exportjobs",
    "connect_timeout": PATIENCE,
    "keepalives_idle": 30,  # so that no firewall forgets an idle connection
    "tcp_user_timeout": 2000 * PATIENCE,
}
# A queue's statistics are always stale, so the planner is held to ordered index scans. Statements that are sent
# together are one transaction, so these reach a lone read too, at no further round trip.
_PLANNER = b"""
    SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL enable_sort = off;
    SET LOCAL jit = off;"""
_WRITE = re.compile(r"\s*(INSERT|UPDATE|DELETE)(?!.*RETURNING)", re.DOTALL)
_MOST_HELD = 8
_SILENT = "the job store does not answer"
_REST = 0.5  # seconds after a silence, in which the requests that have piled up are refused
_OUTAGES: dict[type[Exception], str] = {  # the first that fits
    ConnectionTimeout: _SILENT,
    _WaitTimeout: _SILENT,
    psycopg.errors.LockNotAvailable: "the job store is locked",
    psycopg.errors.QueryCanceled: "the job store is busy",
    psycopg.errors.DiskFull: "the job store's disk is full",
    psycopg.errors.ReadOnlySqlTransaction: "the job store is read-only",
    psycopg.errors.IdleInTransactionSessionTimeout: "the job store cannot be reached",
    psycopg.OperationalError: "the job store cannot be reached",
}


def options_of(url: str, what: str) -> dict[str, Any]:
    """libpq's messages quote what it cannot read or reach, which in a bad URL is often a piece of the password."""
    with contextlib.suppress(psycopg.Error):
        given = conninfo_to_dict(url)
        if "@" not in str(given.get("host", ""))[1:] and not str(given.get("port", "")).strip("0123456789,"):
            return given | {"client_encoding": "utf8"}
    raise ConfigError(f"{what} is not a valid PostgreSQL URL; percent-encode any @, / or % in its password")


class _Session(psycopg.Connection[tuple[Any, ...]]):
    def wait(self, gen: Any, interval: float = 1, timeout: float | None = None) -> Any:
        """A frozen server's kernel still acknowledges every packet, so only a clock of our own can tell."""
        return super().wait(gen, interval, PATIENCE + 1 if timeout is None else timeout)


class _Connection:
    """It sends a statement that gives no rows together with the next, since each round trip holds the write lock.

    Only statements with no parameters can travel together, so psycopg writes the values into them as literals.
    """

    def __init__(self, connect: Callable[[], _Session]) -> None:
        self._connect = connect
        self._held: list[bytes] = []
        self._open()

    def run(self, statement: str, params: Sequence[Any] = ()) -> Rows:
        self._held.append(_template(statement) % tuple(map(self._literal, params)))
        in_transaction = self._session.pgconn.transaction_status != TransactionStatus.IDLE
        can_wait = statement == Postgres.begin or (in_transaction and _WRITE.match(statement))
        if can_wait and len(self._held) < _MOST_HELD:
            return []
        script, self._held = b"\n;".join(self._held), []
        if in_transaction:
            return self._execute(script)
        try:
            return self._execute(_PLANNER + script)
        except psycopg.Error:
            if not self._session.broken:
                raise
        # It died while it was idle. Outside a transaction the store only reads or begins, which is safe to repeat.
        self.close()
        self._open()
        return self._execute(_PLANNER + script)

    def close(self) -> None:
        self._session.close()

    def _open(self) -> None:
        self._session = self._connect()
        self._literal = Transformer(self._session).as_literal

    def _execute(self, script: bytes) -> Rows:
        try:
            cursor = self._session.execute(script).set_result(-1)
        except psycopg.errors.InsufficientPrivilege as error:
            raise ConfigError(f"the store's role lacks a privilege: {error.diag.message_primary}") from None
        return cursor.fetchall() if cursor.pgresult and cursor.pgresult.nfields else []


@functools.lru_cache(maxsize=512)
def _template(statement: str) -> bytes:
    return statement.replace("%", "%%").replace("?", "%s").encode()


class Postgres(Database):
    # The server ends a frozen process's transaction, so that it cannot hold the lock.
    begin = f"""
        BEGIN ISOLATION LEVEL READ COMMITTED;
        SET LOCAL lock_timeout = '{PATIENCE}s'; SET LOCAL idle_in_transaction_session_timeout = '{PATIENCE - 1}s';
        SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';
        SELECT pg_advisory_xact_lock({_WRITE_LOCK})"""
    now = "CAST(extract(epoch FROM clock_timestamp()) * 1000000 AS BIGINT)"
    join = "string_agg"
    among = "= ANY(?)"
    skip_locked = "FOR UPDATE SKIP LOCKED"
    ordinal_text = 'TEXT COLLATE "C"'
    has_schema = "SELECT 1 FROM pg_class WHERE relname = 'exportjobs_schema' AND pg_table_is_visible(oid)"
    errors = psycopg.Error
    _next_try: float | None  # set while the server is silent

    def __init__(self, url: str) -> None:
        self._options: dict[str, Any] = _DEFAULTS | options_of(url, "the setting store")
        super().__init__()

    def connect(self) -> _Connection:
        return _Connection(self._session)

    def many(self, values: list[str]) -> list[str]:
        return values

    def outage(self, error: Exception) -> str | None:
        outage = next((words for kind, words in _OUTAGES.items() if isinstance(error, kind)), None)
        self._next_try = time.monotonic() + _REST if outage == _SILENT else None
        return outage

    def commit_changes(self) -> str:
        return f"{self._hints.statement()} COMMIT"

    def pause(self, seconds: float) -> bool:
        hinted = self._hints.wait(seconds)
        if not self.keep_open:
            self._hints.close()
        return hinted

    def close_idle(self) -> None:
        super().close_idle()
        self._hints.close()

    def _session(self) -> _Session:
        # While the server is silent, one thread at a time waits for it and the others are told at once.
        if (next_try := self._next_try) is not None:
            if time.monotonic() < next_try:
                raise Unavailable(_SILENT)
            self._next_try = time.monotonic() + PATIENCE
        session = _Session.connect(autocommit=True, prepare_threshold=None, **self._options)
        self._next_try = None
        encoding = session.info.parameter_status("server_encoding")
        if encoding not in ("UTF8", "SQL_ASCII"):  # the second keeps whatever bytes it is given
            session.close()
            raise ConfigError(f"the store's database has the encoding {encoding}, which cannot hold all text; use UTF8")
        return session

    def _reset(self) -> None:
        """A child drops its parent's connections unclosed: closing one would end the parent's session."""
        super()._reset()
        self._hints = Hints(self._session)
        self._next_try = None
