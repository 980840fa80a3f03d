"""A read's frames, handed out so that an export can stop between any two rows: for a checkpoint, or for a new part."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from exportjobs.exports.read.resume_key import Start
from exportjobs.job import JobWarning
from exportjobs.tasks.context import Context

if TYPE_CHECKING:
    from exportjobs.exports.model.frames import Frame


class FrameReader:
    """Holds the frames that were read and are not yet written.

    With `looks_ahead`, a frame is handed out only once the next has come, so the next row's key is always known.

    The warnings from reading a frame are added to the job only when that frame is taken. Otherwise a checkpoint would
    count them, and the next attempt would count them again.
    """

    def __init__(self, ctx: Context, frames: Iterator["Frame"], looks_ahead: bool, start: Start | None) -> None:
        self._ctx, self._frames, self._looks_ahead = ctx, frames, looks_ahead
        self._waiting: deque[tuple[Frame, Iterable[JobWarning]]] = deque()
        self._last_keys: Frame | None = None  # The keys of the rows that were taken last.
        self._first_start, self._has_ended = start, False

    @property
    def next_frame(self) -> "Frame":
        return self._waiting[0][0]

    def has_more(self) -> bool:
        """Read from the source until `next_frame` can be taken. Only this method raises the source's errors."""
        while len(self._waiting) < 1 + self._looks_ahead and not self._has_ended:
            with self._ctx.warnings_apart() as warnings:
                frame = next(self._frames, None)
            if frame and frame.height:
                self._waiting.append((frame, warnings.values()))
            else:
                self._ctx.add_warnings(warnings.values())
                self._has_ended = frame is None
        return bool(self._waiting)

    @property
    def is_used_up(self) -> bool:
        return self._has_ended and not self._waiting

    def take(self, rows: int) -> "Frame":
        """Hand out that many of the first rows of `next_frame`."""
        frame, warnings = self._waiting.popleft()
        self._ctx.add_warnings(warnings)
        if rows < frame.height:
            self._waiting.appendleft((frame.slice(rows), ()))
            frame = frame.slice(0, rows)
        self._last_keys = frame.keys
        return frame

    def start(self) -> Start | None:
        """Return where a later read would go on after the rows that were taken. Only rows with keys have one."""
        upcoming = self.next_frame.keys
        return Start.between(self._last_keys, upcoming) if self._last_keys and upcoming else self._first_start
