"""Reading a SQLite table a block at a time.

Python's `sqlite3` gives up the GIL and takes it again for every row, which is slow, and slows every other thread. So
SQLite joins each column of a range of rows into one string, and Python sees one row a block.
"""

import secrets
import sqlite3
from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import partial
from typing import Any

from exportjobs.exports.columns import Column, Kind
from exportjobs.exports.sources.base import Block
from exportjobs.exports.sources.sqlite_types import STORED, UntypedColumn, token

BLOCK_BYTES = 4 << 20
BLOCK_ROWS = 16_384
BLOCK_CELLS = 1 << 20
SURPRISE_BYTES = 24 << 20  # how large a block may turn out, when its rows are far larger than those before
SEPARATOR = "\x1f"
FIRST_ROWID, LAST_ROWID = -(2**63), 2**63 - 1

Run = Callable[..., list[Any]]  # runs a statement; `longest=` bounds the strings that it may build


@dataclass(frozen=True)
class Scan:
    """The rows of a table named `q`, in the order of their rowids."""

    run: Run
    table: str
    cells: dict[str, Column]  # by their SQL

    def estimate(self) -> int:
        """Supposing that the rows are spread over the rowids as densely as the first ones are."""
        ends = f"SELECT (SELECT min(_rowid_) FROM {self.table}), (SELECT max(_rowid_) FROM {self.table})"
        [(first, last)] = self.run(ends)
        if first is None:
            return 0
        end, rows = self._range(first, BLOCK_ROWS)
        return int(rows if end == LAST_ROWID else rows * (last - first + 1) // (end - first + 1))

    def blocks(self, limit: int | None) -> Generator[Block, None, None]:
        from exportjobs.exports.sources.sqlite_frames import decode  # which loads polars

        columns = tuple(self._typed(cell, column) for cell, column in self.cells.items())
        tokens = [token(cell, column.kind) for cell, column in zip(self.cells, columns, strict=True)]
        most_rows = min(BLOCK_ROWS, BLOCK_CELLS // len(columns))
        first, left, wanted, widest = FIRST_ROWID, limit or LAST_ROWID, most_rows // 4, 0
        while left and first <= LAST_ROWID:
            last, rows = self._range(first, min(wanted, left))
            if not rows:
                return
            longest = max(SURPRISE_BYTES // len(columns), 2 * widest * rows) if rows > 1 else None
            try:
                packed, separator = self._pack(tokens, first, last, rows, longest)
            except sqlite3.DataError:  # "string or blob too big"
                if rows == 1:
                    raise
                wanted = max(1, rows // 8)
                continue
            yield partial(decode, columns, packed, separator)
            sizes = list(map(len, packed))
            wanted = max(1, min(most_rows, rows * 8, rows * BLOCK_BYTES // (sum(sizes) + 1)))
            first, left, widest = last + 1, left - rows, max(sizes) // rows

    def _select(self, what: str, first: int = FIRST_ROWID, last: int = LAST_ROWID) -> str:
        return f"SELECT {what} FROM {self.table} NOT INDEXED WHERE q._rowid_ BETWEEN {first} AND {last}"

    def _range(self, first: int, rows: int) -> tuple[int, int]:
        """The rowid at which that many rows end, and how many there are."""
        if found := self.run(f"{self._select('q._rowid_', first)} ORDER BY 1 LIMIT 1 OFFSET {rows - 1}"):
            return found[0][0], rows
        return LAST_ROWID, self.run(self._select("count(*)", first))[0][0]

    def _pack(
        self, tokens: list[str], first: int, last: int, rows: int, longest: int | None
    ) -> tuple[list[bytes], str]:
        separator = SEPARATOR
        while True:
            joins = ", ".join(f"group_concat({each}, '{separator}')" for each in tokens)
            packed = [data or b"" for data in self.run(self._select(joins, first, last), longest=longest)[0]]
            if all(data.count(separator.encode()) == rows - 1 for data in packed):
                return packed, separator
            separator = SEPARATOR + secrets.token_urlsafe(6)  # a cell holds the one that was tried

    def _typed(self, cell: str, column: Column) -> Column:
        """Give a column with no type that of its first value, or float if that is an integer and another is a real."""
        # From version 3.41, SQLite calls a query's untyped columns BLOB.
        if not isinstance(column, UntypedColumn) and column.kind is not Kind.BYTES:
            return column
        found = self.run(f"{self._select(f'typeof({cell})')} AND {cell} IS NOT NULL LIMIT 1")
        kind = STORED[found[0][0]] if found else column.kind
        if kind is Kind.INTEGER and self.run(f"{self._select('1')} AND {cell} | 0 <> +{cell} AND +{cell} < '' LIMIT 1"):
            kind = Kind.FLOAT
        return Column(column.name, kind)
