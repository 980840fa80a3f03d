"""The methods of `Manager` that declare what can run."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, Unpack, overload

from exportjobs.deliveries.destination import Destination, Url
from exportjobs.errors import ConfigError, InvalidRequest
from exportjobs.results.files import Files
from exportjobs.settings import Settings
from exportjobs.store import Store
from exportjobs.tasks.follow_up import Hook
from exportjobs.tasks.registry import Around, Registry
from exportjobs.tasks.schedule import ForEach, Schedule
from exportjobs.tasks.task import FunctionOptions, FunctionTask, Task
from exportjobs.upkeep import Upkeep

T = TypeVar("T", bound=Task)
H = TypeVar("H", bound=Hook)
Function = Callable[..., Any]


class Declarations:
    settings: Settings
    registry: Registry
    store: Store
    files: Files
    _upkeep: Upkeep

    def register(self, task: T) -> T:
        """Add a dataset, or any other `Task`."""
        self.registry.add_task(task)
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
        """Register a function, as `@jobs.task` or `@jobs.task(http=True, retry_on=ConnectionError)`."""
        if function is None:
            return lambda function: self.task(function, name=name, **options)
        if not callable(function):
            raise ConfigError(f"give a task's name as a keyword: @jobs.task(name={function!r})")
        return self.register(FunctionTask(function, name, **options))

    def around(self, function: Around) -> Around:
        """Run every attempt and every hook inside the context manager that `function(ctx)` returns."""
        self.registry.arounds.append(function)
        return function

    def on_finish(self, hook: H) -> H:
        """Call `hook(job)` after any job ends: at least once, and again with back-off if it raises."""
        self.registry.add_hook(hook)
        return hook

    def destination(self, name: str, /, url: Url, **options: Any) -> None:
        """Name a place that `deliver_to` can send a job's files to. The URL and each option may be a function of `ctx`.

        `s3://` takes `credentials`, and `mailto:` takes `attach`. `file://` takes no option.
        `sftp://` takes `key_file`, `passphrase`, `password` and `known_hosts`.
        """
        try:
            self.registry.add_handler(Destination(self, name, url, options))
        except ConfigError as error:
            raise ConfigError(f"destination {name!r}: {error}") from None

    def schedule(
        self,
        name: str,
        cron: str,
        task: str | Task,
        params: Mapping[str, Any] | None = None,
        *,
        owner: str | int | None = None,
        context: Mapping[str, Any] | None = None,
        timezone: str | None = None,
        priority: int | None = None,
        incremental: bool = False,
        deliver_to: str | Sequence[str] | None = None,
        for_each: ForEach | None = None,
    ) -> None:
        """Submit a job at each tick of a cron line, or with `for_each`, a job for each item that it gives.

        The task and any destination must be declared first. The line is in UTC unless `timezone` is given, which is
        then also the jobs' default zone.
        """
        common = {"params": params, "owner": owner, "context": context, "priority": priority, "deliver_to": deliver_to}
        try:
            schedule = Schedule(name, cron, timezone, task, common, for_each, incremental)
            schedule.check(self.registry, self.settings)
            self.registry.add_schedule(schedule)
        except (ConfigError, InvalidRequest) as error:
            raise ConfigError(f"schedule {name!r}: {error}") from None
        self._upkeep.scheduler.wake()
