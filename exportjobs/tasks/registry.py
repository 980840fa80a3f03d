"""What a process's code declares: its tasks, what runs around and after them, and its schedules."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from exportjobs.errors import ConfigError, InvalidRequest, unknown
from exportjobs.store.claim import Waiting
from exportjobs.store.workers import Code
from exportjobs.tasks import django
from exportjobs.tasks.context import Context
from exportjobs.tasks.context_digest import digest_secret
from exportjobs.tasks.follow_up import Handler, Hook, HookHandler
from exportjobs.tasks.schedule import Schedule
from exportjobs.tasks.task import Task

Wrapper = Callable[[], contextlib.AbstractContextManager[object]]
Around = Callable[[Context], contextlib.AbstractContextManager[object]]


class Registry:
    def __init__(self, lanes: Collection[str], secret: Callable[[], str]) -> None:
        self.tasks: dict[str, Task] = {}
        self.wrappers: list[Wrapper] = []  # A job's code runs inside what these return, the first outermost.
        self.arounds: list[Around] = []  # Inside those, it runs inside what these return.
        self.hooks: dict[str, Hook] = {}
        self.handlers: dict[tuple[str, str], Handler] = {}  # of follow-ups, by kind and name
        self.schedules: dict[str, Schedule] = {}
        self.secret = secret  # This gives the key for the digest of a job's context.
        self._lanes = lanes

    def add_task(self, task: Task) -> None:
        if not isinstance(task, Task):
            raise ConfigError(f"register takes a dataset, not {type(task).__name__}; for a function, use @jobs.task")
        task.bind(self.tasks)
        if task.lane is not None and task.lane not in self._lanes:
            raise ConfigError(f"{task.name}: the setting lanes has {unknown('lane', task.lane, self._lanes)}")
        if self.tasks.setdefault(task.name, task) is not task:
            raise ConfigError(f"a task or dataset named {task.name!r} is already registered")

    def add_hook(self, hook: Hook) -> None:
        handler = HookHandler(hook)
        if self.hooks.get(handler.name) != hook:
            self.add_handler(handler)
            self.hooks[handler.name] = hook

    def add_handler(self, handler: Handler) -> None:
        if self.handlers.setdefault((handler.kind, handler.name), handler) is not handler:
            raise ConfigError(f"a {handler.kind} named {handler.name!r} is already registered; give each its own name")

    def add_schedule(self, schedule: Schedule) -> None:
        if self.schedules.setdefault(schedule.name, schedule) is not schedule:
            raise ConfigError("another schedule has that name")

    def code(self) -> Code:
        tasks = {name: frozenset(task.params) for name, task in self.tasks.copy().items()}
        definitions = {name: schedule.definition for name, schedule in self.schedules.copy().items()}
        return Code(tasks, tuple(definitions), definitions)

    def runnable(self, kinds: list[Waiting]) -> dict[Waiting, str | None]:
        """The kinds of job that this code can run, each with its lane. An unknown param is left for newer code."""
        return {
            each: task.lane
            for each in kinds
            if each.kind and (task := self.tasks.get(each.kind.task)) and task.params.keys() >= set(each.kind.params)
        }

    def known_params(self, task: str) -> Collection[str] | None:
        return self.tasks[task].params.keys() if task in self.tasks else None

    def offered(self, owner: str | None, admin: bool = False, *, http: bool = True) -> list[Task]:
        """What an owner may start."""
        usable = (task for task in list(self.tasks.values()) if owner or not task.needs_owner)
        return [task for task in usable if _exists(task, owner, admin, http)]

    def find(self, name: str, owner: str | None, admin: bool = False, *, http: bool = False) -> Task:
        task = self.tasks.get(name)
        if task is None or not _exists(task, owner, admin, http):
            choices = [task.name for task in self.offered(owner, admin, http=http)]
            raise InvalidRequest(unknown("task", name, choices), field="task")
        return task

    def validate(self, task: Task, request: Mapping[str, Any], owner: str | None, context: Mapping[str, Any]) -> object:
        before = digest_secret.set(self.secret)
        try:
            return task.validate(request, owner, context)
        finally:
            digest_secret.reset(before)

    def enter(self, ctx: Context, stack: contextlib.ExitStack) -> None:
        """Enter what the host and `around` put around a job's code, until the stack closes."""
        stack.callback(digest_secret.reset, digest_secret.set(self.secret))
        django.enter(ctx, stack)
        for wrapper in self.wrappers:
            stack.enter_context(wrapper())
        for around in self.arounds:
            stack.enter_context(around(ctx))

    @contextlib.contextmanager
    def surround(self, ctx: Context) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            self.enter(ctx, stack)
            yield


def _exists(task: Task, owner: str | None, admin: bool, http: bool) -> bool:
    """A task does not exist for an owner whom it does not allow, nor over HTTP unless it has `http=True`."""
    return (task.http or not http) and task.allows(owner, admin)
