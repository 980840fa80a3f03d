"""Starting and stopping with the process and its WSGI server."""

import atexit
import threading
from typing import Protocol


class Service(Protocol):
    started: bool
    closing: threading.Event

    def start(self) -> None: ...

    def begin_shutdown(self, deadline: float | None = None, *, recycled: bool = False) -> None: ...

    def shutdown(self, deadline: float | None = None) -> None: ...


def attach(service: Service) -> None:
    """See that the service starts in each process that serves requests."""


def shut_down_at_exit(service: Service) -> None:
    atexit.register(service.shutdown)


def request_threads(environ: dict[str, object]) -> int:
    """How many threads the server has for requests in this process."""
    return 4
