"""The admin action: `export` of the selected rows, with the columns of the change list."""

import copy
import hashlib
import itertools
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Unpack

from django.contrib import admin
from django.contrib.admin.views.main import ChangeList
from django.http import HttpRequest
from django.utils import translation
from django.utils.functional import Promise

from exportjobs.contrib.django.admin import pages
from exportjobs.contrib.django.admin.columns import columns_of
from exportjobs.contrib.django.dataset import QuerySetDataset
from exportjobs.contrib.django.host import find_mount
from exportjobs.contrib.orm import FOR_PEOPLE
from exportjobs.errors import ConfigError, InvalidRequest, JobError
from exportjobs.exports import Column, Dataset, RowsDataset
from exportjobs.exports.datasets.request_checks import parse_request
from exportjobs.exports.model.declared import declare
from exportjobs.manager import Manager
from exportjobs.replay.view import Export, View
from exportjobs.tasks.context import Context
from exportjobs.tasks.task import TaskOptions

_PAGE_ROWS = 500


def export_action(
    jobs: Manager,
    *,
    format: str = "xlsx",
    columns: Sequence[str | Column] | None = None,
    options: dict[str, Any] | None = None,
    description: Any = None,
    permissions: Sequence[str] = ("view",),
    mount: str = "exportjobs",
    **task_options: Unpack[TaskOptions],
) -> Callable[..., Any]:
    """For a `ModelAdmin`'s `actions`. It exports `columns`, or else the columns of the change list.

    `mount` is the name of the `urls(jobs, ...)` that serves the job's page.
    """
    try:
        format = parse_request({"format": format, "options": options or {}}, None).format
    except InvalidRequest as error:
        raise ConfigError(f"export_action: {error}") from None
    View(jobs, "export_action", **task_options)  # This checks the options.
    declared = list(declare(columns).values())
    pages.mounts_in_use[mount] = jobs

    def export(model_admin: Any, request: HttpRequest, queryset: Any) -> Any:
        # All threads share the ModelAdmin. One that keeps `self.request` would change user during a long export.
        model_admin = copy.copy(model_admin)

        def dataset(name: str, *_: object, **__: object) -> Dataset:
            return _dataset(name, model_admin, request, queryset, declared, format in FOR_PEOPLE)

        hosts, root = find_mount(jobs, mount, request)
        name = str(model_admin.opts.verbose_name_plural)
        view = _ListExport(jobs, name, queryset, dataset, format=format, options=options, **task_options)
        return hosts.admin.export(request, f"{root}/{pages.ROOT}", view)

    export.__name__ = _action_name(format, declared, [options, description, list(permissions), mount, task_options])
    title = description or f"Export selected %(verbose_name_plural)s as {format.upper()}"
    return admin.action(permissions=permissions, description=title)(export)


class _ListExport(Export):
    def check(self) -> None:
        """Check nothing.

        `export_action` has checked the options, and checking the columns would run the list's queries.
        """


def _action_name(format: str, columns: Sequence[Column], others: list[Any]) -> str:
    """The admin tells its actions apart by name, and a worker must give each the name that the web process did."""
    parts = ["export", format, *(column.name for column in columns)]
    details = [[column.label, column.type, column.format] for column in columns if column != Column(column.name)]
    if details or others != [None, None, ["view"], "exportjobs", {}]:
        with translation.override(None):
            text = json.dumps([details, others], sort_keys=True, default=_stable)
        parts.append(hashlib.sha256(text.encode()).hexdigest()[:8])
    return "_".join(parts)


def _stable(value: object) -> object:
    """Return a value in a form that is the same in every process.

    Lazy text is read. Any other object counts only by its name, since its `repr` may differ between processes.
    """
    return str(value) if isinstance(value, Promise) else getattr(value, "__qualname__", type(value).__name__)


def _dataset(
    name: str, model_admin: Any, request: HttpRequest, queryset: Any, declared: Sequence[Column], for_people: bool
) -> Dataset:
    model_admin.show_full_result_count = False
    changelist = model_admin.get_changelist_instance(request)
    by_page = type(changelist).get_results is not ChangeList.get_results
    columns = columns_of(changelist, declared, for_people, with_objects=by_page)
    if not by_page:
        return QuerySetDataset(name, queryset, columns=columns)
    for column in columns:
        if column.join:
            raise JobError(f"the column {column.name!r} needs value= in a list with its own get_results")
    values = [column.value for column in columns if column.value]

    def rows(ctx: Context) -> Iterator[list[Any]]:
        for instance in ctx.track(_listed_objects(changelist, request, queryset), queryset.count()):
            yield [value(instance) for value in values]

    return RowsDataset(name, rows, columns=[replace(column, value=None) for column in columns])


def _listed_objects(changelist: Any, request: HttpRequest, queryset: Any) -> Iterator[Any]:
    """The objects of a list whose own `get_results` may set values on them, so it is called for each batch."""
    changelist.page_num, changelist.show_all = 1, True
    changelist.list_per_page = changelist.list_max_show_all = sys.maxsize
    keys = queryset.prefetch_related(None).values_list("pk", flat=True).iterator(_PAGE_ROWS)
    while batch := list(itertools.islice(keys, _PAGE_ROWS)):
        changelist.queryset = queryset.filter(pk__in=batch)
        changelist.get_results(request)
        shown = {instance.pk: instance for instance in changelist.result_list}
        yield from (shown[key] for key in batch if key in shown)
