"""The task behind the admin action."""

from collections.abc import Callable, Iterator, Mapping
from html import unescape
from operator import attrgetter
from typing import Any

import msgspec
from django.contrib.admin.utils import lookup_field
from django.core import signing
from django.core.exceptions import ObjectDoesNotExist
from django.db.models import F, Model
from django.db.models.constants import LOOKUP_SEP
from django.utils.html import strip_tags
from django.utils.safestring import SafeString

from exportjobs.contrib.django.admin.selection import Selection
from exportjobs.contrib.django.backends import translated
from exportjobs.contrib.django.dataset import FOR_PEOPLE, QuerySetDataset
from exportjobs.contrib.django.fields import choices_of, is_overridden, path_of
from exportjobs.errors import JobError
from exportjobs.exports import Column, Dataset, RowsDataset
from exportjobs.exports.model.request import parse_request
from exportjobs.tasks.context import Context
from exportjobs.tasks.task import Task

NAME = "django-admin-export"
CHUNK_ROWS = 2000


class Export(msgspec.Struct):
    """What to export. It holds SQL, so it is signed: a right to the job store is no right to the database."""

    selection: Selection
    columns: list[Column]

    def signed(self) -> str:
        return signing.dumps(msgspec.to_builtins(self), salt=NAME, compress=True)


class AdminExport(Task):
    """Its params are an export request, and its context holds a signed `Export`."""

    def __init__(self) -> None:
        super().__init__(NAME)
        self.http = False

    def validate(self, request: Mapping[str, Any], owner: str | None, context: Mapping[str, Any] = {}) -> object:
        parse_request(request, None)
        return request

    def run(self, ctx: Context, request: Mapping[str, Any]) -> None:
        try:
            export = msgspec.convert(signing.loads(ctx.context.get(NAME, ""), salt=NAME), Export)
        except signing.BadSignature:
            raise JobError("the export was not signed with this worker's SECRET_KEY", code="admin_changed") from None
        with translated(), export.selection.session.restored(export.selection.database):
            _dataset(export, parse_request(request, None).format).run(ctx, request)


def _dataset(export: Export, format: str) -> Dataset:
    """Values that the database holds are read at its speed. A method or a related object needs each row's instance."""
    selection, columns = export.selection, export.columns
    model_admin, queryset = selection.model_admin(), selection.queryset()
    title = str(model_admin.opts.verbose_name_plural)
    options: Any = {"columns": columns}
    if all(_is_stored(column.name, model_admin, queryset) for column in columns):
        return QuerySetDataset(title, queryset, **options)
    getters = []
    for position, column in enumerate(columns):
        name, fields = column.name, path_of(queryset.model, column.name)
        if not _is_stored(name, model_admin, queryset):
            getters.append(_displayed(name, model_admin, selection))
            is_path = fields and not is_overridden(model_admin, name)
            if is_path and all(field.many_to_one or field.one_to_one for field in fields):
                queryset = queryset.select_related(name) if fields[-1].related_model else queryset
            continue
        queryset = queryset.annotate(**{f"exportjobs_{position}": F(name)})
        labels = dict(choices_of(fields[-1])) if fields and format in FOR_PEOPLE and not column.type else {}
        getters.append(_stored(f"exportjobs_{position}", labels))

    def rows(ctx: Context) -> Iterator[list[Any]]:
        for instance in ctx.track(queryset.iterator(CHUNK_ROWS), queryset.count()):
            yield [get(instance) for get in getters]

    return RowsDataset(title, rows, **options)


def _is_stored(name: str, model_admin: Any, queryset: Any) -> bool:
    """Whether the column is a field, such as `total` or `customer_id`, or an annotation, and no method hides it."""
    if is_overridden(model_admin, name):
        return False
    if fields := path_of(queryset.model, name):
        last = fields[-1]
        return not last.is_relation or (last.concrete and name.split(LOOKUP_SEP)[-1] in (last.attname, "pk"))
    return name in queryset.query.annotations


def _stored(attribute: str, labels: Mapping[Any, str]) -> Callable[[Any], Any]:
    get = attrgetter(attribute)
    return (lambda row: labels.get(get(row), get(row))) if labels else get


def _displayed(name: str, model_admin: Any, selection: Selection) -> Callable[[Any], Any]:
    """The value that the change list shows, as plain text if that is HTML."""
    entry: Any = name
    if not (path_of(model_admin.model, name) or hasattr(model_admin, name) or hasattr(model_admin.model, name)):
        listed = model_admin.get_list_display(selection.request())
        entry = names_of(listed).get(name, name)

    def get(instance: Any) -> Any:
        try:
            value = lookup_field(entry, instance, model_admin)[2]
        except ObjectDoesNotExist:
            return None
        if isinstance(value, SafeString):
            return unescape(strip_tags(value))
        return str(value) if isinstance(value, Model) else value

    return get


def names_of(list_display: Any) -> dict[str, Any]:
    """The entries of a `list_display` by name. A function's has its position, since lambdas share one name."""
    return {
        entry if isinstance(entry, str) else f"{entry.__name__.strip('<>')}_{position}": entry
        for position, entry in enumerate(list_display, 1)
    }
