"""One write transaction: changes are made to records in memory, and written together at its end."""

import functools
from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import chain
from typing import Any

import msgspec
from msgspec.structs import astuple, replace

from exportjobs.job import FINAL, TRANSITIONS, Delivery, Event, State
from exportjobs.store import counters
from exportjobs.store.db.database import Connection, Database
from exportjobs.store.queries import Queries
from exportjobs.store.record import Record, stamp_of, to_datetime, to_micros

SMALL = 4096  # the largest record, in bytes, that the mirror keeps

_JOBS = """
    INSERT INTO exportjobs_jobs
        (id, stamp, task, owner, idempotency_key, status, due, alone, worker, finished, deliver_at, record) VALUES {}
    ON CONFLICT (id) DO UPDATE SET
        status = excluded.status, due = excluded.due, alone = excluded.alone, worker = excluded.worker,
        finished = excluded.finished, deliver_at = excluded.deliver_at, record = excluded.record"""
_OWNERS = """
    INSERT INTO exportjobs_owners (owner, queued, running, served) VALUES {}
    ON CONFLICT (owner) DO UPDATE SET queued = excluded.queued, running = excluded.running, served = excluded.served"""
_COUNTERS = """
    INSERT INTO exportjobs_counters (name, value) VALUES {}
    ON CONFLICT (name) DO UPDATE SET value = exportjobs_counters.value + excluded.value"""

# How a move from one state, or from none, to another changes the counts of queued and running jobs.
_SHIFTS = {
    (former, state): tuple((state is counted) - (former is counted) for counted in (State.QUEUED, State.RUNNING))
    for former in (None, *State)
    for state in State
}


class Share(msgspec.Struct, frozen=True):
    """An owner's part of the service."""

    queued: int = 0
    running: int = 0
    served: int = 0


class Batch(Queries):
    """The store as it stands under its write lock, with this transaction's changes on top.

    The inherited queries see only what is committed. A change that refuses its caller raises before it alters anything.
    """

    def __init__(self, database: Database, connection: Connection, claims: dict[int, Record]) -> None:
        self.database, self.run = database, connection.run
        self.micros, self.stamp, self.queued = self.state()
        self.now = to_datetime(self.micros)
        self.claims = claims  # what each worker thread of this process runs
        self.jobs: dict[str, Record] = {}  # changed
        self.moves: list[Record] = []  # each job after each change of state
        self.known: dict[Hashable, Any] = {}  # from the mirror
        self.learned: dict[Hashable, Any] = {}  # for the mirror
        self.afresh = False
        self.stored_queued = self.queued
        self.stored_stamp = self.stamp
        self._shares: dict[str, Share] = {}  # changed
        self._counts: defaultdict[str, int] = defaultdict(int)

    def next_stamp(self) -> int:
        """A number that no other call on this store gives: the time, or just past the latest stamp."""
        self.stamp = max(self.stamp + 1, self.micros)
        return self.stamp

    def job(self, job_id: str) -> Record | None:
        return self.jobs.get(job_id) or self.known.get(job_id) or self.stored_job(job_id)

    def current(self, records: list[Record]) -> list[Record]:
        """The records of a query, less those that this transaction has changed since."""
        return [record for record in records if record.id not in self.jobs]

    def with_key(self, owner: str | None, key: str) -> Record | None:
        fresh = (job for job in self.jobs.values() if job.key == key and job.owner == owner)
        return next(fresh, None) or super().with_key(owner, key)

    def share(self, owner: str | None) -> Share:
        name = owner or ""
        if found := self._shares.get(name):
            return found
        key = ("share", name)
        if not (found := self.learned.get(key) or self.known.get(key)):
            rows = self.run("SELECT queued, running, served FROM exportjobs_owners WHERE owner = ?", [name])
            found = self.learned[key] = Share(*rows[0]) if rows else Share()
        return found

    def changed_owners(self) -> set[str]:
        return set(self._shares)

    def add(self, job: Record) -> Record:
        return self._enter(job, None)

    def move(self, job: Record, event: Event, **changes: Any) -> Record:
        """Change a job's state. No other code does, so only the moves of the transition table can happen."""
        status = TRANSITIONS[job.status, event]
        changes.setdefault("worker", None)
        if status in FINAL:
            changes["finished_at"] = self.now
            if job.webhook_url:
                changes["webhook"] = Delivery("pending", 0, self.now)
        return self._enter(replace(job, status=status, **changes), job.status)

    def update(self, job: Record, **changes: Any) -> Record:
        job = self.jobs[job.id] = replace(job, **changes)
        return job

    def count(self, name: str, amount: int = 1) -> None:
        self._counts[name] += amount

    def rewrite(self, statement: str, params: Sequence[Any] = ()) -> None:
        """Run a statement that may change rows which processes hold in their mirrors."""
        self.run(statement, params)
        self.afresh, self.known = True, {}

    def _enter(self, job: Record, former: State | None) -> Record:
        share, (waiting, started) = self.share(job.owner), _SHIFTS[former, job.status]
        served = job.token if started > 0 else share.served
        self._shares[job.owner or ""] = Share(share.queued + waiting, share.running + started, served)
        self.queued += waiting
        self.jobs[job.id] = job
        self.moves.append(job)
        return job

    def flush(self) -> bool:
        """Write the changes, and say whether other processes need to know."""
        rows = [self._row(job) for job in self.jobs.values()]
        self._upsert(_JOBS, rows)
        self._upsert(_OWNERS, [(owner, *astuple(share)) for owner, share in self._shares.items()])
        for owner, share in self._shares.items():
            self.learned["share", owner] = share
        counters.note(self.moves, self.micros, self._counts)
        if changed := bool(rows) or self.afresh:
            self.count("stamp", self.next_stamp() - self.stored_stamp)
            self.count("queued", self.queued - self.stored_queued)
        self._upsert(_COUNTERS, [item for item in self._counts.items() if item[1]])
        return changed

    def _row(self, job: Record) -> tuple[Any, ...]:
        text = msgspec.json.encode(job).decode()
        self.learned[job.id] = job if len(text) <= SMALL else None
        finished = job.finished_at and to_micros(job.finished_at)
        deliver_at = job.webhook and job.webhook.next_attempt_at and to_micros(job.webhook.next_attempt_at)
        fixed = (job.id, stamp_of(job.id), job.task, job.owner or "", job.key)
        return (*fixed, str(job.status), job.due, int(job.alone), job.worker, finished, deliver_at, text)

    def _upsert(self, statement: str, rows: Sequence[tuple[Any, ...]]) -> None:
        for start in range(0, len(rows), 500):
            some = rows[start : start + 500]
            self.run(_for_rows(statement, len(some), len(some[0])), list(chain.from_iterable(some)))


@functools.lru_cache(maxsize=256)
def _for_rows(statement: str, rows: int, width: int) -> str:
    return statement.format(", ".join([f"({', '.join('?' * width)})"] * rows))
