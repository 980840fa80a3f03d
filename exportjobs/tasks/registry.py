"""The tasks that a process knows."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, Unpack, overload

from exportjobs.errors import ConfigError, InvalidRequest, unknown
from exportjobs.tasks import django
from exportjobs.tasks.context import Context
from exportjobs.tasks.task import FunctionOptions, FunctionTask, Task

T = TypeVar("T", bound=Task)
Function = Callable[..., Any]
Wrapper = Callable[[], contextlib.AbstractContextManager[object]]
Around = Callable[[Context], contextlib.AbstractContextManager[object]]


class Catalog:
    def __init__(self) -> None:
        self.tasks: dict[str, Task] = {}
        self.wrappers: list[Wrapper] = []  # each attempt runs inside what these return, the first outermost
        self.arounds: list[Around] = []  # and then inside these

    def around(self, function: Around) -> Around:
        """Run every attempt inside the context manager that `function(ctx)` returns."""
        self.arounds.append(function)
        return function

    @contextlib.contextmanager
    def surround(self, ctx: Context) -> Iterator[None]:
        """Enter what the host and `around` put around a job's code."""
        with django.around(ctx), contextlib.ExitStack() as stack:
            for wrapper in self.wrappers:
                stack.enter_context(wrapper())
            for around in self.arounds:
                stack.enter_context(around(ctx))
            yield

    def register(self, task: T) -> T:
        """Add a dataset, or any other `Task`."""
        if not isinstance(task, Task):
            raise ConfigError(f"register takes a dataset, not {type(task).__name__}; for a function, use @jobs.task")
        if self.tasks.setdefault(task.name, task) is not task:
            raise ConfigError(f"a task or dataset named {task.name!r} is already registered")
        return task

    @overload
    def task(
        self, function: Function, /, *, name: str | None = None, **options: Unpack[FunctionOptions]
    ) -> FunctionTask: ...

    @overload
    def task(
        self, /, *, name: str | None = None, **options: Unpack[FunctionOptions]
    ) -> Callable[[Function], FunctionTask]: ...

    def task(
        self, function: Function | None = None, /, *, name: str | None = None, **options: Unpack[FunctionOptions]
    ) -> FunctionTask | Callable[[Function], FunctionTask]:
        """Register a function, as `@jobs.task` or `@jobs.task(attempts=3, retry_on=ConnectionError)`."""
        if function is None:
            return lambda function: self.task(function, name=name, **options)
        if not callable(function):
            raise ConfigError(f"give a task's name as a keyword: @jobs.task(name={function!r})")
        return self.register(FunctionTask(function, name, **options))

    def offered(self, owner: str | None, admin: bool = False) -> list[Task]:
        """What a caller may start over HTTP."""
        usable = (task for task in list(self.tasks.values()) if task.http and (owner or not task.needs_owner))
        return [task for task in usable if task.allows(owner, admin)]

    def find(self, name: str, owner: str | None, admin: bool = False, *, http: bool = False) -> Task:
        """A task does not exist for an owner whom it does not allow, nor over HTTP unless it has `http=True`."""

        def exists(task: Task) -> bool:
            return (task.http or not http) and task.allows(owner, admin)

        task = self.tasks.get(name)
        if task is None or not exists(task):
            usable = (task for task in list(self.tasks.values()) if owner or not task.needs_owner)
            raise InvalidRequest(unknown("task", name, [task.name for task in usable if exists(task)]), field="task")
        return task
