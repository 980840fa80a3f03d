"""Finding the tables whose row-level security a statement bypasses, as it does for their owner or a superuser."""

import re
from collections.abc import Iterator

import msgspec

from exportjobs.errors import JobError
from exportjobs.exports.sources.postgres.plans import EXPLAIN, Plan
from exportjobs.exports.sources.postgres.transaction import UNDO, ReadTransaction
from exportjobs.exports.sources.postgres.wire import Wire

# For each table or function that is scanned, a table with policies that it may read, and whether they bind every role
# that reads one. A partition has its ancestors' policies only if the statement names them. A view reads as its owner,
# and a materialized view is the same for everyone. A plan does not show inside a function, which may read any table.
PROTECTED = """
    WITH RECURSIVE scanned AS (
        SELECT schema, name, n.oid AS namespace, r.oid AS me
        FROM unnest({schemas}::text[], {names}::text[]) AS given(schema, name)
            JOIN pg_namespace n ON nspname = schema JOIN pg_roles r ON rolname = current_user
    ), named AS (
        SELECT relation FROM pg_locks WHERE pid = pg_backend_pid()
    ), uses AS (
        SELECT ev_class AS view, refobjid AS used FROM pg_rewrite r JOIN pg_depend ON objid = r.oid
        WHERE classid = 'pg_rewrite'::regclass AND refclassid = 'pg_class'::regclass AND ev_type = '1'
    ), reads(schema, name, id, reader) AS (
        SELECT schema, name, c.oid, me FROM scanned JOIN pg_class c ON relnamespace = namespace AND relname = name
        UNION SELECT schema, name, polrelid, CASE WHEN prosecdef THEN proowner ELSE me END
        FROM scanned JOIN pg_proc p ON pronamespace = namespace AND proname = name, pg_policy
        WHERE p.oid >= 16384
            AND p.oid NOT IN (SELECT objid FROM pg_depend WHERE classid = 'pg_proc'::regclass AND deptype = 'e')
        UNION SELECT schema, name, further.* FROM reads, LATERAL (
            SELECT inhparent, CASE WHEN inhparent IN (TABLE named) THEN reader END FROM pg_inherits WHERE inhrelid = id
            UNION ALL SELECT used, NULL FROM uses WHERE view = id
            UNION ALL SELECT id, relowner FROM uses JOIN pg_class v ON v.oid = view
            WHERE used = id AND relkind = 'v' AND view IN (TABLE named)
                AND coalesce(reloptions::text, '') !~* 'security_invoker=(t|on|y|1)'
        ) AS further
    )
    SELECT schema, name, (array_agg(id::regclass::text ORDER BY binds, id))[1] AS protected, bool_and(binds) AS is_bound
    FROM reads JOIN pg_class c ON c.oid = id LEFT JOIN pg_roles r ON r.oid = reader, LATERAL (
        SELECT relrowsecurity AND r.oid IS NOT NULL AND NOT (rolsuper OR rolbypassrls)
            AND (relforcerowsecurity OR NOT pg_has_role(reader, relowner, 'USAGE')) AS binds
    ) AS test
    WHERE relrowsecurity OR id IN (SELECT polrelid FROM pg_policy) GROUP BY schema, name
"""
# The users' functions that read a setting, or that a policy calls.
READERS = """
    SELECT DISTINCT quote_ident(proname) || '(' FROM pg_proc WHERE oid >= 16384 AND (prosrc ~* 'current_setting'
        OR oid IN (SELECT refobjid FROM pg_depend WHERE classid = 'pg_policy'::regclass))
"""
# The users' functions that some SQL may call, and that may read a table, since they are not declared immutable.
CALLED = """
    SELECT DISTINCT nspname::text, proname::text, start
    FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace, concat(quote_ident(proname), '(') AS start
    WHERE p.oid >= 16384 AND provolatile <> 'i' AND strpos({sql}, start) > 0
"""
READS_SESSION = r"current_setting\('[^']*\.|CURRENT_(USER|ROLE)"


def unbound_tables(statement: str, transaction: ReadTransaction, wire: Wire) -> list[str]:
    """Return the tables that have policies, and whose rows the plan limits neither by one nor by the session."""
    plan = msgspec.json.decode(transaction.value(f"{EXPLAIN} {statement}"))[0]["Plan"]
    selected = " ".join(value for step in _steps(plan) for value in step.get("Output", ()))
    calls = {(schema, name): call for schema, name, call in transaction.rows(CALLED.format(sql=wire.quote(selected)))}
    if not (scanned := {*filter(None, map(_table, _steps(plan))), *calls}):
        return []
    schemas, names = (f"ARRAY[{', '.join(map(wire.quote, texts))}]" for texts in zip(*scanned, strict=True))
    if not (found := transaction.rows(PROTECTED.format(schemas=schemas, names=names))):
        return []
    protected = {(schema, name): (table, is_bound) for schema, name, table, is_bound in found}
    has_policy = _meets_a_policy(statement, transaction)
    signs = [READS_SESSION, *(re.escape(call) for (call,) in transaction.rows(READERS))]
    for step in _steps(plan):  # A condition names a subquery, or its result, in place of showing it.
        if "Subplan Name" in step and re.search("|".join(signs), msgspec.json.encode(step).decode()):
            signs += [rf"{re.escape(name)}\b" for name in re.findall(r"\$\d+|\w+Plan \d+", step["Subplan Name"])]
    limits = re.compile("|".join(signs)).search

    def exposed(step: Plan, is_limited: bool) -> Iterator[str]:
        """A join with a limited table limits nothing, since the rows that it matches may be those of any tenant."""
        is_limited = (is_limited and "Subplan Name" not in step) or bool(limits(_tests(step)))
        if not is_limited and (scan := _table(step)) in protected:
            table, is_bound = protected[scan]
            if not (is_bound and (has_policy or "Function Name" in step)):
                yield table
        for inner in step.get("Plans", ()):
            yield from exposed(inner, is_limited)

    tables = set(exposed(plan, False))
    if not any(limits(_tests(step)) for step in _steps(plan)):  # Only the selected functions could limit the rows.
        read = (protected[function] for function, call in calls.items() if function in protected and not limits(call))
        tables |= {table for table, is_bound in read if not is_bound}
    return sorted(tables)


def _meets_a_policy(statement: str, transaction: ReadTransaction) -> bool:
    """With `row_security` off, the server refuses a statement to which a policy applies. It knows the views' owners."""
    try:
        transaction.run(f"SET LOCAL row_security = off; EXPLAIN {statement}\n; {UNDO.removesuffix(';')}")
    except JobError:
        return True
    return False


def _steps(plan: Plan) -> Iterator[Plan]:
    yield plan
    for step in plan.get("Plans", ()):
        yield from _steps(step)


def _table(step: Plan) -> tuple[str, str] | None:
    name = step.get("Relation Name") or step.get("Function Name")
    return (step["Schema"], name) if name else None


def _tests(step: Plan) -> str:
    """Return the conditions by which the step chooses among rows."""
    keys = (key for key in step if key.endswith(("Filter", "Cond", "Function Call")) and key != "One-Time Filter")
    return " ".join(step[key] for key in keys)
