"""Keeping an owner's exact collation where SQLite would drop it for the column's own, such as NOCASE.

`a IN (x, y)` heeds only the collation of `a`, and SQLite turns `a = x OR a = y` into that form to use an index.
A subquery's result has no collation that could overrule a column's.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from exportjobs.exports.sql.comparisons import CLAUSES, passed_on
from exportjobs.exports.sql.select import SQLITE, Owner, Relation


@dataclass
class _Part:
    """An expression between parentheses, commas or clauses. Its numbers are places among the query's tokens."""

    clause: str = ""  # This is empty if no clause has begun since the parenthesis.
    in_at: int | None = None  # The place of the IN or NOT IN that stands before the parenthesis.
    ors: list[int] = field(default_factory=list)
    has_owner: bool = False


def with_exact_owners(relation: Relation, has_collations: Callable[[], bool]) -> str:
    """Return the relation's query, in which no comparison with an owner can become a plain IN."""
    owners = {f":{name}" for name, value in relation.params.items() if value.kind is Owner and not value.many}
    tokens = list(SQLITE.tokens(relation.query))
    code = [at for at, token in enumerate(tokens) if not SQLITE.is_blank(token)]
    words = [tokens[at].lower() for at in code]
    parts = [_Part()]
    enclosing = [parts[0]]
    for index, (at, word) in enumerate(zip(code, words, strict=True)):
        before, inner = words[index - 1], enclosing[-1]
        if word == "(":
            parts.append(_Part(in_at=code[index - 1 - (words[index - 2] == "not")] if before == "in" else None))
            enclosing.append(parts[-1])
        elif word == ")" and len(enclosing) > 1:
            enclosing.pop()
        elif word == "," or (word in CLAUSES and before != "distinct"):
            parts.append(_Part(inner.clause if word == "," else word, inner.in_at))
            enclosing[-1] = parts[-1]
        elif word == "or":
            inner.ors.append(at)
        elif tokens[at] in owners:
            for part in enclosing:
                part.has_owner = True
            if _is_passed_on(enclosing, before) and has_collations():
                raise passed_on(tokens[at])
    for at in {part.in_at for part in parts if part.has_owner and part.in_at and not part.clause}:
        tokens[at] = f" COLLATE BINARY {tokens[at]}"
    for at in (at for part in parts if part.has_owner for at in part.ors):
        tokens[at] = " AND 1 OR "  # A term with an AND is not turned into IN.
    return "".join(tokens)


def _is_passed_on(enclosing: list[_Part], before: str) -> bool:
    """Whether an owner that follows this word is a subquery's result. The subquery of an IN keeps its collation."""
    part = next((part for part in reversed(enclosing[1:]) if part.clause), None)
    return bool(part and part.clause in ("select", "values") and not part.in_at and before in ("select", ",", "("))
