"""The audit trail: a log event each time that someone asks for rows, downloads, erases or cancels.

Every event has `job_id` (null for a preview), `task`, `owner` and the fields of `Actor`. A redirect to S3 counts as a
download. A repeated idempotency key and the expiry of a file have no event.
"""

import contextlib
import json
import logging
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, Literal

import msgspec

from exportjobs.job import Job
from exportjobs.store.enqueue import NewJob
from exportjobs.upkeep.log import DeferredLog

Action = Literal["submit", "preview", "download", "erase", "cancel", "retry_follow_ups"]

_logger = logging.getLogger("exportjobs.audit")


class Actor(msgspec.Struct, frozen=True):
    """Who acts, and how they reached the service. "server" is a call of `Manager` from the host's own code.

    `actor` is the signed-in owner, the schedule's name, or the system user who ran the command.
    """

    via: Literal["login", "link", "server", "schedule", "command"] = "server"
    actor: str | None = None
    admin: bool = False
    remote_addr: str | None = None


# A function that says who is acting on this thread. An HTTP request knows that only once its route has run.
current_actor: ContextVar[Callable[[], Actor]] = ContextVar("exportjobs_actor", default=Actor)


@contextlib.contextmanager
def acting_as(actor: Actor) -> Iterator[None]:
    before = current_actor.set(lambda: actor)
    try:
        yield
    finally:
        current_actor.reset(before)


def record_submit(log: DeferredLog, stored: Job, asked: NewJob) -> None:
    """The event has the whole of an export's request, even one that is too long for the job to show."""
    if _logger.isEnabledFor(logging.INFO):
        record_event(log, "submit", stored, {"request": msgspec.json.decode(asked.body) if asked.shown else None})


def record_event(log: DeferredLog, action: Action, job: Job | None, details: dict[str, Any]) -> None:
    """The line has the fields as JSON, so that no caller's text can break it. The record has them as attributes."""
    if _logger.isEnabledFor(logging.INFO):
        event, actor = f"audit.{action}", current_actor.get()()
        subject = {"job_id": job and job.id, "task": job and job.task, "owner": job and job.owner}
        fields = msgspec.to_builtins(subject | msgspec.structs.asdict(actor) | details)
        log.add(logging.INFO, "%s %s", event, json.dumps(fields), extra={"event": event, **fields}, logger=_logger)
