"""How a queryset is read on each of Django's back ends: through one of our sources where that gives the ORM's rows."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module

from django.db import Error, InterfaceError, OperationalError

from exportjobs.contrib.django.backends.base import Backend
from exportjobs.contrib.django.backends.orm import OrmBackend
from exportjobs.contrib.django.query import Query
from exportjobs.errors import ConfigError
from exportjobs.exports.model.request import ExportRequest
from exportjobs.exports.sources.base import bad_query, source_busy

_BACKENDS = {"postgresql": "PostgresBackend", "mysql": "MysqlBackend", "sqlite": "SqliteBackend"}


def backend_for(query: Query, request: ExportRequest, compared: Iterable[str]) -> Backend:
    """`compared` are the columns to filter or sort by, which the database can do only if it holds them as written."""
    connection = query.connection
    if (
        query.sql
        and not query.has_composite
        and connection.vendor in _BACKENDS
        and all(query.outputs[name].is_cast for name in compared if name in query.outputs)
        and not connection.in_atomic_block  # The rows may not be committed, as in a test.
        and connection.get_autocommit()
    ):
        try:
            module = import_module(f"{__name__}.{connection.vendor}")
        except ConfigError:  # Our driver for that database is not installed.
            return OrmBackend(query, request)
        if backend := getattr(module, _BACKENDS[connection.vendor]).of(query):
            return backend  # type: ignore[no-any-return]
    return OrmBackend(query, request)


@contextmanager
def translated() -> Iterator[None]:
    """Report Django's database errors as our sources report theirs, so that a job waits, runs again or fails alike."""
    try:
        yield
    except Error as error:
        cause = error.__cause__
        driver = type(cause).__module__.partition(".")[0]
        if not isinstance(error, OperationalError | InterfaceError):
            raise bad_query() from error
        if driver == "psycopg":
            from exportjobs.contrib.django.backends.postgresql import job_error

            raise job_error(cause) from error
        if driver in ("MySQLdb", "pymysql"):
            from exportjobs.contrib.django.backends.mysql import job_error as mysql_error

            raise mysql_error(error) from error
        raise source_busy("the service's log has the reason") from error
