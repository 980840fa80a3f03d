"""Schema version 3, as changes to version 2. Times are in microseconds since 1970.

A process of version 2.0.0 that is still running can no longer renew its lease, claim a job or prune one, since each of
those names a column or a table that is renamed here.
"""

import re

import msgspec

from exportjobs.store.db.database import Connection, Database
from exportjobs.store.migrations import rights

COLUMNS = """
    ALTER TABLE exportjobs_jobs RENAME COLUMN pardons TO free_retries;
    ALTER TABLE exportjobs_jobs ADD COLUMN retried_as TEXT;
    ALTER TABLE exportjobs_jobs ADD COLUMN erased_by TEXT;
    -- JSON: the follow-ups that it will owe when it ends, apart from its webhook.
    ALTER TABLE exportjobs_jobs ADD COLUMN planned TEXT;
    -- A secret that only the job's attempts may read, in base64. The statement that ends the job erases it.
    ALTER TABLE exportjobs_jobs ADD COLUMN sealed TEXT CHECK (sealed IS NULL OR finished IS NULL);

    ALTER TABLE exportjobs_workers RENAME COLUMN store TO store_identity;
"""

TABLES = """
    CREATE TABLE exportjobs_follow_ups (  -- What finished jobs owe: webhooks, calls of hooks, deliveries and mail.
        job_id {text} NOT NULL,
        kind {text} NOT NULL,
        name {text} NOT NULL,  -- of the hook or the destination; empty for a kind that has no names
        owner {text} NOT NULL,  -- the job's
        target TEXT,  -- a URL or an address, which is shown nowhere
        status TEXT NOT NULL CHECK (status = 'pending' OR status = 'delivered' OR status = 'failed'),
        began BIGINT NOT NULL,  -- when the job ended, or when an admin last had this run again
        due BIGINT CHECK ((due IS NOT NULL) = (status = 'pending')),  -- of the next attempt
        worker {text} CHECK (worker IS NULL OR status = 'pending'),  -- the process that is making an attempt
        attempts INTEGER NOT NULL DEFAULT 0,  -- also the token of its latest claim
        failures INTEGER NOT NULL DEFAULT 0,  -- since it began
        losses INTEGER NOT NULL DEFAULT 0,  -- attempts in a row whose processes were lost
        error TEXT,
        error_detail TEXT,  -- for admins only
        PRIMARY KEY (job_id, kind, name)
    );

    CREATE TABLE exportjobs_handlers (  -- The follow-ups that some process of the service has lately been able to run.
        kind {text} NOT NULL,
        name {text} NOT NULL,
        seen BIGINT NOT NULL,
        PRIMARY KEY (kind, name)
    );
"""

ROWS = """
    INSERT INTO exportjobs_follow_ups (job_id, kind, name, owner, target, status, began, due, attempts, failures, error)
    SELECT job_id, CASE hook WHEN '' THEN 'webhook' ELSE 'hook' END, hook, owner,
        CASE hook WHEN '' THEN webhook_url END, old.status, old.created, old.due, old.attempts, old.attempts, error
    FROM exportjobs_deliveries AS old JOIN exportjobs_jobs ON id = job_id;
    DROP TABLE exportjobs_deliveries;
"""

INDEXES = """
    CREATE INDEX exportjobs_follow_ups_due ON exportjobs_follow_ups (due) WHERE due IS NOT NULL;
    CREATE INDEX exportjobs_follow_ups_worker ON exportjobs_follow_ups (worker) WHERE worker IS NOT NULL;
    CREATE INDEX exportjobs_follow_ups_failing ON exportjobs_follow_ups ((job_id || '')) WHERE error IS NOT NULL;
"""


def copy_rights(database: Database, connection: Connection, retention: int) -> None:
    if not database.path:
        rights.copy(connection, "exportjobs_deliveries", re.findall(r"CREATE TABLE (\w+)", TABLES))


def copy_hooks(database: Database, connection: Connection, retention: int) -> None:
    """The hooks of the last process to start stay owed, even by a job that ends before their new process is up."""
    last = "SELECT code FROM exportjobs_workers ORDER BY started DESC LIMIT 1"
    for (code,) in connection.run(last):
        for hook in msgspec.json.decode(code).get("hooks", ()):
            connection.send(f"INSERT INTO exportjobs_handlers VALUES ('hook', ?, {database.clock})", [hook])
