"""PostgreSQL's NOTIFY, as a hint to poll sooner. Polling finds every change anyway, so a hint may be lost."""

import collections
import math
import os
import secrets
import select
import time
from collections.abc import Callable
from typing import Any

import psycopg

from exportjobs.errors import Unavailable
from exportjobs.store.db.postgres_connection import execute

_CHANNEL = "exportjobs"
_MOST, _WITHIN = 4, 0.1  # A process sends at most this many hints within this many seconds.
_RETRY = 2


class PgNotify:
    def __init__(self, connect: Callable[[], psycopg.Connection[Any]]) -> None:
        self._connect = connect
        self._name = secrets.token_hex(8)
        self._sent = collections.deque([-math.inf] * _MOST, maxlen=_MOST)
        self._idle: list[psycopg.Connection[Any]] = []  # the listener, while no thread waits on it
        self._listen_at = self._heard = 0.0

    @property
    def _me(self) -> str:
        return f"{self._name}-{os.getpid()}"  # uWSGI forks without telling Python

    def statement(self, always: bool) -> str:
        """What to run before a commit, if anything. Each hint wakes every listener, so a busy process sends few."""
        if always:
            return f"NOTIFY {_CHANNEL}"  # With no sender, it wakes this process too.
        if (now := time.monotonic()) - self._sent[0] < _WITHIN:
            return ""
        self._sent.append(now)
        return f"NOTIFY {_CHANNEL}, '{self._me}'"

    def wait(self, seconds: float, at_most: float) -> bool:
        """Wait that long, or until another process's hint, and say whether one came."""
        listener = self._take()
        if listener and time.monotonic() - self._heard > _WITHIN:
            seconds *= 2  # It has been quiet, so no process is at its limit, and any change will bring a hint.
        deadline, hinted = time.monotonic() + min(seconds, at_most), False
        try:
            if listener is None and time.monotonic() >= self._listen_at:
                self._listen_at = time.monotonic() + _RETRY
                listener = self._connect()
                self._listen(listener)
            while listener and not (hinted or listener.closed) and (left := deadline - time.monotonic()) > 0:
                hinted = bool(_senders(listener, left) - {self._me})
        except (psycopg.Error, Unavailable):
            if listener:
                listener.close()
        if listener and not listener.closed:
            self._idle.append(listener)
        else:
            time.sleep(max(deadline - time.monotonic(), 0))
        if hinted:
            self._heard = time.monotonic()
        return hinted

    def close(self) -> None:
        if listener := self._take():
            listener.close()

    def _take(self) -> psycopg.Connection[Any] | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _listen(self, listener: psycopg.Connection[Any]) -> None:
        # A pooler reports a process id of its own. It would hand our LISTEN to its other clients, so we do not listen.
        if execute(listener, b"SELECT pg_backend_pid()").get_value(0, 0) == b"%d" % listener.info.backend_pid:
            execute(listener, f"LISTEN {_CHANNEL}".encode())
        else:
            listener.close()
            self._listen_at = math.inf


def _senders(listener: psycopg.Connection[Any], seconds: float) -> set[str]:
    # psycopg's own wait spins through its last millisecond, which would cost an idle service 3% of a core.
    socket = select.poll()
    socket.register(listener, select.POLLIN)
    return {hint.payload for hint in listener.notifies(timeout=0)} if socket.poll(seconds * 1000) else set()
