"""A request for a job: its checks, and its idempotency key."""

import hashlib
from collections.abc import Mapping
from typing import Any

import msgspec

from exportjobs.errors import ConfigError, InvalidRequest, JobError, KeyConflict
from exportjobs.job import State
from exportjobs.store import Batch, Record
from exportjobs.store.queries import Queries
from exportjobs.store.record import new_id
from exportjobs.tasks import django
from exportjobs.tasks.params import is_plain_text
from exportjobs.tasks.task import FunctionTask, Task
from exportjobs.tasks.values import as_json

MAX_CONTEXT = 256 << 10
MAX_KEY = 255
MAX_OWNER = 255
MAX_REQUEST = 1 << 20

_canonical = msgspec.json.Encoder(order="sorted", decimal_format="number").encode


def owner_name(owner: object) -> str:
    """An owner is a non-empty string or an integer id; 7 and "7" are the same owner."""
    if isinstance(owner, bool) or not isinstance(owner, str | int):
        raise InvalidRequest(f"an owner must be a string or an integer, not {type(owner).__name__}")
    name = str(owner)
    if not (0 < len(name) <= MAX_OWNER and is_plain_text(name)):
        raise InvalidRequest(f"an owner must have 1 to {MAX_OWNER} characters, with no NUL or lone surrogate")
    return name


def trusted_context(context: Mapping[str, Any] | None) -> dict[str, Any]:
    """A job's context as it will read back from the store."""
    if context is None:
        return {}
    if not isinstance(context, Mapping):
        raise ConfigError(f"context must be a dict, not {type(context).__name__}")
    try:
        return dict(as_json(dict(context), "context", MAX_CONTEXT))
    except JobError as error:
        raise ConfigError(str(error)) from None


class Submission:
    def __init__(
        self,
        task: str,
        params: Mapping[str, Any] | None,
        owner: object,
        key: str | None,
        webhook_url: str | None,
        context: Mapping[str, Any] | None,
    ) -> None:
        if params is not None and not isinstance(params, Mapping):
            raise InvalidRequest("params must be an object of names and values")
        if key is not None and not (isinstance(key, str) and 0 < len(key) <= MAX_KEY and is_plain_text(key)):
            raise InvalidRequest(f"an idempotency key must be text of 1 to {MAX_KEY} characters, with no NUL")
        self.task, self.params, self.key, self.webhook_url = task, params or {}, key, webhook_url
        name = None if owner is None else owner_name(owner)
        self.owner, self.context = django.with_caller(name, trusted_context(context))
        self._fingerprint = key and hashlib.sha256(_json([task, dict(self.params), webhook_url])).hexdigest()

    def validate(self, task: Task, attempts: int) -> None:
        self._request = msgspec.Raw(_json(task.validate(self.params, self.owner, self.context), msgspec.json.encode))
        if len(self._request) > 2 * MAX_REQUEST:  # what a task stores may be longer than what was sent
            raise InvalidRequest(f"a request must be at most {MAX_REQUEST >> 20} MiB as JSON")
        self._shown = None if isinstance(task, FunctionTask) else msgspec.json.decode(self._request)
        self._attempts = task.attempts or attempts

    def earlier(self, store: Queries) -> Record | None:
        """The job that this same request has made before, if any."""
        job = store.with_key(self.owner, self.key) if self.key else None
        if job and job.fingerprint != self._fingerprint:
            raise KeyConflict("this idempotency key was used before with a different request")
        return job and msgspec.structs.replace(job, replayed=True)

    def record(self, batch: Batch) -> Record:
        return Record(
            id=new_id(batch.next_stamp()),
            task=self.task,
            status=State.QUEUED,
            progress_percent=0,
            attempt=0,
            cancel_requested=False,
            created_at=batch.now,
            owner=self.owner,
            body=self._request,
            request=self._shown,
            context=self.context,
            key=self.key,
            fingerprint=self._fingerprint,
            webhook_url=self.webhook_url,
            attempts=self._attempts,
            due=batch.micros,
        )


def _json(value: object, encode: Any = _canonical) -> bytes:
    try:
        text: bytes = encode(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidRequest(f"the request cannot be written as JSON: {error}") from None
    return text
