"""Waiting out an outage in place, for an attempt that cannot go back to the queue."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from exportjobs.backoff import jittered
from exportjobs.errors import Outage

T = TypeVar("T")

PAUSE = 1  # seconds


@dataclass(frozen=True)
class Retry:
    """Runs a step that is safe to repeat, and repeats it for as long as it raises `Outage`, up to a timeout."""

    timeout: Callable[[], float]  # This is called at each failure, and gives 0 if the attempt should not wait.
    sleep: Callable[[float], None]  # This raises if the job must stop.

    def __call__(self, step: Callable[[], T]) -> T:
        since = None
        while True:
            try:
                return step()
            except Outage:
                since = since or time.monotonic()
                if (left := self.timeout() - (time.monotonic() - since)) <= 0:
                    raise
            self.sleep(min(jittered(PAUSE), left))


NO_RETRY = Retry(lambda: 0, time.sleep)
