"""gunicorn as a host. A thread watches its worker's state, so no signal handler is needed.

All that we use of gunicorn's internals is here and in `gunicorn_timeouts`.
"""

import contextlib
import math
import os
import signal
import threading
import time
from typing import Any

from exportjobs.errors import ConfigError
from exportjobs.hosts import managers
from exportjobs.hosts.base import POLL, Host, callers, in_background

WORKER_ATTRIBUTES = ("alive", "booted", "cfg", "max_requests", "nr", "pid", "PIPE", "ppid", "sockets")
APP_LOAD_ERROR = 4  # A worker that exits with this status stops the master too.

_MASTER_REACTS = 0.25  # seconds; a signal to the whole process group may reach a worker first


def find() -> Host | None:
    for caller, frame in callers().items():
        if caller.startswith("gunicorn.") and (worker := next(filter(_is_worker, frame.f_locals.values()), None)):
            return _role(worker)
        if caller.startswith("gunicorn.app.") and caller.endswith((":run", ":__init__")):
            if config := getattr(frame.f_locals.get("self"), "cfg", None):
                _refuse_green_threads(config)
            return Master()
        if caller.startswith("multiprocessing."):  # The app forked this process, so it is no gunicorn worker.
            return None
    # A request's thread has no such frame, but the worker's signal handlers are its own bound methods.
    owner = getattr(signal.getsignal(signal.SIGWINCH), "__self__", None)
    return _role(owner) if _is_worker(owner) else None


def _is_worker(value: object) -> bool:
    return any(kind.__module__ == "gunicorn.workers.base" for kind in type(value).__mro__)


def _role(worker: Any) -> Host | None:
    require_attributes(worker, *WORKER_ATTRIBUTES)
    if worker.ppid == os.getpid():
        return Master()
    forked_by_worker = isinstance(worker.pid, int) and worker.pid != os.getpid()
    return None if forked_by_worker else Worker(worker)


def require_attributes(worker: object, *names: str) -> None:
    if missing := [name for name in names if not hasattr(worker, name)]:
        raise ConfigError(
            f"exportjobs cannot run under this version of gunicorn, whose worker has no {missing[0]!r};"
            ' upgrade exportjobs, or run: pip install "gunicorn<28"'
        )


def _refuse_green_threads(config: Any) -> None:
    for library in ("gevent", "eventlet"):
        if library in config.worker_class_str.lower():
            raise ConfigError(
                f"exportjobs cannot run under gunicorn's {library} worker, where one job would block every request;"
                " use --worker-class gthread, or run `exportjobs serve` beside this app, which can still submit jobs"
            )


class Master(Host):
    def runs_jobs(self) -> bool:
        return False


class Worker(Host):
    def __init__(self, worker: Any) -> None:
        require_attributes(worker, *WORKER_ATTRIBUTES)
        _refuse_green_threads(worker.cfg)
        self.worker = worker
        self._watching = False
        # The sockets are noted now, since the worker closes them before it exits.
        self._sockets = {each.fileno(): os.fstat(each.fileno()).st_ino for each in worker.sockets if each.sock}

    def runs_jobs(self) -> bool:
        return bool(self.worker.PIPE)  # The worker opens this pipe after it has switched to its own user.

    def threads(self) -> int:
        return int(self.worker.cfg.threads) if self._threaded else super().threads()

    def kill_timeout(self) -> float:
        # The timeout counts from the worker's last heartbeat, and an idle worker sends those only so often.
        config = self.worker.cfg
        silent = 1 if self._threaded else config.timeout / 2
        return float(min(config.graceful_timeout, config.timeout - silent if config.timeout else math.inf))

    def recycled(self) -> bool:
        """A reload and a stop both send SIGTERM. Only at a stop does the master close its sockets first."""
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
    def _serving(self) -> bool:
        return bool(self.worker.alive and self.worker.ppid == os.getppid())

    def _master_listens(self) -> bool:
        with contextlib.suppress(OSError):  # If the master cannot be seen, the store's list of live workers decides.
            return any(os.stat(f"/proc/{self.worker.ppid}/fd/{fd}").st_ino == ino for fd, ino in self._sockets.items())
        return False

    def _watch(self) -> None:
        """Start the managers when the worker has booted, and stop them when it stops serving.

        This polls because exit hooks run only after connections have closed, and because no signal comes when the
        worker is recycled or its master dies.
        """
        while self._serving and not self.worker.booted:
            time.sleep(POLL / 20)
        if pool := getattr(self.worker, "tpool", None):
            # The worker's handler for INT and QUIT takes this lock, which must therefore be reentrant: the handler may
            # interrupt the dispatch of a request, or interrupt itself, since Ctrl-C brings both signals.
            pool._shutdown_lock = threading.RLock()
        while self._serving:
            managers.start_waiting()
            time.sleep(POLL)
        self.stop()
