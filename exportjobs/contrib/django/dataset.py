"""A Django queryset as a dataset."""

from collections.abc import Callable, Sequence
from typing import Any, Unpack

from django.db.models import Manager, QuerySet

from exportjobs.contrib.django.link import DjangoLink
from exportjobs.contrib.django.query import LIST_COLUMNS, gives_objects
from exportjobs.contrib.django.query_of_objects import ObjectsQuery
from exportjobs.contrib.django.query_of_values import ValuesQuery
from exportjobs.contrib.orm.dataset import OrmDataset
from exportjobs.contrib.orm.errors import translated
from exportjobs.contrib.orm.query import OrmQuery
from exportjobs.errors import ConfigError
from exportjobs.exports.datasets.database import DatabaseOptions
from exportjobs.exports.model.declared import Column
from exportjobs.exports.sources.base import bad_query


class QuerySetDataset(OrmDataset):
    """`queryset` is a function of the context and params. `columns` may follow relations and name annotations."""

    def __init__(self, name: str, queryset: Callable[..., Any] | Any, **options: Unpack[DatabaseOptions]) -> None:
        is_fixed = isinstance(queryset, QuerySet | Manager)
        if not is_fixed and (not callable(queryset) or isinstance(queryset, type)):
            raise ConfigError(f"{name}: queryset must be a function that returns one, such as lambda ctx: ...")
        super().__init__(name, (lambda ctx: queryset) if is_fixed else queryset, **options)
        if not self.declared and not (isinstance(queryset, QuerySet) and not gives_objects(queryset)):
            raise ConfigError(f"{name}: {LIST_COLUMNS}")

    def make_query(self, given: Callable[[], Any], columns: Sequence[Column], hidden: Sequence[str]) -> OrmQuery:
        with translated(DjangoLink.errors):
            if not isinstance(found := given(), QuerySet | Manager):
                raise bad_query(f"the dataset's function must return a queryset, not {type(found).__name__}")
            queryset = found.all()
            return (ObjectsQuery if gives_objects(queryset) else ValuesQuery)(queryset, columns, hidden)
