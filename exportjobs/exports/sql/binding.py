"""A user's query with the SQL for a value in place of each `:name`."""

from collections.abc import Callable, Mapping

import msgspec

from exportjobs.exports.model.conditions import Owner, Value
from exportjobs.exports.sql.lexer import Dialect
from exportjobs.exports.sql.owners import Owners
from exportjobs.exports.sql.params import HOLDERS, fitted, moment_edits
from exportjobs.exports.sql.query import Query
from exportjobs.exports.sql.reach import Reaches
from exportjobs.exports.sql.rules import Rules
from exportjobs.exports.sql.uses import use_at

Bind = Callable[[Value], str]


def bound_query(dialect: Dialect, text: str, params: Mapping[str, Value], bind: Bind, rules: Rules | None) -> str:
    """Return the query as typed, less its final semicolon. With no `rules`, every value is bound as it is."""
    query = Query(dialect, text)
    values = {at: params[name] for at, name in query.params.items()}
    edits: dict[range, Callable[[], str]] = {}
    if rules:
        reaches = Reaches(query, rules.columns)
        owners = Owners(query, values, rules, reaches, bind)
        given = [at for at, value in values.items() if value.value not in (None, [])]
        uses = {at: use_at(query, at) for at in given if values[at].kind in (Owner, *HOLDERS)}
        values |= {at: fitted(query, uses[at], values[at], rules, reaches) for at in uses if values[at].kind in HOLDERS}
        for at, use in uses.items():
            if values[at].kind is Owner:
                edits.update(owners.edits(use))
            elif use.comparison and rules.needs_help_with_moments:
                edits.update(moment_edits(query, use.comparison, values, rules))
    for at, value in values.items():
        query.replace(*_binding(query, at, value, bind))
    for span in sorted(edits, key=len):
        query.replace(span, edits[span]())
    return query.text()


def among(dialect: Dialect, value: Value, bind: Bind, negated: bool = False) -> str:
    """Return `IN` and a list of the values, which may be empty."""
    if not value.items:
        return dialect.not_in_nothing if negated else dialect.in_nothing
    listed = ", ".join(bind(value._replace(value=item, many=False)) for item in value.items)
    return f"{'NOT ' * negated}IN ({listed})"


def _binding(query: Query, at: int, value: Value, bind: Bind) -> tuple[range, str]:
    """After IN a list is spelled out. Anywhere else it is an array, or JSON text where there are no arrays."""
    is_enclosed = (query.word(at - 1), query.word(at + 1)) == ("(", ")")
    first = at - is_enclosed - 1
    if query.word(first) == "in" and (value.many or isinstance(value.value, list) or not is_enclosed):
        negated = query.word(first - 1) == "not"
        return range(first - negated, at + is_enclosed + 1), among(query.dialect, value, bind, negated)
    if isinstance(value.value, list) and not query.dialect.has_arrays:
        value = Value(msgspec.json.encode(value.value).decode(), str)
    return range(at, at + 1), bind(value)
