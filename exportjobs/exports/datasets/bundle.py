"""Several datasets as one: a workbook with a sheet for each, or a ZIP with a file for each."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from statistics import fmean
from typing import Any, NoReturn, Unpack

import msgspec

from exportjobs.errors import ConfigError, InvalidRequest, JobError, unknown
from exportjobs.exports.datasets.base import Dataset, DatasetInfo, DatasetOptions
from exportjobs.exports.datasets.snapshot import estimated_rows, one_snapshot
from exportjobs.exports.model.request import ExportRequest
from exportjobs.exports.write.plan import Plan
from exportjobs.exports.write.progress import Progress
from exportjobs.tasks.context import Context
from exportjobs.tasks.params import Param, Params
from exportjobs.tasks.task import Task

FIELDS = ("format", "rows", "params", "options")  # The fields of a request that mean something for every member.


class Bundle(Dataset):
    """`datasets` holds datasets, or the names of ones that are registered before the bundle is."""

    def __init__(self, name: str, datasets: Sequence[str | Dataset], **options: Unpack[DatasetOptions]) -> None:
        if isinstance(datasets, str) or not (isinstance(datasets, Sequence) and datasets):
            raise ConfigError(f"{name}: datasets must be a list of datasets, or of their names")
        if "columns" in options or "types" in options:
            raise ConfigError(f"{name}: a bundle has no columns of its own; declare them on its members")
        self._given, self._options = list(datasets), options
        # These two may name the members' params, so they are checked once the members are known.
        super().__init__(name, Params(), **options | {"defaults": None, "filename": None})
        if not any(isinstance(member, str) for member in datasets):
            self.bind({})

    def bind(self, tasks: Mapping[str, Task]) -> None:
        if self.members:  # A second manager, such as that of `testing.run`, may lack the members that are bound here.
            return
        members = [self._member(given, tasks) for given in self._given]
        if len({member.name for member in members}) < len(members):
            raise ConfigError(f"{self.name}: datasets has a member more than once")
        super().__init__(self.name, self._params(members), **self._options)
        for field in _other_fields(self.defaults):
            raise ConfigError(f"{self.name}: defaults: a bundle takes no {field}")
        self.members = members
        self.needs_owner = any(member.needs_owner for member in members)
        self.only_reads = all(member.only_reads for member in members)
        self.lane = self.lane or next((member.lane for member in members if member.lane), None)
        # A member that must run at most once must not run twice here either.
        self.attempts = self.attempts or min((member.attempts for member in members if member.attempts), default=None)
        self.retry_on += tuple(error for member in members for error in member.retry_on)

    def _member(self, given: object, tasks: Mapping[str, Task]) -> Dataset:
        member = tasks.get(given) if isinstance(given, str) else given
        if isinstance(member, Bundle):
            raise ConfigError(f"{self.name}: {member.name!r} is a bundle, and cannot be a member of another")
        if not isinstance(member, Dataset):
            names = [name for name, task in tasks.items() if isinstance(task, Dataset) and task is not self]
            raise ConfigError(f"{self.name}: register the members first; {unknown('dataset', given, names)}")
        return member

    def _params(self, members: list[Dataset]) -> Params:
        """Every member's params. One that is optional for all of them keeps each member's own default."""
        params = Params()
        for member in members:
            for name, own in member.params.items():
                param: Param = msgspec.structs.replace(
                    own, default=member.defaults.get("params", {}).get(name, own.default)
                )
                if (first := params.setdefault(name, param)).type_name != param.type_name:
                    raise ConfigError(f"{self.name}: the members give the param {name!r} different types")
                if param.required and not first.required:
                    params[name] = param
        return params

    def allows(self, owner: str | None, admin: bool = False) -> bool:
        return super().allows(owner, admin) and all(member.allows(owner, admin) for member in self.members)

    def describe(self, context: Mapping[str, Any] = {}, owner: str | None = None) -> DatasetInfo:
        return msgspec.structs.replace(super().describe(context), members=[member.name for member in self.members])

    def validate(
        self, request: Mapping[str, Any], owner: str | None, context: Mapping[str, Any] = {}
    ) -> dict[str, Any]:
        stored = super().validate(request, owner, context)
        for field in _other_fields(stored):
            raise InvalidRequest(f"{self.name!r} is a bundle of datasets, and takes no {field}", field=field)
        for member in self.members:
            member.validate(_request_for(member, stored), owner, context)
        return stored

    def export(self, ctx: Context, request: Mapping[str, Any]) -> None:
        from exportjobs.exports.datasets.bundle_files import WorkbookFile, ZipFile  # This loads polars.

        whole, plans = self.plan(ctx, request), self.plans(ctx, request)
        is_workbook = whole.request.format == "xlsx"
        with (
            ctx.output(whole.file_name if is_workbook else f"{whole.stem}.zip") as file,
            one_snapshot(ctx, [(member, plan.request) for member, plan in plans.items()]) as sessions,
        ):
            container = (WorkbookFile if is_workbook else ZipFile)(ctx, whole, file)
            shares = _shares([estimated_rows(ctx, member, plan, sessions) for member, plan in plans.items()])
            progress = Progress(ctx)
            for (member, plan), share in zip(plans.items(), shares, strict=True):
                with (
                    ctx.stage(share),
                    _naming(member),
                    member.read(ctx, plan.request, plan.limit, None, sessions) as rows,
                ):
                    container.add(plan, progress.track(plan, rows, share))
            container.finish()
        ctx.next_since = None  # A member's cursor says nothing about the others.

    def plans(self, ctx: Context, request: Mapping[str, Any]) -> dict[Dataset, Plan]:
        plans = {}
        for member in self.members:
            plan = member.plan(ctx, member.defaults.fill(_request_for(member, request)))
            plans[member] = replace(plan, max_rows=min(filter(None, (self.max_rows, member.max_rows)), default=None))
        return plans

    def check(self) -> None:
        for member in self.members:
            member.check()

    def known_columns(self) -> None:
        """A bundle has no columns of its own."""

    def check_choice(self, request: ExportRequest) -> None:
        """`validate` refuses `columns`, `where` and `order_by` altogether."""

    def read(self, ctx: Context, request: ExportRequest, limit: int | None, *_: object, **__: object) -> NoReturn:
        raise InvalidRequest(f"{self.name!r} is a bundle of datasets, and has no rows of its own", field="dataset")


@contextmanager
def _naming(member: Dataset) -> Iterator[None]:
    try:
        yield
    except JobError as error:
        error.args = (f"{member.name}: {error}",)
        raise


def _other_fields(request: Mapping[str, Any]) -> list[str]:
    return [field for field, value in request.items() if value and field not in FIELDS]


def _request_for(member: Dataset, request: Mapping[str, Any]) -> dict[str, Any]:
    """Return one member's request: the bundle's, with the member's defaults for all but the kind of file."""
    params = {name: value for name, value in (request.get("params") or {}).items() if name in member.params}
    off = dict.fromkeys(member.defaults.keys() - {*FIELDS, "columns", "where", "order_by"})
    shared = {field: request[field] for field in FIELDS if field in request}
    return {**off, **shared, "format": request.get("format", "csv"), "params": params}


def _shares(estimates: list[int | None]) -> list[float]:
    """Each member's share of the job. One whose size is not known is taken to be as large as the average."""
    average = fmean([estimate for estimate in estimates if estimate is not None] or [0])
    sizes = [1 + (average if estimate is None else estimate) for estimate in estimates]
    return [size / sum(sizes) for size in sizes]
