"""Related values in batches: from objects by prefetching, or by a query for their keys."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any

from django.core.exceptions import FieldDoesNotExist, ObjectDoesNotExist
from django.db import connections
from django.db.models import F, FileField, ForeignObjectRel, QuerySet, prefetch_related_objects
from django.db.models.constants import LOOKUP_SEP

from exportjobs.contrib.django.plain import accessor_of
from exportjobs.contrib.orm.objects import Models
from exportjobs.contrib.orm.query import lacks_column

KEY = "exportjobs_key"
MOST_CACHED = 100_000  # The values of this many related objects are kept for the rows that follow.
Found = dict[str, list[tuple[Any, ...]]]


class DjangoModels(Models):
    """Objects keep what the host has selected or prefetched for them, and the rest is prefetched."""

    def relation(self, model: Any, name: str) -> tuple[Any, bool] | None:
        with suppress(FieldDoesNotExist):
            field = model._meta.get_field(name)
            if field.related_model and name == field.name:
                return field.related_model, is_many(field)
        return None

    def related(self, objects: list[Any], model: Any, name: str) -> list[list[Any]]:
        field = model._meta.get_field(name)
        accessor = accessor_of(field)
        for batch in batches(objects, objects[0]._state.db) if objects else ():
            prefetch_related_objects(batch, accessor)
        if not is_many(field):
            return [_one(each, accessor) for each in objects]
        querysets = (getattr(each, accessor).all() for each in objects)
        return [list(found) if found.ordered else sorted(found, key=attrgetter("pk")) for found in querysets]

    def values(self, objects: list[Any], model: Any, parts: tuple[str, ...]) -> list[Any]:
        if len(parts) > 1:  # Only the database knows what a transform such as `placed__year` gives.
            found: dict[Any, Any] = {}
            for batch in batches(objects, objects[0]._state.db) if objects else ():
                rows: Any = QuerySet(model).using(batch[0]._state.db).filter(pk__in=[each.pk for each in batch])
                found.update(rows.order_by().values_list("pk", LOOKUP_SEP.join(parts)))
            return [found.get(each.pk) for each in objects]
        try:
            values = list(map(attrgetter(name := parts[0] if parts else "pk"), objects))
        except AttributeError as error:
            if hasattr(model, name):  # The fault is inside a property.
                raise
            raise lacks_column(name, str(error)) from error
        field = next((field for field in model._meta.concrete_fields if (field.name,) == parts), None)
        if isinstance(field, FileField):
            return [value.name for value in values]
        if field and field.choices:  # A field that holds several choices may give them in a container of its own.
            return [list(v) if isinstance(v, Iterable) and not isinstance(v, str | bytes) else v for v in values]
        return values


def is_many(field: Any) -> bool:
    return bool(field.many_to_many or field.one_to_many)


def batches(items: list[Any], alias: str | None) -> Iterator[list[Any]]:
    """Split a list such that each piece fits in one statement."""
    size = (connections[alias or "default"].features.max_query_params or 10_000) * 9 // 10
    return (items[start : start + size] for start in range(0, len(items), size))


def with_values(queryset: Any, paths: Sequence[str]) -> Any:
    """Return `values_list`, with the rows that the queryset has now.

    The joins for `select_related` and the ordering stay, since they may drop or repeat rows. Those for the paths are
    outer joins, so that a related row that is missing, or hidden by row-level security, drops none.
    """
    queryset = queryset.all()
    queryset._prefetch_related_lookups = ()  # A union refuses `prefetch_related(None)`.
    if queryset.query.combinator:
        return queryset.values_list(*paths)
    if queryset.query.select_related:
        queryset.query.get_compiler(queryset.db).setup_query()
    joined = {alias for alias, count in queryset.query.alias_refcount.items() if count}
    queryset = queryset.values_list(*paths)
    for alias, join in queryset.query.alias_map.items():
        if alias not in joined and join.join_type:
            queryset.query.alias_map[alias] = join.promote()
    return queryset


def many_finder(field: Any, paths: Sequence[str], alias: str) -> Callable[[list[Any]], Found]:
    """Find the values of a many-valued relation as its manager would: through the model's default manager."""
    back = field.remote_field.name if isinstance(field, ForeignObjectRel) else field.related_query_name()

    def find(keys: list[Any]) -> Found:
        found: Found = defaultdict(list)
        for batch in batches(keys, alias):
            related = field.related_model._default_manager.using(alias).filter(**{f"{back}__in": batch})
            related = related.annotate(**{KEY: F(back)})
            for row in with_values(related if related.ordered else related.order_by("pk"), [KEY, *paths]):
                found[str(row[0])].append(row[1:])
        return found

    return find


def object_finder(field: Any, function: Callable[[Any], Any], queryset: Any) -> Callable[[list[Any]], Found]:
    """Find a function's value for the objects that a foreign key points to, each of them once."""
    target, cache = field.target_field.attname, Found()

    def find(keys: list[Any]) -> Found:
        if len(cache) > MOST_CACHED:
            cache.clear()
        for batch in batches([key for key in keys if str(key) not in cache], queryset.db):
            for each in queryset.filter(**{f"{target}__in": batch}):
                cache[str(getattr(each, target))] = [(function(each),)]
        return cache

    return find


def _one(owner: Any, accessor: str) -> list[Any]:
    try:
        related = getattr(owner, accessor)
    except ObjectDoesNotExist:
        return []
    return [] if related is None else [related]
