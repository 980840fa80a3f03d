"""SQLite's statements, and the values that are bound to them."""

import re
import sqlite3
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from exportjobs.exports.model.columns import Kind, SourceColumn, UntypedColumn
from exportjobs.exports.sources.sqlite.fetch import FIRST_ROWID, LAST_ROWID
from exportjobs.exports.sources.sqlite.filters import Filters
from exportjobs.exports.sources.sqlite.owners import with_exact_owners
from exportjobs.exports.sql.select import SQLITE, Condition, Owner, Relation, Select, Sql, Value

COMPOUNDS = {"union", "except", "intersect"}
CAST_TO_REAL = r"(?i)\bas\s+(real|float|double)\b"


class SqliteSql(Sql):
    """Writes for one connection. Values stand in the text as marks, which `bound` takes out."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        super().__init__(SQLITE, self._mark)
        self._connection = connection
        self._values: list[Any] = []
        self._most_values = connection.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER)
        connection.create_function("exportjobs_value", 1, self._values.__getitem__, deterministic=True)
        self.filters = Filters(connection, self.bind, self.compare)

    def bound(self, statement: str) -> tuple[str, list[Any]]:
        """Return the statement with `?` for each mark, and its values. Named placeholders take quadratic time."""
        parts = statement.split("\0")
        if len(parts) // 2 > self._most_values:  # The limit is 999 before SQLite 3.32. A function has none.
            parts[1::2] = [f"exportjobs_value({number})" for number in parts[1::2]]
            return "".join(parts), []
        return "?".join(parts[::2]), [self._values[int(number)] for number in parts[1::2]]

    def relation(self, relation: Relation) -> str:
        return super().relation(replace(relation, query=with_exact_owners(relation, self._has_collations)))

    def statement(self, select: Select) -> str:
        return self.relation(select.relation) if select.is_as_typed and select.limit is None else self.select(select)

    def subquery(self, select: Select) -> str:
        """Read as a subquery, a UNION whose first part has reals makes a real of every integer, rounding long ones.

        So it gets a first part with no rows, whose columns keep their collations and convert no numbers.
        """
        query = super().subquery(select)
        has_reals = any(column.kind is Kind.FLOAT for column in select.available) or re.search(CAST_TO_REAL, query)
        if not (has_reals and self.outer_words(query) & COMPOUNDS):
            return query
        names = [self.alias(select, column) for column in select.available]
        cells = [
            f"CAST({name} AS BLOB)" if column.kind is Kind.FLOAT or isinstance(column, UntypedColumn) else name
            for name, column in zip(names, select.available, strict=True)
        ]
        shape = f"WITH exportjobs_shape({', '.join(names)}) AS ({query}) SELECT * FROM exportjobs_shape"
        tables, parts = self.split(query, {"select", "values"})
        return f"{tables} SELECT {', '.join(cells)} FROM ({shape}) WHERE 0 UNION ALL {parts}"

    def compare(self, expression: str, operator: str, operand: Value) -> str:
        return super().compare(expression, "in" if operand.kind is Owner and operator == "eq" else operator, operand)

    def among(self, value: Value, negated: bool = False) -> str:
        """IN with a plain list would disregard an owner's cast and collation."""
        if value.kind is not Owner or value.value == []:
            return super().among(value, negated)
        owners = value.value if isinstance(value.value, list) else [value.value]
        rows = ", ".join(f"({self.bind(Value(owner, str))})" for owner in owners)
        return f"COLLATE BINARY {'NOT ' * negated}IN (SELECT CAST(column1 AS TEXT) FROM (VALUES {rows}))"

    def condition(self, select: Select, condition: Condition) -> str:
        template = self.filters.template(condition, select.timezone)
        if select.cell and condition.column.kind is Kind.TIMESTAMP:
            template = _nearby_days(condition) + template
        return template.replace("@", self.column(select, condition.column))

    def sort_key(self, select: Select, column: SourceColumn) -> str:
        return self.filters.sort_key(column, select.timezone).replace("@", self.column(select, column))

    def _has_collations(self) -> bool:
        """Whether a table or a view in any attached file names a collation."""
        files = [name.decode() for _, name, _ in self._connection.execute("PRAGMA database_list").fetchall()]
        query = "SELECT 1 FROM {}.sqlite_master WHERE type <> 'index' AND sql LIKE '%collate%' LIMIT 1"
        return any(self._connection.execute(query.format(SQLITE.quote(file))).fetchall() for file in files)

    def _mark(self, value: Value) -> str:
        mark = f"\0{len(self._values)}\0"
        self._values.append(_stored(value.value))
        # The cast has a computed integer compared as text. A column of integers still compares by value.
        return f"(CAST({mark} AS TEXT) COLLATE BINARY)" if value.kind is Owner else mark


def _nearby_days(condition: Condition) -> str:
    """Return a looser test that lets a query go on using its index. An offset can move a cell by a day or two."""
    _, operator, (moment, *_) = condition
    if operator in ("ne", "in") or not 1 < moment.year < 9999:
        return ""
    first = "" if operator in ("lt", "lte") else (moment - timedelta(2)).date()
    last = "~" if operator in ("gt", "gte") else (moment + timedelta(3)).date()
    return f"(@ BETWEEN '{first}' AND '{last}' OR @ BETWEEN -9e999 AND 9e999) AND "


def _stored(value: Any) -> Any:
    """A value in the form in which Django and SQLAlchemy store it."""
    if isinstance(value, int | Decimal):
        return int(value) if FIRST_ROWID <= value <= LAST_ROWID and value == int(value) else float(Decimal(value))
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC).replace(tzinfo=None)
    return value if value is None or isinstance(value, float | bytes) else str(value)
