"""A plain Python process as a host. No server handles its signals, so this module does."""

import _thread
import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable
from types import FrameType

from exportjobs.hosts import managers
from exportjobs.hosts.base import Host

_TERMINATED = 128 + signal.SIGTERM
_UNWINDING = 5  # seconds that a terminated program gets to exit by itself, once its managers have stopped


def chain(signum: int, handle: Callable[[FrameType | None, bool], None]) -> None:
    """Call `handle(frame, fatal)` before the signal's present handler. `fatal` is true if it has no handler."""
    previous = signal.getsignal(signum)
    if previous in (None, signal.SIG_IGN) or getattr(previous, "__module__", None) == __name__:
        return

    def handler(signum: int, frame: FrameType | None) -> None:
        handle(frame, not callable(previous))
        if callable(previous):
            previous(signum, frame)

    with contextlib.suppress(ValueError):  # Only the main thread may set a handler.
        signal.signal(signum, handler)


def from_handler(work: Callable[[], None]) -> None:
    """Hand work to a new thread without taking a lock, since the code that a signal interrupts may hold any."""
    with contextlib.suppress(RuntimeError):  # The interpreter is exiting, and the exit hooks will do the work.
        _thread.start_new_thread(work, ())


class Script(Host):
    _terminated = False

    def watch_for_stop(self) -> None:
        """Ctrl-C is left alone, since a program may catch it and go on. If it does not, the exit hooks run."""
        chain(signal.SIGTERM, self._on_term)

    def on_main_thread_end(self) -> None:
        """Shut down now only if no other thread keeps the program alive, since one might still use a manager."""
        if all(thread.daemon or thread is threading.main_thread() for thread in threading.enumerate()):
            self.finish()

    def _on_term(self, _: FrameType | None, fatal: bool) -> None:
        if not fatal:
            from_handler(self.stop)
        elif self._terminated:
            return
        elif managers.running:
            self._terminated = True
            from_handler(self._finish_and_die)
            raise SystemExit(_TERMINATED)
        else:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)

    def _finish_and_die(self) -> None:
        """Shut down, then end the process as SIGTERM would have, even if it catches SystemExit or has threads."""
        self.finish()
        time.sleep(_UNWINDING)
        os._exit(_TERMINATED)
