"""What a call of `background` or `export` says about its jobs."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Unpack

from exportjobs.errors import ConfigError, unknown
from exportjobs.exports import Column, Dataset
from exportjobs.exports.formats import FORMATS
from exportjobs.manager import Manager
from exportjobs.replay.task import SecondRun
from exportjobs.tasks.task import MAX_NAME, FunctionTask, TaskOptions

# A file's name may come from a user, so any braces but these stay text.
_BRACES = re.compile(r"(\{(?:date(?::[^{}]*)?|job_id)\})|[{}]")


class ExportOptions(TaskOptions, total=False):
    columns: Sequence[str | Column] | None
    format: str | None
    compression: str | None
    options: Mapping[str, Any] | None
    filename: str | None
    session: Any  # of SQLAlchemy, for a `select`


class View:
    """A view whose response becomes the job's file."""

    def __init__(self, jobs: Manager, name: str, **options: Unpack[TaskOptions]) -> None:
        if not isinstance(jobs, Manager):
            raise ConfigError("the first argument must be your Manager, as in @background(jobs)")
        self.name = name[:MAX_NAME]
        self.options = FunctionTask(lambda ctx: None, self.name, **options)  # This checks them as for any task.
        if (lane := self.options.lane) is not None and lane not in jobs.settings.lanes:
            raise ConfigError(f"{name}: the setting lanes has {unknown('lane', lane, jobs.settings.lanes)}")

    def check(self) -> None:
        """Raise `InvalidRequest` if no job should be made."""

    def is_safe_to_repeat(self, method: str) -> bool:
        return method == "GET"

    def limits(self, method: str) -> dict[str, Any]:
        """The options that the store and the worker need before the request has come as far as the call."""
        attempts = self.options.attempts or (None if self.is_safe_to_repeat(method) else 1)
        return {"attempts": attempts, "timeout": self.options.timeout}


class Export(View):
    """A call of `export`. `make` makes the dataset, from its name, the rows, the session and its options."""

    def __init__(
        self, jobs: Manager, name: str, rows: Any, make: Callable[..., Dataset], **options: Unpack[ExportOptions]
    ) -> None:
        given: dict[str, Any] = dict(options)
        for option in given.keys() - ExportOptions.__annotations__:
            raise ConfigError(f"export: {unknown('option', option, ExportOptions.__annotations__)}")
        fields = {field: given.pop(field, None) for field in ("format", "compression", "options")}
        columns, filename, session = (given.pop(option, None) for option in ("columns", "filename", "session"))
        if filename:
            filename = str(filename)  # It may be a lazy translation.
            if not fields["format"] and (extension := filename.rpartition(".")[2].lower()) in FORMATS:
                fields["format"] = extension
            filename = _BRACES.sub(lambda found: found[1] or found[0] * 2, filename)
        super().__init__(jobs, name, **given)
        self._request = {field: value for field, value in fields.items() if value is not None}
        self._make = partial(make, self.name, rows, session, columns=columns, filename=filename)

    def check(self) -> None:
        self._make().validate(self._request, None)

    def is_safe_to_repeat(self, method: str) -> bool:
        return True

    def write(self, run: SecondRun) -> None:
        """Write the rows now, on the request's thread and inside all of its middleware."""
        ctx, run.has_file = run.ctx, True
        dataset = self._make()
        dataset.run(ctx, dataset.validate(self._request, ctx.owner, ctx.context))


def name_of(view: Callable[..., Any]) -> str:
    """The name of a function that `background` is put on."""
    name = str(getattr(getattr(view, "view_class", view), "__name__", "view"))
    if inspect.isclass(view) or inspect.iscoroutinefunction(view):
        raise ConfigError(f"{name}: background takes a plain view function, such as the one that as_view() returns")
    return name
