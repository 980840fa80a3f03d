"""The fast path: PostgreSQL's COPY of an ORM's final SQL, on the ORM's own psycopg connection.

The COPY begins inside the host's hooks, on a thread that holds psycopg's lock until the last row has come. So whatever
uses the connection next, such as a hook that resets the tenant, waits for it, while the file is already being written.
"""

import io
import pickle
import queue
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import psycopg
from psycopg.types.numeric import FloatDumper

from exportjobs.contrib.orm import final_sql
from exportjobs.contrib.orm.query import Declined, Statement, Test
from exportjobs.contrib.orm.spool import Spool
from exportjobs.errors import JobError
from exportjobs.exports.datasets.database import estimate_of
from exportjobs.exports.model.columns import Kind, SourceColumn, UuidColumn
from exportjobs.exports.model.frames import Frame
from exportjobs.exports.model.rows import Rows
from exportjobs.exports.sources.base import Block
from exportjobs.exports.sources.postgres.session import PostgresSession
from exportjobs.exports.sql.select import Condition, Relation, Select

# Our source reads under these settings. With others, the same SQL could mean something else.
SETTINGS = {
    "TimeZone": ("UTC", "Etc/UTC", "GMT", "Etc/GMT"),
    "DateStyle": ("ISO, MDY", "ISO, DMY", "ISO, YMD"),
    "IntervalStyle": ("postgres",),
    "client_encoding": ("UTF8",),
    "standard_conforming_strings": ("on",),
}

Running = Callable[[Callable[[], object]], AbstractContextManager[object]]


@contextmanager
def copied(
    driver: Any, statement: Statement, select: Select, known: Mapping[str, SourceColumn], running: Running
) -> Iterator[Rows]:
    """Read the columns of `select`, which are among the statement's. This raises `Declined` before any row is read."""
    started: list[Rows] = []

    def start(final: final_sql.FinalSql) -> None:
        is_alike = all(driver.info.parameter_status(name) in values for name, values in SETTINGS.items())
        if not is_alike or statement.width not in (None, len(final.names)):
            raise Declined
        relation, copy = Relation(query=_composed(driver, final)), _Copy(driver)
        stack.enter_context(running(copy.session.interrupt))
        try:
            available = [replace(c, name=f"exportjobs_{at}") for at, c in enumerate(copy.session.describe(relation))]
            for name, place in statement.places.items():
                available[final.position(place)] = _as_known(available[final.position(place)], known[name])
            own = _on(select, relation, available)
            estimate = estimate_of(copy.session, own)
        except BaseException as error:
            copy.session.give_back()
            if isinstance(error, JobError):  # If the ORM fails on it too, that is the error to report.
                raise Declined from error
            raise
        stack.callback(copy.close)
        started.append(Rows(own.columns, copy.start(own), estimate))

    with ExitStack() as stack:
        final_sql.take(statement, start)
        if not started:
            raise Declined
        yield started[-1]


def _composed(driver: Any, final: final_sql.FinalSql) -> str:
    """COPY takes no bound values, so psycopg writes them into the SQL."""
    if isinstance(final.cursor, psycopg.ClientCursor):
        return final.cursor.mogrify(final.sql, final.params)
    with psycopg.ClientCursor(driver) as cursor:
        cursor.adapters.register_dumper(float, _BoundFloat)
        return cursor.mogrify(final.sql, final.params)


class _BoundFloat(FloatDumper):
    """A float that is bound is a double, but bare digits would be a numeric."""

    def quote(self, obj: float) -> bytes:
        return f"'{obj!r}'::float8".encode()


def _as_known(described: SourceColumn, known: SourceColumn) -> SourceColumn:
    """A column of another type than its field's would be converted by the ORM."""
    if described.kind is not known.kind or isinstance(described, UuidColumn) != isinstance(known, UuidColumn):
        raise Declined
    return replace(described, name=known.name, precision=known.precision, scale=known.scale)


def _on(select: Select, relation: Relation, available: list[SourceColumn]) -> Select:
    """Return the same statement, over the columns as PostgreSQL describes them."""
    own = {column.name: column for column in available}

    def moved(test: Test) -> Test:
        if isinstance(test, Condition):
            return test._replace(column=own[test.column.name])
        options = tuple(tuple(map(moved, option)) for option in test.options)
        return test._replace(column=own[test.column.name], options=options)

    return replace(
        select,
        relation=relation,
        available=tuple(available),
        columns=tuple(own[column.name] for column in select.columns),
        where=tuple(map(moved, select.where)),
        order=tuple((own[column.name], descending) for column, descending in select.order),
    )


class _Copy:
    """One COPY, which never waits for the writer."""

    def __init__(self, driver: Any) -> None:
        self.session = PostgresSession(driver)
        self._driver, self._spool = driver, Spool()
        # For each block in the spool, this has the objects that were left out of its pickle.
        self._ready: queue.SimpleQueue[list[Any] | BaseException | None] = queue.SimpleQueue()

    def start(self, select: Select) -> Iterator[Frame]:
        self._driver.lock.acquire()
        self._thread = threading.Thread(target=self._fetch, args=[select], name="exportjobs-fetch", daemon=True)
        try:
            self._thread.start()
        except BaseException:
            self._driver.lock.release()
            raise
        return self._frames()

    def close(self) -> None:
        self.session.interrupt()
        self._thread.join()
        self._spool.close()

    def _fetch(self, select: Select) -> None:
        outcome: BaseException | None = None
        try:
            try:
                self.session.fetch(select, self._put)
            finally:
                self.session.give_back()
        except BaseException as error:
            outcome = error
        self._driver.lock.release()
        self._ready.put(outcome)

    def _put(self, block: Block) -> None:
        kept: list[Any] = []

        class Pickler(pickle.Pickler):
            def persistent_id(self, value: Any) -> str | None:
                if type(value) in (Block, partial, tuple, dict, bytes, bytearray, str):
                    return None
                kept.append(value)
                return str(len(kept) - 1)

        Pickler(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(block)
        self._spool.put(file.getvalue())
        self._ready.put(kept)

    def _frames(self) -> Iterator[Frame]:
        while (kept := self._ready.get()) is not None:
            if isinstance(kept, BaseException):
                raise kept
            yield _without_json_null(_Unpickler(self._spool.take(), kept).load()())


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, kept: list[Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._kept = kept

    def persistent_load(self, number: str) -> Any:
        return self._kept[int(number)]


def _without_json_null(frame: Frame) -> Frame:
    """Turn JSON's `null` into NULL, since an ORM gives None for both."""
    for position, column in enumerate(frame.columns):
        if column.kind is Kind.JSON:
            texts = frame.only([position]).values.to_series()
            if (texts == "null").any():
                frame = replace(frame, values=frame.values.with_columns(texts.set(texts == "null", None)))
    return frame
