"""A schedule as the code declares it, and the items for which each of its ticks makes a job."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Protocol

from msgspec.structs import replace

from exportjobs.errors import ConfigError, InvalidRequest, unknown
from exportjobs.settings import Settings
from exportjobs.store.enqueue import NewJob
from exportjobs.tasks.context import Context
from exportjobs.tasks.follow_up import Handler
from exportjobs.tasks.params import is_name
from exportjobs.tasks.submission import Submission, Tasks, deliveries, fingerprint, owner_name
from exportjobs.tasks.task import MAX_NAME, Task

ForEach = Callable[[], Iterable[Mapping[str, Any]]] | list[Mapping[str, Any]]

_ITEM_KEYS = ("owner", "context", "params", "deliver_to", "priority")


class Declared(Tasks, Protocol):
    """What a schedule needs of the registry."""

    tasks: dict[str, Task]
    handlers: dict[tuple[str, str], Handler]


class Item(NamedTuple):
    """One job of each tick. A schedule without `for_each` has one item, whose key is empty."""

    key: str
    owner: str | None
    submission: Submission | str  # or what is wrong with the item
    fingerprint: str = ""  # A cursor belongs to one request. If that changes, the next run exports everything.


class Schedule:
    """`common` has the keys of an item. Each item's own values replace those, or for a dict, are added to it."""

    def __init__(
        self,
        name: str,
        cron: str,
        timezone: str | None,
        task: str | Task,
        common: Mapping[str, Any],
        for_each: ForEach | None,
        incremental: bool,
    ) -> None:
        from exportjobs.tasks.cron import Cron

        if not is_name(name, MAX_NAME):
            raise ConfigError(f"its name must be text of 1 to {MAX_NAME} characters")
        if not (for_each is None or callable(for_each) or isinstance(for_each, list)):
            raise ConfigError("for_each must be a list of dicts, or a function that returns them")
        self.name, self.task = name, task.name if isinstance(task, Task) else task
        self.cron = Cron(cron, "UTC" if timezone is None else timezone)
        self.for_each, self.incremental, self._common = for_each, incremental, common
        self._default_context = {} if timezone is None else {"timezone": timezone}

    @property
    def definition(self) -> tuple[str, str, str]:
        """What the store records of it: its cron line, its zone and its task."""
        return self.cron.line, self.cron.timezone, self.task

    def check(self, declared: Declared, settings: Settings) -> None:
        """Raise `InvalidRequest` for whatever a tick is already known to be refused for."""
        if self.task not in declared.tasks:
            raise InvalidRequest(unknown("task", self.task, declared.tasks))
        if self.incremental and not getattr(declared.tasks[self.task], "changed_by", None):
            raise InvalidRequest(f"incremental needs a dataset with changed_by, which {self.task!r} is not")
        self._item({}, declared)
        for item in () if callable(self.for_each) else self.items(declared):
            self.new_job(item, declared, settings, None)

    def context(self, item: Item | None = None) -> Context:
        """What `jobs.around` is given while an item is checked, or with no item, while `for_each` runs."""
        if item and isinstance(item.submission, Submission):
            return Context("", item.owner, dict(item.submission.context), threading.Event())
        context = self._default_context | dict(self._common["context"] or {})
        return Context("", _owner_of(self._common), context, threading.Event())

    def items(self, declared: Declared) -> list[Item]:
        """This calls `for_each`. Items that ask for the same are one item."""
        if self.for_each is None:
            return [self._item({}, declared)._replace(key="")]
        items: dict[str, Item] = {}
        for number, given in enumerate(self.for_each() if callable(self.for_each) else self.for_each, 1):
            try:
                item = self._item(given, declared)
            except (ConfigError, InvalidRequest) as error:
                item = Item(str(number), _owner_of(given), f"item {number} of for_each: {error}")
            items.setdefault(item.key, item)
        return list(items.values())

    def new_job(self, item: Item, declared: Declared, settings: Settings, since: str | None) -> NewJob:
        if isinstance(item.submission, str):
            raise InvalidRequest(item.submission)
        extra: Mapping[str, Any] = {"since": since} if self.incremental and since else {}
        try:
            job = item.submission.new_job(declared, settings, extra=extra)
        except InvalidRequest as error:
            if not (extra and error.field == "since"):
                raise
            job = item.submission.new_job(declared, settings)  # The dataset has changed, so it is exported whole.
        return replace(job, schedule=self.name, kind=replace(job.kind, by_schedule=True))

    def _item(self, given: object, declared: Declared) -> Item:
        if not isinstance(given, Mapping):
            raise InvalidRequest(f"it must be a dict, such as {{'owner': 'acme'}}, not {type(given).__name__}")
        values = dict(self._common)
        for key, value in given.items():
            if key not in _ITEM_KEYS:
                raise InvalidRequest(unknown("key", key, _ITEM_KEYS))
            values[key] = _merged(values[key], value)
        planned = deliveries(values["deliver_to"], declared.handlers)
        asked = Submission(
            self.task,
            values["params"],
            values["owner"],
            values["context"],
            priority=values["priority"],
            planned=planned,
        )
        digest = fingerprint([self.task, asked.owner, dict(asked.params), asked.context, *asked.destinations])
        asked.context = self._default_context | asked.context
        return Item(digest, asked.owner, asked, digest)


def _merged(common: object, own: object) -> object:
    if isinstance(common, Mapping) and isinstance(own, Mapping):
        return {**common, **{key: _merged(common.get(key), value) for key, value in own.items()}}
    return own


def _owner_of(given: object) -> str | None:
    """The owner of an item that may be wrong in any way."""
    with contextlib.suppress(InvalidRequest):
        return owner_name(given.get("owner")) if isinstance(given, Mapping) else None
    return None
