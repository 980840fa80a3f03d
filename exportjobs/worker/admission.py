"""The checks that a new job meets inside the transaction that stores it."""

from msgspec.structs import replace

from exportjobs.errors import InvalidRequest, KeyConflict, OwnerLimit, Unavailable
from exportjobs.job import Job
from exportjobs.settings import Settings
from exportjobs.store import Reader, Transaction, enqueue, read
from exportjobs.store.enqueue import NewJob
from exportjobs.worker.lease import Lease

MAX_KEYS_IN_TRANSACTION = 1000  # Each takes a lock, from a table that the whole server shares.


def replay(reader: Reader, owner: str | None, key: str | None, fingerprint: str | None) -> Job | None:
    """The job that this same request has made before, if any."""
    job = read.with_key(reader, owner, key) if key else None
    if key and job is None and isinstance(reader, Transaction) and reader.is_hosts:
        job = read.with_key(reader.store, owner, key)  # The host's snapshot may be older than that job.
    if job and job.fingerprint != fingerprint:
        raise KeyConflict("this idempotency key was used before with a different request")
    return job and replace(job.snapshot(), replayed=True)


def lock(tx: Transaction, job: NewJob, checks_limits: bool) -> None:
    """Submits that check a limit or a key take turns, so that each sees the jobs of all before it.

    A host's transaction may stay open for long, so it locks only its own key, and no other submit waits for that.
    """
    if not tx.is_hosts and (checks_limits or job.key):
        tx.once(_lock_submits)
    if job.key and tx.is_hosts and enqueue.locks_held(tx) >= MAX_KEYS_IN_TRANSACTION:
        raise InvalidRequest(
            f"one transaction may submit at most {MAX_KEYS_IN_TRANSACTION:,} jobs with idempotency keys"
        )
    if job.key and not tx.try_lock("key", job.owner or "", job.key, shared=not tx.is_hosts):
        raise Unavailable("a job with this idempotency key is in a transaction that has not yet committed")


def _lock_submits(tx: Transaction) -> None:
    tx.lock("submit")


def queue_length(tx: Transaction, job: NewJob, settings: Settings, lease: Lease, threads: int) -> int:
    """Return how many jobs would wait ahead of this one.

    A job that an idle thread here is about to take does not count. So the same number of a burst's submits is accepted
    every time, however fast the workers wake.
    """
    unseen = enqueue.not_promoted(tx, None, settings.queue_size + threads)
    if (waiting := enqueue.waiting(tx) + unseen) < settings.queue_size:
        return waiting
    # A refusal rests on the rows themselves, since the counter is wrong for a while if they were changed by hand.
    return counted_length(tx, settings, lease, threads, job.lane, job.owner) + unseen


def counted_length(
    reader: Reader, settings: Settings, lease: Lease, threads: int, lane: str | None = None, owner: str | None = None
) -> int:
    """The queue's length by its rows, for a job of that lane and owner. It stops counting once the queue is full."""
    worker, most = lease.id if threads else "", settings.queue_size + threads
    waiting, here, in_lane, of_owner = enqueue.census(reader, worker, lane, owner, most)
    idle = threads - here
    if lane and lane in settings.lanes:
        idle = min(idle, settings.lanes[lane] - in_lane)
    if owner and settings.owner_workers:
        idle = min(idle, settings.owner_workers - of_owner)
    return waiting - max(idle, 0)


def check_owner(tx: Transaction, job: NewJob, limit: int) -> None:
    if job.owner and enqueue.owner_has(tx, job.owner, limit - enqueue.not_promoted(tx, job.owner, limit)):
        raise OwnerLimit(f"you have {limit} unfinished jobs, which is the limit")
