"""Calling code that may hang, such as the host's `allow` and `for_each`, without hanging with it."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from typing import TypeVar

from exportjobs.errors import Unavailable

T = TypeVar("T")

PATIENCE = 0.5  # seconds for which one call may hold up the next
_MOST_HANGING = 3  # threads for one key


class Calls:
    """Each call has a thread of its own. Calls with one key do the same work, and only so many of them may hang."""

    def __init__(self) -> None:
        self._under_way: list[Hashable] = []

    def start(self, key: Hashable, function: Callable[[], T]) -> Future[T]:
        """Return once the call has ended, or has had `PATIENCE`."""
        future: Future[T] = Future()

        def run() -> None:
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)
            finally:
                self._under_way.remove(key)

        if self._under_way.count(key) >= _MOST_HANGING:
            future.set_exception(Unavailable("its earlier calls still hang; restart the process if they never end"))
            return future
        self._under_way.append(key)
        try:
            threading.Thread(target=run, name="exportjobs-tick", daemon=True).start()
        except RuntimeError:
            self._under_way.remove(key)
            raise
        wait([future], PATIENCE)
        return future
