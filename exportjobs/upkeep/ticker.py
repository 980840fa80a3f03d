"""A daemon thread that does one chore again and again, whatever goes wrong."""

import logging
import threading
from collections.abc import Callable

from exportjobs.errors import Unavailable

log = logging.getLogger("exportjobs")


class Ticker(threading.Thread):
    """Calls `chore` every `interval` seconds, or again at once when it returns true or `wake` is called."""

    def __init__(self, name: str, interval: float, chore: Callable[[], bool | None]) -> None:
        super().__init__(name=f"exportjobs-{name}", daemon=True)
        self._interval, self._chore = interval, chore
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
            pause = self._interval
            try:
                if self._chore():
                    pause = 0
                if fault:
                    log.info("%s works again", self.name)
                fault = None
            except Exception as error:
                if repr(error) != fault:  # one line for an outage, not one for each try
                    expected = isinstance(error, Unavailable)
                    cause = f" ({error.__cause__})" if expected and error.__cause__ else ""
                    log.warning("%s will try again: %s%s", self.name, error, cause, exc_info=not expected)
                fault, pause = repr(error), min(max(pause, 0.2), 5)
            if self._woken.wait(pause):
                self._woken.clear()
