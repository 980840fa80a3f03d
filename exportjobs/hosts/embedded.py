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

    def kill_timeout(self) -> float:
        mercy = self._api.opt.get("worker-reload-mercy", 60)
        return int(mercy[-1] if isinstance(mercy, list) else mercy)

    def recycled(self) -> bool:
        """Only at a stop does a worker exit from inside its handler for INT, during which that signal is blocked."""
        return signal.SIGINT not in signal.pthread_sigmask(signal.SIG_BLOCK, ())

    def start_when_serving(self) -> None:
        if self._api.worker_id():
            super().start_when_serving()

    def _after_fork(self) -> None:
        self._earlier_hook()
        self.start_when_serving()


class ModWsgi(_Embedded):
    def __init__(self, api: Any) -> None:
        super().__init__(api)
        api.subscribe_shutdown(lambda *_, **__: self.finish())

    def threads(self) -> int:
        return int(self._api.threads_per_process)

    def kill_timeout(self) -> float:
        return 3  # Apache's, which cannot be set

    def recycled(self) -> bool:
        return True  # it does not tell a stop from `maximum-requests`, and a job is better kept than canceled
