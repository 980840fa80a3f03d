"""Starts and stops managers along with their WSGI server. Each kind of server has a subclass of `base.Host`.

A server's master and a reloader's parent run no jobs. `shutdown_deadline` is cut to end before the server would kill
the process: gunicorn's `--graceful-timeout` and `--timeout`, uWSGI's `worker-reload-mercy`, or Apache's 3 seconds.
A forked child gets a manager that has not started, and its exit leaves the parent's jobs alone.
"""

import contextlib
import os
import threading
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from exportjobs.errors import ConfigError
from exportjobs.forks import on_fork
from exportjobs.hosts import embedded, gunicorn, managers, standalone
from exportjobs.hosts.base import Host
from exportjobs.hosts.managers import HostedManager
from exportjobs.hosts.script import Script

_host: Host | None = None
_deferred: set[HostedManager] = set()  # This keeps a master process's managers alive until its workers start them.
_ignores_starts = ContextVar("ignores_starts", default=False)


def current() -> Host:
    global _host
    if _host is None:
        _host = embedded.find() or gunicorn.find() or standalone.find() or Script()
    return _host


def attach(manager: HostedManager) -> None:
    """Arrange for the manager to start in each process that serves requests."""
    managers.waiting[manager] = manager.closing
    # This is done now, since a request's thread cannot set a signal handler.
    current().watch_for_stop()
    current().start_when_serving()


@contextlib.contextmanager
def ignoring_starts() -> Iterator[None]:
    """Within this block, `Manager.start` does nothing, so that a command can import a module which calls it."""
    before = _ignores_starts.set(True)
    try:
        yield
    finally:
        _ignores_starts.reset(before)


def defer_start(manager: HostedManager) -> bool:
    """Say whether the manager must not start here. A server's master leaves the start to each of its workers."""
    if _ignores_starts.get():
        return True
    if current().runs_jobs():
        return False
    _deferred.add(manager)
    attach(manager)
    return True


def enroll(manager: HostedManager) -> Host:
    """Add a manager to those that the host's `stop` and `finish` shut down."""
    managers.running.add(manager)
    return current()


def forget(manager: HostedManager) -> None:
    """Drop the references to a manager that has shut down."""
    managers.running.discard(manager)
    _deferred.discard(manager)


def request_threads(environ: Mapping[str, Any]) -> int:
    """How many threads the server has for requests in this process."""
    return standalone.request_threads(environ) or current().threads()


def post_worker_init(worker: Any) -> None:
    """A gunicorn hook, needed only with a version or a worker class whose worker `gunicorn.find` cannot detect."""
    global _host
    if not isinstance(_host, gunicorn.Worker):
        _host = gunicorn.Worker(worker)
    _host.watch_for_stop()
    managers.start_waiting()


def worker_exit(server: Any, worker: Any) -> None:
    """A gunicorn hook that shuts the managers down. It does nothing when the master calls it for a dead worker."""
    if worker.pid == os.getpid():
        current().finish()


def _before_fork() -> None:
    """If gunicorn's master has running managers, stop them here so that each worker can start its own."""
    if managers.running and isinstance(gunicorn.find(), gunicorn.Master):
        for manager in managers.running.copy():
            if not manager.closing.is_set():
                managers.waiting[manager] = threading.Event()
                manager.begin_shutdown(0, recycled=True)


def _in_child() -> None:
    global _host
    managers.running.clear()
    _host = None
    # A failure here must not keep the other fork hooks from running. The first request raises it again, and logs it.
    with contextlib.suppress(ConfigError):
        _host = gunicorn.find() if managers.waiting else None
    if _host:
        _host.watch_for_stop()


on_fork(before=_before_fork, in_child=_in_child)
