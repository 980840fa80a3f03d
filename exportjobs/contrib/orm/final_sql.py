"""Taking a statement's final SQL from an ORM, while the host's hooks around it are in force."""

from collections.abc import Callable
from typing import Any, NamedTuple

from exportjobs.contrib.orm.query import Declined, Statement
from exportjobs.contrib.orm.spool import is_one_query


class FinalSql(NamedTuple):
    sql: str
    params: Any
    cursor: Any  # The driver's.
    names: list[str]  # The names of the SQL's own columns.

    def position(self, place: int | str) -> int:
        return place if isinstance(place, int) else self.names.index(place)


def take(statement: Statement, use: Callable[[FinalSql], object]) -> None:
    """Call `use` at the moment when the driver would run the SQL. It is not called if no row can match."""
    statement.send(lambda cursor: _Cursor(cursor, use))


class _Cursor:
    """The ORM and the host's hooks see a statement that succeeds and has no rows."""

    def __init__(self, cursor: Any, use: Callable[[FinalSql], object]) -> None:
        self._cursor, self._use = cursor, use

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cursor, name)

    def execute(self, sql: str, params: Any = None) -> "_Cursor":
        if not is_one_query(sql) or getattr(self._cursor, "name", None):
            raise Declined
        self._cursor.execute(f"SELECT * FROM ({sql}\n) q LIMIT 0", params)
        self._use(FinalSql(sql, params, self._cursor, [column[0] for column in self._cursor.description]))
        return self
