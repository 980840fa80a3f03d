"""Comparing an owner exactly in a database that has `citext` or a nondeterministic collation.

An owner is written as a literal with no type, so that it can meet an integer or a UUID. It then also takes the rules of
a column in which `Ann` equals `ann`. So each use of it is made `text` with an exact collation, as far as the server
accepts that in its place. A plain comparison keeps its first form beside the exact one, so its index is still used.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

from exportjobs.errors import JobError
from exportjobs.exports.sources.base import bad_query
from exportjobs.exports.sources.postgres.connect import ServerError
from exportjobs.exports.sources.postgres.transaction import ReadTransaction
from exportjobs.exports.sql.comparisons import CLAUSES, passed_on, plain_equalities
from exportjobs.exports.sql.select import POSTGRES, Owner, Relation, Value

# The name of `citext`, and whether any collation is nondeterministic. Before PostgreSQL 12 there is no such column.
LOOSE = """
    SELECT (SELECT oid::regtype::text FROM pg_type WHERE typname = 'citext' AND typtype = 'b' LIMIT 1) AS citext,
        EXISTS (SELECT FROM pg_collation c WHERE oid >= 16384 AND to_json(c) ->> 'collisdeterministic' = 'false')
"""
AS_TEXT, UNTYPED = "CAST({0} AS text{1})", "{0}"
# What these make of a letter depends on its collation, and "C" knows only ASCII.
BY_LOCALE = {"lower", "upper", "initcap", "casefold", "ilike", "~"}


class Owners:
    """`write` gives the SQL for a relation as it stands."""

    def __init__(self, transaction: ReadTransaction, write: Callable[[Relation], str]) -> None:
        self._transaction, self._write = transaction, write
        self._settled: dict[str, Relation] = {}

    def exact(self, relation: Relation) -> Relation:
        """Return the relation with a query that compares each `Owner` exactly."""
        names = {name for name, each in relation.params.items() if each.kind is Owner and each.value not in (None, [])}
        if not (names and names & POSTGRES.param_names(relation.query) and any(self._loose)):
            return relation
        if (key := self._write(relation)) not in self._settled:
            self._settled[key] = self._rewritten(relation, names)
        return self._settled[key]

    @cached_property
    def _loose(self) -> tuple[str | None, bool]:
        [(citext, has_collations)] = self._transaction.rows(LOOSE)
        return citext, has_collations

    def _rewritten(self, relation: Relation, names: set[str]) -> Relation:
        tokens, params = list(POSTGRES.tokens(relation.query)), dict(relation.params)
        plain, words = plain_equalities(POSTGRES, relation.query), [token.lower() for token in tokens]
        # After a subquery, the default collation gives way to a column's, whereas "C" has the comparison refused.
        collation = "default" if BY_LOCALE.intersection(words) else "C"
        for at in [at for at, token in enumerate(tokens) if token[0] == ":" and token[1:] in names]:
            if collation == "default" and self._loose[1] and at not in plain and _is_in_a_result(words[:at]):
                raise passed_on(tokens[at])
            name, span = tokens[at][1:], plain.get(at, range(at, at + 1))
            typed, tokens[at] = tokens[span.start : span.stop], f":exportjobs_owner_{at}"
            if at in plain:  # The planner expects nearly every row to pass `<> 0`, so its estimates stay as they were.
                tokens[span.start] = f" ({''.join(typed)} AND CAST({tokens[span.start]}"
                tokens[span[-1]] += " AS integer) <> 0) "
            draft = replace(relation, query="".join(tokens), params=params)
            if value := self._exact_value(draft, f"exportjobs_owner_{at}", name, collation):
                params[f"exportjobs_owner_{at}"] = value
            else:
                tokens[span.start : span.stop] = typed
        return replace(relation, query="".join(tokens), params=params)

    def _exact_value(self, draft: Relation, place: str, name: str, collation: str) -> Value | None:
        """Return the value for one use of an owner, or None if it does not meet text there."""
        citext, has_collations = self._loose
        collate = f' COLLATE "{collation}"' * has_collations

        def accepted(template: str) -> Value | None:
            value = draft.params[name]._replace(template=f"({template})")
            return value if self._is_valid(replace(draft, params={**draft.params, place: value})) else None

        if value := accepted(AS_TEXT + collate):
            return value
        if collate and (value := accepted(AS_TEXT)):  # The query names a collation of its own there.
            return value
        if citext and accepted(AS_TEXT.replace("text", citext)):
            raise bad_query(
                f"the database would ignore the letter case of :{name} where this dataset's query uses it; there,"
                " cast what it meets to text, or cast it to citext if letter case does not tell owners apart"
            )
        # An array of varchar takes the collation. A number or a UUID drops it.
        return accepted(UNTYPED + collate) if collate else None

    def _is_valid(self, relation: Relation) -> bool:
        try:
            self._transaction.run(f"EXPLAIN {self._write(relation)}")
        except JobError as error:
            if isinstance(error.__cause__, ServerError) and error.__cause__.state.startswith("42"):
                return False
            raise
        return True


def _is_in_a_result(before: list[str]) -> bool:
    """Whether what follows these words goes into the rows of a subquery, or of a function that is read as a table."""
    clauses = [""]  # the latest clause within each open parenthesis
    for previous, word in pairwise(["", *filter(str.strip, before)]):
        if word == "(":
            clauses.append(clauses[-1] if len(clauses) > 1 or clauses[-1] != "select" else "")
        elif word == ")" and len(clauses) > 1:
            clauses.pop()
        elif word in CLAUSES and previous != "distinct":
            clauses[-1] = word
    return len(clauses) > 1 and clauses[-1] in ("select", "values", "from", "join")
