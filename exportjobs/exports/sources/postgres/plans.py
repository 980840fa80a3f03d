"""What a statement's plan says about splitting it into ranges."""

import re
from typing import Any

from exportjobs.exports.sources.base import RANGE_BYTES

EXPLAIN = "EXPLAIN (FORMAT JSON, VERBOSE)"
FEWEST_PAGES = 4  # With fewer in a range, the rows are so long that several streams would hold too much memory.
# A table's pages and its bytes, long values included. Reading by page needs PostgreSQL 14, and a grant on the table.
SIZE = """
    SELECT pg_relation_size(oid) / current_setting('block_size')::int AS pages, pg_table_size(oid) AS bytes
    FROM pg_class WHERE oid = to_regclass({name}) AND relkind IN ('r', 'm') AND has_table_privilege(oid, 'SELECT')
        AND current_setting('server_version_num')::int >= 140000
"""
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

Plan = dict[str, Any]


def pages_per_range(pages: int, size: int) -> int | None:
    step = pages * RANGE_BYTES // (size or 1)
    return step if step >= FEWEST_PAGES else None


def scans_one_table(plan: Plan) -> bool:
    """Whether the server would read one whole table, in the order of its pages."""
    if plan["Node Type"] == "Gather":
        return scans_one_table(plan["Plans"][-1])
    return bool(plan["Node Type"] == "Seq Scan")


def reads_the_clock(plan: Plan) -> bool:
    """Each connection has its own `now()`, so the ranges of such a statement would not agree."""
    return bool(re.search(r"now\(\)|(transaction|statement)_timestamp\(|CURRENT_(TIME|DATE)|LOCALTIME", str(plan)))


def only_seeks(plan: Plan) -> bool:
    """Whether the steps under this one all follow indexes. One that runs only once, before the rest, does not count."""
    steps = [step for step in plan.get("Plans", ()) if step["Parent Relationship"] != "InitPlan"]
    return all(step["Node Type"] in SEEKING and only_seeks(step) for step in steps)
