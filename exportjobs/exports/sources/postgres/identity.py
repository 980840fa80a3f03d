"""Which database, role, tables and views a PostgreSQL transaction reads. Any role may ask this."""

from contextlib import suppress

from exportjobs.errors import JobError
from exportjobs.exports.sources.source_state import Identity, Run

SESSION = """
    SELECT current_database()::text AS name, current_user::text AS role, current_schemas(false)::text AS schemas
"""
SERVER = "SELECT system_identifier::text FROM pg_control_system()"  # A standby has its primary's.
# A transaction has a lock on each table and view that its statements name, even through other views. Partitions come
# and go, so their parent stands for them. A row of the catalog gets a new `xmin` when it is changed: that of a column
# when it is altered, and that of a materialized view when it is refreshed.
RELATIONS = """
    WITH locked AS (SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND relation >= 16384)
    SELECT relkind = 'f' AS is_foreign,
        CASE WHEN relkind = 'm' THEN c.xmin::text END AS refresh,
        CASE WHEN NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid AND inhparent IN (TABLE locked))
        THEN md5(concat_ws(' ', c.oid, row_security_active(c.oid),
            (SELECT array_agg((attname, atttypid, atttypmod, a.xmin::text) ORDER BY attnum)
                FROM pg_attribute a WHERE attrelid = c.oid AND attnum > 0),
            (SELECT ev_action::text FROM pg_rewrite WHERE ev_class = c.oid AND ev_type = '1'),
            (SELECT array_agg((polcmd, polpermissive, polroles, polqual::text) ORDER BY polname)
                FROM pg_policy WHERE polrelid = c.oid)
        )) END AS definition
    FROM pg_class c WHERE c.oid IN (TABLE locked) AND relkind IN ('r', 'p', 'v', 'm', 'f') ORDER BY c.oid
"""


def find_identity(run: Run) -> Identity:
    """Call this in a transaction that has planned the relation's statement, and no other."""
    relations, session = run(RELATIONS), [*run(SESSION)]
    with suppress(JobError):  # A hosted server may withhold this. The tables' ids still tell most servers apart.
        session += run(SERVER)
    return Identity(
        definition=[session, [definition for _, _, definition in relations if definition]],
        version=[refresh for _, refresh, _ in relations if refresh],
        has_remote_tables=any(is_foreign for is_foreign, _, _ in relations),
    )
