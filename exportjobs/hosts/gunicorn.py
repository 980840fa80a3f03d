"""gunicorn. All that we use of its internals is in this file. We set no signal handler, and watch its worker."""

import contextlib
import math
import os
import signal
import threading
import time
from typing import Any

from exportjobs.hosts import services
from exportjobs.hosts.base import POLL, Host, callers, in_background

_MASTER_REACTS = 0.25  # seconds; a signal to the whole process group may reach a worker first


def find() -> Host | None:
    for caller, frame in callers().items():
        if caller == "gunicorn.arbiter:spawn_worker":
            return _role(frame.f_locals["worker"])
        if caller.startswith("gunicorn.app.") and caller.endswith((":run", ":__init__")):
            return Master()
        if caller.startswith("multiprocessing."):  # the app's own child, with the server's frames beneath it
            return None
    # A request's thread has none of those frames.
    owner = getattr(signal.getsignal(signal.SIGWINCH), "__self__", None)
    return _role(owner) if any(kind.__module__ == "gunicorn.workers.base" for kind in type(owner).__mro__) else None


def _role(worker: Any) -> Host | None:
    if worker.ppid == os.getpid():
        return Master()
    forked_by_worker = isinstance(worker.pid, int) and worker.pid != os.getpid()
    return None if forked_by_worker else Worker(worker)


class Master(Host):
    def runs_jobs(self) -> bool:
        return False


class Worker(Host):
    def __init__(self, worker: Any) -> None:
        self.worker = worker
        self._watching = False
        # Noted now, since it closes them before it exits.
        self._sockets = {each.fileno(): os.fstat(each.fileno()).st_ino for each in worker.sockets if each.sock}

    def runs_jobs(self) -> bool:
        return bool(self.worker.PIPE)  # made once it has dropped the master's user and group

    def threads(self) -> int:
        return int(self.worker.cfg.threads) if self._threaded else super().threads()

    def patience(self) -> float:
        # The timeout counts from the worker's last sign of life, and an idle one gives those only so often.
        config = self.worker.cfg
        silent = 1 if self._threaded else config.timeout / 2
        return float(min(config.graceful_timeout, config.timeout - silent if config.timeout else math.inf))

    def recycled(self) -> bool:
        """A reload sends the same TERM as a stop, but a master that stops closes its sockets first."""
        if self.worker.nr >= self.worker.max_requests:
            return True
        deadline = time.monotonic() + _MASTER_REACTS
        while self._master_listens():
            if time.monotonic() > deadline:
                return True
            time.sleep(0.01)
        return False

    def watch_for_stop(self) -> None:
        if not self._watching:
            self._watching = True
            in_background(self._watch)

    @property
    def _threaded(self) -> bool:
        return hasattr(self.worker, "tpool")

    @property
    def _wanted(self) -> bool:
        return bool(self.worker.alive and self.worker.ppid == os.getppid())

    def _master_listens(self) -> bool:
        with contextlib.suppress(OSError):  # with no view of the master, the store's list of live workers decides
            return any(os.stat(f"/proc/{self.worker.ppid}/fd/{fd}").st_ino == ino for fd, ino in self._sockets.items())
        return False

    def _watch(self) -> None:
        """Exit hooks run only once connections have closed, and neither recycling nor a dead master sends a signal."""
        while self._wanted and not self.worker.booted:
            time.sleep(POLL / 20)
        if pool := getattr(self.worker, "tpool", None):
            # Its handler for INT and QUIT takes this lock, and so deadlocks if it interrupts the handing out of a
            # request, or itself: Ctrl-C brings both signals.
            pool._shutdown_lock = threading.RLock()
        while self._wanted:
            services.start_waiting()
            time.sleep(POLL)
        self.stop()
