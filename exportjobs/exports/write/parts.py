"""`part_mb`: what a part is called, and when it is full."""

import io
import math
from typing import TYPE_CHECKING

from exportjobs.errors import JobError
from exportjobs.exports import formats
from exportjobs.exports.write.feed import weight
from exportjobs.exports.write.pipeline import Plan

if TYPE_CHECKING:
    from exportjobs.exports.model.frames import Frame

MB = 1 << 20
MOST_PARTS = 10_000  # The job lists them all.
LARGE_PART = 64 << 20


def part_name(plan: Plan, stem: str, number: int) -> str:
    """The numbers have one width, so that the names sort in the order of the rows."""
    if number > MOST_PARTS:
        raise JobError(f"the result has more than {MOST_PARTS:,} parts; raise part_mb", code="too_many_parts")
    stem = stem.encode()[:160].decode(errors="ignore")  # A longer name would be cut, and might lose its number.
    return formats.file_name(f"{stem}-{number:05}", plan.request.format, plan.request.compression)


class PartSize:
    """A writer holds back a few megabytes, so a small part is ended by an estimate, and not by its size so far."""

    def __init__(self, plan: Plan, part_mb: int) -> None:
        self._plan, self._bytes = plan, part_mb * MB
        self._weight = 0.0  # How much a full part weighs, going by the last one.

    def room(self, upcoming: "Frame", taken: float, written: int) -> float:
        """The weight that a part can still take. It has taken that much, of which so many bytes are written."""
        if taken and written >= self._bytes:
            return 0
        if self._bytes >= LARGE_PART:
            return math.inf
        if not self._weight:
            self.learn(weight(upcoming), self._measure(upcoming))
        return self._weight - taken if taken < 0.98 * self._weight else 0

    def learn(self, taken: float, written: int) -> None:
        self._weight = self._bytes * taken / max(written, 1)

    def _measure(self, frame: "Frame") -> int:
        sample = io.BytesIO()
        target = self._plan.target(sample, lambda *_, **__: None)
        formats.write(self._plan.request.format, frame.columns, iter([frame]), target)
        return sample.tell()
