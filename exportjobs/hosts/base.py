"""A plain Python process, and what every other host has in common with one."""

import _thread
import atexit
import contextlib
import importlib
import math
import os
import signal
import threading
import time
import traceback
from collections.abc import Callable
from types import FrameType

from exportjobs.hosts import services

POLL = 0.05
_WINDING_UP = 1.5  # seconds that a shutdown and the interpreter's exit may take, past the deadline
_UNWINDING = 5  # seconds that a terminated program gets to exit by itself, once its managers have stopped


def callers(frame: FrameType | None = None) -> list[str]:
    """The functions on a stack, by default this thread's, as `module:name`, innermost first."""
    return [f"{each.f_globals.get('__name__')}:{each.f_code.co_name}" for each, _ in traceback.walk_stack(frame)]


def in_background(work: Callable[[], None]) -> None:
    threading.Thread(target=work, name="exportjobs-host", daemon=True).start()


class Host:
    runs_jobs = True  # false in a master, whose workers will run them
    patience = math.inf  # seconds from telling a process to stop until killing it
    recycled = False  # whether another process will take this one's place
    longest_wait = math.inf  # for a long poll or an event stream
    threads = 2  # for requests; the least that a threaded server can have

    def __init__(self) -> None:
        self._hooked = False
        self._terminated = False

    def start_when_serving(self) -> None:
        """Start the waiting managers once the app has loaded. With no sign of that, their first request does it."""

    def watch_for_stop(self) -> None:
        """See that `stop` is called as soon as the process is told to end. Ctrl-C is Python's own to handle."""
        self.chain(signal.SIGTERM, self._on_term)

    def hook_exit(self) -> None:
        if self._hooked:
            return
        self._hooked = True
        atexit.register(self.finish)
        # By atexit, executors refuse work that draining jobs may still need. Hooks of this earlier kind run in reverse
        # order, so the executors' own is registered first.
        with contextlib.suppress(RuntimeError):  # the main thread has ended already
            importlib.import_module("concurrent.futures.thread")
            threading._register_atexit(self.on_main_thread_end)  # type: ignore[attr-defined]

    def on_main_thread_end(self) -> None:
        """A program may live on in other threads, and use its managers there."""
        if all(thread.daemon or thread is threading.main_thread() for thread in threading.enumerate()):
            self.finish()

    def stop(self) -> None:
        services.begin_shutdown(max(self.patience - _WINDING_UP, 0), self.recycled)

    def finish(self) -> None:
        """Stop, and wait for that. One more Ctrl-C brings the deadline forward to now."""
        if services.running:
            try:
                self.stop()
                services.await_shutdown()
            except (KeyboardInterrupt, SystemExit):
                services.await_shutdown(0)

    def chain(self, signum: int, handle: Callable[[FrameType | None, bool], None]) -> None:
        """Call `handle(frame, fatal)` ahead of a signal's handler. It is `fatal` if there is none."""
        previous = signal.getsignal(signum)
        if previous in (None, signal.SIG_IGN) or getattr(previous, "__module__", None) == __name__:
            return

        def handler(signum: int, frame: FrameType | None) -> None:
            handle(frame, not callable(previous))
            if callable(previous):
                previous(signum, frame)

        with contextlib.suppress(ValueError):  # only the main thread may
            signal.signal(signum, handler)

    def from_handler(self, work: Callable[[], None]) -> None:
        """Hand work to a new thread without taking a lock, since the interrupted code may hold any."""
        with contextlib.suppress(RuntimeError):  # the interpreter is exiting, so `finish` has it in hand
            _thread.start_new_thread(work, ())

    def _on_term(self, _: FrameType | None, fatal: bool) -> None:
        if not fatal:
            self.from_handler(self.stop)
        elif self._terminated:
            pass
        elif services.running:
            self._terminated = True
            self.from_handler(self._finish_and_die)
            raise SystemExit(128 + signal.SIGTERM)
        else:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)

    def _finish_and_die(self) -> None:
        """Without us the signal was fatal. It stays so for a program that swallows SystemExit or has other threads."""
        self.finish()
        time.sleep(_UNWINDING)
        os._exit(128 + signal.SIGTERM)
