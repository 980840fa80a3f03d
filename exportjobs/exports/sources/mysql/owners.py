"""Comparing an owner exactly, whatever the type of the column that it meets.

An owner is text. MySQL compares text with a number as doubles, in which neighbouring 64-bit ids are equal, and it reads
`7abc` as 7 and `abc` as 0, often with no warning. So each comparison gets a second test that cannot be misread. If the
query uses the owner in some other way, only an owner that is exact as a double may run it.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from uuid import UUID

from exportjobs.errors import ConfigError
from exportjobs.exports.sources.base import bad_query, bad_value
from exportjobs.exports.sources.mysql.rewriter import NameComparison, Rewriter
from exportjobs.exports.sql.select import MYSQL, Owner, Relation, Value

INTEGER = re.compile(r"0|-?[1-9][0-9]{0,64}")  # No exact type has more digits. `007` is text, and is not 7.
EXACT_IN_A_DOUBLE = 2**53


def with_exact_owners(relation: Relation, quote: Callable[[str], str], by_index: bool) -> Relation:
    """Return the relation with a query that compares each `Owner` exactly. `quote` writes a string as SQL.

    `by_index` adds a comparison in the column's own collation, without which an index on a `latin1` or `utf8mb3`
    column is not used. The server may refuse that comparison if the character set cannot hold the owner.
    """
    relation, lists = _with_lists_spelled_out(relation)
    owners = {
        name: each.value for name, each in relation.params.items() if each.kind is Owner and isinstance(each.value, str)
    }

    def compare(comparison: NameComparison) -> str | None:
        name, ours, operator, other, is_column = comparison
        owner, is_bare = owners[name], ours == f":{name}"
        tests = [f"{ours} {operator} {other}"]
        if by_index and is_bare and is_column and operator == "=":
            tests.append(f"{other} = {quote(owner)}")
        if is_bare and INTEGER.fullmatch(owner):
            if not _is_small_integer(owner):
                tests.append(
                    f"{int(owner)} {operator} {other if operator == 'in' else f'CAST({other} AS DECIMAL(65))'}"
                )
        elif operator == "in":
            return None
        else:
            spellings = [ours, f"JSON_QUOTE({ours})", *map(quote, _as_uuid(owner) if is_bare else ())]
            tests.append(f"CONCAT({other}) IN ({', '.join(spellings)})")
        return " AND ".join(tests)

    def number(name: str) -> str:
        if not INTEGER.fullmatch(owners[name]):
            raise bad_value() from ConfigError(f"the query casts :{name} to a number, and it is not a whole number")
        return str(int(owners[name]))

    if not (owners and relation.query):
        return relation
    query, unknown = Rewriter(owners, compare, number).rewrite(relation.query)
    for name in sorted(unknown):
        if _is_small_integer(owners[name]):
            continue
        cure = f"cast(:{name} as unsigned) if it meets numbers, or cast(:{name} as char) if it meets text"
        if name in lists:
            name, cure = lists[name], "what stands before IN as a column, or in parentheses"
        raise bad_query(
            f"the database might compare :{name} inexactly where this dataset's query uses it; there, write {cure}"
        )
    return replace(relation, query=query)


def _with_lists_spelled_out(relation: Relation) -> tuple[Relation, dict[str, str]]:
    """Give each owner in a list after IN a name of its own. Also return the name of the list that each came from."""
    lists = {f":{name}": each.value for name, each in relation.params.items() if each.kind is Owner and each.many}
    if not any(lists.values()):
        return relation, {}
    tokens, params = list(MYSQL.tokens(relation.query)), dict(relation.params)
    origins: dict[str, str] = {}
    code = [at for at, token in enumerate(tokens) if not MYSQL.is_blank(token)]
    words = [tokens[at].lower() for at in code]
    for index, at in enumerate(code):
        is_enclosed = words[index - 1 : index + 2 : 2] == ["(", ")"]
        if (owners := lists.get(tokens[at])) and index > is_enclosed and words[index - is_enclosed - 1] == "in":
            name = tokens[at][1:]
            items = {f"exportjobs_{name}_{place}": Value(str(owner), Owner) for place, owner in enumerate(owners)}
            params |= items
            origins |= dict.fromkeys(items, name)
            listed = ", ".join(f":{item}" for item in items)
            tokens[at] = listed if is_enclosed else f"({listed})"
    return replace(relation, query="".join(tokens), params=params), origins


def _is_small_integer(text: str) -> bool:
    return bool(INTEGER.fullmatch(text)) and abs(int(text)) < EXACT_IN_A_DOUBLE


def _as_uuid(text: str) -> list[str]:
    """Return the text as MariaDB would print it if it is a UUID."""
    with suppress(ValueError):
        return [str(UUID(text))]
    return []
