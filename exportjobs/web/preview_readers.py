"""The limits on the threads that read previews. Python cannot end a thread, so one that hangs stays for good."""

import threading
import time
from dataclasses import dataclass, field

from exportjobs.errors import Unavailable

MAX_READERS = 4  # In one process, requests may be waiting for this many readers at once.
MAX_OWNER_READERS = 2
# A reader that has ignored its stop holds up only its own dataset, and its lane.
REST = 10.0  # seconds for which it still counts against its owner, for that dataset, and against the lane
MAX_HANGING = 32  # for one dataset, of which one owner may have a quarter

_readers: set["Reader"] = set()
_counting = threading.Lock()


@dataclass(eq=False)
class Reader:
    dataset: str
    owner: str | None
    lane: str | None
    stopped_at: float | None = field(default=None, init=False)  # when its request gave up on it

    def take_place(self, room_in_lane: float) -> None:
        """Raise `Unavailable` if this reader may not start."""
        with _counting:
            awaited = [each for each in _readers if each.stopped_at is None]
            recent = [each for each in _readers if each.stopped_at is None or time.monotonic() < each.stopped_at + REST]
            own = [e for e in recent if e.owner == self.owner and (e in awaited or e.dataset == self.dataset)]
            if len(awaited) >= MAX_READERS or len(own) >= MAX_OWNER_READERS:
                raise busy()
            owners = [each.owner for each in _readers if each.dataset == self.dataset]
            if len(owners) >= MAX_HANGING or 4 * owners.count(self.owner) >= MAX_HANGING:
                raise Unavailable(f"earlier previews of {self.dataset!r} still hang; an export may work all the same")
            if sum(each.lane == self.lane for each in recent) >= room_in_lane:
                raise Unavailable(
                    f"the lane {self.lane!r} is full, so there is no preview just now; an export would wait its turn"
                )
            _readers.add(self)

    def give_up(self) -> None:
        self.stopped_at = time.monotonic()

    def leave(self) -> None:
        with _counting:
            _readers.discard(self)


def busy() -> Unavailable:
    return Unavailable("the service is too busy for a preview just now")
