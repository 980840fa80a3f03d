"""Tasks: the only thing that a worker knows how to run."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypedDict, Unpack

from exportjobs.errors import ConfigError, unknown
from exportjobs.tasks.context import Context
from exportjobs.tasks.params import Params, is_name

MAX_NAME = 200
PRIORITY_RULE = "priority must be a whole number between -1000 and 1000"


def is_priority(value: object) -> bool:
    return type(value) is int and abs(value) <= 1000


class TaskOptions(TypedDict, total=False):
    attempts: int | None  # in place of the setting; 1 means at most once
    timeout: float | None  # in place of the setting
    retry_on: type[BaseException] | tuple[type[BaseException], ...]
    lane: str | None  # one of the setting `lanes`
    priority: int  # Jobs with a higher one start first.
    allow: Iterable[str | int] | Callable[[str], bool] | None


class FunctionOptions(TaskOptions, total=False):
    http: bool  # callers may start and retry it over HTTP


class Task(ABC):
    """A named kind of work, with its failure policy and who may ask for it."""

    http = True  # If not, only server code can start it.
    needs_owner = False  # If so, it is not offered to a caller who has none.
    shows_request = True  # If so, its jobs show what was asked for.
    only_reads = False  # If so, an attempt that an outage stops before its first row does not count as a run.
    needs_new_thread = False  # If so, each attempt has a thread that ends with it, and so do its thread-local values.
    params = Params()

    def __init__(self, name: str, **options: Unpack[TaskOptions]) -> None:
        if not is_name(name, MAX_NAME):
            raise ConfigError(f"a task's name must be text of 1 to {MAX_NAME} characters, not {name!r}")
        for option in options.keys() - TaskOptions.__annotations__:
            raise ConfigError(f"{name}: {unknown('option', option, TaskOptions.__annotations__)}")
        self.name = name
        self.attempts = options.get("attempts")
        self.timeout = options.get("timeout")
        if self.attempts is not None and not (isinstance(self.attempts, int) and self.attempts >= 1):
            raise ConfigError(f"{name}: attempts must be a whole number, 1 or more")
        if self.timeout is not None and not (isinstance(self.timeout, int | float) and self.timeout > 0):
            raise ConfigError(f"{name}: timeout must be a number of seconds above 0")
        self.lane, self.priority = options.get("lane"), options.get("priority", 0)
        if not is_priority(self.priority):
            raise ConfigError(f"{name}: {PRIORITY_RULE}")
        retry_on = options.get("retry_on", ())
        self.retry_on = tuple(retry_on) if isinstance(retry_on, tuple | list) else (retry_on,)
        if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in self.retry_on):
            raise ConfigError(f"{name}: retry_on must be an exception class, or a tuple of them")
        allow = options.get("allow")
        if isinstance(allow, str):
            raise ConfigError(f"{name}: allow must be a list of owners or a function, such as [{allow!r}]")
        self._allow = allow if allow is None or callable(allow) else frozenset(map(str, allow)).__contains__

    def bind(self, tasks: Mapping[str, "Task"]) -> None:  # noqa: B027
        """Find the other tasks that this one names. It is called as this one is registered."""

    def allows(self, owner: str | None, admin: bool = False) -> bool:
        """Whether this task exists for that caller. Being an admin opens nothing, unless a subclass says so."""
        return self._allow is None or (owner is not None and bool(self._allow(owner)))

    def params_in(self, request: Any) -> Iterable[str]:
        """The names of the params in what `validate` returned. Only code that knows them all will run the job."""
        return (request.get("params") if isinstance(request, Mapping) else getattr(request, "params", ())) or ()

    def for_request(self, request: Any) -> "Task":
        """The task whose `attempts` and `timeout` hold for the job of a request that `validate` returned."""
        return self

    @abstractmethod
    def validate(self, request: Mapping[str, Any], owner: str | None, context: Mapping[str, Any] = {}) -> object:
        """Raise `InvalidRequest`, or return what to store as JSON and later hand to `run`."""

    @abstractmethod
    def run(self, ctx: Context, request: Mapping[str, Any]) -> Any:
        """Do the work. The return value becomes the job's `value`."""


class FunctionTask(Task):
    """A function as a task: its keyword-only arguments are the params."""

    shows_request = False

    def __init__(
        self,
        function: Callable[..., Any],
        name: str | None = None,
        *,
        http: bool = False,
        **options: Unpack[TaskOptions],
    ) -> None:
        super().__init__(name or getattr(function, "__name__", ""), **options)
        if not isinstance(http, bool):
            raise ConfigError(f"{self.name}: http must be True or False")
        self.http = http
        if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
            raise ConfigError(f"{self.name} must be a plain function: a coroutine or a generator would never be run")
        self.function = function
        self.params = Params.of_function(function)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def validate(self, request: Mapping[str, Any], owner: str | None, context: Mapping[str, Any] = {}) -> object:
        values = self.params.parse(request)
        return {name: values[name] for name in request}

    def params_in(self, request: Any) -> Iterable[str]:
        return list(request)

    def run(self, ctx: Context, request: Mapping[str, Any]) -> Any:
        return self.function(ctx, **self.params.parse(request))
