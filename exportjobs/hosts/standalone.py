"""Servers that run in the program's own process: waitress, Werkzeug's and Django's, with or without a reloader."""

import signal
import sys
import time
from collections.abc import Mapping
from types import FrameType
from typing import Any

from exportjobs.hosts import managers
from exportjobs.hosts.base import POLL, Host, callers, in_background
from exportjobs.hosts.script import Script, chain, from_handler

_WAITRESS = "waitress.server:run"
# A process serves if one of these functions is running. A reloader's parent imports the app, but calls none of them.
_SERVING = {_WAITRESS, "werkzeug.serving:serve_forever", "django.core.servers.basehttp:run"}
_SERVERS = ("waitress", "django.core.management.commands.runserver")
_LONGEST_LOAD = 60  # seconds
_THREAD_PER_REQUEST = 512


def find() -> Host | None:
    serving = sys.modules.keys() & _SERVERS or _reloaded() or "flask.cli:run_command" in callers()
    return Standalone() if serving else None


def request_threads(environ: Mapping[str, Any]) -> int | None:
    if channel := getattr(environ.get("waitress.client_disconnected"), "__self__", None):
        return int(channel.adj.threads)
    return _THREAD_PER_REQUEST if "werkzeug.socket" in environ else None


class Standalone(Script):
    """A program that has loaded one of those servers, and so is likely to serve soon."""

    def recycled(self) -> bool:
        return _reloaded()  # The reloader lets its child exit only for a reload. At a stop, it kills the child.

    def start_when_serving(self) -> None:
        in_background(self._await_server)

    def watch_for_stop(self) -> None:
        super().watch_for_stop()
        chain(signal.SIGINT, self._on_interrupt)

    def _await_server(self) -> None:
        deadline = time.monotonic() + _LONGEST_LOAD
        while managers.waiting and time.monotonic() < deadline:
            if any(_SERVING.intersection(callers(frame)) for frame in sys._current_frames().values()):
                managers.start_waiting()
            time.sleep(POLL)

    def _on_interrupt(self, frame: FrameType | None, _: bool) -> None:
        if _WAITRESS in callers(frame):  # waitress waits for open requests, so event streams must be told to end.
            from_handler(self.stop)


def _reloaded() -> bool:
    # Werkzeug is not imported here, since a program that only submits jobs has no other need of it.
    serving = sys.modules.get("werkzeug.serving")
    return bool(serving and serving.is_running_from_reloader())
