"""Related values in batches: by loading them onto objects, or by a query for the objects' keys."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any

from sqlalchemy import inspect, select, tuple_
from sqlalchemy.orm import Load, Query, selectinload

from exportjobs.contrib.orm.objects import Models

IN_LIST = 900  # Old versions of SQLite take 999 values in one statement.
_HOW_TO_FETCH = ("populate_existing", "stream_results", "yield_per")


class Loader:
    """Runs our own selects with the options of the host's, so that its `with_loader_criteria` hold for them too."""

    def __init__(self, session: Any, statement: Any, vendor: str) -> None:
        self._session, self._statement = session, statement
        self._options = options_of(statement)
        self._size = IN_LIST if vendor == "sqlite" else 10 * IN_LIST

    def results(self, statement: Any, key: Any, values: list[Any]) -> Iterator[Any]:
        """Yield the statement's results for these values of a key, in several batches."""
        options = self._statement.get_execution_options()
        kept = {name: value for name, value in options.items() if name not in _HOW_TO_FETCH}
        statement = statement.options(*self._options).execution_options(**kept)
        for start in range(0, len(values), self._size):
            yield self._session.execute(statement.where(key.in_(values[start : start + self._size])))


class RowModels(Models):
    """A path starts at a result's row, whose model is None and whose names are positions. Other models are mappers."""

    def __init__(self, mappers: Sequence[Any], loader: Loader | None) -> None:
        self._mappers, self._loader = mappers, loader

    def relation(self, model: Any, name: str) -> tuple[Any, bool] | None:
        if model is None:
            return (mapper, False) if (mapper := self._mappers[int(name)]) else None
        found = model.relationships.get(name)
        return None if found is None else (found.mapper, bool(found.uselist))

    def related(self, objects: list[Any], model: Any, name: str) -> list[list[Any]]:
        if model is None:
            return [_listed(row[int(name)], False) for row in objects]
        relationship, states = model.relationships[name], map(inspect, objects)
        if self._loader and relationship.lazy in ("select", True, "raise", "raise_on_sql"):
            keys = list({state.identity for state in states if name not in state.dict})
            loading = select(model.class_).options(selectinload(relationship.class_attribute))
            columns = [model.get_property_by_column(column).class_attribute for column in model.primary_key]
            key, keys = (tuple_(*columns), keys) if len(columns) > 1 else (columns[0], [key for (key,) in keys])
            for result in self._loader.results(loading, key, keys):
                result.unique().all()
        found = [_listed(getattr(each, name), relationship.uselist) for each in objects]
        return found if relationship.order_by else [sorted(each, key=_identity) for each in found]

    def values(self, objects: list[Any], model: Any, parts: tuple[str, ...]) -> list[Any]:
        if model is None:
            return [row[int(parts[0])] for row in objects]
        return list(map(attrgetter(".".join(parts)), objects)) if parts else [_identity(each)[0] for each in objects]


def finder(loader: Loader, statement: Any, key: Any) -> Callable[[list[Any]], Mapping[str, list[Any]]]:
    """The statement's first column is `key`."""

    def find(keys: list[Any]) -> Mapping[str, list[Any]]:
        found = defaultdict(list)
        is_text = getattr(key.type, "as_uuid", True) is False
        for row in chain.from_iterable(loader.results(statement, key, list(map(str, keys)) if is_text else keys)):
            found[str(row[0])].append(row[1:])
        return found

    return find


def options_of(statement: Any) -> Sequence[Any]:
    """SQLAlchemy has no public way to read a statement's options."""
    return tuple(getattr(statement, "_with_options", ()))


def chooses_loading(statement: Any) -> bool:
    """Whether the host has said how attributes load. That may also filter them, so ours must not replace it."""
    return any(type(option).__module__ == Load.__module__ for option in options_of(statement))


def _listed(value: Any, is_many: bool) -> list[Any]:
    if not is_many:
        return [] if value is None else [value]
    return list(value.values() if isinstance(value, Mapping) else value.all() if isinstance(value, Query) else value)


def _identity(each: Any) -> Any:
    return inspect(each).identity
