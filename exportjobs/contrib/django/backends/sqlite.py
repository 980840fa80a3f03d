"""SQLite is read over a new connection that Django opens, since the SQL may call functions that Django defines."""

from decimal import Decimal
from typing import Any, Self

from django.conf import settings

from exportjobs.contrib.django.backends.base import Backend
from exportjobs.contrib.django.query import Output, Query
from exportjobs.exports.model.columns import Char32Column, Kind, SourceColumn, UuidColumn
from exportjobs.exports.sources.base import Session
from exportjobs.exports.sources.sqlite.connect import OpenFile
from exportjobs.exports.sources.sqlite.session import SqliteSession
from exportjobs.exports.sql.select import SQLITE


class SqliteBackend(Backend):
    dialect = SQLITE

    @classmethod
    def of(cls, query: Query) -> Self | None:
        connection = query.connection
        is_other_zone = settings.USE_TZ and connection.timezone_name != "UTC"
        return None if connection.is_in_memory_db() or is_other_zone else cls(query)

    def connect(self) -> Session:
        return SqliteSession(_DjangoFile(self.query.connection))

    def param(self, value: Any) -> Any:
        return str(value) if isinstance(value, Decimal) else super().param(value)  # as Django's adapter does

    def stored(self, described: SourceColumn, output: Output) -> SourceColumn:
        """SQLite knows no type for a computed value, so the queryset's field decides."""
        name, column, held = output.name, output.column, output.expression.output_field.get_internal_type()
        is_computed_integer = column is not None and column.kind is Kind.INTEGER and bool(output.converters)
        if held in ("DecimalField", "DurationField") or is_computed_integer:
            self.loads[name] = _number
            return SourceColumn(name, Kind.DECIMAL)
        if column is not None and output.is_cast and not isinstance(column, UuidColumn):
            return column
        self.loads[name] = None
        if column is None:
            return described
        return Char32Column(name, Kind.TEXT) if isinstance(column, UuidColumn) else SourceColumn(name, Kind.TEXT)


class _DjangoFile(OpenFile):
    """The project owns its database, so it is opened just as Django opens it."""

    def __init__(self, connection: Any) -> None:
        own = connection.copy()
        own.settings_dict["OPTIONS"] |= {"detect_types": 0, "timeout": 0}  # Our source does its own waiting.
        own.connect()
        self.connection = own.connection

    def check_unchanged(self) -> None:
        """It is read with SQLite's own locks."""


def _number(value: Any) -> Any:
    """SQLite has only integers and reals."""
    if not isinstance(value, Decimal):
        return value
    return int(value) if abs(value) <= 2**63 and value == int(value) else float(value)
