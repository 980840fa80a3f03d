"""MySQL and MariaDB are read over a connection of our own, made with Django's settings, whichever its driver."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self
from urllib.parse import quote, urlencode

from django.conf import settings

from exportjobs.contrib.django.backends.base import Backend, QueryRelation
from exportjobs.contrib.django.query import Output, Query
from exportjobs.errors import ExportJobsError, needs_extra
from exportjobs.exports.datasets.database import named
from exportjobs.exports.model.columns import FlagColumn, Kind, SourceColumn, UuidColumn
from exportjobs.exports.sources.base import Session, bad_query
from exportjobs.exports.sources.mysql.connect import parse_url
from exportjobs.exports.sources.mysql.session import MysqlSession
from exportjobs.exports.sql.select import MYSQL, Relation, Select

with needs_extra("mysql"):
    import pymysql

    from exportjobs.exports.sources.mysql import statements
    from exportjobs.exports.sources.mysql.dialect import MysqlSql

# Any other option may change what the SQL means, or how to log in.
KNOWN_OPTIONS = {
    *("host", "port", "unix_socket", "user", "password", "database", "ssl", "ssl_mode", "init_command", "sql_mode"),
    *("conv", "charset", "client_flag", "use_unicode", "connect_timeout", "read_timeout", "write_timeout"),
}
_HARMLESS = r"(session\s+)?((sql_mode|default_storage_engine|innodb_strict_mode)\s*=|names)\s*('[\w,]*'|\w+)"
HARMLESS_COMMAND = rf"(?i)\s*(set\s+{_HARMLESS}(\s*,\s*{_HARMLESS})*\s*;?\s*)*"


class MysqlBackend(Backend):
    dialect = MYSQL

    @classmethod
    def of(cls, query: Query) -> Self | None:
        """A view or raw SQL may read variables that exist only in Django's own session."""
        connection = query.connection
        options = connection.get_connection_params()
        if (
            options.keys() - KNOWN_OPTIONS
            or not re.fullmatch(HARMLESS_COMMAND, options.get("init_command", ""))
            or dict(options.get("ssl") or {}).keys() - {"ca", "cert", "key"}
            or (settings.USE_TZ and connection.timezone_name != "UTC")
            or "@" in query.sql
        ):
            return None
        with connection.cursor() as cursor:
            cursor.execute("SHOW FULL TABLES WHERE Table_type = 'VIEW'")
            if any(connection.ops.quote_name(view) in query.sql for view, _ in cursor.fetchall()):
                return None
            cursor.execute("SELECT DATABASE(), @@time_zone, @@socket")
            database, zone, socket = cursor.fetchone()
        if connection.Database is not pymysql and options.get("host", "localhost") == "localhost":
            options.setdefault("unix_socket", socket)  # To mysqlclient, that host means the socket.
        return cls(query, _url(options | {"database": database}, connection.Database is pymysql), zone)

    def __init__(self, query: Query, url: str, zone: str) -> None:
        super().__init__(query)
        self._address, self._zone = parse_url(url), zone

    def connect(self) -> Session:
        return _ZonedSession(self._address, self._zone)

    def columns(self, described: Sequence[SourceColumn]) -> list[SourceColumn]:
        self.as_described = Select(Relation(query=self.query.sql), named(described), ())
        return super().columns(described)

    def stored(self, described: SourceColumn, output: Output) -> SourceColumn:
        column = output.column
        if isinstance(described, FlagColumn):  # The field says whether a TINYINT(1) is a boolean.
            described = SourceColumn(
                output.name, Kind.BOOLEAN if column and column.kind is Kind.BOOLEAN else Kind.INTEGER
            )
        if described.kind is Kind.TIMESTAMPTZ:  # To Django, TIMESTAMP is like DATETIME.
            described = replace(described, kind=Kind.TIMESTAMP)
        if column and output.is_cast:
            if (described.kind, column.kind) in ((Kind.TIMESTAMP, Kind.TIMESTAMPTZ), (Kind.TEXT, Kind.JSON)):
                described = replace(described, kind=column.kind)
            if described.kind is column.kind and isinstance(column, UuidColumn) == isinstance(described, UuidColumn):
                return described
        if output.converters:
            self.loads[output.name] = None
            return replace(described, kind=Kind.TEXT) if described.kind is Kind.JSON else described
        return described


class _Sql(MysqlSql):
    def alias(self, select: Select, column: SourceColumn) -> str:
        """A column keeps the name that it has in Django's SQL, by which a UNION's ORDER BY may know it."""
        assert isinstance(select.relation, QueryRelation) and isinstance(select.relation.backend, MysqlBackend)
        own = select.relation.backend.as_described
        return super().alias(own, own.available[select.positions[column.name]])


class _ZonedSession(MysqlSession):
    """Django leaves the session in the server's zone, on which `Now()` and TIMESTAMP columns depend."""

    def __init__(self, address: Any, zone: str) -> None:
        super().__init__(address)
        self._sql = _Sql(self._connection.is_mariadb, self._connection.texts, self._run)
        self._run(f"SET time_zone = {pymysql.converters.escape_item(zone, 'utf8mb4')}")


def _url(options: dict[str, Any], checks_name: bool) -> str:
    """Given a CA, PyMySQL checks the server's name as our source does. mysqlclient does not."""
    more = {f"ssl_{name}": path for name, path in (options.get("ssl") or {}).items()}
    more |= {name: options[name] for name in ("unix_socket", "ssl_mode") if options.get(name)}
    if "ssl_ca" in more and not checks_name:
        more.setdefault("ssl_mode", "VERIFY_CA")
    user, password, database = (quote(options.get(name) or "", safe="") for name in ("user", "password", "database"))
    host = options.get("host", "localhost")
    host = f"[{host}]" if ":" in host else host
    return f"mysql://{user}:{password}@{host}:{options.get('port', 3306)}/{database}?{urlencode(more)}"


def job_error(error: Exception) -> ExportJobsError:
    """Both drivers give MySQL's own number for an error."""
    try:
        with statements.translated(()):
            raise pymysql.MySQLError(*error.args)
    except ExportJobsError as translated:
        return translated
    return bad_query()
