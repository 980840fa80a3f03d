"""`where` in SQLite, in which any cell may hold any type. It sorts numbers before text, and text before blobs."""

import base64
import re
import sqlite3
from collections.abc import Callable
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any

from exportjobs.errors import InvalidRequest
from exportjobs.exports.columns import Column, Kind
from exportjobs.exports.sources.base import Char32Column, UntypedColumn
from exportjobs.exports.sources.sql import ORDERINGS, Condition, Value

NUMBER = r"\s*[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d{1,3})?\s*"
DAY_AND_TIME = r"\d{4}-\d\d-\d\d[ T]\d"
HAS_DIGIT = "@ GLOB '*[0-9]*'"  # which a blank or a word has not
NO_MOMENTS = "the column holds numbers, or text that is not an ISO 8601 date or time"
BOOLEAN = """CASE WHEN +@ < '' THEN @
    WHEN lower(@) IN ('true', 't') THEN 1 WHEN lower(@) IN ('false', 'f') THEN 0 ELSE @ END"""
# Programs write the same moment in several ways. Cut or filled out to one length, they compare as moments do.
MOMENTS = {
    Kind.DATE: "WHEN @ GLOB '????-??-??*' THEN substr(@, 1, 10)",
    Kind.TIME: "WHEN @ GLOB '??:??*' AND @ NOT GLOB '*[^0-9:.]*' THEN @ || substr('00:00:00.000000', length(@) + 1)",
    Kind.TIMESTAMP: """
        WHEN @ GLOB '????-??-??[ T]??:??*' AND substr(@, 17) NOT GLOB '*[^0-9:.]*' OR @ GLOB '????-??-??'
        THEN replace(@, 'T', ' ') || substr('0000-00-00 00:00:00.000000', length(@) + 1)""",
}
# As ranges of an index: all that does not begin with a year from 1900 to 2099.
YEARLESS = "@ BETWEEN -9e999 AND '1900-' OR @ BETWEEN '1999~' AND '2000-' OR @ BETWEEN '2099~' AND x''"


class Filters:
    """`bind` and `compare` are those of the statement's `Sql`."""

    def __init__(
        self, connection: sqlite3.Connection, bind: Callable[[Value], str], compare: Callable[[str, str, Value], str]
    ) -> None:
        self._bind, self._compare = bind, compare
        self.refusal: InvalidRequest | None = None  # why a filter stopped its statement, which `sqlite3` would not say
        connection.create_function("exportjobs_utc", 1, _in_utc, deterministic=True)
        connection.create_function("exportjobs_refuse", 1, self._refuse)

    def template(self, condition: Condition) -> str:
        """The SQL, with `@` for the cell. A bare cell beside a bound can use an index."""
        column, operator, operand = condition
        if operator == "null":
            return self._compare("@", operator, operand)
        items = operand.value if operator == "in" else [operand.value]

        def test(expression: str, values: list[Any]) -> str:
            given = values if operator == "in" else values[0]
            return self._compare(expression, operator, operand._replace(value=given))

        if isinstance(column, UntypedColumn):
            return self._untyped(column, operator, items, test)
        if isinstance(column, Char32Column) and (bare := list(map(column.stored, items))) != items:
            # SQLite holds no cell to its declared length, so some may have their hyphens.
            return f"({test('@', bare)} AND length(@) = 32 OR {test('@', items)} AND length(@) <> 32)"
        match column.kind:
            case Kind.INTEGER | Kind.FLOAT | Kind.DECIMAL if operator in ("gt", "gte"):
                return f"{test('@', items)} AND @ < ''"
            case Kind.BOOLEAN:
                return test(BOOLEAN, items)
            case Kind.DATE:
                return f"{self._years(operator, items)} AND {test(self._moment(column, operator), items)}"
            case Kind.TIME | Kind.TIMESTAMP:
                filled = [item.isoformat(timespec="microseconds").replace("T", " ") for item in items]
                return test(self._moment(column, operator), filled)
            case _:
                return test("@", items)

    def _untyped(self, column: Column, operator: str, items: list[str], test: Callable[[str, list[Any]], str]) -> str:
        """Read the operands as each cell's own type."""
        numbers = list(map(_number, items))
        on_numbers, on_text = test("@", numbers), test("@", items)
        if items and all(re.match(DAY_AND_TIME, item) and _in_utc(item) for item in items):
            moment = f"CASE {MOMENTS[Kind.TIMESTAMP]} ELSE coalesce(exportjobs_utc(@), @) END"
            on_text = test(moment, list(map(_in_utc, items)))
        if operator in ORDERINGS and isinstance(numbers[0], str):
            refusal = self._refusing(f"where.{column.name}.{operator} must be a number, as the column holds numbers")
            on_numbers = f"CASE WHEN @ < '' THEN {refusal} END"
        elif operator in ORDERINGS:
            on_text += f" AND {HAS_DIGIT}"
        return f"""({on_numbers} AND @ < '' OR {on_text} AND @ >= '' AND @ < x''
            OR {test("@", list(map(_blob, items)))} AND @ >= x'')"""

    def _moment(self, column: Column, operator: str) -> str:
        """Nothing says what a number counts, or whether 01/02 is in January. A blank or a word is no moment at all."""
        unusual = self._refusing(f"where.{column.name} cannot be used: {NO_MOMENTS}")
        if column.kind is Kind.TIMESTAMP:
            unusual = f"coalesce(exportjobs_utc(@), {unusual})"
        return f"""CASE {MOMENTS[column.kind]} WHEN {HAS_DIGIT} THEN {unusual}
            WHEN {int(operator == "ne")} OR @ LIKE '%infinity' THEN @ END"""

    def _years(self, operator: str, days: list[date]) -> str:
        """Lets an index pass over the cells that begin with another year, however they go on."""
        if operator == "ne" or not days:
            return "1"
        first = 0 if operator in ("lt", "lte") else min(days).year - 1
        last = 9999 if operator in ("gt", "gte") else max(days).year
        return f"(@ BETWEEN '{first:04}~' AND '{last:04}~' OR {YEARLESS})"

    def _refusing(self, message: str) -> str:
        return f"exportjobs_refuse({self._bind(Value(message, str))})"

    def _refuse(self, message: str) -> None:
        self.refusal = InvalidRequest(message)
        raise self.refusal


def _in_utc(cell: Any) -> Any:
    """A timestamp that has an offset, in the form in which the others are compared."""
    try:
        moment = datetime.fromisoformat(cell)
        return (moment.replace(tzinfo=None) - (moment.utcoffset() or timedelta())).isoformat(" ", "microseconds")
    except (TypeError, ValueError):
        return None
    except OverflowError:
        return cell


def _number(text: str) -> Decimal | int | str:
    return Decimal(text) if re.fullmatch(NUMBER, text) else {"true": 1, "false": 0}.get(text.lower(), text)


def _blob(text: str) -> bytes | str:
    try:
        return base64.b64decode(text, validate=True)
    except ValueError:
        return text
