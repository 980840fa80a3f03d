"""Changing a job's state. No other code does, so only the moves of the transition table can happen."""

from collections.abc import Mapping, Sequence
from typing import Any

from exportjobs.job import TRANSITIONS, State, Transition
from exportjobs.store import counters
from exportjobs.store.rows import STATES, JobRow
from exportjobs.store.transaction import StateChange, Transaction

_WAITING = ("delayed", "queued")


def unchanged(job: JobRow) -> dict[str, Any]:
    """The guard that holds while a job is as it was read. For a running job, that means the claim is still its own."""
    # These expressions match no partial index, which keeps the planner on the primary key.
    return {"id": job.id, "token + 0": job.token, "'' || status": job.status}


def move(
    tx: Transaction,
    jobs: Sequence[JobRow],
    transition: Transition,
    changes: dict[str, Any],
    if_also: Mapping[str, Any] = {},
) -> bool:
    """Move jobs that have the same status and token, and whose rows this transaction has locked.

    `if_also` has more columns that must match. With it, one job needs no lock, and the answer says whether it moved.
    """
    first, ids = jobs[0], tuple([job.id for job in jobs])
    state = TRANSITIONS[STATES[first.status], transition]
    status = "delayed" if state is State.QUEUED and changes["due"] > tx.now else str(state)
    guard, changes = {**unchanged(first), "id": ids, **if_also}, {"status": status, "worker": None, **changes}
    if not if_also:
        tx.send_update("jobs", guard, **changes)
    elif not tx.update("jobs", guard, **changes):
        return False
    tx.made_ready += (status == "queued") * len(jobs)
    tx.changed.update(ids)
    for job in jobs:
        counters.add_waiting(tx, job.schedule, (status in _WAITING) - (first.status in _WAITING))
        attempt = changes.get("attempt", job.attempt)
        tx.state_changes.append(StateChange(job.id, job.owner or None, job.task, state, attempt))
    return True
