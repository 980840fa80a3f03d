"""The PostgreSQL dialect. It keeps no state in a session, so it works through PgBouncer in transaction mode."""

import functools
import itertools
import re
from collections.abc import Sequence
from typing import Any

from exportjobs.errors import ConfigError, needs_extra
from exportjobs.store.database import PATIENCE, Database, Rows

with needs_extra("postgres"):
    import psycopg
    from psycopg.conninfo import conninfo_to_dict

_WRITE_LOCK = int.from_bytes(b"exportjb")
_CHANNEL = "exportjobs"
_DEFAULTS = {"connect_timeout": PATIENCE, "tcp_user_timeout": 2000 * PATIENCE, "application_name": "exportjobs"}


@functools.lru_cache(maxsize=512)
def _numbered(statement: str) -> bytes:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", statement).encode()


class _Connection(psycopg.Connection[tuple[Any, ...]]):
    def run(self, statement: str, params: Sequence[Any] = ()) -> Rows:
        cursor = psycopg.RawCursor(self).execute(_numbered(statement), params or None)
        return cursor.fetchall() if cursor.pgresult and cursor.pgresult.nfields else []


class Postgres(Database):
    # The server ends a frozen process's transaction, so that it cannot hold the lock. A queue's statistics are always
    # stale, so the planner is held to ordered index scans.
    begin = f"""
        BEGIN ISOLATION LEVEL READ COMMITTED;
        SET LOCAL lock_timeout = '{PATIENCE}s'; SET LOCAL idle_in_transaction_session_timeout = '{PATIENCE}s';
        SET LOCAL jit = off; SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off;
        SET LOCAL enable_sort = off;
        SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';
        SELECT pg_advisory_xact_lock({_WRITE_LOCK})"""
    commit_changes = f"NOTIFY {_CHANNEL}; COMMIT"
    now = "CAST(extract(epoch FROM clock_timestamp()) * 1000000 AS BIGINT)"
    join = "string_agg"
    among = "= ANY(?)"
    skip_locked = "FOR UPDATE SKIP LOCKED"
    ordinal_text = 'TEXT COLLATE "C"'
    has_schema = "SELECT 1 FROM pg_class WHERE relname = 'exportjobs_schema' AND pg_table_is_visible(oid)"
    errors = psycopg.Error

    def __init__(self, url: str) -> None:
        try:
            self._options: dict[str, Any] = _DEFAULTS | conninfo_to_dict(url) | {"client_encoding": "utf8"}
        except psycopg.ProgrammingError:
            raise ConfigError("the setting store is not a valid PostgreSQL URL") from None
        super().__init__()

    def connect(self) -> _Connection:
        return _Connection.connect(autocommit=True, prepare_threshold=None, **self._options)

    def many(self, values: list[str]) -> list[str]:
        return values

    def outage(self, error: Exception) -> str | None:
        if isinstance(error, psycopg.errors.LockNotAvailable):
            return "the job store is locked"
        if isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
            return "the job store is read-only"
        if isinstance(error, psycopg.OperationalError | psycopg.errors.IdleInTransactionSessionTimeout):
            return "the job store cannot be reached"
        return None
