"""What to read, and the SQL for it in each dialect."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from exportjobs.exports.model.columns import Kind, SourceColumn
from exportjobs.exports.model.conditions import COMPARISONS, ORDERINGS, AnyOf, Condition, Owner, Value
from exportjobs.exports.sql.binding import Bind, among, bound_query
from exportjobs.exports.sql.lexer import MYSQL, POSTGRES, SQLITE, Dialect
from exportjobs.exports.sql.query import either
from exportjobs.exports.sql.rules import Rules

__all__ = [
    "COMPARISONS",
    "MYSQL",
    "ORDERINGS",
    "POSTGRES",
    "SQLITE",
    "AnyOf",
    "Condition",
    "Dialect",
    "Owner",
    "Relation",
    "Select",
    "Sql",
    "Value",
]


@dataclass(frozen=True)
class Relation:
    """A table, or a query with the values of its params."""

    table: tuple[str, ...] = ()
    query: str = ""
    params: Mapping[str, Value] = field(default_factory=dict)


class Pages(NamedTuple):
    """A range of the pages of the one PostgreSQL table that a statement reads."""

    table: tuple[str, ...]
    test: str  # The SQL condition that the rows on those pages meet.


@dataclass(frozen=True)
class Select:
    relation: Relation
    available: tuple[SourceColumn, ...]  # All of the relation's columns, in its order.
    columns: tuple[SourceColumn, ...]  # The columns to read.
    where: tuple[Condition | AnyOf, ...] = ()
    order: tuple[tuple[SourceColumn, bool], ...] = ()  # Each column, and whether it descends.
    limit: int | None = None  # With 0, no rows are read.
    offset: int | None = None
    is_one_block: bool = False  # A hint that the rows are a range of a key, sized to fill about one block.
    for_csv: bool = False  # Whether the database may send finished CSV. `can_pass_through` decides that.
    csv_timezone: str = "UTC"  # With `for_csv`, the zone in which the file has its times.
    native_times: bool = False  # A hint that timestamps will be computed with, and not written as they come.
    pages: Pages | None = None
    timezone: str | None = None  # The zone of the timestamps that are stored with none, if it is known.
    # How many of the first keys in `order` come from the request. Every source sorts those alike.
    requested_keys: int = 0

    @cached_property
    def positions(self) -> dict[str, int]:
        return {column.name: index for index, column in enumerate(self.available)}

    @cached_property
    def namesakes(self) -> Counter[str]:
        return Counter(column.name.lower() for column in self.available)

    @property
    def is_as_typed(self) -> bool:
        """Whether this is a query's own rows and columns, in its own order, but for any limit."""
        return bool(self.relation.query) and self.columns == self.available and not (self.where or self.order)


class Sql:
    """Writes one statement, whole or clause by clause.

    `bind` gives the SQL that stands for a value: a numbered placeholder, or the driver's own literal. The text that
    comes out is final, so a `%` in it must not be read as a placeholder.
    """

    rules: Rules | None = None

    def __init__(self, dialect: Dialect, bind: Bind) -> None:
        self.dialect, self.bind = dialect, bind

    def relation(self, relation: Relation) -> str:
        """Return a statement for all of a relation."""
        if relation.table:
            return f"SELECT * FROM {self.dialect.quote(*relation.table)}"
        return bound_query(self.dialect, relation.query, relation.params, self.bind, self.rules)

    def select(self, select: Select, expressions: Sequence[str] | None = None) -> str:
        """Return the whole statement. `expressions`, built on `column`, take the place of the plain columns."""
        prefix, source = self.source(select)
        listed = ", ".join(expressions or [self.column(select, column) for column in select.columns])
        where = " AND ".join(self.tests(select))
        clauses = {"WHERE": where, "ORDER BY": self.order(select), "LIMIT": select.limit, "OFFSET": select.offset}
        tail = "".join(f" {keyword} {clause}" for keyword, clause in clauses.items() if clause not in ("", None))
        return f"{prefix}SELECT {listed} FROM {source}{tail}"

    def source(self, select: Select) -> tuple[str, str]:
        """Return what must stand before SELECT, and what stands after FROM. The rows are named `q`."""
        if select.relation.table:
            return "", f"{self.dialect.quote(*select.relation.table)} AS q"
        query = self.subquery(select)
        names = ", ".join(self.alias(select, column) for column in select.available)
        if self.dialect.names_subquery_columns:
            return "", f"({query}) AS q({names})"
        return f"WITH exportjobs_rows({names}) AS ({query}) ", "exportjobs_rows AS q"

    def subquery(self, select: Select) -> str:
        """Return the query in a form that gives the same rows in parentheses as it does alone."""
        return self.relation(select.relation)

    def column(self, select: Select, column: SourceColumn) -> str:
        if select.relation.table:
            return f"q.{self.dialect.quote(column.name)}"
        return f"q.{self.alias(select, column)}"

    def alias(self, select: Select, column: SourceColumn) -> str:
        """A query's columns go by position, since its own names may repeat."""
        return f"exportjobs_{select.positions[column.name]}"

    def order(self, select: Select) -> str:
        requested, own = select.order[: select.requested_keys], select.order[select.requested_keys :]
        terms = [self.requested_order(select, column, descending) for column, descending in requested]
        return ", ".join(terms + [self.sort_key(select, column) + " DESC" * descending for column, descending in own])

    def requested_order(self, select: Select, column: SourceColumn, descending: bool) -> str:
        """Return the terms for a request's key, which put NULLs last in both directions."""
        is_null = self.condition(select, Condition(column, "null", Value(True, bool)))
        return f"({is_null}), {self.requested_key(select, column)}{' DESC' * descending}"

    def requested_key(self, select: Select, column: SourceColumn) -> str:
        key = self.sort_key(select, column)
        return self.by_code_point(key) if column.kind is Kind.TEXT else key

    def by_code_point(self, expression: str) -> str:
        """Return a key that sorts text by its code points, whatever its collation."""
        raise NotImplementedError

    def sort_key(self, select: Select, column: SourceColumn) -> str:
        return self.column(select, column)

    def tests(self, select: Select) -> list[str]:
        return [self.test(select, test) for test in select.where]

    def test(self, select: Select, test: Condition | AnyOf) -> str:
        if isinstance(test, Condition):
            return self.condition(select, test)
        passes = either([" AND ".join(self.test(select, each) for each in option) for option in test.options])
        if not test.negated:
            return passes
        has_value = self.condition(select, Condition(test.column, "null", Value(False, bool)))
        return f"{has_value} AND NOT coalesce({passes}, 1 = 0)"

    def condition(self, select: Select, condition: Condition) -> str:
        return self.compare(self.column(select, condition.column), condition.operator, condition.operand)

    def compare(self, expression: str, operator: str, operand: Value) -> str:
        if operator == "null":
            return f"{expression} IS {'' if operand.value else 'NOT '}NULL"
        if operator == "in":
            return f"{expression} {among(self.dialect, operand, self.bind)}"
        return f"{expression} {COMPARISONS[operator]} {self.bind(operand)}"
