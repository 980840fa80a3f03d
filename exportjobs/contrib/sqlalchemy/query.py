"""One job's `select`: which columns its SQL can give as they are, and which need its objects.

The host's statement is never wrapped in another, since an event hook might then not recognise it.
"""

import inspect as python
import operator
from collections.abc import Generator, Sequence
from contextlib import closing
from functools import cached_property
from itertools import islice
from typing import Any
from uuid import UUID

import sqlalchemy as sa
from sqlalchemy.exc import InvalidRequestError
from sqlalchemy.orm import MANYTOONE, Query
from sqlalchemy.sql.expression import CompoundSelect, Select, TextualSelect

from exportjobs.contrib.orm.objects import read_objects
from exportjobs.contrib.orm.query import (
    BATCH,
    Hook,
    Link,
    Lookup,
    Narrowing,
    OrmRows,
    Statement,
    Test,
    by_relation,
)
from exportjobs.contrib.sqlalchemy.columns import SelectColumns, is_stored
from exportjobs.contrib.sqlalchemy.link import SessionLink
from exportjobs.contrib.sqlalchemy.related import Loader, RowModels, chooses_loading, finder
from exportjobs.exports.model.columns import Kind
from exportjobs.exports.sql.select import AnyOf

_OPERATORS = {"lte": operator.le, "gte": operator.ge} | {
    name: getattr(operator, name) for name in ("eq", "ne", "lt", "gt")
}


def is_select(value: object) -> bool:
    return isinstance(value, Select | CompoundSelect | TextualSelect | Query)


class SelectQuery(SelectColumns):
    def definition(self, sql: str, params: Any) -> object:
        return sql, repr(params)

    def can_narrow_by(self, name: str) -> bool:
        select = self.select
        if not (isinstance(select, Select) and name in self.cast and self.is_own(name)):
            return False
        # A computed column may be an aggregate or a window, and DISTINCT may have an ON.
        is_plain = all(mapper or is_stored(item) for item, mapper in zip(self.items, self.mappers, strict=True))
        is_whole = select.compare(select.limit(None).offset(None).group_by(None))
        return is_plain and is_whole and not self._is_custom and "DISTINCT" not in self._text

    def statement(self, link: Link, names: Sequence[str]) -> Statement:
        assert isinstance(link, SessionLink)
        own, select = [name for name in names if self.is_own(name)], self.select
        is_exact = all(name in self.cast for name in own) and not self._is_custom and " FOR " not in self._text
        if not any(self.mappers):
            positions: dict[str, int | str] = {name: int(self.paths[name].parts[0]) for name in own}
            return Statement(lambda hook: link.send(select, hook), positions, (), is_exact and own == list(names))
        lookups = (
            self._lookups(link, [name for name in names if name not in own]) if self._has_plain_objects(link) else None
        )
        keys = {lookup.key: self.attribute(lookup.key) for lookup in lookups or ()}
        selected = {name: self.expressions[name] for name in own} | keys
        places: dict[str, int | str] = {name: f"exportjobs_{at}" for at, name in enumerate(selected)}
        select = select.add_columns(*(each.label(places[name]) for name, each in selected.items()))
        # Any further column is from an eager join, which may repeat the objects.
        loaded = {column for each in self.first.mapper.column_attrs if not each.deferred for column in each.columns}
        is_exact = is_exact and lookups is not None
        return Statement(
            lambda hook: link.send(select, hook), places, lookups or (), is_exact, len(loaded) + len(places)
        )

    def rows(self, link: Link, names: Sequence[str], narrowing: Narrowing, hook: Hook) -> OrmRows:
        assert isinstance(link, SessionLink)
        select = self.select
        if narrowing.tests:
            select = select.where(*map(self._clause, narrowing.tests))
        if narrowing.order:
            terms = ((self.expressions[name], descending) for name, descending in narrowing.order)
            select = select.order_by(None).order_by(*(each.desc() if down else each for each, down in terms))
        is_whole = isinstance(select, Select) and select.compare(select.limit(None))
        if narrowing.limit and is_whole and not self._drops_repeats:
            select = select.limit(narrowing.limit)
        loader = None if chooses_loading(select) else Loader(link.session, select, link.vendor)
        joined = [name for name in names if self.declared[name].join is not None]
        paths = {name: self.paths[name] for name in names}
        return read_objects(self._results(link, select, hook), RowModels(self.mappers, loader), None, paths, joined)

    def _results(self, link: SessionLink, select: Any, hook: Hook) -> Generator[Any, None, None]:
        if self.legacy and self._is_custom:
            found = list(self.legacy.with_session(link.session))
            yield from ((each,) for each in found) if self.legacy.is_single_entity else found
            return
        with closing(link.execute(select, hook)) as result:
            try:
                rows = iter(result.yield_per(BATCH))
                head = list(islice(rows, 1))
            except InvalidRequestError:  # An eager join of a collection needs all of the rows at once.
                head, rows = link.execute(select, hook).unique().all(), iter(())
            seen: set[Any] = set()
            for batch in (head, rows):
                for row in batch:
                    if not self._drops_repeats:
                        yield row
                    elif (key := self._identity(row)) not in seen:
                        seen.add(key)
                        yield row

    def _identity(self, row: Any) -> Any:
        pairs = zip(row, self.mappers, strict=True)
        return tuple(
            sa.inspect(value).identity if mapper and value is not None else repr(value) for value, mapper in pairs
        )

    @cached_property
    def _text(self) -> str:
        return str(self.select.compile(dialect=self.link.dialect))

    @cached_property
    def _is_custom(self) -> bool:
        """Whether a subclass of `Query` has its own way to give the rows."""
        methods = ("__iter__", "_iter", "all")
        return bool(self.legacy) and any(
            getattr(type(self.legacy), name) is not getattr(Query, name) for name in methods
        )

    @cached_property
    def _drops_repeats(self) -> bool:
        """A `Query` of objects gives each once, where a `select` gives it for each row of a join."""
        if not (self.legacy and any(self.mappers)):
            return False
        return not (len(froms := self.select.get_final_froms()) == 1 and isinstance(froms[0], sa.Table))

    def _has_plain_objects(self, link: SessionLink) -> bool:
        """Whether the select gives one kind of object, for each row of its SQL, with the values of that row."""
        is_untouched = not (link.session.dirty or link.session.new or link.session.deleted)
        is_simple = len(self.items) == 1 and not self._drops_repeats and not chooses_loading(self.select)
        return is_untouched and is_simple and _is_plain(self.mappers[0])

    def _lookups(self, link: SessionLink, names: Sequence[str]) -> list[Lookup] | None:
        """Return None if any of these columns needs the objects."""
        chains = {name: self._relationships(name) for name in names}
        if not all(chains.values()):
            return None
        joined = [name for name in names if self.declared[name].join is not None]
        groups = by_relation({name: tuple(chain) for name, chain in chains.items()}, joined)
        many = [
            chains[group[0]][0]
            for group in groups
            if group[0] not in joined and any(r.uselist for r in chains[group[0]])
        ]
        if len(set(many)) < len(many):  # Paths that part after a many-valued relationship must stay paired.
            return None
        loader, lookups = Loader(link.session, self.select, link.vendor), []
        for group in groups:
            if not (lookup := self._lookup(loader, group, chains[group[0]])):
                return None
            lookups.append(lookup)
        return lookups

    def _relationships(self, name: str) -> list[Any]:
        """Return the relationships of a path, or none if joins would not give what the objects hold."""
        mappers, chain = [self.first.mapper], []
        for part in self.paths[name].parts[1:]:
            if (relationship := mappers[-1].relationships.get(part)) is not None:
                chain.append(relationship)
                mappers.append(relationship.mapper)
        is_plain = len(set(mappers)) == len(mappers) and all(map(_is_plain, mappers))
        is_loaded = all(
            each.lazy not in ("noload", None) and (each.uselist or each.direction is MANYTOONE) for each in chain
        )
        return chain if name in self.cast and is_plain and is_loaded else []

    def _lookup(self, loader: Loader, names: Sequence[str], chain: Sequence[Any]) -> Lookup | None:
        """A foreign key is looked up by its own value, which many rows share. Any other goes by the primary key."""
        mapper, first, values = self.first.mapper, chain[0], [self.expressions[name] for name in names]
        local, remote = first.local_remote_pairs[0]
        if first.direction is MANYTOONE and first.primaryjoin.compare(remote == local):
            own, key, joins = local, first.mapper.get_property_by_column(remote).class_attribute, chain[1:]
        elif len(mapper.primary_key) == 1:
            own, joins = mapper.primary_key[0], chain
            key = mapper.get_property_by_column(own).class_attribute
        else:
            return None
        name = mapper.get_property_by_column(own).key
        column, is_cast = self.typed(name, self.attribute(name))
        if not is_cast or column.kind not in (Kind.INTEGER, Kind.TEXT):
            return None
        self.keys[name] = column
        select = sa.select(key, *values).select_from(key.class_)
        for relationship in joins:
            select = select.outerjoin(relationship.class_attribute)
            if relationship.uselist:
                select = select.order_by(*(relationship.order_by or relationship.mapper.primary_key))
        return Lookup(name, names, finder(loader, select, key), any(each.uselist for each in chain))

    def _clause(self, test: Test) -> Any:
        cell = self.expressions[test.column.name]
        if isinstance(test, AnyOf):
            passes = sa.or_(*(sa.and_(*map(self._clause, option)) for option in test.options))
            return sa.and_(cell.is_not(None), sa.not_(passes)) if test.negated else passes
        if test.operator == "null":
            return cell.is_(None) if test.operand.value else cell.is_not(None)
        items = test.operand.value if test.operator == "in" else [test.operand.value]
        items = list(map(UUID, items)) if getattr(cell.type, "as_uuid", False) else items
        return (
            cell.in_(items)
            if test.operator == "in"
            else _OPERATORS[test.operator](cell, sa.literal(items[0], cell.type))
        )


def _is_plain(mapper: Any) -> bool:
    """Whether loading an object leaves its values as they were read. SQLAlchemy has one `load` listener of its own."""
    has_hooks = len(mapper.class_manager.dispatch.load) > 1 or any(
        hasattr(each, "__sa_reconstructor__")
        for kind in mapper.class_.__mro__
        for each in vars(kind).values()
        if python.isfunction(each)
    )
    is_alone = mapper.inherits is None and mapper.polymorphic_on is None
    return is_alone and not has_hooks and mapper.class_.__getattribute__ is object.__getattribute__
