"""A request for a job, and its checks."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, Protocol

import msgspec

from exportjobs.errors import ConfigError, InvalidRequest, JobError, unknown
from exportjobs.job import DELIVERY
from exportjobs.settings import Settings
from exportjobs.store.enqueue import NewJob
from exportjobs.store.rows import JobKind, Planned
from exportjobs.tasks.context_digest import without_presentation
from exportjobs.tasks.params import is_name
from exportjobs.tasks.task import PRIORITY_RULE, Task, is_priority
from exportjobs.tasks.values import as_json

MAX_CONTEXT = 256 << 10
MAX_KEY = 255
MAX_OWNER = 255
MAX_REQUEST = 1 << 20
MAX_SEALED = 4 << 20

_FURTHEST = timedelta(days=36525)
_canonical = msgspec.json.Encoder(order="sorted", decimal_format="number").encode


def owner_name(owner: object) -> str:
    """An owner is a non-empty string or an integer id; 7 and "7" are the same owner."""
    if isinstance(owner, bool) or not isinstance(owner, str | int):
        raise InvalidRequest(f"an owner must be a string or an integer, not {type(owner).__name__}")
    name = str(owner)
    if not is_name(name, MAX_OWNER):
        raise InvalidRequest(f"an owner must have 1 to {MAX_OWNER} characters, with no NUL or lone surrogate")
    return name


def trusted_context(context: Mapping[str, Any] | None) -> dict[str, Any]:
    """A job's context as it will read back from the store."""
    if context is None or context == {}:
        return {}
    if not isinstance(context, Mapping):
        raise ConfigError(f"context must be a dict, not {type(context).__name__}")
    try:
        return dict(as_json(dict(context), "context", MAX_CONTEXT))
    except JobError as error:
        raise ConfigError(str(error)) from None


def deliveries(deliver_to: str | Sequence[str] | None, handlers: Collection[tuple[str, str]]) -> list[Planned]:
    """A delivery to each of the destinations that `deliver_to` names."""
    if deliver_to is None:
        return []
    names = [deliver_to] if isinstance(deliver_to, str) else deliver_to
    if not (isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)):
        raise InvalidRequest("deliver_to must be the name of a destination, or a list of names", field="deliver_to")
    for name in names:
        if (DELIVERY, name) not in handlers:
            choices = [known for kind, known in handlers if kind == DELIVERY]
            raise InvalidRequest(unknown("destination", name, choices), field="deliver_to")
    return [Planned(DELIVERY, name, needs_file=True) for name in dict.fromkeys(names)]


def fingerprint(value: object) -> str:
    """A hash of JSON, which the order of its keys does not change."""
    return hashlib.sha256(_json(value, _canonical)).hexdigest()


class Tasks(Protocol):
    def find(self, name: str, owner: str | None, admin: bool = False) -> Task: ...

    def validate(
        self, task: Task, request: Mapping[str, Any], owner: str | None, context: Mapping[str, Any]
    ) -> object: ...


class Submission:
    """Making one checks all that does not depend on the task. `new_job` checks the rest."""

    def __init__(
        self,
        task: str | Task,
        params: Mapping[str, Any] | None,
        owner: object,
        context: Mapping[str, Any] | None,
        *,
        key: str | None = None,
        webhook_url: str | None = None,
        priority: int | None = None,
        run_at: datetime | timedelta | None = None,
        sealed: bytes | None = None,
        planned: Sequence[Planned] = (),
        retry_of: str | None = None,
    ) -> None:
        if params is not None and not isinstance(params, Mapping):
            raise InvalidRequest("params must be an object of names and values", field="params")
        if key is not None and not is_name(key, MAX_KEY):
            raise InvalidRequest(f"an idempotency key must be text of 1 to {MAX_KEY} characters, with no NUL")
        if not (priority is None or is_priority(priority)):
            raise InvalidRequest(PRIORITY_RULE)
        if run_at is not None:
            _check_start(run_at)
        if sealed is not None and not (isinstance(sealed, bytes) and len(sealed) <= MAX_SEALED):
            raise InvalidRequest(f"sealed must be bytes, at most {MAX_SEALED >> 20} MiB of them")
        self.task = task.name if isinstance(task, Task) else task
        self.params, self.owner = params or {}, None if owner is None else owner_name(owner)
        self.context = trusted_context(context)
        self.key, self.webhook_url, self._priority, self._run_at = key, webhook_url, priority, run_at
        self.planned, self._sealed, self._retry_of = tuple(planned), sealed, retry_of

    @property
    def destinations(self) -> list[str]:
        return sorted(each.name for each in self.planned if each.kind == DELIVERY)

    @property
    def fingerprint(self) -> str | None:
        """What a repeat of the idempotency key must match. With another context, its job may hold another's rows."""
        if self.key is None:
            return None
        trusted = without_presentation(self.context)
        asked = [self.task, dict(self.params), self.webhook_url]
        return fingerprint([*asked, *([trusted] if trusted else []), *self.destinations])

    def new_job(
        self, tasks: Tasks, settings: Settings, admin: bool = False, extra: Mapping[str, Any] | None = None
    ) -> NewJob:
        task = tasks.find(self.task, self.owner, admin)
        request = tasks.validate(task, {**self.params, **extra} if extra else self.params, self.owner, self.context)
        body = _json(request)
        if len(body) > 2 * MAX_REQUEST:  # What a task stores may be longer than what was sent.
            raise InvalidRequest(f"a request must be at most {MAX_REQUEST >> 20} MiB as JSON")
        priority = task.priority if self._priority is None else self._priority
        used = tuple(sorted(task.params_in(request)))
        names = tuple(sorted({*used, *task.params}))
        return NewJob(
            kind=JobKind(task.name, names, priority, is_broad=bool(task.params)),
            params=used if task.params else None,
            owner=self.owner,
            body=body.decode(),
            context=_json(self.context).decode(),
            shown=task.shows_request,
            attempts=task.for_request(request).attempts or settings.attempts,
            lane=task.lane,
            key=self.key,
            fingerprint=self.fingerprint,
            webhook_url=self.webhook_url,
            run_at=self._run_at,
            sealed=self._sealed,
            planned=self.planned,
            retry_of=self._retry_of,
        )


def _check_start(run_at: object) -> None:
    if isinstance(run_at, datetime) and run_at.utcoffset() is not None:
        run_at = run_at - datetime.now(UTC)
    if not isinstance(run_at, timedelta):
        raise InvalidRequest("run_at must be a timedelta, or a datetime with a time zone")
    if abs(run_at) > _FURTHEST:
        raise InvalidRequest("run_at must be within a hundred years")


def _json(value: object, encode: Any = msgspec.json.encode) -> bytes:
    try:
        text: bytes = encode(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidRequest(f"the request cannot be written as JSON: {error}") from None
    return text
