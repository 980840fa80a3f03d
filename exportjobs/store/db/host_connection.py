"""The host application's own connection to the store's database, for a job that must commit with the host's data."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from exportjobs.errors import ConfigError
from exportjobs.store.db.database import Database, ResultSet

_IDENTITY = "SELECT current_database(), CAST(extract(epoch FROM pg_postmaster_start_time()) * 1000000 AS BIGINT)"
_SCHEMA = """
    SELECT quote_ident(nspname) FROM pg_namespace
    WHERE oid = (SELECT relnamespace FROM pg_class WHERE oid = CAST('exportjobs_jobs' AS regclass))"""
_TABLE = re.compile(r"\bexportjobs_")


class HostConnection:
    """A psycopg or Django connection, as one of the store's. It never commits, and changes no setting."""

    def __init__(self, connection: Any, database: Database, run_in_store: Callable[[str], ResultSet]) -> None:
        if database.path:
            raise _unfit("the store is SQLite")
        import psycopg

        self._cursor: Callable[[], Any]
        if isinstance(connection, psycopg.Connection):
            self._cursor = lambda: psycopg.Cursor(connection, row_factory=psycopg.rows.tuple_row)
        elif getattr(connection, "vendor", None) == "postgresql":
            self._cursor = connection.cursor
        else:
            raise _unfit("this is no psycopg or Django connection to PostgreSQL")
        *identity, schema = run_in_store(f"{_IDENTITY}, ({_SCHEMA})")[0]
        self._prefix = f"{schema.replace('%', '%%')}.exportjobs_"  # The host may have another search path.
        if list(self.run(_IDENTITY)[0]) != identity:
            raise _unfit("this connection is to another database")

    def run(self, statement: str, params: Sequence[Any] = ()) -> ResultSet:
        return self._execute(statement, params)[0]

    def change(self, statement: str, params: Sequence[Any] = ()) -> int:
        return self._execute(statement, params)[1]

    def send(self, statement: str, params: Sequence[Any] = ()) -> None:
        self._execute(statement, params)

    def close(self) -> None:
        """The connection stays the host's."""

    def _execute(self, statement: str, params: Sequence[Any]) -> tuple[ResultSet, int]:
        with self._cursor() as cursor:
            cursor.execute(_TABLE.sub(lambda _: self._prefix, statement.replace("?", "%s")), list(params))
            return cursor.fetchall() if cursor.description else [], cursor.rowcount


def _unfit(reason: str) -> ConfigError:
    return ConfigError(
        f"connection= needs a connection to the store's own PostgreSQL database, but {reason}."
        " Submit once your transaction has committed instead, as with Django's transaction.on_commit"
    )
