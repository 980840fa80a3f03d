"""MySQL's and MariaDB's statements and filters."""

import math
import re
from array import array
from collections.abc import Callable
from datetime import UTC, datetime, time
from typing import Any

from pymysql.converters import escape_item

from exportjobs.exports.model.columns import Char32Column, Kind, SourceColumn
from exportjobs.exports.model.text_patterns import TextPattern
from exportjobs.exports.sources.mysql.owners import MysqlRules
from exportjobs.exports.sources.mysql.types import MysqlColumn
from exportjobs.exports.sql.select import MYSQL, Condition, Owner, Relation, Select, Sql, Value
from exportjobs.exports.sql.subqueries import mysql_may_have_limit, mysql_subquery

# To look a value up in an index, the server rounds it to the column's places, so the rows found are tested again.
ROUNDED = {Kind.DECIMAL, Kind.TIME, Kind.TIMESTAMP, Kind.TIMESTAMPTZ}


class MysqlSql(Sql):
    """Values are written as literals. The text that callers gave is added to `texts`."""

    rules: MysqlRules

    def __init__(self, is_mariadb: bool, texts: set[str], run: Callable[[str], list[dict[str, str]]]) -> None:
        super().__init__(MYSQL, self._literal)
        self.rules = MysqlRules(run, self.bind, _escaped, is_mariadb)
        self._exact_collation = "utf8mb4_nopad_bin" if is_mariadb else "utf8mb4_0900_bin"
        self._texts = texts

    def opening(self, relation: Relation) -> str:
        """Return a statement that opens all of a relation's tables, and reads none of them."""
        if relation.table:
            return f"SELECT 1 FROM {MYSQL.quote(*relation.table)} LIMIT 0"
        return f"SELECT 1 FROM DUAL WHERE FALSE AND EXISTS ({self.subquery(Select(relation, (), ()))}) LIMIT 0"

    def statement(self, select: Select) -> str:
        """A query stays as typed if it can, since the server may copy all of a subquery before it sends a row."""
        columns = select.columns
        extras = [column.plus if isinstance(column, MysqlColumn) else "" for column in columns]
        # A LIMIT of its own, or one in parentheses, would beat `sql_select_limit`.
        is_limited = select.limit is not None and mysql_may_have_limit(select.relation.query)
        if not select.is_as_typed or any(extras) or is_limited:
            return self.select(select, [self.column(select, c) + plus for c, plus in zip(columns, extras, strict=True)])
        return self.relation(select.relation)

    def subquery(self, select: Select) -> str:
        return mysql_subquery(super().subquery(select))

    def by_code_point(self, expression: str) -> str:
        return f"CAST(CONVERT({expression} USING utf8mb4) AS BINARY)"

    def _matches(self, expression: str, pattern: TextPattern) -> str:
        """The flags undo any that the server has as its default."""
        return f"CONVERT({expression} USING utf8mb4) COLLATE utf8mb4_bin REGEXP {_escaped('(?-imx)' + pattern.regex())}"

    def alias(self, select: Select, column: SourceColumn) -> str:
        """Use a column's own name if that is allowed, since MariaDB looks for a UNION's ORDER BY among the aliases."""
        is_allowed = re.fullmatch("[ -\uffff]{1,64}(?<! )", column.name) and select.namesakes[column.name.lower()] == 1
        return MYSQL.quote(column.name) if is_allowed else super().alias(select, column)

    def condition(self, select: Select, condition: Condition) -> str:
        column, operator, operand = condition
        cell = self.column(select, column)
        if operator == "matches":
            return self._matches(cell, operand.value)
        if operator == "no_such_day":
            return f"(MONTH({cell}) = 0 OR DAYOFMONTH({cell}) NOT BETWEEN 1 AND DAYOFMONTH(LAST_DAY({cell})))"
        if operator == "null":  # IS NULL also holds for a zero date
            return f"{cell} <=> NULL" if operand.value else self.compare(cell, operator, operand)
        if isinstance(column, MysqlColumn) and column.is_year:  # As a year, 26 would be 2026 and 9999 invalid.
            cell += " + 0"
        given = operand.value
        stored = [_stored(column, item) for item in given] if operator == "in" else _stored(column, given)
        forms = [cell, f"coalesce({cell})"] if operator in ("eq", "in") and column.kind in ROUNDED else [cell]
        return " AND ".join(self.compare(form, operator, operand._replace(value=stored)) for form in forms)

    def _literal(self, value: Value) -> str:
        given = value.value
        if value.kind is Owner and given is not None:  # Most collations ignore letter case and spaces at the end.
            return f"({_escaped(str(given))} COLLATE {self._exact_collation})"
        if isinstance(given, str):
            self._texts.add(given)
        if isinstance(given, datetime) and given.tzinfo:
            given = given.astimezone(UTC).replace(tzinfo=None)
        if isinstance(given, time):  # MySQL would compare bare text with a computed time as text, fraction and all.
            return f"TIME{_escaped(given)}"
        return f"x'{given.hex()}'" if isinstance(given, bytes) else _escaped(given)


def _escaped(value: object) -> str:
    return escape_item(value, "utf8mb4")


def _stored(column: SourceColumn, value: Any) -> Any:
    """An operand as its column would hold it."""
    if isinstance(column, MysqlColumn) and column.is_single:  # No FLOAT equals the double 0.1.
        [narrowed] = array("f", [value])
        return narrowed if math.isfinite(narrowed) else value
    return column.stored(value) if isinstance(column, Char32Column) else value
