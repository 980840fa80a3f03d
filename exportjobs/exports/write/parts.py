"""`part_mb`: what a part is called, and when it is full."""

from typing import TYPE_CHECKING

from exportjobs.errors import JobError
from exportjobs.exports.formats.base import Writer

if TYPE_CHECKING:
    from exportjobs.exports.model.frames import Frame

MB = 1 << 20
MOST_PARTS = 10_000  # The job lists them all.
# These are shares of `part_mb`.
FULL = 0.9
SMALLEST_STEP = 0.25  # A part that is not yet full may always take this much more.
LARGEST = 1.5


def part_stem(stem: str, number: int) -> str:
    """Return a part's name without its extension. Numbers are padded, so that the names sort in the rows' order."""
    if number > MOST_PARTS:
        raise JobError(f"the result has more than {MOST_PARTS:,} parts; raise part_mb", code="too_many_parts")
    return with_suffix(stem, f"-{number:05}")


def with_suffix(stem: str, suffix: str) -> str:
    """Shorten a long stem first, since the results would cut the whole name and might drop the suffix."""
    return stem.encode()[:160].decode(errors="ignore") + suffix


class PartLimit:
    """Says how many rows one part can still take.

    Nothing tells in advance how well rows will compress. So the part gets only rows that would fit even in the worst
    case, and when no more do, it is measured.
    """

    def __init__(self, writer: Writer, part_mb: int, has_rows: bool) -> None:
        self._writer, self._limit, self._has_rows = writer, part_mb * MB, has_rows
        self._measured = writer.size() if has_rows else 0
        self._unmeasured = 0.0  # The most bytes that the rows written since the last measurement can take.

    def admit(self, frame: "Frame") -> int:
        """Return how many of the frame's first rows the part takes, or 0 if it is full."""
        rows, most = frame.height, self._writer.most_bytes(frame)
        if self._unmeasured and self._unmeasured + most > self._room():
            self._measured, self._unmeasured = self._writer.size(), 0
        if self._has_rows and self._measured >= FULL * self._limit:
            return 0
        must_cut = self._measured + most > LARGEST * self._limit  # A cut costs a search for the rows' ends.
        while must_cut and most > self._room() and rows > 1:  # Rows differ in size, so one cut may not be enough.
            rows = max(int(rows * min(self._room() / most, 0.9)), 1)
            most = self._writer.most_bytes(frame.slice(0, rows))
        if self._has_rows and self._measured + most > LARGEST * self._limit:
            return 0
        self._unmeasured, self._has_rows = self._unmeasured + most, True
        return rows

    def _room(self) -> float:
        return max(self._limit - self._measured, SMALLEST_STEP * self._limit)
