"""The managers of this process: those that wait for their host to start them, and those that run."""

import logging
import threading
import weakref
from typing import Protocol

from exportjobs.settings import Settings

log = logging.getLogger("exportjobs")


class HostedManager(Protocol):
    """What a host needs of a manager."""

    settings: Settings
    closing: threading.Event

    def start(self) -> None: ...

    def begin_shutdown(self, deadline: float | None = None, *, recycled: bool = False) -> None: ...

    def shutdown(self, deadline: float | None = None) -> None: ...


# Each manager maps to the `closing` event that it had when added. A fork gives it a new event, but the old one still
# shows whether it was shut down before the fork.
waiting: weakref.WeakKeyDictionary[HostedManager, threading.Event] = weakref.WeakKeyDictionary()
running: set[HostedManager] = set()


def start_waiting() -> None:
    while True:
        try:
            manager, closing = waiting.popitem()
        except KeyError:
            return
        try:
            if not (closing.is_set() or manager.closing.is_set()):
                manager.start()
        except Exception:
            log.exception("the manager could not start; each request will try again")


def begin_shutdown(at_most: float, recycled: bool) -> None:
    """Begin every manager's shutdown without waiting, so that their deadlines run at the same time."""
    waiting.clear()
    for manager in running.copy():
        manager.begin_shutdown(min(manager.settings.shutdown_deadline, at_most), recycled=recycled)


def await_shutdown(deadline: float | None = None) -> None:
    for manager in running.copy():
        manager.shutdown(deadline)
