"""How long a store of schema version 1 takes to migrate."""

import contextlib
import sqlite3
import subprocess
import sys
import time

import psycopg

from exportjobs import Manager
from tests.support import released
from tests.support.service import environment

_ONE_JOB = """
from exportjobs import Manager, RowsDataset
with Manager() as jobs:
    jobs.register(RowsDataset("orders", lambda ctx: [{"id": 1}]))
    jobs.wait(jobs.submit("orders", {"format": "jsonl", "rows": 1000}, owner="acme", idempotency_key="key").id)
"""
_COPIES = """
    WITH RECURSIVE stamps (n) AS (SELECT CAST(1 AS BIGINT) UNION ALL SELECT n + 1 FROM stamps WHERE n < {count})
    INSERT INTO exportjobs_jobs (id, stamp, task, owner, idempotency_key, status, due, alone, finished, record)
    SELECT 'job_' || {hex}, n, task, 'owner' || (n % 100), 'key' || n, status, due, alone, finished, record
    FROM stamps CROSS JOIN (SELECT * FROM exportjobs_jobs LIMIT 1) AS model"""


def from_version_1(bench):
    bench.title(f"Migrating {bench.rows:,} finished exports from schema version 1")
    old = released.unpack(released.VERSION_1, bench.folder / "version-1")
    path = bench.folder / "version-1.db"
    for name, store in (("SQLite", f"sqlite:///{path}"), ("PostgreSQL", bench.postgres.create_database())):
        env = environment(store=store, results=bench.folder) | {"PYTHONPATH": str(old)}
        subprocess.run([sys.executable, "-c", _ONE_JOB], cwd=old, env=env, check=True)
        digits = "printf('%032x', n)" if name == "SQLite" else "lpad(to_hex(n), 32, '0')"
        with contextlib.closing(sqlite3.connect(path) if name == "SQLite" else psycopg.connect(store)) as connection:
            connection.execute(_COPIES.format(count=bench.rows - 1, hex=digits))
            connection.commit()
        jobs, began = Manager(store=store), time.perf_counter()
        jobs.store.check_writable()
        bench.bound(name, time.perf_counter() - began, "s")
        assert jobs.store.run("SELECT count(*) FROM exportjobs_jobs") == [(bench.rows,)]
