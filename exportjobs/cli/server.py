"""gunicorn's threaded worker, as `exportjobs serve` sets it up."""

import logging
import math
import re
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click
from gunicorn.app.base import BaseApplication
from gunicorn.workers.gthread import ThreadWorker

from exportjobs.errors import ExportJobsError
from exportjobs.hosts.gunicorn import APP_LOAD_ERROR
from exportjobs.hosts.gunicorn_timeouts import ClientTimeouts

if TYPE_CHECKING:
    from _typeshed.wsgi import WSGIApplication

_TOKEN = re.compile(r"(?<=token=)[^&\s]+|(?<=/file/)[0-9]+\.[\w-]+")


class Worker(ClientTimeouts, ThreadWorker):  # type: ignore[misc]
    """gunicorn's threaded worker, which here drops clients that have stalled."""


class Server(BaseApplication):  # type: ignore[misc]
    """Each worker process makes its own app with `make_app`."""

    def __init__(self, make_app: Callable[[], "WSGIApplication"], deadline: float, **options: Any) -> None:
        self._make_app = make_app
        graceful = math.ceil(deadline) + 3
        self._options = options | {
            "worker_class": f"{__name__}.Worker",
            "graceful_timeout": graceful,
            "timeout": max(30, graceful),
            "access_log_format": '%(h)s %(t)s "%(m)s %(U)s" %(s)s %(b)s %(M)sms',
            "proc_name": "exportjobs",
        }
        for logger in ("gunicorn.access", "gunicorn.error"):
            logging.getLogger(logger).addFilter(_hide_tokens)
        super().__init__()

    def load_config(self) -> None:
        for name, value in self._options.items():
            self.cfg.set(name, value)
        if "control_socket_disable" in self.cfg.settings:  # Older versions have no control socket.
            self.cfg.set("control_socket_disable", True)  # It is in the home folder, where instances collide.

    def load(self) -> "WSGIApplication":
        try:
            return self._make_app()
        except ExportJobsError as error:
            click.echo(f"Error: {error}", err=True)
            sys.exit(APP_LOAD_ERROR)


def _hide_tokens(record: logging.LogRecord) -> bool:
    """gunicorn's lines quote the request's URL, and whoever has a link's token has the file."""
    record.msg, record.args = _TOKEN.sub("hidden", record.getMessage()), None
    return True
