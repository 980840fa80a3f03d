"""PostgreSQL's statements and filters. COPY takes no bound values, so each value is a literal that libpq quotes."""

from collections.abc import Callable, Iterable
from datetime import date, datetime
from decimal import Decimal
from functools import cached_property
from uuid import UUID

from exportjobs.exports.model.columns import SourceColumn
from exportjobs.exports.model.text_patterns import TextPattern
from exportjobs.exports.sources.postgres.owners import PostgresRules
from exportjobs.exports.sources.postgres.pages import with_clause
from exportjobs.exports.sources.postgres.transaction import ReadTransaction
from exportjobs.exports.sources.postgres.types import CastColumn, CustomColumn
from exportjobs.exports.sql.select import COMPARISONS, POSTGRES, Condition, Owner, Select, Sql, Value

SQL_TYPES = {bool: "boolean", float: "float8", Decimal: "numeric", date: "date", datetime: "timestamptz", UUID: "uuid"}


class PostgresSql(Sql):
    def __init__(self, quote: Callable[[str], str], transaction: ReadTransaction) -> None:
        super().__init__(POSTGRES, self._literal)
        self._quote, self._transaction = quote, transaction
        self.rules = PostgresRules(transaction, self.bind)

    def value(self, select: Select, column: SourceColumn) -> str:
        name = self.column(select, column)
        return column.template.format(name) if isinstance(column, CastColumn) else name

    def source(self, select: Select) -> tuple[str, str]:
        prefix, source = super().source(select)
        return with_clause(select.pages) if select.pages and select.relation.query else prefix, source

    def tests(self, select: Select) -> list[str]:
        return ([select.pages.test] if select.pages and select.relation.table else []) + super().tests(select)

    def condition(self, select: Select, condition: Condition) -> str:
        column, operator, operand = condition
        cell = self.value(select, column)
        if operator == "matches":
            return self._matches(cell, operand.value)
        if isinstance(column, CustomColumn) and operator != "null":
            return self._custom(cell, column, operator, operand)
        if operand.kind is float:  # As text it takes the column's own width: 0.1 as a double equals no `real`.
            operand = operand._replace(kind=str)
        return self.compare(cell, operator, operand)

    def requested_order(self, select: Select, column: SourceColumn, descending: bool) -> str:
        """Return the terms for a request's key, in a form for which an index can still give the order."""
        return f"{self.requested_key(select, column)}{' DESC' * descending} NULLS LAST"

    def by_code_point(self, expression: str) -> str:
        return f'{_text(expression)} COLLATE "C"' if self._encoding == "UTF8" else self._utf8(expression)

    def _matches(self, expression: str, pattern: TextPattern) -> str:
        """Another encoding may lack some of a letter's forms, and then the server would refuse the pattern."""
        if self._encoding == "UTF8":
            return f"{self.by_code_point(expression)} ~ {self._quote(pattern.regex())}"
        return f"encode({self._utf8(expression)}, 'hex') ~ {self._quote(pattern.hex_regex())}"

    def _utf8(self, expression: str) -> str:
        """A database in SQL_ASCII does not know what its bytes mean, and they are exported as UTF-8."""
        return f"convert_to({_text(expression)}, '{'SQL_ASCII' if self._encoding == 'SQL_ASCII' else 'UTF8'}')"

    @cached_property
    def _encoding(self) -> str:
        return self._transaction.value("SHOW server_encoding").decode()

    def _custom(self, cell: str, column: CustomColumn, operator: str, operand: Value) -> str:
        """Name the type's operator in full. Where that is not allowed, compare arrays, which find it by themselves."""
        items = self._quote(_array(operand.value if operator == "in" else [operand.value]))
        if column.type is None:
            return f"({cell} IS NOT NULL AND ARRAY[{cell}] {COMPARISONS.get(operator, '<@')} {items})"
        other = f"ANY({items})" if operator == "in" else self.bind(operand)
        return f"CAST({cell} AS {column.type}) OPERATOR({column.schema}.{COMPARISONS.get(operator, '=')}) {other}"

    def _literal(self, value: Value) -> str:
        """Return a value's SQL. Text gets no cast, so that it takes the type of what it is compared with."""
        given, kind, many, _ = value
        if kind is int and given is not None and not many:
            return f"({given:d})"
        items = given if isinstance(given, list) else [given]
        texts = [None if item is None else rf"\x{item.hex()}" if kind is bytes else str(item) for item in items]
        text = _array(texts) if isinstance(given, list) else texts[0]
        literal = "NULL" if text is None else self._quote(text)
        name = SQL_TYPES.get(kind)
        if kind is int:
            name = "bigint" if many else "integer"
        elif kind is datetime and given and all(item.tzinfo is None for item in items):
            name = "timestamp"
        elif kind is Owner and any(item and (item.endswith(" ") or Owner.mimics_number(item)) for item in texts):
            name = "text"  # An integer or `char(n)` would take it for another owner.
        return f"CAST({literal} AS {name}{'[]' * many})" if name else f"({literal})"


def _text(expression: str) -> str:
    """`concat` gives any type's text as the file has it, but it makes empty text of a NULL."""
    return f"(CASE WHEN num_nulls({expression}) = 0 THEN concat({expression}) END)"


def _array(texts: Iterable[str | None]) -> str:
    items = ("NULL" if text is None else '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"' for text in texts)
    return "{" + ",".join(items) + "}"
