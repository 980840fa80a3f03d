"""The PostgreSQL dialect. It keeps no state in a session, so it works through PgBouncer in transaction mode."""

import contextlib
import math
import time
from collections.abc import Callable, Iterable
from typing import Any

from exportjobs.errors import ConfigError, Unavailable, needs_extra
from exportjobs.store.db.database import LOCK_TIMEOUT, Connection, Database, ResultSet

with needs_extra("postgres"):
    import psycopg
    from psycopg.conninfo import conninfo_to_dict

    from exportjobs.store.db.notify import PgNotify
    from exportjobs.store.db.postgres_connection import NoAnswer, PgConnection

_MIGRATION_LOCK = int.from_bytes(b"exportjb")  # Every write of version 1.0.0 takes it too.
_MIGRATION_TIMEOUT = 3600
_IDENTITY = """
    SELECT concat_ws(' ', oid, CAST(CAST('exportjobs_jobs' AS regclass) AS oid)),
        concat_ws(' ', inet_server_addr(), inet_server_port()),
        CAST(extract(epoch FROM pg_postmaster_start_time()) AS text)
    FROM pg_database WHERE datname = current_database()"""
_DEFAULTS = {
    "application_name": "exportjobs",
    "connect_timeout": LOCK_TIMEOUT,
    "keepalives_idle": 30,  # so that no firewall forgets an idle connection
    "tcp_user_timeout": 2000 * LOCK_TIMEOUT,
}
_SILENT = "the job store does not answer"
_REST = 0.5  # After the server has failed to answer, requests are refused at once for this many seconds.
_OUTAGES: dict[type[Exception], str] = {  # The first that fits counts.
    psycopg.errors.DeadlockDetected: "the job store is busy",
    psycopg.errors.ConnectionTimeout: _SILENT,
    NoAnswer: _SILENT,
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


class Postgres(Database):
    one_writer = False
    # The server ends a frozen process's transaction, so that it cannot keep its locks.
    begin = f"""
        BEGIN ISOLATION LEVEL READ COMMITTED;
        SET LOCAL lock_timeout = '{LOCK_TIMEOUT}s';
        SET LOCAL idle_in_transaction_session_timeout = '{LOCK_TIMEOUT - 1}s';
        SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"""
    clock = "CAST(extract(epoch FROM clock_timestamp()) * 1000000 AS BIGINT)"
    items = "unnest(CAST(? AS TEXT[])) AS value"
    among = "= ANY(?)"
    pack = "CAST(json_build_array({}) AS TEXT)"
    joined = "string_agg"
    for_update = "FOR UPDATE"
    skip_locked = "FOR UPDATE SKIP LOCKED"
    lock = "SELECT pg_advisory_xact_lock(?)"
    try_lock = "SELECT pg_try_advisory_xact_lock(?)"
    try_shared_lock = "SELECT pg_try_advisory_xact_lock_shared(?)"
    ordinal_text = 'TEXT COLLATE "C"'
    has_schema = "SELECT 1 FROM pg_class WHERE relname = 'exportjobs_schema' AND pg_table_is_visible(oid)"
    errors = psycopg.Error
    _next_try: float | None  # set while the server is silent

    def __init__(self, url: str) -> None:
        self._options: dict[str, Any] = _DEFAULTS | options_of(url, "the setting store")
        super().__init__()

    def connect(self) -> PgConnection:
        return PgConnection(self._session)

    def many(self, values: Iterable[str]) -> list[str]:
        return list(values)

    def outage(self, error: Exception) -> str | None:
        outage = next((words for kind, words in _OUTAGES.items() if isinstance(error, kind)), None)
        self._next_try = time.monotonic() + _REST if outage == _SILENT else None
        return outage

    def is_deadlock(self, error: BaseException | None) -> bool:
        return isinstance(error, psycopg.errors.DeadlockDetected)

    def begin_migration(self, connection: Connection) -> None:
        assert isinstance(connection, PgConnection)
        connection.send(self.begin)
        connection.send("SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = '60s'")
        connection.run(self.lock, [_MIGRATION_LOCK])
        connection.allow(_MIGRATION_TIMEOUT)

    def identity(self, run: Callable[[str], ResultSet]) -> str:
        """A restored dump has other object ids, and a clone of the server has another address."""
        return self.identities(run)[0]

    def identities(self, run: Callable[[str], ResultSet]) -> tuple[str, ...]:
        """The address outlasts a restart of the server, and the start time is the same through any of its addresses."""
        objects, address, started = run(_IDENTITY)[0]
        return f"{objects} {address}".strip(), f"{objects} {started}"

    def notify(self, connection: Connection, always: bool = False) -> None:
        if statement := self._notifier.statement(always):
            connection.send(statement)

    def pause(self, seconds: float, at_most: float = math.inf) -> bool:
        notified = self._notifier.wait(seconds, at_most)
        if not self.keep_open:
            self._notifier.close()
        return notified

    def close_idle(self) -> None:
        super().close_idle()
        self._notifier.close()

    def _session(self) -> psycopg.Connection[Any]:
        # While the server is silent, one thread at a time waits for it and the others are told at once.
        if (next_try := self._next_try) is not None:
            if time.monotonic() < next_try:
                raise Unavailable(_SILENT)
            self._next_try = time.monotonic() + LOCK_TIMEOUT
        session = psycopg.connect(autocommit=True, prepare_threshold=None, **self._options)
        self._next_try = None
        encoding = session.info.parameter_status("server_encoding")
        if encoding not in ("UTF8", "SQL_ASCII"):  # The second keeps whatever bytes it is given.
            session.close()
            raise ConfigError(f"the store's database has the encoding {encoding}, which cannot hold all text; use UTF8")
        return session

    def _reset(self) -> None:
        """A child drops its parent's connections unclosed: closing one would end the parent's session."""
        super()._reset()
        self._notifier = PgNotify(self._session)
        self._next_try = None
