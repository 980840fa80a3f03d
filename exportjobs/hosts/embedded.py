"""Servers that embed Python and handle all signals themselves: uWSGI and mod_wsgi."""

import signal
import sys
import threading
import time
from typing import Any

from exportjobs.hosts import managers
from exportjobs.hosts.base import POLL, Host, in_background


def find() -> Host | None:
    # Packages of these names can be installed and imported anywhere; only the servers' own modules have these members.
    if hasattr(api := sys.modules.get("uwsgi"), "worker_id"):
        return Uwsgi(api)
    if hasattr(api := sys.modules.get("mod_wsgi"), "subscribe_shutdown"):
        return ModWsgi(api)
    return None


class _Embedded(Host):
    longest_wait = 2  # Both servers wait for open requests to end before they tell us of a stop.
    blocked: tuple[int, ...] = ()  # signals that our threads must not receive

    def __init__(self, api: Any) -> None:
        self._api = api

    def start_when_serving(self) -> None:
        loader = threading.get_ident()

        def await_load() -> None:
            signal.pthread_sigmask(signal.SIG_BLOCK, self.blocked)  # The managers' threads inherit the mask.
            # The loading thread has no Python frames once it has returned to the server's C code.
            while managers.waiting and loader in sys._current_frames():
                time.sleep(POLL)
            managers.start_waiting()

        in_background(await_load)


class Uwsgi(_Embedded):
    blocked = (signal.SIGINT, signal.SIGTERM)  # uWSGI's handler exits on whichever thread takes the signal.

    def __init__(self, api: Any) -> None:
        super().__init__(api)
        # uWSGI forks without running Python's at-fork hooks.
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
        """When uWSGI stops for good, a worker exits inside its SIGINT handler, so that signal is blocked."""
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
        return 3  # Apache has no setting for this.

    def recycled(self) -> bool:
        return True  # A stop looks the same as `maximum-requests`, and it is better to keep a job than to cancel it.
