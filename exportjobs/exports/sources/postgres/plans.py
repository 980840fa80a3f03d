"""What a statement's plan says about reading it in ranges, over several connections."""

import re
from collections.abc import Iterator
from typing import Any

from exportjobs.exports.sources.postgres.transaction import ReadTransaction
from exportjobs.exports.sources.postgres.wire import Wire

EXPLAIN = "EXPLAIN (FORMAT JSON, VERBOSE)"
# A plan of only these does no work for the rows outside a range of its key.
SEEKING = {
    "Index Scan",
    "Index Only Scan",
    "Nested Loop",
    "Memoize",
    "Append",
    "Merge Append",
    "Subquery Scan",
    "Result",
}
# The functions that a plan may call, by name, as an operator or as a cast, and that are not known to give every
# connection the same result. Those that are known are the immutable ones, and PostgreSQL's own stable ones that it
# would run in a parallel worker. Such a worker shares the clock, which is read by those that take no argument.
UNSAFE_CALLS = """
    SELECT proname FROM (
        SELECT oid, quote_ident(proname) || '(' FROM pg_proc
        UNION ALL SELECT oprcode::oid, oprname FROM pg_operator WHERE oid >= 16384
        UNION ALL SELECT castfunc, format_type(casttarget, NULL) FROM pg_cast WHERE oid >= 16384
    ) AS calls(id, spelling) JOIN pg_proc p ON p.oid = id
    WHERE provolatile <> 'i' AND NOT (id < 16384 AND provolatile = 's' AND proparallel = 's' AND pronargs > 0)
        AND strpos({text}, spelling) > 0
    LIMIT 1
"""
CLOCK_WORDS = re.compile("CURRENT_DATE|CURRENT_TIME|LOCALTIME")  # SQL's grammar has these in place of functions.
# The server does not list a custom setting, such as `app.tenant`, so those are asked for by name.
SETTINGS = """
    SELECT current_user::text AS role, ARRAY(SELECT current_setting(name, true) FROM unnest({names}) AS name) AS custom,
        ARRAY(SELECT name || setting FROM pg_settings WHERE source = 'session' AND name !~ '_timeout$|^transaction_')
"""

Plan = dict[str, Any]


def inner_steps(plan: Plan) -> list[Plan]:
    """Return the steps under this one, except those that run only once, before all others."""
    return [step for step in plan.get("Plans", ()) if step["Parent Relationship"] != "InitPlan"]


def only_seeks(plan: Plan) -> bool:
    """Whether the steps under this one all follow indexes."""
    return all(step["Node Type"] in SEEKING and only_seeks(step) for step in inner_steps(plan))


def text_of(plan: Plan) -> str:
    """Return all the names and expressions in a plan, without its estimates."""
    return "\n".join(_texts(plan))


def inputs_of(plan: Plan, transaction: ReadTransaction, wire: Wire) -> object | None:
    """Return all that decides the plan's rows apart from the snapshot, or None if that cannot be known.

    A setup runs on each connection, and may set what it likes. A literal such as 'now' is a constant in the plan.
    """
    text = text_of(plan)
    names = re.findall(r"current_setting\(('[^'\\]*')::text[,)]", text)
    if len(names) < text.count("current_setting(") or CLOCK_WORDS.search(text):
        return None
    if "(" in text and transaction.rows(UNSAFE_CALLS.format(text=wire.quote(text))):
        return None
    return text, transaction.rows(SETTINGS.format(names=f"ARRAY[{', '.join(names)}]::text[]"))


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
