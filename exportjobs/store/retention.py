"""Removing jobs and their files, and measuring what an owner's files hold."""

from exportjobs.errors import JobNotFound
from exportjobs.job import Canceler
from exportjobs.store import read, runs, trash
from exportjobs.store.rows import lock
from exportjobs.store.transaction import Reader, Transaction


def prune(tx: Transaction, limit: int) -> int:
    """Go through up to `limit` jobs that have expired, and return how many that was.

    Each is removed, unless it owes a follow-up. Then it is held, and no pruning reads it until that has ended.
    """
    released = _release_held(tx, limit)
    expired = tx.run(
        f"""SELECT id, files, schedule FROM exportjobs_jobs WHERE expires <= ? AND is_held IS NULL
        ORDER BY expires LIMIT ? {tx.database.skip_locked}""",
        [tx.now, limit],
    )
    held = _hold_owing(tx, [job_id for job_id, *_ in expired]) if expired else set()
    old = [row for row in expired if row[0] not in held]
    for job_id, files, _ in old:
        trash.add_keys(tx, job_id, [file.key for file in read.stored_files(files)])
        tx.changed.add(job_id)
    if scheduled := [job_id for job_id, _, schedule in old if schedule]:
        runs.before_pruning(tx, scheduled)
    if old:
        ids = tx.database.many(job_id for job_id, *_ in old)
        for table, column in (("jobs", "id"), ("requests", "job_id"), ("follow_ups", "job_id")):
            tx.send(f"DELETE FROM exportjobs_{table} WHERE {column} {tx.database.among}", [ids])
    return max(len(expired), released)


def _hold_owing(tx: Transaction, job_ids: list[str]) -> set[str]:
    """Hold those of these jobs that owe a follow-up, and return their ids.

    The follow-ups are marked first, so that one which ends meanwhile still releases its job.
    """
    among, ids = tx.database.among, tx.database.many(job_ids)
    tx.send(f"UPDATE exportjobs_follow_ups SET holds_job = 1 WHERE job_id {among} AND status = 'pending'", [ids])
    holding = f"SELECT job_id FROM exportjobs_follow_ups WHERE job_id {among} AND holds_job = 1"
    if held := {job_id for (job_id,) in tx.run(holding, [ids])}:
        tx.send(f"UPDATE exportjobs_jobs SET is_held = 1 WHERE id {among}", [tx.database.many(held)])
    return held


def _release_held(tx: Transaction, limit: int) -> int:
    """Show pruning the jobs of up to `limit` follow-ups that have ended since they held them, and say how many."""
    ended = f"""SELECT job_id FROM exportjobs_follow_ups WHERE holds_job IS NOT NULL AND due IS NULL
        ORDER BY holds_job LIMIT ? {tx.database.skip_locked}"""
    if job_ids := [job_id for (job_id,) in tx.run(ended, [limit])]:
        among, ids = tx.database.among, tx.database.many(job_ids)
        tx.send(f"UPDATE exportjobs_follow_ups SET holds_job = NULL WHERE job_id {among}", [ids])
        tx.send(f"UPDATE exportjobs_jobs SET is_held = NULL WHERE id {among}", [ids])
    return len(job_ids)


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
