"""Using a session so that it can always be stopped, and leaves no thread, statement or connection behind."""

import logging
import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from exportjobs.errors import Canceled
from exportjobs.exports.sources.base import Block, Session, Source
from exportjobs.exports.sources.sql import Select

if TYPE_CHECKING:
    from exportjobs.exports.frames import Frame

BLOCKS_AHEAD = 2
INTERRUPT_EVERY = 0.02  # a database ignores an interrupt that arrives just before its statement

# Has another thread call its argument when the work must stop, and returns a function that takes that back.
Trigger = Callable[[Callable[[], object]], Callable[[], object]]

log = logging.getLogger("exportjobs")


@contextmanager
def connected(source: Source, trigger: Trigger) -> Iterator[Session]:
    session = source.connect()
    ended, in_use = threading.Event(), threading.Lock()

    def stop() -> None:
        with in_use:
            while not ended.is_set():
                _interrupt(session)
                ended.wait(INTERRUPT_EVERY)

    # A trigger that has fired already calls back on this thread, which must go on to end the session.
    take_back = trigger(lambda: threading.Thread(target=stop, name="exportjobs-interrupt", daemon=True).start())
    try:
        yield session
    finally:
        take_back()
        ended.set()
        with in_use:
            session.close()


def after(seconds: float) -> Trigger:
    def trigger(callback: Callable[[], object]) -> Callable[[], object]:
        timer = threading.Timer(seconds, callback)
        timer.daemon = True
        timer.start()
        return timer.cancel

    return trigger


@contextmanager
def fetched(session: Session, select: Select) -> Iterator[Iterator["Frame"]]:
    """The frames of a statement, while a thread of their own fetches the next ones."""
    ready: queue.Queue[Block | Frame | BaseException | None] = queue.Queue(BLOCKS_AHEAD)
    unwanted = threading.Event()

    def emit(block: Block) -> None:
        ready.put(block() if ready.full() else block)  # rather than wait for the writer, take some of its work
        if unwanted.is_set():
            raise Canceled

    def fetch() -> None:
        try:
            session.fetch(select, emit)
            ready.put(None)
        except BaseException as error:
            ready.put(error)

    def frames() -> Iterator["Frame"]:
        while (block := ready.get()) is not None:
            if isinstance(block, BaseException):
                raise block
            yield block() if callable(block) else block

    thread = threading.Thread(target=fetch, name="exportjobs-fetch", daemon=True)
    thread.start()
    try:
        yield frames()
    finally:
        unwanted.set()
        while thread.is_alive():
            while not ready.empty():
                ready.get()
            thread.join(INTERRUPT_EVERY)
            if thread.is_alive():
                _interrupt(session)


def _interrupt(session: Session) -> None:
    try:
        session.interrupt()
    except Exception:
        log.debug("a source's statement could not be interrupted", exc_info=True)
