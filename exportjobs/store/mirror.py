"""Rows that are known to be unchanged in the store, kept so that most reads cost no statement."""

import itertools
import threading
import time
from collections.abc import Hashable, Mapping
from typing import Any

LAG = 0.1  # the most, in seconds, by which a read may trail another process's change
_MOST_ROWS = 5000


class Mirror:
    """Every change to the store raises its stamp. These rows are right while the store's stamp is `self.stamp`."""

    def __init__(self) -> None:
        self.stamp = -1
        self.rows: dict[Hashable, Any] = {}
        self._checked = -LAG
        self._lock = threading.Lock()

    def age(self) -> float:
        return time.monotonic() - self._checked

    def recent(self, key: Hashable) -> Any:
        """The row, if it is here and the store's stamp was seen a moment ago."""
        return self.rows.get(key) if time.monotonic() - self._checked < LAG else None

    def check(self, stamp: int, asked_at: float, locked: bool) -> bool:
        """Take the store's stamp, and say whether another process has changed the store.

        A stamp read without the write lock may be older than our own latest commit.
        """
        with self._lock:
            changed = stamp > self.stamp or (locked and stamp != self.stamp)
            if changed:
                self.stamp, self.rows = stamp, {}
            self._checked = max(self._checked, asked_at)
            return changed

    def advance(self, before: int, after: int, rows: Mapping[Hashable, Any], afresh: bool = False) -> None:
        """Keep rows that were read at the stamp `before`, or written on the way to `after`. None drops a row."""
        with self._lock:
            if self.stamp not in (before, after):
                return
            if afresh:
                self.rows = {}
            elif len(self.rows) > _MOST_ROWS:
                self.rows = dict(itertools.islice(self.rows.items(), _MOST_ROWS // 4, None))
            self.rows.update(rows)
            self.stamp = after
