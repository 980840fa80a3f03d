"""The processes of a service, each alive for as long as it renews its lease."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import msgspec
from msgspec import Struct

from exportjobs.store.clock import DAY
from exportjobs.store.rows import JobKind, JobRow, select
from exportjobs.store.transaction import Reader, Transaction


class Worker(Struct, frozen=True):
    id: str
    host: str
    pid: int
    threads: int  # that can run jobs
    stuck: int  # threads whose tasks have ignored being stopped
    leaving: int  # 1 once it has begun to shut down
    started: int


class Code(Struct, frozen=True):
    """What a process's code knows."""

    tasks: dict[str, frozenset[str]] = {}  # each with the names of its params
    schedules: tuple[str, ...] = ()
    definitions: dict[str, tuple[str, str, str]] = {}  # each schedule's cron line, zone and task

    def can_run(self, kind: JobKind) -> bool:
        return kind.task in self.tasks and (kind.is_broad or self.tasks[kind.task].issuperset(kind.params))


class Deployment(NamedTuple):
    """The processes of the last day that have had the same code."""

    code: Code
    first_started: int
    is_live: bool


def renew(tx: Transaction, worker: Worker, code: Code, lease: int, results: str | None) -> None:
    tx.send(
        """INSERT INTO exportjobs_workers (id, host, pid, threads, stuck, leaving, started, code, expires,
            store_identity, results)
        VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
        ON CONFLICT (id) DO UPDATE SET threads = excluded.threads, stuck = excluded.stuck, leaving = excluded.leaving,
            code = excluded.code, expires = excluded.expires, store_identity = excluded.store_identity,
            results = excluded.results""",
        [
            *msgspec.structs.astuple(worker),
            msgspec.json.encode(code, order="sorted").decode(),
            tx.now + lease,
            tx.database.identity(tx.run),
            results,
        ],
    )


def host_with_other_results(tx: Transaction, results: str) -> str | None:
    """The host of a live process that keeps its files elsewhere. Processes that start together ask in turn."""
    tx.lock("results")
    rows = tx.run(f"SELECT host FROM exportjobs_workers WHERE {_live(tx)} AND leaving = 0 AND results <> ?", [results])
    return rows[0][0] if rows else None


def expire(tx: Transaction, worker_id: str) -> None:
    """End a lease now. The row stays for a day, as the record of which tasks have been known."""
    tx.send_update("workers", {"id": worker_id}, expires=tx.now - 1000)


def forget_old(tx: Transaction) -> None:
    tx.send("DELETE FROM exportjobs_workers WHERE expires < ?", [tx.now - DAY])


def live(reader: Reader) -> list[Worker]:
    columns = ", ".join(Worker.__struct_fields__)
    return [Worker(*row) for row in reader.run(f"SELECT {columns} FROM exportjobs_workers WHERE {_live(reader)}")]


def live_ids(reader: Reader) -> str:
    """A subquery for the ids of the live processes."""
    return f"SELECT id FROM exportjobs_workers WHERE {_live(reader)}"


def live_code(reader: Reader) -> list[Code]:
    """The code of the live processes that run jobs."""
    return _code(reader, f"WHERE {_live(reader)} AND threads > 0")


def recent_code(reader: Reader) -> list[Code]:
    """The code of the processes that have not been forgotten."""
    return _code(reader, "")


def current_code(reader: Reader) -> list[Code]:
    """The code of the live processes, and if none of them runs jobs, also of the last one to start that did."""
    last = "SELECT id FROM exportjobs_workers WHERE threads > 0 ORDER BY started DESC LIMIT 1"
    runner = f"SELECT 1 FROM exportjobs_workers WHERE {_live(reader)} AND threads > 0"
    return _code(reader, f"WHERE {_live(reader)} OR (id = ({last}) AND NOT EXISTS ({runner}))")


def deployments(reader: Reader) -> list[Deployment]:
    statement = (
        f"SELECT code, min(started), max(expires) > {reader.database.clock} FROM exportjobs_workers GROUP BY code"
    )
    return [Deployment(_decode(code), started, bool(is_live)) for code, started, is_live in reader.run(statement)]


def orphans(reader: Reader, also_of: Iterable[str] = (), lock: str = "") -> list[JobRow]:
    """The jobs that are running in a process that has no lease, or in one of `also_of`."""
    database = reader.database
    lost = f"worker NOT IN ({live_ids(reader)}) OR worker {database.among}"
    return select(reader, f"status = 'running' AND ({lost}) ORDER BY stamp + 0 {lock}", [database.many(also_of)])


def of_another_store(tx: Transaction) -> set[str]:
    """The processes whose rows came with a backup. They may be alive and well on the store that it was taken from."""
    rows = tx.run("SELECT id FROM exportjobs_workers WHERE store_identity <> ?", [tx.database.identity(tx.run)])
    return {worker for (worker,) in rows}


def _live(reader: Reader) -> str:
    return f"expires > (SELECT {reader.database.clock})"


def _code(reader: Reader, where: str) -> list[Code]:
    return [_decode(text) for (text,) in reader.run(f"SELECT DISTINCT code FROM exportjobs_workers {where}")]


@functools.lru_cache(maxsize=8)
def _decode(text: str) -> Code:
    return msgspec.json.decode(text, type=Code)
