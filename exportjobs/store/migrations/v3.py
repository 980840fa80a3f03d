"""Schema version 3, as changes to version 2. Times are in microseconds since 1970.

A process of version 2.0.0 that is still running can no longer renew its lease, claim or prune a job, or tick, since
each of those names a column or a table that is renamed here.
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
    -- JSON: the names of the params that it uses, if its `kind` may name others too.
    ALTER TABLE exportjobs_jobs ADD COLUMN params TEXT;
    -- A secret that only the job's attempts may read, in base64. The statement that ends the job erases it.
    ALTER TABLE exportjobs_jobs ADD COLUMN sealed TEXT CHECK (sealed IS NULL OR finished IS NULL);
    -- 1 for a job that has expired, and that pruning leaves alone until one of its follow-ups has ended.
    ALTER TABLE exportjobs_jobs ADD COLUMN is_held INTEGER;

    ALTER TABLE exportjobs_workers RENAME COLUMN store TO store_identity;
    -- The identity of the place where it keeps files.
    ALTER TABLE exportjobs_workers ADD COLUMN results TEXT;

    ALTER TABLE exportjobs_schedules RENAME TO exportjobs_old_schedules;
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
        holds_job INTEGER,  -- 1 if its job is held for it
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

    CREATE TABLE exportjobs_schedules (
        name {text} PRIMARY KEY,
        cron TEXT NOT NULL,
        timezone TEXT NOT NULL,
        task TEXT NOT NULL,
        handled_until BIGINT NOT NULL,  -- No tick is owed for a time until then.
        tick BIGINT NOT NULL,  -- the number of the latest tick to begin
        listed_tick BIGINT NOT NULL DEFAULT 0,  -- that of the latest whose items have all been gone through
        resume_at BIGINT,  -- While the latest tick is unfinished, any process may take it up from this time.
        skipped BIGINT NOT NULL DEFAULT 0,
        error TEXT  -- why its items could not be listed
    );

    CREATE TABLE exportjobs_schedule_items (
        schedule {text} NOT NULL,
        item {text} NOT NULL,  -- empty for a schedule with no `for_each`
        owner TEXT,
        tick BIGINT NOT NULL,  -- the latest that listed it
        listed BIGINT NOT NULL,  -- when that was
        is_handled INTEGER NOT NULL,  -- 0 if it is to be tried again in that tick
        error TEXT,  -- why that tick could make no job for it
        PRIMARY KEY (schedule, item)
    );

    CREATE TABLE exportjobs_schedule_runs (  -- An item's recent jobs. These rows outlive the jobs' own.
        job_id {text} PRIMARY KEY,
        schedule {text} NOT NULL,
        item {text} NOT NULL,
        tick BIGINT NOT NULL,
        created BIGINT NOT NULL,
        fingerprint TEXT,  -- of the request that `next_since` belongs to
        status TEXT,  -- NULL while the job is unfinished
        finished BIGINT,
        next_since TEXT,
        opened TEXT  -- A 0 or a 1 for each of its files. It is NULL if its hooks and deliveries are to take them.
    );
"""

ROWS = """
    INSERT INTO exportjobs_follow_ups (job_id, kind, name, owner, target, status, began, due, attempts, failures, error)
    SELECT job_id, CASE hook WHEN '' THEN 'webhook' ELSE 'hook' END, hook, owner,
        CASE hook WHEN '' THEN webhook_url END, old.status, old.created, old.due, old.attempts, old.attempts, error
    FROM exportjobs_deliveries AS old JOIN exportjobs_jobs ON id = job_id;
    DROP TABLE exportjobs_deliveries;

    INSERT INTO exportjobs_schedules (name, cron, timezone, task, handled_until, tick, skipped)
    SELECT name, cron, timezone, task, handled_until, 1, skipped FROM exportjobs_old_schedules;
    INSERT INTO exportjobs_schedule_items (schedule, item, tick, listed, is_handled, error)
    SELECT name, '', 1, handled_until, 1, error FROM exportjobs_old_schedules;
    -- Version 2 did not record downloads, so its cursor stands unless the last job's hooks say otherwise.
    INSERT INTO exportjobs_schedule_runs
    SELECT last_job, name, '', 1, last_run, fingerprint, last_status,
        CASE last_status WHEN 'succeeded' THEN last_success END, CASE last_status WHEN 'succeeded' THEN since END,
        CASE (SELECT count(*) FROM exportjobs_follow_ups WHERE job_id = last_job AND kind = 'hook') WHEN 0 THEN '1' END
    FROM exportjobs_old_schedules WHERE last_job IS NOT NULL;
    INSERT INTO exportjobs_schedule_runs
    SELECT 'last success of ' || name, name, '', 0, last_success, fingerprint, 'succeeded', last_success, since, '1'
    FROM exportjobs_old_schedules WHERE last_success IS NOT NULL AND coalesce(last_status, '') <> 'succeeded';
    DROP TABLE exportjobs_old_schedules;

    INSERT INTO exportjobs_counters (name, shard, value)
    SELECT 'queued by schedules', '', count(*) FROM exportjobs_jobs
    WHERE status IN ('queued', 'delayed') AND schedule IS NOT NULL GROUP BY schedule IS NULL;
"""

INDEXES = """
    DROP INDEX exportjobs_jobs_expires;
    CREATE INDEX exportjobs_jobs_expires ON exportjobs_jobs (expires) WHERE expires IS NOT NULL AND is_held IS NULL;
    CREATE INDEX exportjobs_follow_ups_holding ON exportjobs_follow_ups (holds_job)
        WHERE holds_job IS NOT NULL AND due IS NULL;
    CREATE INDEX exportjobs_schedule_runs_item ON exportjobs_schedule_runs (schedule, item);
    CREATE INDEX exportjobs_follow_ups_due ON exportjobs_follow_ups (due) WHERE due IS NOT NULL;
    CREATE INDEX exportjobs_follow_ups_worker ON exportjobs_follow_ups (worker) WHERE worker IS NOT NULL;
    CREATE INDEX exportjobs_follow_ups_failing ON exportjobs_follow_ups ((job_id || '')) WHERE error IS NOT NULL;
"""


def copy_rights(database: Database, connection: Connection, retention: int) -> None:
    if not database.path:
        rights.copy(connection, "exportjobs_deliveries", re.findall(r"CREATE TABLE (\w+)", TABLES))


def copy_hooks(database: Database, connection: Connection, retention: int) -> None:
    """The hooks of the last day's processes stay owed, even by a job that ends before their new process is up."""
    codes = connection.run("SELECT DISTINCT code FROM exportjobs_workers")
    for hook in {hook for (code,) in codes for hook in msgspec.json.decode(code).get("hooks", ())}:
        connection.send(f"INSERT INTO exportjobs_handlers VALUES ('hook', ?, {database.clock})", [hook])
