"""Moving the rows of schema version 1, in which a job was one JSON document, into version 2.

Version 1.0.0 begins each transaction by reading the counter `stamp`, and reads each job from the column `record`. Both
are gone, so a process of that version which is still running can change no job and delete no file.
"""

import re
from collections.abc import Sequence
from datetime import datetime
from itertools import chain
from typing import Any

import msgspec
from msgspec import Raw, Struct

from exportjobs.store.clock import to_micros
from exportjobs.store.db.database import Connection, Database
from exportjobs.store.migrations import rights, v2

_PAGE = 200
_MOST_PARAMS = 999  # in one statement, before SQLite 3.32

SET_ASIDE = """
    ALTER TABLE exportjobs_jobs RENAME TO exportjobs_v1_jobs;
    ALTER TABLE exportjobs_counters RENAME TO exportjobs_v1_counters;
    ALTER TABLE exportjobs_workers RENAME TO exportjobs_v1_workers;
"""
DROP = """
    INSERT INTO exportjobs_counters SELECT name, '', value FROM exportjobs_v1_counters WHERE name <> 'stamp';
    DROP TABLE exportjobs_v1_jobs;
    DROP TABLE exportjobs_v1_counters;
    DROP TABLE exportjobs_v1_workers;
    DROP TABLE exportjobs_owners;
"""


class _File(Struct):
    name: str
    bytes: int
    sha256: str
    expires_at: datetime
    rows: int | None = None


class _Webhook(Struct):
    status: str
    attempts: int
    error: str | None = None


class _Job(Struct):
    """The fields of the document that no column of version 1 repeats."""

    progress_percent: int = 0
    attempt: int = 0
    cancel_requested: bool = False
    created_at: datetime | None = None
    rows_done: int | None = None
    started_at: datetime | None = None
    file: _File | None = None
    value: Any = None
    warnings: Any = ()
    error: str | None = None
    error_code: str | None = None
    webhook: _Webhook | None = None
    request: Raw = Raw(b"{}")
    fingerprint: str | None = None
    webhook_url: str | None = None
    attempts: int = 1
    token: int = 0
    losses: int = 0
    interruptions: int = 0
    checkpoint: Any = None
    erased: bool = False


_decode = msgspec.json.Decoder(_Job).decode


def copy(database: Database, connection: Connection, retention: int) -> None:
    if not database.path:
        rights.copy(connection, "exportjobs_v1_jobs", re.findall(r"CREATE TABLE (\w+)", v2.TABLES))
    _copy_workers(connection)
    secret = connection.run("SELECT value FROM exportjobs_secrets WHERE name = 'files'")
    prefix = secret[0][0][:12] if secret else ""
    select = """
        SELECT id, stamp, task, owner, idempotency_key, status, due, worker, finished, deliver_at, record
        FROM exportjobs_v1_jobs WHERE id > ? ORDER BY id LIMIT ?"""
    retention, after = max(retention, _former_retention(connection)), ""
    while page := connection.run(select, [after, _PAGE]):
        converted = [_convert(row, prefix, retention) for row in page]
        for table, rows in zip(("jobs", "requests", "deliveries"), zip(*converted, strict=True), strict=True):
            _insert(connection, table, [row for row in rows if row])
        after = page[-1][0]


def _former_retention(connection: Connection) -> int:
    """Version 1 stored an expiry only with a file. The migrating process may not have the service's own setting."""
    latest = """
        SELECT finished, record FROM exportjobs_v1_jobs WHERE status = 'succeeded' ORDER BY stamp + 0 DESC LIMIT 100"""
    files = ((finished, _read(record).file) for finished, record in connection.run(latest))
    return max((to_micros(file.expires_at) - finished for finished, file in files if file), default=0)


def _read(record: str) -> _Job:
    try:
        return _decode(record)
    except msgspec.DecodeError:
        # It must not stop the upgrade. As the job's request it is kept, and fails that job alone if it is still to run.
        return _Job(request=Raw(b"damaged: " + record.encode()))


def _convert(row: Sequence[Any], prefix: str, retention: int) -> tuple[dict[str, Any], ...]:
    """One job's row in each of the tables of jobs, requests and deliveries. The last may be empty."""
    job_id, stamp, task, owner, key, status, due, worker, finished, deliver_at, record = row
    old = _read(record)
    files = result = expires = None
    if finished is not None:
        expires = finished + retention
        result = _json({"value": old.value, "warnings": old.warnings, "error": old.error, "error_code": old.error_code})
    if file := old.file:
        expires = to_micros(file.expires_at)
        stored = {"name": file.name, "bytes": file.bytes, "sha256": file.sha256, "rows": file.rows}
        files = _json([stored | {"key": f"{prefix}-{job_id}-{old.token}"}])
    is_retry = status == "queued" and old.attempt > 0
    job = {
        "id": job_id,
        "stamp": stamp,
        "created": to_micros(old.created_at) if old.created_at else stamp,
        "task": task,
        "owner": owner,
        "idempotency_key": key,
        "fingerprint": old.fingerprint,
        "webhook_url": old.webhook_url,
        "attempts": old.attempts,
        "status": "delayed" if is_retry else status,
        "kind": _json([task, [], 0, 0]),
        "due": due,
        "token": old.token,
        "worker": worker,
        "started": old.started_at and to_micros(old.started_at),
        "attempt": old.attempt,
        "restarts": max(old.attempt - (not is_retry), 0) + old.interruptions,
        "losses": old.losses,
        "interruptions": old.interruptions,
        "canceled_by": "unknown" if old.cancel_requested else None,
        "percent": old.progress_percent,
        "rows_done": old.rows_done,
        "finished": finished,
        "expires": expires,
        "bytes": file.bytes if file else 0,
        "erased": int(old.erased),
        "files": files,
        "result": result,
        "checkpoint": None if old.checkpoint is None else _json(old.checkpoint),
    }
    # Version 1 did not record whether the task was a dataset, and a task's params are never shown.
    body = bytes(old.request).decode()
    request = {"job_id": job_id, "shown": 0, "size": len(body), "body": body, "context": "{}"}
    if (webhook := old.webhook) is None:
        return job, request, {}
    delivery = {"job_id": job_id, "hook": "", "created": finished, "due": deliver_at}
    return job, request, delivery | msgspec.structs.asdict(webhook)


def _copy_workers(connection: Connection) -> None:
    """Their leases run out as usual, and their running jobs are then rescued."""
    columns = ("id", "host", "pid", "threads", "leaving", "started", "expires")
    rows = []
    for *values, tasks in connection.run(f"SELECT {', '.join(columns)}, tasks FROM exportjobs_v1_workers"):
        code = _json({"tasks": {task: [] for task in msgspec.json.decode(tasks)}})
        rows.append(dict(zip(columns, values, strict=True)) | {"stuck": 0, "code": code})
    _insert(connection, "workers", rows)


def _insert(connection: Connection, table: str, rows: list[dict[str, Any]]) -> None:
    if rows:
        marks, at_once = f"({', '.join('?' * len(rows[0]))})", _MOST_PARAMS // len(rows[0])
        for start in range(0, len(rows), at_once):
            some = rows[start : start + at_once]
            statement = f"INSERT INTO exportjobs_{table} ({', '.join(rows[0])}) VALUES {', '.join([marks] * len(some))}"
            connection.send(statement, list(chain.from_iterable(row.values() for row in some)))


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
