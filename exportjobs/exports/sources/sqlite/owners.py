"""Keeping an owner's exact collation where SQLite would drop it for the column's own, such as NOCASE.

`a IN (x, y)` heeds only the collation of `a`, and SQLite turns `a = x OR a = y` into that form to use an index.
"""

from exportjobs.exports.sources.sql import SQLITE, Owner, Relation

BEFORE = {"where", "having", "on", "or", "("}
AFTER = {"", ";", ")", "or", "where", "group", "order", "limit", "window", "union", "except", "intersect"}
AFTER |= {"join", "left", "right", "inner", "full", "cross", "natural", ","}


def with_exact_owners(relation: Relation) -> str:
    """Return the relation's query, in which no comparison with an owner can become a plain IN."""
    owners = {f":{name}" for name, value in relation.params.items() if value.kind is Owner and not value.many}
    tokens = list(SQLITE.tokens(relation.query))
    code = [at for at, token in enumerate(tokens) if not SQLITE.is_blank(token)]
    words = [tokens[at] if tokens[at] in owners else tokens[at].lower() for at in code] + ["", ""]
    has_or = "or" in words
    opened: list[int] = []
    lists = set()
    for index, word in enumerate(words):
        before, after = words[index - 1], words[index + 1 : index + 2]
        if word == "(":
            opened.append(index)
        elif word == ")":
            del opened[-1:]
        elif word in owners:
            if has_or and before == "=" and after[0] in AFTER:  # A term with an AND is not turned into IN.
                tokens[code[index]] += " AND 1"
            elif has_or and before in BEFORE and after == ["="]:
                tokens[code[index]] = f" 1 AND {word}"
            elif opened and words[opened[-1] - 1] == "in" and before in ("(", ",") and after[0] in (",", ")"):
                lists.add(opened[-1] - 1 - (words[opened[-1] - 2] == "not"))
    for index in lists:
        tokens[code[index]] = f" COLLATE BINARY {tokens[code[index]]}"
    return "".join(tokens)
