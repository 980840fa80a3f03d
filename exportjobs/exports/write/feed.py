"""A read's frames, handed out so that a writer can stop between any two rows: for a checkpoint, or for a new part."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from exportjobs.job import JobWarning
from exportjobs.tasks.context import Context

if TYPE_CHECKING:
    from exportjobs.exports.model.frames import Frame


class Feed:
    """With `looks_ahead`, a frame is handed out only once the next has come, so the next row is always known.

    The warnings that arise as a frame is read wait with it, so that a checkpoint counts none that will arise again.
    """

    def __init__(self, ctx: Context, frames: Iterator["Frame"], looks_ahead: bool = False) -> None:
        self._ctx, self._frames, self._looks_ahead = ctx, frames, looks_ahead
        self._waiting: deque[tuple[Frame, Iterable[JobWarning]]] = deque()
        self.last_keys: Frame | None = None  # Those of the frame that was handed out last.

    def peek(self) -> "Frame | None":
        """The next frame, or None at the end."""
        self._fill(1)
        return self._waiting[0][0] if self._waiting else None

    def take(self, most_weight: float = math.inf) -> "Frame":
        """Hand out the frame that `peek` gave, or as many of its rows as weigh about that much."""
        self._fill(1 + self._looks_ahead)
        frame, warnings = self._waiting.popleft()
        self._ctx.add_warnings(warnings)
        if most_weight < math.inf:
            rows = max(round(frame.height * min(most_weight / weight(frame), 1)), 1)
            if rows < frame.height:
                self._waiting.appendleft((frame.slice(rows), ()))
                frame = frame.slice(0, rows)
        self.last_keys = frame.keys
        return frame

    def _fill(self, count: int) -> None:
        while len(self._waiting) < count:
            with self._ctx.warnings_apart() as warnings:
                frame = next(self._frames, None)
            if frame and frame.height:
                self._waiting.append((frame, warnings.values()))
                continue
            self._ctx.add_warnings(warnings.values())
            if not frame:
                return


def weight(frame: "Frame") -> float:
    """A cheap measure that grows in step with the bytes that a frame takes in a file."""
    return frame.size + frame.height * (len(frame.columns) + 1)
