"""What each column's name means in a `select`: its path, its SQL expression and its type."""

import inspect as python
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapper, Query
from sqlalchemy.sql.expression import ColumnClause, Label, Select

from exportjobs.contrib.orm import RelatedColumn
from exportjobs.contrib.orm.objects import Path
from exportjobs.contrib.orm.query import (
    SEPARATOR,
    OrmQuery,
    lacks_column,
    not_many,
)
from exportjobs.contrib.sqlalchemy.link import SessionLink
from exportjobs.contrib.sqlalchemy.related import RowModels
from exportjobs.contrib.sqlalchemy.types import column_of
from exportjobs.exports.model.columns import Kind, SourceColumn, UntypedColumn, unique_names
from exportjobs.exports.model.declared import Column


class SelectColumns(OrmQuery):
    link: SessionLink

    def __init__(self, link: SessionLink, given: Any, columns: Sequence[Column], hidden: Sequence[str]) -> None:
        self.link, self.legacy = link, given if isinstance(given, Query) else None
        self.select = select = given.statement if self.legacy else given
        items = _items(select)
        self._names = unique_names([name or f"column_{at}" for at, (name, _) in enumerate(items, 1)])
        self.items = [item for _, item in items]
        self.mappers = [getattr(item, "mapper", None) if _is_entity(item) else None for item in self.items]
        entities = [each["entity"] for each in getattr(select, "column_descriptions", ()) if each.get("entity")]
        link.bind_to(select, sa.inspect(entities[0]).mapper if entities else None)
        self._models = RowModels(self.mappers, None)

        self.primary_key = self._own_key()
        listed = columns or [Column(name) for name in self._default_names()]
        self.declared = {column.name: column for column in listed}
        self.declared |= {name: Column(name) for name in (*hidden, *self.primary_key) if name not in self.declared}
        self.paths = {name: self._path(column) for name, column in self.declared.items()}
        self.expressions = {name: self._expression(path) for name, path in self.paths.items()}
        typed = {name: self.typed(name, expression) for name, expression in self.expressions.items()}
        self.cast = {name for name, (_, is_cast) in typed.items() if is_cast}
        self.columns = {
            name: column if self.declared[name].join is None else SourceColumn(name, Kind.TEXT)
            for name, (column, _) in typed.items()
        }
        self.keys = {}

    @property
    def first(self) -> Any:
        """The first entity, whose attributes need no prefix."""
        return next(item for item, mapper in zip(self.items, self.mappers, strict=True) if mapper)

    def attribute(self, name: str) -> Any:
        return getattr(self.first.entity, name)

    def _own_key(self) -> list[str]:
        if any(self.mappers):
            mapper = self.first.mapper
            return [mapper.get_property_by_column(column).key for column in mapper.primary_key]
        tables = {getattr(item, "table", None) for item in self.items}
        if len(tables) != 1 or not isinstance(table := tables.pop(), sa.Table):
            return []
        names = {item.name: name for name, item in zip(self._names, self.items, strict=True)}
        key = [names.get(column.name) for column in table.primary_key]
        return [name for name in key if name] if all(key) else []

    def _default_names(self) -> list[str]:
        names = []
        for name, item, mapper in zip(self._names, self.items, self.mappers, strict=True):
            prefix = "" if mapper and item is self.first else name + SEPARATOR
            names += [prefix + each.key for each in mapper.column_attrs if not each.deferred] if mapper else [name]
        return names

    def _path(self, column: Column) -> Path:
        name, parts = column.name, column.name.split(SEPARATOR)
        if column.value and not isinstance(column, RelatedColumn):
            return Path(("0",) if len(self.items) == 1 and self.mappers[0] else (), column.value)
        if name in self._names:
            path = Path((str(self._names.index(name)),), column.value)
        elif parts[0] in self._names and self.mappers[position := self._names.index(parts[0])]:
            path = Path((str(position), *parts[1:]), column.value)
        elif any(self.mappers):
            path = Path((str([bool(mapper) for mapper in self.mappers].index(True)), *parts), column.value)
        else:
            raise lacks_column(name, f"the select has {', '.join(self._names)}")
        if column.join is not None and not self._models.many_prefix(None, path.parts):
            raise not_many(name)
        return path

    def _expression(self, path: Path) -> Any:
        """Return the SQL expression at the end of a path, or None if only an object has the value."""
        if path.function:
            return None
        position, *parts = path.parts
        if not (mapper := self.mappers[int(position)]):
            return self.items[int(position)]
        entity = self.items[int(position)].entity
        while parts and parts[0] in mapper.relationships:
            mapper = mapper.relationships[parts.pop(0)].mapper
            entity = mapper.class_
        first = parts[0] if parts else mapper.get_property_by_column(mapper.primary_key[0]).key
        found = python.getattr_static(mapper.class_, first, None)
        if found is None or python.isfunction(found) or (len(parts) > 1 and first in mapper.column_attrs):
            raise lacks_column(
                SEPARATOR.join(path.parts[1:]), f"{mapper.class_.__name__} has no such value; use value="
            )
        return getattr(entity, first) if first in mapper.column_attrs else None

    def typed(self, name: str, expression: Any) -> tuple[SourceColumn, bool]:
        if not hasattr(expression, "type"):
            return UntypedColumn(name, Kind.TEXT), False
        return column_of(name, expression.type, self.link.dialect, is_stored(expression))

    def is_own(self, name: str) -> bool:
        """Whether the select itself can give the column, with no relationship to follow."""
        parts = self.paths[name].parts
        return self.expressions[name] is not None and not (
            parts[1:] and self._models.relation(self.mappers[int(parts[0])], parts[1])
        )


def _items(select: Any) -> list[tuple[str | None, Any]]:
    """Return the name of each value in a row, with its entity or its SQL expression."""
    if not isinstance(select, Select):
        return list(select.selected_columns.items())
    described = select.column_descriptions
    return [(each["name"], _inspected(each["expr"])) for each in described]


def _inspected(expression: Any) -> Any:
    found = sa.inspect(expression, raiseerr=False)
    return found if _is_entity(found) else getattr(expression, "expression", expression)


def _is_entity(item: Any) -> bool:
    return isinstance(item, Mapper) or getattr(item, "is_aliased_class", False) is True


def is_stored(expression: Any) -> bool:
    expression = getattr(expression, "expression", expression)
    inner = expression.element if isinstance(expression, Label) else expression
    return isinstance(inner, ColumnClause) and not inner.is_literal
