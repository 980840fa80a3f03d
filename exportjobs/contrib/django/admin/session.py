"""Carrying what a request has set on its database connection to the job that exports its selection.

A middleware may choose a tenant's rows by a role, a search path, or a setting that a policy reads. Without them the
same SQL would give other rows.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
from django.db import connections, transaction

from exportjobs.errors import JobError

DATABASE_NAME = {"postgresql": "SELECT current_database()", "mysql": "SELECT DATABASE()"}
# PostgreSQL does not list a custom setting such as `app.tenant`, so names are taken from all that could read one.
SETTINGS = r"""
    WITH code(text) AS (
        SELECT pg_get_expr(polqual, polrelid) FROM pg_policy
        UNION ALL SELECT pg_get_viewdef(oid) FROM pg_class WHERE relkind = 'v' AND oid >= 16384
        UNION ALL SELECT pg_get_functiondef(oid) FROM pg_proc WHERE prokind = 'f' AND oid >= 16384
    ), names(name) AS (
        SELECT (regexp_matches(text, '''([[:alpha:]_][\w$]*(?:\.[\w$]+)+)''', 'g'))[1] FROM code
        UNION SELECT 'search_path'
    )
    SELECT name, current_setting(name, true) FROM names WHERE current_setting(name, true) <> ''
    UNION ALL SELECT 'role', current_user::text FROM pg_stat_activity
        WHERE pid = pg_backend_pid() AND usename <> current_user
"""


class SessionState(msgspec.Struct):
    database: str | None
    settings: dict[str, str]

    @classmethod
    def of(cls, alias: str) -> "SessionState":
        connection = connections[alias]
        settings = _rows(connection, SETTINGS) if connection.vendor == "postgresql" else []
        return cls(_database(connection), dict(settings))

    @contextmanager
    def restored(self, alias: str) -> Iterator[None]:
        """The settings last for one transaction, so that none stays behind on a pooler's connection."""
        connection = connections[alias]
        if _database(connection) != self.database:
            message = "the request used another database than the worker does; choose a tenant's by a router or using()"
            raise JobError(message, code="admin_changed")
        if all(
            _rows(connection, "SELECT current_setting(%s, true) = %s", *each)[0][0] for each in self.settings.items()
        ):
            yield
            return
        with transaction.atomic(alias):
            for name, value in self.settings.items():
                _rows(connection, "SELECT set_config(%s, %s, true)", name, value)
            yield


def _database(connection: Any) -> str | None:
    return _rows(connection, DATABASE_NAME[connection.vendor])[0][0] if connection.vendor in DATABASE_NAME else None


def _rows(connection: Any, query: str, *params: str) -> list[Any]:
    with connection.cursor() as cursor:
        cursor.execute(query, params or None)
        return list(cursor.fetchall())
