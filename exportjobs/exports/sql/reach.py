"""Which words and columns of a query a value may be compared with. The answer may hold too many, but never too few."""

from collections.abc import Callable, Collection, Iterator, Sequence
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from exportjobs.exports.sql.query import COMPARERS, COMPOUNDS, CONDITIONS, LOGIC, Query
from exportjobs.exports.sql.uses import CONSTANTS, Use, use_at

TABLE_CLAUSES = ("with", "from", "join")


class Holds(Enum):
    """What a column holds, as far as that changes how a value is compared with it."""

    TEXT = auto()
    CHAR_32 = auto()  # Django and SQLAlchemy keep a UUID in this, with no hyphens.
    CASELESS_TEXT = auto()  # PostgreSQL's `citext`, which ignores letter case by its type, and not by a collation.
    EXACT_NUMBER = auto()
    FLOAT_32 = auto()
    FLOAT_64 = auto()
    DATE = auto()
    TIMESTAMP = auto()
    TIMESTAMPTZ = auto()
    ANY = auto()  # A SQLite column with no type, which converts nothing that it is compared with.
    OTHER = auto()


TEXTS = {Holds.TEXT, Holds.CHAR_32, Holds.CASELESS_TEXT}


class TableColumn(NamedTuple):
    schema: str
    table: str
    name: str
    holds: Holds
    has_loose_collation: bool = False  # Its collation may hold different text to be equal.


class Meeting(NamedTuple):
    """A column that a value may be compared with, and what the query does with that column there."""

    column: TableColumn
    use: Use | None  # This is None if the query takes the column without naming it, as by `*`.


class Reach(NamedTuple):
    """All that one value may be compared with: `places` are positions of words, and `meetings` the columns there."""

    places: list[int]
    meetings: list[Meeting]
    is_local: bool  # False if the value is passed on under a name, so that it may turn up anywhere.


class Reaches:
    """Finds each value's `Reach`. `look_up` returns the columns of every table and view with one of the given names."""

    def __init__(self, query: Query, look_up: Callable[[Collection[str]], Sequence[TableColumn]]) -> None:
        self._query, self._look_up = query, look_up

    def of(self, use: Use) -> Reach:
        span = self._span(use.span)
        places = None if span is None else self._with_definitions(self._values_in(span, use.at) - self._beside(use))
        found = sorted(self._query.whole if places is None else places)
        return Reach(found, [meeting for at in found for meeting in self._meetings(at)], span is not None)

    def _span(self, span: range) -> range | None:
        """Return the widest expression that the value is part of, or None if the value may be used anywhere."""
        query = self._query
        while True:
            span = query.term(span)
            opener, clause = query.opener[span.start], query.clause[span.start]
            if LOGIC & {query.word(span.start - 1), query.word(span.stop)} and query.word(opener) != "case":
                return span
            if clause > opener and query.words[clause] in CONDITIONS:
                return span
            if opener < 0:
                return span if self._is_never_referred_to(span) else None
            if query.word(query.clause[opener]) in TABLE_CLAUSES:
                return None
            span = query.group(opener)

    def _is_never_referred_to(self, term: range) -> bool:
        """Whether nothing in the query can refer to this term of the outermost SELECT."""
        query = self._query
        outer = {query.words[at] for at in query.items(query.whole)}
        if query.word(0) not in ("select", "with") or outer & {"into", "intersect", "except"}:
            return False
        if query.word(query.clause[term.start]) != "select":
            return query.word(query.clause[term.start]) in ("order", "group", "limit", "offset")
        names = [name for name, terms in self._definitions.items() if term in terms]
        later = [at for at in query.whole if at > term.stop + 1 and query.word(query.clause[at]) != "order"]
        return not any(query.name(at).lower() in names for at in later)

    def _values_in(self, span: range, own: int) -> set[int]:
        """Return the positions in a span, without the clauses of its subqueries that only choose rows."""
        query = self._query
        kept = ("select", "values", query.word(query.clause[own]) if query.clause[own] in span else "")
        return {at for at in span if query.clause[at] not in span or query.word(query.clause[at]) in kept}

    def _beside(self, use: Use) -> set[int]:
        """Return the positions that `:x` cannot meet in `(a, :x) = (b, c)`, which is compared item by item."""
        query = self._query
        if use.taker != "row":
            return set()
        own = query.group(query.opener[use.span.start])
        is_listed = query.term(own) == own and query.word(query.opener[own.start] - 1) == "in"
        rows = []
        for side in query.pieces(query.term(query.group(query.opener[own.start]) if is_listed else own), COMPARERS):
            is_list = query.word(side.start - 1) == "in" and side == query.group(side.start)
            rows += query.pieces(query.inside(side.start), {","}) if is_list else [side]
        items = {row: query.pieces(query.inside(row.start), {","}) for row in rows}
        are_rows = all(row == query.group(row.start) and not query.is_subquery(row.start) for row in rows)
        if not are_rows or use.span not in items.get(own, ()) or len(set(map(len, items.values()))) > 1:
            return set()
        place = items[own].index(use.span)
        return {at for row in items.values() for item in row[:place] + row[place + 1 :] for at in item}

    def _with_definitions(self, places: set[int]) -> set[int] | None:
        """Add the terms that the names here stand for. Return None if a name could stand for any column."""
        query, waiting = self._query, list(places)
        known = {column.name.lower() for column in self._columns} | CONSTANTS
        while waiting:
            if not (name := self._column_name(at := waiting.pop())):
                continue
            terms = self._definitions.get(name, [])
            is_unit = "interval" in (query.word(at - 1), query.word(at - 2))
            if None in terms or (self._derived and (self._is_merged or not (terms or name in known or is_unit))):
                return None
            more = {at for term in terms if term for at in term} - places
            places |= more
            waiting += more
        return places

    def _column_name(self, at: int) -> str:
        query = self._query
        is_other = query.word(at + 1) in ("(", ".") or query.word(at - 1) in ("as", "::", "collate")
        return "" if is_other or query.is_keyword(at) else query.name(at).lower()

    def _meetings(self, at: int) -> Iterator[Meeting]:
        query = self._query
        before, is_nested = query.word(at - 1), query.opener[at] >= 0
        if query.words[at] == "*" and before in ("select", "distinct", "all", ",", ".") and is_nested:
            yield from (Meeting(column, None) for column in self._columns)
        name = query.name(at).lower() if query.word(at + 1) != "." else ""
        if before in ("in", "table") or query.word(at + 1) == "(":  # This is a whole table, or a function.
            yield from (Meeting(column, None) for column in self._columns if column.table.lower() == name)
        elif columns := [column for column in self._columns if column.name.lower() == name]:
            use = use_at(query, at)
            if is_nested or use.taker != "select" or not self._is_never_referred_to(query.term(use.span)):
                yield from (Meeting(column, use) for column in self._of_table(columns, at))

    def _of_table(self, columns: list[TableColumn], at: int) -> list[TableColumn]:
        """Keep the columns of the table that stands before the dot, if it is plain which one that is."""
        query, tables = self._query, set()
        if query.word(at - 1) != "." or self._derived:
            return columns
        for place in query.whole:
            if query.name(place).lower() == query.name(at - 2).lower() and query.word(place + 1) != ".":
                tables |= {query.name(near).lower() for near in (place, place - 1 - (query.word(place - 1) == "as"))}
        return [column for column in columns if column.table.lower() in tables] or columns

    @cached_property
    def _columns(self) -> Sequence[TableColumn]:
        return self._look_up(sorted({self._query.name(at) for at in self._query.whole} - {""}))

    @cached_property
    def _derived(self) -> list[int]:
        """The parentheses of WITH queries, of subqueries and functions in FROM, and of their lists of column names."""
        query = self._query
        groups = (at for at in query.whole if query.words[at] == "(" and query.word(at - 1) != "using")
        return [at for at in groups if query.word(query.clause[at]) in TABLE_CLAUSES]

    @cached_property
    def _is_merged(self) -> bool:
        """Whether a derived table has a UNION or the like, which puts a column under another's name."""
        return any(self._query.word(at) in COMPOUNDS for opener in self._derived for at in self._query.inside(opener))

    @cached_property
    def _definitions(self) -> dict[str, list[range | None]]:
        """The terms that each alias stands for. A name in a list of column names has None."""
        query = self._query
        found: dict[str, list[range | None]] = {}
        for at in query.whole:
            opener, clause, before = query.opener[at], query.clause[at], query.word(at - 1)
            name = (query.name(at) or query.typed[at].strip("'") * query.words[at].startswith("'")).lower()
            if not name or (query.is_keyword(at) and before != "as"):
                continue
            if clause > opener and query.words[clause] == "select":
                term = query.term(range(at - 1 - (before == "as"), at - (before == "as")))
                if before == "as" or self._ends_operand(at - 1):
                    found.setdefault(name, []).append(term)
            elif opener in self._derived and clause < opener and query.function(opener):
                found.setdefault(name, []).append(None)
        return found

    def _ends_operand(self, at: int) -> bool:
        word = self._query.word(at)
        return word in (")", "]", "end") or (
            not self._query.is_keyword(at) and (word[-1].isalnum() or word[-1] in "_'\"`]")
        )
