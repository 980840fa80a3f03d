"""Fetching a statement's rows ahead of the writer, over one connection or several.

With several, the rows are split into small ranges. Each stream takes the next range when it is free, and the writer
draws the ranges in their order. Only a few are under way at once, which bounds the memory.
"""

import logging
import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from exportjobs.errors import Canceled, ExportJobsError
from exportjobs.exports.sources.base import RANGE_BYTES, Block, Session, Source
from exportjobs.exports.sources.interruptible import INTERRUPT_EVERY, Trigger, interrupt, opened
from exportjobs.exports.sql.select import Select

if TYPE_CHECKING:
    from exportjobs.exports.model.frames import Frame

    Blocks = queue.Queue[Block | Frame | BaseException | None]  # One range's blocks, and then an error or None.

BLOCKS_AHEAD = 2
FRAMES_AHEAD = 2  # Of all the blocks that wait, this many may be decoded already, which makes them larger.
MOST_BYTES_AHEAD = 15 << 20  # A larger block takes several times its size to write, so nothing is fetched meanwhile.
RANGE_BLOCKS = 2  # A slow link cuts blocks short, and a range of many would have to wait for the writer.

# Returns the next range, or None after the last. It gets a session that is free, and the size of the range that this
# session read last, where 1 is the best. It is never called by two threads at once.
NextRange = Callable[[Session, float | None], Select | None]

log = logging.getLogger("exportjobs")


@dataclass(frozen=True)
class Split:
    """How to read one statement over several connections."""

    source: Source
    streams: int
    next_range: NextRange
    snapshot: str | None  # The name under which the first session shares its snapshot, if it can.
    inputs: object  # The first session's `Session.inputs`, which each other session must match.
    trigger: Trigger


@contextmanager
def fetched(session: Session, select: Select, split: Split | None = None) -> Iterator[Iterator["Frame"]]:
    """Yield the frames of a statement, while other threads fetch the next ones.

    The session can be used again if all the frames were drawn.
    """
    whole = iter([select])
    reader = _Reader(split.next_range if split else lambda *_: next(whole, None), split.streams if split else 1)
    take_back = split.trigger(reader.stop_followers) if split else None
    first = _started(reader.work, session, reader.add_stream())
    try:
        for _ in range(split.streams - 1 if split else 0):
            _started(reader.follow, split, select)
        yield reader.frames(select.limit)
    finally:
        if take_back:
            take_back()
        reader.close(session)
        first.join()


def _started(target: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=target, args=arguments, name="exportjobs-fetch", daemon=True)
    thread.start()
    return thread


class _Reader:
    def __init__(self, next_range: NextRange, streams: int) -> None:
        self._next_range, self._streams = next_range, streams
        self._ranges: queue.SimpleQueue[Blocks | None] = queue.SimpleQueue()
        self._room = threading.Semaphore(streams + 1)  # This counts the ranges that may still be begun.
        self._decoded = threading.Semaphore(FRAMES_AHEAD)
        self._taking_range, self._has_more = threading.Lock(), True
        self._unwanted, self._stopped = threading.Event(), threading.Event()
        self._stops: list[Callable[[], object]] = []
        self._is_all_read = False
        self._is_writing = False  # Whether the writer is still on the latest frame.
        self._finishes: list[threading.Event] = []

    def frames(self, limit: int | None) -> Iterator["Frame"]:
        left = limit
        while (blocks := self._ranges.get()) is not None:
            while (block := blocks.get()) is not None:
                if isinstance(block, BaseException):
                    raise block
                if not callable(block):
                    self._decoded.release()
                if left == 0:  # The ranges under way are left to finish, since an interrupt would end the session.
                    continue
                self._is_writing = True
                frame = block() if callable(block) else block
                del block
                if left is not None:
                    frame = frame.slice(0, left) if frame.height > left else frame
                    left -= frame.height
                    self._has_more &= left > 0
                handed = [frame]
                del frame  # It may be very large, so the writer must be able to free it.
                yield handed.pop()
                self._is_writing = False
            self._room.release()
        self._is_all_read = True

    def follow(self, split: Split, select: Select) -> None:
        """Open one more stream.

        The export goes on without it if it might read other rows, or if the server, a pooler or a lock keeps it out.
        """
        try:
            with opened(split.source.connect, self._on_stop) as session:
                session.follow(split.snapshot, select.relation)
                if session.inputs(select) == split.inputs:
                    self.work(session, self.add_stream())
        except ExportJobsError as error:
            log.debug("an export goes on with one stream fewer: %s", error.__cause__ or error)

    def add_stream(self) -> threading.Event:
        """Return the event that a stream sets when its work ends.

        `close` waits for that, and not for its disconnect.
        """
        self._finishes.append(finished := threading.Event())
        return finished

    def work(self, session: Session, finished: threading.Event) -> None:
        size: float | None = None
        with suppress(Canceled), ExitStack() as stack:
            stack.callback(finished.set)
            while self._wait_for_room():
                blocks: Blocks = queue.Queue(BLOCKS_AHEAD if self._streams == 1 else BLOCKS_AHEAD + 1)
                try:
                    if (select := self._take_range(session, size, blocks)) is None:
                        return
                    size = self._fetch(session, select, blocks)
                except BaseException as error:
                    self._has_more = False
                    self._put(blocks, error)
                    return
                self._put(blocks, None)

    def stop_followers(self) -> None:
        self._stopped.set()
        for stop in self._stops.copy():
            stop()

    def close(self, first: Session) -> None:
        self._unwanted.set()
        self.stop_followers()
        for finished in self._finishes:
            while not finished.wait(INTERRUPT_EVERY):
                if not self._is_all_read:
                    interrupt(first)

    def _take_range(self, session: Session, size: float | None, blocks: "Blocks") -> Select | None:
        """Take the next range, and put its blocks in line for the writer."""
        with self._taking_range:
            self._ranges.put(blocks)
            if self._has_more and (select := self._next_range(session, size)):
                return select
            self._has_more = False
            blocks.put(None)
            self._ranges.put(None)
            return None

    def _fetch(self, session: Session, select: Select, blocks: "Blocks") -> float:
        count = 0

        def emit(block: Block) -> None:
            nonlocal count
            count += 1
            is_oversize = block.size > MOST_BYTES_AHEAD
            # Decoding is done here wherever the writer is likely to be the slowest part.
            decodes_here = (
                (self._streams > 1 or blocks.full()) and not is_oversize and self._decoded.acquire(blocking=False)
            )
            self._put(blocks, block() if decodes_here else block)
            while is_oversize and (self._is_writing or not blocks.empty()):
                if self._unwanted.wait(INTERRUPT_EVERY):
                    raise Canceled

        size = session.fetch(select, emit)
        return max(count / RANGE_BLOCKS, (size or 0) / RANGE_BYTES)

    def _wait_for_room(self) -> bool:
        while not self._unwanted.is_set():
            if self._room.acquire(timeout=INTERRUPT_EVERY):
                return True
        return False

    def _put(self, blocks: "Blocks", item: "Block | Frame | BaseException | None") -> None:
        while not self._unwanted.is_set():
            with suppress(queue.Full):
                return blocks.put(item, timeout=INTERRUPT_EVERY)
        raise Canceled

    def _on_stop(self, stop: Callable[[], object]) -> Callable[[], object]:
        self._stops.append(stop)
        if self._stopped.is_set():
            stop()
        return lambda: self._stops.remove(stop)
