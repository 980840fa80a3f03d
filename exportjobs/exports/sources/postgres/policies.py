"""Finding the tables whose row-level security a statement passes by, as it does for their owner or a superuser."""

import re
from collections.abc import Iterator

import msgspec

from exportjobs.errors import JobError
from exportjobs.exports.sources.postgres.plans import EXPLAIN, Plan
from exportjobs.exports.sources.postgres.transaction import UNDO, ReadTransaction
from exportjobs.exports.sources.postgres.wire import Wire

# The scanned tables that have policies, or whose ancestors do, as a partition's may.
PROTECTED = """
    WITH RECURSIVE family(schema, name, id) AS (
        SELECT schema, name, c.oid FROM unnest({schemas}::text[], {names}::text[]) AS scanned(schema, name)
            JOIN pg_namespace n ON nspname = schema JOIN pg_class c ON relnamespace = n.oid AND relname = name
        UNION SELECT schema, name, inhparent FROM family JOIN pg_inherits ON inhrelid = id
    )
    SELECT schema, name, min(id::regclass::text) AS protected, bool_or(row_security_active(id)) AS is_active
    FROM family JOIN pg_class c ON c.oid = id
    WHERE relrowsecurity OR id IN (SELECT polrelid FROM pg_policy) GROUP BY schema, name
"""
# The users' functions that read a setting, or that a policy calls.
READERS = """
    SELECT DISTINCT quote_ident(proname) || '(' FROM pg_proc WHERE oid >= 16384 AND (prosrc ~* 'current_setting'
        OR oid IN (SELECT refobjid FROM pg_depend WHERE classid = 'pg_policy'::regclass))
"""
READS_SESSION = r"current_setting\('[^']*\.|CURRENT_(USER|ROLE)"
UNIONS = ("Append", "Merge Append", "Recursive Union")


def unbound_tables(statement: str, transaction: ReadTransaction, wire: Wire) -> list[str]:
    """Return the tables that have policies, and whose rows the plan limits neither by one nor by the session."""
    plan = msgspec.json.decode(transaction.value(f"{EXPLAIN} {statement}"))[0]["Plan"]
    if not (scanned := set(filter(None, map(_table, _steps(plan))))):
        return []
    schemas, names = (f"ARRAY[{', '.join(map(wire.quote, texts))}]" for texts in zip(*scanned, strict=True))
    if not (found := transaction.rows(PROTECTED.format(schemas=schemas, names=names))):
        return []
    protected = {(schema, name): table for schema, name, table, _ in found}
    has_policy = _meets_a_policy(statement, transaction)
    bound = {(schema, name) for schema, name, _, is_active in found if is_active and has_policy}
    reads_session = re.compile("|".join([READS_SESSION, *(re.escape(call) for (call,) in transaction.rows(READERS))]))

    def exposed(step: Plan) -> set[str] | None:
        """None means that the step's rows are limited. A join needs that of one of its sides, and a UNION of all."""
        table, tests = _table(step), _tests(step)
        if reads_session.search(tests) or (table in bound and tests):
            return None
        inner = [exposed(each) for each in step.get("Plans", ())]
        tables = set[str]().union(*filter(None, inner), [protected[table]] if table in protected else [])
        return None if None in inner and not (tables and step["Node Type"] in UNIONS) else tables

    return sorted(exposed(plan) or ())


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
    return (step["Schema"], step["Relation Name"]) if "Relation Name" in step else None


def _tests(step: Plan) -> str:
    """Return the step's conditions. A step that runs once, before the others, gives a value for one of theirs."""
    texts = [text for key, text in step.items() if key.endswith(("Filter", "Cond", "Function Call"))]
    return " ".join(texts + step.get("Output", []) * (step.get("Parent Relationship") == "InitPlan"))
