"""Reading a SQLite table a block at a time.

Python's `sqlite3` gives up the GIL and takes it again for every row, which is slow, and slows every other thread. So
SQLite joins each column of a range of rows into one string, and Python sees one row a block.
"""

import secrets
import sqlite3
from collections.abc import Callable
from contextlib import closing
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from exportjobs.exports.model.columns import Kind, SourceColumn, UntypedColumn
from exportjobs.exports.sources.base import BLOCK_CELLS, block_bytes
from exportjobs.exports.sources.sqlite.types import STORED, token
from exportjobs.exports.sql.select import Select

if TYPE_CHECKING:
    from exportjobs.exports.model.frames import Frame

BLOCK_ROWS = 16_384
SURPRISE_BYTES = 8 << 20  # A block may reach this size when its rows are far larger than those before.
FEW_ROWS = 256
SAMPLES, SAMPLE_ROWS = 16, 1024
LONG_CELL = 8_000
SPOOL = "temp.exportjobs_spool"
SEPARATOR = "\x1f"
FIRST_ROWID, LAST_ROWID = -(2**63), 2**63 - 1

Run = Callable[..., list[Any]]  # It runs a statement with its values. `longest=` bounds the strings that it may build.


class Packed(NamedTuple):
    """A block of rows. `data` has each column's tokens, joined by the separator."""

    columns: tuple[SourceColumn, ...]
    data: list[bytes]
    separator: str

    @property
    def size(self) -> int:
        return sum(map(len, self.data))

    def decode(self) -> "Frame":
        from exportjobs.exports.sources.sqlite.decode import decode  # This loads polars.

        return decode(*self)


class Scan:
    """Reads a table in the order of its rowids. `cells` maps each column's SQL to the column."""

    def __init__(self, run: Run, table: str, cells: dict[str, SourceColumn]) -> None:
        self._run, self._table, self._cells = run, table, dict(cells)
        self._rows, self._separator = f"FROM {table} AS q NOT INDEXED WHERE", SEPARATOR
        self._untyped = {cell for cell, c in cells.items() if isinstance(c, UntypedColumn)}
        self._whole: set[str] = set()  # These are the untyped columns that have had only integers so far.
        self.most_rows = min(BLOCK_ROWS, BLOCK_CELLS // max(1, len(cells)) // FEW_ROWS * FEW_ROWS)
        self._wanted, self._widest = 0, 0  # The first row is read once just to be measured, which sets these.

    def estimate(self) -> int:
        """Estimate the number of rows, from how densely they lie at the start of each of several ranges of rowids."""
        low, high = (self._run(f"SELECT {edge}(_rowid_) FROM {self._table}")[0][0] for edge in ("min", "max"))
        if low is None:
            return 0
        step, total = (high - low) // SAMPLES + 1, 0
        within = f"SELECT _rowid_ AS id {self._rows} _rowid_ BETWEEN ? AND ? ORDER BY 1"
        for start in range(low, high + 1, step):
            bounds = start, min(start + step - 1, high)
            sample = f"SELECT count(*), min(id), max(id) FROM ({within} LIMIT ?)"
            [(rows, first, last)] = self._run(sample, *bounds, SAMPLE_ROWS)
            if rows == SAMPLE_ROWS:
                [(end,)] = self._run(f"{within} DESC LIMIT 1", *bounds)
                rows = rows * (end - first + 1) // (last - first + 1)
            total += rows
        return total

    def read(self, emit: Callable[[Packed], None], limit: int | None = None) -> None:
        self._learn_kinds()
        columns = tuple(self._cells.values())
        tokens = [token(cell, column.kind) for cell, column in self._cells.items()]
        most_bytes = block_bytes(len(columns))
        first, left = FIRST_ROWID, LAST_ROWID if limit is None else limit
        while left and first <= LAST_ROWID:
            # Each block has a fixed cost, so a few rows that would be left over go with this one.
            last, rows = self._range(first, left if left <= self._wanted * 5 // 4 else self._wanted or 1)
            if not rows:
                return
            try:
                packed = self._pack(tokens, first, last, rows)
            except sqlite3.DataError:  # "string or blob too big"
                if rows == 1:
                    raise
                self._wanted = max(1, rows // 8)
                continue
            sizes = list(map(len, packed))
            if self._wanted:
                emit(Packed(columns, packed, self._separator))
                first, left = last + 1, left - rows
            del packed  # It may be very large, and the next block is about to be read.
            grown = self._wanted * 8 or self.most_rows // 4
            self._wanted = max(1, min(self.most_rows, grown, rows * most_bytes // (sum(sizes) + 1)))
            self._widest = max(sizes) // rows

    def _range(self, first: int, rows: int) -> tuple[int, int]:
        """Return the rowid at which that many rows end, and how many there really are."""
        if found := self._run(f"SELECT _rowid_ {self._rows} _rowid_ >= ? ORDER BY 1 LIMIT 1 OFFSET ?", first, rows - 1):
            return found[0][0], rows
        return LAST_ROWID, self._run(f"SELECT count(*) {self._rows} _rowid_ >= ?", first)[0][0]

    def _pack(self, tokens: list[str], first: int, last: int, rows: int) -> list[bytes]:
        longest = max(SURPRISE_BYTES // len(tokens), 2 * self._widest * rows) if rows > 1 else None
        block = f"{self._rows} _rowid_ BETWEEN ? AND ?"
        nuls = ", ".join(f"max(typeof({cell}) = 'text' AND instr({cell}, char(0)))" for cell in self._cells)
        joins_here = _cuts_at_nul() and any(self._run(f"SELECT {nuls} {block}", first, last)[0])
        while True:
            if joins_here:
                texts = ", ".join(f"CAST({each} AS TEXT)" for each in tokens)
                found = self._run(f"SELECT {texts} {block}", first, last)
                joined = [self._separator.encode().join(column) for column in zip(*found, strict=True)]
            else:
                joins = ", ".join(f"group_concat({each}, '{self._separator}')" for each in tokens)
                [joined] = self._run(f"SELECT {joins} {block}", first, last, longest=longest)
            packed = [data or b"" for data in joined]
            if all(data.count(self._separator.encode()) == rows - 1 for data in packed):
                return packed
            self._separator = SEPARATOR + secrets.token_urlsafe(6)  # A cell holds the separator that was tried.

    def _learn_kinds(self) -> None:
        """An untyped column takes the kind of its first value, and goes from integer to float if it has a real."""
        for cell in list(self._untyped):
            if found := self._run(f"SELECT typeof({cell}) {self._rows} {cell} IS NOT NULL LIMIT 1"):
                self._cells[cell] = UntypedColumn(self._cells[cell].name, STORED[found[0][0]])
                self._untyped.remove(cell)
                if self._cells[cell].kind is Kind.INTEGER:
                    self._whole.add(cell)
        for cell in list(self._whole):
            if self._run(f"SELECT 1 {self._rows} {cell} | 0 <> +{cell} AND +{cell} < '' COLLATE BINARY LIMIT 1"):
                self._cells[cell] = UntypedColumn(self._cells[cell].name, Kind.FLOAT)
                self._whole.remove(cell)


@cache
def _cuts_at_nul() -> bool:
    """Whether `group_concat` ends its result at the first NUL, as it does in older versions of SQLite."""
    with closing(sqlite3.connect(":memory:")) as connection:
        return bool(connection.execute("SELECT group_concat(char(97, 0, 98))").fetchone() == ("a",))


def spool(
    connection: sqlite3.Connection, run: Run, statement: str, select: Select, emit: Callable[[Packed], None]
) -> None:
    """Read any statement's rows, by way of a temporary table that is read and emptied each time it has a block.

    SQLite cannot pause an INSERT, but it does call a function in a CHECK, and lets that run statements of its own.
    """
    cells = {f"c{position}": column for position, column in enumerate(select.columns)}
    scan, errors = Scan(run, SPOOL, cells), []

    def read() -> None:
        scan.read(emit, limit=run(f"SELECT count(*) FROM {SPOOL}")[0][0])

    def drain(_rowid: int) -> bool:  # With no argument, SQLite would call it only once.
        try:
            read()
            run(f"DELETE FROM {SPOOL}")
        except BaseException as error:  # `sqlite3` would replace this error with one of its own.
            errors.append(error)
        return not errors

    connection.create_function("exportjobs_drain", 1, drain, deterministic=True)
    # The first rows go early, to show progress on a slow query; so do long ones, to keep the table small.
    is_long = " ".join(f"WHEN length({cell}) > {LONG_CELL} THEN exportjobs_drain(_rowid_)" for cell in cells)
    check = f"""CASE WHEN _rowid_ % {FEW_ROWS} THEN 1
        WHEN _rowid_ = {FEW_ROWS} OR _rowid_ % {scan.most_rows} = 0 THEN exportjobs_drain(_rowid_) {is_long} END"""
    run(f"DROP TABLE IF EXISTS {SPOOL}")
    run(f"CREATE TABLE {SPOOL}({', '.join(cells)}, CHECK ({check}))")
    try:
        run(f"INSERT INTO {SPOOL} {statement}")
    except sqlite3.Error:
        if not errors:
            raise
    if errors:
        raise errors[0]
    read()
