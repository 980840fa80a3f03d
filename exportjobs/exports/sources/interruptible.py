"""Using a session so that it can always be stopped, and leaves no thread, statement or connection behind."""

import logging
import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from exportjobs.exports.sources.base import Session, Source, source_down
from exportjobs.outages import breaker

INTERRUPT_EVERY = 0.02  # SQLite ignores an interrupt that arrives just before its statement.

# A trigger takes a callback, which another thread calls when the work must stop. It returns a function that removes the
# callback. `Context.on_cancel` is one.
Trigger = Callable[[Callable[[], object]], Callable[[], object]]

log = logging.getLogger("exportjobs")


@contextmanager
def connected(source: Source, trigger: Trigger) -> Iterator[Session]:
    """Open a session that the trigger interrupts. While the source is known to be away, raise `Outage` at once."""

    def connect() -> Session:
        with breaker(source.url):
            return source.connect()

    with opened(connect, trigger) as session:
        yield session


@contextmanager
def opened(connect: Callable[[], Session], trigger: Trigger) -> Iterator[Session]:
    """Open a session with this function, and close it afterwards. The trigger also ends the wait for it."""
    session = _connect(connect, trigger)
    ended, in_use = threading.Event(), threading.Lock()

    def stop() -> None:
        with in_use:
            while not ended.is_set():
                interrupt(session)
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
    """Return a trigger that fires that long after it is armed."""

    def trigger(callback: Callable[[], object]) -> Callable[[], object]:
        timer = threading.Timer(seconds, callback)
        timer.daemon = True
        timer.start()
        return timer.cancel

    return trigger


def _connect(connect: Callable[[], Session], trigger: Trigger) -> Session:
    """A driver cannot be interrupted while it connects, so it does that on a thread that can be abandoned."""
    outcomes: queue.SimpleQueue[Session | BaseException] = queue.SimpleQueue()
    is_settled = threading.Lock()

    def settle(outcome: Session | BaseException) -> None:
        if is_settled.acquire(blocking=False):
            outcomes.put(outcome)
        elif isinstance(outcome, Session):
            with suppress(Exception):
                outcome.close()

    def run() -> None:
        try:
            settle(connect())
        except BaseException as error:
            settle(error)

    take_back = trigger(lambda: settle(source_down()))
    try:
        if outcomes.empty():
            threading.Thread(target=run, name="exportjobs-connect", daemon=True).start()
        outcome = outcomes.get()
    finally:
        take_back()
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome


def interrupt(session: Session) -> None:
    try:
        session.interrupt()
    except Exception:
        log.debug("a source's statement could not be interrupted", exc_info=True)
