"""Filling a store with more jobs than there is time to submit."""

import sqlite3

import psycopg

from exportjobs.store.record import DAY, stamp_of

_COLUMNS = "id, stamp, task, owner, idempotency_key, status, due, alone, finished, record"
_COPIES = """
    WITH RECURSIVE stamps (n) AS (SELECT CAST({first} AS BIGINT) UNION ALL SELECT n + 1 FROM stamps WHERE n < {last}),
    copies AS (SELECT n, 'job_' || {hex} || '000000000000000000' AS new_id, 'owner' || n % {owners} AS name FROM stamps)
    INSERT INTO exportjobs_jobs ({columns})
    SELECT new_id, n, task, name, 'key' || n, status, due, alone, finished,
        replace(replace(record, id, new_id), '"owner":"' || owner || '"', '"owner":"' || name || '"')
    FROM copies CROSS JOIN exportjobs_jobs WHERE id = '{model}'"""
_SHARES = """
    INSERT INTO exportjobs_owners
    SELECT owner, count(*), 0, 0 FROM exportjobs_jobs WHERE status = 'queued' GROUP BY owner
    ON CONFLICT (owner) DO UPDATE SET queued = excluded.queued"""
_TOTAL = "UPDATE exportjobs_counters SET value = (SELECT sum(queued) FROM exportjobs_owners) WHERE name = 'queued'"


def copy_job(jobs, model, count, owners=100, days_ago=1):
    """Add `count` older copies of a queued or finished job that has an owner, shared among owner0, owner1..."""
    path, last = jobs.store.database.path, stamp_of(model.id) - int(days_ago * DAY)
    digits = "printf('%014x', n)" if path else "lpad(to_hex(n), 14, '0')"
    copies = _COPIES.format(
        first=last - count + 1, last=last, hex=digits, owners=owners, columns=_COLUMNS, model=model.id
    )
    connection = sqlite3.connect(path) if path else psycopg.connect(jobs.settings.store)
    for statement in (copies, _SHARES, _TOTAL):
        connection.execute(statement)
    connection.commit()
    connection.close()
