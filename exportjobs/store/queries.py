"""The statements that read jobs, in or out of a write transaction."""

from collections.abc import Collection, Sequence
from typing import Any, Protocol

from exportjobs.job import State
from exportjobs.store.db.database import Database, Rows
from exportjobs.store.record import Record, decode, in_order, stamp_of

_LAST_STAMP = 2**56


class Run(Protocol):
    def __call__(self, statement: str, params: Sequence[Any] = ()) -> Rows: ...


class Queries:
    database: Database
    run: Run

    def select(self, *clauses: tuple[str, Sequence[Any]]) -> list[Record]:
        """The jobs that match any `WHERE` clause, oldest first. They come as one row: `sqlite3` is slow by the row."""
        parts = (f"SELECT * FROM (SELECT record FROM exportjobs_jobs WHERE {where}) AS part" for where, _ in clauses)
        statement = f"SELECT {self.database.join}(record, ',') FROM ({' UNION ALL '.join(parts)}) AS found"
        return in_order(decode(self.run(statement, [value for _, params in clauses for value in params])[0][0]))

    def stored_job(self, job_id: str) -> Record | None:
        rows = self.run("SELECT record FROM exportjobs_jobs WHERE id = ?", [job_id])
        return decode(rows[0][0])[0] if rows else None

    def with_ids(self, ids: list[str]) -> list[Record]:
        return self.select((f"id {self.database.among}", [self.database.many(ids)]))

    def with_key(self, owner: str | None, key: str) -> Record | None:
        statement = "SELECT record FROM exportjobs_jobs WHERE owner || '' = ? AND idempotency_key = ?"
        rows = self.run(statement, [owner or "", key])
        return decode(rows[0][0])[0] if rows else None

    def oldest(self, status: State, limit: int = 1_000_000) -> list[Record]:
        return self.select(("status = ? ORDER BY stamp + 0 LIMIT ?", [str(status), limit]))

    def newest(self, owner: str | None, states: Collection[State], before: str | None, limit: int) -> list[Record]:
        """A page of one owner's jobs (`""` for those with none), or with None, of everyone's."""
        stamp = stamp_of(before) if before else _LAST_STAMP
        where, params = (
            ("status = ? AND stamp + 0 < ? ORDER BY stamp + 0", [stamp])
            if owner is None
            else ("status = ? AND owner = ? AND stamp < ? ORDER BY stamp", [owner, stamp])
        )
        # Each state is one range of an index, so a page costs the same however many jobs there are.
        part = f"SELECT * FROM (SELECT id FROM exportjobs_jobs WHERE {where} DESC LIMIT ?) AS part"
        values = [value for state in states for value in (str(state), *params, limit)]
        page = f"id IN ({' UNION ALL '.join([part] * len(states))} ORDER BY id DESC LIMIT ?)"
        return self.select((page, [*values, limit]))[::-1]

    def heads(self, tasks: list[str], now: int, alone_before: int, owners: list[str], most: int) -> Rows:
        """For `owners`, and the `most` owners whose turn is next: their share, and their `most` oldest due jobs.

        A job that must run alone counts only if it fell due before `alone_before`.
        """
        database = self.database
        due = f"""
            FROM exportjobs_jobs AS job
            WHERE job.owner = share.owner AND status = 'queued' AND task {database.among}
                AND due <= ? AND (alone = 0 OR due <= ?)
            ORDER BY stamp"""
        statement = f"""
            SELECT owner, queued, running, served, (
                SELECT {database.join}(record, ',') FROM (SELECT record {due} LIMIT ? {database.skip_locked}) AS head
            ) FROM (
                SELECT * FROM (
                    SELECT * FROM exportjobs_owners AS share WHERE queued > 0 AND (SELECT 1 {due} LIMIT 1) = 1
                    ORDER BY running, served LIMIT ?
                ) AS next
                UNION SELECT * FROM exportjobs_owners WHERE queued > 0 AND owner {database.among}
            ) AS share"""
        params = [database.many(tasks), now, alone_before]
        return self.run(statement, [*params, most, *params, most, database.many(owners)])

    def next_due(self, now: int) -> int | None:
        """When the next job that is backing off may start."""
        statement = "SELECT min(due) FROM exportjobs_jobs WHERE status = 'queued' AND due > ?"
        due: int | None = self.run(statement, [now])[0][0]
        return due

    def finished_before(self, cutoff: int, limit: int) -> list[Record]:
        """Jobs that ended before `cutoff` and owe no webhook."""
        where = "status = ? AND stamp + 0 < ? AND finished < ? AND deliver_at IS NULL ORDER BY stamp + 0 LIMIT ?"
        states = (State.SUCCEEDED, State.FAILED, State.CANCELED)
        return self.select(*((where, [str(state), cutoff, cutoff, limit]) for state in states))

    def queued_before(self, cutoff: int, except_tasks: list[str], limit: int) -> list[Record]:
        unknown = f"NOT task {self.database.among}"
        where = f"status = 'queued' AND stamp + 0 < ? AND due < ? AND {unknown} ORDER BY stamp + 0 LIMIT ?"
        return self.select((where, [cutoff, cutoff, self.database.many(except_tasks), limit]))

    def state(self) -> Sequence[int]:
        """The store's clock, its latest stamp, and how many jobs are queued."""
        return self.run(
            f"""SELECT {self.database.now}, (SELECT value FROM exportjobs_counters WHERE name = 'stamp'),
                (SELECT value FROM exportjobs_counters WHERE name = 'queued')"""
        )[0]
