"""The audit trail: a log event each time that someone asks for rows, downloads, erases or cancels."""

import json
import logging
from contextvars import ContextVar
from typing import Any, Literal, Protocol

import msgspec

from exportjobs.job import Job
from exportjobs.upkeep.log import DeferredLog

Action = Literal["submit", "preview", "download", "erase", "cancel"]

_logger = logging.getLogger("exportjobs.audit")


class Actor(msgspec.Struct, frozen=True):
    """Who acts, and how they reached the service."""

    via: Literal["login", "link", "server"] = "server"
    actor: str | None = None
    admin: bool = False
    remote_addr: str | None = None


class HasActor(Protocol):
    def actor(self) -> Actor: ...


# The HTTP request that this thread is answering, if any.
current_call: ContextVar[HasActor | None] = ContextVar("exportjobs_call", default=None)


def record_event(log: DeferredLog, action: Action, job: Job | None, details: dict[str, Any]) -> None:
    """The line has the fields as JSON, so that no caller's text can break it. The record has them as attributes."""
    if _logger.isEnabledFor(logging.INFO):
        event, call = f"audit.{action}", current_call.get()
        subject = {"job_id": job and job.id, "task": job and job.task, "owner": job and job.owner}
        fields = msgspec.to_builtins(subject | msgspec.structs.asdict(call.actor() if call else Actor()) | details)
        log.add(logging.INFO, "%s %s", event, json.dumps(fields), extra={"event": event, **fields}, logger=_logger)
