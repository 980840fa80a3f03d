"""`where` in SQLite, in which any cell may hold any type. It sorts numbers before text, and text before blobs."""

import base64
import re
import sqlite3
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

from exportjobs.errors import ExportJobsError, invalid
from exportjobs.exports.model.columns import Char32Column, Kind, SourceColumn, StampColumn, UntypedColumn
from exportjobs.exports.model.filters import TEXT_ONLY
from exportjobs.exports.sources.base import NUMBER, is_number_or_moment
from exportjobs.exports.sources.source_state import STAMP_CURE
from exportjobs.exports.sql.select import ORDERINGS, Condition, Value

DAY, DAY_AND_TIME = r"\d{4}-\d\d-\d\d", r"\d{4}-\d\d-\d\d[ T]\d"
HAS_DIGIT = "@ GLOB '*[0-9]*'"  # A blank or a word has none.
NO_MOMENTS = "the column holds numbers, or text that is not an ISO 8601 date or time"
BOOLEAN = """CASE WHEN +@ < '' THEN @
    WHEN lower(@) IN ('true', 't') THEN 1 WHEN lower(@) IN ('false', 'f') THEN 0 ELSE @ END"""
# Programs write the same moment in several ways. Cut or filled out to one length, they compare as moments do.
MOMENTS = {
    Kind.DATE: "WHEN @ GLOB '????-??-??*' THEN substr(@, 1, 10)",
    Kind.TIME: """WHEN @ GLOB '??:??*' AND @ NOT GLOB '*[^0-9:.]*'
        THEN substr(@, 1, 15) || substr('00:00:00.000000', length(@) + 1)""",
    Kind.TIMESTAMP: """
        WHEN @ GLOB '????-??-??[ T]??:??*' AND substr(@, 17) NOT GLOB '*[^0-9:.]*' AND substr(@, 12, 2) <> '24'
            OR @ GLOB '????-??-??'
        THEN replace(substr(@, 1, 26), 'T', ' ') || substr('0000-00-00 00:00:00.000000', length(@) + 1)""",
}
# A cell for SQLite's own date functions, which read a number as a Julian day. These are the years 1 to 9999.
READABLE = "CASE WHEN +@ >= '' OR +@ BETWEEN 1721425.5 AND 5373484.5 THEN @ END"
# A cell that does not begin as a date does, or whose day or time of day does not exist.
NO_TIME = """ltrim(@) NOT GLOB '[0-9][0-9][0-9][0-9]*' OR substr(@, 1, 4) = '0000'
    OR @ GLOB '????-??-??*' AND date(substr(@, 1, 10), '+0 days') IS NOT substr(@, 1, 10)
    OR @ GLOB '????-??-??[ T]??:??*' AND time(substr(@, 12, 5)) IS NULL"""
# A cell that is surely a time. This is much cheaper than NO_TIME. SQLite lets any month have 31 days.
PLAIN_TIME = "@ GLOB '[1-9]???-??-??*' AND substr(@, 9, 2) < '29' AND julianday(@) IS NOT NULL"
IS_EPOCH = "CAST(@ AS REAL) > 5373484.5"  # It is too large for a Julian day, so it must count from 1970.
# As ranges of an index: all that does not begin with a year from 1900 to 2099.
YEARLESS = "@ BETWEEN -9e999 AND '1900-' OR @ BETWEEN '1999~' AND '2000-' OR @ BETWEEN '2099~' AND x''"


class Filters:
    """`bind` and `compare` are those of the statement's `Sql`."""

    def __init__(
        self, connection: sqlite3.Connection, bind: Callable[[Value], str], compare: Callable[[str, str, Value], str]
    ) -> None:
        self._bind, self._compare = bind, compare
        self.refusal: ExportJobsError | None = None  # Why a statement was stopped, which `sqlite3` would not say.
        connection.create_function("exportjobs_moment", 3, _moment, deterministic=True)
        connection.create_collation("exportjobs_moments", _compare_moments)
        connection.create_function("exportjobs_refuse", 2, self._refuse)

    def sort_key(self, column: SourceColumn, timezone: str | None) -> str:
        """Return the SQL, with `@` for the cell, that sorts timestamps as a filter compares them."""
        return self.requested_key(column, timezone) if column.kind is Kind.TIMESTAMP else "@"

    def requested_key(self, column: SourceColumn, timezone: str | None) -> str:
        """Return the SQL for a request's sort key, which reads every spelling of a boolean, a date and a time."""
        if column.kind in MOMENTS:
            return f"CASE {MOMENTS[column.kind]} ELSE coalesce({self._unusual(column.kind, timezone)}, @) END"
        return BOOLEAN if column.kind is Kind.BOOLEAN else "@"

    def template(self, condition: Condition, timezone: str | None) -> str:
        """Return the SQL, with `@` for the cell. A bare cell beside a bound can use an index."""
        column, operator, operand = condition
        if isinstance(column, StampColumn):
            return self._stamp(condition, timezone)
        if operator == "null":
            return self._compare("@", operator, operand)
        if operator == "matches":  # Only a column with no type can hold a number here.
            refusal = self._refusing(f"where.{column.name}", TEXT_ONLY)
            pattern = self._bind(Value(operand.value.glob(), str))
            return f"CASE WHEN +@ < '' THEN {refusal} ELSE typeof(@) = 'text' AND @ GLOB {pattern} END"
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
                return f"{self._years(operator, items)} AND {test(self._moment(column, operator, timezone), items)}"
            case Kind.TIME | Kind.TIMESTAMP:
                filled = [item.isoformat(timespec="microseconds").replace("T", " ") for item in items]
                return test(self._moment(column, operator, timezone), filled)
            case _:
                return test("@", items)

    def _untyped(
        self, column: SourceColumn, operator: str, items: list[str], test: Callable[[str, list[Any]], str]
    ) -> str:
        """Read the operands as each cell's own type."""
        numbers = list(map(_number, items))
        on_numbers, on_text = test("@", numbers), test("@", items)
        if items and all(re.fullmatch(DAY, item) for item in items):
            on_text = test("CASE WHEN @ GLOB '????-??-??[ T]??:??*' THEN substr(@, 1, 10) ELSE @ END", items)
        elif items and all(re.match(DAY_AND_TIME, item) and _moment(item) for item in items):
            moment = f"CASE {MOMENTS[Kind.TIMESTAMP]} ELSE coalesce(exportjobs_moment(@, NULL, NULL), @) END"
            on_text = test(moment, list(map(_moment, items)))
        if operator in ORDERINGS and isinstance(numbers[0], str):
            refusal = self._refusing(f"where.{column.name}.{operator}", "must be a number, as the column holds numbers")
            on_numbers = f"CASE WHEN @ < '' THEN {refusal} END"
        if operator in ORDERINGS and is_number_or_moment(items[0]):
            on_text += f" AND {HAS_DIGIT}"
        return f"""({on_numbers} AND @ < '' OR {on_text} AND @ >= '' AND @ < x''
            OR {test("@", list(map(_blob, items)))} AND @ >= x'')"""

    def _moment(self, column: SourceColumn, operator: str, timezone: str | None) -> str:
        """Return the SQL that reads a cell as a date or time. It fails on a cell such as 01/02, which is ambiguous."""
        refusal = self._refusing(f"where.{column.name}", f"cannot be used: {NO_MOMENTS}")
        return f"""CASE {MOMENTS[column.kind]} WHEN {HAS_DIGIT}
            THEN coalesce({self._unusual(column.kind, timezone)}, {refusal})
            WHEN {int(operator == "ne")} OR @ LIKE '%infinity' THEN @ END"""

    def _stamp(self, condition: Condition, timezone: str | None) -> str:
        """Test a `changed_by` column."""
        column, operator, operand = condition
        refusal = self._refusing("changed_by", f"holds numbers, but {STAMP_CURE}")
        zone = timezone if column.kind is Kind.TIMESTAMP else None
        unusual = f"coalesce({self._unusual(Kind.TIMESTAMP, zone)}, CASE WHEN {IS_EPOCH} THEN {refusal} END)"
        moment = f"CASE WHEN {NO_TIME} THEN NULL {MOMENTS[Kind.TIMESTAMP]} ELSE {unusual} END"
        if operator == "null":
            return f"(NOT coalesce({PLAIN_TIME}, 0) AND {self._compare(moment, operator, operand)})"
        bound = _moment(operand.value.isoformat())
        test = self._compare(moment, operator, Value(bound, str))
        if operator != "gte" or bound < "0002":
            return test
        # Most cells are passed over by their day alone. An offset can move a cell by a day or two.
        first_day = date.fromisoformat(bound[:10]) - timedelta(2)
        return f"((+@ >= '{first_day}' OR @ NOT GLOB '????-??-??*') AND {test})"

    def _unusual(self, kind: Kind, timezone: str | None) -> str:
        """Return the SQL for a cell in any other spelling that SQLite or Python reads. It is NULL if neither does."""
        if kind is Kind.DATE:
            return f"CASE WHEN +@ < '' THEN date({READABLE}) END"
        zone = "NULL" if kind is Kind.TIME else self._bind(Value(timezone, str))
        moment = f"exportjobs_moment(@, strftime('%Y-%m-%d %H:%M:%f', julianday({READABLE})), {zone})"
        return f"substr({moment}, 12)" if kind is Kind.TIME else moment

    def _years(self, operator: str, days: list[date]) -> str:
        """Return a looser test, by which an index can skip the cells that begin with another year."""
        if operator == "ne" or not days:
            return "1"
        first = 0 if operator in ("lt", "lte") else min(days).year - 1
        last = 9999 if operator in ("gt", "gte") else max(days).year
        return f"(@ BETWEEN '{first:04}~' AND '{last:04}~' OR {YEARLESS})"

    def _refusing(self, field: str, complaint: str) -> str:
        return f"exportjobs_refuse({self._bind(Value(field, str))}, {self._bind(Value(complaint, str))})"

    def _refuse(self, field: str, complaint: str) -> None:
        self.refusal = invalid(field, complaint)
        raise self.refusal


def nearby_days(condition: Condition) -> str:
    """Return a looser test that lets a query go on using its index. An offset can move a cell by a day or two."""
    _, operator, (moment, *_) = condition
    if not 1 < moment.year < 9999:
        return ""
    first = "" if operator in ("lt", "lte") else (moment - timedelta(2)).date()
    last = "~" if operator in ("gt", "gte") else (moment + timedelta(3)).date()
    return f"(@ BETWEEN '{first}' AND '{last}' OR @ BETWEEN -9e999 AND 9e999) AND "


def _compare_moments(left: str, right: str) -> int:
    """The collation of a datetime param that stands inside a longer expression."""
    left, right = _moment(left) or left, _moment(right) or right
    return (left > right) - (left < right)


def _moment(cell: Any, as_sqlite_reads: str | None = None, timezone: str | None = None) -> Any:
    """Return a timestamp in the form, and the zone, in which those that have no offset are compared.

    SQLite reads more spellings than Python does, but only to the millisecond, so Python is asked first.
    """
    try:
        moment = datetime.fromisoformat(re.sub(r"\s+(?=[-+Z]|$)", "", cell.upper()))
    except (AttributeError, TypeError, ValueError):
        if as_sqlite_reads is None or as_sqlite_reads < "0001":
            return None
        moment = datetime.fromisoformat(as_sqlite_reads)
        if re.search(r"(?i)(z|:\d\d\S*\s*[-+]\d\d:\d\d)\s*$", str(cell)):
            moment = moment.replace(tzinfo=UTC)
    try:
        if moment.tzinfo:
            moment = moment.astimezone(ZoneInfo(timezone) if timezone else UTC).replace(tzinfo=None)
    except OverflowError:
        return cell
    return moment.isoformat(" ", "microseconds")


def _number(text: str) -> Decimal | int | str:
    return Decimal(text) if re.fullmatch(NUMBER, text) else {"true": 1, "false": 0}.get(text.lower(), text)


def _blob(text: str) -> bytes | str:
    try:
        return base64.b64decode(text, validate=True)
    except ValueError:
        return text
