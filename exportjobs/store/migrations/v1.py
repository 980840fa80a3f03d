"""Schema version 1, as 1.0.0 released it. It never changes."""

SCRIPT = """
    CREATE TABLE exportjobs_jobs (
        id {text} PRIMARY KEY,
        stamp BIGINT NOT NULL,  -- when it was made; unique, and rising in the order of commits
        task {text} NOT NULL,
        owner {text} NOT NULL,  -- empty for a job with no owner
        idempotency_key {text},
        status {text} NOT NULL CHECK (
            status = 'queued' OR status = 'running' OR status = 'succeeded' OR status = 'failed' OR status = 'canceled'
        ),
        due BIGINT NOT NULL,
        alone INTEGER NOT NULL,
        worker {text} CHECK ((worker IS NOT NULL) = (status = 'running')),
        finished BIGINT CHECK ((finished IS NULL) = (status = 'queued' OR status = 'running')),
        deliver_at BIGINT CHECK (deliver_at IS NULL OR finished IS NOT NULL),  -- the webhook outbox
        record TEXT NOT NULL  -- the whole job as JSON; the other columns repeat what statements search by
    );
    CREATE INDEX exportjobs_jobs_owner ON exportjobs_jobs (owner, status, stamp);
    -- A statement that names one of these two expressions fits that index alone, however wrong the statistics are.
    CREATE INDEX exportjobs_jobs_status ON exportjobs_jobs (status, (stamp + 0));
    CREATE UNIQUE INDEX exportjobs_jobs_key ON exportjobs_jobs (idempotency_key, (owner || ''))
        WHERE idempotency_key IS NOT NULL;
    CREATE INDEX exportjobs_jobs_outbox ON exportjobs_jobs (deliver_at) WHERE deliver_at IS NOT NULL;

    CREATE TABLE exportjobs_owners (
        owner {text} PRIMARY KEY,
        queued INTEGER NOT NULL CHECK (queued >= 0),
        running INTEGER NOT NULL CHECK (running >= 0),
        served BIGINT NOT NULL  -- the token of its latest claim
    );
    CREATE INDEX exportjobs_owners_turn ON exportjobs_owners (running, served) WHERE queued > 0;

    CREATE TABLE exportjobs_counters (name {text} PRIMARY KEY, value BIGINT NOT NULL);
    INSERT INTO exportjobs_counters VALUES ('stamp', 0), ('queued', 0);

    CREATE TABLE exportjobs_samples (  -- the counters' totals, once a minute for the last hour
        minute BIGINT PRIMARY KEY,
        succeeded BIGINT NOT NULL,
        failed BIGINT NOT NULL,
        canceled BIGINT NOT NULL,
        starts BIGINT NOT NULL,
        waited BIGINT NOT NULL
    );

    CREATE TABLE exportjobs_workers (
        id {text} PRIMARY KEY,
        host TEXT NOT NULL,
        pid INTEGER NOT NULL,
        threads INTEGER NOT NULL,
        tasks TEXT NOT NULL,  -- a JSON list of the names that it knows
        leaving INTEGER NOT NULL,
        started BIGINT NOT NULL,
        expires BIGINT NOT NULL
    );
    CREATE INDEX exportjobs_workers_expires ON exportjobs_workers (expires);

    CREATE TABLE exportjobs_keys (
        id {text} PRIMARY KEY,
        hash {text} NOT NULL UNIQUE,
        owner {text} NOT NULL,
        admin INTEGER NOT NULL,
        created BIGINT NOT NULL,
        revoked BIGINT
    );

    CREATE TABLE exportjobs_secrets (name {text} PRIMARY KEY, value TEXT NOT NULL);
    """
