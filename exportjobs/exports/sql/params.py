"""Binding a param so that it means the same wherever it stands.

A `datetime` is an instant in the job's zone, and a `date` is a day that begins at midnight there. A `float` and a
`UUID` are themselves. But columns store one meaning in different forms: an instant in UTC or in the source's zone, a
float in 32 or 64 bits, a UUID with or without hyphens. So a param is bound in the form of all the columns that it can
reach. If those need different forms, the query is refused.
"""

import math
from array import array
from collections.abc import Iterator
from datetime import UTC, date, datetime, time
from functools import partial
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from exportjobs.exports.model.columns import Kind, SourceColumn
from exportjobs.exports.model.conditions import Value, Zones
from exportjobs.exports.model.operands import as_stored
from exportjobs.exports.sql.query import SIGNS, Edit, Query, either
from exportjobs.exports.sql.reach import Holds, Reaches
from exportjobs.exports.sql.rules import Refusal, Rules
from exportjobs.exports.sql.uses import Comparison, Use

MOMENTS = (Holds.TIMESTAMPTZ, Holds.TIMESTAMP, Holds.DATE)
HOLDERS = {
    date: MOMENTS,
    datetime: MOMENTS,
    float: (Holds.FLOAT_32, Holds.FLOAT_64, Holds.EXACT_NUMBER),
    UUID: (Holds.CHAR_32, Holds.TEXT),
}
# These compare a value or pass it on, and leave its type as it is.
KEEPERS = SIGNS | {"in", "between", "case", "row", "select", "result", "is null", "min", "max", "least", "greatest"}
KEEPERS |= {"+", "nullif", "if", "date_add", "date_sub"}
# With these the query itself says which day or zone it means.
CONVERTERS = {"date", "at", "timezone", "convert_tz"}
OPERATORS = {"=": "eq", "in": "eq", "<": "lt", "<=": "lte", ">": "gt", ">=": "gte"}
MIRRORED = {"lt": "gt", "lte": "gte", "gt": "lt", "gte": "lte"}


def fitted(query: Query, use: Use, value: Value, rules: Rules, reaches: Reaches) -> Value:
    """Return the value in the form in which the columns that it is compared with store it."""
    name = query.typed[use.at]
    if rules.needs_help_with_moments and value.kind is datetime and use.taker == "select":
        for column, column_use in reaches.of(use).meetings:
            if column.holds in MOMENTS and column_use and column_use.taker in SIGNS | {"in", "between"}:
                raise Refusal(
                    f"the database would compare {name} as text where this dataset's query selects it; compare"
                    f" {column.name} with {name} itself, or write datetime() around both sides"
                )
    forms = {holds: _form(value, holds) for holds in HOLDERS[value.kind] if holds in rules.stores}
    if not forms or use.taker == "is null" or _all_alike([value, *forms.values()]):
        return value
    if use.casts and use.casts[0].type == "timestamptz":
        return forms.get(Holds.TIMESTAMPTZ, value)
    if use.casts or use.taker in CONVERTERS:
        return value
    needed = [
        value if column_use and _is_converted(column_use, value) else forms[column.holds]
        for column, column_use in reaches.of(use).meetings
        if column.holds in forms
    ]
    if not needed:
        return forms[rules.moment] if value.kind is datetime else value
    if not _all_alike(needed):
        raise Refusal(
            f"{name} can reach columns that store it in different forms where this dataset's query uses it;"
            " there, compare it with one column at a time, each by its table's own name for it"
        )
    if value.kind is date and not _all_alike([value, *needed]) and _needs_a_day(query, use):
        raise Refusal(
            f"the database would count from midnight in UTC where this dataset's query computes with {name};"
            f" there, compare {name} itself, or add an interval to it, or write date({name}) if UTC is meant"
        )
    return next((form for form in needed if form == forms.get(Holds.TIMESTAMPTZ)), needed[0])


def moment_edits(query: Query, comparison: Comparison, values: dict[int, Value], rules: Rules) -> Iterator[Edit]:
    """Have a database with no type for a datetime compare the other side of a plain comparison as one."""

    def moments(side: range) -> list[Value]:
        value = values.get(side.start) if len(side) == 1 else None
        is_moment = value and value.kind is datetime and None not in value.items
        return [Value(item, datetime, zones=value.zones) for item in value.items] if value and is_moment else []

    def written(other: range, options: list[list[tuple[str, Value]]]) -> str:
        test = partial(rules.compare_moment, f"({query.text(other)})")
        passes = either([" AND ".join(test(*each) for each in option) for option in options])
        return f" (NOT {passes}) " if comparison.negated else f" {passes} "

    _, left, sign, _, rights = comparison
    operator = OPERATORS.get(sign, "")
    if sign == "between" and all(map(moments, rights)):
        yield (
            comparison.span,
            partial(written, left, [[("gte", moments(rights[0])[0]), ("lte", moments(rights[1])[0])]]),
        )
    elif operator and all(map(moments, rights)):
        yield comparison.span, partial(written, left, [[(operator, each)] for side in rights for each in moments(side)])
    elif operator and sign != "in" and moments(left):
        yield comparison.span, partial(written, rights[0], [[(MIRRORED.get(operator, operator), moments(left)[0])]])


def _form(value: Value, holds: Holds) -> Value:
    items = [_stored(item, holds, value.zones or Zones("UTC", None)) for item in value.items]
    return value._replace(value=items if value.many else items[0], kind=type(items[0]))


def _stored(item: Any, holds: Holds, zones: Zones) -> Any:
    match holds:
        case Holds.FLOAT_32:
            [narrowed] = array("f", [item])
            return narrowed if math.isfinite(narrowed) else item
        case Holds.CHAR_32:
            return item.hex
        case Holds.DATE if isinstance(item, datetime) and item.tzinfo and 1 < item.year < 9999:
            return item.astimezone(ZoneInfo(zones.job)).replace(tzinfo=None)
        case Holds.TIMESTAMP | Holds.TIMESTAMPTZ:
            column = SourceColumn("", Kind.TIMESTAMP if holds is Holds.TIMESTAMP else Kind.TIMESTAMPTZ)
            moment = as_stored(_as_datetime(item), column, *zones, "params")
            return item if type(item) is date and _in_utc(moment) == _in_utc(item) else moment
    return item


def _all_alike(values: list[Value]) -> bool:
    """Sessions run in UTC, in which a date equals its midnight, and a time with no offset equals one with."""
    return len({tuple(map(_in_utc, value.items)) for value in values}) == 1


def _in_utc(item: Any) -> Any:
    if not isinstance(item, date):
        return item
    moment = _as_datetime(item)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _as_datetime(item: date) -> datetime:
    return item if isinstance(item, datetime) else datetime.combine(item, time())


def _is_converted(column: Use, value: Value) -> bool:
    """Whether the query makes something else of a column. Its functions work in UTC, on the param as it was given."""
    if value.kind is datetime:
        return column.taker in CONVERTERS or any(cast.type in ("date", "timestamp") for cast in column.casts)
    return bool(column.casts) or column.taker not in KEEPERS


def _needs_a_day(query: Query, use: Use) -> bool:
    """Whether the query computes with a date in a way that an instant would not survive, as in `:day + 1`."""
    return use.taker not in KEEPERS or (use.taker == "+" and query.word(use.span.stop + 1) != "interval")
