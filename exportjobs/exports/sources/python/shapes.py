"""Finding a dataset's columns in Python rows, whether those are tuples, named tuples or mappings."""

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any

from exportjobs.errors import JobError
from exportjobs.exports.model.columns import unique_names
from exportjobs.exports.sources.python.plain_values import PLAIN

Reader = Callable[[Any], Sequence[Any]]  # It gives a row's values, in the columns' order.


class Shapes:
    """Makes a reader for each type of row. `described` are the names that a DB-API cursor gives its tuples' values."""

    def __init__(self, keys: list[Any], declared: bool, described: list[Any]) -> None:
        self.keys, self._declared, self._described = keys, declared, described
        self._unseen = set(keys)
        self._sample: list[Any] | None = None  # the keys of a row that lacked a column

    def reader(self, row: Any) -> Reader | None:
        """How to read rows of this one's type; None if they are their values already."""
        if isinstance(row, Mapping):
            return self._by_key()
        self._unseen.clear()
        if type(row) in PLAIN and len(self.keys) == 1:  # as from Django's `values_list(flat=True)`
            return lambda value: (value,)
        if isinstance(row, str | bytes) or not hasattr(row, "__getitem__"):
            raise JobError(f"a row must be a dict or a tuple, not {type(row).__name__}", code="bad_rows")
        labels = labels_of(row) or self._described
        if labels != self.keys and set(self.keys) <= set(labels):
            positions = positions_of(self.keys, labels)
            return lambda row: [row[position] for position in positions]
        # Other names are given by position, which is safe only if no known name would move to another value.
        if any(key != label and key in labels for key, label in zip(self.keys, labels, strict=False)):
            raise no_such_column(next(key for key in self.keys if key not in labels), labels)
        return None if type(row) in (tuple, list) else tuple

    def check_all_seen(self) -> None:
        """Call this after the last row. A column that no row had is a mistake, which must not pass as blank."""
        if self._sample is not None and self._unseen:
            raise no_such_column(next(key for key in self.keys if key in self._unseen), self._sample)

    def wrong_width(self, values: Sequence[Any]) -> JobError:
        return JobError(f"a row has {len(values)} values for the dataset's {len(self.keys)} columns", code="bad_rows")

    def _by_key(self) -> Reader:
        """A missing key is NULL. An unknown one is left out if the columns were declared, and is an error if not."""
        keys, known, declared, unseen = self.keys, set(self.keys), self._declared, self._unseen
        get_all = itemgetter(*keys) if len(keys) > 1 else None

        def read(row: Mapping[Any, Any]) -> Sequence[Any]:
            if unseen:
                unseen.difference_update(row)
                self._sample = self._sample or list(row)
            if get_all and type(row) is dict and (declared or len(row) == len(keys)):
                try:
                    values: Sequence[Any] = get_all(row)
                    return values
                except KeyError:
                    pass
            if not declared and not known.issuperset(row):
                key = next(str(key) for key in row if key not in known)
                message = f"a row has the key {key[:100]!r}, which the first row lacks; the dataset needs columns="
                raise JobError(message, code="bad_rows")
            values = tuple(map(row.get, keys))
            if unseen:  # A mapping may find a key that it does not list, as one that ignores letter case does.
                unseen.difference_update(key for key, value in zip(keys, values, strict=True) if value is not None)
            return values

        return read


def labels_of(row: Any) -> list[Any]:
    """The names in a mapping, a named tuple, a SQLAlchemy row or a `sqlite3.Row`."""
    if hasattr(row, "_fields"):
        return list(row._fields or ())
    return list(row.keys()) if hasattr(row, "keys") else []


def positions_of(keys: Sequence[Any], labels: Sequence[Any]) -> list[int]:
    """Where each key stands among the labels. The second `id` of the keys is the second of the labels, if any."""
    wanted, found = (unique_names([str(name) for name in names]) for names in (keys, labels))
    places = {name: position for position, name in enumerate(found)}
    for key in keys:
        if str(key) not in places:
            raise no_such_column(key, labels)
    return [places.get(name, places[str(key)]) for key, name in zip(keys, wanted, strict=True)]


def no_such_column(key: Any, labels: Sequence[Any]) -> JobError:
    """The rows' own names may be private, so they go only to the log and to admins."""
    error = JobError(f"no row has the dataset's column {key!r}", code="bad_rows")
    error.__cause__ = LookupError(f"the rows have {', '.join(map(repr, labels[:100]))}")
    return error
