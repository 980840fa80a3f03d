"""`background` and `export`: a slow view of a Django project as a job."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, Unpack, cast

from django.db import models
from django.http import HttpRequest, HttpResponseBase

from exportjobs.contrib.django.dataset import QuerySetDataset
from exportjobs.contrib.django.host import find_mount
from exportjobs.contrib.rows import dataset_of
from exportjobs.exports import Dataset
from exportjobs.manager import Manager
from exportjobs.replay.view import Export, ExportOptions, View, name_of
from exportjobs.tasks.task import TaskOptions

V = TypeVar("V", bound=Callable[..., Any])


def background(
    jobs: Manager,
    *,
    when: Callable[[Any], object] | None = None,
    mount: str = "exportjobs",
    **options: Unpack[TaskOptions],
) -> Callable[[V], V]:
    """Make a view that returns a file into a job, for each request or for those for which `when` is true.

    `mount` is the name of the `urls(jobs, ...)` that says who the owner is, and serves the job.
    """
    View(jobs, "background", **options)  # This finds `@background` with no arguments, too.

    def decorate(function: V) -> V:
        view = View(jobs, name_of(function), **options)

        @functools.wraps(function)
        def in_background(request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
            if request.method == "OPTIONS" or (when and not when(request)):
                return function(request, *args, **kwargs)
            hosts, root = find_mount(jobs, mount, request)
            return hosts.site.serve(request, root, view, lambda run: function(request, *args, **kwargs))

        return cast(V, in_background)

    return decorate


def export(
    jobs: Manager, request: HttpRequest, rows: Any, *, mount: str = "exportjobs", **options: Unpack[ExportOptions]
) -> HttpResponseBase:
    """Return this from a view, to export a queryset or other rows in a job."""
    rows = rows.all() if isinstance(rows, models.Manager) else rows
    name = str(rows.model._meta.verbose_name_plural) if isinstance(rows, models.QuerySet) else "export"
    hosts, root = find_mount(jobs, mount, request)
    return cast(HttpResponseBase, hosts.site.export(request, root, Export(jobs, name, rows, _dataset_of, **options)))


def _dataset_of(name: str, rows: Any, session: Any, **options: Any) -> Dataset:
    if isinstance(rows, models.QuerySet):
        return QuerySetDataset(name, _as_loaded(rows), **options)
    return dataset_of(name, rows, session, **options)


def _as_loaded(queryset: Any) -> Any:
    """A view that has read its queryset may have changed the objects, as by masking a value, so those are exported."""
    if (objects := queryset._result_cache) is None:  # Django has no public way to ask this without reading the rows.
        return queryset
    # A dataset reads a queryset with its own `__iter__` only by iterating it, and filters and sorts it in Python.
    methods = {"__iter__": lambda self: iter(objects), "__len__": lambda self: len(objects)}
    loaded = queryset.all()
    loaded.__class__ = type("LoadedQuerySet", (type(queryset),), methods)
    return loaded
