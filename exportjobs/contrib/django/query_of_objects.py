"""Reading a queryset of objects: which columns its SQL can give as they are, and which need the objects."""

import inspect
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any

from django.db.models import ForeignKey, ManyToManyField, ManyToManyRel, ManyToOneRel, QuerySet
from django.db.models.constants import LOOKUP_SEP
from django.db.models.query import ModelIterable

from exportjobs.contrib.django import plain
from exportjobs.contrib.django.fields import path_of
from exportjobs.contrib.django.narrowing import can_narrow, limited, narrowed
from exportjobs.contrib.django.outputs import Output
from exportjobs.contrib.django.query import DjangoQuery, key_fields
from exportjobs.contrib.django.related import DjangoModels, is_many, many_finder, object_finder, with_values
from exportjobs.contrib.orm import RelatedColumn
from exportjobs.contrib.orm.objects import Path, read_objects
from exportjobs.contrib.orm.query import (
    Hook,
    Link,
    Lookup,
    Narrowing,
    OrmRows,
    Statement,
    by_relation,
    lacks_column,
    not_many,
)
from exportjobs.exports.model.columns import Kind
from exportjobs.exports.model.declared import Column


class ObjectsQuery(DjangoQuery):
    """A queryset of model objects. They are made only if a column needs them."""

    def __init__(self, queryset: Any, columns: Sequence[Column], hidden: Sequence[str]) -> None:
        super().__init__(queryset, columns, hidden, [field.attname for field in key_fields(queryset.model)])

    def output(self, column: Column) -> Output:
        name, fields = column.name, self._fields(column.name)
        if column.join is not None and not any(map(is_many, fields)):
            raise not_many(name)
        if column.value:
            return Output.untyped(name)
        if self._is_attribute(name):
            model, rest = fields[-1].related_model if fields else self.model, name.split(LOOKUP_SEP, len(fields))[-1]
            found = inspect.getattr_static(model, rest, None)
            if callable(found) or isinstance(found, classmethod):
                raise lacks_column(name, f"{rest} is a method; use Column({name!r}, value=...)")
            if found is None and (fields or (self.is_plain and plain.is_plain_model(model))):
                raise lacks_column(name, f"{model.__name__} has no field, annotation or property {rest!r}")
            return Output.untyped(name)
        if fields and fields[-1].is_relation and not fields[-1].related_model:  # It is a generic foreign key.
            return Output.untyped(name)
        output = self.resolved(name)
        is_own = not fields or plain.is_plain_attribute(fields[-1].model, fields[-1]) or fields[-1].is_relation
        return output if is_own else replace(Output.untyped(name), choices=output.choices)

    def can_narrow_by(self, name: str) -> bool:
        return self.outputs[name].is_cast and self._is_selectable(name) and can_narrow(self.queryset)

    def statement(self, link: Link, names: Sequence[str]) -> Statement:
        if plan := self._without_objects(names):
            selected, lookups = plan
            return self.statement_of(self._values(self.queryset, selected), selected, lookups, True)
        selected = [name for name in names if self._is_selectable(name)]
        bare: Any = QuerySet(self.model, self.queryset.query.chain(), self.queryset.db)
        return self.statement_of(self._values(bare, selected), selected, (), False)

    def rows(self, link: Link, names: Sequence[str], narrowing: Narrowing, hook: Hook) -> OrmRows:
        queryset = narrowed(self.queryset, narrowing)
        if plan := self._without_objects(names):
            selected, lookups = plan
            values = self._values(queryset, selected)
            rows = self.django_link.results(limited(values, narrowing.limit), hook)
            if len(values._fields) > len(selected):
                rows = _cut(rows, len(selected))
            return OrmRows(selected, rows, lookups)
        objects = self.django_link.results(limited(queryset, narrowing.limit), hook)
        joined = [name for name in names if self.declared[name].join is not None]
        return read_objects(objects, DjangoModels(), self.model, {name: self._path(name) for name in names}, joined)

    @cached_property
    def _annotations(self) -> list[str]:
        return [*self.queryset.query.annotation_select, *self.queryset.query.extra_select]

    def _fields(self, name: str) -> list[Any]:
        return [] if name in self._annotations else path_of(self.model, name)

    def _is_attribute(self, name: str) -> bool:
        """Whether a name ends in something that only an object has, such as a property."""
        fields, parts = self._fields(name), name.split(LOOKUP_SEP)
        if not fields:
            return not {name, parts[0]} & {*self._annotations}
        return len(fields) < len(parts) and bool(fields[-1].related_model)

    def _path(self, name: str) -> Path:
        column, fields = self.declared[name], self._fields(name)
        if column.value and not isinstance(column, RelatedColumn):
            return Path((), column.value)
        parts = name.split(LOOKUP_SEP) if fields else [name]
        if len(parts) == len(fields) and isinstance(fields[-1], ForeignKey) and not column.value:
            parts[-1] = fields[-1].attname
        return Path(tuple(parts), column.value)

    def _is_selectable(self, name: str) -> bool:
        """Whether the SQL can give the one value that an object has for a column."""
        if self.declared[name].value or self._is_attribute(name):
            return False
        if not (fields := self._fields(name)):
            return True
        return self._can_follow(self.model, fields) and not (self.queryset.query.combinator and LOOKUP_SEP in name)

    def _can_follow(self, model: Any, fields: Sequence[Any]) -> bool:
        """Whether joins from a model give the one value at the end of these fields."""
        if model is self.model and len(fields) > 1 and self._is_prefetched(fields[0]):
            return False
        for field in fields:
            is_joined = field is not fields[-1] or not field.concrete
            if is_many(field) or not plain.is_plain_attribute(model, field):
                return False
            if is_joined and not plain.can_join(model, field):
                return False
            model = field.related_model
        return True

    def _is_prefetched(self, field: Any) -> bool:
        """The host's own `Prefetch` may filter what a relation holds."""
        lookups = (getattr(each, "prefetch_to", each) for each in self.queryset._prefetch_related_lookups)
        return plain.accessor_of(field) in {lookup.split(LOOKUP_SEP)[0] for lookup in lookups}

    def _without_objects(self, names: Sequence[str]) -> tuple[list[str], list[Lookup]] | None:
        """Return what to select and what to look up, or None if any column needs the objects."""
        if not (self.is_plain and self.queryset._iterable_class is ModelIterable and plain.is_plain_model(self.model)):
            return None
        selected = [name for name in names if self._is_selectable(name)]
        others = {name: self._fields(name) for name in names if name not in selected}
        prefixes = {name: _until_many(fields) for name, fields in others.items() if not self.declared[name].value}
        joined = [name for name in prefixes if self.declared[name].join is not None]
        lookups = [
            *(self._object_lookup(name, fields) for name, fields in others.items() if name not in prefixes),
            *(self._many_lookup(group, prefixes[group[0]]) for group in by_relation(prefixes, joined)),
        ]
        found = [lookup for lookup in lookups if lookup]
        if len(found) < len(lookups):
            return None
        return list(dict.fromkeys([*selected, *(lookup.key for lookup in found)])), found

    def _object_lookup(self, name: str, fields: Sequence[Any]) -> Lookup | None:
        column = self.declared[name]
        if not (isinstance(column, RelatedColumn) and column.value and fields and isinstance(fields[-1], ForeignKey)):
            return None
        field, chosen = fields[-1], self.queryset.query.select_related
        if not (plain.can_join(field.model, field) and (key := self._key(fields, fields[:-1], field))):
            return None
        related = field.related_model._base_manager.using(self.queryset.db)
        # The function may read whatever the host has selected along with the related object.
        onward = reduce(lambda tree, f: tree.get(f.name, {}) if isinstance(tree, dict) else tree, fields, chosen)
        if onward:
            related = related.select_related(*_branches(onward) if isinstance(onward, dict) else ())
        return Lookup(key, [name], object_finder(field, column.value, related), is_many=False)

    def _many_lookup(self, names: Sequence[str], prefix: Sequence[Any]) -> Lookup | None:
        if not prefix or type(field := prefix[-1]) not in (ManyToManyField, ManyToManyRel, ManyToOneRel):
            return None
        if any(map(self._is_attribute, names)):
            return None
        related = field.related_model
        paths = [LOOKUP_SEP.join(name.split(LOOKUP_SEP)[len(prefix) :]) or "pk" for name in names]
        default = related._default_manager.all()
        is_plain = (
            plain.is_plain_attribute(field.model, field)
            and plain.is_plain_queryset(default)
            and plain.is_plain_model(related)
            and plain.shares_database(field.model, related)
            and not (default.query.distinct or default.query.annotations or default._prefetch_related_lookups)
            and all(self._can_follow(related, path_of(related, path)) for path in paths)
        )
        target = _pointed_at(field)
        if not (is_plain and target and (key := self._key(prefix, prefix[:-1], target))):
            return None
        return Lookup(key, names, many_finder(field, paths, self.queryset.db))

    def _key(self, path: Sequence[Any], before: Sequence[Any], field: Any) -> str | None:
        """Return the name under which to select `field`, by which the end of `path` is then looked up."""
        is_fixed = before and self.queryset.query.combinator
        if is_fixed or self._is_prefetched(path[0]) or not self._can_follow(self.model, [*before, field]):
            return None
        name = LOOKUP_SEP.join([*(each.name for each in before), field.attname])
        output = self.resolved(name)
        if not output.is_cast or output.column.kind not in (Kind.INTEGER, Kind.TEXT):
            return None
        self.keys[name] = output.column
        return name

    def _values(self, queryset: Any, selected: Sequence[str]) -> Any:
        """Rows that differ only in columns that are not exported must not be merged, so those stay selected."""
        query, kept = queryset.query, [*self.primary_key]
        if query.combinator:
            kept += [term.lstrip("-") for term in query.order_by if isinstance(term, str)]
        is_merged = query.distinct or query.combinator
        paths = [*selected, *kept, *self._annotations] if is_merged or not selected else selected
        return with_values(queryset, list(dict.fromkeys(paths)))


def _pointed_at(field: Any) -> Any:
    """The field of an object by which the rows of its many-valued relation know it."""
    if isinstance(field, ManyToOneRel):
        return field.field.target_field
    forward: Any = field.field if isinstance(field, ManyToManyRel) else field
    name = forward.m2m_field_name() if forward is field else forward.m2m_reverse_field_name()
    return forward.remote_field.through._meta.get_field(name).target_field


def _until_many(fields: Sequence[Any]) -> tuple[Any, ...]:
    return next((tuple(fields[: at + 1]) for at, field in enumerate(fields) if is_many(field)), ())


def _branches(tree: dict[str, Any]) -> Iterator[str]:
    for name, onward in tree.items():
        yield name
        yield from (f"{name}{LOOKUP_SEP}{branch}" for branch in _branches(onward))


def _cut(rows: Generator[Any, None, None], width: int) -> Generator[Any, None, None]:
    with closing(rows):
        for row in rows:
            yield row[:width]
