"""The processes of a service, each alive for as long as it renews its lease."""

import msgspec
from msgspec import Struct

from exportjobs.store.batch import Batch
from exportjobs.store.queries import Queries
from exportjobs.store.record import DAY


class Worker(Struct, frozen=True):
    id: str
    host: str
    pid: int
    threads: int
    leaving: int  # 1 once it has begun to shut down
    started: int


def renew(batch: Batch, worker: Worker, tasks: list[str], lease: int) -> None:
    batch.run(
        """INSERT INTO exportjobs_workers (id, host, pid, threads, leaving, started, tasks, expires)
        VALUES (?, ?, ?, ?, ?, ?, ?, ?)
        ON CONFLICT (id) DO UPDATE
        SET leaving = excluded.leaving, tasks = excluded.tasks, expires = excluded.expires""",
        [*msgspec.structs.astuple(worker), msgspec.json.encode(sorted(tasks)).decode(), batch.micros + lease],
    )


def expire(batch: Batch, worker_id: str) -> None:
    """End a lease now. The row stays for a day, as the record of which tasks have been known."""
    batch.run("UPDATE exportjobs_workers SET expires = ? WHERE id = ?", [batch.micros - 1, worker_id])


def live(store: Queries) -> list[Worker]:
    columns = ", ".join(Worker.__struct_fields__)
    statement = f"SELECT {columns} FROM exportjobs_workers WHERE expires > (SELECT {store.database.now})"
    return [Worker(*row) for row in store.run(statement)]


def has_orphans(store: Queries) -> bool:
    """Whether a job is running in a process that has no lease."""
    alive = f"SELECT id FROM exportjobs_workers WHERE expires > (SELECT {store.database.now})"
    statement = f"SELECT count(*) FROM exportjobs_jobs WHERE status = 'running' AND worker NOT IN ({alive})"
    return bool(store.run(statement)[0][0])


def tasks_known_lately(batch: Batch) -> list[str]:
    """Forget the processes that have been gone for a day, and name the tasks that the others know."""
    batch.run("DELETE FROM exportjobs_workers WHERE expires < ?", [batch.micros - DAY])
    lists = batch.run("SELECT DISTINCT tasks FROM exportjobs_workers")
    return list({task for (tasks,) in lists for task in msgspec.json.decode(tasks)})
