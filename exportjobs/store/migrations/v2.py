"""Schema version 2. The tables of samples, API keys and secrets are those of version 1.

Times are in microseconds since 1970. `{text}` is the text type that sorts by code point.
"""

TABLES = """
    CREATE TABLE exportjobs_jobs (
        -- These are written once.
        id {text} PRIMARY KEY,
        stamp BIGINT NOT NULL,  -- orders jobs by age
        created BIGINT NOT NULL,
        task {text} NOT NULL,
        owner {text} NOT NULL,  -- empty for a job with no owner
        idempotency_key {text},
        fingerprint TEXT,  -- of the request that came with that key
        webhook_url TEXT,
        schedule {text},
        run_at BIGINT,
        attempts INTEGER NOT NULL,  -- the most that it may have

        -- To callers, the first three are all 'queued'. A 'scheduled' job is not yet due and counts against no limit.
        -- A 'delayed' one is between attempts.
        status {text} NOT NULL CHECK (
            status = 'scheduled' OR status = 'delayed' OR status = 'queued' OR status = 'running'
            OR status = 'succeeded' OR status = 'failed' OR status = 'canceled'
        ),
        kind {text} NOT NULL,  -- JSON that says which workers can take it, and how soon
        lane {text},
        due BIGINT NOT NULL,  -- when it became or will become free to start
        waiting_for TEXT,
        outage_since BIGINT,

        token BIGINT NOT NULL DEFAULT 0,  -- of its latest claim, which every write by a worker must match
        worker {text} CHECK ((worker IS NOT NULL) = (status = 'running')),
        started BIGINT,
        attempt INTEGER NOT NULL DEFAULT 0,
        restarts INTEGER NOT NULL DEFAULT 0,
        losses INTEGER NOT NULL DEFAULT 0,  -- processes that were lost while they ran it
        pardons INTEGER NOT NULL DEFAULT 0,  -- those of them that were not charged to its last attempt
        interruptions INTEGER NOT NULL DEFAULT 0,  -- times that it was stopped since its checkpoint last changed
        canceled_by TEXT,  -- set when a cancel is asked for
        percent INTEGER NOT NULL DEFAULT 0,
        rows_done BIGINT,
        saved_by BIGINT,  -- the token of the latest claim that kept more of its file

        finished BIGINT CHECK (
            (finished IS NOT NULL) = (status = 'succeeded' OR status = 'failed' OR status = 'canceled')
        ),
        expires BIGINT CHECK ((expires IS NULL) = (finished IS NULL)),
        bytes BIGINT NOT NULL DEFAULT 0,  -- in its files
        erased INTEGER NOT NULL DEFAULT 0,

        -- These are JSON. They may be long, so they come last, where SQLite need not read past them.
        files TEXT,
        result TEXT,  -- its value and warnings, or its error
        checkpoint TEXT,
        kept TEXT  -- the files that the checkpoint needs
    );

    CREATE TABLE exportjobs_requests (  -- Each row is written once, apart from the job's row, which changes often.
        job_id {text} PRIMARY KEY,
        shown INTEGER NOT NULL,  -- whether the job shows the request
        size INTEGER NOT NULL,
        body TEXT NOT NULL,
        context TEXT NOT NULL
    );

    CREATE TABLE exportjobs_deliveries (  -- What finished jobs owe: a webhook, and a call of each hook.
        job_id {text} NOT NULL,
        hook {text} NOT NULL,  -- empty for the webhook
        status TEXT NOT NULL CHECK (status = 'pending' OR status = 'delivered' OR status = 'failed'),
        created BIGINT NOT NULL,
        due BIGINT CHECK ((due IS NOT NULL) = (status = 'pending')),  -- of the next attempt, or the end of a lease
        attempts INTEGER NOT NULL DEFAULT 0,  -- also the token of its latest claim
        error TEXT,
        PRIMARY KEY (job_id, hook)
    );

    CREATE TABLE exportjobs_trash (  -- Files to delete, unless the job's row names them.
        id {text} PRIMARY KEY,
        job_id {text} NOT NULL,
        token BIGINT,  -- all that this claim wrote
        keys TEXT NOT NULL,  -- and the files in this JSON list
        swept INTEGER NOT NULL DEFAULT 0,
        keep_until BIGINT NOT NULL  -- A process that was taken for lost may write more until then.
    );

    CREATE TABLE exportjobs_schedules (
        name {text} PRIMARY KEY,
        cron TEXT NOT NULL,
        timezone TEXT NOT NULL,
        task TEXT NOT NULL,
        handled_until BIGINT NOT NULL,  -- Each tick until then has made a job or been skipped.
        skipped BIGINT NOT NULL DEFAULT 0,
        last_job {text},
        last_status TEXT,  -- NULL while that job is unfinished
        last_run BIGINT,
        last_success BIGINT,
        error TEXT,  -- why the latest tick could make no job
        fingerprint TEXT,  -- of the request that `since` belongs to
        since TEXT
    );

    CREATE TABLE exportjobs_counters (  -- Each process adds to rows of its own, so none waits for another.
        name {text} NOT NULL,
        shard {text} NOT NULL,
        value BIGINT NOT NULL,
        PRIMARY KEY (name, shard)
    );

    CREATE TABLE exportjobs_workers (
        id {text} PRIMARY KEY,
        host TEXT NOT NULL,
        pid INTEGER NOT NULL,
        threads INTEGER NOT NULL,
        stuck INTEGER NOT NULL,
        leaving INTEGER NOT NULL,
        started BIGINT NOT NULL,
        expires BIGINT NOT NULL,
        store TEXT,  -- the identity of the database in which it last renewed
        code TEXT NOT NULL  -- JSON: the tasks, hooks and schedules that it knows
    );
"""

# A queue's statistics are always stale. So where two indexes could serve one statement, they are built on different
# expressions, such as `stamp` and `stamp + 0`, and the statement names the one that it means.
INDEXES = """
    CREATE INDEX exportjobs_jobs_owner ON exportjobs_jobs (owner, status, stamp);
    CREATE INDEX exportjobs_jobs_status ON exportjobs_jobs (status, (stamp + 0));
    CREATE INDEX exportjobs_jobs_ready ON exportjobs_jobs (kind, (owner || ''), stamp) WHERE status || '' = 'queued';
    CREATE INDEX exportjobs_jobs_due ON exportjobs_jobs (due)
        WHERE status || '' = 'scheduled' OR status || '' = 'delayed';
    CREATE INDEX exportjobs_jobs_served ON exportjobs_jobs (('' || owner), token) WHERE token > 0;
    CREATE INDEX exportjobs_jobs_expires ON exportjobs_jobs (expires) WHERE expires IS NOT NULL;
    CREATE UNIQUE INDEX exportjobs_jobs_key ON exportjobs_jobs (idempotency_key, (owner || ''))
        WHERE idempotency_key IS NOT NULL;
    CREATE INDEX exportjobs_deliveries_due ON exportjobs_deliveries (due) WHERE due IS NOT NULL;
    CREATE INDEX exportjobs_workers_expires ON exportjobs_workers (expires);
    CREATE INDEX exportjobs_workers_started ON exportjobs_workers (started);
"""
