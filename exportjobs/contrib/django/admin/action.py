"""The admin action, and the page on which its user follows the job."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import urlencode

from django.contrib import admin, messages
from django.contrib.admin.utils import label_for_field
from django.http import HttpRequest, HttpResponseRedirect
from django.urls import NoReverseMatch, reverse
from django.utils.html import strip_tags
from django.utils.text import capfirst

from exportjobs.contrib.django.admin.page import owner_of
from exportjobs.contrib.django.admin.selection import Selection
from exportjobs.contrib.django.admin.task import NAME, AdminExport, Export, names_of
from exportjobs.contrib.django.fields import heading, is_overridden, path_of
from exportjobs.errors import ConfigError, InvalidRequest, OwnerLimit, Unavailable
from exportjobs.exports import Column
from exportjobs.exports.model.declared import declare
from exportjobs.exports.model.request import parse_request
from exportjobs.manager import Manager


def export_action(
    jobs: Manager,
    *,
    format: str = "xlsx",
    columns: Sequence[str | Column] | None = None,
    options: dict[str, Any] | None = None,
    description: Any = None,
    permissions: Sequence[str] = ("view",),
    mount: str = "exportjobs",
) -> Callable[..., Any]:
    """For a `ModelAdmin`'s `actions`. It exports `columns`, or else the columns of the change list.

    `mount` is the name of the `urls(jobs, ...)` that serves the job's page.
    """
    request_body = {"format": format, "options": options or {}}
    try:
        format = parse_request(request_body, None).format
    except InvalidRequest as error:
        raise ConfigError(f"export_action: {error}") from None
    declared = list(declare(columns).values())
    if NAME not in jobs.tasks:
        jobs.register(AdminExport())

    def export(model_admin: Any, request: HttpRequest, queryset: Any) -> HttpResponseRedirect | None:
        try:
            reverse(f"{mount}:admin-job", args=["any"])
        except NoReverseMatch:
            raise ConfigError(
                f"export_action needs urls(jobs, owner=...) in urls.py, under the name {mount!r}"
            ) from None
        entries = names_of(model_admin.get_list_display(request))
        labelled = [
            replace(column, label=column.heading() or _heading(entries.get(column.name, column.name), model_admin))
            for column in declared or map(Column, entries)
        ]
        context = {NAME: Export(Selection.of(model_admin, request, queryset), labelled).signed()}
        try:
            job = jobs.submit(NAME, request_body, owner=owner_of(request), context=context)
        except (OwnerLimit, Unavailable) as refusal:
            model_admin.message_user(request, f"The export was not started: {refusal}.", messages.ERROR)
            return None
        query = urlencode({"site": model_admin.admin_site.name, "back": request.get_full_path()})
        return HttpResponseRedirect(f"{reverse(f'{mount}:admin-job', args=[job.id])}?{query}")

    # The admin tells its actions apart by their names.
    export.__name__ = "_".join(["export", format, *(column.name for column in declared)])
    title = description or f"Export selected %(verbose_name_plural)s as {format.upper()}"
    return admin.action(permissions=permissions, description=title)(export)


def _heading(entry: Any, model_admin: Any) -> str:
    model = model_admin.model
    if callable(entry) or is_overridden(model_admin, entry) or (not path_of(model, entry) and hasattr(model, entry)):
        return str(capfirst(strip_tags(str(label_for_field(entry, model, model_admin)))))
    return heading(model, entry)
