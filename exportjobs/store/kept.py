"""The files that a job's checkpoint keeps for its next attempt, and which store they belong to.

A backup has the original's checkpoints, and the original may have published those files since. So a store continues
or deletes only the files that it kept itself.
"""

from collections.abc import Collection

from msgspec.structs import replace

from exportjobs.store import read, trash
from exportjobs.store.rows import Kept
from exportjobs.store.transaction import Reader, Transaction


def signed(tx: Transaction, kept: Kept) -> Kept:
    return replace(kept, store=tx.database.identities(tx.run))


def is_ours(reader: Reader, kept: Kept) -> bool:
    """Whether this store saved the checkpoint. One from version 2.0.0 names no store, and counts as ours."""
    return not kept.store or not set(kept.store).isdisjoint(reader.database.identities(reader.run))


def release(tx: Transaction, job_id: str, still_needed: Collection[str] = ()) -> None:
    """Give up the files that the job's row keeps now. The caller then changes the row."""
    for (text,) in tx.run("SELECT kept FROM exportjobs_jobs WHERE id = ?", [job_id]):
        kept = read.decoded(text, Kept, Kept(()))
        if is_ours(tx, kept):
            trash.add_keys(tx, job_id, set(kept.keys).difference(still_needed))
        else:  # Until now, only the row has kept these files from being swept with the attempts that wrote them.
            trash.forget_attempts(tx, job_id)
