"""A daemon thread that repeats one step, whatever goes wrong."""

import logging
import threading
from collections.abc import Callable

from exportjobs.errors import Unavailable
from exportjobs.upkeep.log import DeferredLog


class Loop(threading.Thread):
    """Calls `step` every `interval` seconds, after the pause that it returns if it returns one, or at `wake`."""

    def __init__(self, name: str, interval: float, step: Callable[[], float | None], log: DeferredLog) -> None:
        super().__init__(name=f"exportjobs-{name}", daemon=True)
        self._interval, self._step, self._log = interval, step, log
        self._woken = threading.Event()
        self._ended = False

    def wake(self) -> None:
        self._woken.set()

    def end(self) -> None:
        self._ended = True
        self.wake()

    def run(self) -> None:
        fault = None
        while not self._ended:
            try:
                pause = self._step()
                if fault:
                    self._log.add(logging.INFO, "%s works again", self.name)
                fault = None
            except Exception as error:
                if repr(error) != fault:  # An outage gets one line, not one for each try.
                    self._warn(error)
                fault, pause = repr(error), min(max(self._interval, 0.2), 2)
            if self._woken.wait(self._interval if pause is None else pause):
                self._woken.clear()

    def _warn(self, error: Exception) -> None:
        expected = isinstance(error, Unavailable)
        cause = f" ({error.__cause__})" if expected and error.__cause__ else ""
        line = "%s will try again: %s%s"
        self._log.add(logging.WARNING, line, self.name, error, cause, error=None if expected else error)
