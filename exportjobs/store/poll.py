"""The small reads by which a process learns what the others have done."""

from collections.abc import Collection
from typing import NamedTuple

from exportjobs.store.claim import READY
from exportjobs.store.enqueue import NOT_READY
from exportjobs.store.transaction import Reader


class Queue(NamedTuple):
    has_ready: bool
    due_in: int | None  # microseconds until the next job that is not ready falls due


class Glance(NamedTuple):
    status: str
    token: int
    canceled_by: str | None
    percent: int
    rows_done: int | None


def queue(reader: Reader) -> Queue:
    statement = f"""
        SELECT (SELECT 1 {READY} ORDER BY kind LIMIT 1),
            (SELECT due FROM exportjobs_jobs WHERE {NOT_READY} ORDER BY due LIMIT 1) - {reader.database.clock}"""
    ready, due_in = reader.run(statement)[0]
    return Queue(bool(ready), due_in)


def jobs(reader: Reader, ids: Collection[str]) -> dict[str, Glance]:
    statement = f"SELECT id, {', '.join(Glance._fields)} FROM exportjobs_jobs WHERE id {reader.database.among}"
    return (
        {job_id: Glance(*rest) for job_id, *rest in reader.run(statement, [reader.database.many(ids)])} if ids else {}
    )
