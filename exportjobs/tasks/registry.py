"""The tasks that a process knows."""

from collections.abc import Callable
from typing import Any, TypeVar, Unpack, overload

from exportjobs.errors import ConfigError, InvalidRequest, unknown
from exportjobs.tasks.task import FunctionTask, Task, TaskOptions
from exportjobs.worker.attempt import Wrapper

T = TypeVar("T", bound=Task)
Function = Callable[..., Any]


class Catalog:
    def __init__(self) -> None:
        self.tasks: dict[str, Task] = {}
        self.wrappers: list[Wrapper] = []  # each attempt runs inside what these return, the first outermost

    def register(self, task: T) -> T:
        """Add a dataset, or any other `Task`."""
        if not isinstance(task, Task):
            raise ConfigError(f"register takes a dataset, not {type(task).__name__}; for a function, use @jobs.task")
        if self.tasks.setdefault(task.name, task) is not task:
            raise ConfigError(f"a task or dataset named {task.name!r} is already registered")
        return task

    @overload
    def task(
        self, function: Function, /, *, name: str | None = None, **options: Unpack[TaskOptions]
    ) -> FunctionTask: ...

    @overload
    def task(
        self, /, *, name: str | None = None, **options: Unpack[TaskOptions]
    ) -> Callable[[Function], FunctionTask]: ...

    def task(
        self, function: Function | None = None, /, *, name: str | None = None, **options: Unpack[TaskOptions]
    ) -> FunctionTask | Callable[[Function], FunctionTask]:
        """Register a function, as `@jobs.task` or `@jobs.task(attempts=3, retry_on=ConnectionError)`."""
        if function is None:
            return lambda function: self.task(function, name=name, **options)
        if not callable(function):
            raise ConfigError(f"give a task's name as a keyword: @jobs.task(name={function!r})")
        return self.register(FunctionTask(function, name, **options))

    def offered(self, owner: str | None, admin: bool = False) -> list[Task]:
        usable = (task for task in list(self.tasks.values()) if owner or not task.needs_owner)
        return [task for task in usable if task.allows(owner, admin)]

    def find(self, name: str, owner: str | None, admin: bool = False) -> Task:
        """To a caller whom a task does not allow, it does not exist."""
        task = self.tasks.get(name)
        if task is None or not task.allows(owner, admin):
            raise InvalidRequest(unknown("task", name, [task.name for task in self.offered(owner, admin)]))
        return task
