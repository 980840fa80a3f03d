"""Shutting down within a deadline."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Sequence

from exportjobs.errors import Unavailable
from exportjobs.settings import Settings
from exportjobs.store import Store, activity, finish
from exportjobs.worker import policy
from exportjobs.worker.dispatcher import Dispatcher
from exportjobs.worker.lease import Lease
from exportjobs.worker.tickets import TicketQueue

GRACE = 0.5  # seconds that jobs get, after the deadline, to notice their events
_LAST_WRITES = 0.4  # seconds that a caller then waits for the store
_TIME_TO_SAVE = 2  # A job that can resume is stopped this many seconds before the deadline, so that it can save.


class Shutdown:
    """The thread for `run` starts with the manager, since an exiting interpreter cannot start one."""

    def __init__(
        self, settings: Settings, store: Store, lease: Lease, tickets: TicketQueue, dispatcher: Dispatcher
    ) -> None:
        self.begun = threading.Event()
        self.done = threading.Event()  # Joining the thread would not do: a join that Ctrl-C interrupts marks it ended.
        self.deadline = math.inf  # A later call may bring it forward, so each wait checks it often.
        self.recycled = False
        self._settings, self._store, self._lease = settings, store, lease
        self._tickets, self._dispatcher = tickets, dispatcher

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
            self._tickets.close()
        self.begun.set()

    def wait(self) -> None:
        while time.monotonic() < self.deadline + GRACE + _LAST_WRITES and not self.done.wait(0.02):
            pass

    def run(self, workers: Sequence[threading.Thread], last_steps: Callable[[], None]) -> None:
        self.begun.wait()
        try:
            if self._may_cancel:
                with contextlib.suppress(Unavailable):
                    self._work_through_queue()
            self._tickets.close()
            self._join(workers, -_TIME_TO_SAVE)
            self._stop_attempts(resumable_only=True)
            self._join(workers, 0)
            self._stop_attempts(resumable_only=False)
            self._join(workers, GRACE)
            last_steps()
        finally:
            self._dispatcher.gave_up.set()
            self.done.set()

    def _stop_attempts(self, resumable_only: bool) -> None:
        for attempt in self._dispatcher.running():
            if attempt.context.saves_when_stopped or not resumable_only:
                attempt.stop(policy.SHUTDOWN)

    def _work_through_queue(self) -> None:
        """As the last process of a service, run what can be run by the deadline, and cancel the rest."""
        if not self._lease.is_last():
            return
        while time.monotonic() < self.deadline and activity.has_work(self._store):
            time.sleep(0.01)
        self._tickets.close()
        if self._lease.is_last():  # A reload's new process may have come up by now.
            self._store.write(finish.cancel_all)

    def _join(self, workers: Sequence[threading.Thread], past_deadline: float) -> None:
        for worker in list(workers):
            while worker.is_alive() and (left := self.deadline + past_deadline - time.monotonic()) > 0:
                worker.join(min(left, 0.05))
