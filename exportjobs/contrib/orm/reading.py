"""Reading a planned statement from an ORM. The database does what it can do exactly, and Python does the rest."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from itertools import chain, islice
from tempfile import TemporaryFile
from typing import Any

from exportjobs.contrib.orm import FOR_PEOPLE, frames
from exportjobs.contrib.orm.errors import translated
from exportjobs.contrib.orm.filters import Mask, masks_of, names_in, passing
from exportjobs.contrib.orm.query import BATCH, Declined, Lookup, Narrowing, Test
from exportjobs.contrib.orm.session import OrmSession, relation_of
from exportjobs.contrib.orm.spool import SpooledCursor
from exportjobs.exports.model.columns import Kind, SourceColumn, UntypedColumn
from exportjobs.exports.model.frames import Frame
from exportjobs.exports.model.operands import TYPES
from exportjobs.exports.model.rows import Rows
from exportjobs.exports.sources.base import bad_query
from exportjobs.exports.sources.python.blocks import frames_of_rows
from exportjobs.exports.sources.python.shapes import Shapes
from exportjobs.exports.sources.python.sorting import Sorter
from exportjobs.exports.sql.select import COMPARISONS, AnyOf, Select

AS_LIST = "{} as a list"  # The hidden column that JSON Lines gets in place of a joined one.


@contextmanager
def read(session: OrmSession, select: Select) -> Iterator[Rows]:
    with translated(session.link.errors), ExitStack() as stack:
        yield _Read(session, select, stack).rows()


class _Read:
    def __init__(self, session: OrmSession, select: Select, stack: ExitStack) -> None:
        self._session, self._select, self._stack = session, select, stack
        self._relation = relation = relation_of(select.relation)
        self._orm, self._request = relation.orm, relation.request
        self._known = ChainMap(self._orm.columns, self._orm.keys)  # The keys are added as lookups are planned.
        self._order = [(column.name, descending) for column, descending in select.order]
        self._shown = [column.name for column in select.columns] + [name for name, _ in self._order]
        self._names = list(dict.fromkeys(self._shown + [name for test in select.where for name in names_in(test)]))
        # These say what is left for Python to do.
        self._tests: Sequence[Test] = select.where
        self._lookups: Sequence[Lookup] = ()
        self._is_sorted = not select.order

    def rows(self) -> Rows:
        source = self._copied() or self._through_orm()
        found = self._completed(source.frames) if self._lookups or self._tests else source.frames
        lists = self._relation.joins if self._request.format == "jsonl" else ()
        names = {c.name: AS_LIST.format(c.name) if c.name in lists else c.name for c in self._select.columns}
        if self._is_sorted:
            found = (frames.only(frame, names) for frame in _limited(found, self._select.limit))
        else:
            found = self._sorted(found, names)
        head = list(islice(found, 1))  # The first values give the untyped columns their kinds.
        columns = head[0].columns if head else self._select.columns
        return Rows(columns, chain(iter(head), found), None if self._tests else source.estimate)

    def _copied(self) -> Rows | None:
        """Take the fast path, if it is known to give the ORM's rows."""
        link, select = self._session.link, self._select
        if link.vendor != "postgresql" or type(link.driver).__module__.partition(".")[0] != "psycopg":
            return None
        statement = self._orm.statement(link, self._names)
        if not statement.is_exact:
            return None
        from exportjobs.contrib.orm.postgres import copied

        places = statement.places.keys()
        left = [test for test in select.where if not places >= names_in(test)]
        is_sorted = places >= {name for name, _ in self._order}
        needed = [*self._shown, *(lookup.key for lookup in statement.lookups), *chain(*map(names_in, left))]
        columns = tuple(self._known[name] for name in dict.fromkeys(needed) if name in places)
        has_labels = any(column.name in self._orm.choices for column in columns)
        own = replace(
            select,
            columns=columns,
            where=tuple(test for test in select.where if test not in left),
            order=select.order if is_sorted else (),
            limit=select.limit if is_sorted and not left else None,
            for_csv=select.for_csv and columns == select.columns and is_sorted and not (left or has_labels),
        )
        if not is_sorted:
            self._check_key()
        with suppress(Declined):
            rows = self._stack.enter_context(copied(link.driver, statement, own, self._known, self._session.running))
            self._tests, self._lookups, self._is_sorted = left, statement.lookups, is_sorted
            return rows
        return None

    def _through_orm(self) -> Rows:
        session, select, link = self._session, self._select, self._session.link
        pushed = [test for test in select.where if self._can_push(test)]
        self._tests = [test for test in select.where if test not in pushed]
        if self._order and not select.requested_keys and all(self._orm.can_narrow_by(n) for n, _ in self._order):
            self._is_sorted = True
        if not self._is_sorted:
            self._check_key()
        limit = select.limit if self._is_sorted and not self._tests else None
        narrowing, cursors = Narrowing(pushed, self._order if self._is_sorted else (), limit), []

        def hook(cursor: Any) -> SpooledCursor:
            cursors.append(spooled := SpooledCursor(cursor, link.vendor, link.driver, session.running))
            return spooled

        needed = dict.fromkeys([*self._shown, *chain(*map(names_in, self._tests))])
        names, rows, self._lookups = self._orm.rows(link, list(needed), narrowing, hook)
        self._stack.enter_context(closing(rows))
        head = list(islice(rows, 1))  # This runs the statement, after which its rows have been counted.
        estimate = max((cursor.count for cursor in cursors), default=None)
        known = {name: c for name, c in self._known.items() if not isinstance(c, UntypedColumn)}
        found = frames_of_rows(chain(head, rows), Shapes(list(names), True, []), names, limit, None, known)
        return Rows((), found, estimate)

    def _check_key(self) -> None:
        """Python puts text in another order than the database does, and an attempt must not depend on which sorts."""
        if self._relation.is_keyed and any(column.kind is Kind.TEXT for column, _ in self._select.order):
            raise bad_query("resume_by needs a plain column, of a query that can still be filtered and ordered")

    def _can_push(self, test: Test) -> bool:
        """Whether the ORM can give the test to the database with no change to its operand."""
        if isinstance(test, AnyOf):
            return bool(test.options) and all(self._can_push(each) for option in test.options for each in option)
        column, operator, operand = test
        if not self._orm.can_narrow_by(column.name) or operator == "null":
            return self._orm.can_narrow_by(column.name)
        items = operand.value if operator == "in" else [operand.value]
        is_inexact = column.kind is Kind.DECIMAL and self._session.link.vendor == "sqlite"
        return (
            operator in (*COMPARISONS, "in")
            and not is_inexact
            and all(type(item) is TYPES.get(column.kind) for item in items)
            and all(abs(item) < 2**63 for item in items if type(item) is int)
        )

    def _completed(self, source: Iterator[Frame]) -> Iterator[Frame]:
        """Add the columns that are looked up, and apply each test as soon as its columns are there."""
        waiting = masks_of(self._tests, self._request, self._select.timezone)
        steps: list[tuple[Lookup, frames.Make, list[Mask]]] = []
        for lookup in reversed(self._lookups):
            steps.insert(0, (lookup, self._maker(lookup), [mask for names, mask in waiting if names & {*lookup.names}]))
            waiting = [(names, mask) for names, mask in waiting if not names & {*lookup.names}]
        first = [mask for _, mask in waiting]
        size = 5 * BATCH if any(lookup.is_many for lookup in self._lookups) else None  # A frame's rows may multiply.
        for whole in source:
            for frame in (whole.slice(at, size) for at in range(0, whole.height, size)) if size else [whole]:
                self._session.check()
                frame = frames.rows_at(frame, passing(frame, first)) if first else frame
                for step in steps:
                    frame = self._looked_up(frame, *step) if frame.height else frame
                if frame.height:
                    yield frame

    def _looked_up(self, frame: Frame, lookup: Lookup, make: frames.Make, masks: Sequence[Mask]) -> Frame:
        frame, origins = frames.look_up(frame, lookup, make)
        if not masks:
            return frame
        rows = passing(frame, masks)
        if not set(lookup.names) & set(self._shown):  # A relation that is only tested does not repeat its object.
            rows = rows.gather(origins.gather(rows).arg_unique())
        return frames.rows_at(frame, rows)

    def _sorted(self, found: Iterator[Frame], names: Mapping[str, str]) -> Iterator[Frame]:
        """The keys are put after the file's columns, under names that those cannot have."""
        keys = {f"key {at} to sort by": name for at, (name, _) in enumerate(self._order)}
        order = [(len(names) + at, descending) for at, (_, descending) in enumerate(self._order)]
        sorter = Sorter(self._stack.enter_context(TemporaryFile()), order, len(names), self._select.limit)  # noqa: SIM115
        keyed = (frames.only(frame, {**names, **keys}) for frame in found)
        return sorter.sorted(self._select.columns, keyed, self._session.check)[1]

    def _maker(self, lookup: Lookup) -> frames.Make:
        """Return the function with which `look_up` turns what it has found into a frame."""
        name, request = lookup.names[0], self._request
        if (separator := self._relation.joins.get(name)) is None:
            builder, nothing = frames.Builder([self._known[n] for n in lookup.names]), [(None,) * len(lookup.names)]
            return lambda found: (
                builder.frame(list(chain.from_iterable(rows or nothing for rows in found))),
                [len(rows) or 1 for rows in found],
            )
        items = frames.Builder([UntypedColumn(name, Kind.TEXT)])
        cells = frames.Builder([SourceColumn(name, Kind.TEXT), SourceColumn(AS_LIST.format(name), Kind.JSON)])
        choices = self._orm.choices.get(name) if request.format in FOR_PEOPLE else None
        labels = {name: frames.labels_of(choices)} if choices else {}

        def joined(found: list[Sequence[Sequence[Any]]]) -> tuple[Frame, list[int]]:
            lists = [[value for (value,) in rows if value is not None] for rows in found]
            table = frames.with_labels(items.frame([(value,) for each in lists for value in each]), labels)
            texts = iter(frames.texts_of(table, 0, request.options.timezone).to_list())
            is_listed = request.format == "jsonl"
            rows = [(separator.join(islice(texts, len(e))) if e else None, e if is_listed else None) for e in lists]
            return cells.frame(rows), [1] * len(rows)

        return joined


def _limited(found: Iterator[Frame], limit: int | None) -> Iterator[Frame]:
    for frame in found if limit != 0 else ():
        yield frame if limit is None or frame.height <= limit else frame.slice(0, limit)
        if limit is not None and (limit := limit - frame.height) <= 0:
            return
