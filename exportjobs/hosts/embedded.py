"""Servers that embed Python and keep the signals to themselves: uWSGI and mod_wsgi."""

import signal
import sys
import threading
import time
from typing import Any

from exportjobs.hosts import services
from exportjobs.hosts.base import POLL, Host, in_background


def find() -> Host | None:
    # Packages of these names can be installed and imported anywhere; only the servers' own modules have these members.
    if hasattr(api := sys.modules.get("uwsgi"), "worker_id"):
        return Uwsgi(api)
    if hasattr(api := sys.modules.get("mod_wsgi"), "subscribe_shutdown"):
        return ModWsgi(api)
    return None


class _Embedded(Host):
    longest_wait = 2  # both wait for open requests before they give any sign of a stop
    blocked: tuple[int, ...] = ()  # signals that our threads must not receive

    def __init__(self, api: Any) -> None:
        self._api = api

    def start_when_serving(self) -> None:
        loader = threading.get_ident()

        def await_load() -> None:
            signal.pthread_sigmask(signal.SIG_BLOCK, self.blocked)  # the managers' threads inherit it
            while services.waiting and loader in sys._current_frames():  # until it is back in the server's own code
                time.sleep(POLL)
            services.start_waiting()

        in_background(await_load)


class Uwsgi(_Embedded):
    blocked = (signal.SIGINT, signal.SIGTERM)  # its handler exits on whichever thread takes the signal

    def __init__(self, api: Any) -> None:
        super().__init__(api)
        # It forks without running Python's at-fork hooks.
        self._earlier_hook = getattr(api, "post_fork_hook", lambda: None)
        api.post_fork_hook = self._after_fork

    def runs_jobs(self) -> bool:
        return bool(self._api.worker_id() or self._api.mule_id())

    def threads(self) -> int:
        return int(self._api.cores)

    def patience(self) -> float:
        return self._option("worker-reload-mercy") or 60

    def recycled(self) -> bool:
        most, number = self._option("max-requests"), self._api.worker_id()
        return bool(most and number and self._api.workers()[number - 1]["delta_requests"] >= most)

    def start_when_serving(self) -> None:
        if self._api.worker_id():
            super().start_when_serving()

    def _after_fork(self) -> None:
        self._earlier_hook()
        self.start_when_serving()

    def _option(self, name: str) -> int:
        value = self._api.opt.get(name, 0)
        return int(value[-1] if isinstance(value, list) else value)


class ModWsgi(_Embedded):
    def __init__(self, api: Any) -> None:
        super().__init__(api)
        self._reason = ""
        api.subscribe_shutdown(self._on_shutdown)

    def threads(self) -> int:
        return int(self._api.threads_per_process)

    def patience(self) -> float:
        return 3  # Apache's, which cannot be set

    def recycled(self) -> bool:
        return self._reason not in ("", "shutdown_signal")

    def _on_shutdown(self, _: str, shutdown_reason: str = "", **__: object) -> None:
        self._reason = shutdown_reason
        self.finish()
