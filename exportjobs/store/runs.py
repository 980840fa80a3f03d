"""The recent runs of each item of a schedule, which outlive their jobs. They hold the item's cursor.

The next run starts from the cursor of the newest run whose file was "taken". A file is taken when all of its job's
hooks and deliveries have succeeded or, if the job has none, when it has been downloaded or opened.
"""

from collections import defaultdict
from collections.abc import Collection

from msgspec import Struct

from exportjobs.job import DELIVERY, HOOK, State
from exportjobs.store.record import Record
from exportjobs.store.rows import STATES, StoredFile
from exportjobs.store.transaction import Reader, Transaction

TAKING_KINDS = (HOOK, DELIVERY)  # the follow-ups that take a job's file

_MOST_UNTAKEN = 30  # Taking the file of an older run than these no longer moves the cursor.
_ALL_DELIVERED = f"""1 = (
    SELECT min(CASE owed.status WHEN 'delivered' THEN 1 ELSE 0 END) FROM exportjobs_follow_ups AS owed
    WHERE owed.job_id = exportjobs_schedule_runs.job_id AND owed.kind || '' IN {TAKING_KINDS})"""
_RUNS = f"""
    SELECT item, job_id, tick, created, fingerprint,
        coalesce(status, (SELECT job.status FROM exportjobs_jobs AS job WHERE job.id = job_id)), finished, next_since,
        next_since IS NOT NULL AND coalesce(opened NOT LIKE '%0%', {_ALL_DELIVERED})
    FROM exportjobs_schedule_runs WHERE schedule = ?"""


class Run(Struct, frozen=True):
    job_id: str
    tick: int
    created: int
    fingerprint: str | None
    status: State | None  # None if its job was deleted by hand
    finished: int | None
    next_since: str | None
    is_taken: bool


class History:
    """One item's runs, newest first."""

    def __init__(self) -> None:
        self.runs: list[Run] = []

    @property
    def last(self) -> Run | None:
        return next(iter(self.runs), None)

    @property
    def last_success(self) -> Run | None:
        return next((run for run in self.runs if run.status is State.SUCCEEDED), None)

    @property
    def last_taken(self) -> Run | None:
        return next((run for run in self.runs if run.is_taken), None)

    @property
    def untaken(self) -> list[Run]:
        """The runs that the cursor is waiting for."""
        after = taken.tick if (taken := self.last_taken) else -1
        return [run for run in self.runs if run.next_since and run.tick > after]

    @property
    def is_busy(self) -> bool:
        return self.last is not None and self.last.status in (State.QUEUED, State.RUNNING)

    def cursor(self, fingerprint: str) -> str | None:
        return taken.next_since if (taken := self.last_taken) and taken.fingerprint == fingerprint else None

    def needless(self) -> list[str]:
        """The ids of the runs that can be deleted when a new run is added."""
        kept = [self.last_success, self.last_taken, *self.untaken[:_MOST_UNTAKEN]]
        return [run.job_id for run in self.runs if run not in kept]


def histories(reader: Reader, schedule: str, items: Collection[str] | None = None) -> defaultdict[str, History]:
    """The history of each of those items, or of all."""
    if items is None:
        rows = reader.run(_RUNS, [schedule])
    else:
        rows = reader.run(f"{_RUNS} AND item {reader.database.among}", [schedule, reader.database.many(items)])
    found: defaultdict[str, History] = defaultdict(History)
    for item, job_id, tick, created, fingerprint, status, finished, cursor, taken in sorted(rows, key=lambda r: -r[2]):
        found[item].runs.append(
            Run(job_id, tick, created, fingerprint, STATES.get(status), finished, cursor, bool(taken))
        )
    return found


def add(tx: Transaction, schedule: str, item: str, tick: int, job_id: str, fingerprint: str) -> None:
    columns = {"schedule": schedule, "item": item, "tick": tick, "created": tx.now, "fingerprint": fingerprint}
    tx.insert("schedule_runs", job_id=job_id, **columns)


def delete(tx: Transaction, job_ids: Collection[str]) -> None:
    tx.send(f"DELETE FROM exportjobs_schedule_runs WHERE job_id {tx.database.among}", [tx.database.many(job_ids)])


def record_end(tx: Transaction, job_id: str, state: State, next_since: str | None, files_to_open: int | None) -> None:
    """`files_to_open` is None for a job whose follow-ups take its files."""
    opened = None if files_to_open is None else "0" * files_to_open
    changes = {"status": str(state), "finished": tx.now, "next_since": next_since, "opened": opened}
    tx.send_update("schedule_runs", {"job_id": job_id}, **changes)


def record_opened(tx: Transaction, job: Record, file: StoredFile | None) -> None:
    """One of a job's files was downloaded or opened, or with None, all of them."""
    start, count = (job.stored_files.index(file), 1) if file else (0, len(job.stored_files))
    tx.send(
        """UPDATE exportjobs_schedule_runs SET opened = substr(opened, 1, ?) || ? || substr(opened, ?)
        WHERE job_id = ? AND opened IS NOT NULL""",
        [start, "1" * count, start + count + 1, job.id],
    )


def record_missed(tx: Transaction, job_id: str) -> None:
    """One of the job's hooks or deliveries came too late for its files, so a success does not mean they were taken."""
    tx.send_update("schedule_runs", {"job_id": job_id, "opened": None}, opened="0")


def before_pruning(tx: Transaction, job_ids: Collection[str]) -> None:
    """Note which of these jobs' follow-ups have all succeeded, since their rows are about to go."""
    tx.send(
        f"""UPDATE exportjobs_schedule_runs SET opened = '1'
        WHERE job_id {tx.database.among} AND opened IS NULL AND {_ALL_DELIVERED}""",
        [tx.database.many(job_ids)],
    )
