"""An export's one read-only transaction, and the check that its snapshot can see the tables that it reads.

PostgreSQL takes a snapshot before the first statement has its locks. A table that was truncated, rewritten or replaced
in between looks empty, or holds only some of its rows. Each of those changes also changes the table's row in the
catalog, so the snapshot is sound if it sees the current row of every table that the transaction has locked.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import msgspec
from psycopg.pq.abc import PGresult

from exportjobs.errors import JobError
from exportjobs.exports.sources.base import source_busy
from exportjobs.exports.sources.postgres.wire import Wire

MOST_TRIES = 20
# All of it is local to the transaction, so that nothing stays behind on a pooler's connection. None takes a snapshot.
BEGIN = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;"
# On a borrowed connection that is in its owner's transaction, a savepoint takes the place of our own transaction.
NEST, UNNEST = "SAVEPOINT exportjobs_read;", "ROLLBACK TO exportjobs_read; RELEASE exportjobs_read;"
SETTINGS = """
    SET LOCAL DateStyle = ISO; SET LOCAL TimeZone = UTC; SET LOCAL IntervalStyle = postgres;
    SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = hex; SET LOCAL standard_conforming_strings = on;
    SET LOCAL synchronize_seqscans = off;
"""
# A savepoint stands after the last statement that succeeded, so that one that fails does not end the transaction.
SAVE, RELEASE, UNDO = "SAVEPOINT exportjobs;", "RELEASE exportjobs;", "ROLLBACK TO exportjobs;"
# A stream may idle while others work. Its request for a lock may queue behind an ALTER that waits for another stream,
# which the server does not see as a deadlock.
STREAM_SETTINGS = "SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL lock_timeout = '10s';"

_OLDEST = "txid_snapshot_xmin(txid_current_snapshot())"
_LATER_BY = f"(({{0}}.xmax::text::bigint - {_OLDEST}) & 4294967295)"
_IS_OUTDATED = f"""CASE WHEN {{0}}.xmax::text <> '0' AND {_LATER_BY} < 2147483648
    THEN txid_status({_OLDEST} + {_LATER_BY}) = 'committed' END"""
# For each locked table or view: its id, its name if this user may LOCK it, and whether it changed after the snapshot.
LOCKED = f"""
    SELECT l.relation::bigint AS id,
        CASE WHEN relkind IN ('r', 'p', 'v') AND has_table_privilege(c.oid, 'SELECT') THEN c.oid::regclass::text END
            AS name,
        c.oid IS NULL OR ({_IS_OUTDATED.format("c")}) IS TRUE
            OR (SELECT bool_or({_IS_OUTDATED.format("r")}) FROM pg_rewrite r WHERE ev_class = c.oid) IS TRUE
            AS has_changed
    FROM pg_locks l LEFT JOIN pg_class c ON c.oid = l.relation
    WHERE l.pid = pg_backend_pid() AND l.relation >= 16384 AND pg_index_has_property(l.relation, 'index_scan') IS NULL
"""
REPLACED = "a table was truncated, rewritten or replaced as the export began to read it"


def rows_of(run: Callable[[str], PGresult | None], query: str) -> list[list[Any]]:
    """Return the rows of one of our own queries. The server sends them as JSON, which keeps their types."""
    result = run(f"SELECT coalesce(json_agg(found), '[]') FROM ({query}) AS found")
    assert result is not None
    return [list(row.values()) for row in msgspec.json.decode(result.get_value(0, 0) or b"")]


class ReadTransaction:
    def __init__(self, wire: Wire, search_path: str | None, setup: Callable[[], Iterable[str]]) -> None:
        """`setup` gives each statement once the one before it has run. It may use the transaction to write them."""
        self._wire, self._search_path, self._setup = wire, search_path, setup
        self._is_open, self._is_nested = False, wire.in_transaction
        self._sound: set[int] | None = None  # The tables that were locked when the snapshot was checked.

    def run(self, statement: str) -> PGresult | None:
        """Run a statement. If it raises `JobError`, the transaction can still be used."""
        self.open()
        try:
            return self._wire.run(f"{statement}\n; {RELEASE} {SAVE}")
        except JobError:
            self._wire.run(UNDO)
            raise

    def rows(self, query: str) -> list[list[Any]]:
        return rows_of(self.run, query)

    def value(self, statement: str) -> bytes:
        result = self.run(statement)
        assert result is not None
        return result.get_value(0, 0) or b""

    def open(self, first: str = "") -> None:
        """Begin, unless that was done. `first` is for statements that must come before any savepoint."""
        if self._is_open:
            return
        settings = ""
        if self._search_path is not None:
            names = (name.strip() for name in self._search_path.split(","))
            exact = (name[1:-1].replace('""', '"') if name.startswith('"') else name.lower() for name in names)
            settings = f"SET LOCAL search_path = {', '.join(map(self._wire.quote, exact))};"
        self._wire.run(f"{NEST if self._is_nested else BEGIN} {SETTINGS} {first} {settings} {SAVE}")
        self._is_open = True
        try:
            for statement in self._setup():  # Our settings come again after it, since the rows are decoded by them.
                self._wire.run(f"{statement};\n{SETTINGS} {RELEASE} {SAVE}")
        except JobError:
            self._is_open = False
            self._wire.run("ROLLBACK")
            raise

    def give_back(self) -> None:
        """Leave a borrowed connection as it was, with its owner's transaction and settings."""
        if self._is_open or not self._is_nested:
            self._wire.give_back(UNNEST if self._is_nested else "ROLLBACK")

    def take_snapshot(self, lock: Callable[[], object]) -> None:
        """Call `lock`, which must name every table that will be read.

        Start again while a table is newer than the snapshot.
        """
        if self._sound is not None:
            return
        busy: set[str] = set()
        for _ in range(MOST_TRIES):
            lock()
            tables = self.rows(LOCKED)
            if not any(has_changed for _, _, has_changed in tables):
                self._sound = {oid for oid, _, _ in tables}
                return
            self._wire.run("ROLLBACK")
            self._is_open = False
            # LOCK takes no snapshot, so with it even a table that is reloaded without pause is read on the next try.
            busy |= {name for _, name, has_changed in tables if has_changed and name}
            if busy:
                with suppress(JobError):  # One of them has been renamed or dropped again.
                    self.run(f"LOCK {', '.join(sorted(busy))} IN ACCESS SHARE MODE")
        raise source_busy(REPLACED)

    def share_snapshot(self) -> str:
        """Return the snapshot's name. It cannot be exported under a savepoint."""
        result = self._wire.run(f"{RELEASE} {STREAM_SETTINGS} SELECT pg_export_snapshot(); {SAVE}")
        assert result is not None
        return (result.get_value(0, 0) or b"").decode()

    def follow(self, snapshot: str, lock: Callable[[], object]) -> None:
        """Read from another transaction's snapshot. That one holds the same locks, so the snapshot is still sound."""
        self.open(f"SET TRANSACTION SNAPSHOT {self._wire.quote(snapshot)}; SET LOCAL lock_timeout = '1s';")
        lock()
        self.run(STREAM_SETTINGS.removesuffix(";"))
        self._sound = {oid for oid, _, _ in self.rows(LOCKED)}

    def check_late_tables(self) -> None:
        """A function's tables are locked only when it runs, so they can be checked only after the rows are read."""
        if any(has_changed and oid not in (self._sound or ()) for oid, _, has_changed in self.rows(LOCKED)):
            raise source_busy(REPLACED)
