"""Changing a job's state. No other code does, so only the moves of the transition table can happen."""

from collections.abc import Mapping
from typing import Any

from exportjobs.job import TRANSITIONS, State, Transition
from exportjobs.store import counters
from exportjobs.store.rows import STATES, JobRow
from exportjobs.store.transaction import StateChange, Transaction

_WAITING = ("delayed", "queued")


def unchanged(job: JobRow) -> dict[str, Any]:
    """The guard that holds while a job is as it was read. For a running job, that means the claim is still its own."""
    # The expression keeps the planner on the primary key.
    return {"id": job.id, "token": job.token, "status || ''": job.status}


def move(
    tx: Transaction, job: JobRow, transition: Transition, changes: dict[str, Any], if_also: Mapping[str, Any] = {}
) -> bool:
    """Move a job whose row this transaction has locked; or else, with `if_also`, say whether the guard held."""
    state = TRANSITIONS[STATES[job.status], transition]
    status = "delayed" if state is State.QUEUED and changes["due"] > tx.now else str(state)
    changes = {"status": status, "worker": None, **changes}
    if not if_also:
        tx.send_update("jobs", unchanged(job), **changes)
    elif not tx.update("jobs", {**unchanged(job), **if_also}, **changes):
        return False
    tx.counts[counters.WAITING] += (status in _WAITING) - (job.status in _WAITING)
    tx.made_ready += status == "queued"
    tx.changed.add(job.id)
    tx.state_changes.append(
        StateChange(job.id, job.owner or None, job.task, state, changes.get("attempt", job.attempt))
    )
    return True
