"""SQLite's statements, and the values that are bound to them."""

import sqlite3
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from exportjobs.exports.model.columns import Kind, SourceColumn, UntypedColumn
from exportjobs.exports.sources.sqlite.fetch import FIRST_ROWID, LAST_ROWID
from exportjobs.exports.sources.sqlite.filters import Filters
from exportjobs.exports.sources.sqlite.owners import SqliteRules
from exportjobs.exports.sql.select import SQLITE, Condition, Owner, Select, Sql, Value
from exportjobs.exports.sql.subqueries import sqlite_subquery


class SqliteSql(Sql):
    """Writes for one connection. Values stand in the text as marks, which `bound` takes out."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        super().__init__(SQLITE, self._mark)
        self._connection = connection
        self._values: list[Any] = []
        self._most_values = connection.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER)
        connection.create_function("exportjobs_value", 1, self._values.__getitem__, deterministic=True)
        self.filters = Filters(connection, self.bind, self.compare)
        self.rules = SqliteRules(connection, self.bind, self.filters)

    def bound(self, statement: str) -> tuple[str, list[Any]]:
        """Return the statement with `?` for each mark, and its values. Named placeholders take quadratic time."""
        parts = statement.split("\0")
        if len(parts) // 2 > self._most_values:  # The limit is 999 before SQLite 3.32. A function has none.
            parts[1::2] = [f"exportjobs_value({number})" for number in parts[1::2]]
            return "".join(parts), []
        return "?".join(parts[::2]), [self._values[int(number)] for number in parts[1::2]]

    def statement(self, select: Select) -> str:
        return self.relation(select.relation) if select.is_as_typed and select.limit is None else self.select(select)

    def subquery(self, select: Select) -> str:
        has_reals = any(column.kind is Kind.FLOAT for column in select.available)
        names = [self.alias(select, column) for column in select.available]
        cells = [
            f"CAST({name} AS BLOB)" if column.kind is Kind.FLOAT or isinstance(column, UntypedColumn) else name
            for name, column in zip(names, select.available, strict=True)
        ]
        return sqlite_subquery(super().subquery(select), has_reals, names, cells)

    def condition(self, select: Select, condition: Condition) -> str:
        return self.filters.template(condition, select.timezone).replace("@", self.column(select, condition.column))

    def requested_key(self, select: Select, column: SourceColumn) -> str:
        key = self.filters.requested_key(column, select.timezone)
        return f"({key.replace('@', self.column(select, column))}) COLLATE BINARY"

    def sort_key(self, select: Select, column: SourceColumn) -> str:
        return self.filters.sort_key(column, select.timezone).replace("@", self.column(select, column))

    def _mark(self, value: Value) -> str:
        mark = f"\0{len(self._values)}\0"
        self._values.append(_stored(value.value))
        if value.kind is datetime and value.zones:
            return f"({mark} COLLATE exportjobs_moments)"
        # The cast has a computed integer compared as text. A column of integers still compares by value.
        return f"(CAST({mark} AS TEXT) COLLATE BINARY)" if value.kind is Owner else mark


def _stored(value: Any) -> Any:
    """A value in the form in which Django and SQLAlchemy store it."""
    if isinstance(value, int | Decimal):
        return int(value) if FIRST_ROWID <= value <= LAST_ROWID and value == int(value) else float(Decimal(value))
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC).replace(tzinfo=None)
    return value if value is None or isinstance(value, float | bytes) else str(value)
