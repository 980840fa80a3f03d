"""Reading columns from an ORM's objects, a batch at a time, so that each relation costs one query for a batch."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import chain, islice, product
from typing import Any, NamedTuple

from exportjobs.contrib.orm.query import BATCH, Lookup, OrmRows, by_relation

ROW_NUMBER = "exportjobs_row"


class Path(NamedTuple):
    """The names that lead from an object to a value. With a `function`, they lead to the object that it is given."""

    parts: tuple[str, ...]
    function: Callable[[Any], Any] | None = None


class Models(ABC):
    """How to follow relations and read values on one ORM's objects."""

    @abstractmethod
    def relation(self, model: Any, name: str) -> tuple[Any, bool] | None:
        """If the name is a relation's, return its model, and whether it has many values."""

    @abstractmethod
    def related(self, objects: list[Any], model: Any, name: str) -> list[list[Any]]:
        """Return the objects that each object has under that relation."""

    @abstractmethod
    def values(self, objects: list[Any], model: Any, parts: tuple[str, ...]) -> list[Any]:
        """Return each object's value for names that follow no relation. With no names, that is its primary key."""

    def many_prefix(self, model: Any, parts: tuple[str, ...]) -> tuple[str, ...]:
        """Return a path as far as its first many-valued relation. That is empty if it has none."""
        for count, part in enumerate(parts, 1):
            if not (relation := self.relation(model, part)):
                break
            model, is_many = relation
            if is_many:
                return parts[:count]
        return ()


def read_objects(
    objects: Generator[Any, None, None], models: Models, model: Any, paths: Mapping[str, Path], joined: Sequence[str]
) -> OrmRows:
    """Give one row for each object. Its many-valued columns are kept aside by the row's number, for a `Lookup`."""
    prefixes = {name: prefix for name, path in paths.items() if (prefix := models.many_prefix(model, path.parts))}
    single, groups = [name for name in paths if name not in prefixes], by_relation(prefixes, joined)
    waiting: list[dict[int, Any]] = [{} for _ in groups]

    def rows() -> Generator[Sequence[Any], None, None]:
        done = 0
        with closing(objects):
            while batch := list(islice(objects, BATCH)):
                numbers, done = range(done, done + len(batch)), done + len(batch)
                for names, found in zip(groups, waiting, strict=True):
                    found.update(zip(numbers, _rows(batch, models, model, [paths[n] for n in names]), strict=True))
                columns = [_column(batch, models, model, paths[name]) for name in single]
                yield from zip(*columns, *[numbers] * bool(groups), strict=True)

    def take(found: dict[int, Any], numbers: list[int]) -> dict[str, Any]:
        """The rows come in order, so any earlier one that is still waiting was dropped by a filter."""
        taken = {str(number): found[number] for number in numbers}
        for number in range(next(iter(found)), max(numbers) + 1):
            del found[number]
        return taken

    lookups = [Lookup(ROW_NUMBER, names, partial(take, found)) for names, found in zip(groups, waiting, strict=True)]
    return OrmRows([*single, *[ROW_NUMBER] * bool(groups)], rows(), lookups)


def _column(objects: list[Any], models: Models, model: Any, path: Path) -> Iterator[Any]:
    """Return each object's value for a path that has one value. A function is called only as its row is drawn."""
    parts, function = path
    if not (parts and (relation := models.relation(model, parts[0]))):
        return map(function, objects) if function else iter(models.values(objects, model, parts))
    related = models.related(objects, model, parts[0])
    values = _column(list(chain.from_iterable(related)), models, relation[0], Path(parts[1:], function))
    return (next(values) if found else None for found in related)


def _rows(objects: list[Any], models: Models, model: Any, paths: Sequence[Path]) -> list[list[tuple[Any, ...]]]:
    """Return each object's rows. Paths through one relation stay paired, and different relations multiply."""
    positions: dict[str | None, list[int]] = defaultdict(list)
    for position, (parts, _) in enumerate(paths):
        positions[parts[0] if parts and models.relation(model, parts[0]) else None].append(position)
    pieces = []
    for name, group in positions.items():
        if name is None or not (relation := models.relation(model, name)):
            columns = [_column(objects, models, model, paths[position]) for position in group]
            pieces.append([[row] for row in zip(*columns, strict=True)])
            continue
        related = models.related(objects, model, name)
        onward = [paths[position]._replace(parts=paths[position].parts[1:]) for position in group]
        found = iter(_rows(list(chain.from_iterable(related)), models, relation[0], onward))
        pieces.append([list(chain(*islice(found, len(each)))) or [(None,) * len(group)] for each in related])
    if len(pieces) == 1:
        return pieces[0]
    order = list(chain(*positions.values()))
    places = [order.index(position) for position in range(len(paths))]
    combined = ([sum(combination, ()) for combination in product(*each)] for each in zip(*pieces, strict=True))
    return [[tuple(row[place] for place in places) for row in rows] for rows in combined]
