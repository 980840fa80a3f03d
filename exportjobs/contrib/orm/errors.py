"""Reporting an ORM's database errors as our sources report theirs, so that a job waits, retries or fails alike."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from exportjobs.errors import ExportJobsError
from exportjobs.exports.sources.base import bad_query, source_busy, source_down


@contextmanager
def translated(errors: tuple[type[Exception], ...]) -> Iterator[None]:
    try:
        yield
    except errors as error:
        raise _job_error(error) from error


def _job_error(error: Exception) -> ExportJobsError:
    cause: Any = error
    while _package(cause) in ("django", "sqlalchemy") and cause.__cause__:
        cause = cause.__cause__
    if not {"OperationalError", "InterfaceError"} & {kind.__name__ for kind in type(cause).__mro__}:
        return bad_query()
    if _package(cause) == "psycopg":
        from exportjobs.exports.sources.postgres.connect import ServerError, connect_error

        return ServerError(cause.pgresult).translated() if cause.pgresult else connect_error(cause)
    # psycopg2 gives no code for a connection that failed. 08 is that class of errors, and 57P a server that stops.
    if _package(cause) == "psycopg2" and (cause.pgcode or "08").startswith(("08", "57P")):
        return source_down()
    if _package(cause) in ("MySQLdb", "pymysql"):  # Both give MySQL's own number for an error.
        with suppress(ImportError):
            import pymysql

            from exportjobs.exports.sources.mysql import statements

            try:
                with statements.translated(()):
                    raise pymysql.MySQLError(*cause.args)
            except ExportJobsError as found:
                return found
    if getattr(cause, "sqlite_errorname", None) == "SQLITE_ERROR":
        return bad_query()
    return source_busy("the service's log has the reason")


def _package(error: BaseException) -> str:
    return type(error).__module__.partition(".")[0]
