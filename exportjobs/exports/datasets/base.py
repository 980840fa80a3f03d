"""A dataset: the kind of task that takes an export request and writes rows to a file."""

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Unpack

import msgspec

from exportjobs.errors import ConfigError, InvalidRequest, JobError, unknown
from exportjobs.exports import declared
from exportjobs.exports.columns import Column
from exportjobs.exports.formats import Layout
from exportjobs.exports.pipeline import Plan, Rows, export
from exportjobs.exports.polars_fork import require_working_polars
from exportjobs.exports.request import MOST_ROWS, ExportRequest, parse_request
from exportjobs.tasks.context import Context
from exportjobs.tasks.params import Params
from exportjobs.tasks.task import Task, TaskOptions


class DatasetOptions(TaskOptions, total=False):
    columns: Sequence[str | declared.Column] | None
    max_rows: int | None  # refuses a larger `rows`, and fails a larger result
    admins: bool  # admins may use it, whatever `allow` says


class ParamInfo(msgspec.Struct, frozen=True):
    name: str
    type: str
    required: bool
    default: Any = msgspec.UNSET


class ColumnInfo(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    type: str | None = None


class DatasetInfo(msgspec.Struct, frozen=True, omit_defaults=True):
    """A dataset as a caller sees it. `columns` is left out while they are not known."""

    name: str
    params: list[ParamInfo]
    columns: list[ColumnInfo] | None = None
    max_rows: int | None = None


class Dataset(Task):
    def __init__(self, name: str, params: Params, **options: Unpack[DatasetOptions]) -> None:
        for option in options.keys() - DatasetOptions.__annotations__:
            raise ConfigError(f"{name}: {unknown('option', option, DatasetOptions.__annotations__)}")
        self.params = params
        try:
            self.declared = declared.declare(options.pop("columns", None))
        except ConfigError as error:
            raise ConfigError(f"{name}: {error}") from None
        self.max_rows, self._admins = options.pop("max_rows", None), options.pop("admins", False)
        if self.max_rows is not None and not (type(self.max_rows) is int and 1 <= self.max_rows < MOST_ROWS):
            raise ConfigError(f"{name}: max_rows must be a whole number, 1 or more")
        if not isinstance(self._admins, bool):
            raise ConfigError(f"{name}: admins must be true or false")
        super().__init__(name, **options)  # type: ignore[misc]

    def allows(self, owner: str | None, admin: bool = False) -> bool:
        return (admin and self._admins) or super().allows(owner, admin)

    def describe(self) -> DatasetInfo:
        params = [
            ParamInfo(name, param.type_name, param.required, msgspec.UNSET if param.required else param.default)
            for name, param in self.params.items()
        ]
        return DatasetInfo(self.name, params, self.known_columns(), self.max_rows)

    def validate(self, request: Mapping[str, Any], owner: str | None, context: Mapping[str, Any] = {}) -> ExportRequest:
        parsed = parse_request(request, self.max_rows)
        values = self.params.parse(parsed.params)
        if parsed.columns or parsed.where:
            self.check_choice(parsed)
        return msgspec.structs.replace(parsed, params={name: values[name] for name in parsed.params})

    def plan(self, ctx: Context, request: Mapping[str, Any]) -> Plan:
        return Plan(self.name, parse_request(request, self.max_rows), self.max_rows, Layout(self.name))

    def run(self, ctx: Context, request: Mapping[str, Any]) -> None:
        require_working_polars()
        try:
            plan = self.plan(ctx, request)
            export(ctx, plan, lambda: self.read(ctx, plan.request, plan.limit))
        except InvalidRequest as error:  # the source was away at submit, or the dataset has changed since
            raise JobError(str(error), code=error.code) from None

    @abstractmethod
    def check(self) -> Sequence[Column] | None:
        """The columns, if they can be known with no job. Raises `ConfigError`, with the detail for the operator."""

    @abstractmethod
    def known_columns(self) -> list[ColumnInfo] | None:
        """The columns, if they can be had quickly."""

    @abstractmethod
    def check_choice(self, request: ExportRequest) -> None:
        """Raise `InvalidRequest` for what can quickly be seen to be wrong in `columns` and `where`."""

    @abstractmethod
    def read(self, ctx: Context, request: ExportRequest, limit: int | None) -> AbstractContextManager[Rows]: ...


def check_names(request: ExportRequest, names: Collection[str]) -> None:
    for name in (*(request.columns or ()), *request.where):
        if name not in names:
            raise InvalidRequest(unknown("column", name, names))
