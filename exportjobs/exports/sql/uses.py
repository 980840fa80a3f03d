"""Finding what a query does with a `:name` or a column at one place.

Only a few forms are recognised for certain. Any other is reported as unknown, and callers then assume the worst.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

from exportjobs.exports.sql.query import ARITHMETIC, COMPARERS, Query

# These functions return their argument or parts of it, with its collation, and compare nothing.
CUTTERS = {"substr", "substring", "substring_index", "split_part", "left", "right", "replace"}
CARRIERS = CUTTERS | {"concat", "concat_ws", "||", "coalesce", "ifnull", "trim", "ltrim", "rtrim"}
CARRIERS |= {"lower", "lcase", "upper", "ucase"}
JSON_TAKERS = {"json_contains", "json_overlaps", "json_array", "json_object"}
# These return their argument in another form, which may then be decoded, or be read as a pattern. For each, these are
# the takers of that form which are known to do neither.
ENCODERS = dict.fromkeys(["json_quote", "json_array", "json_object"], JSON_TAKERS)
ENCODERS |= {name: {"=", "<=>", "in", "is null"} for name in ("hex", "unhex", "uuid_to_bin")}
# Each spelling of a plain comparison, as its operator and whether it is negated. `<=>` is an `=` that is never NULL.
OPERATORS = {sign: (sign, False) for sign in ("=", "<=>", "<", "<=", ">", ">=")}
OPERATORS |= {"==": ("=", False), "<>": ("=", True), "!=": ("=", True), "in": ("in", False), "not in": ("in", True)}
OPERATORS |= {"is": ("<=>", False), "is not": ("<=>", True), "is not distinct from": ("<=>", False)}
OPERATORS |= {
    "is distinct from": ("<=>", True),
    "between and": ("between", False),
    "not between and": ("between", True),
}
CONSTANTS = {"null", "true", "false", "unknown"}


class Cast(NamedTuple):
    span: range
    operand: range
    type: str  # Its words, with spaces between them, as in `char ( 10 )`.


class Comparison(NamedTuple):
    """A whole term that compares `left` with one expression, with each of a list, or with the two ends of a range."""

    span: range
    left: range
    operator: str
    negated: bool
    rights: tuple[range, ...]


@dataclass(frozen=True)
class Use:
    """`span` is the name with the parentheses, casts and `CARRIERS` around it.

    `taker` says what is done with that: an operator such as `=` or `like`, a function's name, `+` for any arithmetic,
    `row`, `case` or `result` where CASE compares or returns it, `select`, `is null`, or `?` for anything else.
    """

    at: int
    span: range
    casts: tuple[Cast, ...] = ()
    carriers: frozenset[str] = frozenset()
    taker: str = "?"
    comparison: Comparison | None = None


def use_at(query: Query, at: int) -> Use:
    start = at
    while query.word(start - 1) == ".":
        start -= 2
    return _completed(query, Use(at, range(max(start, 0), at + 1)))


def past_encoders(query: Query, use: Use) -> Use:
    """Return the use with an unknown taker if its taker is an encoder whose result may be used in any way."""
    if use.taker in ENCODERS and past_encoders(query, use_of_call(query, use)).taker not in ENCODERS[use.taker]:
        return replace(use, taker="?")
    return use


def use_of_call(query: Query, use: Use) -> Use:
    """Return what is done with the result of the function that is this use's taker."""
    opener = query.opener[use.span.start]
    return _completed(query, Use(use.at, range(opener - 1, query.group(opener).stop)))


def _completed(query: Query, use: Use) -> Use:
    while wider := _widened(query, use):
        use = wider
    return replace(use, taker=_taker(query, use.span), comparison=_comparison(query, use.span))


def _widened(query: Query, use: Use) -> Use | None:
    """Return the use with the next cast, carrier or pair of parentheses around it."""
    span, opener = use.span, query.opener[use.span.start]

    def cast(wider: range, type: range) -> Use:
        return replace(use, span=wider, casts=(*use.casts, Cast(wider, span, " ".join(map(query.word, type)))))

    if query.word(span.stop) == "::":
        stop = query.group(span.stop + 2).stop if query.word(span.stop + 2) in ("(", "[") else span.stop + 2
        return cast(range(span.start, stop), range(span.stop + 1, stop))
    if query.word(span.start - 1) == "binary":
        return cast(range(span.start - 1, span.stop), range(span.start - 1, span.start))
    term, function = query.term(span), query.function(opener)
    if (side := _side(query, term, span)) != span:
        is_joined = query.is_expression(side, set()) and "||" in (query.word(span.start - 1), query.word(span.stop))
        return replace(use, span=side, carriers=use.carriers | {"||"}) if is_joined else None
    if term != span or query.word(opener) != "(" or query.is_subquery(opener):
        return None
    call = range(opener - 1, query.group(opener).stop)
    if function == "cast" and query.word(span.stop) == "as":
        return cast(call, range(span.stop + 1, call.stop - 1))
    if function in CUTTERS and span.start != opener + 1:  # A later argument is searched for, and is not returned.
        return None
    if function in CARRIERS and query.word(opener - 2) != "." and query.word(span.start - 1) != "from":
        return replace(use, span=call, carriers=use.carriers | {function})
    is_alone = span == query.inside(opener) and query.word(opener - 1) not in ("in", "any", "all", "some")
    return replace(use, span=query.group(opener)) if is_alone and not function else None


def _side(query: Query, term: range, span: range) -> range:
    return next((side for side in query.pieces(term, COMPARERS) if span.start in side), span)


def _operator(query: Query, term: range) -> str:
    words = (query.words[at] for at in query.items(term) if query.word(at - 1) != ".")
    return " ".join(word for word in words if word in COMPARERS)


def _taker(query: Query, span: range) -> str:
    term, opener = query.term(span), query.opener[span.start]
    before, after, clause = query.word(span.start - 1), query.word(span.stop), query.clause[span.start]
    is_result = clause > opener and query.words[clause] in ("select", "values")
    if (side := _side(query, term, span)) != span:
        if ARITHMETIC & {before, after}:
            return "+"
        if after in ("collate", "at"):
            return after
        has_alias = side == term == range(span.start, span.stop + 1) and query.name(span.stop)
        return "select" if is_result and has_alias else "?"
    if term != span:
        if after == "is" and query.word(term.stop - 1) == "null":
            return "is null"
        operator = _operator(query, term)
        return OPERATORS[operator][0] if operator in OPERATORS else operator.removeprefix("not ")
    if is_result:
        return "select"
    if query.word(opener) == "case":
        return "case" if before in ("case", "when") else "result"
    if query.word(opener) != "(" or clause > opener:
        return "?"
    return query.function(opener) or ("in" if query.word(opener - 1) in ("in", "any", "all", "some") else "row")


def _comparison(query: Query, span: range) -> Comparison | None:
    """Return the plain comparison in which this span is a whole side, or an item of the list."""
    term, opener = query.term(span), query.opener[span.start]
    if term == span and query.word(opener - 1) in ("in", "any"):
        term = query.term(query.group(opener))
    operator, sides = _operator(query, term), query.pieces(term, COMPARERS)
    if operator not in OPERATORS or len(sides) != 2 + ("between" in operator):
        return None
    if query.word(query.clause[term.start]) == "set" and query.opener[term.start] < 0:  # This `=` assigns.
        return None
    (operator, negated), (left, *rights) = OPERATORS[operator], sides
    first = rights[0].start
    if (operator, negated, query.word(first)) == ("=", False, "any") and first + 2 in query.params:
        operator, rights = "in", [query.inside(first + 1)] if len(rights[0]) == 4 else []
    elif operator == "in" and rights[0] == query.group(first) and query.word(first) == "(":
        rights = [] if query.is_subquery(first) else query.pieces(query.inside(first), {","})
    elif operator == "in" and not (len(rights[0]) == 1 and first in query.params):
        return None
    if operator == "<=>" and query.word(first) in CONSTANTS:
        return None
    is_plain = rights and span in (left, *rights) and all(map(query.is_expression, (left, *rights)))
    return Comparison(term, left, operator, negated, tuple(rights)) if is_plain else None
