"""A dataset: the kind of task that takes an export request and writes rows to a file."""

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Unpack

import msgspec

from exportjobs.errors import ConfigError, InvalidRequest, JobError, invalid, unknown
from exportjobs.exports.datasets.defaults import Defaults, as_given, with_host_zone
from exportjobs.exports.datasets.filenames import FileName
from exportjobs.exports.datasets.request_checks import parse_request
from exportjobs.exports.model import declared
from exportjobs.exports.model.columns import SourceColumn
from exportjobs.exports.model.request import MOST_ROWS, ExportRequest
from exportjobs.exports.model.rows import Rows
from exportjobs.exports.read.resume_key import Start
from exportjobs.exports.sources.base import Session
from exportjobs.exports.write.exporter import export
from exportjobs.exports.write.plan import Plan
from exportjobs.exports.write.polars_fork import require_working_polars
from exportjobs.tasks.context import Context
from exportjobs.tasks.params import Params
from exportjobs.tasks.task import Task, TaskOptions


class DatasetOptions(TaskOptions, total=False):
    columns: Sequence[str | declared.Column] | None
    types: Mapping[str, str] | None  # The types of some columns, such as `{"total": "decimal(18,2)"}`.
    defaults: Mapping[str, Any] | None  # The fields of a request that the caller may leave out.
    filename: str | None  # The file's name, with `{date}` and params in braces.
    max_rows: int | None  # A larger `rows` is refused, and a larger result fails.
    admins: bool  # Admins may use it, whatever `allow` says.
    preview: bool | None  # Whether callers may see its first rows with no job.


class ParamInfo(msgspec.Struct, frozen=True):
    name: str
    type: str
    required: bool
    default: Any = msgspec.UNSET


class ColumnInfo(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    type: str | None = None
    label: str | None = None


class DatasetInfo(msgspec.Struct, frozen=True, omit_defaults=True):
    """A dataset as a caller sees it. `columns` is left out while they are not known."""

    name: str
    params: list[ParamInfo]
    columns: list[ColumnInfo] | None = None
    max_rows: int | None = None
    defaults: dict[str, Any] = {}
    members: list[str] | None = None  # The datasets of a bundle, which has no columns of its own.
    preview: bool = True
    sortable: bool = True  # Whether a request may have `order_by`.


class Dataset(Task):
    changed_by: str | None = None
    resume_by: Sequence[str] = ()
    members: Sequence["Dataset"] = ()  # Only a bundle has any.
    reads_objects = False  # Whether its columns may have `value` and `join`.

    def __init__(self, name: str, params: Params, **options: Unpack[DatasetOptions]) -> None:
        for option in options.keys() - DatasetOptions.__annotations__:
            raise ConfigError(f"{name}: {unknown('option', option, DatasetOptions.__annotations__)}")
        self.params = params
        self.max_rows, self._admins = options.pop("max_rows", None), options.pop("admins", False)
        if self.max_rows is not None and not (type(self.max_rows) is int and 1 <= self.max_rows < MOST_ROWS):
            raise ConfigError(f"{name}: max_rows must be a whole number, 1 or more")
        if not isinstance(self._admins, bool):
            raise ConfigError(f"{name}: admins must be true or false")
        self._preview = options.pop("preview", None)
        if not isinstance(self._preview, bool | None):
            raise ConfigError(f"{name}: preview must be true or false")
        try:
            self.declared = declared.declare(options.pop("columns", None))
            for column in () if self.reads_objects else self.declared.values():
                if column.value or column.join is not None:
                    raise ConfigError(f"column {column.name!r}: value and join are only for a queryset or a select")
            self.types = declared.types(self.declared, options.pop("types", None))
            filename = options.pop("filename", None)
            self._filename = None if filename is None else FileName(filename, params)
            self.defaults = Defaults(options.pop("defaults", None) or {}, params, self.max_rows)
            if self.declared:
                check_names(parse_request(self.defaults, self.max_rows), self.declared)
        except InvalidRequest as error:
            raise ConfigError(f"{name}: defaults: {error}") from None
        except ConfigError as error:
            raise ConfigError(f"{name}: {error}") from None
        super().__init__(name, **options)  # type: ignore[misc]

    @property
    def has_preview(self) -> bool:
        """Whether it has a preview. Unless `preview=` says, it has one only if reading is known to have no effect."""
        by_default = self.attempts != 1 and (self.only_reads or bool(self.members))
        own = by_default if self._preview is None else self._preview
        return own and all(member.has_preview for member in self.members)

    def allows(self, owner: str | None, admin: bool = False) -> bool:
        return (admin and self._admins) or super().allows(owner, admin)

    def describe(self, context: Mapping[str, Any] = {}, owner: str | None = None) -> DatasetInfo:
        params = []
        for name, param in self.params.items():
            default = self.defaults.get("params", {}).get(name, msgspec.UNSET if param.required else param.default)
            params.append(ParamInfo(name, param.type_name, default is msgspec.UNSET, default))
        columns = [self._as_declared(column) for column in self.known_columns() or ()] or None
        defaults = dict(with_host_zone(self.defaults, context))
        sortable = not (self.resume_by or self.members)
        return DatasetInfo(
            self.name, params, columns, self.max_rows, defaults, preview=self.has_preview, sortable=sortable
        )

    def _as_declared(self, column: ColumnInfo) -> ColumnInfo:
        own, typed = self.declared.get(column.name), self.types.get(column.name)
        label = own.heading() if own else column.label
        return msgspec.structs.replace(column, type=typed.kind if typed else column.type, label=label)

    def validate(
        self, request: Mapping[str, Any], owner: str | None, context: Mapping[str, Any] = {}
    ) -> dict[str, Any]:
        filled = self.defaults.fill(request)
        parsed = parse_request(filled, self.max_rows)
        values = self.params.parse(parsed.params)
        if (parsed.since is not None or parsed.with_keys) and not self.changed_by:
            field = "with_keys" if parsed.since is None else "since"
            raise InvalidRequest(f"{field} needs a dataset with changed_by, and {self.name!r} has none", field=field)
        if parsed.order_by and self.resume_by:
            raise invalid("order_by", f"cannot be used: {self.name!r} has resume_by, which sets the order of its rows")
        if parsed.names_columns:
            self.check_choice(parsed)
        return as_given(msgspec.structs.replace(parsed, params={name: values[name] for name in parsed.params}), filled)

    def plan(self, ctx: Context, request: Mapping[str, Any]) -> Plan:
        """Settle the export for a request that `validate` returned. Lazy labels are read here, on the job's thread."""
        parsed = parse_request(with_host_zone(request, ctx.context), self.max_rows)
        stem = (
            self._filename.stem(self.params.parse(parsed.params), parsed.options.timezone, ctx)
            if self._filename
            else ""
        )
        if not stem.strip(". "):  # Blank params would leave nothing but the extension.
            stem = self.name
        layout, types = declared.layout(self.name, self.declared), self.types
        return Plan(stem, parsed, self.max_rows, layout, types)

    def plans(self, ctx: Context, request: Mapping[str, Any]) -> dict["Dataset", Plan]:
        """Each dataset whose rows the export holds, with its plan. Only a bundle has more than one."""
        return {self: self.plan(ctx, request)}

    def run(self, ctx: Context, request: Mapping[str, Any]) -> None:
        require_working_polars()
        try:
            self.export(ctx, request)
        except InvalidRequest as error:  # The source was away at submit, or the dataset has changed since.
            raise JobError(str(error), code=error.code) from None

    def export(self, ctx: Context, request: Mapping[str, Any]) -> None:
        plan = self.plan(ctx, request)
        export(ctx, plan, lambda limit, start: self.read(ctx, plan.request, limit, start))

    @abstractmethod
    def check(self) -> Sequence[SourceColumn] | None:
        """Return the columns, if they can be known without running a job, or raise `ConfigError` for the operator."""

    @abstractmethod
    def known_columns(self) -> list[ColumnInfo] | None:
        """The columns, if they can be had quickly."""

    @abstractmethod
    def check_choice(self, request: ExportRequest) -> None:
        """Raise `InvalidRequest` for what can quickly be seen to be wrong in `columns`, `where` and `order_by`."""

    @abstractmethod
    def read(
        self,
        ctx: Context,
        request: ExportRequest,
        limit: int | None,
        start: Start | None = None,
        sessions: Mapping[str, Session] = {},
    ) -> AbstractContextManager[Rows]:
        """Read the rows. With `resume_by` they may begin at `start`. `sessions` come from a bundle's `one_snapshot`."""


def check_names(request: ExportRequest, names: Collection[str]) -> None:
    fields = {f"columns[{index}]": name for index, name in enumerate(request.columns or ())}
    fields |= {f"order_by[{index}]": name for index, (name, _) in enumerate(request.sort_keys)}
    for field, name in (fields | {f"where.{name}": name for name in request.where}).items():
        if name not in names:
            raise InvalidRequest(unknown("column", name, names), field=field)
