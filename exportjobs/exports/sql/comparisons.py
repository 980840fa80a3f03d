"""Making a query's params mean what the same values would mean in a filter.

A param is bound before the database knows its column. So a time could be read in the wrong zone, a float would never
equal a 32-bit column, and a UUID would miss its digits in `char(32)`. Here each such param is matched with the column
that it is compared with. A plain comparison, such as `o.placed >= :since`, is then written as a filter is. Within any
other expression, only a time's zone is settled.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, time
from itertools import pairwise, product
from typing import Any, NamedTuple
from uuid import UUID

from exportjobs.errors import JobError
from exportjobs.exports.model.columns import Char32Column, Kind, SourceColumn, UntypedColumn
from exportjobs.exports.model.operands import as_stored
from exportjobs.exports.sources.base import Session, bad_query
from exportjobs.exports.sql.select import (
    COMPARISONS,
    SQLITE,
    AnyOf,
    Comparison,
    Condition,
    Dialect,
    Owner,
    Relation,
    Value,
)

TIMESTAMPS = (Kind.TIMESTAMP, Kind.TIMESTAMPTZ)
OPERATORS = {sign: operator for operator, sign in COMPARISONS.items()} | {"==": "eq", "!=": "ne"}
MIRRORED = {"lt": "gt", "lte": "gte", "gt": "lt", "gte": "lte"}
CLAUSES = {"select", "values", "from", "join", "on", "where", "group", "having", "order", "limit", "window"}
STARTS = {"select", "on", "when"}
ENDS = {"then", "group", "order", "limit", "offset", "fetch", "window", "union", "except", "intersect", ";"}
ENDS |= {"join", "left", "right", "inner", "full", "cross"}
CONVERTERS = {"zone", "timezone", "convert_tz", "date", "timestamp"}  # After one, the column's own zone says nothing.

# These match the query's outline, in which each token is one character: `n` for a name, `p` for the param in question,
# `q` for any other param, `s` and `e` for `STARTS` and `ENDS`, and the marks in `OUTLINE`.
_CELL = r"(?P<cell>(?:n\.)*n)"
_SIGN = r"(?P<sign>[<>=~]+)"
PLAIN = [
    re.compile(rf"(?<=[sw&|!(]){form}(?=[ew&|)]|$)")
    for form in (
        f"{_CELL}{_SIGN}p",
        f"p{_SIGN}{_CELL}",
        rf"{_CELL}(?P<negated>!?)i(?:\(p\)|p)",
        f"{_CELL}b(?:p&[pq]|q&p)",
    )
]
TABLE = re.compile(r"(?P<name>(?:n\.)*n)(?![.(])(?:a?n)?")
OUTLINE = {"and": "&", "or": "|", "not": "!", "between": "b", "in": "i", "!": "~", "as": "a", "from": "f"}
OUTLINE |= {"where": "w", "having": "w"}


class Zones(NamedTuple):
    request: str
    source: str | None


def with_comparisons(session: Session, dialect: Dialect, relation: Relation, zones: Zones) -> Relation:
    """Return the relation, with each param that needs it fitted to the column that it meets."""
    names = [name for name, value in relation.params.items() if _needs_column(value, dialect, zones)]
    query = _Query(dialect, relation, zones)
    if not (places := [at for at, word in enumerate(query.words) if word[:1] == ":" and word[1:] in names]):
        return relation
    query.find_columns(session)
    for at in places:
        query.fit(at)
    return replace(relation, query="".join(query.tokens), params=query.params)


def plain_equalities(dialect: Dialect, query: str) -> dict[int, range]:
    """Find each `column = :name` and `column in :name`. Return its tokens' places, by the place of its param."""
    return dict(_Query(dialect, Relation(query=query), Zones("UTC", None)).equalities())


def passed_on(owner: str) -> JobError:
    """The refusal of a query in which an owner would lose its exact collation on the way to a comparison."""
    return bad_query(
        f"the database might compare {owner} inexactly, since a subquery of this dataset's query returns it;"
        f" write {owner} itself wherever that result is used"
    )


def _needs_column(value: Value, dialect: Dialect, zones: Zones) -> bool:
    if value.value in (None, []):
        return False
    has_zones = zones != ("UTC", None)
    kinds = {float: True, UUID: not dialect.has_arrays, Owner: dialect is SQLITE, date: has_zones}
    return (kinds | {datetime: has_zones or dialect is SQLITE}).get(value.kind, False)


def _mimics_number(value: Value) -> bool:
    return value.kind is Owner and any(map(Owner.mimics_number, value.value if value.many else [value.value]))


class _Query:
    def __init__(self, dialect: Dialect, relation: Relation, zones: Zones) -> None:
        self.tokens, self.params = list(dialect.tokens(relation.query)), dict(relation.params)
        self._dialect, self._zones, self._values = dialect, zones, relation.params
        self._code = [at for at, token in enumerate(self.tokens) if not dialect.is_blank(token)]
        self._typed = [self.tokens[at] for at in self._code]
        self.words = [token if token.startswith(":") else token.lower() for token in self._typed]
        self._outline = "".join(map(_outlined, self.words))
        self._tables: list[tuple[str, dict[str, SourceColumn]]] = []  # Each one's alias, and its columns.
        self._rewritten: set[int] = set()

    def find_columns(self, session: Session) -> None:
        named = list(self._named_tables())
        found = {}
        with suppress(JobError):
            found = session.describe_tables(list({table for table, _ in named}))
        for table, alias in named:
            with suppress(JobError):  # It is a function, or a WITH query.
                columns = found.get(table) or session.describe(Relation(table))
                self._tables.append((alias, {column.name.lower(): column for column in columns}))

    def fit(self, at: int) -> None:
        if at in self._rewritten:
            return
        for found in self._plain(at):
            if (column := self._column(found.end("cell") - 1)) and self._rewrite(found, column):
                return
        value = self._value(at)
        if _mimics_number(value) and self.words[max(at - 2, 0) : at] != ["cast", "("]:
            name = self.words[at]
            raise bad_query(
                f"the database might take {name} for another owner's number where this dataset's query uses it;"
                f" compare it directly with a table's column, or write cast({name} as text) if it meets only text"
            )
        if value.kind is datetime and (column := self._column_near(at)):
            self._replace(range(at, at + 1), self._stored(value, column))

    def equalities(self) -> Iterator[tuple[int, range]]:
        for at in (at for at, mark in enumerate(self._outline) if mark == "q"):
            for found in self._plain(at):
                if found[0].strip("n.p()") in ("=", "i") and not self._ends_between(found.start() - 1):
                    yield self._code[at], range(self._code[found.start()], self._code[found.end() - 1] + 1)

    def _plain(self, at: int) -> Iterator[re.Match[str]]:
        """Yield the plain comparisons in which this param stands."""
        outline = f"{self._outline[:at]}p{self._outline[at + 1 :]}"
        return (found for pattern in PLAIN for found in pattern.finditer(outline))

    def _rewrite(self, found: re.Match[str], column: SourceColumn) -> bool:
        places = [at for at in range(*found.span()) if self._outline[at] == "q"]
        if "sign" in found.re.groupindex:
            operator = OPERATORS.get("".join(self.words[slice(*found.span("sign"))]), "")
            operators = [MIRRORED.get(operator, operator) if places[0] == found.start() else operator]
        else:
            operators = ["gte", "lte"] if len(places) == 2 else ["in"]
        tests = [self._test(column, operator, self._value(at)) for operator, at in zip(operators, places, strict=True)]
        if not all(tests) or self._ends_between(found.start() - 1):
            return False
        cell = "".join(self._typed[slice(*found.span("cell"))])
        options = tuple(product(*tests))
        test = AnyOf(column, options, negated=bool(found.groupdict().get("negated")))
        self._replace(range(*found.span()), Value(Comparison(cell, test, self._zones.source), Comparison))
        return True

    def _test(self, column: SourceColumn, operator: str, value: Value) -> tuple[Condition, ...]:
        """Return the conditions of which one must hold, or none if the comparison is right as it is typed."""
        if not operator or value.value in (None, []) or (value.many and operator != "in"):
            return ()
        if value.kind is Owner:  # SQLite never takes text for a number in a column with no type.
            owners = value.value if value.many else [value.value]
            numbers = [int(owner) for owner in owners if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", owner)]
            is_untyped = isinstance(column, UntypedColumn)
            if not (((is_untyped and numbers) or _mimics_number(value)) and operator in ("eq", "in")):
                return ()
            as_text, as_number = SourceColumn(column.name, Kind.TEXT), SourceColumn(column.name, Kind.INTEGER)
            if column.kind is not Kind.TEXT:  # A column of numbers would read `007` as 7.
                return (Condition(as_number, "in", Value(numbers, int)),)
            texts = (Condition(as_text, "eq", Value(owner, Owner)) for owner in owners)
            return *texts, *(Condition(as_number, "eq", Value(number, int)) for number in numbers)
        if value.kind in (date, datetime) and column.kind in TIMESTAMPS:
            value = self._stored(value, column)
        elif value.kind is UUID and isinstance(column, Char32Column):
            value = Value([*map(str, value.value)] if value.many else str(value.value), str)
        elif not (value.kind is float and column.kind is Kind.FLOAT):
            return ()
        given = [value.value] if operator == "in" and not isinstance(value.value, list) else value.value
        return (Condition(column, operator, Value(given, value.kind)),)

    def _stored(self, value: Value, column: SourceColumn) -> Value:
        def stored(item: Any) -> datetime:
            moment = item if isinstance(item, datetime) else datetime.combine(item, time())
            return as_stored(moment, column, *self._zones, "params")

        return Value([*map(stored, value.value)] if value.many else stored(value.value), datetime, value.many)

    def _column_near(self, at: int) -> SourceColumn | None:
        """Return a column of the kind that a time in a longer expression meets, or None to leave it as it is."""
        start, end = at, at
        while start and (self._outline[start] not in "s&|w" or self._ends_between(start)):
            start -= 1
        while end < len(self.words) and (self._outline[end] not in "se&|w" or self._ends_between(end)):
            end += 1
        kinds = {column.kind for place in range(start, end) if (column := self._column(place))}
        if Kind.DATE in kinds or CONVERTERS.intersection(self.words[start:end]):
            return None
        if not kinds.intersection(TIMESTAMPS):  # The column is behind an alias, so all of the tables' are considered.
            kinds = {column.kind for _, columns in self._tables for column in columns.values()}
        is_naive = self._dialect is SQLITE or kinds.intersection(TIMESTAMPS) == {Kind.TIMESTAMP}
        return SourceColumn("", Kind.TIMESTAMP if is_naive else Kind.TIMESTAMPTZ)

    def _ends_between(self, at: int) -> bool:
        return bool(re.search(r"b[^&]*&$", self._outline[: at + 1]))

    def _column(self, at: int) -> SourceColumn | None:
        """Return the column that a word names, unless tables that differ in its type could both be meant."""
        if self._outline[at] != "n":
            return None
        name, qualifier = self._name(at).lower(), self._name(at - 2).lower() if self.words[at - 1] == "." else None
        if qualifier is None and ("as", self.words[at]) in pairwise(self.words):
            return None  # The query gives this name to an expression of its own.
        found = {columns[name] for alias, columns in self._tables if name in columns and qualifier in (None, alias)}
        return found.pop() if len(found) == 1 else None

    def _named_tables(self) -> Iterator[tuple[tuple[str, ...], str]]:
        """Yield each name that follows FROM or JOIN, or a comma after one of those, with its alias."""
        for at, word in enumerate(self.words):
            is_table = word in ("from", "join")
            while is_table and (found := TABLE.match(self._outline, at + 1)):
                yield tuple(map(self._name, range(*found.span("name"), 2))), self._name(found.end() - 1).lower()
                at = found.end()
                is_table = self._outline.startswith(",", at)

    def _name(self, at: int) -> str:
        token = self._typed[at]
        if token[0] in '"`[':
            return token[1:-1].replace(token[0] * 2, token[0])
        return token.lower() if self._dialect.folds_names else token

    def _value(self, at: int) -> Value:
        return self._values[self.words[at][1:]]

    def _replace(self, places: range, value: Value) -> None:
        """Put a new param in the place of these words."""
        name = f"exportjobs_param_{places.start}"
        self.params[name] = value
        self._rewritten.update(places)
        for at in places:
            self.tokens[self._code[at]] = f" :{name} " if at == places.start else ""


def _outlined(word: str) -> str:
    if word in OUTLINE:
        return OUTLINE[word]
    if word in STARTS or word in ENDS:
        return "s" if word in STARTS else "e"
    if word.startswith(":") and word.strip(":"):
        return "q"
    if re.match(r'[^\W\d]|["`]|\[.', word):
        return "n"
    return word if word in tuple("<>=().,") else "?"
