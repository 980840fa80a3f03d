"""How SQLite compares owners and params.

A column's affinity reads `007` as 7, and a column with no type never takes `'7'` for 7. A collation such as NOCASE wins
over the owner's own in a list, and SQLite turns `a = x OR a = y` into a list. A `+` before a column drops its affinity.
"""

import re
import sqlite3
from collections.abc import Callable, Collection, Sequence
from datetime import UTC, datetime
from typing import Any

from exportjobs.exports.model.columns import Char32Column, Kind, SourceColumn, UntypedColumn
from exportjobs.exports.model.conditions import Condition, Owner, Value
from exportjobs.exports.sources.sqlite.filters import Filters, nearby_days
from exportjobs.exports.sources.sqlite.types import column_of
from exportjobs.exports.sql.lexer import SQLITE
from exportjobs.exports.sql.reach import Holds, TableColumn
from exportjobs.exports.sql.rules import Rules

HOLDS = {
    Kind.TEXT: Holds.TEXT,
    Kind.INTEGER: Holds.EXACT_NUMBER,
    Kind.DATE: Holds.DATE,
    Kind.TIMESTAMP: Holds.TIMESTAMP,
}
# The collations of a view's columns come from tables that the query need not name.
TABLES = """
    SELECT name, type = 'view' OR sql LIKE '%collate%' FROM {}.sqlite_master WHERE type IN ('table', 'view')
"""


class SqliteRules(Rules):
    number_cast = "cast({} as integer)"
    exact_column = "{} collate binary"
    prefix_test = "path glob {} || '/*'"
    builders = "exists (select 1 from json_each(readers) where value = {0}), or key = {0} for a key"
    own_casts = ("blob",)
    exact_takers = ("<", "<=", ">", ">=", "between", "glob", "like", "instr", "length", "hex")
    keeps_text_from_numbers = True
    arrows_take_paths = True
    like_has_escapes = False
    needs_help_with_moments = True
    stores = (Holds.TEXT, Holds.CHAR_32, Holds.DATE, Holds.TIMESTAMP)
    moment = Holds.TIMESTAMP

    def __init__(self, connection: sqlite3.Connection, bind: Callable[[Value], str], filters: Filters) -> None:
        super().__init__()
        self._connection, self._bind, self._filters = connection, bind, filters

    def look_up(self, names: Collection[str]) -> list[TableColumn]:
        wanted = {name.lower() for name in names}
        return [
            TableColumn(schema, table, name, _holds(column_of(name, declared)), bool(may_collate))
            for _, schema, _ in self._rows("PRAGMA database_list")
            for table, may_collate in self._rows(TABLES.format(SQLITE.quote(schema)))
            if table.lower() in wanted
            for name, declared in self._rows("SELECT name, type FROM pragma_table_xinfo(?, ?)", table, schema)
        ]

    @property
    def like_ignores_case(self) -> bool:
        return self._rows("SELECT 'a' LIKE 'A'") == [[1]]

    def is_one_of(self, other: str, owners: Sequence[str]) -> str:
        numbers = [int(owner) for owner in owners if Owner.is_integer(owner) and -(2**63) <= int(owner) < 2**63]
        listed = ", ".join(self._bind(Value(item, type(item))) for item in (*owners, *numbers))
        return f"({other} IN ({listed}) AND +{other} COLLATE BINARY IN ({listed}))"

    def equals_text(self, other: str, text: str) -> str:
        exact = f"CAST({other} AS TEXT) COLLATE BINARY = CAST({text} AS TEXT)"
        return f"({other} IN ({text}, CAST({text} AS INTEGER)) AND {exact})"

    def misreads(self, owner: str) -> bool:
        """SQLite reads an integer of more than 64 bits as a float, which its neighbours share."""
        return Owner.mimics_number(owner) or (Owner.is_integer(owner) and not -(2**63) <= int(owner) < 2**63)

    def confuses(self, column: TableColumn, owner: str) -> bool:
        """Ask SQLite: a UNION drops the lookalikes that the collation of its first part holds to be equal."""
        if not column.has_loose_collation:
            return False
        texts = {owner, owner + " ", re.sub("[A-Za-z]", lambda letter: letter[0].swapcase(), owner)}
        first = f"SELECT {SQLITE.quote(column.name)} FROM {SQLITE.quote(column.schema, column.table)} WHERE 0"
        try:
            return len(self._rows(first + " UNION SELECT ?" * len(texts), *texts)) < len(texts)
        except sqlite3.OperationalError as error:
            if "no such collation" not in str(error):
                raise
            return True

    def compare_moment(self, other: str, operator: str, value: Value) -> str:
        moment = value.value.astimezone(UTC).replace(tzinfo=None) if value.value.tzinfo else value.value
        condition = Condition(SourceColumn(other.strip("()"), Kind.TIMESTAMP), operator, Value(moment, datetime))
        template = nearby_days(condition) + self._filters.template(condition, value.zones and value.zones.source)
        return template.replace("@", other)

    def _rows(self, statement: str, *values: str) -> list[list[Any]]:
        rows = self._connection.execute(statement, values)
        return [[cell.decode(errors="replace") if isinstance(cell, bytes) else cell for cell in row] for row in rows]


def _holds(column: SourceColumn) -> Holds:
    if isinstance(column, Char32Column):
        return Holds.CHAR_32
    return Holds.ANY if isinstance(column, UntypedColumn) else HOLDS.get(column.kind, Holds.OTHER)
