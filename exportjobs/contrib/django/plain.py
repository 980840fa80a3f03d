"""Telling whether a queryset's values may be read without making its objects.

They may if only Django's own code stands between the database's value and the object's. Such a queryset, model or
attribute is called "plain".
"""

import inspect
from typing import Any

from django.db import connections, router
from django.db.models import signals
from django.db.models.query import (
    FlatValuesListIterable,
    ModelIterable,
    NamedValuesListIterable,
    ValuesIterable,
    ValuesListIterable,
)

VALUES_ITERABLES = (ValuesIterable, ValuesListIterable, NamedValuesListIterable, FlatValuesListIterable)


def can_stream(queryset: Any) -> bool:
    """Whether iterating in batches gives what `list(queryset)` holds."""
    return _are_djangos(queryset, "__iter__", "__len__", "_fetch_all", "_iterator", "_prefetch_related_objects")


def is_plain_queryset(queryset: Any) -> bool:
    """Whether the queryset gives one result for each row of its SQL, and makes it as Django does."""
    compiler = connections[queryset.db].ops.compiler(queryset.query.compiler)
    return (
        can_stream(queryset)
        and queryset._iterable_class in (ModelIterable, *VALUES_ITERABLES)
        and _are_djangos(queryset._iterable_class, "__iter__")
        and _are_djangos(queryset, "iterator", "values_list", "_values")
        and _are_djangos(compiler, "execute_sql", "results_iter", "apply_converters")
    )


def is_plain_model(model: Any) -> bool:
    """Whether making an object leaves its values as they were read."""
    hooks = ("__new__", "__init__", "from_db", "__getattribute__", "__setattr__")
    return _are_djangos(model, *hooks) and not (
        signals.pre_init.has_listeners(model) or signals.post_init.has_listeners(model)
    )


def is_plain_attribute(model: Any, field: Any) -> bool:
    """Whether reading a field from an object runs only Django's code. A translated field's does not."""
    names = [field.name, field.attname] if field.concrete else [accessor_of(field)]
    kinds = (type(inspect.getattr_static(model, name, None)) for name in names)
    return all(kind.__module__.startswith("django.db.models.") for kind in kinds)


def can_join(model: Any, field: Any) -> bool:
    """Whether a join gives the very object that reading a relation to one object gives."""
    related = field.related_model
    queryset = related._base_manager.all()
    return (
        is_plain_model(related)
        and is_plain_queryset(queryset)
        and not (queryset.query.where or queryset.query.annotations)
        and shares_database(model, related)
    )


def shares_database(model: Any, other: Any) -> bool:
    return bool(router.db_for_read(model) == router.db_for_read(other))


def accessor_of(field: Any) -> str:
    """The attribute under which an object has a relation, such as `note_set` for `note`."""
    return str(field.get_accessor_name() if hasattr(field, "get_accessor_name") else field.name)


def _are_djangos(owner: Any, *names: str) -> bool:
    """Whether these are all Django's own. A function's globals show that, even if a patch used `functools.wraps`."""
    methods = (getattr(owner, name) for name in names)
    homes = (getattr(method, "__globals__", {"__name__": "django."})["__name__"] for method in methods)
    return all(home.startswith("django.") for home in homes)
