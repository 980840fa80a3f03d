"""The timing of one client call: its deadline, and the pauses between its retries."""

import math
import random
import re
import time
from email.utils import mktime_tz, parsedate_tz

from exportjobs.backoff import backoff
from exportjobs.client.errors import TimedOut

FIRST_PAUSE = 0.1
LONGEST_PAUSE = 5.0
LONGEST_RETRY_AFTER = 300.0


def retry_after(header: str) -> float:
    """Return the seconds that a `Retry-After` header asks for, up to a limit, or 0 if it is malformed."""
    if re.fullmatch(r"\d+(\.\d+)?(\s*,\s*\d+(\.\d+)?)*", header.strip()):  # A repeated header arrives as "81, 120".
        seconds = max(map(float, header.split(",")))
    else:
        try:
            seconds = mktime_tz(date) - time.time() if (date := parsedate_tz(header)) else 0
        except (ValueError, OverflowError):
            seconds = 0
    return min(max(seconds, 0), LONGEST_RETRY_AFTER)


class Pace:
    def __init__(self, timeout: float | None) -> None:
        self.deadline = math.inf if timeout is None else time.monotonic() + timeout
        self.advanced()

    @property
    def bounded(self) -> bool:
        return self.deadline < math.inf

    def advanced(self) -> None:
        """Start the count of faults again, because the call has made progress."""
        self.faults = 0
        self.last_fault: Exception | None = None
        self.advanced_at = time.monotonic()

    def left(self) -> float:
        """The seconds until the deadline. Raises `TimedOut` past it."""
        if (left := self.deadline - time.monotonic()) > 0:
            return left
        raise TimedOut(f"timed out after this fault: {self.last_fault}" if self.last_fault else "timed out")

    def sleep(self, seconds: float) -> None:
        time.sleep(min(max(seconds, 0), self.left()))

    def back_off(self, earlier_pauses: int, at_least: float) -> None:
        """Pause, for longer each time. The jitter keeps clients that failed together from returning together."""
        self.sleep(max(backoff(earlier_pauses + 1, FIRST_PAUSE, LONGEST_PAUSE), at_least * random.uniform(1, 1.2)))
