"""PostgreSQL is read over the job's own Django connection, so its search path, role and settings all hold."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any, Self

from django.conf import settings
from django.db import connections

from exportjobs.contrib.django.backends.base import Backend, Fetch, QueryRelation
from exportjobs.contrib.django.query import Output, Query
from exportjobs.errors import ExportJobsError, needs_extra
from exportjobs.exports.model.columns import DurationColumn, Kind, SourceColumn
from exportjobs.exports.model.rows import Rows
from exportjobs.exports.sources.base import Session
from exportjobs.exports.sources.postgres.session import PostgresSession
from exportjobs.exports.sql.select import POSTGRES, Select
from exportjobs.tasks.context import Context

with needs_extra("postgres"):
    import psycopg
    from psycopg.adapt import Transformer
    from psycopg.pq import Format, TransactionStatus

    from exportjobs.exports.sources.postgres.connect import ServerError, connect_error


class PostgresBackend(Backend):
    dialect = POSTGRES

    @classmethod
    def of(cls, query: Query) -> Self | None:
        """Our source works in UTC. In another zone the same SQL would mean other times."""
        connection = query.connection
        is_ours = isinstance(connection.connection, psycopg.Connection)
        return cls(query) if is_ours and settings.USE_TZ and connection.timezone_name == "UTC" else None

    def __init__(self, query: Query) -> None:
        super().__init__(query)
        # Opening a cursor is also what makes django-tenants set its search path.
        self._sql = query.connection.ops.compose_sql(query.sql, query.params)
        self._driver = query.connection.connection
        self._types: dict[str, int] = {}

    def relation(self) -> QueryRelation:
        return QueryRelation(query=self._sql, backend=self)

    def connect(self) -> Session:
        return BorrowedSession(self.query.connection)

    def columns(self, described: Sequence[SourceColumn]) -> list[SourceColumn]:
        if any(map(_needs_driver, self.query.outputs.values())):
            found = self._driver.execute(f"SELECT * FROM ({self._sql}) AS q LIMIT 0").description
            self._types = {name: column.type_code for name, column in zip(self.query.names, found, strict=False)}
        return super().columns(described)

    def stored(self, described: SourceColumn, output: Output) -> SourceColumn:
        if _needs_driver(output):
            load = Transformer(self._driver).get_loader(self._types[output.name], Format.TEXT).load
            self.loads[output.name] = lambda text: load(text.encode())
            return SourceColumn(output.name, Kind.TEXT)
        if output.converters and not (output.is_cast and described.kind is self.written(output).kind):
            self.loads[output.name] = None
        return described

    @contextmanager
    def fetch(self, ctx: Context, select: Select, from_source: Fetch) -> Iterator[Rows]:
        """While the connection is busy with the rows, a converter or a log handler that needs one gets another."""
        busy = self.query.connection
        with closing(busy.copy()) as spare:
            if tenant := getattr(busy, "tenant", None):
                spare.set_tenant(tenant)
            connections[busy.alias] = spare
            try:
                with super().fetch(ctx, select, from_source) as rows:
                    yield rows
            finally:
                connections[busy.alias] = busy


class BorrowedSession(PostgresSession):
    def __init__(self, lender: Any) -> None:
        super().__init__(lender.connection)
        self._lender = lender

    def close(self) -> None:
        self._wire.finish()
        if self._lender.connection.info.transaction_status != TransactionStatus.IDLE:
            super().close()
            self._lender.connection = None  # Django then connects again if it needs to.


def _needs_driver(output: Output) -> bool:
    """Arrays, ranges, intervals and custom types are read as text, which Django's own driver then parses."""
    return output.column is None or isinstance(output.column, DurationColumn)


def job_error(error: Any) -> ExportJobsError:
    return ServerError(error.pgresult).translated() if error.pgresult else connect_error(error)
