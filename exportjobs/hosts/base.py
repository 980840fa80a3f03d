"""The base class for the programs that host a manager, with the exit hooks that they all share."""

import contextlib
import importlib
import inspect
import math
import threading
import traceback
from collections.abc import Callable
from types import FrameType

from exportjobs.hosts import managers

POLL = 0.1  # seconds between checks of a server's state
_EXIT_MARGIN = 1.5  # seconds that a shutdown and the interpreter's exit may take, past the deadline


def callers(frame: FrameType | None = None) -> dict[str, FrameType]:
    """Map `module:function` to each frame of a stack, innermost first. The default stack is this thread's."""
    frames = traceback.walk_stack(frame or inspect.currentframe())
    return {f"{each.f_globals.get('__name__')}:{each.f_code.co_name}": each for each, _ in frames}


def in_background(work: Callable[[], None]) -> None:
    threading.Thread(target=work, name="exportjobs-host", daemon=True).start()


class Host:
    longest_wait = math.inf  # seconds that a long poll or an event stream may stay open
    _hooked = False

    def runs_jobs(self) -> bool:
        """Whether this process may run jobs. A server's master process leaves them to its workers."""
        return True

    def threads(self) -> int:
        """How many threads answer requests. The default is the fewest that a threaded server can have."""
        return 2

    def kill_timeout(self) -> float:
        """How many seconds the server waits, after telling this process to end, before it kills it."""
        return math.inf

    def recycled(self) -> bool:
        """Whether the server will replace this process, which is ending, with a new one."""
        return False

    def start_when_serving(self) -> None:
        """Start the waiting managers once the app has loaded. By default, the first request starts them."""

    def watch_for_stop(self) -> None:
        """Arrange to call `stop` as soon as the process is told to end. Exit hooks may come much later."""

    def stop(self) -> None:
        managers.begin_shutdown(max(self.kill_timeout() - _EXIT_MARGIN, 0), self.recycled())

    def finish(self) -> None:
        """Shut the managers down and wait for them. Another Ctrl-C ends the wait for running jobs at once."""
        if managers.running:
            try:
                self.stop()
                managers.await_shutdown()
            except (KeyboardInterrupt, SystemExit):
                managers.await_shutdown(0)

    def hook_early_exit(self) -> None:
        """Arrange to call `finish` when the main thread ends, which is earlier than atexit."""
        if self._hooked:
            return
        self._hooked = True
        # By the time of atexit, executors refuse work that draining jobs may still need, so we also use threading's
        # private hook, which runs earlier. Those run in reverse order, so the executors' own is registered first.
        # If the hook is gone (AttributeError) or the main thread has ended (RuntimeError), atexit alone drains jobs.
        with contextlib.suppress(AttributeError, RuntimeError):
            importlib.import_module("concurrent.futures.thread")
            threading._register_atexit(self.on_main_thread_end)  # type: ignore[attr-defined]

    def on_main_thread_end(self) -> None:
        self.finish()
