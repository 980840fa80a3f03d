"""What a user's query needs in order to give the same rows inside our statement as it gives alone."""

import re
from collections.abc import Sequence

from exportjobs.exports.sql.lexer import MYSQL, SQLITE
from exportjobs.exports.sql.query import COMPOUNDS

NO_LIMIT = 2**64 - 1
LIMITING = {"limit", "fetch", "offset"}
# Options that change no row, and that only a statement's first SELECT may have. `mysqldump` puts one in a comment.
HINT = r"(?i)(/\*!\d*\s*)?(sql_(no_cache|cache|buffer_result|calc_found_rows)|high_priority)(\s*\*/)?"
OPTION = r"(?i)all|distinct(row)?|straight_join|sql_(small|big)_result"


def mysql_subquery(typed: str) -> str:
    """A subquery takes no hints, and its ORDER BY counts only before a LIMIT."""
    query, may_hint = "", False
    for token in MYSQL.tokens(typed):
        if may_hint and re.fullmatch(HINT, token):
            continue
        query += token
        if not (MYSQL.is_blank(token) or re.fullmatch(OPTION, token)):
            may_hint = token.lower() == "select"
    while len(outer := list(MYSQL.outer(query))) == 2 and outer[0][1] == "(":
        query = query[outer[0][0] + 1 : outer[1][0]]
    words = MYSQL.outer_words(query)
    return f"{query} LIMIT {NO_LIMIT}" if "order" in words and not words & LIMITING else query


def mysql_may_have_limit(query: str) -> bool:
    """Whether a query has a LIMIT of its own, or is all in parentheses, where it may have one."""
    words = MYSQL.outer_words(query)
    return bool(words & LIMITING) or "select" not in words


def mysql_order(query: str) -> tuple[str, set[str]]:
    """Return a query without its final ORDER BY, and the names and numbers in that clause, in lower case."""
    unordered, order = MYSQL.split(query, {"order"})
    tokens = MYSQL.tokens(MYSQL.split(order, LIMITING)[0])
    return unordered, {word.strip('`"') for token in tokens for word in MYSQL.words(token)}


def sqlite_subquery(query: str, has_reals: bool, names: Sequence[str], cells: Sequence[str]) -> str:
    """Read as a subquery, a UNION whose first part has reals makes a real of every integer, rounding long ones.

    So it gets a first part with no rows. `cells` are its columns, as expressions over `names` that convert no numbers.
    """
    has_reals = has_reals or bool(re.search(r"(?i)\bas\s+(real|float|double)\b", query))
    if not (has_reals and SQLITE.outer_words(query) & COMPOUNDS):
        return query
    shape = f"WITH exportjobs_shape({', '.join(names)}) AS ({query}) SELECT * FROM exportjobs_shape"
    tables, parts = SQLITE.split(query, {"select", "values"})
    return f"{tables} SELECT {', '.join(cells)} FROM ({shape}) WHERE 0 UNION ALL {parts}"


def sqlite_without_rows(query: str) -> str | None:
    """Return the query with a limit of no rows, or None if it ends in VALUES, which takes no limit."""
    unlimited, _ = SQLITE.split(query, {"limit"})
    return None if "values" in SQLITE.outer_words(unlimited) else f"{unlimited} LIMIT 0"
