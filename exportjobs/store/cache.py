"""A short-lived cache of reads. No write is ever computed from it."""

import contextlib
import threading
import time
from collections.abc import Callable, Collection, Hashable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")

LAG = 0.1  # the most, in seconds, by which a read may trail another process's change
_MOST_ENTRIES = 2000


class ReadCache:
    def __init__(self) -> None:
        self._entries: dict[Hashable, tuple[float, Any]] = {}  # each value, after the time until which it may be used
        self._changing: list[Collection[Hashable]] = []
        self._version = 0
        self._lock = threading.Lock()

    def get(
        self, key: Hashable, read: Callable[[], T], keep: Callable[[T], bool] = lambda value: value is not None
    ) -> T:
        """What `read` gives, or gave less than `LAG` ago. A value is cached only if `keep` says so."""
        now, version = time.monotonic(), self._version
        if (entry := self._entries.get(key)) and now < entry[0]:
            cached: T = entry[1]
            return cached
        value = read()
        if keep(value):
            with self._lock:
                if version == self._version and not any(key in keys for keys in self._changing):
                    if len(self._entries) >= _MOST_ENTRIES:
                        self._entries = {}
                    self._entries[key] = now + LAG, value
        return value

    @contextlib.contextmanager
    def changing(self, keys: Collection[Hashable]) -> Iterator[None]:
        """Put this around a commit that changes these entries, so that this process never reads the old ones again."""
        with self._lock:
            self._changing.append(keys)
            for key in keys:
                self._entries.pop(key, None)
        try:
            yield
        finally:
            with self._lock:
                self._changing.remove(keys)
                self._version += bool(keys)

    def drop_expired(self) -> None:
        now = time.monotonic()
        with self._lock:
            self._entries = {key: entry for key, entry in self._entries.items() if now < entry[0]}
