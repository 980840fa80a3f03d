"""What a running job writes: its progress and its checkpoint. Each write is fenced by the claim's token."""

from typing import Any

from exportjobs.store import finish
from exportjobs.store.kept import release, signed
from exportjobs.store.move import unchanged
from exportjobs.store.rows import JobRow, Kept, to_json
from exportjobs.store.transaction import Transaction


def report(tx: Transaction, claim: JobRow, percent: int, rows: int | None) -> None:
    tx.send_update("jobs", unchanged(claim), percent=percent, rows_done=rows)
    tx.changed.add(claim.id)


def save_checkpoint(tx: Transaction, claim: JobRow, checkpoint: Any, kept: Kept | None) -> bool:
    """Save it, and say whether the claim still runs the job. A changed checkpoint resets the job's interruptions."""
    if finish.lock_claim(tx, claim) is None:
        return False
    release(tx, claim.id, still_needed=kept.keys if kept else ())
    text = None if checkpoint is None else to_json(checkpoint)
    tx.send(
        """UPDATE exportjobs_jobs SET interruptions = 0, outage_since = NULL, saved_by = ?
        WHERE id = ? AND token = ? AND coalesce(checkpoint, '') <> ?""",
        [claim.token if kept else None, claim.id, claim.token, text or ""],
    )
    tx.send_update("jobs", unchanged(claim), checkpoint=text, kept=kept and to_json(signed(tx, kept)))
    return True
