"""Splitting a scan of one table, which may have partitions, into ranges of its pages.

A query is never edited for this. A WITH clause is put before it, which gives the table's name to one range of the
table. The server's plans then show whether the query does nothing but filter those rows and compute their columns.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from exportjobs.exports.sources.base import RANGE_BYTES
from exportjobs.exports.sources.postgres.plans import Plan, inner_steps, text_of
from exportjobs.exports.sources.postgres.transaction import ReadTransaction
from exportjobs.exports.sources.postgres.wire import Wire
from exportjobs.exports.sql.select import POSTGRES, Pages, Select

FEWEST_PAGES = 4  # With fewer in a range, the rows are so long that several streams would hold too much memory.
SPARSEST = 8  # Under a filter, a range has up to this many times the pages, so that it still fills a block.
SMALLEST_SHARE = 0.05  # An index is faster than a scan of every page for a smaller share of the rows than this.
MOST_UNPRUNED = 32  # The server cannot skip hash partitions by their bounds, so each range looks into all of them.
MOST_LOOKUP_COST = 1000  # What a plan does once, such as looking up a tenant's id, is done again for each range.
SCANS = ("Seq Scan", "Bitmap Heap Scan", "Tid Range Scan", "Index Scan")
PASSING_ON = ("Gather", "Append", "Subquery Scan", "Result")

# The sizes include long values. Reading by page needs PostgreSQL 14.
LEAVES = """
    SELECT c.oid::bigint AS id, pg_relation_size(c.oid) / current_setting('block_size')::int AS pages,
        pg_table_size(c.oid) AS bytes, greatest(reltuples, 0) AS rows,
        pg_get_partition_constraintdef(c.oid) AS bounds, relispartition OR relhassubclass AS has_relatives
    FROM unnest({schemas}::text[], {names}::text[]) WITH ORDINALITY AS scanned(schema, name, place)
        JOIN pg_namespace n ON nspname = schema JOIN pg_class c ON relnamespace = n.oid AND relname = name
    WHERE current_setting('server_version_num')::int >= 140000 ORDER BY place
"""
# The table that has this one's rows, and that a name with no schema stands for. A user who may read only some of its
# columns may not read `ctid`.
NAMES_FOR = """
    SELECT nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE c.oid IN (SELECT {id}::oid UNION SELECT relid::oid FROM pg_partition_ancestors({id}::oid))
        AND pg_table_is_visible(c.oid) AND has_table_privilege(c.oid, 'SELECT')
    ORDER BY relispartition
"""


class _Leaf(NamedTuple):
    """A table that has pages of its own."""

    id: int
    pages: int
    bytes: int
    rows: float
    bounds: str | None  # The condition that a partition's rows meet.
    has_relatives: bool


class _Range(NamedTuple):
    leaves: Sequence[_Leaf]
    first: int = 0
    end: int | None = None

    def test(self) -> str:
        """Return the SQL condition. The bounds choose no rows, but they let the server skip the other partitions."""
        tests = [f"ctid >= '({self.first},0)'"]
        if self.end is not None:
            tests.append(f"ctid < '({self.end},0)'")
        if any(leaf.has_relatives for leaf in self.leaves):
            tests.append(f"tableoid IN ({', '.join(str(leaf.id) for leaf in self.leaves)})")
        if all(bounds := [leaf.bounds or "" for leaf in self.leaves]):
            tests.append(f"({' OR '.join(bounds)})")
        return " AND ".join(tests)


def page_ranges(
    select: Select, fewest: int, explain: Callable[[Select], Plan], transaction: ReadTransaction, wire: Wire
) -> Iterator[Select] | None:
    """Return statements that together give this one's rows, if there would be at least `fewest` of them."""
    whole = replace(select, limit=None)
    plan = explain(whole)
    is_short = select.limit is not None and select.limit < plan["Plan Rows"] / fewest
    scans = _scans(plan)
    tables = [(scan["Schema"], scan["Relation Name"]) for scan in scans]
    if is_short or not tables or len(set(tables)) < len(tables):
        return None
    schemas, names = (f"ARRAY[{', '.join(map(wire.quote, texts))}]" for texts in zip(*tables, strict=True))
    leaves = [_Leaf(*row) for row in transaction.rows(LEAVES.format(schemas=schemas, names=names))]
    pages, size = sum(leaf.pages for leaf in leaves), sum(leaf.bytes for leaf in leaves)
    step = pages * RANGE_BYTES // (size or 1)
    if len(leaves) < len(scans) or step < FEWEST_PAGES or pages < fewest * step:
        return None
    share = plan["Plan Rows"] / max(sum(leaf.rows for leaf in leaves), plan["Plan Rows"], 1)
    if share < SMALLEST_SHARE and any(scan["Node Type"] != "Seq Scan" for scan in scans):
        return None
    step = min(int(step / max(share, 1 / SPARSEST)), pages // fewest)

    def reads_by_page(table: tuple[str, ...]) -> bool:
        """Whether each row comes through our condition and no other way, and a range does no more than its own work."""
        first_pages = explain(replace(whole, pages=Pages(table, _Range(leaves, 0, 1).test())))
        if not _is_same_scan(plan, first_pages):
            return False
        largest = max(leaves, key=lambda leaf: leaf.pages)
        sample = _scans(explain(replace(whole, pages=Pages(table, _Range([largest], 0, 1).test()))))
        return len(sample) <= MOST_UNPRUNED

    candidates = (
        [select.relation.table] if select.relation.table else transaction.rows(NAMES_FOR.format(id=leaves[0].id))
    )
    if not (table := next(filter(reads_by_page, map(tuple, candidates)), None)):
        return None
    return (replace(select, pages=Pages(table, each.test())) for each in _ranges(leaves, step))


def with_clause(pages: Pages) -> str:
    """Return the clause under which a query's table has only these pages."""
    rows = f"SELECT * FROM {POSTGRES.quote(*pages.table)} WHERE {pages.test}"
    return f"WITH {POSTGRES.quote(pages.table[-1])} AS NOT MATERIALIZED ({rows}) "


def _ranges(leaves: Sequence[_Leaf], step: int) -> Iterator[_Range]:
    """Small partitions that follow each other share a range."""
    small: list[_Leaf] = []
    for leaf in leaves:
        if small and sum(each.pages for each in small) + leaf.pages > step:
            yield _Range(small)
            small = []
        if leaf.pages <= step:
            small.append(leaf)
            continue
        count = -(-leaf.pages // step)
        for at in range(count):
            yield _Range([leaf], leaf.pages * at // count, leaf.pages * (at + 1) // count if at + 1 < count else None)
    if small:
        yield _Range(small)


def _scans(plan: Plan) -> list[Plan]:
    """Return the plan's scans if it only passes their rows on, and otherwise none."""
    steps = inner_steps(plan)
    lookups = [step for step in plan.get("Plans", ()) if step["Parent Relationship"] == "InitPlan"]
    if any(step["Total Cost"] > MOST_LOOKUP_COST or "ctid" in text_of(step) for step in lookups):
        return []
    if any(step["Parent Relationship"] == "SubPlan" for step in steps):
        return []
    if plan["Node Type"] in SCANS:
        return [plan]
    found = [_scans(step) for step in steps] if plan["Node Type"] in PASSING_ON else []
    return [scan for scans in found for scan in scans] if all(found) else []


def _tables(step: Plan) -> list[tuple[str, str]]:
    """Return the table of each scan in this step and under it."""
    own = [(step["Schema"], step["Relation Name"])] if "Relation Name" in step else []
    return own + [table for inner in step.get("Plans", ()) for table in _tables(inner)]


def _is_same_scan(plan: Plan, by_page: Plan) -> bool:
    """Whether the second plan reads the same tables as the first, and gives only rows that meet our condition."""
    text, scans = text_of(plan), _scans(by_page)
    if "ctid" in text or ".*" in text:  # Under the WITH clause, a whole row would not have the table's type.
        return False
    # An index may stand in for a sort, so only a plan with neither shows that the query asks for no order.
    is_by_page = bool(scans) and all("ctid >=" in text_of(scan) and scan["Node Type"] != "Index Scan" for scan in scans)
    return is_by_page and sorted(_tables(by_page)) == sorted(_tables(plan))
