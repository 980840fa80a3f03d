"""Shutting down within a deadline."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Mapping, Sequence

from exportjobs.errors import Unavailable
from exportjobs.job import State
from exportjobs.settings import Settings
from exportjobs.store import Store
from exportjobs.upkeep.lease import Lease
from exportjobs.worker import endings
from exportjobs.worker.attempt import Attempt
from exportjobs.worker.gate import Gate

GRACE = 0.5  # seconds that jobs get, after the deadline, to notice their events
_LAST_WRITES = 0.4  # seconds that a caller then waits for the store


class Shutdown:
    """`run` has a thread from the start, since an exiting interpreter may give none. Callers only wait for it."""

    def __init__(self, settings: Settings, store: Store, lease: Lease, gate: Gate) -> None:
        self.begun = threading.Event()
        self.done = threading.Event()  # not the thread's end: a join that Ctrl-C interrupts marks it as ended
        self.deadline = math.inf  # a later call may bring it forward, so no wait for it is long
        self.recycled = False
        self._settings, self._store, self._lease, self._gate = settings, store, lease, gate

    @property
    def _may_cancel(self) -> bool:
        return self._settings.on_shutdown == "cancel" and self._settings.workers > 0 and not self.recycled

    def begin(self, seconds: float | None, recycled: bool) -> None:
        if seconds is None and not self.begun.is_set():
            seconds = self._settings.shutdown_deadline
        if seconds is not None:
            self.deadline = min(self.deadline, time.monotonic() + seconds)
        self._lease.leaving = True
        self.recycled |= recycled
        if not self._may_cancel:
            self._gate.close()
        self.begun.set()

    def wait(self) -> None:
        while time.monotonic() < self.deadline + GRACE + _LAST_WRITES and not self.done.wait(0.02):
            pass

    def run(
        self, workers: Sequence[threading.Thread], running: Mapping[int, Attempt], last_steps: Callable[[], None]
    ) -> None:
        self.begun.wait()
        try:
            if self._may_cancel:
                with contextlib.suppress(Unavailable):
                    self._work_through_queue()
            self._gate.close()
            self._join(workers, 0)
            for attempt in list(running.values()):
                attempt.stop(endings.SHUTDOWN)
            self._join(workers, GRACE)
            last_steps()
        finally:
            self.done.set()

    def _work_through_queue(self) -> None:
        """As the last process of a service, run what can be run by the deadline, and cancel the rest."""
        if not self._lease.is_last():
            return
        while time.monotonic() < self.deadline and self._store.newest(None, (State.QUEUED, State.RUNNING), None, 1):
            time.sleep(0.01)
        self._gate.close()
        if self._lease.is_last():  # asked again, since a reload's new process may have come up by now
            self._store.write(endings.cancel_all)

    def _join(self, workers: Sequence[threading.Thread], grace: float) -> None:
        for worker in workers:
            while worker.is_alive() and (left := self.deadline + grace - time.monotonic()) > 0:
                worker.join(min(left, 0.05))
