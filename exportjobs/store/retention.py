"""Removing jobs and their files, and measuring what an owner's files hold."""

from exportjobs.errors import JobNotFound
from exportjobs.job import Canceler
from exportjobs.store import read, runs, trash
from exportjobs.store.rows import lock
from exportjobs.store.transaction import Reader, Transaction


def prune(tx: Transaction, limit: int) -> int:
    """Remove up to `limit` jobs that have expired and owe no follow-up, and return how many that was."""
    old = tx.run(
        f"""SELECT id, files, schedule FROM exportjobs_jobs WHERE expires <= ?
            AND (SELECT max(due) FROM exportjobs_follow_ups WHERE job_id = id) IS NULL
        ORDER BY expires LIMIT ? {tx.database.skip_locked}""",
        [tx.now, limit],
    )
    for job_id, files, _ in old:
        trash.add_keys(tx, job_id, [file.key for file in read.stored_files(files)])
        tx.changed.add(job_id)
    if scheduled := [job_id for job_id, _, schedule in old if schedule]:
        runs.before_pruning(tx, scheduled)
    if old:
        ids = tx.database.many(job_id for job_id, *_ in old)
        for table, column in (("jobs", "id"), ("requests", "job_id"), ("follow_ups", "job_id")):
            tx.send(f"DELETE FROM exportjobs_{table} WHERE {column} {tx.database.among}", [ids])
    return len(old)


def erase(tx: Transaction, job_id: str, by: Canceler) -> list[str]:
    """Make a job forget its files, and return their keys."""
    job = read.job(tx, job_id) if lock(tx, job_id) else None
    if job is None:
        raise JobNotFound("no such job")
    keys = [file.key for file in job.stored_files or job.available_files()]
    tx.send_update("jobs", {"id": job_id}, files=None, bytes=0, erased=1, erased_by=by)
    trash.add_keys(tx, job_id, keys)
    tx.changed.add(job_id)
    return keys


def bytes_held(reader: Reader, owner: str) -> int:
    jobs = "SELECT bytes FROM exportjobs_jobs WHERE owner = ? AND status = 'succeeded' ORDER BY stamp"
    return int(reader.run(f"SELECT coalesce(sum(bytes), 0) FROM ({jobs}) AS jobs", [owner])[0][0])
