"""SQLite's statements and filters, in which any cell may hold any type."""

import base64
import re
import sqlite3
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from exportjobs.errors import InvalidRequest
from exportjobs.exports.columns import Kind
from exportjobs.exports.sources.base import Char32Column, UntypedColumn
from exportjobs.exports.sources.sql import SQLITE, Condition, Owner, Select, Sql, Value
from exportjobs.exports.sources.sqlite_blocks import FIRST_ROWID, LAST_ROWID

COMPOUNDS = {"union", "except", "intersect"}
CAST_TO_REAL = r"(?i)\bas\s+(real|float|double)\b"
NUMBER = r"-?\d+(\.\d+)?([eE][+-]?\d{1,3})?"
# Programs write the same moment in several ways. Filled out from these, they compare as moments do.
MOMENTS = {Kind.TIMESTAMP: "0000-00-00 00:00:00.000000", Kind.TIME: "00:00:00.000000"}


class SqliteSql(Sql):
    """Writes for one connection. Values stand in the text as marks, which `bound` takes out."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        super().__init__(SQLITE, self._mark)
        self._values: list[Any] = []
        self.refusal: InvalidRequest | None = None  # why a filter stopped its statement, which `sqlite3` would not say
        connection.create_function("exportjobs_utc", 1, _in_utc, deterministic=True)
        connection.create_function("exportjobs_refuse", 1, self._refuse)

    def bound(self, statement: str) -> tuple[str, list[Any]]:
        """With `?` for each mark. SQLite takes quadratic time over named or numbered placeholders."""
        parts = statement.split("\0")
        return "?".join(parts[::2]), [self._values[int(number)] for number in parts[1::2]]

    def statement(self, select: Select) -> str:
        return self.relation(select.relation) if select.is_as_typed and not select.limit else self.select(select)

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

    def among(self, value: Value, negated: bool = False) -> str:
        if value.kind is Owner:  # IN would disregard its cast
            return f"{'<>' if negated else '='} {self.bind(value)}"
        return super().among(value, negated)

    def condition(self, select: Select, condition: Condition) -> str:
        """SQLite sorts numbers before text, and text before blobs. A bare column beside a bound can use an index."""
        column, operator, operand = condition
        cell = self.column(select, column)
        if operator == "null":
            return self.compare(cell, operator, operand)
        items = operand.value if operator == "in" else [operand.value]

        def test(expression: str, values: list[Any]) -> str:
            return self.compare(expression, operator, operand._replace(value=values if operator == "in" else values[0]))

        if isinstance(column, UntypedColumn):
            numbers = [Decimal(item) if re.fullmatch(NUMBER, item) else item for item in items]
            return f"""({test(cell, numbers)} AND {cell} < '' OR {test(cell, items)} AND {cell} >= '' AND {cell} < x''
                OR {test(cell, list(map(_blob, items)))} AND {cell} >= x'')"""
        if isinstance(column, Char32Column) and (bare := list(map(column.stored, items))) != items:
            # SQLite holds no cell to its declared length, so some may have their hyphens.
            return f"({test(cell, bare)} AND length({cell}) = 32 OR {test(cell, items)} AND length({cell}) <> 32)"
        if column.kind is not Kind.DATE and column.kind not in MOMENTS:
            return test(cell, items)
        # Nothing says whether a number counts seconds, milliseconds or days, or from when.
        case = f"CASE WHEN +{cell} < '' THEN exportjobs_refuse({self.bind(Value(column.name, str))})"
        if zeros := MOMENTS.get(column.kind):
            filled = f"replace({cell}, 'T', ' ') || substr('{zeros}', length({cell}) + 1)"
            moment = f"{case} WHEN substr({cell}, 17) GLOB '*[Z+-]*' THEN exportjobs_utc({cell}) ELSE {filled} END"
            return test(moment, [item.isoformat(timespec="microseconds").replace("T", " ") for item in items])
        on_day = test(f"{case} ELSE substr({cell}, 1, 10) END", items)  # a time may follow the day
        if operator == "ne" or not items:
            return on_day
        first = "''" if operator in ("lt", "lte") else self.bind(Value(min(items), str))
        last = "x''" if operator in ("gt", "gte") else self.bind(Value(f"{max(items)}~", str))
        return f"({cell} BETWEEN {first} AND {last} OR {cell} BETWEEN -9e999 AND 9e999) AND {on_day}"

    def _mark(self, value: Value) -> str:
        mark = f"\0{len(self._values)}\0"
        self._values.append(_stored(value.value))
        # The cast has a computed integer compared as text. A column of integers still compares by value.
        return f"(CAST({mark} AS TEXT) COLLATE BINARY)" if value.kind is Owner else mark

    def _refuse(self, name: str) -> None:
        self.refusal = InvalidRequest(f"where.{name} cannot be used: the column holds numbers, not dates or times")
        raise self.refusal


def _in_utc(cell: Any) -> Any:
    """A timestamp that has an offset, in the form in which the others are compared."""
    try:
        moment = datetime.fromisoformat(cell)
        return (moment.replace(tzinfo=None) - (moment.utcoffset() or timedelta())).isoformat(" ", "microseconds")
    except (TypeError, ValueError, OverflowError):
        return cell


def _blob(text: str) -> bytes | str:
    try:
        return base64.b64decode(text, validate=True)
    except ValueError:
        return text


def _stored(value: Any) -> Any:
    """A value in the form in which Django and SQLAlchemy store it."""
    if isinstance(value, int | Decimal):
        return int(value) if FIRST_ROWID <= value <= LAST_ROWID and value == int(value) else float(Decimal(value))
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC).replace(tzinfo=None)
    return value if value is None or isinstance(value, float | bytes) else str(value)
