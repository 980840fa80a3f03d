"""Filling a store with more jobs than there is time to submit."""

import sqlite3

import psycopg

from exportjobs.store import counters
from exportjobs.store.clock import DAY
from exportjobs.store.rows import stamp_of

_COPIED = """
    created, task, attempts, status, kind, params, lane, due, run_at, attempt, started, finished, expires, result"""
_COPIES = """
    WITH RECURSIVE stamps (n) AS (SELECT CAST({first} AS BIGINT) UNION ALL SELECT n + 1 FROM stamps WHERE n < {last})
    INSERT INTO exportjobs_{table} ({columns}) SELECT 'job_' || {hex} || '000000000000000000', {values}
    FROM stamps CROSS JOIN exportjobs_{table} WHERE {key} = '{model}'"""


def copy_job(jobs, model, count, owners=100, days_ago=1):
    """Add `count` older copies of a job that is not running, shared among owner0, owner1..."""
    path, last = jobs.store.database.path, stamp_of(model.id) - int(days_ago * DAY)
    common = {"first": last - count + 1, "last": last, "model": model.id}
    common["hex"] = "printf('%014x', n)" if path else "lpad(to_hex(n), 14, '0')"
    connection = sqlite3.connect(path) if path else psycopg.connect(jobs.settings.store)
    for table, key, columns, values in (
        (
            "jobs",
            "id",
            f"stamp, owner, idempotency_key, token, {_COPIED}",
            f"n, 'owner' || (n % {owners}), 'key' || n, CASE WHEN token > 0 THEN n ELSE 0 END, {_COPIED}",
        ),
        ("requests", "job_id", "shown, size, body, context", "shown, size, body, context"),
    ):
        connection.execute(_COPIES.format(table=table, key=key, columns=f"{key}, {columns}", values=values, **common))
    connection.commit()
    connection.close()
    jobs.store.write(lambda tx: tx.send("DELETE FROM exportjobs_counters WHERE name = ?", [counters.WAITING]))
    jobs.store.write(counters.tidy)
